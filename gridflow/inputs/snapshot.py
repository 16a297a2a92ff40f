"""Stamps what a statement names, and says later whether it has changed.

A snapshot maps a kind of use to the stamps of its paths, which are relative where they lie in the task's directory:

    read       it surely reads them
    named      it may read them, and may create those that are missing
    rewritten  it may read them, and then surely overwrites them
    output     a program is told to write them; they have no stamps
    globs      what each pattern matches

`removed` lists what the statement removes, `own` what it writes inside a folder or glob that it reads, `state` is the
state folder, and `doubt` says why the statement may name more. A key with nothing to say is left out.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gridflow.inputs.disk import Disk, Entry, absolute, escaped
from gridflow.inputs.shell import follow
from gridflow.inputs.syntax import CannotTell
from gridflow.inputs.uses import ALTERS, LOOKS, NAMES, OUTPUT, READS, REMOVES, REPLACES, WRITES, Uses
from gridflow.inputs.variables import environment
from gridflow.model import Task

Snapshot = dict[str, Any]

_MOST_PATHS = 2_000
_KINDS = ("read", "named", "rewritten", "output")
_names_nothing = re.compile(r"(?:(?:echo|true|false|sleep|exit|:)(?: [\w .,:=+-]*)?(?:; *|&& *|\Z))*").fullmatch


class Change(NamedTuple):
    reason: str
    is_certain: bool
    """A file that the statement surely reads has changed. Otherwise gridflow cannot tell."""


def written(task: Task) -> list[str]:
    """The absolute paths that the statement surely leaves as its product."""
    return list(_uses(task, Disk()).products)


def named(task: Task) -> list[str]:
    """The absolute paths that the statement may read, and those that the links among them lead to."""
    paths = [path for path, use in _uses(task, Disk()).paths.items() if use & LOOKS]
    return _with_targets(paths)


def paths_in(directory: str, snapshot: Snapshot) -> list[str]:
    """The absolute paths that a snapshot's statement may have read. Globs and links are taken as they are now."""
    paths = [absolute(directory, path) for kind in _KINDS[:-1] for path in snapshot.get(kind, ())]
    disk, own = Disk(), {absolute(directory, path) for path in snapshot.get("own", ())}
    for pattern in snapshot.get("globs", ()):
        with contextlib.suppress(CannotTell):
            paths += (path for path in _matches(disk, directory, pattern) if path not in own)
    return _with_targets(paths)


class Files:
    """Looks at each file once, so it serves one group of tasks at one moment."""

    def __init__(self) -> None:
        self._disk = Disk()
        self._digests: dict[tuple[str, str, frozenset[str]], str] = {}

    def snapshot(self, task: Task) -> Snapshot:
        uses = _uses(task, self._disk)
        if not (uses.paths or uses.globs or uses.doubt):
            return {}
        directory = absolute("/", task.request.directory)
        snapshot: Snapshot = {"doubt": uses.doubt} if uses.doubt else {}
        try:
            self._stamp_all(
                snapshot, uses, directory, absolute(directory, os.path.expanduser(task.request.settings.state_dir))
            )
        except CannotTell as error:
            snapshot.setdefault("doubt", str(error))
        return snapshot

    def why_changed(self, directory: str, snapshot: Snapshot, ended: float | None) -> Change | None:
        """`ended` is the file system's time at which the statement ended, if it has."""
        doubts = [_cannot_tell(snapshot["doubt"])] if "doubt" in snapshot else []
        try:
            for change in self._changes(absolute("/", directory), snapshot, ended):
                if change.is_certain:
                    return change
                doubts.append(change)
        except CannotTell as error:
            doubts.append(_cannot_tell(str(error)))
        return doubts[0] if doubts else None

    def _stamp_all(self, snapshot: Snapshot, uses: Uses, directory: str, state: str) -> None:
        disk, paths, prefix = self._disk, dict(uses.paths), f"{directory}/"

        def short(path: str) -> str:
            return "." if path == directory else path.removeprefix(prefix)

        folders = tuple(f"{path}/" for path, use in paths.items() if use & LOOKS and disk.is_folder(path))
        own = frozenset(
            path for path, use in paths.items() if use & WRITES and (uses.globs or path.startswith(folders))
        )
        if folders or uses.globs:
            snapshot.update(own=sorted(map(short, own)), state=short(state))
        for path in own:
            if path.startswith(folders) and not paths[path] & (LOOKS | OUTPUT):
                paths[path] |= OUTPUT if paths[path] & REPLACES else NAMES
        for pattern in uses.globs:
            matches = [path for path in _matches(disk, directory, pattern) if path not in own]
            # One digest stands for all the matches. If none is read, as under `echo *`, only their names count.
            use = 0
            for path in matches:
                use |= uses.paths.get(path, 0)
                paths.pop(path, None)
            is_sure = uses.globs[pattern] & READS and not use & NAMES
            stamp = self._glob_stamp(matches, bool(use), own, state)
            snapshot.setdefault("globs", {})[pattern.removeprefix(escaped(prefix))] = [stamp, bool(use), bool(is_sure)]
        if len(paths) > _MOST_PATHS:
            raise CannotTell(f"names more than {_MOST_PATHS:,} paths")
        for path, use in paths.items():
            if kind := _kind(use):
                stamp = "" if kind == "output" else self._stamp(path, own, state)
                if kind == "named" and f"{state}/".startswith(f"{path}/") and disk.is_folder(path):
                    newest = max((entry.changed for _, entry in self._below(path, own, state)), default=0.0)
                    stamp = f"{self._older_files(path, own, state, newest)}@{newest!r}"
                snapshot.setdefault(kind, {})[short(path)] = stamp
                if use & REMOVES:
                    snapshot.setdefault("removed", []).append(short(path))

    def _changes(self, directory: str, snapshot: Snapshot, ended: float | None) -> Iterator[Change]:
        own = frozenset(absolute(directory, path) for path in snapshot.get("own", ()))
        state = absolute(directory, snapshot.get("state", "/dev/null"))
        removed = set(snapshot.get("removed", ()))
        for kind in _KINDS:
            for name, old in snapshot.get(kind, {}).items():
                path = absolute(directory, name)
                if self._disk.entry(path) is None and (not old or name in removed):
                    continue
                if not self._is_as_expected(kind, path, old, own, state, ended):
                    what = "has appeared" if not old and kind != "output" else "has changed"
                    what = what if self._disk.entry(path) else "has gone"
                    yield Change(f"{name} {what} since it was submitted", kind == "read")
        for pattern, (old, is_read, is_sure) in snapshot.get("globs", {}).items():
            matches = [path for path in _matches(self._disk, directory, pattern) if path not in own]
            if self._glob_stamp(matches, is_read, own, state) != old:
                yield Change(f"what {pattern} matches has changed since it was submitted", is_sure)

    def _is_as_expected(
        self, kind: str, path: str, old: str, own: frozenset[str], state: str, ended: float | None
    ) -> bool:
        """Whether the path is as it was, or as the statement itself may have left it."""
        if (entry := self._disk.entry(path)) is None:
            return False
        if kind == "output":
            # Many jobs may share one output folder.
            return entry.is_folder or ended is None or entry.changed <= ended
        digest, at, newest = old.partition("@")
        if at and entry.is_folder:
            # A program that is handed the working directory will put files there.
            is_kept = self._older_files(path, own, state, float(newest)) == digest
            return is_kept and self._is_untouched_since(path, own, state, ended)
        if kind != "read" and old in ("", _EMPTY):
            return self._is_untouched_since(path, own, state, ended)
        if self._stamp(path, own, state) == old:
            return True
        # While it runs, nothing tells its own rewriting from somebody's edit.
        return kind == "rewritten" and ended is not None and not entry.is_folder and entry.changed <= ended

    def _is_untouched_since(self, path: str, own: frozenset[str], state: str, ended: float | None) -> bool:
        if ended is None or (entry := self._disk.entry(path)) is None:
            return True
        below = self._below(path, own, state) if entry.is_folder else []
        is_busy = f"{state}/".startswith(f"{path}/")
        return (is_busy or entry.changed <= ended) and all(one.changed <= ended for _, one in below)

    def _stamp(self, path: str, own: frozenset[str], state: str) -> str:
        if (entry := self._disk.entry(path)) is None:
            return ""
        if not entry.is_folder:
            return _digest([entry.stamp])
        key = (path, state, frozenset(one for one in own if one.startswith(f"{path}/")))
        if key not in self._digests:
            below = [f"{name[len(path) :]}\0{one.stamp}" for name, one in self._below(path, own, state)]
            self._digests[key] = _digest([entry.stamp, *below]) if below or entry.stamp != "folder" else _EMPTY
        return self._digests[key]

    def _glob_stamp(self, matches: list[str], is_read: bool, own: frozenset[str], state: str) -> str:
        matches = [path for path in matches if path != state]
        return _digest(f"{os.path.basename(p)}\0{self._stamp(p, own, state) if is_read else p}" for p in matches)

    def _older_files(self, folder: str, own: frozenset[str], state: str, newest: float) -> str:
        below = self._below(folder, own, state)
        return _digest(f"{path}\0{one.stamp}" for path, one in below if not one.is_folder and one.changed <= newest)

    def _below(self, folder: str, own: frozenset[str], state: str) -> list[tuple[str, Entry]]:
        """What a folder holds, without what the statement writes there and the folders that lead to that."""
        inside = tuple(f"{path}/" for path in own if path.startswith(f"{folder}/"))
        return [
            (path, entry)
            for path, entry in self._disk.tree(folder, state).items()
            if not f"{path}/".startswith(inside)
            and not (entry.stamp == "folder" and any(one.startswith(f"{path}/") for one in (*inside, state)))
        ]


_EMPTY = "empty"


def _uses(task: Task, disk: Disk) -> Uses:
    if not (task.inputs or task.outputs) and _names_nothing(task.statement):
        return Uses()
    return follow(task, environment(task.request), disk)


def _kind(use: int) -> str | None:
    if use & OUTPUT:
        return "output"
    if not use & LOOKS:
        return None
    if use & REPLACES:
        return "rewritten"
    return "read" if use & READS and not use & ALTERS else "named"


def _matches(disk: Disk, directory: str, pattern: str) -> list[str]:
    return [absolute(directory, path) for path in disk.matches(directory, pattern)]


def _with_targets(paths: list[str]) -> list[str]:
    return list(dict.fromkeys([*paths, *(os.path.realpath(path) for path in paths)]))


def _digest(texts: Iterable[str]) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _cannot_tell(doubt: str) -> Change:
    return Change(f"gridflow cannot tell what the statement reads, since it {doubt}", False)
