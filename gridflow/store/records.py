"""What a folder's journals say of each attempt, for the commands that list and report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gridflow.model import State, Usage, shown
from gridflow.model.resources import Resources
from gridflow.store.driver import owned
from gridflow.store.files import fresh_listing
from gridflow.store.folder import StateFolder
from gridflow.store.history import enforced_memory
from gridflow.store.journal import AttemptRecord, read_journal
from gridflow.store.reading import replay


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

    @property
    def peak_memory(self) -> int | None:
        return enforced_memory(self.usage.max_rss, self.usage.max_vmem, self.virtual_memory)


def read_records(folder: StateFolder, *, only_open: bool = False) -> Iterator[AttemptSummary]:
    for driver, record in read_owned(folder, only_open=only_open):
        submission = record.submission
        state, cause, usage = progress(record)
        yield AttemptSummary(
            label=record.label,
            kind=submission.kind,
            statement=record.statement,
            directory=submission.directory,
            backend=submission.backend,
            executor=submission.executor,
            job_id=record.job_id,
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
            array_id=submission.job and shown(submission.job),
        )


def read_owned(folder: StateFolder, *, only_open: bool = False) -> Iterator[tuple[str, AttemptRecord]]:
    """Each attempt once, with the driver that answers for it. One that was withdrawn unstarted is no attempt."""
    if not folder.check_format():
        return
    for driver in sorted(fresh_listing(folder.open if only_open else folder.drivers)):
        for record in owned(folder, driver, read_journal(folder.home(driver)).values()):
            if record.state.is_final or record.closed is None:
                yield driver, record


def progress(record: AttemptRecord) -> tuple[State, str, Usage]:
    """A job goes on writing its claim when no driver is left to write the journal."""
    if record.state.is_final:
        return record.state, record.cause, record.usage
    state = replay(record)
    if state.ending:
        return state.shown, state.ending.cause, state.ending.usage
    if state.claim:
        why = record.submission.waiting_for
        why = why if why.startswith("held") else "killed; the scheduler may requeue it"
        return state.shown, why * bool(state.claim.exit), state.claim.usage
    return state.shown, record.submission.waiting_for * (state.shown is State.PENDING), record.usage
