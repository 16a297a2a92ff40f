"""The gridflow under test and the place where its jobs run, and the processes of one history there."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from scripts.oracle.project import INSIDE
from scripts.rig.testbed import Testbed, make_environment, wait_for

DRIVER_TIMEOUT = 2


@dataclass(frozen=True)
class Site:
    source: Path
    scratch: Path
    testbed: Testbed | None = None
    """With one, jobs go to its Slurm."""
    patience: float = 90
    """A program that logs nothing for so many seconds, with every gate open, hangs."""

    @property
    def settling_time(self) -> float:
        return 1.5 if self.testbed else 0.3

    def variables(self, root: Path) -> dict[str, str]:
        settings = {
            "POLL_INTERVAL": "1s" if self.testbed else "0.3s",
            "RETRY_DELAY": "0",
            "ACCOUNTING_INTERVAL": "1s",
            "LATENCY_WAIT": "5s",
            "MAX_THREADS": "8",
        }
        return {
            **make_environment(self.testbed, "slurm" if self.testbed else "local", root),
            **{f"GRIDFLOW_CLUSTER_{key}": value for key, value in settings.items()},
            "PYTHONPATH": f"{self.source}:{INSIDE}",
            # Bytecode halves the cost of a start, and the checkout may not be ours to write to.
            "PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode"),
        }

    def prepare(self) -> None:
        """Make sure that programs get this checkout's gridflow, and compile it once for all of them."""
        (root := self.scratch / "trial").mkdir()
        code = "import gridflow; gridflow.run('true', to_cluster=False); print(gridflow.__file__)"
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=root, env=self.variables(root), capture_output=True, text=True
        )
        if not Path(done.stdout.strip()).is_relative_to(self.source):
            shutil.rmtree(self.scratch)
            raise click.ClickException(f"{self.source} holds no gridflow that runs {done.stderr[-300:]}".strip())


class Driver:
    def __init__(self, arguments: Sequence[str], folder: Path, variables: Mapping[str, str], log: Path) -> None:
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        with open(self._stdout, "w") as stdout, open(self._stderr, "w") as stderr:
            self._process = subprocess.Popen(
                # A background job ignores Ctrl-C, and nohup a hang-up; the driver would inherit that.
                ["env", "--default-signal", sys.executable, *arguments],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def status(self) -> int | None:
        return self._process.poll()

    @property
    def printed(self) -> str:
        return self._stdout.read_text()

    @property
    def complaint(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def is_computing(self) -> bool:
        return is_computing(self.pid)

    def signal(self, number: int, whole_group: bool = True) -> None:
        if self.status is None:
            (os.killpg if whole_group else os.kill)(self.pid, number)

    def suspend(self) -> None:
        """Returns once the driver stands still: until one thread has had a core to take SIGSTOP, the others run on."""
        self.signal(signal.SIGSTOP)
        # A thread that starts a child waits for its exec, and the child is stopped too. So the wait has a limit.
        wait_for(lambda: _state(self.pid) in ("T", "Z", "X", ""), 5, 0.005)


class Carriers:
    """The background processes that carry a history's detached jobs. `gridflow jobs` knows none that is starting up."""

    status = None
    complaint = "its steps have not all run"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def pids(self) -> list[int]:
        parents = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                _, is_carrier, rest = Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0gridflow.carrier\0")
                if is_carrier and rest.startswith(os.fsencode(f"{self._folder}/")):
                    parents[pid] = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])
        # A child has its parent's command line until it starts its own program.
        return [pid for pid, parent in parents.items() if parent not in parents]

    @property
    def is_computing(self) -> bool:
        return any(map(is_computing, self.pids))


Watched = Driver | Carriers


def is_alive(pid: int) -> bool:
    return _state(pid) not in ("", "Z", "X")


def command_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")[:200]
    except OSError:
        return f"process {pid}"


def sessions_in(folder: Path) -> dict[int, int]:
    """The session of each process that works in the folder or below it."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if f"{os.readlink(f'/proc/{pid}/cwd')}/".startswith(f"{folder}/"):
                found[pid] = os.getsid(pid)
    return found


def kill_at_once(pids: Iterable[int]) -> None:
    """As a power cut would: none of them lives to record the end of another."""
    victims = list(pids)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def is_computing(pid: int) -> bool:
    """Whether a thread of this process, or of one below it, runs or waits for a core."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            if _state(int(thread.name)) in ("R", "D"):
                return True
            if any(is_computing(int(child)) for child in (thread / "children").read_text().split()):
                return True
    return False


def _state(pid: int) -> str:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b") ")[2][:1].decode()
    except OSError:
        return ""
