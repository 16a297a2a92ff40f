"""What is done on the disk once an attempt or a submission is over. The engine calls these in the background."""

from __future__ import annotations

import contextlib
import logging
import os

from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.watch.packs import cancel_spares
from gridflow.errors import BackendError
from gridflow.model import State
from gridflow.model.verdict import Ending
from gridflow.store import unfinished
from gridflow.store.driver import Driver
from gridflow.store.files import remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.history import History
from gridflow.store.prune import tokens_in_use

logger = logging.getLogger(__name__)


def after_failure(folder: StateFolder, attempt: LiveAttempt, ending: Ending) -> None:
    """Keep a requeued job from running the statement again, and seal what the statement was writing."""
    record, state = attempt.record, attempt.state
    if state.claim and not state.has_proof:
        record.submission.ask_to_stop(record.position)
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
    if submission.stored.packed and submission.stored.job is not None:
        with contextlib.suppress(BackendError):
            cancel_spares(submission)
    if not submission.is_adopted:
        _remove(driver, submission)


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
    if stored.job is not None:
        with contextlib.suppress(BackendError):
            submission.backend.release(stored, stored.job)
    stored.remove_work()
    remove_file(unfinished.announcement(driver.folder, stored))
    with contextlib.suppress(OSError):
        for path in (f"{stored.logs}/{name}" for name in os.listdir(stored.logs)):
            if _is_empty(path, driver.is_on_network):
                remove_file(path)
        # Grid Engine holds a job for ever if it cannot open its log, so one that may still start keeps the folder.
        if not submission.backend.opens_logs or (stored.job is None and not submission.is_in_doubt):
            os.rmdir(stored.logs)


def _is_empty(log: str, is_on_network: bool) -> bool:
    # A look at a statement's log while it ran leaves that size in the cache. To touch it is one call, to open it three.
    if is_on_network and log.endswith((".out", ".err")) and not os.stat(log).st_size:
        os.utime(log)
    return not os.stat(log).st_size
