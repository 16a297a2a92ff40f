"""Whether the kernel has killed a process of a statement for want of memory, though its shell took no notice.

The statements share the driver's cgroup, which counts its kills but does not say whose they were.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading

from gridflow.store.files import read_text

_KILLED = 137
_lock = threading.Lock()
_victims: list[int] = []
"""For each statement that died of SIGKILL after a kill, the count at its start."""


def count_kills() -> int:
    with contextlib.suppress(OSError):
        if (path := _count_file()) and (count := re.search(r"^oom_kill (\d+)", read_text(path) or "", re.M)):
            return int(count[1])
    return 0


def was_hit(kills_before: int, exit_status: int | None) -> bool:
    """Whether a kill came while the statement ran, of which another statement has not shown itself the victim."""
    with _lock:
        is_hit = count_kills() - kills_before > sum(start >= kills_before for start in _victims)
        if is_hit and exit_status == _KILLED:
            _victims.append(kills_before)
    return is_hit


@functools.cache
def _count_file() -> str | None:
    """`None` without a limit: the cgroup is then a whole session's or a daemon's."""
    own = dict(re.findall(r"^\d+:(.*?):(.*)", read_text("/proc/self/cgroup") or "", re.M))
    if legacy := [path for names, path in own.items() if "memory" in names.split(",")]:
        root, path, count, limit = "/sys/fs/cgroup/memory", legacy[0], "memory.oom_control", "memory.limit_in_bytes"
    else:
        root, path, count, limit = "/sys/fs/cgroup", own.get("", "/"), "memory.events", "memory.max"
    parts = path.rstrip("/").split("/")
    folders = [root + "/".join(parts[:depth]) for depth in range(len(parts), 0, -1)]
    # No limit reads "max", or in version 1 as a number of 19 digits.
    if any(re.fullmatch(r"\d{1,18}\n", read_text(f"{folder}/{limit}") or "") for folder in folders):
        return next(filter(os.path.exists, (f"{folder}/{count}" for folder in folders)), None)
    return None
