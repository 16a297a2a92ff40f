"""Messages, timers and the answers of slow calls, all delivered to one thread. Tests give it a fake clock."""

from __future__ import annotations

import heapq
import itertools
import queue
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from gridflow import process
from gridflow.errors import BackendError, ConfigError, Replaced
from gridflow.messages import Messages

T = TypeVar("T")
Callback = Callable[[], object]
Trouble = BackendError | ConfigError | OSError
"""What a slow call may raise in the ordinary course of things."""

_USUAL_THREADS, _MOST_THREADS = 4, 64
_STALL = 0.1


class Loop:
    def __init__(self, confirm: Callback, clock: Callable[[], float] = time.monotonic) -> None:
        """`confirm` comes before every slow call, and may raise `Replaced`."""
        self.now = clock
        self.slow_calls = 0
        self._confirm = confirm
        self._messages: Messages[Callback] = Messages()
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._work: queue.SimpleQueue[Callback | None] = queue.SimpleQueue()
        self._threads = self._begun = self._begun_before = 0
        self._stall = Alarm(self, self._relieve_stall)
        self._next_turn: threading.Event | None = None

    def post(self, callback: Callback) -> None:
        """Any thread may call this, and so may a signal handler."""
        self._messages.put(callback)

    def later(self, seconds: float, callback: Callback) -> None:
        heapq.heappush(self._timers, (self.now() + seconds, next(self._order), callback))

    def in_background(self, work: Callable[[], T], then: Callable[[T | Trouble], object] = lambda _: None) -> None:
        def finish(answer: T | Exception) -> None:
            self.slow_calls -= 1
            if isinstance(answer, Exception) and (isinstance(answer, Replaced) or not isinstance(answer, Trouble)):
                raise answer
            then(answer)

        def run() -> None:
            answer: T | Exception
            self._begun += 1
            try:
                self._confirm()
                answer = work()
            except Exception as error:
                answer = error
            self.post(lambda: finish(answer))

        self.slow_calls += 1
        self.offload(run)

    def keep_looking(
        self, look: Callable[[], T], pause: Callable[[], float], then: Callable[[T | Trouble], object]
    ) -> None:
        """Until something is found or the loop has its next turn. To wake it each time would cost more than a look."""
        next_turn = self._next_turn = self._next_turn or threading.Event()

        def repeat() -> T:
            while not (found := look()) and self._threads and not next_turn.wait(pause()):
                self._confirm()
            return found

        self.in_background(repeat, then)

    def offload(self, work: Callback) -> None:
        if self._threads < min(self.slow_calls, _USUAL_THREADS) and not process.is_short_of_threads:
            self._add_thread()
        if not self._threads:
            work()
            return
        self._work.put(work)
        if self.slow_calls > self._threads:
            self._stall.set(_STALL)

    def end_threads(self) -> None:
        """A program may fork once its jobs are done, which is safest with no other thread."""
        self._end_looking()
        for _ in range(self._threads):
            self._work.put(None)
        self._threads, self._work = 0, queue.SimpleQueue()

    @property
    def has_messages(self) -> bool:
        return bool(self._messages)

    @property
    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def drain(self) -> list[Callback]:
        return list(self._messages.take())

    def turn(self, longest_wait: float) -> None:
        """Wait for something to do, and do all that is due."""
        if process.is_short_of_threads and self._threads:
            self.end_threads()
        until_timer = longest_wait if self.next_timer is None else self.next_timer - self.now()
        for callback in self._messages.take(min(longest_wait, until_timer)):
            callback()
        self._end_looking()
        now = self.now()
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[2]()

    def _end_looking(self) -> None:
        if self._next_turn:
            self._next_turn.set()
            self._next_turn = None

    def _add_thread(self) -> None:
        def serve(work: queue.SimpleQueue[Callback | None] = self._work) -> None:
            for call in iter(work.get, None):
                call()

        self._threads += process.start_thread(serve)

    def _relieve_stall(self) -> None:
        """Calls that hang, on a disk or a scheduler, must not hold up the others."""
        if not self._work.empty():
            if self._begun == self._begun_before and self._threads < _MOST_THREADS:
                self._add_thread()
            self._begun_before = self._begun
            self._stall.set(_STALL)


class Batch:
    """For calls that are many and quick: those that come in one turn of the loop share one trip to another thread."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._calls: list[tuple[Callback, Callback]] = []

    def add(self, work: Callback, then: Callback) -> None:
        """`work` raises nothing."""
        if not self._calls:
            self._loop.post(self._send)
        self._calls.append((work, then))

    def _send(self) -> None:
        calls, self._calls = self._calls, []
        self._loop.in_background(lambda: [work() for work, _ in calls], lambda _: [then() for _, then in calls])


class Alarm:
    """A timer that is set many times and rings once, at the earliest of them."""

    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._loop = loop
        self._callback = callback
        self._due: float | None = None

    def set(self, seconds: float = 0.0) -> None:
        due = self._loop.now() + seconds
        if self._due is None or due < self._due:
            self._due = due
            self._loop.later(seconds, lambda: self._ring(due))

    def _ring(self, due: float) -> None:
        if self._due == due:
            self._due = None
            self._callback()
