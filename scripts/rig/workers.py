"""gridflow's workers, as `ps` shows them."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import psutil

_MARK = "from worker.main import main"


def workers_of(folder: Path) -> list[int]:
    """Of the programs that have `make_environment`'s variables for this folder. An idle one works in no folder."""
    found = []
    for pid in filter(_is_worker, psutil.pids()):
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).environ().get("HOME") == str(folder / "home"):
                found.append(pid)
    return found


def worker_above(pid: int) -> int | None:
    with contextlib.suppress(psutil.Error):
        return next(filter(_is_worker, (parent.pid for parent in psutil.Process(pid).parents())), None)
    return None


def descendants(pid: int) -> list[int]:
    with contextlib.suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return []


def _is_worker(pid: int) -> bool:
    try:
        words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    except OSError:
        return False
    # The same program tidies up after a worker's death.
    return any(_MARK in word for word in words[:5]) and "after-death" not in words
