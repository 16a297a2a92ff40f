"""What each kind of task has needed before, and what to ask for in the light of it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from gridflow.model import Usage
from gridflow.model.resources import MIB
from gridflow.store.files import fresh_listing, read_text, remove_file, replace_file
from gridflow.store.folder import FORMAT, StateFolder

# A pool of forty workers leaves forty summaries in one run.
_SUMMARIES_KEPT = 64
_MEMORY_STEP = 64
# Inputs of about one size get one request, and so can share an array.
_SIZES_TO_A_DOUBLING = 4
_SMALLEST_SIZE = 1024
# A pilot on a thousandth of the data says little, and a request beyond every node would never start.
_FURTHEST_GUESS = 32


class Needs(NamedTuple):
    max_rss: int
    max_vmem: int
    max_wall: float


@dataclass(frozen=True, slots=True)
class Summary:
    """Statements of one kind that completed: peaks in bytes, times in seconds."""

    count: int = 0
    max_rss: int = 0
    max_vmem: int = 0
    max_wall: float = 0.0
    total_wall: float = 0.0
    total_cpu: float = 0.0
    by_size: Mapping[int, Needs] = field(default_factory=dict)
    """By `rounded_size` of their inputs, for those that know it."""

    def __add__(self, other: Summary) -> Summary:
        by_size = dict(self.by_size)
        for size, needs in other.by_size.items():
            by_size[size] = _most([needs, by_size.get(size, needs)])
        return Summary(
            self.count + other.count,
            max(self.max_rss, other.max_rss),
            max(self.max_vmem, other.max_vmem),
            max(self.max_wall, other.max_wall),
            self.total_wall + other.total_wall,
            self.total_cpu + other.total_cpu,
            by_size,
        )

    def needs(self, size: int | None) -> Needs:
        """What a statement with so many bytes of input is likely to need at most."""
        if size is None or not self.by_size:
            return Needs(self.max_rss, self.max_vmem, self.max_wall)
        if size <= (largest := max(self.by_size)):
            return self._up_to(max(2 * size, min(seen for seen in self.by_size if seen >= size)))
        # Sizes that lie close together cannot show how much of a need is fixed, so all of it is taken to grow.
        smaller = max((seen for seen in self.by_size if 2 * seen <= largest), default=0)
        steps = (min(size, largest * _FURTHEST_GUESS) - largest) / (largest - smaller)
        lines = zip(self._up_to(smaller), self._up_to(largest), strict=True)
        rss, vmem, wall = (high + (high - low) * steps for low, high in lines)
        return Needs(math.ceil(rss), math.ceil(vmem), wall)

    def _up_to(self, size: int) -> Needs:
        return _most([needs for seen, needs in self.by_size.items() if seen <= size])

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

    def add(self, kind: str, usage: Usage, input_bytes: int | None = None) -> None:
        if (wall := usage.wall_t) is not None:
            needs = Needs(usage.max_rss or 0, usage.max_vmem or 0, wall)
            by_size = {} if input_bytes is None else {rounded_size(input_bytes): needs}
            one = Summary(1, *needs, wall, usage.cpu_t or 0.0, by_size)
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
        summary = asdict(self._own[kind])
        # Apart, since the first release takes a summary with a further key for an empty one.
        content = {"format": FORMAT, "kind": kind, "by_size": summary.pop("by_size"), "summary": summary}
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
        content = json.loads(read_text(path) or "")
        by_size = {int(size): Needs(*needs) for size, needs in content.get("by_size", {}).items()}
        return Summary(**content["summary"], by_size=by_size)
    except (ValueError, TypeError, KeyError, AttributeError, OSError):
        return Summary()


def _most(needs: list[Needs]) -> Needs:
    return Needs._make(map(max, zip(Needs(0, 0, 0.0), *needs, strict=True)))


def rounded_size(input_bytes: int) -> int:
    step = math.ceil(math.log2(max(input_bytes, _SMALLEST_SIZE)) * _SIZES_TO_A_DOUBLING)
    return round(math.pow(2, step / _SIZES_TO_A_DOUBLING))


def enforced_memory(max_rss: int | None, max_vmem: int | None, is_virtual: bool) -> int | None:
    """The peak that a memory limit is compared with. A statement can end before its address space is sampled."""
    return (max(max_rss or 0, max_vmem or 0) if is_virtual else max_rss) or None


def suggest_memory(peak_bytes: int) -> int:
    """MiB: a quarter more than the peak, and 128 MiB for the shell and the wrapper."""
    return math.ceil((peak_bytes / MIB * 1.25 + 128) / _MEMORY_STEP) * _MEMORY_STEP


def suggest_time(longest_seconds: float) -> int:
    """Seconds, in whole minutes: half as much again, and two minutes for a slow node or disk."""
    return math.ceil((longest_seconds * 1.5 + 120) / 60) * 60
