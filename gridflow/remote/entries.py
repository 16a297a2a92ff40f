"""What is at each path of a run's folder, here and on the cluster."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gridflow.remote.paths import NOT_SENT, STATE, is_state

FILE, FOLDER, LINK = "f", "d", "l"
SECOND = 10**9
_AT_THE_END = "ended"
_BUILT_HERE = (f"{STATE}/environments", f"{STATE}/cache")


class Entry(NamedTuple):
    kind: str
    size: int = 0
    modified: int = 0
    changed: int = 0
    """The ctime, which shows a rewrite that kept the size and the time. Both are in nanoseconds."""
    target: str = ""

    def looks_like(self, other: Entry) -> bool:
        return self.kind == other.kind == FILE and (self.size, self.modified) == (other.size, other.modified)


class Listing(NamedTuple):
    origin: str
    """The real path of the cluster's folder."""
    entries: dict[str, Entry]
    purged: set[str]
    """The files that were there when the run ended, and are not now."""


def parse_listing(fields: list[bytes]) -> Listing:
    """Raises ValueError unless `fields` are an answer of the agent's `list`."""
    origin, *rest = map(os.fsdecode, fields)
    entries, at_the_end = {}, set()
    for path, kind, size, modified, changed, target in zip(*[iter(rest)] * 6, strict=True):
        if kind == FILE:
            entries[path] = Entry(kind, int(size), _nanoseconds(modified), _nanoseconds(changed))
        elif kind in (FOLDER, LINK):
            entries[path] = Entry(kind, target=target)
        elif kind == _AT_THE_END:
            at_the_end.add(path)
    return Listing(origin, entries, at_the_end - entries.keys())


def walk(folder: Path, below: str = "") -> Iterator[tuple[str, Entry]]:
    """No link is followed, so every path that this gives is really inside the folder."""
    for name in os.listdir(folder / below):
        path = below + name
        if path not in (*NOT_SENT, *_BUILT_HERE) and (entry := entry_at(f"{folder}/{path}")):
            yield path, entry
            if entry.kind == FOLDER:
                yield from walk(folder, f"{path}/")


def own_files(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Without gridflow's records."""
    return {path: entry for path, entry in entries.items() if not is_state(path)}


def entry_at(place: str | Path) -> Entry | None:
    try:
        found = os.lstat(place)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(found.st_mode):
        return Entry(FILE, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    if stat.S_ISLNK(found.st_mode):
        return Entry(LINK, target=os.readlink(place))
    return Entry(FOLDER) if stat.S_ISDIR(found.st_mode) else None


def digest_of(place: Path) -> str:
    with open(place, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _nanoseconds(text: str) -> int:
    seconds, _, fraction = text.partition(".")
    return int(seconds) * SECOND + int(fraction[:9].ljust(9, "0"))
