"""A testbed that scripts/testbed has started, and the environment that reaches it and nothing else."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

CHECKOUT = Path(__file__).resolve().parents[2]
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SITES = {
    "local": ("local", "never"),
    "slurm": ("slurm", "never"),
    "sge": ("sge", "never"),
    "sge-drmaa": ("sge", "require"),
}
"""The scheduler and the `cluster_drmaa` setting of each way to run jobs."""


@dataclass(frozen=True)
class Daemon:
    program: str
    pid_file: str
    variable: str
    """Leads the clients to the daemon, and the daemon to its files."""
    place: str
    """Where that variable points in the testbed's folder."""


_CONTROLLERS = {
    "slurm": Daemon("slurmctld", "slurm/slurmctld.pid", "SLURM_CONF", "slurm/slurm.conf"),
    "sge": Daemon("/usr/lib/gridengine/sge_qmaster", "sge/qmaster/qmaster.pid", "SGE_ROOT", "sge"),
}
_PINGS = {"slurm": "sinfo", "sge": "qstat"}
_GRID_ENGINE_NODE = Daemon("/usr/lib/gridengine/sge_execd", "sge/execd/localhost/execd.pid", "SGE_ROOT", "sge")


class Testbed:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        words = shlex.split((folder / "env").read_text(), comments=True)
        self.variables = dict(word.split("=", 1) for word in words if word.startswith(("SLURM_", "SGE_", "DRMAA_")))
        self.variables["PATH"] = SYSTEM_PATH

    @classmethod
    def running(cls, *schedulers: str) -> Testbed:
        """The testbed that TESTBED_DIR names. Refuses anything else, since a real cluster must never be disturbed."""
        advice = f"start one with `scripts/testbed up {' '.join(schedulers)}` and set TESTBED_DIR to its folder"
        folder = os.environ.get("TESTBED_DIR")
        if not folder or not Path(folder, "env").is_file():
            raise click.ClickException(f"TESTBED_DIR does not name a testbed: {advice}")
        testbed = cls(Path(folder).resolve())
        for scheduler in schedulers:
            if testbed.controller(scheduler) is None:
                raise click.ClickException(f"{folder} has no {scheduler} controller of its own running: {advice}")
        return testbed

    def controller(self, scheduler: str) -> psutil.Process | None:
        return self._process(_CONTROLLERS[scheduler])

    def stop_controller(self, scheduler: str) -> None:
        self._stop(_CONTROLLERS[scheduler])

    def start_controller(self, scheduler: str) -> None:
        # Left to itself, Grid Engine's node looks for its controller once a minute, and then keeps the slots of
        # finished DRMAA jobs for ten more. A new daemon does neither, and takes over the running jobs.
        if scheduler == "sge":
            self._stop(_GRID_ENGINE_NODE)
        self._start(_CONTROLLERS[scheduler], lambda: self.command(_PINGS[scheduler]).returncode == 0)
        if scheduler == "sge":
            self._start(_GRID_ENGINE_NODE, lambda: self._process(_GRID_ENGINE_NODE))

    def command(self, *argv: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(argv, env=self.variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def _process(self, daemon: Daemon) -> psutil.Process | None:
        """The process in the pid file, if it is that program and serves this folder: a stale id may be anyone's."""
        try:
            process = psutil.Process(int((self.folder / daemon.pid_file).read_text()))
            places = (process.environ()[daemon.variable], self.variables[daemon.variable])
            is_that_program = process.name() == Path(daemon.program).name
        except (OSError, ValueError, KeyError, psutil.Error):
            return None
        is_ours = all(Path(place).resolve() == self.folder / daemon.place for place in places)
        return process if is_that_program and is_ours else None

    def _stop(self, daemon: Daemon) -> None:
        process = self._process(daemon)
        if process is None:
            raise click.ClickException(f"{daemon.program} has died: see its log under {self.folder}")
        process.terminate()
        if not wait_for(lambda: not _is_alive(process), 120):
            raise click.ClickException(f"{daemon.program} does not stop: see its log under {self.folder}")

    def _start(self, daemon: Daemon, is_up: Callable[[], object]) -> None:
        subprocess.run([daemon.program], env=self.variables, cwd="/", stdin=subprocess.DEVNULL, start_new_session=True)
        if not wait_for(is_up, 120):
            raise click.ClickException(f"{daemon.program} does not start: see its log under {self.folder}")


def make_environment(testbed: Testbed | None, site: str, folder: Path) -> dict[str, str]:
    """All the variables of a process under test. It has an empty home, and finds `folder/bin` first on its PATH."""
    (folder / "home").mkdir()
    # Slurm's clients look for a controller in the DNS when their file is missing.
    (folder / "no-cluster").touch()
    scheduler, drmaa = SITES[site]
    return {
        "SLURM_CONF": str(folder / "no-cluster"),
        **(testbed.variables if testbed and site != "local" else {}),
        "HOME": str(folder / "home"),
        "LANG": "C.UTF-8",
        "PATH": f"{folder / 'bin'}:{SYSTEM_PATH}",
        "PYTHONPATH": str(CHECKOUT),
        "GRIDFLOW_CLUSTER_QUEUE_MANAGER": scheduler,
        "GRIDFLOW_CLUSTER_DRMAA": drmaa,
        "GRIDFLOW_CLUSTER_FALLBACK": "error",
    }


def wrap_commands(folder: Path, bodies: Mapping[str, str]) -> None:
    """Put a bash script of each name in `folder/bin`. It finds the real command in `$real` and `folder` in `$here`."""
    (folder / "bin").mkdir()
    for name, body in bodies.items():
        if real := shutil.which(name, path=SYSTEM_PATH):
            wrapper = folder / "bin" / name
            wrapper.write_text(f"#!/bin/bash\nreal={shlex.quote(real)} here={shlex.quote(str(folder))}\n{body}\n")
            wrapper.chmod(0o755)


def python_module(name: str, *arguments: str, python: str = sys.executable) -> list[str]:
    return [python, "-m", f"scripts.{name}", *arguments]


def wait_for(condition: Callable[[], object], seconds: float, step: float = 0.2) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(step)
    return True


def _is_alive(process: psutil.Process) -> bool:
    # A container's first process may never reap a daemon.
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
