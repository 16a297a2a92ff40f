"""Brings the cluster's changes here.

A run takes an output that differs from its checkpoint for a person's edit, and builds on it. So all that is fetched
waits in a folder of its own until the last byte is here. Then old outputs go, the checkpoint is replaced, and new ones
take their places, in that order: at no moment does an output lie beside a checkpoint of another time.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gridflow.remote.entries import FILE, FOLDER, LINK, Entry, digest_of, entry_at, walk
from gridflow.remote.ledger import LEADS_OUT, NO_ROOM, UNACCOUNTED, NotFetched, Synced
from gridflow.remote.outputs import Output, Outputs
from gridflow.remote.paths import (
    CHECKPOINT,
    CONFLICT_SUFFIX,
    LAUNCH,
    NOT_SENT,
    STATE,
    OutsideFolder,
    folders_above,
    is_state,
    link_inside,
    plain,
    replacing,
    writable,
)
from gridflow.remote.sides import Sides, note
from gridflow.workflow.run.checkpoint import FILE_NAME
from gridflow.workflow.run.leftovers import KEPT_SUFFIX

SPARE_BYTES = 256 << 20
_OF_OPEN_JOBS = re.compile(rf"{re.escape(STATE)}/(unfinished|drivers/[^/]+/(work|inbox))/")


@dataclass
class Pulled:
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """Outputs that a run here would have left. A link out of the folder is none: it means nothing on this machine."""
    may_fit_now: bool = False


class Pull:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._there, self._synced = sides, sides.there, sides.synced
        self._incoming = sides.folder / LAUNCH / "incoming"
        self._ours = self._theirs = sides.ours
        self._has_run_here = False
        self._spent: set[str] = set()
        self._digests: dict[str, str] = {}
        """Of the files that wait in `_incoming`."""
        self._targets: dict[str, str] = {}
        self._left: dict[str, str] = {}
        self._kept_copies: set[str] = set()
        self._conflicts: set[str] = set()
        self._stayed: list[str] = []
        self._set_aside: list[str] = []
        self._has_made_room = False

    def run(self) -> Pulled:
        sides = self._sides
        self._incoming.mkdir(parents=True, exist_ok=True)
        unaccounted = sides.unaccounted_outputs()
        wanted = sides.changed_there - unaccounted
        if CHECKPOINT in wanted and self._there[CHECKPOINT].kind == FILE:
            self._fetch_checkpoint()
            wanted |= sides.rewritten_unseen(self._was_given_up)
            wanted |= {path for path in self._there if self._ran_here(path) and not sides.is_as_synced(path)}
        self._fetch(wanted)
        # A fetch can take hours, and people go on editing.
        sides.here = dict(walk(sides.folder))
        self._clear(wanted)
        for path in sorted(wanted - self._left.keys(), key=lambda path: (not is_state(path), path)):
            try:
                self._place(path)
            except (OutsideFolder, FileExistsError, NotADirectoryError, IsADirectoryError):
                self._left[path] = LEADS_OUT
        shutil.rmtree(self._incoming)
        if self._theirs is not self._ours:
            sides.ledger.jobs = self._theirs.jobs()
        sides.ledger.not_fetched = {
            path: NotFetched(self._there[path], reason, self._theirs.job(path))
            for path, reason in sorted((self._left | dict.fromkeys(unaccounted, UNACCOUNTED)).items())
            if self._there[path].kind != FOLDER
        }
        return self._account([path for path in unaccounted if self._there[path].kind != FOLDER])

    def _fetch_checkpoint(self) -> None:
        sides = self._sides
        self._digests = sides.remote.fetch(self._there, {CHECKPOINT: self._incoming / FILE_NAME})
        if not self._digests:
            raise OSError(errno.ENOSPC, f"The disk of {sides.folder} has no room for the run's checkpoint")
        self._theirs = Outputs(self._incoming, sides.folder)
        self._has_run_here = sides.is_edited(CHECKPOINT)
        self._spent = self._theirs.spent_chunks(self._ours, self._there.keys() | sides.purged)

    def _fetch(self, wanted: set[str]) -> None:
        files = []
        for path in wanted - self._digests.keys():
            try:
                self._check(path, wanted)
                if self._there[path].kind == FILE:
                    files.append(path)
            except OutsideFolder:
                self._left[path] = LEADS_OUT
        # What a fetch that was cut short has brought is not fetched twice, and what it no longer needs takes no room.
        places = {path: self._waiting_place(path) for path in files}
        for place in set(self._incoming.iterdir()) - {*places.values(), self._incoming / FILE_NAME}:
            place.unlink()
        self._digests |= {path: digest_of(place) for path, place in places.items() if place.exists()}
        room = shutil.disk_usage(self._sides.folder).free - SPARE_BYTES
        fitting = {}
        for path in sorted(places.keys() - self._digests.keys(), key=lambda path: (self._there[path].size, path)):
            room -= self._there[path].size
            if room >= 0:
                fitting[path] = places[path]
        self._digests |= self._sides.remote.fetch(self._there, fitting)
        self._left |= dict.fromkeys(places.keys() - self._digests.keys(), NO_ROOM)
        self._kept_copies = {what for path, what in (self._digests | self._targets).items() if KEPT_SUFFIX in path}

    def _check(self, path: str, wanted: set[str]) -> None:
        if plain(path) != path or path.split("/")[0] in NOT_SENT:
            raise OutsideFolder(path)
        for folder in folders_above(path):
            if folder not in wanted and self._sides.here.get(folder, Entry(FOLDER)).kind != FOLDER:
                raise OutsideFolder(path)
        if self._there[path].kind == LINK:
            self._targets[path] = link_inside(path, self._there[path].target, self._sides.origin)

    def _waiting_place(self, path: str) -> Path:
        name = (
            FILE_NAME if path == CHECKPOINT else hashlib.sha256(ascii((path, self._there[path])).encode()).hexdigest()
        )
        return self._incoming / name

    def _clear(self, wanted: set[str]) -> None:
        """Take away what the cluster has replaced or given up. Files come before the folders that hold them."""
        here, emptied = self._sides.here, set[str]()
        for path in sorted(here, reverse=True):
            if path in wanted:
                self._make_way(path)
            elif path in self._there or path in self._sides.ledger.conflict_copies:
                continue
            elif is_state(path):
                self._follow_state(path)
            elif here[path].kind == FOLDER:
                if path in emptied or (path in self._synced and self._was_given_up(path)):
                    with suppress(OSError):
                        (self._sides.folder / path).rmdir()
                        self._forget(path)
            elif self._was_given_up(path):
                if not self._sides.is_edited(path) or self._ran_here(path):
                    self._retire(path, is_precious=self._may_be_purged(path))
                elif self._synced.pop(path, None):
                    self._stayed.append(path)
            if path not in here:
                emptied.update(folders_above(path))
        for path in [path for path in self._synced if path not in here and path not in self._there]:
            del self._synced[path]

    def _make_way(self, path: str) -> None:
        sides = self._sides
        old, new = sides.here[path], self._there[path]
        is_left = path in self._left
        if old.kind == new.kind == FOLDER or path == STATE:
            return
        if is_state(path) and (is_left or old.kind == new.kind == FILE):
            return
        if old.kind == FOLDER:
            if not is_left or self._output(path):
                self._retire(path, is_precious=any((sides.folder / path).iterdir()))
        elif sides.is_edited(path) and not self._ran_here(path) and not is_state(path):
            if is_left or self._is_same(path):
                return
            if old.kind == new.kind == FILE:
                self._conflicts.add(path)
            else:
                self._retire(path)
        elif self._output(path) or (not is_left and (old.kind, new.kind) != (FILE, FILE)):
            self._retire(path)

    def _retire(self, path: str, is_precious: bool = False) -> None:
        """Remove a path, or move it aside if no run could make it again."""
        sides = self._sides
        place, entry = sides.folder / path, sides.here[path]
        if entry.kind != FOLDER and not is_state(path) and (sides.is_edited(path) or self._synced[path].by_hand):
            # The run on the cluster moves a person's file aside too, and one such copy is enough.
            content = entry.target or sides.digest_here(path)
            is_precious = content not in self._kept_copies and not self._is_same(path)
        if is_precious:
            output = self._output(path)
            self._set_aside.append(kept := sides.kept_name(path, output.root if output else path))
            place.rename(writable(sides.folder, kept))
        elif entry.kind == FOLDER:
            place.rmdir()
        else:
            place.unlink()
            self._has_made_room = True
        self._forget(path)

    def _follow_state(self, path: str) -> None:
        """Logs and journals stay whatever the cluster has lost. What stood for an open job goes with that job."""
        if CHECKPOINT in self._there and path in self._synced:
            del self._synced[path]
            if _OF_OPEN_JOBS.match(path):
                with suppress(OSError):
                    (os.rmdir if self._sides.here[path].kind == FOLDER else os.unlink)(self._sides.folder / path)

    def _forget(self, path: str) -> None:
        del self._sides.here[path]
        self._synced.pop(path, None)

    def _place(self, path: str) -> None:
        sides, entry = self._sides, self._there[path]
        place = writable(sides.folder, path)
        if entry.kind == FOLDER:
            place.mkdir(0o700 if path == STATE else 0o777, exist_ok=True)
        elif entry.kind == LINK:
            if path not in sides.here:
                place.symlink_to(self._targets[path])
        elif path in self._conflicts:
            self._place_conflict_copy(path)
            return
        else:
            _move(self._waiting_place(path), place)
        self._synced[path] = Synced(entry_at(place) or entry, entry, self._digests.get(path, ""))

    def _place_conflict_copy(self, path: str) -> None:
        sides, copy = self._sides, path + CONFLICT_SUFFIX
        place = writable(sides.folder, copy)
        if copy in sides.here:
            # A person may have been merging the two versions in it.
            self._retire(copy, is_precious=True)
        sides.ledger.conflict_copies.add(copy)
        _move(self._waiting_place(path), place)
        # No file has this entry, so the edit stays one until it has been sent.
        self._synced[path] = Synced(Entry(FILE, -1), self._there[path], self._digests[path])

    def _is_same(self, path: str) -> bool:
        """Whether what has arrived is what is here already."""
        entry = self._sides.here[path]
        if entry.kind == LINK:
            return entry.target == self._targets.get(path)
        is_same_size = path in self._digests and entry.size == self._there[path].size
        return is_same_size and self._digests[path] == self._sides.digest_here(path)

    def _output(self, path: str) -> Output | None:
        """A rule that was changed may no longer declare what it once made."""
        return self._theirs.of(path) or self._ours.of(path)

    def _was_given_up(self, path: str) -> bool:
        """Whether the path lies under an output of an instance that ran again."""
        if self._theirs is self._ours or not (output := self._output(path)):
            return False
        if self._theirs.has_removed(path) and path not in self._there:
            return True
        return any(name in self._spent or self._theirs.has_run_since(self._ours, name) for name in output.instances)

    def _ran_here(self, path: str) -> bool:
        """After runs on both sides at once the cluster's checkpoint stays, and knows nothing of what was made here."""
        return self._has_run_here and self._was_given_up(path)

    def _may_be_purged(self, path: str) -> bool:
        """Whether it may not be the run that took the file from the cluster."""
        if self._theirs.has_removed(path):
            return False
        last = self._output(path)
        if path in self._sides.purged or not (last and any(map(self._theirs.knows, last.instances))):
            return True
        output = self._theirs.of(path)
        if not output or output.root in self._there or not self._theirs.names(output.root):
            return False
        return any(self._theirs.is_completed(name) and name not in self._spent for name in output.instances)

    def _account(self, unaccounted: list[str]) -> Pulled:
        sides = self._sides
        no_room = [path for path, reason in self._left.items() if reason == NO_ROOM]
        lost = [path for path in sides.purged if path not in sides.here and self._output(path)]
        lost = [path for path in lost if not self._theirs.has_removed(path)]
        notes = [
            *note(
                "Not fetched, since they lead out of the run's folder or clash with a file here",
                self._left.keys() - no_room,
            ),
            *note("Not fetched, since the disk here has no room for them", no_room),
            *note("Not fetched, since no checkpoint accounts for them", unaccounted),
            *note("Made by the run, but gone from the cluster before they were fetched", lost),
            *note("Changed on both sides, so the cluster's version is saved as NAME.remote", self._conflicts),
            *note("Kept because they were changed here, though the run no longer makes them", self._stayed),
            *note("Moved aside here, since they are not what the run left", self._set_aside),
        ]
        missing = [*filter(self._output, no_room), *unaccounted, *lost]
        return Pulled(notes, sorted(missing), bool(no_room) and self._has_made_room)


def _move(source: Path, place: Path) -> None:
    try:
        source.replace(place)
    except OSError as error:
        # A part of the run's folder may be another disk.
        if error.errno != errno.EXDEV:
            raise
        with replacing(place) as file:
            shutil.copy2(source, file.name)
