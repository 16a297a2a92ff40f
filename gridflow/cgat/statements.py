"""cgat-core's `run` and its executors: gridflow's jobs, with cgat-core's log and results."""

from __future__ import annotations

import json
import logging
import sys
from collections import namedtuple
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from gridflow.call import describe_caller, make_tasks
from gridflow.call.launch import jobs_in, run_tasks
from gridflow.config.cgat import loaded_params
from gridflow.model import Result, Task

_pipeline_log = logging.getLogger("cgatcore.pipeline")

_FIELDS = """
    average_memory_total average_rss average_uss child_sys_t child_user_t context_switches_involuntarily
    context_switches_voluntarily cpu_t end_time engine exit_status hostname io_input io_output job_id major_page_faults
    max_rss max_vmem minor_page_faults percent_cpu shared_data signal slots socket_received socket_sent start_time
    statement submission_time swapped sys_t task total_t unshared_data user_t wall_t
""".split()  # noqa: SIM905
BenchmarkData = namedtuple("BenchmarkData", _FIELDS)  # type: ignore[misc]
_SAME = ("statement", "job_id", "hostname", "exit_status", "submission_time", "start_time", "end_time", "wall_t")


def run(statement: str | Iterable[str], **options: Any) -> list[BenchmarkData]:
    return run_for(sys._getframe().f_back, statement, options)


def run_for(frame: FrameType | None, statement: str | Iterable[str], options: Mapping[str, Any]) -> list[BenchmarkData]:
    caller, variables = describe_caller(frame)
    statements = [statement] if isinstance(statement, str) or not isinstance(statement, Iterable) else list(statement)
    return run_and_log(make_tasks(statements, variables, options, caller), caller, options)


def run_on_executor(executor: Any, statements: str | Sequence[str], options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """An executor is given its statements as they are to run, and often a copy of all the parameters."""
    params, given = loaded_params(), getattr(executor, "options", None) or getattr(executor, "config", {})
    own = {key: value for key, value in given.items() if key not in params or params[key] is not value}
    options = {**own, **options, "verbatim": True}
    tasks = make_tasks([statements] if isinstance(statements, str) else statements, {}, options, executor.task_name)
    return [data._asdict() for data in run_and_log(tasks, executor.task_name, options)]


def run_and_log(tasks: Sequence[Task], caller: str, options: Mapping[str, Any]) -> list[BenchmarkData]:
    after = jobs_in(options.get("job_after"))
    for task in tasks:
        _pipeline_log.info("running statement:\n%s", task.statement)
    results = zip(tasks, run_tasks(tasks, after), strict=True)
    figures = [_figures(result, caller, task.request.resources.threads) for task, result in results]
    for one in figures:
        _pipeline_log.info(json.dumps(one))
    return [BenchmarkData(**one) for one in figures]


def _figures(result: Result, caller: str, threads: int) -> dict[str, Any]:
    """As in cgat-core, a figure that was not measured is `None`, and the two that it works out are always numbers."""
    total = result.end_time - result.start_time if result.end_time and result.start_time else 0.0
    peak = result.max_rss
    if peak and result.executor == "LocalExecutor":
        # cgat-core passes on GNU time's kilobytes here, and Slurm's figure in bytes.
        peak //= 1024
    return {
        **dict.fromkeys(_FIELDS),
        **{name: getattr(result, name) for name in _SAME},
        "task": caller,
        "engine": result.executor,
        "slots": threads,
        "total_t": total,
        "cpu_t": result.cpu_t,
        "percent_cpu": 100 * (result.cpu_t or 0.0) / max(total, 1.0) / threads,
        # gridflow keeps only the sum of the two, and callers add them.
        "user_t": result.cpu_t,
        "sys_t": None if result.cpu_t is None else 0.0,
        "max_rss": peak,
        "max_vmem": peak,
    }
