"""How near this process is to the limits on processes and open files."""

from __future__ import annotations

import errno
import os
import resource
import time

from .processes import read

SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
"""Errors that may pass once something else has ended."""

_OWN_GROUPS = "/proc/self/cgroup"
_GROUPS = "/sys/fs/cgroup"
# Only a user this near to the limit is worth a walk through /proc.
_PLENTY = 1024

_INFINITY = float("inf")

_free, _good_until = _INFINITY, -_INFINITY


def free_processes() -> float:
    """How many more processes and threads can start. Infinite where that cannot be told."""
    global _free, _good_until
    if (now := time.monotonic()) >= _good_until:
        try:
            in_groups = (int(_read(f"{one}/pids.max")) - int(_read(f"{one}/pids.current")) for one in _limited_groups())
            free = min([_free_for_user(), *in_groups])
        except (OSError, ValueError):
            free = _INFINITY
        # The more room there is, the longer a count will do.
        _free, _good_until = free, now + min((free - 16) / 100, 10)
    return _free


def advice(number: int | None) -> str:
    if number == errno.EMFILE:
        return f"close some files, or raise `ulimit -n`, which is {_limit(resource.RLIMIT_NOFILE)}"
    if number == errno.EAGAIN:
        groups = "".join(f", and {group}/pids.max" for group in _limited_groups())
        return f"end some of your processes, or raise `ulimit -u`, which is {_limit(resource.RLIMIT_NPROC)}{groups}"
    return "try again when this machine is less busy"


def _limit(kind: int) -> float:
    limit = resource.getrlimit(kind)[0]
    return _INFINITY if limit == resource.RLIM_INFINITY else limit


def _free_for_user() -> float:
    limit, user = _limit(resource.RLIMIT_NPROC), os.getuid()
    if user == 0 or not (load := _read("/proc/loadavg")):
        return _INFINITY
    everyones = int(load.split()[3].partition("/")[2])
    if limit - everyones > _PLENTY:
        return limit - everyones
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            if (threads := os.stat(f"/proc/{name}/task")).st_uid == user:
                limit -= max(1, threads.st_nlink - 2)
        except OSError:
            continue
    return limit


def _limited_groups() -> list[str]:
    """systemd's `TasksMax`, usual on login nodes, is a limit of the control group or of one above it."""
    found = []
    for _, controllers, path in (line.split(":", 2) for line in _read(_OWN_GROUPS).splitlines()):
        if controllers in ("", "pids"):
            parts = [part for part in path.split("/") if part]
            groups = (os.path.join(_GROUPS, controllers, *parts[:depth]) for depth in range(len(parts) + 1))
            found += [group.rstrip("/") for group in groups if _read(f"{group}/pids.max").isdigit()]
    return found


def _read(path: str) -> str:
    return os.fsdecode(read(path)).strip()
