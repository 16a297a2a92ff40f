"""The worker's command line: `local BASH`, or `allocation` or `after-death` with the job's folder and its facts."""

from __future__ import annotations

import os
import sys

from .loop import Worker
from .processes import MemoryGroup
from .signals import Signals


def main(mode: str, caught: str, *arguments: str) -> None:
    group = MemoryGroup()
    if mode == "local":
        from .local import Local

        Worker(Local(*arguments), Signals(caught.split(), ["URG"]), group).work()
        os._exit(0)
    from .allocation import Allocation

    warnings, folder, *given = arguments
    signals = Signals(caught.split(), warnings.split(), os.getppid())
    try:
        allocation = Allocation(folder, given, group.limit)
        if mode == "after-death":
            allocation.clear_up(signals)
        elif allocation.arrive():
            Worker(allocation, signals, group).work()
            # After a signal the job may be requeued, and only the scheduler knows.
            if not signals.final:
                allocation.depart()
    except OSError as error:
        # The driver removes the folder when it needs the job no more.
        if os.path.isdir(folder):
            sys.exit(f"gridflow: the worker on {os.uname().nodename} has failed: {error}")
        os._exit(0)
    os._exit(143 if signals.final else int(allocation.has_failed))
