"""One look at both copies of a run's folder, and what has changed in each since they last agreed."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from gridflow.remote.entries import FILE, FOLDER, SECOND, Entry, digest_of, walk
from gridflow.remote.ledger import UNACCOUNTED, Ledger, Synced
from gridflow.remote.outputs import Outputs
from gridflow.remote.paths import CHECKPOINT, STATE, folders_above
from gridflow.remote.transfer import RemoteFolder
from gridflow.workflow.run.leftovers import KEPT_SUFFIX

_NAMES_SHOWN = 5


class ThisSide:
    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self.folder, self.ledger, self.synced = folder, ledger, ledger.synced
        self.here = dict(walk(folder))
        self._digests: dict[tuple[str, Entry], str] = {}

    def digest_here(self, path: str) -> str:
        if (key := (path, self.here[path])) not in self._digests:
            self._digests[key] = digest_of(self.folder / path)
        return self._digests[key]

    def is_as_synced(self, path: str) -> bool:
        """Whether the path is here with the bytes and the time that it had."""
        entry, synced = self.here.get(path), self.synced.get(path)
        if entry and synced and entry != synced.here and entry.looks_like(synced.here):
            # A new ctime alone may be an edit, or only a chmod, a hard link or a copy of the whole folder.
            if synced.here.changed and not (synced.digest and synced.digest == self.digest_here(path)):
                return False
            synced = self.synced[path] = synced._replace(here=entry)
        return synced is not None and entry == synced.here

    def is_edited(self, path: str) -> bool:
        """Whether what is here is new or has other bytes. Touching an old result does not make it a person's."""
        if path not in self.here or self.is_as_synced(path):
            return False
        entry, synced = self.here[path], self.synced.get(path)
        if not synced or entry.kind != FILE or entry.size != synced.here.size:
            return True
        return synced.digest != self.digest_here(path)

    @cached_property
    def ours(self) -> Outputs:
        """By the checkpoint here."""
        return Outputs(self.folder / STATE, self.folder)


class Sides(ThisSide):
    def __init__(self, folder: Path, ledger: Ledger, remote: RemoteFolder, attempt: int = 0) -> None:
        self.remote = remote
        self.origin, self.there, self.purged = remote.listing(attempt)
        super().__init__(folder, ledger)
        for path, entry in self.there.items():
            if path not in self.synced and entry.kind != FILE and entry == self.here.get(path):
                self.synced[path] = Synced(entry, entry)
        self.changed_there = {
            path
            for path, entry in self.there.items()
            if path not in ledger.sending and (path not in self.synced or entry != self.synced[path].there)
        }
        self._forgive_new_ctimes()

    def has_current_checkpoint_there(self) -> bool:
        """If not, the checkpoint here knows nothing of the outputs there, and would take them for edits."""
        if CHECKPOINT not in self.here or CHECKPOINT in self.changed_there:
            return True
        return CHECKPOINT in self.there and CHECKPOINT not in self.ledger.sending and not self.is_edited(CHECKPOINT)

    def unaccounted_outputs(self) -> set[str]:
        """The changed outputs there that no checkpoint which is to stay accounts for."""
        if self.has_current_checkpoint_there():
            return set()
        outputs = {path for path in self.changed_there if self.ours.of(path)}
        awaited = {path for path in outputs if self._is_awaited(path)}
        return outputs - awaited - {folder for path in awaited for folder in folders_above(path)}

    def rewritten_unseen(self, was_made_again: Callable[[str], bool]) -> set[str]:
        """Lustre's times are whole seconds, so there only the bytes show a file that was made twice in one."""
        blurred = [
            path
            for path, entry in self.there.items()
            if entry.kind == FILE and path in self.synced and path not in self.changed_there
            if (entry.changed % SECOND == 0 or not self.synced[path].digest) and was_made_again(path)
        ]
        return set(blurred) - self._same_bytes(blurred)

    def kept_name(self, path: str, root: str) -> str:
        """A free name for a file that is moved aside, outside the output `root` that it is or lies in."""
        for number in itertools.count(1):
            folder = f"{root}{KEPT_SUFFIX}{number if number > 1 else ''}"
            name = folder + path.removeprefix(root)
            is_usable = all(side.get(folder, Entry(FOLDER)).kind == FOLDER for side in (self.here, self.there))
            if is_usable and name not in self.there and not os.path.lexists(self.folder / name):
                break
        return name

    def _is_awaited(self, path: str) -> bool:
        left = self.ledger.not_fetched.get(path)
        if left is None or left.reason == UNACCOUNTED:
            return False
        return left.there[:3] == self.there[path][:3] and left.job == self.ours.job(path)

    def _forgive_new_ctimes(self) -> None:
        """A rule that only links to its input, or changes its mode, has not changed it."""
        doubtful, same = [], set()
        for path in self.changed_there & self.synced.keys():
            entry, before = self.there[path], self.synced[path].there
            if before.kind == FILE and not before.changed:
                if entry._replace(modified=entry.modified - entry.modified % SECOND).looks_like(before):
                    same.add(path)
            elif entry.looks_like(before):
                doubtful.append(path)
        for path in same | self._same_bytes(doubtful):
            self.changed_there.remove(path)
            self.synced[path] = self.synced[path]._replace(there=self.there[path])

    def _same_bytes(self, paths: list[str]) -> set[str]:
        for path in paths:
            if not self.synced[path].digest and self.is_as_synced(path):
                self.synced[path] = self.synced[path]._replace(digest=self.digest_here(path))
        digests = self.remote.digests(paths)
        return {path for path in paths if digests.get(path) == self.synced[path].digest}


def note(reason: str, paths: Iterable[str]) -> list[str]:
    names = sorted(paths)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return [f"{reason}: {', '.join(map(repr, names[:_NAMES_SHOWN]))}{more}."] if names else []
