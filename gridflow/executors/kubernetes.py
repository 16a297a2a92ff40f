"""The Kubernetes executor, whose methods also take the arguments that cgat-core gives them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from gridflow.executors.builtin import EngineExecutor, command_line
from gridflow.model import Result

T = TypeVar("T")
PathLike = str | os.PathLike[str]

_SHORT_NAMES = ("namespace", "image", "service_account", "volumes")


class KubernetesExecutor(EngineExecutor):
    """Kubernetes Jobs. `namespace`, `image`, `service_account` and `volumes` stand for `cluster_kubernetes_*`."""

    _path = command_line("kubernetes")

    def __init__(self, **kwargs: Any) -> None:
        settings = {f"cluster_kubernetes_{name}": kwargs[name] for name in _SHORT_NAMES if name in kwargs}
        super().__init__(**(settings | kwargs))
        self._job_name: str | None = None

    def run(  # type: ignore[override]  # It takes the base class's statement_list among the options.
        self,
        statement: str | Sequence[str] | None = None,
        job_path: PathLike | None = None,
        job_condaenv: str | None = None,
        **options: Any,
    ) -> list[Result]:
        """`job_path` only names the Job. `job_condaenv` is an environment of the image, or a folder on a volume."""
        statements = options.pop("statement_list", statement)
        if statements is None:
            raise TypeError("run() needs a statement, or a list of them")
        if job_path and "job_name" not in self.config:
            options.setdefault("job_name", Path(job_path).stem)
        if job_condaenv:
            options["job_condaenv"] = job_condaenv
        self._job_name = options.get("job_name", self.config.get("job_name"))
        return self._run(statements, options)

    def collect_benchmark_data(
        self,
        statements: str | Sequence[str] = (),
        resource_usage: Any = None,
        *,
        job_name: str | None = None,
        resource_usage_file: PathLike | None = None,
    ) -> dict[str, Any]:
        """Also `(job_name, resource_usage_file)`: the figures of a Job of the latest `run`, saved as JSON."""
        if isinstance(resource_usage, str | os.PathLike):
            resource_usage, resource_usage_file = None, resource_usage
        wanted = job_name or statements
        data = super().collect_benchmark_data(
            self._statements_of(wanted) if isinstance(wanted, str) else wanted, resource_usage
        )
        return _saved(data, resource_usage_file)

    def collect_metric_data(
        self,
        process: object = None,
        start_time: datetime | float | None = None,
        end_time: datetime | float | None = None,
        time_data_file: PathLike | None = None,
    ) -> Any:
        """The time between two moments, saved as JSON. Without them, what the latest `run` measured."""
        if start_time is None or end_time is None:
            return _saved(super().collect_metric_data(), time_data_file)
        start, end = (
            t if isinstance(t, datetime) else datetime.fromtimestamp(t).astimezone() for t in (start_time, end_time)
        )
        data = {
            "process": str(process),
            "start_time": start.isoformat(),
            "end_time": end.isoformat(),
            "duration_seconds": end.timestamp() - start.timestamp(),
        }
        return _saved(data, time_data_file)

    def _statements_of(self, name: str) -> list[str]:
        """The name may be the one that was given to `run`, the Job's at the cluster, an element's id or a statement."""
        statements = [
            result.statement
            for result in self._results
            if name in (self._job_name, result.statement, result.job_id, (result.job_id or "").partition(".")[0])
        ]
        if not statements:
            raise ValueError(f"the latest run had no job named {name!r}: use the job_id of one of its results")
        return statements


def _saved(data: T, path: PathLike | None) -> T:
    if path:
        Path(path).write_text(json.dumps(data, indent=2, default=str) + "\n")
    return data
