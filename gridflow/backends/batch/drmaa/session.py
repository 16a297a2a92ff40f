"""The parent's side of the child process that holds a DRMAA session."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from gridflow import process
from gridflow.backends.batch import commands
from gridflow.errors import Unanswered

logger = logging.getLogger(__name__)

_CHILD = os.path.join(os.path.dirname(os.path.abspath(__file__)), "child.py")
# Python itself must start first, perhaps from a slow disk.
_SECONDS_TO_START = 20
_SECONDS_TO_CLOSE = 5
# Long enough for a burst of submissions, or a run of short jobs, to share one child.
_IDLE_SECONDS = 2


class LibraryError(Exception):
    """The library answered with an error. `kind` is the name of the `drmaa` package's class for it."""

    def __init__(self, kind: str, words: str) -> None:
        super().__init__(re.sub(r"^code \d+: ", "", words) or kind)
        self.kind = kind

    @property
    def is_outage(self) -> bool:
        return self.kind in ("DrmCommunicationException", "TryLaterException")


class ChildLost(Unanswered):
    """The child crashed or hung, and is gone."""


class _Child:
    def __init__(self, environment: Mapping[str, str]) -> None:
        with commands.starting:
            their_input, self._requests = os.pipe()
            self._replies, their_output = os.pipe()
            try:
                # -P keeps the script's folder off the path, and -S saves time: the parent sends its own path.
                self.process = commands.start(
                    [sys.executable, "-P", "-S", _CHILD],
                    stdin=their_input,
                    stdout=their_output,
                    stderr=subprocess.DEVNULL,
                    env=environment,
                    cwd="/",
                )
            except OSError as error:
                self.close_pipes()
                raise ChildLost(f"the DRMAA process could not be started: {error}") from None
            finally:
                os.close(their_input)
                os.close(their_output)
            _children.add(self)

    def call(self, method: str, arguments: Mapping[str, Any], timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        try:
            os.write(self._requests, f"{json.dumps([method, arguments])}\n".encode())
        except BrokenPipeError:
            raise ChildLost("the DRMAA process has crashed") from None
        received = bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(self._replies, selectors.EVENT_READ)
            while not received.endswith(b"\n"):
                # The second look is for a parent that was itself suspended, and finds the answer waiting.
                if not (selector.select(deadline - time.monotonic()) or selector.select(0)):
                    raise ChildLost(f"the DRMAA library did not answer in {timeout:g} s")
                if not (chunk := os.read(self._replies, 1 << 16)):
                    raise ChildLost("the DRMAA process has crashed")
                received += chunk
        reply = json.loads(received)
        if "error" in reply:
            raise LibraryError(reply["error"], reply["words"])
        return reply["value"]

    def close_pipes(self) -> None:
        os.close(self._requests)
        os.close(self._replies)

    def end(self, grace: float) -> None:
        with commands.starting:
            _children.discard(self)
            self.close_pipes()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        commands.kill(self.process)


_children: set[_Child] = set()
_parents_children: list[_Child] = []


def _leave_to_parent() -> None:
    """A child ends when its input closes, so a forked process must not hold that open."""
    while _children:
        (child := _children.pop()).close_pipes()
        # Kept, since a Popen that is collected complains of a process that still runs.
        _parents_children.append(child)


os.register_at_fork(after_in_child=_leave_to_parent)


class Session:
    """One library's session, opened when it is needed. Threads take turns."""

    def __init__(self, path: str, environment: Mapping[str, str]) -> None:
        self.path = path
        self.failure: str | None = None
        """What became of the last child, if it was lost."""
        self._environment = environment
        self._turn = threading.RLock()
        self._child: _Child | None = None
        self._identity: str | None = None
        self.is_open = False
        self._may_close: Callable[[], bool] | None = None
        self._idle_at = 0.0
        self._was_closed_as_idle = False

    def identify(self, timeout: float) -> str:
        """What the library calls its system. It asks no scheduler."""
        with self._turn:
            if self._identity is None:
                self._identity = self._load(timeout)
            return self._identity

    def open(self, timeout: float) -> None:
        with self._turn:
            self._idle_at = time.monotonic() + _IDLE_SECONDS
            if not self.is_open:
                if self._child is None:
                    self._load(timeout)
                self._call("open", {}, timeout)
                self.is_open, self.failure, self._was_closed_as_idle = True, None, False
                self._watch_for_idleness()

    def close_when_idle(self, may_close: Callable[[], bool]) -> None:
        """From now on, end each child soon after the last call of `open`, if `may_close` agrees. It may block."""
        with self._turn:
            if self._may_close is None:
                self._may_close = may_close
                self._watch_for_idleness()

    def call(self, method: str, timeout: float, **arguments: Any) -> Any:
        """Raises `LibraryError` or `ChildLost`."""
        with self._turn:
            # The caller found it open, but has since waited long for its turn.
            if self._was_closed_as_idle:
                self.open(timeout)
            if not self.is_open:
                raise ChildLost(self.failure or "the DRMAA session has been closed")
            return self._call(method, arguments, timeout)

    def close(self) -> None:
        with self._turn:
            self._end(_SECONDS_TO_CLOSE)
            self.failure = None

    def close_if_unused(self) -> None:
        """End a child that was started only to identify the library."""
        with self._turn:
            if not self.is_open:
                self._end(0)

    def _watch_for_idleness(self) -> None:
        child, may_close = self._child, self._may_close
        if self.is_open and child and may_close:
            self._idle_at = time.monotonic() + _IDLE_SECONDS
            process.start_thread(lambda: self._end_when_idle(child, may_close))

    def _end_when_idle(self, child: _Child, may_close: Callable[[], bool]) -> None:
        while self._child is child:
            time.sleep(max(0.0, self._idle_at - time.monotonic()))
            if not may_close():
                return
            with self._turn:
                if self._child is child and time.monotonic() >= self._idle_at:
                    self._end(_SECONDS_TO_CLOSE)
                    self._was_closed_as_idle = True

    def _load(self, timeout: float) -> str:
        self._child = _Child(self._environment)
        path = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str) and folder]
        try:
            return str(self._call("load", {"path": path}, timeout + _SECONDS_TO_START))
        except LibraryError:
            self._end(0)
            raise

    def _call(self, method: str, arguments: Mapping[str, Any], timeout: float) -> Any:
        if self._child not in _children or self._child is None:
            raise ChildLost("the DRMAA session belongs to the process that this one was forked from")
        try:
            return self._child.call(method, arguments, timeout)
        except LibraryError:
            raise
        except BaseException as error:
            # After Ctrl-C, too, the next reply would belong to this request.
            self._end(0)
            if isinstance(error, ChildLost):
                self.failure = str(error)
                logger.warning("%s (%s); its jobs are not affected, and are still being watched", error, self.path)
            raise

    def _end(self, grace: float) -> None:
        child, self._child, self.is_open = self._child, None, False
        if child:
            child.end(grace)
