"""The gridflow under test, reached through its command line."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from scripts.rig.testbed import SYSTEM_PATH, make_environment

INSIDE = Path(__file__).with_name("inside")
_PATIENCE = 120


class Hang(Exception):
    pass


class Reply(NamedTuple):
    status: int
    data: dict[str, Any]
    """What `--json` printed."""
    complaint: str

    @property
    def message(self) -> str:
        causes = (instance.get("cause") or "" for instance in self.data.get("instances", ()))
        return "\n".join(filter(None, (self.complaint.strip(), self.data.get("error"), *causes)))


def own_variables(control: Path) -> dict[str, Path]:
    """Those that differ between the folders of a history."""
    return {"CONTROL": control, "OXO_FLOW_MODULE_CACHE": control.with_name("modules")}


class Gridflow:
    """Runs one command at a time."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.folder = folder
        settings = {"RETRY_DELAY": "0", "LATENCY_WAIT": "0.2s", "MAX_THREADS": "4"}
        self.variables = {
            **make_environment(None, "local", folder),
            **{f"GRIDFLOW_CLUSTER_{key}": value for key, value in settings.items()},
            "PATH": f"{folder / 'bin'}:{INSIDE / 'bin'}:{SYSTEM_PATH}",
            "MODULESHOME": str(INSIDE / "modules"),
            "PYTHONPATH": str(source),
            # The checkout may not be ours to write to.
            "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode"),
        }
        command = [sys.executable, INSIDE / "fork_server.py"]
        pipe = subprocess.PIPE
        self._server = subprocess.Popen(command, cwd=folder, env=self.variables, stdin=pipe, stdout=pipe, bufsize=0)
        if not Path(self._server.stdout.readline().decode().strip()).is_relative_to(source):
            self.close()
            raise click.ClickException(f"{source} holds no gridflow that runs")

    def call(self, arguments: Sequence[str], folder: Path, control: Path, variables: Mapping[str, str]) -> Reply:
        """Give the command `--json`, and add it with its messages to the transcript in `control`."""
        streams = {name: control / name for name in ("stdout", "stderr")}
        for file in streams.values():
            file.unlink(missing_ok=True)
        request = {
            "arguments": [*arguments, "--json"],
            "folder": folder,
            "variables": {**own_variables(control), **variables},
        }
        self._server.stdin.write(json.dumps(request | streams, default=str).encode() + b"\n")
        pid = int(self._server.stdout.readline())
        if hangs := not select.select([self._server.stdout], [], [], _PATIENCE)[0]:
            os.kill(pid, signal.SIGKILL)
        status, data = int(self._server.stdout.readline()), {}
        with contextlib.suppress(ValueError):
            data = json.loads(streams["stdout"].read_text())
        reply = Reply(status, data, streams["stderr"].read_text())
        with open(control / "transcript", "a") as transcript:
            transcript.write(f"$ gridflow {shlex.join(arguments)}\n{reply.complaint}exit status {status}\n\n")
        if hangs:
            raise Hang(f"gridflow {shlex.join(arguments)} did not end in {_PATIENCE} s")
        return reply

    def close(self) -> None:
        self._server.communicate()
