"""Copies a folder to the other machine and back as tar streams, moving only what has changed."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from gridflow.remote.paths import BOOKKEEPING, STATE, OutsideFolder, link_inside, plain, writable
from gridflow.remote.shell import Feed, RemoteError, Shell
from gridflow.workflow.run import checkpoint

Stamp = tuple[int, int]
"""Size, and modification time in nanoseconds."""

SPARE_BYTES = 256 << 20
_NOT_SENT = (*BOOKKEEPING, ".git")
_CHECKPOINT = f"{STATE}/{checkpoint.FILE_NAME}"
_NAMES_SHOWN = 5


class _Entry(NamedTuple):
    kind: str
    size: int
    seconds: int
    target: str

    def matches(self, stamp: Stamp | None) -> bool:
        # tar keeps whole seconds.
        return stamp is not None and (self.size, self.seconds) == (stamp[0], stamp[1] // 10**9)


@dataclass
class Mirror:
    """`synced` has each file as it was when both sides last agreed, which tells whose change a difference is."""

    shell: Shell
    folder: Path
    remote_folder: str
    synced: dict[str, Stamp]

    def has_changes(self) -> bool:
        files = {path: _stamp(found) for path, found in self._walk() if stat.S_ISREG(found.st_mode)}
        return files != {path: stamp for path, stamp in self.synced.items() if not _is_state(path)}

    def push(self) -> list[str]:
        """Send what is new here and delete there what was deleted here. Returns notes for the user."""
        _, there = self._list()
        here = dict(self._walk()) | self._state_to_send()
        if deleted := [path for path in self.synced if path not in here and not _is_state(path)]:
            self.shell.call("delete", self.remote_folder, feed=_names(deleted))
            for path in deleted:
                del self.synced[path]
        files = {path: _stamp(found) for path, found in here.items() if stat.S_ISREG(found.st_mode)}
        links = {path: os.readlink(self.folder / path) for path, found in here.items() if stat.S_ISLNK(found.st_mode)}
        wanted = {path for path in here if path not in there}
        wanted |= {path for path, stamp in files.items() if self.synced.get(path) != stamp}
        wanted |= {path for path in links if path in there and there[path].target != links[path]}
        if wanted:
            self.shell.call("unpack", self.remote_folder, feed=lambda pipe: self._pack(sorted(wanted), pipe))
        self.synced.update(files)
        outward = [path for path in links if not Path(os.path.realpath(self.folder / path)).is_relative_to(self.folder)]
        return _note("Sent as links, so what they point to must exist on the cluster too", outward)

    def pull(self) -> list[str]:
        """Fetch what is new there. Returns notes on what was left."""
        origin, there = self._list()
        for path in [path for path in self.synced if path not in there]:
            self._forget(path)
        refused: list[str] = []
        places: dict[str, Path] = {}
        for path, entry in sorted(there.items()):
            with _noting(refused, path):
                if entry.kind == "d":
                    self._make_folder(path)
                elif entry.kind == "f" and (place := self._place_for(path, entry)):
                    places[path] = place
        too_large = self._drop_what_cannot_fit(places, there)
        conflicts = [path for path, place in places.items() if place != self.folder / path]
        self._fetch(places)
        for path, entry in there.items():
            if entry.kind == "l":
                with _noting(refused, path):
                    self._make_link(path, entry.target, origin)
        return [
            *_note("Left on the cluster, since they lead out of the run's folder or clash with a file here", refused),
            *_note("Left on the cluster, since the disk here has no room for them", too_large),
            *_note("Changed on both sides, so the cluster's version is saved as NAME.remote", conflicts),
        ]

    def _state_to_send(self) -> dict[str, os.stat_result]:
        """The checkpoint, without which stale outputs would pass as done, and the records that came from there."""
        if not (state := self.folder / STATE).is_dir() or state.is_symlink():
            return {}
        sent = {path: found for path, found in self._walk(f"{STATE}/") if path in self.synced or path == _CHECKPOINT}
        return {STATE: state.stat(), **sent} if sent else {}

    def _walk(self, below: str = "") -> Iterator[tuple[str, os.stat_result]]:
        for entry in list(os.scandir(self.folder / below)):
            if below or entry.name not in _NOT_SENT:
                if entry.is_symlink() or entry.is_file() or entry.is_dir():
                    yield below + entry.name, entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk(f"{below}{entry.name}/")

    def _list(self) -> tuple[str, dict[str, _Entry]]:
        fields = [os.fsdecode(field) for field in self.shell.call("list", self.remote_folder)[0]]
        try:
            origin, *rest = fields
            rows = zip(*[iter(rest)] * 5, strict=True)
            return origin, {path: _Entry(kind, int(size), int(time), to) for path, kind, size, time, to in rows}
        except ValueError:
            raise RemoteError(f"{self.shell.name}: the folder's listing is unreadable; it needs GNU find.") from None

    def _pack(self, paths: list[str], pipe: IO[bytes]) -> None:
        with tarfile.open(fileobj=pipe, mode="w|", bufsize=1 << 18, format=tarfile.GNU_FORMAT) as archive:
            for path in paths:
                archive.add(self.folder / path, path, recursive=False)

    def _forget(self, path: str) -> None:
        """Only gridflow's own files follow a deletion: a purge of the cluster's scratch disk must not reach here."""
        del self.synced[path]
        if _is_state(path) and path != _CHECKPOINT:
            with suppress(OutsideFolder):
                writable(self.folder, path).unlink(missing_ok=True)

    def _make_folder(self, path: str) -> None:
        writable(self.folder, path).mkdir(0o700 if path == STATE else 0o777, exist_ok=True)

    def _make_link(self, path: str, target: str, origin: str) -> None:
        place = writable(self.folder, path)
        if place.is_symlink() and os.readlink(place) == target:
            return
        target = link_inside(plain(path), target, origin)
        if place.is_symlink() or _is_state(path):
            place.unlink(missing_ok=True)
        place.symlink_to(target)

    def _place_for(self, path: str, entry: _Entry) -> Path | None:
        """Where a file of the other side is to be saved, or None if it is not needed."""
        if entry.matches(self.synced.get(path)):
            return None
        if plain(path) != path or path.split("/")[0] in _NOT_SENT[1:]:
            raise OutsideFolder(path)
        place = writable(self.folder, path)
        if not os.path.lexists(place):
            return place
        if entry.matches(stamp := _stamp(place.lstat())):
            self.synced[path] = stamp
            return None
        is_edited = stamp != self.synced.get(path) and not _is_state(path)
        return writable(self.folder, f"{path}.remote") if is_edited else place

    def _drop_what_cannot_fit(self, places: dict[str, Path], there: dict[str, _Entry]) -> list[str]:
        room = shutil.disk_usage(self.folder).free - SPARE_BYTES
        dropped = []
        for path in sorted(places, key=lambda path: there[path].size):
            room -= there[path].size
            if room < 0:
                dropped.append(path)
                del places[path]
        return dropped

    def _fetch(self, places: dict[str, Path]) -> None:
        """The archive chooses no place and makes no link: it only fills the files that were asked for."""
        if not places:
            return
        is_cut_short = False
        with self.shell.stream("pack", [self.remote_folder], _names(list(places)), None, []) as output:
            try:
                with tarfile.open(fileobj=output, mode="r|", bufsize=1 << 18) as archive:
                    for member in archive:
                        path = member.name.removeprefix("./")
                        if member.isreg() and path in places and (content := archive.extractfile(member)):
                            self._save(path, places.pop(path), member, content)
            except tarfile.TarError:
                is_cut_short = True
        if is_cut_short or places:
            raise RemoteError(f"{self.shell.name}: the archive of the results is incomplete.")

    def _save(self, path: str, place: Path, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        with replacing(place) as file:
            shutil.copyfileobj(content, file, 1 << 18)
            file.flush()
            os.chmod(file.name, member.mode & 0o755 | 0o600)
            os.utime(file.name, (int(member.mtime),) * 2)
        if place == self.folder / path:
            self.synced[path] = _stamp(place.stat())


@contextmanager
def replacing(place: Path) -> Iterator[IO[bytes]]:
    """A file that takes the name `place` only once it is whole."""
    partial = place.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        with open(partial, "xb") as file:
            yield file
        partial.replace(place)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _noting(refused: list[str], path: str) -> Iterator[None]:
    try:
        yield
    except (OutsideFolder, FileExistsError, NotADirectoryError, IsADirectoryError):
        refused.append(path)


def _stamp(found: os.stat_result) -> Stamp:
    return found.st_size, found.st_mtime_ns


def _is_state(path: str) -> bool:
    return path.startswith(f"{STATE}/")


def _names(paths: Iterable[str]) -> Feed:
    return lambda pipe: pipe.writelines(os.fsencode(f"./{path}\0") for path in paths)


def _note(reason: str, paths: list[str]) -> list[str]:
    more = f" and {len(paths) - _NAMES_SHOWN} more" if len(paths) > _NAMES_SHOWN else ""
    return [f"{reason}: {', '.join(map(repr, paths[:_NAMES_SHOWN]))}{more}."] if paths else []
