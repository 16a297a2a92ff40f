"""What is done on the disk once an attempt or a submission is over. The engine calls these in the background."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil

from gridflow.backends.base import Backend
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.packs.allocations import Allocation
from gridflow.errors import BackendError
from gridflow.model import State
from gridflow.model.claim import WORKER
from gridflow.model.verdict import Ending
from gridflow.node.worker.allocation import LEFT
from gridflow.store import unfinished
from gridflow.store.driver import Driver
from gridflow.store.files import is_folder, listing, remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.groups import packs_beside, unneeded_allocations
from gridflow.store.history import History
from gridflow.store.prune import tokens_in_use
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

_LOGS = (".out", ".err")


def after_failure(folder: StateFolder, attempt: LiveAttempt, ending: Ending) -> None:
    """Keep a requeued job from running the statement again, and seal what the statement was writing."""
    record, state = attempt.record, attempt.state
    if state.claim and not state.has_proof:
        record.submission.ask_to_stop(record.position)
    # A worker that is killed early in a statement has yet to give the logs their names.
    is_cut_off = state.claim and (not state.claim.exit or state.claim.exit.ended_for == WORKER)
    for spare, suffix in zip(state.claim.spare_logs if state.claim and is_cut_off else (), _LOGS, strict=False):
        with contextlib.suppress(OSError):
            if spare:
                os.rename(f"{record.submission.logs}/{spare}", record.submission.log(record.position) + suffix)
    try:
        if record.writes and (not state.is_withdrawn or unfinished.begun_for(record)):
            unfinished.seal(folder, record, was_seen=ending.state is not State.CANCELLED)
    except OSError as error:
        logger.warning("%s may be half-written, which gridflow cannot note: %s", ", ".join(record.writes), error)


def after_continuations(folder: StateFolder, attempt: LiveAttempt) -> None:
    """The last attempt may have left a file as it found it, and then the seal of an earlier one would stand."""
    try:
        unfinished.unseal(folder, attempt.record)
    except OSError as error:
        logger.warning("a later run may take %s for half-written: %s", ", ".join(attempt.record.writes), error)


def after_last_statement(driver: Driver, submission: LiveSubmission) -> None:
    # Until the journal holds the endings, the claims are the only record of them.
    driver.flush()
    if submission.group and not submission.group.is_own:
        with contextlib.suppress(BackendError):
            if ids := unneeded_ids(submission):
                submission.backend.cancel(ids)
    if not submission.is_adopted:
        _remove(driver, submission)


def unneeded_ids(adopted: LiveSubmission) -> list[str]:
    unneeded = unneeded_allocations(adopted.stored)
    return [adopted.backend.element_id(asker, asker.job, element) for asker, element in unneeded if asker.job]


def cancel_spares(backend: Backend, spares: list[Allocation]) -> list[Allocation]:
    """Returns those that had not started after all."""
    given_up = [
        one for one in spares if one.asker.give_up_allocation(one.element) or not is_folder(one.asker.job_folder)
    ]
    # One that starts all the same finds that it has been given up.
    with contextlib.suppress(BackendError):
        if given_up:
            backend.cancel([one.id for one in given_up])
    return given_up


def after_group(driver: Driver, backend: Backend, offers: str, askers: list[Submission]) -> None:
    """Without their offers, the allocations that still linger leave."""
    shutil.rmtree(offers, ignore_errors=True)
    for asker in askers:
        after_job(driver, backend, asker)


def after_job(driver: Driver, backend: Backend, asker: Submission) -> None:
    """None of the allocations that it asked for is needed any more."""
    with contextlib.suppress(BackendError):
        if asker.job is not None and asker.elements:
            backend.release(asker, asker.job)
    asker.remove_job_folder()
    for name in listing(asker.inbox):
        if name.startswith(f"{LEFT}.{asker.token}-"):
            remove_file(f"{asker.inbox}/{name}")
    _remove_empty_logs(driver, asker, of_scheduler=True)


def at_rest(driver: Driver, history: History, adopted: list[LiveSubmission]) -> None:
    """An adopted array may have been shared out among several drivers, so the last of them removes its files."""
    history.save()
    driver.flush()
    in_use = tokens_in_use(driver.folder) if adopted else set()
    for submission in adopted:
        if submission.stored.token not in in_use:
            _remove(driver, submission)


def _remove(driver: Driver, submission: LiveSubmission) -> None:
    stored = submission.stored
    if stored.job is not None and not stored.group:
        with contextlib.suppress(BackendError):
            submission.backend.release(stored, stored.job)
    stored.remove_work()
    remove_file(unfinished.announcement(driver.folder, stored))
    _remove_empty_logs(driver, stored, of_statements=True, of_scheduler=not stored.group)
    if stored.group and stored.job is None:
        stored.remove_job_folder()
    if stored.group and stored.home != driver.home:
        packs = packs_beside(stored)
        if not any(is_folder(pack.work) for pack in packs):
            after_group(driver, submission.backend, stored.offers, packs)
    # Grid Engine holds a job for ever if it cannot open its log, so one that may still start keeps the folder.
    has_no_job = not stored.elements or (stored.job is None and not submission.is_in_doubt)
    if not submission.backend.opens_logs or has_no_job:
        with contextlib.suppress(OSError):
            os.rmdir(stored.logs)


def _remove_empty_logs(
    driver: Driver, stored: Submission, *, of_statements: bool = False, of_scheduler: bool = False
) -> None:
    with contextlib.suppress(OSError):
        for path in (f"{stored.logs}/{name}" for name in os.listdir(stored.logs)):
            is_chosen = of_scheduler if path.startswith(stored.scheduler_log_prefix) else of_statements
            # A worker removes the empty logs of its statements itself.
            is_chosen &= not (stored.has_workers and path.endswith(_LOGS))
            with contextlib.suppress(FileNotFoundError):
                if is_chosen and _is_empty(path, driver.is_on_network):
                    remove_file(path)


def _is_empty(log: str, is_on_network: bool) -> bool:
    # A look at a statement's log while it ran leaves that size in the cache. To touch it is one call, to open it three.
    if is_on_network and log.endswith(_LOGS) and not os.stat(log).st_size:
        os.utime(log)
    return not os.stat(log).st_size
