"""What a folder's journals say of each attempt, for the commands that list and report."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gridflow.model import NO_USAGE, State, Usage, shown
from gridflow.model.claim import parse_claim
from gridflow.model.resources import Resources
from gridflow.model.settings import OTHER_BACKENDS
from gridflow.schedulers import registry
from gridflow.store.detached import Detached, all_detached
from gridflow.store.driver import owned
from gridflow.store.files import file_status, fresh_listing
from gridflow.store.folder import StateFolder
from gridflow.store.history import enforced_memory
from gridflow.store.journal import AttemptRecord, read_journal
from gridflow.store.liveness import is_alive
from gridflow.store.reading import replay
from gridflow.store.submission import Submission

NOT_SUBMITTED = "not yet submitted"
# The statements of a pack share one reading of their workers' files.
_NEW_ENOUGH = 0.2


@dataclass(frozen=True, slots=True)
class AttemptSummary:
    label: str
    kind: str
    statement: str
    directory: str
    backend: str
    executor: str
    job_id: str | None
    attempt: int
    resources: Resources
    state: State
    cause: str
    submitted: float | None
    usage: Usage
    log: str
    """The path of the logs, less `.out` or `.err`."""
    packed: bool
    virtual_memory: bool
    driver: str
    ref: str = ""
    array_id: str | None = None
    """The id of the whole submission."""
    key: str = ""
    """Of a detached job."""
    task: str = ""
    """What the attempts at one statement have in common."""
    script: str = ""
    revision: str = ""
    """Of a rule's command."""
    awaits_retry: bool = False

    @property
    def is_over(self) -> bool:
        """Whether there is nothing to wait for, or to cancel."""
        return self.state.is_final and not self.awaits_retry

    @property
    def peak_memory(self) -> int | None:
        return enforced_memory(self.usage.max_rss, self.usage.max_vmem, self.virtual_memory)


class Circumstances:
    """What the journals do not say. Each fact is looked up once."""

    def __init__(self, folder: StateFolder) -> None:
        self.is_published = functools.cache(lambda key: bool(key) and Detached(folder, key).is_published)
        self.is_dead = functools.cache(lambda driver: is_alive(folder, driver) is False)
        self.is_copy = functools.cache(functools.partial(is_copy, folder))


def is_copy(folder: StateFolder, submission: Submission) -> bool:
    """Whether these records were copied from a folder that is still there, and whose jobs they are."""
    if submission.directory == folder.directory:
        return False
    original = os.path.join(submission.directory, os.path.relpath(submission.home, folder.directory))
    there, here = file_status(original), file_status(submission.home)
    return bool(there and here and not os.path.samestat(there, here))


def read_records(folder: StateFolder, *, only_open: bool = False) -> Iterator[AttemptSummary]:
    facts = Circumstances(folder)
    return (summarise(driver, record, facts) for driver, record in read_owned(folder, only_open=only_open))


def summarise(driver: str, record: AttemptRecord, facts: Circumstances) -> AttemptSummary:
    submission = record.submission
    state, cause, usage = progress(record)
    # Detached jobs have their own account of both.
    awaits_retry = record.is_retried and record.closed is None and not record.detached and not facts.is_dead(driver)
    if not (state.is_final or record.detached) and facts.is_copy(submission):
        state, cause = State.LOST, f"it is a job of {submission.directory}, which this folder was copied from"
    job_id, array_id = _ids(record)
    return AttemptSummary(
        label=record.label,
        kind=submission.kind,
        statement=record.statement,
        directory=submission.directory,
        backend=submission.backend,
        executor=submission.executor,
        job_id=job_id,
        attempt=len(record.earlier) + 1,
        resources=submission.task_resources,
        state=state,
        cause=cause,
        submitted=submission.time,
        usage=usage,
        log=submission.log(record.position),
        packed=submission.packed,
        virtual_memory=submission.virtual_memory,
        driver=driver,
        ref=record.ref,
        array_id=array_id,
        key=record.detached if facts.is_published(record.detached.partition(".")[0]) else "",
        task=record.key,
        script=submission.script or "",
        revision=submission.revision,
        awaits_retry=awaits_retry and not facts.is_copy(submission),
    )


def _ids(record: AttemptRecord) -> tuple[str | None, str | None]:
    """Of the element, and of the whole job. A packed statement may run in the job of another submission."""
    submission, job_id = record.submission, record.job_id
    claimed = submission.results.known_text(record.position) if submission.group else None
    if not submission.group or not (job_id or claimed):
        return job_id, submission.job and shown(submission.job)
    if submission.backend in OTHER_BACKENDS or not registry.is_known(submission.backend):
        return job_id or shown(str(submission.job)), shown(str(submission.job))
    scheduler, claim = registry.load(submission.backend), parse_claim(claimed or "")
    if claim and claim.job and claim.allocation:
        job_id = shown(claim.job if claim.allocation[1] == 1 else scheduler.element_id(claim.job, claim.element or 0))
        return job_id, shown(claim.job)
    return job_id, job_id and scheduler.whole_job(job_id)


def with_detached(folder: StateFolder, records: Sequence[AttemptSummary]) -> list[AttemptSummary]:
    """These, and one more for each detached job whose present state no attempt shows."""
    found = list(records)
    latest = {record.key: record for record in sorted(records, key=lambda record: record.attempt)}
    for detached in all_detached(folder):
        ended, owners, waiting = detached.ended(), detached.owners(), None
        for index, job in enumerate(detached.about["jobs"]):
            last = latest.get(key := detached.job_key(index))
            if last and (index in ended or not last.state.is_final):
                continue
            if index in ended:
                result = detached.result(index).result
                state, cause, usage = result.state, result.cause, Usage(result.exit_status, wall_t=result.wall_t)
            elif last:
                state, cause, usage = State.PENDING, "its driver has yet to see the attempt end", NO_USAGE
            elif detached.is_run:
                state, cause, usage = State.RUNNING, "", Usage(start_time=detached.about["time"])
            else:
                state, cause, usage = State.PENDING, (waiting := waiting or why_unsubmitted(detached)), NO_USAGE
            submitted = None if state is State.PENDING else detached.about["time"]
            found.append(
                AttemptSummary(
                    *(job["label"], job["label"], job["statement"], folder.directory, "", "", None),
                    *(last.attempt + 1 if last else 1, Resources(), state, cause, submitted, usage),
                    log=f"{detached.home}/{index}",
                    packed=False,
                    virtual_memory=False,
                    driver=owners[-1] if owners else "",
                    key=key,
                )
            )
    return found


def why_unsubmitted(detached: Detached) -> str:
    ended = functools.cache(Detached.ended)
    awaited = [one.job_key(index) for one, index in detached.those_before() if index not in ended(one)]
    return waiting_for(awaited[0], len(awaited)) if awaited else NOT_SUBMITTED


def waiting_for(first: str, count: int) -> str:
    return f"waiting for {first}{f' and {count - 1} more' * (count > 1)}"


def read_owned(folder: StateFolder, *, only_open: bool = False) -> Iterator[tuple[str, AttemptRecord]]:
    """Each attempt once, with the driver that answers for it."""
    if not folder.check_format():
        return
    for driver in sorted(fresh_listing(folder.open if only_open else folder.drivers)):
        for record in attempts_of(folder, driver, read_journal(folder.home(driver)).values()):
            yield driver, record


def attempts_of(folder: StateFolder, driver: str, records: Iterable[AttemptRecord]) -> list[AttemptRecord]:
    """A record that was withdrawn unstarted is no attempt."""
    return [record for record in owned(folder, driver, records) if record.state.is_final or record.closed is None]


def progress(record: AttemptRecord) -> tuple[State, str, Usage]:
    """A job goes on writing its claim when no driver is left to write the journal."""
    if record.state.is_final:
        return record.state, record.cause, record.usage
    state = replay(record, time.monotonic() - _NEW_ENOUGH)
    if state.ending:
        return state.shown, state.ending.cause, state.ending.usage
    if state.claim:
        why = record.submission.waiting_for
        why = why if why.startswith("held") else "killed; the scheduler may requeue it"
        return state.shown, why * bool(state.claim.exit), state.claim.usage
    return state.shown, record.submission.waiting_for * (state.shown is State.PENDING), record.usage
