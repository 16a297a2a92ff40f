"""A run's folder and its copy on the cluster, kept alike by moving only what has changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gridflow.remote.entries import FOLDER
from gridflow.remote.ledger import NOT_YET, UNACCOUNTED, Ledger, NotFetched
from gridflow.remote.paths import CHECKPOINT, folders_above, is_state
from gridflow.remote.pull import Pull
from gridflow.remote.push import push, sendable
from gridflow.remote.sides import Sides, ThisSide
from gridflow.remote.transfer import RemoteFolder


@dataclass
class Mirror:
    folder: Path
    remote: RemoteFolder
    ledger: Ledger = field(default_factory=Ledger)
    save: Callable[[], None] = lambda: None
    """Writes the ledger to disk."""
    missing: list[str] = field(default_factory=list)
    """The outputs that the last pull should have brought and could not."""

    def has_changes(self) -> bool:
        side = ThisSide(self.folder, self.ledger)
        paths = {*sendable(side), *(path for path in side.synced if not is_state(path))}
        return not all(map(side.is_as_synced, paths))

    def changed_since_sent(self) -> list[str]:
        """The files that have been edited or deleted here."""
        side = ThisSide(self.folder, self.ledger)
        files = [path for path, synced in side.synced.items() if synced.here.kind != FOLDER and not is_state(path)]
        return [path for path in files if path not in side.here or side.is_edited(path)]

    def push(self) -> list[str]:
        """Send what is new here and delete there what was deleted here. Returns notes for the user."""
        sides, notes = self._look(), []
        if CHECKPOINT in sides.changed_there:
            # Someone ran there by hand. The files that their run deleted must not be sent back.
            notes = self.pull()
            sides = self._look()
        return notes + push(sides, self.save)

    def pull(self, attempt: int = 0) -> list[str]:
        """Fetch what is new there, and remove here what a run gave up there. Returns notes for the user."""
        pulled = Pull(self._look(attempt)).run()
        notes = pulled.notes
        if pulled.may_fit_now:
            pulled = Pull(self._look(attempt)).run()
            notes = [*pulled.notes, *(one for one in notes if not one.startswith("Not fetched"))]
        self.missing = pulled.missing
        return list(dict.fromkeys(notes))

    def only_copies(self) -> dict[str, NotFetched]:
        """What the cluster has now, and this folder lacks."""
        return self._only_copies(self._look())

    def free(self) -> None:
        """Delete the cluster's folder, but for the only copies."""
        sides = self._look()
        self.ledger.not_fetched = kept = self._only_copies(sides)
        self.save()
        if not kept:
            self.remote.remove()
            return
        folders = {path for path, entry in sides.there.items() if entry.kind == FOLDER}
        self.remote.remove_unlisted()
        self.remote.delete(sorted(sides.there.keys() - folders - kept.keys()), list(folders))

    def discard(self, paths: Iterable[str]) -> None:
        """Delete these paths here, with the folders that this empties. What has changed here stays."""
        side, roots = ThisSide(self.folder, self.ledger), set(paths)
        emptied = {folder for path in roots for folder in folders_above(path)}
        for path in sorted(side.here, reverse=True):
            is_named = not roots.isdisjoint((path, *folders_above(path)))
            if is_state(path) or not side.is_as_synced(path):
                continue
            if side.here[path].kind != FOLDER:
                if is_named:
                    (self.folder / path).unlink()
            elif is_named or path in emptied:
                with suppress(OSError):
                    (self.folder / path).rmdir()
                    # If the cluster keeps the folder, the next pull makes it again.
                    del side.synced[path]

    def _look(self, attempt: int = 0) -> Sides:
        return Sides(self.folder, self.ledger, self.remote, attempt)

    def _only_copies(self, sides: Sides) -> dict[str, NotFetched]:
        reasons = {path: left.reason for path, left in self.ledger.not_fetched.items()}
        reasons |= dict.fromkeys(sides.unaccounted_outputs(), UNACCOUNTED)
        return {
            path: NotFetched(entry, reasons.get(path, NOT_YET), sides.ours.job(path))
            for path in sorted(sides.changed_there)
            if (entry := sides.there[path]).kind != FOLDER
        }
