"""Temporary files that have gone. Each is what it was, until something needs it and it is made again."""

from __future__ import annotations

import os
from collections.abc import Container, Iterator, Mapping

from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.plan.paths import index_of, reached_by
from gridflow.workflow.plan.readers import Readers, Reading
from gridflow.workflow.read.text import Glob, path_key
from gridflow.workflow.run.checkpoint import InstanceRecord
from gridflow.workflow.run.stamps import FOLDER, Stamp, Stamps


class Temporaries:
    def __init__(
        self, plan: Plan, records: Mapping[str, InstanceRecord], stamps: Stamps, skipped: Container[str]
    ) -> None:
        self.readers = Readers(plan)
        self._plan, self._records, self._stamps, self._skipped = plan, records, stamps, skipped
        self._keys: dict[Instance, tuple[InstanceRecord, dict[str, None]]] = {}

    def keys(self, maker: Instance) -> Mapping[str, None]:
        """The temporary files and folders that its last job has left."""
        if not (paths := self.readers.paths.get(maker)) or maker.name in self._skipped:
            return {}
        if not (done := self._records.get(maker.name, {}).get("done")):
            return {}
        if maker not in self._keys or self._keys[maker][0] is not done:
            directory = self._plan.directory
            keys = [
                path_key(one, directory) for one in paths if type(one) is not Glob and one not in maker.marks.extras
            ]
            if members := done.get("members"):
                index = index_of(paths, directory)
                keys += [key for key in members if any(index.covering(key))]
            self._keys[maker] = done, dict.fromkeys(keys)
        return self._keys[maker][1]

    def first_gone(self, maker: Instance) -> str | None:
        return next((key for key in self.keys(maker) if not os.path.lexists(self._stamps.path(key))), None)

    def gone_needs(self, reader: Instance, whole: set[Reading]) -> list[Instance]:
        """Those that have to run before it can. `whole` are the readings that need no look, and gains more."""
        found: list[Instance] = []
        for reading in self.readers.of_reader.get(reader, ()):
            if reading not in whole:
                found += (gone := [one for one in reading.makers if one is not reader and self.first_gone(one)])
                if not gone and len(reading.makers) > 1:
                    whole.add(reading)
        return list(dict.fromkeys(found))

    def stamp(self, key: str) -> Stamp | None:
        """Of a file that is not there."""
        if not self.readers.paths or not (stamp := self._stamps.known.get(key)):
            return None
        maker = self._plan.by_name.get(stamp.owner or "")
        return stamp if maker and key in self.keys(maker) else None

    def stands_in(self, maker: Instance, key: str) -> bool:
        """Whether its record can stand in for the file. A dropped sample's stamps are forgotten."""
        stamp = self._stamps.known.get(key)
        # The first release kept no stamps, and a combine step names its chunks one by one.
        return key in self.keys(maker) and (stamp.owner == maker.name if stamp else maker.step.makes_chunks)

    def gone_from(self, path: str) -> Iterator[tuple[str, str, bool]]:
        """What a glob or a folder would stand for too: the match that is or holds each, its key, whether a folder."""
        for maker in dict.fromkeys(self.readers.index.overlapping(path)) if self.readers.paths else ():
            for key in self.keys(maker):
                if not (stamp := self._stamps.known.get(key)) or os.path.lexists(self._stamps.path(key)):
                    continue
                if root := reached_by(path, key, stamp.size == FOLDER, self._plan.directory):
                    yield root, key, stamp.size == FOLDER
