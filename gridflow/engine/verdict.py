"""From the evidence on an attempt to how it ended. Success needs the wrapper's own record; no answer means unknown."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from gridflow.engine.parts import Ending, Flight
from gridflow.model import TAIL_BYTES, State, Status, Task, Usage, read_log
from gridflow.model.resources import format_memory, format_walltime
from gridflow.store.claim import Exit
from gridflow.store.files import refresh

_LOOK_AGAIN = 0.25
_FAILED_ALLOCATION = re.compile(
    r"MemoryError|bad_alloc|cannot allocate|unable to allocate|out of memory|memory exhausted|"
    r"(could not|failed to) (allocate|reserve enough space|map segment)|memory allocation .{0,40}fail",
    re.IGNORECASE,
)


def judge(flight: Flight, now: float) -> Ending | float | None:
    """The ending; or the seconds after which to ask again; or `None` if only news can change the answer."""
    ending = _by_evidence(flight, now)
    cause = flight.ticket.cancel_cause
    if cause is None or (isinstance(ending, Ending) and ending.state is State.COMPLETED):
        return ending
    has_ended = flight.gone_since is not None or (flight.claim is not None and flight.claim.exit is not None)
    is_unstarted = flight.submission.backend.uses_wrapper and flight.claim is None
    if has_ended or (flight.is_stop_sent and (is_unstarted or flight.ticket.is_hurried)):
        return Ending(State.CANCELLED, cause, usage_of(flight))
    return None


def _by_evidence(flight: Flight, now: float) -> Ending | float | None:
    if not flight.submission.backend.uses_wrapper:
        return _by_backend(flight, flight.verdict, now) if flight.verdict else _if_vanished(flight)
    record = flight.claim.exit if flight.claim else None
    if record and record.is_conclusive:
        return _by_record(flight, record, now)
    if flight.verdict and flight.verdict.state is not State.COMPLETED:
        return _by_scheduler(flight, flight.verdict, record)
    if flight.gone_since is None or not (flight.verdict or flight.unexplained):
        return None
    if record:
        return _killed(flight, record)
    if flight.claim is None:
        return Ending(State.LOST, flight.unexplained or "the job ended without starting the statement")
    left = flight.gone_since + flight.ticket.task.request.settings.latency_wait - now
    if left > 0:
        return min(left, 1.0)
    reason = flight.unexplained or "the scheduler says that it completed"
    return Ending(State.LOST, f"{reason}, and it left no record of its exit", usage_of(flight))


def usage_of(flight: Flight) -> Usage:
    own = flight.claim.usage if flight.claim else Usage()
    if flight.verdict is None:
        return own
    if flight.submission.sent.packed:
        # The scheduler's figures are those of the whole allocation.
        return own.filled_from(Usage(hostname=flight.verdict.usage.hostname))
    theirs = flight.verdict.usage
    if flight.submission.backend.uses_wrapper and not theirs.exit_status:
        theirs = replace(theirs, exit_status=None)
    return own.filled_from(theirs)


def expected_outputs(task: Task) -> list[str]:
    """A pipeline often has an `outfile` that some other statement writes."""
    return [path for path in task.outputs if task.request.require_outputs or path in task.statement]


def missing(task: Task, paths: list[str]) -> list[str]:
    def is_there(path: str) -> bool:
        if not os.path.exists(path):
            refresh(os.path.dirname(path.rstrip("/")))
        return os.path.exists(path)

    return [path for path in paths if not is_there(os.path.join(task.request.directory, path))]


def _by_backend(flight: Flight, verdict: Status, now: float) -> Ending | float:
    if verdict.state is State.COMPLETED:
        return _once_outputs_show(flight, [], now)
    ending = Ending(verdict.state, verdict.detail, verdict.usage)
    return _or_out_of_memory(flight, ending)


def _if_vanished(flight: Flight) -> Ending | None:
    return None if flight.gone_since is None else Ending(State.LOST, "it is gone, and left no record of its exit")


def _by_record(flight: Flight, record: Exit, now: float) -> Ending | float:
    ticket, usage = flight.ticket, usage_of(flight)
    request = ticket.task.request
    if record.ended_for:
        usage = replace(usage, exit_status=record.status or None)
        if record.ended_for == "time":
            return Ending(State.TIMEOUT, _time_limit(flight), usage)
        return Ending(State.CANCELLED, "it was asked to stop", usage)
    if record.status == 0:
        seen = [path for path, mark in zip(ticket.task.outputs, record.outputs_seen, strict=False) if mark == "1"]
        return _once_outputs_show(flight, seen, now)
    if flight.submission.sent.packed:
        return _or_out_of_memory(flight, Ending(State.FAILED, usage=usage))
    if flight.verdict and flight.verdict.state in (State.OUT_OF_MEMORY, State.TIMEOUT):
        return Ending(flight.verdict.state, flight.verdict.detail, usage)
    # A statement can fail in the ordinary way because the kernel killed one of its processes, and a retry must know.
    may_retry = ticket.retries_used < request.retries or request.auto_memory
    left = (flight.exit_seen or now) + 2 * request.settings.poll_interval - now
    if may_retry and flight.gone_since is None and left > 0:
        return left
    return _or_out_of_memory(flight, Ending(State.FAILED, usage=usage))


def _once_outputs_show(flight: Flight, seen_by_node: list[str], now: float) -> Ending | float:
    task, usage = flight.ticket.task, usage_of(flight)
    absent = missing(task, list(task.outputs) if task.request.require_outputs else seen_by_node)
    if not absent:
        return Ending(State.COMPLETED, usage=usage)
    can_lag = not flight.submission.backend.is_on_this_host and not flight.may_have_ended_unwatched
    left = (flight.exit_seen or now) + task.request.settings.latency_wait - now
    if can_lag and left > 0 and flight.ticket.cancel_cause is None:
        return min(left, _LOOK_AGAIN)
    if task.request.require_outputs:
        return Ending(State.FAILED, f"it exited 0 without making {', '.join(absent)}", usage)
    return Ending(State.COMPLETED, usage=usage)


def _by_scheduler(flight: Flight, verdict: Status, record: Exit | None) -> Ending:
    if verdict.state is State.FAILED and record and record.signal:
        return _killed(flight, record)
    cause = verdict.detail
    if flight.claim is None and verdict.state is State.FAILED:
        cause = "; ".join(filter(None, [cause, "the statement never started"]))
    return _or_out_of_memory(flight, Ending(verdict.state, cause, usage_of(flight)))


def _killed(flight: Flight, record: Exit) -> Ending:
    """A signal was involved, and the scheduler does not say why."""
    usage, limit = usage_of(flight), flight.submission.sent.resources.walltime
    if not record.signal:
        return Ending(State.FAILED, usage=usage)
    if limit and (usage.wall_t or 0) >= 0.95 * limit - 1:
        return Ending(State.TIMEOUT, _time_limit(flight), usage)
    return Ending(State.CANCELLED, f"the job received SIG{record.signal}", usage)


def _or_out_of_memory(flight: Flight, ending: Ending) -> Ending:
    """Under a limit on address space nothing is killed: an allocation fails, and the program says so."""
    sent = flight.submission.sent
    if ending.state is not State.FAILED or not sent.virtual_memory or not sent.task_resources.memory:
        return ending
    if not _FAILED_ALLOCATION.search(read_log(f"{sent.log(flight.position)}.err", TAIL_BYTES)):
        return ending
    cause = f"an allocation failed under the limit of {format_memory(sent.task_resources.memory)} on address space"
    return Ending(State.OUT_OF_MEMORY, cause, ending.usage)


def _time_limit(flight: Flight) -> str:
    sent = flight.submission.sent
    return (
        f"it reached its time limit of {format_walltime(sent.task_resources.walltime or sent.resources.walltime or 0)}"
    )
