"""One statement's run on this machine. It records its own exit, so that it can outlive the driver."""

from __future__ import annotations

import contextlib
import errno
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
from gridflow.backends.local import claims, limits, memory
from gridflow.backends.local.pool import Need
from gridflow.backends.local.processes import await_processes, end_attempts
from gridflow.backends.local.scratch import Scratch, scratch_parent
from gridflow.model import Request, State, Status, Task, Usage
from gridflow.model.claim import WARNING, Claim
from gridflow.node.shell import ATTEMPT_VARIABLE, as_argument, prelude, thread_variables
from gridflow.node.warning import write_warning
from gridflow.process import spawning
from gridflow.store.submission import Submission

_READ_PAUSES = (0.01, 0.1, 0.5, 1, 2, 4, 8, 15, 30)
_CANNOT_START = 126
_GNU_TIME = "/usr/bin/time"
_GNU_TIME_RECORD = "exit status=%x wall=%e user=%U system=%S rss=%M"
_BASH_RECORD = (
    'exec 3>&2 2>>"$0"; TIMEFORMAT="exit wall=%R user=%U system=%S"; time "$@" 2>&3 3>&-; '
    's=$?; echo "exit status=$s" >&2; exit $s'
)


@functools.cache
def _few_at_once() -> threading.Semaphore:
    """A statement holds descriptors only while it starts."""
    return threading.Semaphore(4)


os.register_at_fork(after_in_child=_few_at_once.cache_clear)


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
    prelude: str

    @classmethod
    def of(cls, submission: Submission, request: Request, report: Report) -> Launcher:
        variables = dict(request.variables) | thread_variables(request.resources.threads) | {"PWD": request.directory}
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        bash = shutil.which("bash", path=os.defpath) or shutil.which("bash") or "bash"
        scratch = Scratch(scratch_parent(request, variables), submission.token, submission.size)
        first = write_warning(submission, request) + prelude(request)
        return cls(submission, request, report, Need.of(request), encoded, bash, scratch, first)


class LocalRun:
    __slots__ = (
        *("_command", "_ended_for", "_has_claim", "_launcher", "_lock"),
        *("is_withdrawn", "label", "need", "position", "status"),
    )

    def __init__(self, launcher: Launcher, position: int, task: Task) -> None:
        self._launcher = launcher
        self._command = task.command
        self._ended_for = ""
        self._has_claim = False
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

    def run(self, has_recorder: bool) -> None:
        """The recorder takes a process. Without one, the statement runs again if its driver dies."""
        submission = self._launcher.submission
        with _few_at_once(), self._lock:
            if self.is_withdrawn:
                return
            if not (claims.take_again if self._has_claim else claims.take)(submission, self.position):
                self._withdraw("it was withdrawn before it started")
                return
            self._has_claim, start, kills = True, time.time(), memory.count_kills()
            process = self._spawn(has_recorder)
            self._publish(Status(State.RUNNING))
        try:
            status = self._conclude(self._await(process, start, kills), has_recorder)
        except Exception as error:
            # It has started, so this must not pass for a reason to try again.
            status = claims.final(State.LOST, f"its exit could not be read: {error}")
        with self._lock:
            if not status.state.is_final and self._ended_for:
                self._withdraw("it was cancelled before it started")
                return
            self._publish(status)
        if not status.state.is_final:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    def give_up(self, error: Exception) -> None:
        number = getattr(error, "errno", None)
        advice = f": {limits.advice(number)}" if number in limits.SHORTAGES else ""
        with self._lock:
            if not self.status.state.is_final:
                self._record(f"status={_CANNOT_START}")
                self._publish(claims.final(State.FAILED, f"it could not be started: {error}{advice}"))

    def mark_ended(self, reason: str) -> bool:
        """Whether it has processes to end. One that has not started now never will."""
        with self._lock:
            if self.status.state is State.PENDING:
                self._withdraw("it was cancelled before it started")
            is_running = self.status.state is State.RUNNING
            if is_running and not self._ended_for:
                self._ended_for = reason
                self._record(f"for={reason}")
            return is_running

    def leave_unstarted(self) -> None:
        """If the process ended between a claim and its start, the statement would look as if it had been killed."""
        with self._lock:
            self.is_withdrawn |= self.status.state is State.PENDING

    def _withdraw(self, cause: str) -> None:
        self.is_withdrawn = True
        self._record(f"for=stop status={claims.TERMINATED}")
        self._publish(claims.final(State.CANCELLED, cause))

    def _record(self, facts: str) -> None:
        if self._has_claim:
            claims.add_to_exit(self._launcher.submission.claim_path(self.position), facts)

    def _publish(self, status: Status) -> None:
        self.status = status
        self._launcher.report(self.position, status)

    def _spawn(self, has_recorder: bool) -> subprocess.Popen[bytes]:
        launcher, submission = self._launcher, self._launcher.submission
        claim, log = submission.claim_path(self.position), submission.log(self.position)
        command = launcher.prelude + as_argument(self._command, f"{submission.work}/statement.{self.position}")
        if _has_gnu_time():
            recorder = [_GNU_TIME, "-f", _GNU_TIME_RECORD, "-a", "-o", claim]
        else:
            recorder = [launcher.bash, "--norc", "-c", _BASH_RECORD, claim]
        tmp = launcher.scratch.make(self.position)
        own = {b"TMPDIR": os.fsencode(tmp), ATTEMPT_VARIABLE.encode(): self.ref.encode()}
        try:
            with open(f"{log}.out", "wb", buffering=0) as out, open(f"{log}.err", "wb", buffering=0) as err, spawning:
                # A session of its own keeps the statement running if the terminal, or the driver, goes.
                return subprocess.Popen(
                    [*(recorder if has_recorder else ()), launcher.bash, "--norc", "-c", command],
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    cwd=launcher.request.directory,
                    env=launcher.variables | own,
                    start_new_session=True,
                )
        except Exception:
            launcher.scratch.remove(self.position)
            raise

    def _await(self, process: subprocess.Popen[bytes], start: float, kills_before: int) -> Usage:
        """What this process sees of the run for itself."""
        submission, began = self._launcher.submission, time.monotonic()
        walltime = submission.resources.walltime
        # Whoever asked between the claim and the start found no process to end.
        must_end = claims.is_asked_to_stop(submission, self.position) and self.mark_ended("stop")
        # A time limit is kept by looking ever less often: a thread or a descriptor for it may not be had.
        while not (reaped := _reap(process, blocks=not walltime and not must_end)):
            age = time.monotonic() - began
            if must_end or (walltime and age >= walltime and self.mark_ended("time")):
                end_attempts([self.ref])
            time.sleep(min(0.0002 + age / 20, 0.1))
        end, (code, cpu_t, peak) = time.time(), reaped
        if code and code < 0:
            code = 128 - code
        if warned := self._warned():
            # The shell may have gone while a program is still saving. Nothing may be left when the next attempt starts.
            await_processes(warned, began + (walltime or 0))
        if self._ended_for or process.returncode < 0 or warned:
            end_attempts([self.ref])
        if not self._ended_for and process.returncode >= 0 and memory.was_hit(kills_before, code):
            self._ended_for = "memory"
        self.scratch.remove(self.position)
        return Usage(code, os.uname().nodename, start, end, round(end - start, 6), cpu_t, peak)

    def _warned(self) -> tuple[int, ...]:
        claim = self._read_claim() if self._launcher.request.warn_before else None
        return claim.warned if claim else ()

    def _conclude(self, own: Usage, has_recorder: bool) -> Status:
        """`PENDING` if the statement turns out not to have started."""
        submission, claim = self._launcher.submission, self._read_claim()
        if claim and not claim.exit and own.exit_status is not None:
            if has_recorder and claims.end_of_stderr(submission, self.position).startswith(f"{_GNU_TIME}: cannot fork"):
                return Status(State.PENDING)
            # Another process finds the claim through the recorder, so without one it could not say that it cancelled.
            if not has_recorder and claims.is_asked_to_stop(submission, self.position):
                self.mark_ended("stop")
            self._record(f"status={own.exit_status} end={own.end_time}")
            claim = self._read_claim()
        record, recorded = (claim.exit, claim.usage) if claim else (None, Usage())
        status = recorded.exit_status if recorded.exit_status or own.exit_status is None else own.exit_status
        cpu_t, peak = own.cpu_t if recorded.cpu_t is None else recorded.cpu_t, recorded.max_rss or own.max_rss
        usage = Usage(status, own.hostname, own.start_time, own.end_time, own.wall_t, cpu_t, peak)
        if self._ended_for and not (record and record.ended_for not in ("", WARNING)):
            # No descriptor could be had when the reason was first written.
            self._record(f"for={self._ended_for}")
        ended_for = self._ended_for or (record.ended_for if record else "")
        if not ended_for and claim is None and not status:
            # Only the claim tells whether another process cancelled it.
            return claims.final(State.LOST, "its record in the state folder cannot be read", usage)
        if not ended_for and status is None:
            return claims.final(State.LOST, "it left no record of its exit", usage)
        return claims.ending(submission, self.position, ended_for, usage)

    def _read_claim(self) -> Claim | None:
        """`None` if it stays unreadable."""
        for pause in _READ_PAUSES:
            with contextlib.suppress(OSError):
                return self._launcher.submission.claim(self.position) or Claim()
            time.sleep(pause)
        return None


def _reap(process: subprocess.Popen[bytes], blocks: bool) -> tuple[int | None, float | None, int | None] | None:
    """`None` while it runs, and then its exit code, CPU time and peak memory, as far as they can be told."""
    # gevent reaps children itself, and tells only `Popen`.
    if "gevent.monkey" in sys.modules:
        code = process.wait() if blocks else process.poll()
        return None if code is None else (code, None, None)
    try:
        pid, status, usage = os.wait4(process.pid, 0 if blocks else os.WNOHANG)
    except ChildProcessError:
        # The program reaps children itself, or ignores SIGCHLD. The 0 only keeps `Popen` from waiting again.
        process.returncode = 0
        return None, None, None
    if not pid:
        return None
    process.returncode = os.waitstatus_to_exitcode(status)
    # A child starts with its parent's peak, so only a higher figure is its own.
    is_own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return process.returncode, usage.ru_utime + usage.ru_stime, peak if is_own else None


@functools.cache
def _has_gnu_time() -> bool:
    return sys.platform == "linux" and os.access(_GNU_TIME, os.X_OK)
