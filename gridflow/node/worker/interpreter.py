"""The worker's side of a warm interpreter, which makes one call after another. `node/warm.py` is the other side."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DESCRIPTORS = (61, 62, 63)
"""Where the interpreter finds its requests, its replies, and a pipe whose end means that the worker has died."""


class Interpreter:
    def __init__(self, key: object) -> None:
        self.key, self.pid = key, 0
        self._received = b""
        ends: list[int] = []
        try:
            for _ in DESCRIPTORS:
                ends += os.pipe()
        except OSError:
            _close(ends)
            raise
        self._theirs, self._own = [ends[0], ends[3], ends[4]], [ends[1], ends[2], ends[5]]
        self.replies = ends[2]
        os.set_blocking(self.replies, False)

    def copies(self) -> list[tuple[int, int]]:
        import fcntl

        # An end that happened to have one of those numbers would be overwritten before its turn.
        low, self._theirs = self._theirs, []
        try:
            for end in low:
                self._theirs.append(fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, max(DESCRIPTORS) + 1))
        finally:
            _close(low)
        return list(zip(self._theirs, DESCRIPTORS))

    def note_started(self, pid: int, has_own_group: bool) -> None:
        self.pid = pid
        os.write(self._own[0], b"%d" % has_own_group)
        _close(self._theirs)

    def send(self, request: Any) -> None:
        """A request is smaller than a pipe, so this does not block."""
        data = marshal.dumps(request)
        try:
            os.write(self._own[0], len(data).to_bytes(4, "big") + data)
        except BrokenPipeError:
            # Its exit will be seen.
            return

    def receive(self) -> Any:
        """`None` until a whole reply has come. Raises `EOFError` if none will."""
        try:
            if not (piece := os.read(self.replies, 1 << 16)):
                raise EOFError
        except BlockingIOError:
            return None
        data = self._received = self._received + piece
        if len(data) < 4 or len(data) < 4 + int.from_bytes(data[:4], "big"):
            return None
        self._received = b""
        return marshal.loads(data[4:])

    def dismiss(self) -> None:
        """It exits as a program does, with its exit handlers."""
        if len(self._own) == len(DESCRIPTORS):
            os.close(self._own.pop(0))

    def close(self) -> None:
        _close(self._theirs)
        _close(self._own)


def _close(ends: list[int]) -> None:
    while ends:
        os.close(ends.pop())
