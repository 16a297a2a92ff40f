"""What dead drivers have left, and which of it a new task makes stale."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gridflow.engine.parts import Ticket
from gridflow.engine.verdict import expected_outputs
from gridflow.store.driver import owned
from gridflow.store.files import fresh_listing, remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, read_entries


@dataclass(frozen=True, slots=True, eq=False)
class Orphan:
    owner: str
    entry: AttemptRecord


class Orphans:
    def __init__(self, folder: StateFolder, dead: Sequence[str] = ()) -> None:
        self.dead = set(dead)
        self._left: dict[Orphan, None] = {}
        self._by_key: dict[str, list[Orphan]] = {}
        self._by_path: dict[str, list[Orphan]] = {}
        self._handed_over: dict[str, dict[str, float]] = {}
        """By family: when the result of a task, named by its key or by an output, reached the caller."""
        journals = {driver: read_entries(folder.home(driver)) for driver in dead}
        for driver, entries in journals.items():
            if not self._add(driver, owned(folder, driver, entries.values())):
                remove_file(f"{folder.open}/{driver}")
        families = {orphan.entry.family for orphan in self._left}
        for driver in fresh_listing(folder.drivers) if families else ():
            if (family := driver.partition("-")[0]) in families:
                self._note_results(family, (journals.get(driver) or read_entries(folder.home(driver))).values())

    def __iter__(self) -> Iterator[Orphan]:
        return iter(list(self._left))

    def __bool__(self) -> bool:
        return bool(self._left)

    def take(self, orphan: Orphan) -> None:
        self._left.pop(orphan, None)

    def matching(self, key: str) -> Orphan | None:
        return next((orphan for orphan in self._by_key.get(key, ()) if orphan in self._left), None)

    def made_stale_by(self, fresh: Iterable[Ticket]) -> dict[Orphan, str]:
        """Each with the reason, for tickets that are about to be run anew."""
        stale: dict[Orphan, str] = {}
        repeated: dict[str, float] = {}
        for ticket in fresh if self._left else ():
            outputs = _absolute(ticket.task.request.directory, expected_outputs(ticket.task))
            for path in outputs:
                users = (orphan for orphan in self._by_path.pop(path, ()) if orphan in self._left)
                stale.update(dict.fromkeys(users, f"{path} is about to be written again"))
            for family, times in self._handed_over.items():
                for name in times.keys() & {ticket.key, *outputs}:
                    repeated[family] = min(times[name], repeated.get(family, times[name]))
        for orphan in self._left if repeated else ():
            if orphan.entry.queued >= repeated.get(orphan.entry.family, float("inf")):
                stale.setdefault(orphan, "a statement that came before it is being run again")
        return stale

    def _add(self, driver: str, entries: list[AttemptRecord]) -> bool:
        orphans = [Orphan(driver, entry) for entry in entries if entry.closed is None]
        for orphan in orphans:
            entry = orphan.entry
            self._left[orphan] = None
            self._by_key.setdefault(entry.key, []).append(orphan)
            for path in _absolute(entry.submission.directory, [*entry.inputs, *entry.outputs]):
                self._by_path.setdefault(path, []).append(orphan)
        return bool(orphans)

    def _note_results(self, family: str, entries: Iterable[AttemptRecord]) -> None:
        times = self._handed_over.setdefault(family, {})
        for entry in entries:
            if entry.closed is not None and entry.state.is_final:
                times.update(
                    dict.fromkeys([entry.key, *_absolute(entry.submission.directory, entry.outputs)], entry.closed)
                )


def _absolute(directory: str, paths: Iterable[str]) -> list[str]:
    return [os.path.normpath(os.path.join(directory, path)) for path in paths]
