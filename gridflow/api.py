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
    """A detached job of this folder, before or after its end: by its key, its id at the scheduler, or its name."""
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
