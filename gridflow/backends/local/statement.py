"""One statement's run on this machine. It records its own exit, so that it can outlive the driver."""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

from gridflow.backends.base import Report
from gridflow.backends.local import claims
from gridflow.backends.local.pool import Need
from gridflow.backends.local.processes import end_attempts
from gridflow.backends.local.scratch import Scratch, scratch_parent
from gridflow.model import Request, State, Status, Task, Usage
from gridflow.node.shell import ATTEMPT_VARIABLE, as_argument, prelude, thread_variables
from gridflow.process import run_in_thread, spawning
from gridflow.store.claim import Claim
from gridflow.store.submission import Submission

_READ_PAUSES = (0.01, 0.1, 0.5, 1, 2, 4, 8, 15, 30)
_CANNOT_START = 126
_GNU_TIME = "/usr/bin/time"
_GNU_TIME_RECORD = "exit status=%x wall=%e user=%U system=%S rss=%M"
_BASH_RECORD = (
    'exec 3>&2 2>>"$0"; TIMEFORMAT="exit wall=%R user=%U system=%S"; time "$@" 2>&3 3>&-; '
    's=$?; echo "exit status=$s" >&2; exit $s'
)


@dataclass(frozen=True, slots=True)
class Launcher:
    """What the statements of one submission share."""

    submission: Submission
    request: Request
    report: Report
    need: Need
    variables: dict[bytes, bytes]
    bash: str
    scratch: Scratch

    @classmethod
    def of(cls, submission: Submission, request: Request, report: Report) -> Launcher:
        variables = dict(request.variables) | thread_variables(request.resources.threads) | {"PWD": request.directory}
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        bash = shutil.which("bash", path=os.defpath) or shutil.which("bash") or "bash"
        scratch = Scratch(scratch_parent(request, variables), submission.token, submission.size)
        return cls(submission, request, report, Need.of(request), encoded, bash, scratch)


class LocalRun:
    __slots__ = ("_command", "_ended_for", "_launcher", "_lock", "is_withdrawn", "label", "need", "position", "status")

    def __init__(self, launcher: Launcher, position: int, task: Task) -> None:
        self._launcher = launcher
        self._command = task.command
        self._ended_for = ""
        self._lock = threading.Lock()
        self.position = position
        self.need = launcher.need
        self.label = task.label
        self.is_withdrawn = False
        self.status = Status(State.PENDING)

    @property
    def ref(self) -> str:
        return self._launcher.submission.ref(self.position)

    @property
    def scratch(self) -> Scratch:
        return self._launcher.scratch

    def mark_ended(self, reason: str) -> bool:
        """Whether it has processes to end. One that has not started now never will."""
        with self._lock:
            if self.status.state is State.PENDING:
                self.is_withdrawn = True
                self._publish(claims.final(State.CANCELLED, "it was cancelled before it started"))
            is_running = self.status.state is State.RUNNING
            if is_running and not self._ended_for:
                self._ended_for = reason
                claims.add_to_exit(self._launcher.submission.claim_path(self.position), f"for={reason}")
            return is_running

    def run(self) -> None:
        submission = self._launcher.submission
        with self._lock:
            if self.is_withdrawn:
                return
            start = time.time()
            try:
                if not claims.take(submission, self.position, start):
                    self._publish(claims.final(State.CANCELLED, "it was withdrawn before it started"))
                    return
                process = self._spawn()
            except (OSError, ValueError) as error:
                claims.add_to_exit(submission.claim_path(self.position), f"status={_CANNOT_START}")
                self.scratch.remove(self.position)
                self._publish(claims.final(State.FAILED, f"it could not be started: {error}"))
                return
            self._publish(Status(State.RUNNING))
        # Whoever asked between the claim and the start found no process to end.
        if claims.is_asked_to_stop(submission, self.position) and self.mark_ended("stop"):
            end_attempts([self.ref])
        usage, claim = self._await(process, start)
        self.scratch.remove(self.position)
        with self._lock:
            self._publish(self._ending(usage, claim))

    def _publish(self, status: Status) -> None:
        self.status = status
        self._launcher.report(self.position, status)

    def _spawn(self) -> subprocess.Popen[bytes]:
        launcher, submission = self._launcher, self._launcher.submission
        claim, log = submission.claim_path(self.position), submission.log(self.position)
        tmp = launcher.scratch.make(self.position)
        command = prelude(launcher.request) + as_argument(self._command, f"{submission.work}/statement.{self.position}")
        if _has_gnu_time():
            recorder = [_GNU_TIME, "-f", _GNU_TIME_RECORD, "-a", "-o", claim]
        else:
            recorder = [launcher.bash, "--norc", "-c", _BASH_RECORD, claim]
        own = {b"TMPDIR": os.fsencode(tmp), ATTEMPT_VARIABLE.encode(): self.ref.encode()}
        with open(f"{log}.out", "wb", buffering=0) as out, open(f"{log}.err", "wb", buffering=0) as err, spawning:
            # A session of its own keeps the statement running if the terminal, or the driver, goes.
            return subprocess.Popen(
                [*recorder, launcher.bash, "--norc", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=launcher.request.directory,
                env=launcher.variables | own,
                start_new_session=True,
            )

    def _await(self, process: subprocess.Popen[bytes], start: float) -> tuple[Usage, Claim | None]:
        walltime = self._launcher.submission.resources.walltime
        has_exited = threading.Event() if walltime else None
        if has_exited:
            run_in_thread(functools.partial(self._enforce, walltime, has_exited))
        returned, peak = _wait(process)
        end = time.time()
        if has_exited:
            has_exited.set()
        if self._ended_for or returned < 0:
            end_attempts([self.ref])
        claim = self._read_claim()
        recorded = claim.usage if claim else Usage()
        status = recorded.exit_status or (returned if returned >= 0 else 128 - returned)
        if claim and not claim.exit:
            claims.add_to_exit(self._launcher.submission.claim_path(self.position), f"status={status} end={end}")
            claim = self._read_claim()
        usage = Usage(status, os.uname().nodename, start, end, end - start, recorded.cpu_t, recorded.max_rss or peak)
        return usage, claim

    def _read_claim(self) -> Claim | None:
        """`None` if it stays unreadable."""
        for pause in _READ_PAUSES:
            with contextlib.suppress(OSError):
                return self._launcher.submission.claim(self.position) or Claim()
            time.sleep(pause)
        return None

    def _ending(self, usage: Usage, claim: Claim | None) -> Status:
        ended_for = self._ended_for or (claim.exit.ended_for if claim and claim.exit else "")
        if claim is None and not ended_for and not usage.exit_status:
            # Only the claim tells whether another process cancelled it.
            return claims.final(State.LOST, "its record in the state folder cannot be read", usage)
        return claims.ending(self._launcher.submission, self.position, ended_for, usage)

    def _enforce(self, walltime: int | None, has_exited: threading.Event) -> None:
        if not has_exited.wait(walltime) and self.mark_ended("time"):
            end_attempts([self.ref])


def _wait(process: subprocess.Popen[bytes]) -> tuple[int, int | None]:
    """The exit code, and the peak memory if only the kernel can tell it."""
    # gevent may reap the child first, which only `Popen.wait` takes calmly.
    if _has_gnu_time() or "gevent.monkey" in sys.modules:
        return process.wait(), None
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    # A child starts with its parent's peak, so only a higher figure is its own.
    is_own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return process.returncode, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) if is_own else None


@functools.cache
def _has_gnu_time() -> bool:
    return sys.platform == "linux" and os.access(_GNU_TIME, os.X_OK)
