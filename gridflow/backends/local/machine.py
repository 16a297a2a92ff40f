"""The threads and memory of this machine, and what a task takes of them."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

from gridflow.model import Request
from gridflow.model.resources import MIB, format_memory
from gridflow.schedulers.base import as_one_task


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
        return amount(self.threads, self.memory)


def amount(threads: int, memory: int) -> str:
    words = f"{threads} thread{'s' * (threads != 1)}"
    return f"{words} and {format_memory(memory)}" if memory else words


def machine_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
