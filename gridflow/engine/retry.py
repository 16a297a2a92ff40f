"""From a failure to the next request, or to none."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gridflow.engine.attempt import LiveAttempt
from gridflow.model import Attempt, Request, State, Usage
from gridflow.model.resources import MIB, Resources
from gridflow.model.verdict import CROWDED_OUT, Ending, is_cut_short
from gridflow.schedulers.base import Queue, tasks_per_node

logger = logging.getLogger(__name__)

GUESS_RETRIES = 6
"""How often a request of "auto" may grow, apart from `job_retries`."""

_CROWDED_RETRIES = 5
# What a job that asked for no memory is taken to have had.
_USUAL_MEMORY = 2048


@dataclass(frozen=True, slots=True)
class Retry:
    resources: Resources
    delay: float = 0.0
    is_free: bool = False
    """Whether the failure was gridflow's own low guess, or is continued. Neither counts against `job_retries`."""
    goes_alone: bool = False


@dataclass(frozen=True, slots=True)
class Ceilings:
    memory: int | None = None
    walltime: int | None = None


def queue_ceilings(queues: Sequence[Queue], resources: Resources) -> Ceilings:
    """The most that any queue which the request could go to offers each of its tasks."""
    names = (resources.queue or "").split(",")
    named = [queue for queue in queues if queue.name in names]
    usable = named if resources.queue else [queue for queue in queues if queue.is_default] or queues
    node = _highest([queue.memory for queue in usable])
    return Ceilings(node and node // tasks_per_node(resources), _highest([queue.walltime for queue in usable]))


def next_attempt(attempt: LiveAttempt, ending: Ending) -> Retry | None:
    request, had, job_id = attempt.task.request, attempt.submission.stored.task_resources, attempt.record.job_id
    if not attempt.is_wanted:
        return None
    if ending.cause == CROWDED_OUT and (times := _times_crowded_out(attempt.earlier)) <= _CROWDED_RETRIES:
        logger.warning("job %s goes again, since %s", job_id, CROWDED_OUT)
        # It may itself be the cause, and too quick to be seen. With a job of its own, the scheduler will say.
        return Retry(had, is_free=True, goes_alone=times > 1)
    is_unfinished = bool(request.continuations) and is_cut_short(ending.state, ending.cause)
    is_same_request = attempt.earlier[0].resources == request.resources
    if is_unfinished and (count := _times_cut_short(attempt.earlier)) <= request.continuations:
        logger.warning(
            "job %s ended as %s; continuation %d of %d follows", job_id, ending.state, count, request.continuations
        )
        return Retry(had if is_same_request or not attempt.record.taken_from else request.resources, is_free=True)
    # An orphan that has used up its continuations has had all that an undisturbed run would give it.
    if (
        attempt.record.taken_from
        and not (is_unfinished and is_same_request)
        and (reason := _why_not_the_answer(attempt, ending))
    ):
        logger.warning("running the statement of job %s again: %s", job_id or "(never submitted)", reason)
        return Retry(request.resources, is_free=True)
    tries, limits = len(attempt.earlier), queue_ceilings(attempt.backend.queues(), had)
    uncontinued = tries - min(request.continuations, _times_cut_short(attempt.earlier))
    uncontinued -= min(_CROWDED_RETRIES, _times_crowded_out(attempt.earlier))
    again = next_try(
        request, had, ending.state, ending.usage, tries=uncontinued, retries_used=attempt.retries_used, limits=limits
    )
    if again and ending.may_retry:
        logger.warning("job %s ended as %s; attempt %d follows", job_id, ending.state, tries + 1)
        return again
    return None


def _times_crowded_out(attempts: Sequence[Attempt]) -> int:
    return sum(one.cause == CROWDED_OUT for one in attempts)


def _times_cut_short(attempts: Sequence[Attempt]) -> int:
    return sum(is_cut_short(one.state, one.cause) for one in attempts)


def whole_usage(attempt: LiveAttempt, usage: Usage) -> Usage:
    """For the history of a task that has completed: each attempt that was continued counts with its time limit."""
    if attempt.resources.tasks > 1:
        # The peak may be only the launcher's.
        usage = replace(usage, max_rss=None, max_vmem=None)
    if not attempt.task.request.continuations or not usage.wall_t:
        return usage
    limits = [one.resources.walltime for one in attempt.earlier if is_cut_short(one.state, one.cause)]
    if not all(limits):
        return replace(usage, wall_t=None)
    wall = usage.wall_t + sum(filter(None, limits))
    return replace(usage, wall_t=wall, cpu_t=usage.cpu_t and usage.cpu_t * wall / usage.wall_t)


def _why_not_the_answer(attempt: LiveAttempt, ending: Ending) -> str | None:
    """Of an orphan's failure, for the call that adopted it."""
    if attempt.record.detached:
        # Its driver changes as a matter of course. But what kills a carrier kills the statements beside it too.
        was_killed = ending.state in (State.LOST, State.FAILED) and not 0 < (ending.usage.exit_status or 0) <= 128
        is_beside = attempt.state.is_unwatched and not attempt.backend.outlives_host
        return "it was killed while no driver was watching" if was_killed and is_beside else None
    if ending.state is not State.CANCELLED and attempt.earlier[0].resources != attempt.task.request.resources:
        return f"it ended as {ending.state}, and the request has changed since"
    if ending.state is State.FAILED and ending.usage.exit_status == 0:
        return ending.cause
    # Whatever killed the driver may have killed the job, and what the job left half-written has to be made again.
    is_own_fault = ending.state in (State.TIMEOUT, State.OUT_OF_MEMORY) or 0 < (ending.usage.exit_status or 0) <= 128
    is_answer = is_own_fault and ending.state is not State.CANCELLED and not attempt.record.writes
    if attempt.state.is_unwatched and not is_answer:
        return f"it ended as {ending.state} while no driver was watching"
    return None


def next_try(
    request: Request, had: Resources, state: State, usage: Usage, *, tries: int, retries_used: int, limits: Ceilings
) -> Retry | None:
    """`had` is what the failed attempt asked for, and `tries` counts it."""
    settings = request.settings
    was_guess = request.auto_memory if state is State.OUT_OF_MEMORY else request.auto_time and state is State.TIMEOUT
    is_free = was_guess and tries - retries_used <= GUESS_RETRIES
    if not is_free and retries_used >= request.retries:
        return None
    match state:
        case State.OUT_OF_MEMORY:
            base = had.memory or max(_USUAL_MEMORY, math.ceil((usage.max_rss or 0) / MIB))
            default = (settings.memory_default or 0) * had.threads if was_guess else 0
            memory = _capped(max(base * settings.retry_factor, default), settings.retry_max_memory, limits.memory)
            return Retry(replace(had, memory=memory), is_free=is_free) if memory > (had.memory or 0) else None
        case State.TIMEOUT:
            base = had.walltime or math.ceil(usage.wall_t or 0)
            if not base:
                return Retry(had, is_free=is_free)
            default = (settings.walltime or 0) if was_guess else 0
            walltime = _capped(max(base * settings.retry_factor, default), settings.retry_max_time, limits.walltime)
            return Retry(replace(had, walltime=walltime), is_free=is_free) if walltime > base else None
        case State.NODE_FAILURE | State.LOST:
            return Retry(had)
        case State.FAILED:
            return Retry(had, settings.retry_delay)
    return None


def _capped(amount: float, *ceilings: int | None) -> int:
    return min([math.ceil(amount), *filter(None, ceilings)])


def _highest(limits: Sequence[int | None]) -> int | None:
    return max(filter(None, limits)) if limits and all(limits) else None
