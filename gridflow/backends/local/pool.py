"""The threads and memory of this machine, shared by all that this process runs on it."""

from __future__ import annotations

import functools
import heapq
import itertools
import logging
import os
import threading
import time
from dataclasses import dataclass
from typing import Protocol

from gridflow.model import Request
from gridflow.model.resources import MIB, format_memory
from gridflow.process import run_in_thread

logger = logging.getLogger(__name__)

SAY_WAITING_EVERY = 60.0

# Small tasks may pass one that does not fit yet, but only so many, or it would wait for ever.
_MOST_OVERTAKINGS = 32


@dataclass(frozen=True, slots=True)
class Need:
    """What a task takes of the pool, and how large the pool is by that task's settings."""

    threads: int
    memory: int
    all_threads: int
    all_memory: int

    @classmethod
    def of(cls, request: Request) -> Need:
        resources, settings = request.resources, request.settings
        all_memory = settings.max_memory or (machine_memory() if resources.memory else 0)
        return cls(resources.threads, resources.memory or 0, settings.max_threads or machine_threads(), all_memory)

    @property
    def is_too_large(self) -> bool:
        return self.threads > self.all_threads or self.memory > self.all_memory

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads != 1)}"
        return f"{threads} and {format_memory(self.memory)}" if self.memory else threads


def machine_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def machine_memory() -> int:
    import psutil

    return psutil.virtual_memory().total // MIB


class Work(Protocol):
    need: Need
    label: str
    is_withdrawn: bool

    def run(self) -> None: ...


class Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[Need, list[tuple[int, int, Work]]] = {}
        self._order = itertools.count()
        self._threads = self._memory = self._started = self._overtakings = 0
        self._is_exclusive = False
        self._said = time.monotonic()

    def add(self, works: list[Work], priority: int) -> None:
        with self._lock:
            if not self._lines:
                self._said = time.monotonic()
            for work in works:
                heapq.heappush(
                    self._lines.setdefault(work.need, []), (self._started - priority, next(self._order), work)
                )
            admitted = self._admit()
        self._start(admitted)

    def wake(self) -> None:
        """Look again, after a waiting task has been withdrawn."""
        self.add([], 0)

    def in_use(self) -> str:
        memory = f" and {format_memory(self._memory)}" if self._memory else ""
        return f"{self._threads} thread{'s' * (self._threads != 1)}{memory} in use"

    def say_what_waits(self) -> None:
        with self._lock:
            if time.monotonic() - self._said < SAY_WAITING_EVERY or not (line := self._in_turn()):
                return
            self._said, first = time.monotonic(), self._lines[line[0]][0][2]
            others = sum(map(len, self._lines.values())) - 1
        behind = f"; {others} more behind it" if others else ""
        logger.warning("%s is waiting for %s on this machine (%s%s)", first.label, first.need, self.in_use(), behind)

    def _start(self, works: list[Work]) -> None:
        for work in works:
            run_in_thread(functools.partial(self._work_through, work))

    def _work_through(self, work: Work | None) -> None:
        while work:
            try:
                work.run()
            finally:
                with self._lock:
                    self._release(work.need)
                    admitted = self._admit()
                self._start(admitted[1:])
            work = admitted[0] if admitted else None

    def _admit(self) -> list[Work]:
        admitted = []
        while line := self._in_turn():
            may_go = line if self._overtakings < _MOST_OVERTAKINGS else line[:1]
            if not (need := next(filter(self._fits, may_go), None)):
                break
            self._overtakings = 0 if need is line[0] else self._overtakings + 1
            self._reserve(need)
            admitted.append(heapq.heappop(self._lines[need])[2])
        return admitted

    def _in_turn(self) -> list[Need]:
        for need, line in list(self._lines.items()):
            while line and line[0][2].is_withdrawn:
                heapq.heappop(line)
            if not line:
                del self._lines[need]
        return sorted(self._lines, key=lambda need: self._lines[need][0][:2])

    def _fits(self, need: Need) -> bool:
        if self._is_exclusive or need.is_too_large:
            return not self._threads
        has_memory = not need.memory or self._memory + need.memory <= need.all_memory
        return has_memory and self._threads + need.threads <= need.all_threads

    def _reserve(self, need: Need) -> None:
        self._threads += need.threads
        self._memory += need.memory
        self._started += 1
        self._is_exclusive = need.is_too_large

    def _release(self, need: Need) -> None:
        self._threads -= need.threads
        self._memory -= need.memory
        self._is_exclusive = False
