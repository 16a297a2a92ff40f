"""Which file system a path is on, and how to see what another host has just done there."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterable

_NETWORK = re.compile(r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|panfs|wekafs|afs|ocfs2|gfs2|pvfs2|fuse(\..*)?")


def file_system(path: str) -> str | None:
    """Its type, such as `nfs4`. For a path that is missing, that of the nearest folder above it."""
    while True:
        try:
            return _type_of(os.stat(path).st_dev)
        except (OSError, ValueError):
            if path == (path := os.path.dirname(path)):
                return None


def is_on_network(path: str) -> bool:
    return _NETWORK.fullmatch(file_system(path) or "") is not None


def refresh(path: str) -> None:
    """NFS answers from its cache for up to a minute, but asks its server about a file or folder that is opened."""
    with contextlib.suppress(OSError, ValueError):
        # To open a named pipe or a device would have an effect.
        if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            os.close(os.open(path, os.O_RDONLY))


def refresh_paths(paths: Iterable[str], directory: str) -> None:
    """Absolute paths, each with the folders that lead to it, of which those above `directory` have not changed."""
    done: set[str] = set()

    def from_the_top(path: str) -> None:
        if path not in done:
            done.add(path)
            if path != directory and is_on_network(parent := os.path.dirname(path)):
                from_the_top(parent)
            refresh(path)
            if os.path.islink(path):
                from_the_top(os.path.realpath(path))

    for path in paths:
        if is_on_network(path) or os.path.islink(path):
            from_the_top(path)


@functools.cache
def has_network_disks() -> bool:
    """The root of an automounter counts, since it can bring one at any time."""
    return any(kind == "autofs" or _NETWORK.fullmatch(kind) for kind in _mounts().values())


@functools.cache
def _type_of(device: int) -> str | None:
    return _mounts().get(f"{os.major(device)}:{os.minor(device)}")


def _mounts() -> dict[str, str]:
    """By device number."""
    with contextlib.suppress(FileNotFoundError), open("/proc/self/mountinfo", errors="replace") as table:
        return {line.split()[2]: line.partition(" - ")[2].split()[0] for line in table}
    return {}
