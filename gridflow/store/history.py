"""What each kind of task has needed before, and what to ask for in the light of it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import threading
from dataclasses import asdict, dataclass

from gridflow.model import Usage
from gridflow.model.resources import MIB
from gridflow.store.files import fresh_listing, read_text, remove_file, replace_file
from gridflow.store.folder import FORMAT, StateFolder

# A pool of forty workers leaves forty summaries in one run.
_SUMMARIES_KEPT = 64
_MEMORY_STEP = 64


@dataclass(frozen=True, slots=True)
class Summary:
    """Statements of one kind that completed: peaks in bytes, times in seconds."""

    count: int = 0
    max_rss: int = 0
    max_vmem: int = 0
    max_wall: float = 0.0
    total_wall: float = 0.0
    total_cpu: float = 0.0

    def __add__(self, other: Summary) -> Summary:
        return Summary(
            self.count + other.count,
            max(self.max_rss, other.max_rss),
            max(self.max_vmem, other.max_vmem),
            max(self.max_wall, other.max_wall),
            self.total_wall + other.total_wall,
            self.total_cpu + other.total_cpu,
        )

    @property
    def mean_wall(self) -> float | None:
        return self.total_wall / self.count if self.count else None


class History:
    """Each driver writes its own summary of a kind, and reads those of the others once."""

    def __init__(self, folder: StateFolder, driver: str) -> None:
        self._folder = folder
        self._file_name = f"{driver}.json"
        self._own: dict[str, Summary] = {}
        self._others: dict[str, Summary] = {}
        self._unsaved: set[str] = set()
        self._trimmed: set[str] = set()
        self._saving = threading.Lock()

    def add(self, kind: str, usage: Usage) -> None:
        if (wall := usage.wall_t) is not None:
            one = Summary(1, usage.max_rss or 0, usage.max_vmem or 0, wall, wall, usage.cpu_t or 0.0)
            self._own[kind] = self._own[kind] + one if kind in self._own else one
            self._unsaved.add(kind)

    def summary(self, kind: str) -> Summary:
        if (others := self._others.get(kind)) is None:
            others = self._others[kind] = sum(map(_read, self._other_files(kind)), Summary())
        return others + self._own.get(kind, Summary())

    def mean_wall(self, kind: str) -> float | None:
        """Does not block: other drivers' statements count once `summary` has read them."""
        return (self._others.get(kind, Summary()) + self._own.get(kind, Summary())).mean_wall

    def forget_others(self) -> None:
        self._others = {}

    def save(self) -> None:
        with self._saving:
            while self._unsaved:
                # History only improves guesses: a full disk is reported where it matters, by the journal.
                with contextlib.suppress(OSError):
                    self._save(self._unsaved.pop())

    def _save(self, kind: str) -> None:
        if kind not in self._trimmed:
            self._trimmed.add(kind)
            self._make_room(kind)
        content = {"format": FORMAT, "kind": kind, "summary": asdict(self._own[kind])}
        replace_file(f"{self._place(kind)}/{self._file_name}", json.dumps(content))

    def _make_room(self, kind: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._place(kind))
        for path in sorted(self._other_files(kind), key=os.path.getmtime)[: 1 - _SUMMARIES_KEPT]:
            remove_file(path)

    def _place(self, kind: str) -> str:
        return f"{self._folder.history}/{hashlib.sha256(kind.encode(errors='replace')).hexdigest()[:16]}"

    def _other_files(self, kind: str) -> list[str]:
        place = self._place(kind)
        return [
            f"{place}/{name}" for name in fresh_listing(place) if name.endswith(".json") and name != self._file_name
        ]


def _read(path: str) -> Summary:
    try:
        return Summary(**json.loads(read_text(path) or "")["summary"])
    except (ValueError, TypeError, KeyError, OSError):
        return Summary()


def enforced_memory(max_rss: int | None, max_vmem: int | None, is_virtual: bool) -> int | None:
    """The peak that a memory limit is compared with. A statement can end before its address space is sampled."""
    return (max(max_rss or 0, max_vmem or 0) if is_virtual else max_rss) or None


def suggest_memory(peak_bytes: int) -> int:
    """MiB: a quarter more than the peak, and 128 MiB for the shell and the wrapper."""
    return math.ceil((peak_bytes / MIB * 1.25 + 128) / _MEMORY_STEP) * _MEMORY_STEP


def suggest_time(longest_seconds: float) -> int:
    """Seconds, in whole minutes: half as much again, and two minutes for a slow node or disk."""
    return math.ceil((longest_seconds * 1.5 + 120) / 60) * 60
