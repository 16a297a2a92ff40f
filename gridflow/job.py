"""The future that `submit` returns, and the error that reports failures."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from textwrap import indent
from typing import Any, Protocol

from gridflow.errors import ConfigError, JobError
from gridflow.model import TAIL_BYTES, Result, State, read_log

_FAILURES_IN_FULL = 20
_STATEMENT_CHARACTERS = 2000
_LOOK_FOR_SIGNALS = 0.2


class Watcher(Protocol):
    """The engine, or the follower of attached jobs, as a job sees it. Any thread may call these."""

    place: tuple[str, str]
    """The state folder and the working directory."""

    def look(self, job: Job) -> None: ...

    def cancel(self, jobs: Sequence[Job]) -> None: ...

    def collect(self, jobs: Sequence[Job]) -> None: ...

    def reason(self, job: Job) -> str: ...

    def detach(self, jobs: Sequence[Job]) -> str: ...


class _LightCondition(_thread.RLock):  # type: ignore[misc]
    """All that a future needs when nothing waits on its condition, in a twentieth of the memory."""

    __slots__ = ()

    def notify_all(self) -> None:
        pass

    def wait(self, timeout: float | None = None) -> None:
        pass


class Job(Future[Result]):
    """A submitted statement. `result()` gives its `Result`, or raises `JobError`."""

    _label = "gridflow"
    _key: str | None = None
    """Set once it is detached."""
    _after: Sequence[Job] = ()
    _call: str | None = None
    _identity = ""
    """That of its task. A call that has the job among its arguments is known by this too."""
    _paths: tuple[str, ...] = ()
    """Those in a function's value, which a call that is given the value may read."""
    _is_error = False

    def __init__(self, watcher: Watcher | None = None) -> None:
        super().__init__()
        self._condition = _LightCondition()  # type: ignore[assignment]
        self._watcher = watcher
        self._id: str | None = None
        self._job_state = State.PENDING
        self._outcome: Result | None = None
        self._log: str | None = None
        self._uncollected: str | None = None
        """The journal's name for a result that no caller has seen yet."""

    @property
    def id(self) -> str | None:
        """The scheduler's id; `None` until the scheduler has accepted the job."""
        self._look()
        return self._id

    @property
    def state(self) -> State:
        self._look()
        return State.CANCELLED if self.cancelled() else self._job_state

    @property
    def reason(self) -> str:
        """Why it is pending, in the scheduler's words where it has them. Empty in any other state."""
        return self._watcher.reason(self) if self._watcher and self.state is State.PENDING else ""

    @property
    def outcome(self) -> Result | None:
        """The `Result` in any final state; `None` until then. A cancelled job is waited for until it has stopped."""
        self._wait_until_stopped()
        if self._outcome:
            self._hand_over(None)
        return self._outcome

    @property
    def stdout_path(self) -> str | None:
        """Of the current attempt; `None` until the scheduler has accepted it. The file appears when it starts."""
        self._look()
        return self._log and f"{self._log}.out"

    @property
    def stderr_path(self) -> str | None:
        self._look()
        return self._log and f"{self._log}.err"

    def detach(self) -> str:
        """Let the job, and those that it waits for, go on when this program has ended. Returns the key for `attach`."""
        if self._key is None and self._watcher is None:
            raise ConfigError("this job cannot be detached, since it is a dry run or its driver has stopped")
        return self._key or (self._watcher and self._watcher.detach([self])) or ""

    def __await__(self) -> Generator[Any, None, Result]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def running(self) -> bool:
        return self.state is State.RUNNING

    def cancel(self) -> bool:
        """Stop the job, even if it is running. False if it has already ended."""
        if not self._mark_cancelled():
            return self.cancelled()
        if self._watcher:
            self._watcher.cancel([self])
        return True

    def result(self, timeout: float | None = None) -> Result:
        self._hand_over(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._hand_over(timeout)
        return super().exception(0)

    def __repr__(self) -> str:
        return f"<Job {self.id or self._key or 'not yet submitted'}: {self.state}>"

    def _fetch(self, result: Result, value: bytes | None = None) -> None:
        """For a function's job, to load its value. It may block, comes before `_settle`, and raises nothing."""

    def _settle(self, result: Result, error: JobError | None) -> None:
        """Ends the future. `error` is `None` for a job that completed, or whose failure is to be ignored."""
        # The caller may cancel the future at any moment.
        with contextlib.suppress(InvalidStateError):
            self.set_exception(error) if error else self.set_result(result)

    def _end(self, result: Result, error: JobError | None) -> None:
        self._id, self._job_state, self._log, self._outcome = result.job_id, result.state, result._log, result
        if self._after:
            self._after = ()
        if error:
            self._is_error = True
        self._settle(result, error)

    def _look(self) -> None:
        if self._key and self._watcher and self._outcome is None:
            self._watcher.look(self)

    def _wait_until_stopped(self) -> None:
        while self._outcome is None and self._watcher and self.cancelled():
            time.sleep(0.01)

    def _hand_over(self, timeout: float | None) -> None:
        self._wait(timeout)
        if self._watcher and self._uncollected:
            self._watcher.collect([self])

    def _wait(self, timeout: float | None = None) -> None:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        sleep = _greenlet_sleep()
        # Only the main thread runs handlers, and a signal that the kernel gives to another thread does not wake it.
        longest = _LOOK_FOR_SIGNALS if threading.current_thread() is threading.main_thread() else 3600
        while not self.done() and (left := deadline - time.monotonic()) > 0:
            if sleep:
                sleep(0.05)
            else:
                wait([self], min(left, longest))

    def _mark_cancelled(self) -> bool:
        """True only for the call that cancelled the job."""
        if not super().cancel():
            return False
        with self._condition:
            # Without this second step, concurrent.futures.wait never learns of the cancellation.
            is_first = self._state == "CANCELLED"
            if is_first:
                self.set_running_or_notify_cancel()
        return is_first


def _greenlet_sleep() -> Callable[[float], None] | None:
    """Without monkey-patching, a greenlet that waits on a lock would stop all the others."""
    gevent = sys.modules.get("gevent")
    return gevent.sleep if gevent and isinstance(gevent.getcurrent(), gevent.Greenlet) else None


def job_error(results: Sequence[Result], *, with_logs: bool = True) -> JobError:
    """One error for all the failures among `results`. It quotes their logs, which it has to read."""
    failures = [result for result in results if result.state is not State.COMPLETED]
    parts = [describe_failure(failure, with_logs) for failure in failures[:_FAILURES_IN_FULL]]
    if len(results) > 1:
        parts.insert(0, f"{len(failures)} of {len(results)} statements failed")
    if rest := failures[_FAILURES_IN_FULL:]:
        parts.append("\n".join(f"{_headline(failure)}: {_shorten(failure.statement, 200)}" for failure in rest))
    return JobError("\n\n".join(parts), results)


def describe_failure(result: Result, with_log: bool = True) -> str:
    lines = [_headline(result), f"  statement: {_shorten(result.statement, _STATEMENT_CHARACTERS)}"]
    if len(result.attempts) > 1:
        lines.append("  attempts: " + ", ".join(f"{a.job_id} ({a.state})" for a in result.attempts))
    with contextlib.suppress(OSError):
        if with_log and (tail := read_log(result.stderr_path, TAIL_BYTES).rstrip()):
            lines += ["  end of stderr:", indent("\n".join(tail.splitlines()[-20:]), "    ")]
    if result.stderr_path:
        lines.append(f"  log: {result.stderr_path}")
    return "\n".join(lines)


def _headline(result: Result) -> str:
    if result.job_id is None:
        return result.cause
    # These are Slurm's words for the states, which users of other tools search their logs for.
    status = "NODE_FAIL" if result.state is State.NODE_FAILURE else result.state.upper()
    cause = "" if result.cause == status else result.cause
    if cause.startswith(f"{status} (") and cause.endswith(")"):
        cause = cause[len(status) + 2 : -1]
    notes = [cause, "" if result.exit_status is None else f"exit status {result.exit_status}"]
    return f"Job {result.job_id} failed with status: {status} ({'; '.join(filter(None, notes)) or result.state})"


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]} ..."
