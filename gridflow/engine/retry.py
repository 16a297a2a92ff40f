"""From a failure to the next request, or to none."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gridflow.engine.attempt import LiveAttempt
from gridflow.model import Request, State, Usage
from gridflow.model.resources import MIB, Resources
from gridflow.model.verdict import Ending
from gridflow.schedulers.base import Queue

logger = logging.getLogger(__name__)

GUESS_RETRIES = 6
"""How often a request of "auto" may grow, apart from `job_retries`."""

# What a job that asked for no memory is taken to have had.
_USUAL_MEMORY = 2048


@dataclass(frozen=True, slots=True)
class Retry:
    resources: Resources
    delay: float = 0.0
    is_free: bool = False
    """Whether the failure was gridflow's own low guess, which does not count against `job_retries`."""


@dataclass(frozen=True, slots=True)
class Ceilings:
    memory: int | None = None
    walltime: int | None = None


def queue_ceilings(queues: Sequence[Queue], resources: Resources) -> Ceilings:
    """The most that any queue which the request could go to offers."""
    names = (resources.queue or "").split(",")
    named = [queue for queue in queues if queue.name in names]
    usable = named if resources.queue else [queue for queue in queues if queue.is_default] or queues
    return Ceilings(_highest([queue.memory for queue in usable]), _highest([queue.walltime for queue in usable]))


def next_attempt(attempt: LiveAttempt, ending: Ending) -> Retry | None:
    request, had, job_id = attempt.task.request, attempt.submission.stored.task_resources, attempt.record.job_id
    if not attempt.is_wanted:
        return None
    if attempt.record.taken_from and (reason := _why_not_the_answer(attempt, ending)):
        logger.warning("running the statement of job %s again: %s", job_id or "(never submitted)", reason)
        return Retry(request.resources, is_free=True)
    tries, limits = len(attempt.earlier), queue_ceilings(attempt.backend.queues(), had)
    again = next_try(
        request, had, ending.state, ending.usage, tries=tries, retries_used=attempt.retries_used, limits=limits
    )
    if again and ending.may_retry:
        logger.warning("job %s ended as %s; attempt %d follows", job_id, ending.state, tries + 1)
        return again
    return None


def _why_not_the_answer(attempt: LiveAttempt, ending: Ending) -> str | None:
    """Of an orphan's failure, for the call that adopted it."""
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
