"""Replaces the parts of cgat-core that start jobs.

A pipeline may already hold a function under a name of its own, so a function keeps its identity and gets new code.
That code runs among cgat-core's globals, and therefore imports all that it uses.
"""

from __future__ import annotations

import importlib
import multiprocessing
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gridflow import api
from gridflow.backends import selection
from gridflow.call.ruffus import distrust_unfinished_outputs
from gridflow.cgat import statements
from gridflow.config import cgat as cgat_settings
from gridflow.config import load_settings
from gridflow.errors import ConfigError

_EXECUTORS: dict[str, dict[str, Any]] = {
    "executors.LocalExecutor": {"to_cluster": False},
    "executors.SGEExecutor": {"cluster_queue_manager": "sge"},
    "executors.SlurmExecutor": {"cluster_queue_manager": "slurm"},
    "executors.TorqueExecutor": {"cluster_queue_manager": "torque"},
    "kubernetes.KubernetesExecutor": {"cluster_queue_manager": "kubernetes"},
    "execution.LocalExecutor": {"to_cluster": False},
    "execution.GridExecutor": {},
    "execution.GridArrayExecutor": {},
}

_before_swap: list[tuple[object, str, object]] = []


def patch_cgatcore() -> None:
    """Send every job of cgat-core through gridflow, in this process and in the workers that it starts.

    It does not reach a job, or another program that a statement starts. cgat-core opens no DRMAA session, and starts 40
    workers on a cluster unless `-p` says otherwise. SIGTERM ends a forked worker.

    `P.load` runs on this machine unless it is given `to_cluster=True`. Without `job_memory`, it asks for the
    `memory_default` in cgat-core's files, or for 4G.

    A job without `job_name` is named after `outfile`, else after the calling function. Its `BenchmarkData` also goes
    into `pipeline.log` as JSON. There `job_id` is a string, `engine` names gridflow's executor, and `max_rss` is in
    kilobytes for a local job and in bytes on a cluster.
    """
    try:
        importlib.import_module("cgatcore.pipeline")
    except ModuleNotFoundError as error:
        if error.name != "cgatcore":
            raise
        raise cgat_settings.not_installed() from None
    _undo_swap()
    execution = _module("execution")
    for function in (_run, _submit, _get_executor, _start_session, _will_run_on_cluster):
        # Earlier releases have no get_executor.
        if old := getattr(execution, function.__name__[1:], None):
            for change in _new_code(old, function):
                setattr(*change)
    for place, options in _EXECUTORS.items():
        module, _, name = place.partition(".")
        # Its Kubernetes module is loaded only where that client is installed.
        if executor := getattr(_module(module), name, None):
            executor.run = _executor_method(options)
    # Its own would ask for the session, and move the work to a folder that it then deletes.
    for name in ("__init__", "__enter__", "__exit__"):
        setattr(execution.GridExecutor, name, getattr(execution.Executor, name))
    if (control := _module("control")).HAS_DRMAA is False:
        control.HAS_DRMAA = _HasScheduler()
    cgat_settings.is_patched = True
    distrust_unfinished_outputs()
    # multiprocessing pickles this table into each worker that it spawns.
    multiprocessing.current_process()._config["gridflow.cgat"] = _PatchWhenUnpickled()  # type: ignore[attr-defined]


def follow_swap() -> None:
    """While `P.run` is `gridflow.run`, the jobs of `P.submit` and `P.load` go through gridflow too."""
    if type(pipeline := sys.modules["cgatcore.pipeline"]) is ModuleType:
        pipeline.__class__ = _WatchedPipeline


class _WatchedPipeline(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "run" and not cgat_settings.is_patched:
            _undo_swap()
            if value is api.run:
                _swap()


def _swap() -> None:
    """cgat-core's own `run` and session stay as they are, for a pipeline that has kept them for some of its jobs."""
    changes = [(_module("database"), "run", statements.run), *_new_code(_module("execution").submit, _submit)]
    for owner, name, value in changes:
        _before_swap.append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)


def _undo_swap() -> None:
    while _before_swap:
        setattr(*_before_swap.pop())


def _module(name: str) -> Any:
    return sys.modules.get(f"cgatcore.pipeline.{name}")


def _new_code(old: object, new: Callable[..., object]) -> list[tuple[object, str, object]]:
    return [(old, name, getattr(new, name)) for name in ("__code__", "__defaults__")]


class _PatchWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return _patch_worker, ()


def _patch_worker() -> _PatchWhenUnpickled:
    patch_cgatcore()
    return _PatchWhenUnpickled()


class _HasScheduler:
    """cgat-core starts 40 workers if it has DRMAA, since they only wait, and otherwise one for every two cores.

    It asks after it has read the pipeline's settings.
    """

    def __bool__(self) -> bool:
        try:
            return selection.detect(load_settings())[0] not in (None, "local")
        except ConfigError:
            # The first job reports it.
            return False


def _executor_method(options: dict[str, Any]) -> Callable[..., list[dict[str, Any]]]:
    def run(
        self: Any, statement_list: list[str], job_path: str | None = None, job_condaenv: str | None = None
    ) -> list[dict[str, Any]]:
        conda = {"job_condaenv": job_condaenv} if job_condaenv else {}
        return statements.run_on_executor(self, statement_list, options | conda)

    return run


def _run(statement: Any, **kwargs: Any) -> object:
    import sys

    from gridflow.cgat.statements import run_for

    return run_for(sys._getframe().f_back, statement, kwargs)


def _submit(*args: Any, **kwargs: Any) -> None:
    import sys

    from gridflow.cgat.functions import submit

    submit(*args, _frame=sys._getframe(1), **kwargs)


def _get_executor(options: Any = None) -> object:
    from cgatcore.pipeline.execution import GridExecutor

    return GridExecutor(**(options or {}))


def _start_session() -> None:
    """gridflow opens its own when it needs one, in a child process."""


def _will_run_on_cluster(options: Any) -> bool:
    from gridflow.cgat.patch import _HasScheduler

    return bool(options.get("to_cluster", True) and not options.get("without_cluster") and _HasScheduler())
