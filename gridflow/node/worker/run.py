"""One run of one statement: how it is spawned, timed, measured and stopped."""

from __future__ import annotations

import binascii
import os
import sys
import time

from . import processes
from .files import Log
from .interpreter import Interpreter
from .offers import Statements
from .spawning import Spawner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from resource import struct_rusage
    from typing import Any

CANNOT_START = 126
FIRST_LOOK = 0.1
"""Most short statements are over before they are worth a sample, or word to the driver."""

_ATTEMPT = processes.ATTEMPT_VARIABLE.encode()
_RSS_UNIT = 1024 if sys.platform == "darwin" else 1


class Run:
    """Moments are by the worker's clock, which stands still while the job is suspended. Memory is KiB."""

    def __init__(self, statements: Statements, position: int, gpus: list[int], now: float) -> None:
        self.statements, self.position, self.gpus = statements, position, gpus
        self.ref = f"{statements.token}.{position}"
        self.command = b""
        self.outputs: tuple[str, ...] = ()
        self.call: object = None
        self.variables: dict[bytes, bytes] = {}
        self.spares: list[Log | None] = []
        self.logs: list[Log] = []
        self.tmp = ""
        self.pid = 0
        """Of its shell. 0 until that is spawned, and again once it is reaped."""
        self.interpreter: Interpreter | None = None
        self.began, self.next_look = now, now + FIRST_LOOK
        self.is_spawned = self.is_seen = self.is_over_memory = self.has_had_term = False
        self.is_alone = True
        """No other statement has run beside it."""
        self.is_crowded = False
        """Others were running when the kernel killed a process for want of memory."""
        self.status: int | None = None
        self.ended_for = self.facts = ""
        self.held_until = 0.0
        """Its exit may yet turn out to be the scheduler's doing."""
        self.kill_at: float | None = None
        """Once it is being stopped: the end of its grace time."""
        self.rss_now = self.rss = self.vmem = self.kills_before = 0
        self.strays_before: frozenset[int] = frozenset()
        self._known: set[int] = set()
        self._needed: int | None = None
        self._group = 0
        self._is_first = True
        """In its process, whose figures are otherwise those of earlier calls too."""
        self._cpu = (0.0, 0.0)
        self._end = 0.0

    def spawn(self, spawner: Spawner, bash: str) -> None:
        """Raises `OSError`."""
        about, interpreter = self.statements.about, self.interpreter
        os.chdir(about["directory"])
        own = {_ATTEMPT: self.ref.encode(), b"TMPDIR": os.fsencode(self.tmp), **self.variables}
        copies = [(log.file, 1 + stream) for stream, log in enumerate(self.logs)]
        argv = [os.fsencode(bash), b"--norc", b"-c", about["prelude"] + self.command]
        self.pid = spawner.spawn(
            argv, self.statements.variables, own, copies + (interpreter.copies() if interpreter else [])
        )
        self._group = self.pid * spawner.has_own_session
        if interpreter:
            interpreter.note_started(self.pid, spawner.has_own_session)

    def send_call(self, is_first: bool) -> None:
        """The first call has the logs that the interpreter was started with, and so its words at starting."""
        assert self.interpreter
        self.pid, self._is_first = self.interpreter.pid, is_first
        logs = () if is_first else [log.path for log in self.logs]
        self.interpreter.send((self.ref, self.tmp, logs, self.statements.memory, self.call))

    def note_reply(self, reply: dict[str, Any]) -> None:
        """From an interpreter that may stay, and has measured the call itself."""
        self._end, self._cpu, self.rss = time.time(), reply["cpu"], max(self.rss, reply["rss"] // _RSS_UNIT)
        if reply["value"] is not None:
            self.facts = f" value={encoded(reply['value'])}"
        self.status = reply["status"]
        if not reply["is_last"]:
            self.pid = 0

    def note_exit(self, wait_status: int, usage: struct_rusage) -> None:
        code, self.pid = os.waitstatus_to_exitcode(wait_status), 0
        status = 128 - code if code < 0 else code
        if self.interpreter and self.status is not None:
            self.status = status or self.status
        elif self.interpreter:
            self.status, self._cpu = status or 1, (-1.0, -1.0)
            self.say(f"Python exited with status {status}, and the function gave no value")
        else:
            self.status, self._cpu = status, (usage.ru_utime, usage.ru_stime)
        self._end = time.time()
        # The kernel counts from the worker's own size, since the statement began as a part of it.
        if not self.interpreter or (self._is_first and self._cpu[0] < 0):
            self.rss = max(self.rss, usage.ru_maxrss // _RSS_UNIT)

    def fail_to_start(self, cause: str) -> None:
        self.status, self._end, self.facts = CANNOT_START, time.time(), self.cause(cause)
        self.say(cause)

    @staticmethod
    def cause(words: str) -> str:
        """The part of an exit record that says why gridflow itself has failed the statement."""
        return f" why={encoded(os.fsencode(words))}"

    def say(self, words: str) -> None:
        try:
            for log in self.logs[1:]:
                os.pwrite(log.file, os.fsencode(f"gridflow: {words}\n"), os.fstat(log.file).st_size)
        except OSError:
            return

    def find_processes(self, strays: processes.Strays) -> list[int]:
        if self.is_alone and strays.are_children:
            # Even one that has cleared its environment, and was never seen with its parent.
            self._known |= {pid for pid in strays.look() - self.strays_before if not processes.attempt_of(pid)}
        pids = processes.with_descendants([self.pid] * bool(self.pid) + strays.of(self.ref, self._known))
        self._known = set(pids)
        return pids

    def sample(self, strays: processes.Strays) -> None:
        """The kernel knows only the largest process, and a scheduler limits the sum, as of the two sides of a pipe."""
        self.rss_now, peaks, vmem = processes.memory_of(self.find_processes(strays))
        self.rss, self.vmem, self._needed = max(self.rss, peaks), max(self.vmem, vmem), None

    def memory_needed(self) -> int:
        """As of the last sample: what a limit on memory would count."""
        if self._needed is None:
            self._needed = processes.unreclaimable_memory_of(list(self._known))
        return self._needed

    def signal_all(self, strays: processes.Strays, number: int) -> None:
        pids = processes.with_srun_tasks(self.find_processes(strays), self.ref)
        # Without /proc, the process group is all that is known of it.
        processes.send([-self._group] if self._group and sys.platform != "linux" else pids, number)
        self.has_had_term = True

    def warned_processes(self) -> list[int] | None:
        """`None` unless `warning.sh` has warned it."""
        lines = processes.read(f"{self.statements.work}/{self.position}").splitlines()
        warnings = [line.partition(b"pids=")[2] for line in lines if line.startswith(b"warned ")]
        return [int(pid) for pids in warnings for pid in pids.split(b",")] if warnings else None

    def exit_record(self, job_signal: str) -> str:
        directory, end = self.statements.about["directory"], self._end or time.time()
        words = f"{self.position} exit status={self.status} conclusive={int(not job_signal)} end={end:.6f}"
        if job_signal or self.ended_for:
            words += f" signal={job_signal} for={self.ended_for}"
        if self._cpu[0] >= 0:
            words += f" user={self._cpu[0]:.4f} system={self._cpu[1]:.4f}"
        if self.vmem:
            words += f" vmem={self.vmem}"
        if self.outputs:
            words += " outputs=" + "".join("01"[os.path.exists(os.path.join(directory, one))] for one in self.outputs)
        return f"{words} rss={self.rss} stamp={self.statements.by_disk_clock(time.time()):.6f}{self.facts}"


def encoded(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()
