"""What gridflow knows of each file: whether it is still the same, and who made it."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import random
import stat
from collections import deque
from collections.abc import Container, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from gridflow.model.rereading import if_readable

LARGEST_HASHED = 64 * 2**20
"""In bytes, for all the files of one declared path together."""
FOLDER, SPECIAL = -1, -2
"""In the place of a size."""
CLOCK_SLACK = 2.0
"""In seconds, how far a file's time may be from a job's."""

# Handing a smaller file to another thread costs more than reading it.
_READ_AT_ONCE = 2**16
_SECOND = 10**9
_versions = random.SystemRandom()


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int
    version: int
    """Stands for the content, so it stays when the file is only touched, copied or made again with the same bytes."""
    digest: str | None = None
    """Its SHA-256; or its MD5, after `md5:`."""
    owner: str | None = None
    """The instance that made the file, or whose output a person supplied."""
    script: str | None = None
    """The owner's rule file."""
    made: int | str | None = None
    """The version that the owner's job left; of a link, where it leads."""


class Span(NamedTuple):
    """When a job ran."""

    start: float
    end: float

    def precedes(self, path: str) -> bool:
        """Whether the file was written or moved there later. A new ctime alone may come from `chmod` or a copy."""
        if not (status := if_readable(os.lstat, path)) or status.st_ctime <= self.end + CLOCK_SLACK:
            return False
        return not self.start - CLOCK_SLACK <= status.st_mtime <= self.end + CLOCK_SLACK


class Stamps:
    def __init__(self, directory: str, known: dict[str, Stamp]) -> None:
        self.known = known
        """By `path_key`. A missing file keeps its stamp, since it may come back the same."""
        self.news: dict[str, Stamp | None] = {}
        """The changes that the checkpoint does not have yet."""
        self.retired: list[Stamp] = []
        """Those with a digest whose version has been replaced or forgotten, for the provenance log."""
        self._prefix = f"{directory}/"
        self._reader: ThreadPoolExecutor | None = None
        self._reading: deque[tuple[str, Stamp, Future[str | None]]] = deque()
        self._asked: set[tuple[str, int]] = set()

    def path(self, key: str) -> str:
        return key if key[0] == "/" else self._prefix + key

    def status(self, key: str) -> os.stat_result | None:
        try:
            return os.stat(key if key[0] == "/" else self._prefix + key)
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            return if_readable(os.stat, self.path(key))

    def look(self, key: str, may_read: bool = True) -> Stamp | None:
        """The file's stamp as it is now. Without `may_read`, one that only its bytes could clear counts as changed."""
        if (status := self.status(key)) is None:
            return None
        old = self.known.get(key)
        if old and old[:3] == (status.st_size, status.st_mtime_ns, status.st_ctime_ns):
            return old
        if not old:
            return self.put(key, Stamp(*_measures(status), _new_version()))
        size, modified, changed = _measures(status)
        new = old._replace(size=size, modified=modified, changed=changed)
        if new == old:
            return old
        if new.size != old.size or (old.digest and not may_read):
            return self.put(key, new._replace(version=_new_version(), digest=None))
        digest = self._digest(key, new, _algorithm(old)) if old.digest else None
        is_same = digest == old.digest if old.digest else is_same_time(new.modified, old.modified)
        return self.put(key, new if is_same else new._replace(version=_new_version(), digest=digest))

    def claim(self, key: str, owner: str, script: str) -> None:
        """Note a file as one that a job has just made."""
        path, old = self.path(key), self.known.get(key)
        if not (status := if_readable(os.lstat, path)):
            return
        link = self._target(key) if stat.S_ISLNK(status.st_mode) else None
        new = Stamp(*_measures((link and self.status(key)) or status), _new_version(), None, owner, script)
        # An empty file only marks that work was done, and its bytes say nothing of that work.
        if old and old.digest and old.size == new.size > 0:
            digest = self._digest(key, new, _algorithm(old))
            new = new._replace(digest=digest, version=old.version if digest == old.digest else new.version)
        elif old and old.size == new.size < 0:
            new = new._replace(version=old.version)
        self.put(key, new._replace(made=link or new.version))

    def accept(self, key: str, owner: str, script: str, keeps_made: bool = False) -> None:
        """Note a file as an output that no job can make again, such as one that a person supplied."""
        is_as_made = keeps_made and self.is_as_made(key)
        if stamp := self.look(key, may_read=False):
            self.put(key, stamp._replace(owner=owner, script=script, made=stamp.made if is_as_made else None))

    def imagine(self, key: str, owner: str, script: str) -> None:
        """Note a temporary file that had gone before gridflow came."""
        self.put(key, Stamp(0, 0, 0, _new_version(), None, owner, script))

    def is_as_made(self, key: str) -> bool:
        """Whether the file is as a job left it, so that nobody's work is lost with it."""
        if not (old := self.known.get(key)) or old.made is None:
            return False
        if isinstance(old.made, str):
            return self._target(key) == old.made
        return (
            not os.path.islink(self.path(key)) and (stamp := self.look(key)) is not None and stamp.version == old.made
        )

    def put(self, key: str, stamp: Stamp) -> Stamp:
        if (old := self.known.get(key)) and old.digest and old.version != stamp.version:
            self.retired.append(old)
        self.known[key] = self.news[key] = stamp
        return stamp

    def disown(self, key: str) -> None:
        self.put(key, self.known[key]._replace(owner=None, script=None, made=None))

    def forget(self, key: str) -> None:
        if old := self.known.pop(key, None):
            self.retired += [old] * bool(old.digest)
            self.news[key] = None

    def read_soon(self, keys: Iterable[str], checksum: str = "") -> None:
        """Take the digests of one declared path's files, the smallest first; with a `checksum`, whatever their size."""
        room, algorithm = math.inf if checksum else LARGEST_HASHED, checksum or "sha256"
        for stamp, key in sorted(((self.known[key], key) for key in keys if key in self.known), key=lambda x: x[0][0]):
            if (room := room - max(stamp.size, 0)) < 0:
                return
            is_known = stamp.digest and (not checksum or _algorithm(stamp) == checksum)
            if is_known or stamp.size < 0 or (key, stamp.version) in self._asked:
                continue
            if stamp.size <= _READ_AT_ONCE:
                self._note_digest(key, stamp, self._digest(key, stamp, algorithm))
                continue
            self._asked.add((key, stamp.version))
            self._reader = self._reader or ThreadPoolExecutor(1, "gridflow-digests")
            # Near the limit on processes there is no thread, and the file is then judged by its size and time.
            with contextlib.suppress(RuntimeError):
                self._reading.append((key, stamp, self._reader.submit(self._digest, key, stamp, algorithm)))

    def take_digests(self, wait: bool = False) -> None:
        while self._reading and (wait or self._reading[0][2].done()):
            key, stamp, reading = self._reading.popleft()
            self._note_digest(key, stamp, reading.result())

    def await_digests(self, keys: Container[str]) -> None:
        """For files that are about to be removed."""
        for key, stamp, reading in [entry for entry in self._reading if entry[0] in keys]:
            self._note_digest(key, stamp, reading.result())

    def close(self) -> None:
        if self._reader:
            self._reader.shutdown(wait=False, cancel_futures=True)

    def _target(self, key: str) -> str | None:
        """In one spelling, since a link that is copied to a cluster is made relative."""
        text = if_readable(os.readlink, self.path(key))
        return text and os.path.normpath(os.path.join(os.path.dirname(self.path(key)), text)).removeprefix(self._prefix)

    def _note_digest(self, key: str, stamp: Stamp, digest: str | None) -> None:
        if digest and (now := self.known.get(key)) and now[:4] == stamp[:4]:
            self.put(key, now._replace(digest=digest))

    def _digest(self, key: str, stamp: Stamp, algorithm: str) -> str | None:
        """`None` unless it is of the file that the stamp describes."""
        try:
            with open(self.path(key), "rb", buffering=0) as file:
                found = hashlib.new(algorithm, usedforsecurity=False)
                while block := file.read(min(stamp.size + 1, 2**20)):
                    found.update(block)
                digest = found.hexdigest() if algorithm == "sha256" else f"{algorithm}:{found.hexdigest()}"
                return digest if _measures(os.fstat(file.fileno())) == stamp[:3] else None
        except OSError:
            return None


def _algorithm(stamp: Stamp) -> str:
    return (stamp.digest or "").rpartition(":")[0] or "sha256"


def _measures(status: os.stat_result) -> tuple[int, int, int]:
    if stat.S_ISREG(status.st_mode):
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL, 0, 0


def is_same_time(one: int, other: int) -> bool:
    """tar, and some disks, keep only whole seconds."""
    return one == other or (one // _SECOND == other // _SECOND and not (one % _SECOND and other % _SECOND))


def _new_version() -> int:
    return _versions.getrandbits(52)
