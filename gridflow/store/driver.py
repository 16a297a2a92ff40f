"""This process's part of the state folder: its journal, its inbox, and the counter that shows it to be alive."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Sequence

from gridflow.process import FAMILY, start_thread
from gridflow.store.files import fresh_listing, remove_file, replace_file
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, Journal
from gridflow.store.liveness import BEATS_PER_TIMEOUT, describe_this_process


class Driver:
    """A driver is open, and others look at its journal, while it has entries that are not closed."""

    def __init__(self, folder: StateFolder, family: str = FAMILY) -> None:
        self.folder = folder
        self.family = family
        self.name = f"{family}-{os.getpid()}-{os.urandom(3).hex()}"
        self.home = folder.home(self.name)
        self.journal = Journal(f"{self.home}/journal.jsonl")
        self._marker = f"{folder.open}/{self.name}"
        self._open_entries = 0
        self._beats = 0
        self._is_beating = False
        self._lock = threading.RLock()
        folder.create()
        try:
            for part in ("inbox", "work", "logs", "taken"):
                os.makedirs(f"{self.home}/{part}")
            replace_file(f"{self.home}/driver.json", describe_this_process(folder.settings.driver_timeout))
        except OSError as error:
            raise folder.unwritable(error) from None

    def others(self) -> list[str]:
        return [name for name in fresh_listing(self.folder.open) if name != self.name]

    def open(self, entries: Sequence[AttemptRecord], superseded: Sequence[str] = ()) -> None:
        """Add entries of one submission. The caller flushes the journal, and closes them even if this raises."""
        with self._lock:
            self._open_entries += len(entries) - len(superseded)
            self.journal.intend(entries)
            if superseded:
                self.journal.close(superseded)
            if not os.path.exists(self._marker):
                self._beat()
            if not self._is_beating:
                self._is_beating = start_thread(self._keep_beating)

    def close(self, refs: Sequence[str]) -> None:
        """The caller flushes the journal."""
        with self._lock:
            self._open_entries -= len(refs)
            self.journal.close(refs)
            if not self._open_entries:
                remove_file(self._marker)

    def retire(self) -> None:
        """Leave nothing to be adopted."""
        with self._lock:
            self._open_entries = 0
            remove_file(self._marker)

    def adopt(self, owner: str, entries: Sequence[AttemptRecord]) -> list[AttemptRecord]:
        """Take over entries of one submission from a dead driver; returns those that no other driver took first.

        The copy is written first and counts only once the link names this driver, so a death in between loses nothing.
        """
        for entry in entries:
            entry.taken_from = owner
        self.open(entries)
        self.journal.submitted(entries[0].submission, entries)
        for entry in entries:
            if entry.state.is_final:
                self.journal.update(entry)
        self.journal.flush(durably=True)
        won, lost = [], []
        for entry in entries:
            try:
                os.symlink(self.name, f"{self.folder.home(owner)}/taken/{entry.ref}")
                won.append(entry)
            except (FileExistsError, FileNotFoundError):
                lost.append(entry.ref)
        if lost:
            self.close(lost)
        return won

    def _beat(self) -> None:
        self._beats += 1
        marker = os.open(self._marker, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(marker, b"%d\n" % self._beats)
        finally:
            os.close(marker)

    def _keep_beating(self) -> None:
        while True:
            time.sleep(self.folder.settings.driver_timeout / BEATS_PER_TIMEOUT)
            with self._lock:
                if not self._open_entries or not os.path.isdir(self.home):
                    self._is_beating = False
                    return
                with contextlib.suppress(OSError):
                    self._beat()


def taken_refs(home: str) -> set[str]:
    return set(fresh_listing(f"{home}/taken"))


def owned(folder: StateFolder, driver: str, entries: Iterable[AttemptRecord]) -> list[AttemptRecord]:
    """Those entries of a driver's journal that are its own: an adopted one stands in two journals."""
    taken = taken_refs(folder.home(driver))
    return [entry for entry in entries if entry.ref not in taken and _was_won(folder, driver, entry)]


def _was_won(folder: StateFolder, driver: str, entry: AttemptRecord) -> bool:
    if entry.taken_from is None:
        return True
    origin = folder.home(entry.taken_from)
    try:
        return os.readlink(f"{origin}/taken/{entry.ref}") == driver
    except FileNotFoundError:
        # The origin has been pruned, or this is a copy of the folder that was made without links.
        return not os.path.exists(f"{folder.open}/{entry.taken_from}")
