"""The built-in executors. Each only picks a backend: the one engine does the work."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gridflow.call import describe_caller, launch, make_tasks
from gridflow.errors import ConfigError, JobError
from gridflow.executors.base import BaseExecutor
from gridflow.model import Result
from gridflow.model.settings import OTHER_BACKENDS, Settings

_FIGURES = (
    *("statement", "job_id", "state", "exit_status", "hostname"),
    *("submission_time", "start_time", "end_time", "wall_t", "cpu_t", "max_rss"),
)


class EngineExecutor(BaseExecutor):
    """Takes the options of `gridflow.run`, in its constructor and in `run`."""

    _path: Mapping[str, Any] = {}
    """The options that pin the backend. They outrank all others."""
    _results: Sequence[Result] = ()
    """Those of the latest `run`."""

    def run(self, statement_list: str | Sequence[str], **options: Any) -> list[Result]:
        """Run the statements as they are, with no `%` pass. Raises `JobError` once all have ended, if any failed."""
        return self._run(statement_list, options)

    def collect_benchmark_data(self, statements: Sequence[str], resource_usage: Any = None) -> dict[str, Any]:
        """Unless it is given, `resource_usage` is what the latest `run` measured of these statements."""
        wanted = {statements} if isinstance(statements, str) else set(statements)
        results = [result for result in self._results if wanted & {result.statement, result.job_id}]
        starts = [result.start_time for result in results if result.start_time]
        ends = [result.end_time for result in results if result.end_time]
        data = super().collect_benchmark_data(statements, resource_usage or [_figures(result) for result in results])
        return data | {"total_t": max(ends) - min(starts) if starts and ends else None}

    def collect_metric_data(self, *args: Any, **kwargs: Any) -> Any:
        """What the latest `run` measured, as a dictionary for each statement."""
        return [_figures(result) for result in self._results]

    def _run(self, statements: str | Sequence[str], options: Mapping[str, Any]) -> list[Result]:
        # History, and so "auto" sizing, goes by the function that called `run`.
        caller, _ = describe_caller(sys._getframe(1).f_back)
        keywords = {**self.config, **options, **self._path, "verbatim": True}
        tasks = make_tasks([statements] if isinstance(statements, str) else list(statements), {}, keywords, caller)
        if tasks and not tasks[0].request.local:
            self._check(tasks[0].request.settings)
        try:
            self._results = results = launch.run_tasks(tasks, launch.jobs_in(keywords.get("job_after")))
        except JobError as error:
            self._results = error.results
            raise
        return results

    def _check(self, settings: Settings) -> None:
        """Raise `ConfigError` if the settings lead away from this executor's path."""


def _figures(result: Result) -> dict[str, Any]:
    return {name: getattr(result, name) for name in _FIGURES}


def command_line(queue_manager: str) -> dict[str, str]:
    return {"cluster_queue_manager": queue_manager, "cluster_drmaa": "never", "cluster_fallback": "error"}


class GridExecutor(EngineExecutor):
    """The configured or detected scheduler, through its DRMAA library."""

    _path: Mapping[str, Any] = {"cluster_drmaa": "require", "cluster_fallback": "error"}

    def _check(self, settings: Settings) -> None:
        if settings.queue_manager in OTHER_BACKENDS:
            raise ConfigError(
                f'cluster_queue_manager is "{settings.queue_manager}", which has no DRMAA: '
                'name a scheduler, such as "sge", or use get_executor'
            )


class SlurmExecutor(EngineExecutor):
    """Slurm, through sbatch, squeue and sacct."""

    _path = command_line("slurm")


class SGEExecutor(EngineExecutor):
    """Grid Engine, through qsub, qstat and qacct."""

    _path = command_line("sge")


class TorqueExecutor(EngineExecutor):
    """Torque, through qsub, qstat and tracejob."""

    _path = command_line("torque")


class PBSProExecutor(EngineExecutor):
    """PBS Professional and OpenPBS, through qsub and qstat."""

    _path = command_line("pbspro")


class LSFExecutor(EngineExecutor):
    """LSF, through bsub and bjobs."""

    _path = command_line("lsf")


class HTCondorExecutor(EngineExecutor):
    """HTCondor, through condor_submit, condor_q and condor_history."""

    _path = command_line("htcondor")


class LocalExecutor(EngineExecutor):
    """This machine, inside a pool of threads and memory."""

    _path: Mapping[str, Any] = {"without_cluster": True}
