"""Messages from any thread, or a signal handler, to the one thread that waits for them."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Messages(Generic[T]):
    """`queue.Queue` can deadlock in a signal handler.

    Python 3.11's `SimpleQueue.get` waits for ever if its timeout runs out just as it begins to wait.
    """

    def __init__(self) -> None:
        self._waiting: deque[T] = deque()
        self._silence = threading.Lock()
        self._silence.acquire()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put(self, message: T) -> None:
        self._waiting.append(message)
        with contextlib.suppress(RuntimeError):
            self._silence.release()

    def take(self, timeout: float = 0.0) -> Iterator[T]:
        """All that are waiting, once there is one or the time has passed. Those that are not read stay."""
        self._silence.acquire(blocking=False)
        if not self._waiting:
            self._silence.acquire(timeout=max(0.0, timeout))
        return (self._waiting.popleft() for _ in range(len(self._waiting)))
