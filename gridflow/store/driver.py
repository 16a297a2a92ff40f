"""This process's part of the state folder: its journal, its inbox, and the counter that shows it to be alive."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from gridflow import process
from gridflow.errors import Replaced
from gridflow.store.disks import is_on_network
from gridflow.store.files import file_status, fresh_listing, read_link, remove_file, replace_file
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, Journal
from gridflow.store.liveness import (
    ALIVE,
    BEATS_PER_TIMEOUT,
    DEAD,
    describe_process,
    give_verdict,
    start_of,
    verdict_on,
)

# Unlike the monotonic clock, this one goes on while a laptop sleeps.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
# A process's start is rounded down by this much, which is less than Python takes to begin.
_TICK = 0.012


class Driver:
    """A driver is open, and others look at its journal, while it has records that are not closed, or is held."""

    def __init__(self, folder: StateFolder, family: str = process.FAMILY) -> None:
        self.folder = folder
        self.family = family
        self.name = f"{family}-{os.getpid()}-{os.urandom(3).hex()}"
        self.home = folder.home(self.name)
        self.journal = Journal(f"{self.home}/journal.jsonl")
        self.open_refs: set[str] = set()
        self._detached_refs: set[str] = set()
        self.is_replaced = False
        self._marker = f"{folder.open}/{self.name}"
        self._holds = 0
        self._beats = 0
        self._last_beat: float | None = None
        """`None` while it is not open."""
        self._is_beating = False
        self._lock = threading.RLock()
        folder.create()
        try:
            for part in ("inbox", "work", "logs", "taken"):
                os.makedirs(f"{self.home}/{part}")
            replace_file(f"{self.home}/driver.json", describe_process(os.getpid(), folder.settings.driver_timeout))
        except OSError as error:
            raise folder.unwritable(error) from None
        self.is_on_network = is_on_network(self.home)
        self._made = time.clock_gettime(_CLOCK)
        self._program_start: float | None = None

    def program_start(self) -> float:
        """When the program began, by the clock that stamps files."""
        if self._program_start is None:
            began, made = start_of(process.FIRST_PID) or start_of(os.getpid()), file_status(f"{self.home}/driver.json")
            self._program_start = made.st_mtime - (self._made - began) + _TICK if made and began else math.inf
        return self._program_start

    def confirm(self) -> None:
        """Raises `Replaced` if another driver has taken this one for dead. Call it before changing a file."""
        if self._has_been_silent():
            with self._lock:
                while self._has_been_silent() and self._try_to_beat():
                    pass
        if self.is_replaced:
            raise Replaced(
                f"this run was stopped for so long that another run in {self.folder.path} took over its work: "
                "it changes nothing more, so start it again if you still need it"
            )

    def open(self, records: Sequence[AttemptRecord], superseded: Sequence[str] = ()) -> None:
        """Add records of one submission. The caller flushes, and closes them even if this raises."""
        with self._lock:
            self.open_refs.update(record.ref for record in records)
            self.journal.intend(records)
            self.close(superseded)
            self._show_life()

    def close(self, refs: Collection[str]) -> None:
        """Does not block. The caller flushes."""
        if closing := [ref for ref in refs if ref in self.open_refs]:
            self.journal.close(closing)
            self.open_refs.difference_update(closing)

    def detach(self, keys: Mapping[str, str]) -> None:
        """Mark attempts, by ref, as those of detached jobs; an empty key takes that back. Does not block."""
        self.journal.detach(keys)
        self._detached_refs.difference_update(keys)
        self._detached_refs.update(filter(keys.get, keys))

    def close_all(self) -> None:
        """A detached job's attempt is left for its next driver."""
        self.close(list(self.open_refs - self._detached_refs))

    def hold(self, times: int = 1) -> None:
        """Stay open, though no job is in flight, until `let_go` has been called as often."""
        with self._lock:
            self._show_life()
            self._holds += times

    def let_go(self) -> None:
        with self._lock:
            self._holds -= 1

    def flush(self, *, durably: bool = False) -> None:
        self.confirm()
        self.journal.flush(durably=durably)
        if not self.open_refs and self._last_beat is not None:
            with self._lock:
                if not self.open_refs and not self._holds:
                    self._last_beat = None
                    remove_file(self._marker)

    def retire(self) -> None:
        """Leave nothing to be adopted."""
        self.close_all()
        with contextlib.suppress(OSError):
            self.flush()
        if not (self.is_replaced or self._holds):
            remove_file(self._marker)

    def adopt(self, owner: str, records: Sequence[AttemptRecord]) -> list[AttemptRecord]:
        """Take over records of one submission from a dead driver; returns those that no other driver took first.

        The copy is written first and counts only once the link names this driver, so a death in between loses nothing.
        """
        for record in records:
            record.taken_from = owner
        won: list[AttemptRecord] = []
        self._detached_refs.update(record.ref for record in records if record.detached)
        self.open(records)
        self.journal.submitted(records[0].submission, records)
        for record in records:
            if record.state.is_final:
                self.journal.update(record)
        self.flush(durably=True)
        for record in records:
            link = f"{self.folder.home(owner)}/taken/{record.ref}"
            try:
                os.symlink(self.name, link)
            except (FileExistsError, FileNotFoundError):
                # NFS can report a link that it has just made as one that existed.
                if read_link(link) != self.name:
                    self.close([record.ref])
                    continue
            won.append(record)
        return won

    def _show_life(self) -> None:
        if self._last_beat is None:
            self._beat()
        if not self._is_beating and not process.is_short_of_threads:
            self._is_beating = process.start_thread(self._keep_beating)

    def _has_been_silent(self) -> bool:
        last = self._last_beat
        is_long = last is not None and time.clock_gettime(_CLOCK) - last > self.folder.settings.driver_timeout / 2
        return is_long and not self.is_replaced

    def _try_to_beat(self) -> bool:
        with contextlib.suppress(OSError):
            # The first release gave no verdict before it took a job.
            if self._has_been_silent() and (verdict_on(self.home, str(self._beats)) == DEAD or taken_refs(self.home)):
                self.is_replaced = True
            else:
                self._beat()
            return True
        return False

    def _beat(self) -> None:
        began = time.clock_gettime(_CLOCK)
        marker = os.open(self._marker, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(marker, b"%d\n" % (self._beats + 1))
        finally:
            os.close(marker)
        # The verdict comes after the beat: were this driver to die in between, its last beat could never be judged.
        if self._has_been_silent() and give_verdict(self.home, str(self._beats), ALIVE) == DEAD:
            self.is_replaced = True
        self._beats, self._last_beat = self._beats + 1, began

    def _keep_beating(self) -> None:
        while True:
            time.sleep(self.folder.settings.driver_timeout / BEATS_PER_TIMEOUT)
            with self._lock:
                is_over = self._last_beat is None or self.is_replaced or not os.access(self.home, os.F_OK)
                # Without this thread `confirm` still beats, though less often.
                if is_over or process.is_short_of_threads:
                    self._is_beating = False
                    return
                self._try_to_beat()


def taken_refs(home: str) -> set[str]:
    return set(fresh_listing(f"{home}/taken"))


def owned(folder: StateFolder, driver: str, records: Iterable[AttemptRecord]) -> list[AttemptRecord]:
    """Those records of a driver's journal that are its own: an adopted one stands in two journals."""
    taken = taken_refs(folder.home(driver))
    return [record for record in records if record.ref not in taken and _was_won(folder, driver, record)]


def owner_of(folder: StateFolder, origin: str, ref: str) -> str:
    """The driver that now answers for an attempt which `origin` submitted."""
    while heir := read_link(f"{folder.home(origin)}/taken/{ref}"):
        origin = heir
    return origin


def _was_won(folder: StateFolder, driver: str, record: AttemptRecord) -> bool:
    if record.taken_from is None:
        return True
    if heir := read_link(f"{folder.home(record.taken_from)}/taken/{record.ref}"):
        return heir == driver
    # The origin has been pruned, or this is a copy of the folder that was made without links.
    return not file_status(f"{folder.open}/{record.taken_from}")
