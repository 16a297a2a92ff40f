"""The class that a user's own executor extends."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Sequence
from typing import Any, Self


class BaseExecutor:
    """Runs lists of shell statements. A subclass needs to define only `run`."""

    def __init__(self, **kwargs: Any) -> None:
        self.config = kwargs
        self.task_name = str(kwargs.get("job_name") or type(self).__name__)
        self.__started = time.monotonic()
        self.__scripts: list[str] = []

    def run(self, statement_list: Sequence[str]) -> Any:
        """Submit the statements, wait until they have ended, and return benchmark data."""
        raise NotImplementedError(f"{type(self).__name__} must define run(statement_list)")

    def build_job_script(self, statement: str) -> tuple[str, str]:
        """Write a strict bash script to a new file in `job_script_dir`; return the statement and the file's path."""
        folder = os.path.expanduser(self.config.get("job_script_dir") or tempfile.gettempdir())
        os.makedirs(folder, exist_ok=True)
        strict = "set -eu" if self.config.get("ignore_pipe_errors") else "set -eu -o pipefail"
        descriptor, path = tempfile.mkstemp(prefix="gridflow-", suffix=".sh", dir=os.path.abspath(folder))
        self.__scripts.append(path)
        with open(descriptor, "wb") as script:
            os.fchmod(descriptor, 0o700)
            script.write(os.fsencode(f"#!/bin/bash\n{strict}\n{statement}\n"))
        return statement, path

    def collect_benchmark_data(self, statements: Sequence[str], resource_usage: Any = None) -> dict[str, Any]:
        """`total_t` is the seconds since the executor was made, or since its `with` block began."""
        return {
            "task": self.task_name,
            "total_t": time.monotonic() - self.__started,
            "statements": statements,
            "resource_usage": resource_usage or [],
        }

    def collect_metric_data(self, *args: Any, **kwargs: Any) -> Any:
        """A hook for the figures that only one scheduler has."""
        raise NotImplementedError(f"{type(self).__name__} does not define collect_metric_data")

    def __enter__(self) -> Self:
        self.__started = time.monotonic()
        return self

    def __exit__(self, exc_type: type[BaseException] | None, exc_value: object, traceback: object) -> None:
        """Remove the job scripts, unless an error makes them worth reading."""
        while exc_type is None and self.__scripts:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self.__scripts.pop())
