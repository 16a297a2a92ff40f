"""From tasks to jobs: the one road into the engine, for Python calls, executors and rule files alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from gridflow.backends import selection
from gridflow.backends.base import Backend
from gridflow.call.progress import wait_with_progress
from gridflow.call.request import check_warning
from gridflow.call.ruffus import distrust_unfinished_outputs
from gridflow.engine import interrupts
from gridflow.engine.attempt import LiveAttempt
from gridflow.engine.retry import queue_ceilings
from gridflow.engine.service import BY_THE_CALLER, Service, service_for
from gridflow.errors import ConfigError
from gridflow.job import Job, job_error
from gridflow.model import Request, Result, Task
from gridflow.model.lifecycle import CANCELLED_FROM_OUTSIDE
from gridflow.model.settings import Settings
from gridflow.node.launch import check_launcher
from gridflow.store.driver import Driver
from gridflow.store.files import fresh_listing
from gridflow.store.folder import StateFolder
from gridflow.store.history import enforced_memory, rounded_size, suggest_memory, suggest_time
from gridflow.store.journal import AttemptRecord
from gridflow.store.records import is_copy
from gridflow.store.submission import Submission

# A burst of calls with one request is checked once.
_ROUTE_KEPT_SECONDS = 0.5
_last_route: tuple[Request, float, tuple[Service, Backend, Request]] | None = None


def launch(tasks: Sequence[Task], after: Sequence[Job] = (), make_job: Callable[[Service], Job] = Job) -> list[Job]:
    """Check every task, then queue them all, to start once the jobs `after` have completed. Returns at once."""
    interrupts.watch()
    distrust_unfinished_outputs()
    routes: dict[int, tuple[Service, Backend, Request]] = {}
    sized: dict[tuple[int, int | None], Request] = {}
    attempts: dict[Service, list[LiveAttempt]] = {}
    jobs, now = [], time.time()
    for task in tasks:
        if id(task.request) not in routes:
            routes[id(task.request)] = _route(task.request)
        service, backend, request = routes[id(task.request)]
        if request.auto_memory or request.auto_time:
            size = None if task.input_bytes is None else rounded_size(task.input_bytes)
            if (id(request), size) not in sized:
                sized[id(request), size] = _sized(request, backend, service, size)
            request = sized[id(request), size]
        jobs.append(job := make_job(service))
        job._label, job._after, job._call = task.label, after, task.call
        job._identity = task.identity or task.command
        routed = task if request is task.request else replace(task, request=request)
        attempts.setdefault(service, []).append(LiveAttempt(routed, job, backend, now, request.resources, after=after))
    for service, its_attempts in attempts.items():
        service.add(its_attempts)
    return jobs


def check(request: Request) -> Service:
    """For work that must be stored before it is launched: the service that will take it. Raises `ConfigError`."""
    return _route(request)[0]


def jobs_in(value: object) -> tuple[Job, ...]:
    """The value of `job_after`."""
    if value is None:
        return ()
    given = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for one in given:
        if not isinstance(one, Job):
            advice = "pass gridflow.attach(key)" if isinstance(one, str) else "pass what gridflow.submit returned"
            raise ConfigError(f"job_after takes Jobs, and {one!r:.100} is none: {advice}")
    return given


def prepare(backend: Backend, request: Request) -> Request:
    """Check and complete a request. Raises `ConfigError`."""
    request = backend.prepare(request)
    check_launcher(request, backend.name)
    check_warning(request, is_complete=True)
    return request


def run_tasks(tasks: Sequence[Task], after: Sequence[Job] = ()) -> list[Result]:
    """Run all to their end. One `JobError` reports every failure."""
    jobs: list[Job] = []
    interrupted = interrupts.count
    try:
        jobs = launch(tasks, after)
        wait_with_progress(jobs)
        if interrupts.count != interrupted and any(job.cancelled() for job in jobs):
            interrupts.raise_in_thread()
    except BaseException as error:
        if isinstance(error, SystemExit) and interrupts.count == interrupted:
            leave_running(jobs)
        else:
            stop(jobs, hurried=True)
        raise
    finally:
        interrupts.stop_watching()
    results = [outcome(job, collect=False) for job in jobs]
    collect(jobs)
    if any(job.cancelled() or job.exception() for job in jobs):
        raise job_error(results)
    return results


def detach_tasks(tasks: Sequence[Task], after: Sequence[Job], **facts: object) -> str:
    """One key for all the tasks of a call. `facts` are kept for whoever waits for them."""
    jobs = launch(tasks, after)
    try:
        (service,) = _by_service(jobs)
        return service.detach(jobs, **facts)
    except BaseException:
        stop(jobs, hurried=True)
        raise


def supervise(folder: StateFolder, on_cancel: Callable[[], object]) -> AbstractContextManager[Driver]:
    """Keep this process's driver alive to others, and listening, while no job is in flight too.

    The engine's thread calls `on_cancel`, which must not block, when `gridflow cancel` asks it to cancel everything.
    """
    return service_of(folder).supervise(on_cancel)


def outcome(job: Job, *, collect: bool = True) -> Result:
    """The result of a job that is done, whatever its state. A cancelled one is waited for until it has stopped."""
    job._wait_until_stopped()
    if job._outcome is None:
        return job.result()
    if collect and job._watcher:
        job._watcher.collect([job])
    return job._outcome


def collect(jobs: Sequence[Job]) -> None:
    for service, its_jobs in _by_service(jobs).items():
        service.collect(its_jobs)


def cancel(jobs: Sequence[Job], cause: str = BY_THE_CALLER) -> None:
    """As `Job.cancel` for each, with one word to the scheduler."""
    for service, its_jobs in _by_service([job for job in jobs if job._mark_cancelled() or job.cancelled()]).items():
        service.cancel(its_jobs, cause=cause)


def leave_running(jobs: Sequence[Job]) -> None:
    """If the program goes on to exit, it does not wait for them: a later run adopts them."""
    for service in _by_service(jobs):
        service.leave_jobs_running()


def stop(jobs: Sequence[Job], *, hurried: bool = False, cause: str = BY_THE_CALLER) -> None:
    """Cancel, and wait until the jobs have stopped; if `hurried`, only until the scheduler has been told."""
    for job in jobs:
        job._mark_cancelled()
    for service, its_jobs in _by_service(jobs).items():
        service.cancel(its_jobs, hurried=hurried, cause=cause)
    for job in jobs:
        job._wait_until_stopped()
    collect(jobs)


def cancel_orphans(
    directory: str,
    settings: Settings,
    labels: Collection[str] | None = None,
    script: str | None = None,
    cause: str = CANCELLED_FROM_OUTSIDE,
) -> list[str]:
    """Stop the jobs that dead drivers have left, or only those with these labels or of this script. Returns ids."""

    def is_chosen(record: AttemptRecord) -> bool:
        is_of_script = script is None or record.submission.script in (script, None)
        return is_of_script and (labels is None or record.label in labels)

    return cancel_chosen_orphans(StateFolder(directory, settings), is_chosen, cause)


def cancel_chosen_orphans(
    folder: StateFolder, is_chosen: Callable[[AttemptRecord], bool], cause: str = CANCELLED_FROM_OUTSIDE
) -> list[str]:
    def is_ours(record: AttemptRecord) -> bool:
        return is_chosen(record) and not is_copy(folder, record.submission)

    return service_of(folder).cancel_orphans(is_ours, cause) if fresh_listing(folder.open) else []


def _by_service(jobs: Sequence[Job]) -> dict[Service, list[Job]]:
    groups: dict[Service, list[Job]] = {}
    for job in jobs:
        if isinstance(job._watcher, Service):
            groups.setdefault(job._watcher, []).append(job)
    return groups


def service_of(folder: StateFolder) -> Service:
    return service_for(folder, partial(_backend_for, folder))


def _backend_for(folder: StateFolder, submission: Submission) -> Backend:
    return selection.backend_named(submission.backend, folder.settings, submission.directory)


def _route(request: Request) -> tuple[Service, Backend, Request]:
    global _last_route
    last, now = _last_route, time.monotonic()
    if last and last[0] is request and now - last[1] < _ROUTE_KEPT_SECONDS and last[2][0].is_busy:
        return last[2]
    backend = selection.choose(request)
    service = service_of(StateFolder(request.directory, request.settings))
    route = service, backend, prepare(backend, request)
    _last_route = request, now, route
    return route


def _sized(request: Request, backend: Backend, service: Service, input_bytes: int | None) -> Request:
    """Replace the site's default by what history suggests, where "auto" was asked for."""
    seen, resources, settings = service.history.summary(request.history_name), request.resources, request.settings
    needs = seen.needs(input_bytes)
    limits = queue_ceilings(backend.queues(), resources)
    peak = enforced_memory(needs.max_rss, needs.max_vmem, backend.limits_address_space(request))
    # The peak of a job of several tasks is not that of its largest task, which may be on another node.
    if request.auto_memory and peak and resources.tasks == 1:
        # What has been measured is asked for in full. Only what is worked out beyond that is a guess, and has a cap.
        measured = suggest_memory(
            enforced_memory(seen.max_rss, seen.max_vmem, backend.limits_address_space(request)) or 0
        )
        memory = _capped(suggest_memory(peak), measured, settings.retry_max_memory)
        resources = replace(resources, memory=min(memory, limits.memory or memory))
    if request.auto_time and seen.count:
        walltime = _capped(suggest_time(needs.max_wall), suggest_time(seen.max_wall), settings.retry_max_time)
        resources = replace(resources, walltime=min(walltime, limits.walltime or walltime))
    return replace(request, resources=resources)


def _capped(wanted: int, measured: int, most: int | None) -> int:
    return min(wanted, max(measured, most or wanted))
