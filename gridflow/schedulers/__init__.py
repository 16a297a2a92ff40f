"""One module for each scheduler, named as in `cluster_queue_manager`, with its class in `SCHEDULER`."""

from __future__ import annotations

import functools
import importlib

from gridflow.schedulers.base import Scheduler


@functools.cache
def load(name: str) -> Scheduler:
    scheduler: Scheduler = importlib.import_module(f"{__name__}.{name}").SCHEDULER()
    return scheduler
