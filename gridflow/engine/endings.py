"""What follows from an attempt's ending: another attempt, or the caller's result."""

from __future__ import annotations

import contextlib
import logging
from concurrent.futures import InvalidStateError

from gridflow.engine import retry
from gridflow.engine.parts import Ending, Flight, Ticket
from gridflow.engine.recovery import why_run_again
from gridflow.job import job_error
from gridflow.model import Result, State

logger = logging.getLogger(__name__)


def next_attempt(flight: Flight, ending: Ending) -> retry.Retry | None:
    ticket, had = flight.ticket, flight.submission.sent.task_resources
    request, job_id = ticket.task.request, flight.entry.job_id
    if not ticket.is_wanted:
        return None
    if reason := why_run_again(flight, ending):
        logger.warning("running the statement of job %s again: %s", job_id or "(never submitted)", reason)
        return retry.Retry(request.resources, is_free=True)
    if ending.state is State.COMPLETED or not ending.may_retry:
        return None
    again = retry.next_try(
        request,
        had,
        ending.state,
        ending.usage,
        tries=len(ticket.attempts),
        retries_used=ticket.retries_used,
        limits=retry.queue_ceilings(ticket.backend.queues(), had),
    )
    if again:
        logger.warning("job %s ended as %s; attempt %d follows", job_id, ending.state, len(ticket.attempts) + 1)
    return again


def result_of(ticket: Ticket, ending: Ending, flight: Flight | None) -> Result:
    usage, sent = ending.usage, flight.submission.sent if flight else None
    return Result(
        statement=ticket.task.statement,
        job_id=flight.entry.job_id if flight else None,
        executor=(sent and sent.executor) or ticket.backend.executor,
        state=ending.state,
        exit_status=usage.exit_status,
        hostname=usage.hostname,
        submission_time=sent.time if sent else None,
        start_time=usage.start_time,
        end_time=usage.end_time,
        wall_t=usage.wall_t,
        cpu_t=usage.cpu_t,
        max_rss=usage.max_rss,
        attempts=ticket.attempts,
        cause=ending.cause,
        _log=ticket.job._log,
    )


def resolve(ticket: Ticket, result: Result) -> None:
    job = ticket.job
    job._id, job._job_state, job._outcome = result.job_id, result.state, result
    is_ignored = ticket.task.request.ignore_errors and result.job_id is not None
    # The caller may cancel the future at any moment.
    with contextlib.suppress(InvalidStateError):
        if result.state is State.COMPLETED or is_ignored:
            job.set_result(result)
        elif not job.done():
            job.set_exception(job_error([result]))
