"""Run shell statements on the site's scheduler: `gridflow.run("bwa mem ...", job_threads=8)`."""

from __future__ import annotations

# A pipeline and the workers that it forks must agree on who they are.
from gridflow import process as _process

__version__ = "0.1.0"

# Each name is imported when it is first used, and even `typing` is not loaded here.
_MODULES = {
    "run": "api",
    "submit": "api",
    "attach": "api",
    "Job": "job",
    "JobPoolExecutor": "pool",
    "Attempt": "model",
    "Result": "model",
    "State": "model",
    "ConfigError": "errors",
    "JobError": "errors",
    "get_parameters": "config",
    "get_params": "config",
    "start_session": "backends.selection",
    "close_session": "backends.selection",
    "get_executor": "executors",
    "patch_cgatcore": "cgat.patch",
    "parse_memory": "model.resources",
    "parse_walltime": "model.resources",
}

__all__ = [
    "Attempt",
    "ConfigError",
    "Job",
    "JobError",
    "JobPoolExecutor",
    "Result",
    "State",
    "attach",
    "close_session",
    "executors",
    "get_executor",
    "get_parameters",
    "get_params",
    "parse_memory",
    "parse_walltime",
    "patch_cgatcore",
    "run",
    "start_session",
    "submit",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridflow import executors
    from gridflow.api import attach, run, submit
    from gridflow.backends.selection import close_session, start_session
    from gridflow.cgat.patch import patch_cgatcore
    from gridflow.config import get_parameters, get_params
    from gridflow.errors import ConfigError, JobError
    from gridflow.executors import get_executor
    from gridflow.job import Job
    from gridflow.model import Attempt, Result, State
    from gridflow.model.resources import parse_memory, parse_walltime
    from gridflow.pool import JobPoolExecutor
else:

    def _load_for_workers() -> None:
        """Forked workers share what was imported before the fork. Each would otherwise hold 7 MB of its own copies."""
        import importlib
        import sys

        if "multiprocessing" in sys.modules and not _process.is_worker():
            for module in ("api", "backends.batch.site", "inputs.shapes"):
                importlib.import_module(f"gridflow.{module}")
            importlib.import_module("gridflow.schedulers.registry").built_ins()

    def __getattr__(name: str) -> object:
        import importlib
        import sys

        if "ruffus.task" in sys.modules and name in __all__:
            importlib.import_module("gridflow.call.ruffus").distrust_unfinished_outputs()
        if "cgatcore.pipeline" in sys.modules and name == "run":
            importlib.import_module("gridflow.cgat.patch").follow_swap()
        if name == "executors":
            return importlib.import_module("gridflow.executors")
        if name not in _MODULES:
            raise AttributeError(f"module 'gridflow' has no attribute {name!r}")
        _load_for_workers()
        globals()[name] = getattr(importlib.import_module(f"gridflow.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    _load_for_workers()
