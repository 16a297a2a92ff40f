"""Marks on files that may be half-written.

`DRIVER.TOKEN` lists the files that a submission is to write, for as long as it is in flight. `DRIVER.TOKEN.N` is a
seal: it holds the stamps of the files that an attempt left without completing, and is void for a file that changes.
`DRIVER.stopping` stands from before that driver takes an orphan to stop it, until the orphan is gone and sealed.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from gridflow.model.rereading import if_readable
from gridflow.store.driver import owner_of
from gridflow.store.files import file_status, fresh_listing, read_text, remove_file, replace_file
from gridflow.store.folder import FORMAT, StateFolder
from gridflow.store.journal import AttemptRecord, Journals
from gridflow.store.submission import Submission

T = TypeVar("T")

# A statement's last write can reach the server a little after the record of its exit.
_WRITE_LAG = 60
_STOPPING = ".stopping"


class Mark(NamedTuple):
    path: str
    origin: str
    ref: str
    stamp: tuple[int, ...] | None
    """`None` unless it is sealed."""

    @property
    def is_half_written(self) -> bool:
        return self.stamp is not None and tuple(stamp_of(self.path)) in (self.stamp, (self.stamp[0], 0))


class ByPath(Generic[T]):
    """Finds things by a path, by a folder that holds it, or by a path inside it."""

    def __init__(self) -> None:
        self._at: dict[str, list[T]] = {}
        self._below: dict[str, list[T]] = {}

    def __bool__(self) -> bool:
        return bool(self._at)

    def add(self, path: str, thing: T) -> None:
        self._at.setdefault(path, []).append(thing)
        for folder in _folders_above(path):
            self._below.setdefault(folder, []).append(thing)

    def find(self, paths: Iterable[str], directory: str) -> Iterator[T]:
        """The working `directory` holds nearly everything, so it and the folders above it stand for nothing."""
        for path in paths:
            for place in (path, *_folders_above(path)):
                if not f"{directory}/".startswith(f"{place}/"):
                    yield from self._at.get(place, ())
            if not f"{directory}/".startswith(f"{path.rstrip('/')}/"):
                yield from self._below.get(path, ())


class Marks:
    """A folder's marks. Those of `family` are left out, as a program knows what became of its own statements."""

    def __init__(self, folder: StateFolder, family: str) -> None:
        self._folder = folder
        self._family = f"{family}-"
        self._by_name: dict[str, list[Mark]] = {}
        self._journals = Journals(folder)
        self.by_path: ByPath[Mark] = ByPath()
        self.stopping: set[str] = set()
        """The drivers that are stopping orphans, those of `family` too."""

    def look(self, dead: Collection[str] = ()) -> None:
        listing = fresh_listing(self._folder.unfinished)
        self.stopping = {name.removesuffix(_STOPPING) for name in listing if name.endswith(_STOPPING)}
        names = {
            name
            for name in listing
            if not name.endswith((".draft", _STOPPING))
            and (not name.startswith(self._family) or name.partition(".")[0] in dead)
        }
        if names != self._by_name.keys():
            known = self._by_name
            self._by_name = {name: known[name] if name in known else self._read(name, names) for name in names}
            self.by_path = ByPath()
            for mark in self:
                self.by_path.add(mark.path, mark)

    def __iter__(self) -> Iterator[Mark]:
        return (mark for marks in self._by_name.values() for mark in marks)

    def is_sealed(self, mark: Mark) -> bool:
        return f"{mark.origin}.{mark.ref}" in self._by_name

    def writer(self, mark: Mark) -> tuple[str, AttemptRecord | None]:
        """The attempt as it now stands, and the driver that answers for it."""
        owner = owner_of(self._folder, mark.origin, mark.ref)
        return owner, self._journals.read(owner).get(mark.ref)

    def _read(self, name: str, names: set[str]) -> list[Mark]:
        path, (origin, token, *_) = f"{self._folder.unfinished}/{name}", f"{name}.".split(".")
        try:
            files = json.loads(read_text(path) or "")["files"]
        except (ValueError, KeyError):
            return []
        marks = [Mark(file, origin, f"{token}.{position}", stamp and tuple(stamp)) for file, position, stamp in files]
        # While its submission is listed, even a void seal keeps the files from being sealed again.
        if f"{origin}.{token}" not in names and not any(mark.is_half_written for mark in marks):
            remove_file(path)
        return marks


def stamp_of(path: str) -> list[int]:
    """Empty for what is missing, or is no file or folder."""
    found = if_readable(os.stat, path)
    is_stored = found and (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode))
    return [found.st_size, found.st_mtime_ns] if found and is_stored else []


def stamps_before(paths: Iterable[str]) -> dict[str, list[int] | None]:
    """A folder's own stamp does not show that the files in it are being rewritten."""
    return {path: None if (stamp := stamp_of(path)) and os.path.isdir(path) else stamp for path in paths}


def announce(folder: StateFolder, records: Sequence[AttemptRecord]) -> None:
    """For records of one submission."""
    if files := [(path, record.position, None) for record in records for path in record.writes]:
        replace_file(announcement(folder, records[0].submission), json.dumps({"format": FORMAT, "files": files}))


def announcement(folder: StateFolder, submission: Submission) -> str:
    return f"{folder.unfinished}/{os.path.basename(submission.home)}.{submission.token}"


def stopping_path(folder: StateFolder, driver: str) -> str:
    return f"{folder.unfinished}/{driver}{_STOPPING}"


def seal_path(folder: StateFolder, record: AttemptRecord) -> str:
    return f"{announcement(folder, record.submission)}.{record.position}"


def seal(folder: StateFolder, record: AttemptRecord, *, was_seen: bool = False) -> None:
    """For an attempt that is over without having completed. `was_seen`: its caller is told of it."""
    if not record.writes or file_status(seal_path(folder, record)):
        return
    latest = (exit_time(record) or float("inf")) + _WRITE_LAG
    stamps = {path: stamp_of(path) for path in record.writes}
    before = record.writes | dict.fromkeys(begun_for(record))
    left = {path: now for path, now in stamps.items() if now and now != before[path] and now[1] / 1e9 <= latest}
    files = [(path, record.position, stamp) for path, stamp in left.items()]
    replace_file(seal_path(folder, record), json.dumps({"format": FORMAT, "files": files, "by": _author(record)}))
    if "ruffus" in sys.modules and not was_seen:
        # Ruffus may judge by file times before gridflow is first used. It runs a job again whose output is so old.
        for path in left:
            with contextlib.suppress(OSError):
                os.utime(path, (0, 0))


def begun_for(record: AttemptRecord) -> list[str]:
    """The declared outputs that its program has begun, as with a header. Even untouched, they are not whole."""
    prepared = record.inputs.get("prepared", ()) if record.submission.script is not None else ()
    return [path for path in record.real_outputs() if path in prepared] if prepared else []


def unseal(folder: StateFolder, record: AttemptRecord) -> None:
    """For a statement that has gone on from what its earlier attempts left, and has completed."""
    for name in fresh_listing(folder.unfinished):
        with contextlib.suppress(ValueError):
            path = f"{folder.unfinished}/{name}"
            if name.rpartition(".")[2].isdecimal() and json.loads(read_text(path) or "").get("by") == _author(record):
                remove_file(path)


def _author(record: AttemptRecord) -> str:
    """The digests of the command and its variables."""
    return record.key.rpartition(".")[0]


def exit_time(record: AttemptRecord) -> float | None:
    """When the attempt recorded its exit, by the clock that also stamps its files."""
    submission = record.submission
    claim = submission.claim(record.position)
    if claim and claim.exit and claim.exit.stamp:
        return claim.exit.stamp
    status = file_status(submission.claim_path(record.position)) if claim and claim.exit else None
    return status.st_mtime if status else record.usage.end_time


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
