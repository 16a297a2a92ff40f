"""Tells a continued statement's checkpoint from its inputs: it reads both, and only a changed input makes it stale."""

from __future__ import annotations

from collections.abc import Iterable

from gridflow.inputs.disk import absolute, real_path
from gridflow.inputs.snapshot import Snapshot
from gridflow.store.files import fresh_listing
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, Journals

_READ = ("read", "named", "rewritten")
_NOT_YET_MADE = ("", "empty")


class Checkpoints:
    def __init__(self, folder: StateFolder) -> None:
        self._folder, self._journals = folder, Journals(folder)
        self._first_attempts: dict[tuple[str, str | None], AttemptRecord | None] = {}

    def inputs_of(self, record: AttemptRecord, also_own: Iterable[str] = ()) -> Snapshot:
        """The attempt's snapshot, in which whatever was not there before its first attempt counts as an output.

        `also_own` are real paths.
        """
        first, snapshot, directory = self._first_attempt(record).inputs, record.inputs, record.submission.directory
        own = {name for kind in _READ for name, stamp in first.get(kind, {}).items() if stamp in _NOT_YET_MADE}
        own.update(first.get("output", ()))
        if paths := set(also_own):
            names = (name for kind in _READ for name in snapshot.get(kind, ()))
            own.update(name for name in names if real_path(absolute(directory, name)) in paths)
        rest = {kind: {n: stamp for n, stamp in snapshot.get(kind, {}).items() if n not in own} for kind in _READ}
        return snapshot | rest | {"output": snapshot.get("output", {}) | dict.fromkeys(own, "")}

    def _first_attempt(self, record: AttemptRecord) -> AttemptRecord:
        """The attempt itself, if the journal of the first has gone. This blocks."""
        if not record.earlier:
            return record
        if (wanted := (record.key, record.earlier[0].job_id)) not in self._first_attempts:
            for driver in fresh_listing(self._folder.drivers):
                records = self._journals.read(driver).values()
                self._first_attempts.update(((one.key, one.job_id), one) for one in records if not one.earlier)
        return self._first_attempts.setdefault(wanted, None) or record
