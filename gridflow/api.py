"""`run`, `submit` and `attach`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

from gridflow.call import describe_caller, make_tasks
from gridflow.call.launch import jobs_in, launch, run_tasks
from gridflow.errors import ConfigError
from gridflow.job import Job
from gridflow.model import Result, State, Task


def run(statement: str | Iterable[str], **options: Any) -> list[Result]:
    """Run one shell statement, or a list of them side by side, and return their results in order.

    Placeholders such as `%(infile)s`, and options such as `job_memory`, are taken from the loaded settings, then from
    the caller's local variables, then from the keywords. A list runs to its end before one `JobError` reports every
    failure. A bad option raises `ConfigError` before anything is submitted.

    On a terminal, a list that takes more than a second shows a progress bar.

    Lines are joined, so a comment that would swallow the later ones draws a warning. So does a keyword such as
    `memory=` that no statement uses. A switch such as `testing` that holds data, such as a list, is ignored with a
    warning. Under `max_submitted`, waiting raises a statement's `job_priority`, so none starves.

    The umask and the resource limits are read when the job is submitted, which may be after `submit` has returned. To
    give one statement its own, start it with `umask` or `ulimit`.

    A result's `max_rss` is the largest sampled sum of the peaks of the statement's processes, and never less than the
    largest process's own. A local or packed statement shows at least its worker's 10 MB. On a node without GNU time,
    a very short unpacked statement may have none. `start_time` and `end_time` are by the node's clock. An empty log
    may have no file.

    One worker process runs the local statements, and leaves 3 s after the last. If it is killed, its running
    statements end as `lost`, and a new worker takes the rest. Near `ulimit -u` or `ulimit -n`, local statements wait
    their turn. If none is running and no room comes in 20 s, the statement fails and names the limit.
    """
    statements = [statement] if isinstance(statement, str) or not isinstance(statement, Iterable) else list(statement)
    after = jobs_in(options.get("job_after"))
    return run_tasks(_tasks(statements, sys._getframe().f_back, options), after)


def submit(statement: str, **options: Any) -> Job:
    """Start one shell statement, with the options of `run`, and return its future at once."""
    if not isinstance(statement, str):
        raise ConfigError(f"submit takes one statement, not {type(statement).__name__}: call it for each, or use run")
    after = jobs_in(options.get("job_after"))
    if jobs := launch(_tasks([statement], sys._getframe().f_back, options), after):
        return jobs[0]
    job = Job()
    job._end(Result(statement, None, "", State.CANCELLED, cause="dry run"), None)
    return job


def attach(key: str | int) -> Job:
    """A detached job of this folder, before or after its end: by its key, its id at the scheduler, or its name.

    The id may be that of any attempt, and a name means the latest job of that name. A statement that was not detached
    can be attached once it has ended. A job with `work_dir` is attached in that folder. A function's job gives its
    value, which `gridflow wait` does not print.

    If the job's carrier is dead, a new one is started: on another login node, after `driver_timeout`. A job on the
    login node itself runs again if it was killed together with its carrier. In a folder that was moved or copied, a job
    cannot go on, and `gridflow cancel KEY` gives it up without telling the scheduler.
    """
    from gridflow.call.attach import jobs_named
    from gridflow.call.tasks import working_folder

    jobs = jobs_named(working_folder(), str(key).strip(), with_values=True)
    if len(jobs) > 1:
        examples = " or ".join(repr(job._key or job.id) for job in jobs[:2])
        raise ConfigError(f"{key!r} stands for {len(jobs)} jobs: attach each by its own key or id, such as {examples}")
    return jobs[0]


def _tasks(statements: list[str], frame: FrameType | None, options: Mapping[str, Any]) -> list[Task]:
    caller, variables = describe_caller(frame)
    return make_tasks(statements, variables, options, caller)
