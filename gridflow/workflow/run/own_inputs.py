"""What a command has done to its own inputs, as `gzip FILE`, `mv` and `sed -i` do."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence

from gridflow.workflow.plan.model import Instance
from gridflow.workflow.plan.paths import index_of
from gridflow.workflow.read.text import GLOB_PART, as_glob, path_key
from gridflow.workflow.run.inputs import Version
from gridflow.workflow.run.stamps import CLOCK_SLACK, Stamps


class OwnInputs:
    def __init__(self, stamps: Stamps, directory: str) -> None:
        self._stamps, self._directory = stamps, directory
        self._read: dict[str, list[Collection[str]]] = {}
        self._spared: dict[int, Collection[str]] = {}
        """By `id`, the listings that a whole job has left in place. The instances that share one need no look."""

    def note_start(self, instance: Instance, read: list[Collection[str]]) -> None:
        self._read[instance.name] = read

    def used_up(self, instance: Instance, has_completed: bool) -> list[str]:
        """The files that have gone since its start, and that no rule can make again. Its outputs may hold them."""
        named, *listings = self._read.pop(instance.name, [()])
        gone = list(self._gone(named))
        for listing in listings:
            if id(listing) not in self._spared:
                gone += (found := list(self._gone(listing)))
                if has_completed and not found:
                    self._spared[id(listing)] = listing
        return gone

    def may_have_used_up(self, paths: Sequence[str]) -> list[str]:
        """The same for a job of an earlier run, of which only the declared inputs are known."""
        read = index_of((as_glob(path) if GLOB_PART.search(path) else path for path in paths), self._directory)
        return [key for key in self._gone_before if any(read.covering(key))]

    def rewritten(self, instance: Instance, versions: Sequence[Version], since: float | None) -> Iterator[str]:
        """The inputs that were as another job made them, and were written while this one ran."""
        for path, version in zip(instance.inputs, versions, strict=False):
            key = path_key(path, self._directory)
            if since and version and (before := self._stamps.known.get(key)) and before.made == version:
                now = self._stamps.look(key)
                if now and now.version != version and now.changed / 1e9 >= since - CLOCK_SLACK:
                    yield key

    def _gone(self, keys: Iterable[str]) -> Iterator[str]:
        for key in keys:
            stamp = self._stamps.known.get(key)
            is_only_copy = stamp and stamp.size >= 0 and not isinstance(stamp.made, str) and stamp.made != stamp.version
            if is_only_copy and not os.path.lexists(self._stamps.path(key)):
                yield key

    @functools.cached_property
    def _gone_before(self) -> list[str]:
        return list(self._gone(self._stamps.known))
