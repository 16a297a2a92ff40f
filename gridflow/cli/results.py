"""What `exec` and `wait` print of jobs."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import shutil
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO

import click

from gridflow.model import Result, State, read_log


def print_key(key: str, as_json: bool) -> None:
    click.echo(json.dumps({"key": key}) if as_json else key)


def print_results(results: Sequence[Result], lines: Sequence[int], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"results": [_as_json(*pair) for pair in zip(lines, results, strict=True)]}, indent=2))
        return
    for result in results:
        # The error shows the end of a failed job's stderr.
        print_logs(result, with_stderr=result.state is State.COMPLETED)


def print_logs(result: Result, *, with_stderr: bool = True) -> None:
    _replay(result.stdout_path, sys.stdout.buffer)
    if with_stderr:
        _replay(result.stderr_path, sys.stderr.buffer)


def _as_json(line: int, result: Result) -> dict[str, Any]:
    fields = {name: value for name, value in dataclasses.asdict(result).items() if not name.startswith("_")}
    logs = {"stdout_path": result.stdout_path, "stderr_path": result.stderr_path}
    # An empty log is removed in the background, so its file may be there now and gone in a moment.
    written = {key: path if read_log(path, last_bytes=1) else None for key, path in logs.items()}
    return {"line": line, **fields, **written}


def _replay(path: str | None, stream: BinaryIO) -> None:
    if path:
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as log:
            shutil.copyfileobj(log, stream)
        stream.flush()
