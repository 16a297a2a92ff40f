"""How an attempt ended, in the words that its caller is given. `lifecycle` decides when the evidence is enough."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gridflow.model import NO_USAGE, State, Status, Usage
from gridflow.model.claim import NEIGHBOUR, PREEMPTION, WARNING, WORKER, Claim, Exit
from gridflow.model.resources import format_memory, format_walltime

KILLED_FOR_MEMORY = "the kernel killed a process in its memory cgroup"
OVER_REQUEST = "it was over its request when the memory that it shared ran out"
CROWDED_OUT = "the memory that it shared ran out, though it was not seen over its request"
WORKER_KILLED = "the worker that ran it was killed"
WARNED = "it was warned of its time limit, so its work may be unfinished"
PREEMPTED = "it was preempted, so its work may be unfinished"


class Terms(NamedTuple):
    """What an attempt is judged by. Times are seconds."""

    is_packed: bool = False
    job_limit: int | None = None
    time_limit: int | None = None
    """The statement's own limit, which in a pack is not the job's."""
    address_space: int | None = None
    """MiB, where the memory limit is one on address space."""
    requires_outputs: bool = False
    has_writes: bool = False
    latency_wait: float = 0.0
    memory_wait: float = 0.0
    """How long a failure waits for the scheduler to say that memory was its cause."""
    outage_wait: float = 0.0
    is_shared: bool = False
    """Other statements may run beside it in its allocation."""


class Ending(NamedTuple):
    state: State
    cause: str = ""
    usage: Usage = NO_USAGE
    may_retry: bool = True
    value: bytes | None = None
    """What a function returned, if that came with the record of its exit."""


def usage_of(claim: Claim | None, verdict: Status | None, terms: Terms) -> Usage:
    own = claim.usage if claim else NO_USAGE
    if verdict is None:
        return own
    if verdict.is_proof:
        return verdict.usage
    if terms.is_packed:
        # The scheduler's figures are those of the whole allocation.
        return own.filled_from(Usage(hostname=verdict.usage.hostname))
    return own.filled_from(replace(verdict.usage, exit_status=verdict.usage.exit_status or None))


def by_exit(record: Exit, verdict: Status | None, usage: Usage, terms: Terms) -> Ending:
    """For an exit that no requeue can undo."""
    if record.ended_for:
        usage = replace(usage, exit_status=record.status or None)
        if record.ended_for == "time":
            return _timed_out(usage, terms)
        if record.ended_for == "memory":
            return Ending(State.OUT_OF_MEMORY, OVER_REQUEST if terms.is_shared else KILLED_FOR_MEMORY, usage)
        if record.ended_for == WORKER:
            return Ending(State.LOST, WORKER_KILLED, usage)
        if record.ended_for == NEIGHBOUR:
            return Ending(State.NODE_FAILURE, CROWDED_OUT, usage)
        if record.ended_for == WARNING:
            return Ending(State.TIMEOUT, WARNED, usage)
        if record.ended_for == PREEMPTION:
            return Ending(State.NODE_FAILURE, PREEMPTED, usage)
        return Ending(State.CANCELLED, "it was asked to stop", usage)
    if record.status == 0:
        return Ending(State.COMPLETED, usage=usage, value=record.value)
    if verdict and not terms.is_packed and verdict.state in (State.OUT_OF_MEMORY, State.TIMEOUT):
        return Ending(verdict.state, verdict.detail, usage)
    return Ending(State.FAILED, record.cause, usage)


def by_scheduler(verdict: Status, claim: Claim | None, terms: Terms) -> Ending:
    """For a job that left no such exit. The scheduler's word alone is never enough for success."""
    usage, record = usage_of(claim, verdict, terms), (claim.exit or claim.dying) if claim else None
    if verdict.stuck:
        return Ending(State.FAILED, verdict.detail, may_retry=False)
    if verdict.state is State.OUT_OF_MEMORY and terms.is_shared and claim and not claim.is_over_memory:
        return Ending(State.NODE_FAILURE, CROWDED_OUT, usage)
    is_unexplained = explains_nothing(verdict) or verdict.state is State.FAILED
    if record and record.ended_for in (WARNING, PREEMPTION) and is_unexplained and not record.signal:
        return by_exit(record, verdict, usage, terms)
    if record and (explains_nothing(verdict) or (verdict.state is State.FAILED and record.signal)):
        return _killed(record, usage, terms)
    if explains_nothing(verdict):
        reason = verdict.detail if verdict.state is State.LOST else ""
        if claim is None:
            return Ending(State.LOST, reason or "the job ended without starting the statement")
        reason = reason or "the scheduler says that it completed"
        return Ending(State.LOST, f"{reason}, and it left no record of its exit", usage)
    notes = [verdict.detail, "the statement never started" * (claim is None and verdict.state is State.FAILED)]
    return Ending(verdict.state, "; ".join(filter(None, notes)), usage)


def is_cut_short(state: State, cause: str) -> bool:
    """Whether an attempt was warned, timed out or preempted. Only its cause tells the last from a node's failure."""
    return state is State.TIMEOUT or (state is State.NODE_FAILURE and "preempt" in cause.lower())


def explains_nothing(verdict: Status) -> bool:
    return verdict.state in (State.COMPLETED, State.LOST)


def or_out_of_memory(ending: Ending, failed_allocation: bool, terms: Terms) -> Ending:
    """Under a limit on address space nothing is killed: an allocation fails, and the program says so."""
    if ending.state is not State.FAILED or not failed_allocation or not terms.address_space:
        return ending
    cause = f"an allocation failed under the limit of {format_memory(terms.address_space)} on address space"
    return Ending(State.OUT_OF_MEMORY, cause, ending.usage)


def _killed(record: Exit, usage: Usage, terms: Terms) -> Ending:
    """A signal was involved, and the scheduler does not say why."""
    if not record.signal:
        return Ending(State.FAILED, usage=usage)
    if terms.job_limit and (usage.wall_t or 0) >= 0.95 * terms.job_limit - 1:
        return _timed_out(usage, terms)
    return Ending(State.CANCELLED, f"the job received SIG{record.signal}", usage)


def _timed_out(usage: Usage, terms: Terms) -> Ending:
    limit = format_walltime(terms.time_limit or terms.job_limit or 0)
    return Ending(State.TIMEOUT, f"it reached its time limit of {limit}", usage)
