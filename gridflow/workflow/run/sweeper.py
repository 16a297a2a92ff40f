"""Removes each instance's temporary files once all that read them have completed."""

from __future__ import annotations

from collections import Counter

from gridflow.workflow.plan.model import Instance
from gridflow.workflow.plan.readers import Reading
from gridflow.workflow.read.text import parents, path_key
from gridflow.workflow.run.recorder import Recorder


class Sweeper:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._freshness = recorder, recorder.freshness
        self._readers = readers = recorder.freshness.temporaries.readers
        self._open: set[Instance] = set()
        self._unread: Counter[Reading] = Counter()
        self._linked: set[str] = set()
        """What the outputs of readers are links to, and the folders on the way there."""
        self._due = dict.fromkeys(readers.paths)
        self._at_end: dict[Instance, None] = {}
        planned = set(recorder.plan.nodes) if readers.paths else set()
        for instance in {*readers.paths, *readers.of_reader}:
            self.open(instance)
            if instance in planned and instance not in recorder.freshness.forecast.to_run:
                self.close(instance)

    def open(self, instance: Instance) -> None:
        """It is to run."""
        if instance not in self._open:
            self._open.add(instance)
            self._unread.update(self._readers.of_reader.get(instance, ()))

    def close(self, instance: Instance) -> None:
        """It has completed, or is skipped. One that only waits for other samples still has to read its files."""
        skip = self._freshness.progress.skipped.get(instance.name)
        if instance not in self._open or (skip and not skip.leaves_leftovers):
            return
        self._open.remove(instance)
        self._note_links(instance)
        self._due[instance] = None
        for reading in self._readers.of_reader.get(instance, ()):
            self._unread[reading] -= 1
            if not self._unread[reading]:
                self._due.update(dict.fromkeys(reading.makers))

    def sweep(self, has_succeeded: bool = False) -> None:
        """Chunks, and files that may be needed once more, go only when the run `has_succeeded`."""
        plan, progress = self._recorder.plan, self._freshness.progress
        due, self._due = {**self._due, **self._at_end} if has_succeeded else self._due, {}
        going: dict[Instance, list[str]] = {}
        for maker in filter(self._is_spent, due):
            if not has_succeeded and (maker.step.makes_chunks or maker.name in progress.made_otherwise):
                self._at_end[maker] = None
            # Until the plan is whole, a reader may yet be found.
            elif (plan.is_final and maker not in plan.named) or maker.step.makes_chunks:
                going[maker] = self._removable(maker)
        if any(going.values()):
            self._recorder.remove_temporary(going)

    def _is_spent(self, maker: Instance) -> bool:
        is_done = maker in self._readers.paths and maker not in self._open
        return is_done and not any(self._unread[reading] for reading in self._readers.of_maker.get(maker, ()))

    def _removable(self, maker: Instance) -> list[str]:
        freshness, keys = self._freshness, self._freshness.temporaries.keys(maker)
        if not self._linked.isdisjoint(keys):
            return []
        own = (key for key in keys if (stamp := freshness.stamps.known.get(key)) and stamp.owner == maker.name)
        return [key for key in own if freshness.stamps.is_as_made(key) and not freshness.protection.covers(key)]

    def _note_links(self, instance: Instance) -> None:
        directory, known = self._recorder.plan.directory, self._freshness.stamps.known
        members = self._recorder.checkpoint.records.get(instance.name, {}).get("done", {}).get("members", ())
        for key in (*(path_key(path, directory) for path in instance.products), *members):
            stamp = known.get(key)
            # A link that is temporary itself keeps its target only while it is there.
            if stamp and isinstance(stamp.made, str) and self._freshness.stamps.status(key):
                self._linked.update((stamp.made, *parents(stamp.made)))
