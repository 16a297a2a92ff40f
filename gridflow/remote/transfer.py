"""Lists the cluster's folder, and moves files to it and from it as tar streams."""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gridflow.remote.entries import SECOND, Entry, Listing, parse_listing
from gridflow.remote.paths import replacing
from gridflow.remote.shell import Feed, RemoteError, Shell

_BLOCK = 1 << 18
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Of a write that only partly fits, tar gives the count and no reason.
_TAR_HAS_NO_ROOM = re.compile(r"No space left on device|[Qq]uota exceeded|Wrote only \d+ of \d+ bytes")


@dataclass(frozen=True)
class RemoteFolder:
    shell: Shell
    path: str

    def listing(self, attempt: int = 0) -> Listing:
        """With `attempt`, it also tells what has gone since that one ended."""
        return self._parse(self.shell.call("list", self.path, str(attempt))[0])

    def digests(self, paths: list[str]) -> dict[str, str]:
        """Of those files that can be read."""
        lines = self.shell.call("digest", self.path, feed=_names(paths))[0] if paths else []
        return {os.fsdecode(line[64:].partition(b"./")[2]): os.fsdecode(line[:64]) for line in lines}

    def move(self, moves: Mapping[str, str]) -> None:
        if moves:
            self.shell.call("move", self.path, feed=_names(path for pair in moves.items() for path in pair))

    def delete(self, files: list[str], folders: list[str]) -> None:
        """A folder that still holds something stays."""
        if files:
            self.shell.call("delete", self.path, feed=_names(files))
        if folders:
            self.shell.call("delete_folders", self.path, feed=_names(sorted(folders, reverse=True)))

    def remove(self) -> None:
        self.shell.call("remove", self.path)

    def remove_unlisted(self) -> None:
        """What no listing shows: built environments, and the records of starts."""
        self.shell.call("remove_unlisted", self.path)

    def send(self, folder: Path, entries: Mapping[str, Entry]) -> tuple[dict[str, str], Listing]:
        """Returns the digest of each file as it was sent, and the listing afterwards."""
        digests: dict[str, str] = {}

        def pack(pipe: IO[bytes]) -> None:
            with tarfile.open(fileobj=pipe, mode="w|", bufsize=_BLOCK, format=tarfile.PAX_FORMAT) as archive:
                for path, entry in entries.items():
                    # Files that are hard links of each other go whole, so that each has its digest.
                    archive.inodes.clear()  # type: ignore[attr-defined]
                    member = archive.gettarinfo(folder / path, path)
                    if member.isreg():
                        # A float would round the time.
                        member.pax_headers = {"mtime": f"{entry.modified // SECOND}.{entry.modified % SECOND:09}"}
                        with open(folder / path, "rb") as file:
                            archive.addfile(member, reader := _Digesting(file))
                        digests[path] = reader.hash.hexdigest()
                    else:
                        member.linkname = entry.target
                        archive.addfile(member)

        try:
            return digests, self._parse(self.shell.call("unpack", self.path, feed=pack)[0])
        except RemoteError as error:
            if not (sign := _TAR_HAS_NO_ROOM.search(str(error))):
                raise
            raise RemoteError(
                f"{self.shell.name}: the files could not all be sent to {self.path}, since the disk is full or "
                f"its quota is used up ({sign[0]}). Make room there, then try again."
            ) from None

    def fetch(self, entries: Mapping[str, Entry], places: Mapping[str, Path]) -> dict[str, str]:
        """Returns the digests of the files that the disk had room for.

        The archive chooses no place and makes no link: it only fills the files that were asked for.
        """
        digests: dict[str, str] = {}
        awaited = set(places)
        if not awaited:
            return digests
        is_cut_short = False
        with self.shell.stream("pack", [self.path], _names(places), None, []) as output:
            try:
                with tarfile.open(fileobj=output, mode="r|", bufsize=_BLOCK) as archive:
                    for member in archive:
                        path = member.name.removeprefix("./")
                        if member.isreg() and path in awaited and (content := archive.extractfile(member)):
                            awaited.remove(path)
                            if digest := _save(content, places[path], member.mode, entries[path].modified):
                                digests[path] = digest
            except tarfile.TarError:
                is_cut_short = True
        if is_cut_short or awaited:
            raise RemoteError(f"{self.shell.name}: the archive of the results is incomplete.")
        return digests

    def _parse(self, fields: list[bytes]) -> Listing:
        try:
            return parse_listing(fields)
        except ValueError:
            raise RemoteError(f"{self.shell.name}: the folder's listing is unreadable; it needs GNU find.") from None


class _Digesting:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.hash = hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        self.hash.update(block := self._file.read(size))
        return block


def _save(content: IO[bytes], place: Path, mode: int, modified: int) -> str | None:
    try:
        with replacing(place) as file:
            shutil.copyfileobj(reader := _Digesting(content), file, _BLOCK)
            file.flush()
            os.chmod(file.name, mode & 0o755 | 0o600)
            os.utime(file.name, ns=(modified, modified))
    except OSError as error:
        # The free space of a disk says nothing of a quota.
        if error.errno in _DISK_IS_FULL:
            return None
        raise
    return reader.hash.hexdigest()


def _names(paths: Iterable[str]) -> Feed:
    return lambda pipe: pipe.writelines(os.fsencode(f"./{path}\0") for path in paths)
