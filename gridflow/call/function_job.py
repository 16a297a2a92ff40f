"""The future of a function's call: it reads the value from the disk, and removes it once it has been collected."""

from __future__ import annotations

import atexit
import contextlib
import functools
import io
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import InvalidStateError
from typing import IO, Any

from gridflow import process
from gridflow.call.pickling import paths_in
from gridflow.errors import JobError
from gridflow.job import Job, Watcher, describe_failure
from gridflow.model import TAIL_BYTES, Result, State, read_log
from gridflow.model.rereading import reread
from gridflow.node import call as runner
from gridflow.store import calls
from gridflow.store.files import file_status
from gridflow.store.folder import StateFolder

# The clocks of two hosts may differ by about this much.
_CLOCKS_APART = 3600

_on_disk: set[FunctionJob] = set()
"""This process's jobs that still have files."""
_lock = threading.RLock()
"""Held while a job's files change hands."""


class RemoteTraceback(Exception):
    """The cause of a function's exception. Its text is the traceback on the node."""


class CannotPickle(pickle.PicklingError, TypeError):
    """A function, an argument or a value. It is a TypeError too, since pickle itself raises either."""


class FunctionJob(Job):
    """A submitted call. `result()` gives the function's value, or raises its exception or a `JobError`."""

    def __init__(self, watcher: Watcher | None = None, folder: StateFolder | None = None) -> None:
        super().__init__(watcher)
        self._folder = folder
        self._made_by: str | None = None
        """The call that the attempt ran, which for an adopted one is a dead driver's."""
        self._classes: dict[str, type] = {}
        self._fetched: Result | None = None
        self._value: Any = None
        self._error: BaseException | None = None
        self._is_value_removed = False
        self._has_files = True
        self._takers: list[str] = []
        """Where waiting calls want the value."""
        self._last_passed = ""
        self._on_release: Callable[[FunctionJob], object] | None = None

    def result(self, timeout: float | None = None) -> Any:
        return super().result(timeout)

    def detach(self) -> str:
        key = super().detach()
        with _lock:
            if self._is_value_removed and self._folder and self._fetched and self._fetched.state is State.COMPLETED:
                self._store_again(calls.value_path(self._folder, str(self._fetched._ref)))
                self._is_value_removed = False
            if self._outcome and self._folder and self._call:
                calls.remove_call(self._folder, self._call, self._outcome)
        return key

    def _own(self, call: str, classes: dict[str, type], has_file: bool) -> None:
        self._call, self._classes, self._has_files = call, classes, has_file
        _on_disk.add(self)

    def _pass_value_to(self, path: str) -> None:
        """A waiting call has its own link, so that it does not matter when the value is collected."""
        with _lock:
            if self._fetched is None:
                self._takers.append(path)
            elif self._fetched.state is State.COMPLETED and self._folder:
                own = calls.value_path(self._folder, str(self._fetched._ref))
                if source := next(filter(file_status, [own, self._last_passed]), None):
                    with contextlib.suppress(FileNotFoundError):
                        reread(calls.link_value, source, path)
                if not file_status(path):
                    self._store_again(path)
                self._last_passed = path

    def _store_again(self, path: str) -> None:
        import cloudpickle

        if self._error is None:
            calls.write_value(path, self._value, cloudpickle.dump)

    def _fetch(self, result: Result, value: bytes | None = None) -> None:
        if result._log and not self._folder:
            self._folder = calls.folder_of(result)
        # An attempt that has failed, or has gone unpacked, may have left files of its own.
        self._has_files |= value is None or len(result.attempts) > 1
        try:
            if value is not None:
                self._is_value_removed = not self._key
                self._value = self._unpickle(io.BytesIO(value))
                self._paths = paths_in(self._value)
            elif self._folder and result._ref and not self.cancelled():
                self._read(result, calls.value_path(self._folder, result._ref))
        except BaseException as error:
            words = f"{type(error).__name__}: {error}"
            self._error = JobError(f"what job {result.job_id} returned cannot be loaded here: {words}", [result])
            self._error.__cause__ = error
        with _lock, contextlib.suppress(OSError):
            self._fetched = result
            if value is not None and self._takers and self._folder:
                self._has_files, self._is_value_removed = True, False
                calls.write_bytes(calls.value_path(self._folder, str(result._ref)), value)
            self._serve_takers(result)
        with contextlib.suppress(OSError):
            if result.state is State.LOST and result._log and not self._uncollected and not self.cancelled():
                # The engine gave up on it and left its record open, so it may still run, and be adopted.
                _on_disk.discard(self)
            elif self._call and not self._key:
                if self._has_files:
                    calls.remove_arguments(self._call)
                if self.cancelled():
                    self._release()

    def _settle(self, result: Result, error: JobError | None) -> None:
        failure = self._error or error
        with contextlib.suppress(InvalidStateError):
            if error is None and result.state is not State.COMPLETED:
                # Under ignore_errors, a call that failed gives its exception.
                self.set_result(failure or JobError(describe_failure(result, with_log=False), [result]))  # type: ignore[arg-type]
            elif failure is not None:
                self.set_exception(failure)
            else:
                self.set_result(self._value)

    def _hand_over(self, timeout: float | None) -> None:
        super()._hand_over(timeout)
        # The record is closed first: a later run must never adopt a job whose value has gone.
        if self._outcome and not self._uncollected:
            self._release()

    def _release(self) -> None:
        with _lock, contextlib.suppress(OSError):
            if self not in _on_disk or not (self._folder and self._call):
                return
            if self._fetched:
                self._serve_takers(self._fetched)
            _on_disk.discard(self)
            if self._on_release:
                self._on_release(self)
            if self._key:
                for call in filter(None, {self._call, self._made_by} if self._fetched else ()):
                    calls.remove_call(self._folder, call, self._fetched)
                return
            self._is_value_removed = True
            if not self._has_files and self._fetched and self._made_by in (None, self._call):
                return
            for call in filter(None, {self._call, self._made_by}):
                calls.remove_all(self._folder, call)
            if self._fetched:
                calls.remove_value(self._folder, self._fetched)

    def _serve_takers(self, result: Result) -> None:
        """Raises `OSError`, and then the value must stay."""
        while self._takers and self._folder and result.state is State.COMPLETED:
            # A call that was cancelled meanwhile has gone, and a value that has gone is reported to its taker.
            if file_status((path := self._takers[-1]).rsplit(".", 2)[0]):
                with contextlib.suppress(FileNotFoundError):
                    reread(calls.link_value, calls.value_path(self._folder, str(result._ref)), path)
                    self._last_passed = path
            self._takers.pop()

    def _read(self, result: Result, path: str) -> None:
        assert self._folder
        patience = self._folder.settings.latency_wait
        if result.executor == "LocalExecutor" or time.time() - (result.end_time or time.time()) > _CLOCKS_APART:
            patience = 0
        if result.state is State.COMPLETED:
            if calls.wait_for(path, patience):
                self._value = reread(self._load, path)
                self._paths = paths_in(self._value)
            else:
                advice = "if the disk is slow to show new files, raise cluster_latency_wait"
                self._error = JobError(f"job {result.job_id} completed, but {path} is missing: {advice}", [result])
        elif result.state is State.FAILED and result.exit_status:
            log = read_log(result.stderr_path, TAIL_BYTES)
            is_expected = result.exit_status == 1 and (not log or runner.RAISED in log)
            if calls.wait_for(f"{path}.error", patience if is_expected else 0):
                self._error = self._rebuilt(result, *reread(self._load, f"{path}.error"))
            elif result.exit_status - 128 in signal.valid_signals():
                name = signal.strsignal(result.exit_status - 128)
                self._error = _job_error(f"the function crashed the interpreter, or it was killed ({name})", result)

    def _load(self, path: str) -> Any:
        with open(path, "rb") as file:
            return self._unpickle(file)

    def _unpickle(self, file: IO[bytes]) -> Any:
        assert self._folder
        unpickler = runner.ValueUnpickler(file, self._class_named)
        if unpickler.call.count("/") == 1 and "." not in unpickler.call:
            self._made_by = f"{self._folder.calls}/{unpickler.call}"
        return unpickler.load()

    def _rebuilt(self, result: Result, kind: str, message: str, trace: str, pickled: bytes | None) -> BaseException:
        error: BaseException | None = CannotPickle(message) if kind == runner.PICKLING_ERROR else None
        if pickled:
            try:
                error = runner.ValueUnpickler(io.BytesIO(pickled), self._class_named).load()
            except Exception as trouble:
                message += f" (which cannot be rebuilt here: {trouble!r})"
        elif kind == runner.RAISE:
            message += " (which cannot be pickled)"
        error = _job_error(message, result, with_log=False) if error is None else error
        cause = RemoteTraceback(
            f"in job {result.job_id} on {result.hostname}, with the log {result.stderr_path}\n{trace}"
        )
        # This way it can be set on a frozen dataclass too.
        BaseException.__setattr__(error, "__cause__", cause)
        return error

    def _class_named(self, name: str, script: str) -> type | None:
        if name in self._classes:
            return self._classes[name]
        module, _, path = name.partition(":")
        if module != "__main__" or script != process.main_file or (self._call is None and not script):
            return None
        found = functools.reduce(lambda parent, part: getattr(parent, part, None), path.split("."), _main_module())
        return found if isinstance(found, type) else None


def release(jobs: Iterable[FunctionJob]) -> None:
    """Remove the files of jobs whose records have been closed."""
    for job in jobs:
        job._release()


def _main_module() -> Any:
    return sys.modules.get("__main__")


def _job_error(message: str, result: Result, with_log: bool = True) -> JobError:
    return JobError(f"{message}\n{describe_failure(result, with_log)}", [result])


def _at_exit() -> None:
    """After a crash the values stay, as the records of their jobs do, for the next run to adopt."""
    if not hasattr(sys, "last_value") or process.is_at_prompt():
        for job in list(_on_disk):
            if job._outcome:
                with contextlib.suppress(JobError):
                    job._hand_over(0)


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _on_disk.clear()


os.register_at_fork(after_in_child=_forget_after_fork)
atexit.register(_at_exit)
