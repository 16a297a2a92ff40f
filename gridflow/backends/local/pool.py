"""The threads, memory and processes of this machine, shared by all that this process runs on it."""

from __future__ import annotations

import functools
import heapq
import itertools
import logging
import math
import os
import threading
import time
from dataclasses import dataclass
from typing import Protocol

from gridflow import process
from gridflow.backends.local import limits
from gridflow.config.notices import warn_once
from gridflow.model import Request
from gridflow.model.resources import MIB, format_memory
from gridflow.schedulers.base import as_one_task

logger = logging.getLogger(__name__)

SAY_WAITING_EVERY = 60.0
PATIENCE = 20.0
"""How long to wait for processes or descriptors that no statement of this process can free."""

# Small tasks may pass one that does not fit yet, but only so many, or it would wait for ever.
_MOST_OVERTAKINGS = 32
# For its thread here, the recorder, the shell and a pipeline, beside the threads that a statement asks for.
_PROCESSES_EACH = 8
# For the engine's workers, a scheduler's commands and the program itself.
_SPARE_PROCESSES = 8
_LEAST_PROCESSES = 2
_LEAST_WITH_RECORDER = 4
_TRY_AGAIN_AFTER = 0.1


@dataclass(frozen=True, slots=True)
class Need:
    """What a task takes of the pool, and how large the pool is by that task's settings."""

    threads: int
    memory: int
    all_threads: int
    all_memory: int

    @classmethod
    def of(cls, request: Request) -> Need:
        resources, settings = as_one_task(request.resources), request.settings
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

    def run(self, has_recorder: bool) -> None:
        """Raises `OSError` if it did not start, and can be called again then."""

    def give_up(self, error: Exception) -> None: ...


class Pool:
    """Each running task has a thread, which goes on to the next that fits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[Need, list[tuple[float, int, Work]]] = {}
        self._order = itertools.count()
        self._running = self._threads = self._memory = self._started = self._overtakings = 0
        self._is_exclusive = False
        self._said = time.monotonic()
        self._short_since: float | None = None

    def add(self, works: list[Work], priority: int) -> None:
        with self._lock:
            if not self._lines:
                self._said = time.monotonic()
                if not self._running:
                    self._short_since = None
            for work in works:
                heapq.heappush(
                    self._lines.setdefault(work.need, []), (self._started - priority, next(self._order), work)
                )
        self.start_what_fits()

    def start_what_fits(self) -> None:
        while work := self._take():
            if not process.start_thread(functools.partial(self._work_through, work)):
                if not self._put_back(work):
                    self._work_through(work)
                return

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

    def _work_through(self, work: Work | None) -> None:
        while work:
            if self._try(work):
                if work := self._take(ended=work):
                    self.start_what_fits()
            elif self._put_back(work):
                return
            else:
                time.sleep(_TRY_AGAIN_AFTER)

    def _try(self, work: Work) -> bool:
        """False if it has to wait for processes or descriptors."""
        free = limits.free_processes()
        process.is_short_of_threads = free < _SPARE_PROCESSES
        if free < _LEAST_PROCESSES and not work.is_withdrawn and self._may_wait():
            return False
        try:
            work.run(has_recorder=free >= _LEAST_WITH_RECORDER)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in limits.SHORTAGES and self._may_wait():
                return False
            work.give_up(error)
        else:
            if free >= _LEAST_PROCESSES:
                self._short_since = None
        return True

    def _may_wait(self) -> bool:
        """One wait serves for all that are in line, or a long list would take for ever to fail."""
        _say_near_limit()
        if self._running > 1:
            return True
        since = self._short_since = self._short_since or time.monotonic()
        return time.monotonic() - since < PATIENCE

    def _take(self, ended: Work | None = None) -> Work | None:
        """The next that fits, with its share reserved."""
        with self._lock:
            if ended:
                self._release(ended.need)
            line = self._in_turn()
            may_go = line if self._overtakings < _MOST_OVERTAKINGS else line[:1]
            if not (need := next(filter(self._fits, may_go), None)):
                process.is_short_of_threads &= bool(self._running)
                return None
            # A statement that has just begun has yet to start its processes, so they are reserved, not counted.
            wanted = (self._running + 1) * _PROCESSES_EACH + self._threads + need.threads + _SPARE_PROCESSES
            if not self._running or wanted <= limits.free_processes():
                self._overtakings = 0 if need is line[0] else self._overtakings + 1
                self._reserve(need)
                return heapq.heappop(self._lines[need])[2]
        _say_near_limit()
        return None

    def _put_back(self, work: Work) -> bool:
        """False if no other task is running, whose end would start this one."""
        with self._lock:
            if self._running == 1:
                return False
            self._release(work.need)
            heapq.heappush(self._lines.setdefault(work.need, []), (-math.inf, next(self._order), work))
            return True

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
        self._running += 1
        self._threads += need.threads
        self._memory += need.memory
        self._started += 1
        self._is_exclusive = need.is_too_large

    def _release(self, need: Need) -> None:
        self._running -= 1
        self._threads -= need.threads
        self._memory -= need.memory
        self._is_exclusive = False


def _say_near_limit() -> None:
    warn_once(__name__, "local statements wait their turn, since the limit on processes or open files is near")
