"""Messages, timers and slow calls, all delivered to one thread. Tests give it a fake clock."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import queue
import time
from collections.abc import Callable
from typing import TypeVar

from gridflow.errors import BackendError, ConfigError
from gridflow.process import run_in_thread

T = TypeVar("T")
Action = Callable[[], object]
Trouble = BackendError | ConfigError | OSError
"""What a slow call may raise in the ordinary course of things."""


class Loop:
    def __init__(
        self, clock: Callable[[], float] = time.monotonic, offload: Callable[[Action], object] = run_in_thread
    ) -> None:
        self.now = clock
        self.slow_calls = 0
        self._offload = offload
        self._messages: queue.SimpleQueue[Action] = queue.SimpleQueue()
        self._timers: list[tuple[float, int, Action]] = []
        self._order = itertools.count()

    def post(self, action: Action) -> None:
        """Any thread may call this, and so may a signal handler."""
        self._messages.put(action)

    def later(self, seconds: float, action: Action) -> None:
        heapq.heappush(self._timers, (self.now() + seconds, next(self._order), action))

    def in_background(self, work: Callable[[], T], then: Callable[[T | Trouble], object] = lambda _: None) -> None:
        def finish(answer: T | Exception) -> None:
            self.slow_calls -= 1
            if isinstance(answer, Exception) and not isinstance(answer, Trouble):
                raise answer
            then(answer)

        def run() -> None:
            answer: T | Exception
            try:
                answer = work()
            except Exception as error:
                answer = error
            self.post(lambda: finish(answer))

        self.slow_calls += 1
        self._offload(run)

    @property
    def has_messages(self) -> bool:
        return not self._messages.empty()

    @property
    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def drain(self) -> list[Action]:
        return [self._messages.get() for _ in range(self._messages.qsize())]

    def turn(self, longest_wait: float, on_waking: Action = lambda: None) -> bool:
        """Wait for something to do, and do all that is due. True if a message ended the wait."""
        until_timer = longest_wait if self.next_timer is None else self.next_timer - self.now()
        actions = []
        with contextlib.suppress(queue.Empty):
            actions.append(self._messages.get(timeout=max(0.0, min(longest_wait, until_timer))))
        on_waking()
        for action in actions:
            action()
        for _ in range(self._messages.qsize()):
            self._messages.get()()
        now = self.now()
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[2]()
        return bool(actions)

    def has_timer_within(self, seconds: float) -> bool:
        return self.next_timer is not None and self.next_timer < self.now() + seconds


class Alarm:
    """A timer that is set many times and rings once, at the earliest of them."""

    def __init__(self, loop: Loop, action: Action) -> None:
        self._loop = loop
        self._action = action
        self._due: float | None = None

    def set(self, seconds: float = 0.0) -> None:
        due = self._loop.now() + seconds
        if self._due is None or due < self._due:
            self._due = due
            self._loop.later(seconds, lambda: self._ring(due))

    def _ring(self, due: float) -> None:
        if self._due == due:
            self._due = None
            self._action()
