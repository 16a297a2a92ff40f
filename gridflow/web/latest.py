"""What takes long to read from a large folder is read in the background, so that a page need not wait for it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_RECENT_SECONDS = 5.0
_LONGEST_REST = 30.0


class Seen(NamedTuple, Generic[T]):
    value: T
    time: float
    """When its reading began."""

    @property
    def is_old(self) -> bool:
        return time.time() - self.time > _RECENT_SECONDS


class Latest(Generic[T]):
    """Nothing is read unless someone asks, and never two readings at once."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._reading: Future[Seen[T]] | None = None
        self._ended: Future[Seen[T]] | None = None
        self._rests_until = 0.0

    def begin(self) -> Future[Seen[T]]:
        with self._lock:
            if self._reading is None:
                self._reading = Future()
                threading.Thread(target=self._work, args=(self._reading,), daemon=True).start()
            return self._reading

    def now(self) -> T:
        """From a reading that began after this call."""
        if earlier := self._reading:
            wait([earlier])
        return self.begin().result().value

    def by(self, deadline: float) -> Seen[T] | None:
        """The newest that there is by then, on the monotonic clock. A reading that failed raises its error."""
        if time.monotonic() >= self._rests_until:
            wait([self.begin()], max(0, deadline - time.monotonic()))
        return self._ended.result() if self._ended else None

    def last(self) -> T:
        return self._ended.result().value if self._ended else self.now()

    def _work(self, reading: Future[Seen[T]]) -> None:
        began, clock = time.time(), time.monotonic()
        outcome: Future[Seen[T]] = Future()
        try:
            outcome.set_result(Seen(self._read(), began))
        except Exception as error:
            outcome.set_exception(error)
        with self._lock:
            # Others share the machine, so open pages get no more than a quarter of the time.
            self._rests_until = time.monotonic() + min(3 * (time.monotonic() - clock), _LONGEST_REST)
            self._reading, self._ended = None, outcome
        if error_met := outcome.exception():
            reading.set_exception(error_met)
        else:
            reading.set_result(outcome.result())
