"""One tiny job by each path that is open."""

from __future__ import annotations

import concurrent.futures
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace

from gridflow import schedulers
from gridflow.backends import selection
from gridflow.backends.batch.commands import asker
from gridflow.call import current_variables, launch, resources_for
from gridflow.doctor.findings import Finding, guarded, note, ok, problem
from gridflow.errors import Unanswered
from gridflow.job import describe_failure
from gridflow.model import Request, Result, State, Task
from gridflow.model.resources import Resources, format_walltime
from gridflow.model.settings import ALLOCATION, OTHER_BACKENDS, Settings
from gridflow.schedulers.base import Inquiry

_NAME = "gridflow-doctor"
_WALLTIME = 300
_LATENCY_WAIT = 30.0
_ACCOUNTING_PAUSES = (0, 1, 2, 4, 8)
_NEEDS_SHARED_DISK = "Nodes must see the working directory and the state folder at the same paths as this host."


def trials(settings: Settings, wait: float) -> Iterator[Finding]:
    settings = replace(settings, fallback="error", latency_wait=min(settings.latency_wait, _LATENCY_WAIT))
    yield from guarded("local", _trial("local", replace(settings, queue_manager="local"), wait))
    name, _ = selection.detect(settings)
    if name in (ALLOCATION, "kubernetes"):
        yield from guarded(name, _trial(name, settings, wait))
    elif name and name not in OTHER_BACKENDS:
        command = schedulers.load(name).submit_command
        if shutil.which(command):
            yield from guarded(command, _trial(command, replace(settings, queue_manager=name, drmaa="never"), wait))
        if selection.drmaa_status(name, settings)[0]:
            yield from guarded("drmaa", _trial("drmaa", replace(settings, queue_manager=name, drmaa="require"), wait))


def _trial(path: str, settings: Settings, wait: float) -> Iterator[Finding]:
    result = _run(settings, wait)
    if result is None:
        limit = format_walltime(int(wait))
        yield problem(
            path, f"the job did not end within {limit}, and was cancelled: if the queue is busy, raise --wait"
        )
        return
    is_on_shared_disk = settings.queue_manager not in OTHER_BACKENDS
    if result.state is not State.COMPLETED:
        was_accepted = result.job_id is not None
        yield problem(path, describe_failure(result) + f"\n{_NEEDS_SHARED_DISK}" * (is_on_shared_disk and was_accepted))
        return
    ran = f"job {result.job_id} ran on {result.hostname} through {result.executor}"
    if "visible" in result.stdout.split():
        yield ok(path, f"{ran}, and saw the working directory")
    elif is_on_shared_disk:
        yield problem(path, f"{ran}, but did not see the working directory's files\n{_NEEDS_SHARED_DISK}")
    else:
        yield note(path, f"{ran}, and did not see the working directory: cluster_kubernetes_volumes can mount it")
    if result.max_rss is None:
        yield note(f"{path} usage", "the job did not report its peak memory, so history and reports may lack it")
    if is_on_shared_disk and schedulers.load(str(settings.queue_manager)).accounting_command:
        yield _accounted(f"{path} accounting", result, settings)


def _run(settings: Settings, wait: float) -> Result | None:
    """`None` if the job took too long."""
    directory = os.getcwd()
    is_local = settings.queue_manager == "local"
    resources = Resources() if is_local else resources_for(settings, walltime=_WALLTIME)
    request = Request(directory, current_variables(), resources, settings, name=_NAME, kind=_NAME, reattach=False)
    with tempfile.TemporaryDirectory(prefix=f".{_NAME}-", dir=directory) as marker:
        statement = f"if [ -e {shlex.quote(marker)} ]; then echo visible; else echo hidden; fi"
        (job,) = launch.launch([Task(statement, statement, request, _NAME)])
        if concurrent.futures.wait([job], wait).done:
            return launch.outcome(job)
        launch.stop([job])
        return None


def _accounted(topic: str, result: Result, settings: Settings) -> Finding:
    scheduler = schedulers.load(str(settings.queue_manager))
    inquiry = Inquiry(str(result.job_id), result.submission_time)
    for pause in _ACCOUNTING_PAUSES:
        time.sleep(pause)
        try:
            statuses = scheduler.account(asker(scheduler, settings), [inquiry])
        except Unanswered as error:
            return note(topic, str(error))
        if endings := [status.state for status in statuses.values() if status.state.is_final]:
            found = f"{scheduler.accounting_command} has the job as {endings[0]}"
            return ok(topic, found) if endings[0] is State.COMPLETED else note(topic, found)
    return note(topic, f"{scheduler.accounting_command} has no record of the job after {sum(_ACCOUNTING_PAUSES)}s")
