"""Stamps what a statement names, and says later whether it has changed.

A snapshot maps a kind of use to the stamps of its paths, which are relative where they lie in the task's directory:

    read       it surely reads them
    named      it may read them, and may create those that are missing
    rewritten  it may read them, and then surely overwrites them
    output     a program is told to write them; they have no stamps
    globs      what each pattern matches, and whether it surely reads that

`removed` lists what the statement removes, `own` what it writes inside a folder or glob that it reads, `state` is the
state folder, `doubt` says why the statement may name more, and `call` is a function's stored call. A key with nothing
to say is left out.
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gridflow.inputs.disk import MOST_FILES, Disk, Entry, absolute, escaped
from gridflow.inputs.uses import (
    ALTERS,
    EARLY,
    LOOKS,
    NAMES,
    OUTPUT,
    PRODUCT,
    READS,
    READS_BACK,
    REMOVES,
    REPLACES,
    WRITES,
    CannotTell,
    Uses,
    parents,
)
from gridflow.model import Task

Snapshot = dict[str, Any]

_KINDS = ("read", "named", "rewritten", "output")
_MISSING, _EMPTY = "", "empty"
_NOTHING = Uses()
_NO_FILES = ("/proc/", "/sys/", "/dev/null", "/dev/std", "/dev/fd/")
_names_nothing = re.compile(r"(?:(?:echo|true|false|sleep|exit|:)(?: [\w .,:=+-]*+)?(?:; *|&& *|\Z))*+").fullmatch


class Change(NamedTuple):
    reason: str
    is_certain: bool
    """A file that the statement surely reads has changed. Otherwise gridflow cannot tell."""


def named(task: Task) -> list[str]:
    """The absolute paths that the statement may read, and those that the links among them lead to.

    Its products count only if it surely reads them first.
    """
    if (uses := uses_in(task)) is _NOTHING:
        return []
    own = {path for path, use in uses.paths.items() if use & (EARLY | PRODUCT) and not use & READS}
    paths = [path for path, use in uses.paths.items() if use & LOOKS and path not in own]
    return _with_targets(paths, "/", {*uses.globs, *uses.guesses}, own)


def paths_in(directory: str, snapshot: Snapshot) -> list[str]:
    """The absolute paths that a snapshot's statement may have read. Globs and links are taken as they are now."""
    paths = [absolute(directory, path) for kind in _KINDS[:-1] for path in snapshot.get(kind, ())]
    own = {absolute(directory, path) for path in snapshot.get("own", ())}
    return _with_targets(paths, directory, snapshot.get("globs", ()), own)


class _View(NamedTuple):
    """What is left out of the folders and globs that a statement reads."""

    own: frozenset[str]
    state: str


_ALL = _View(frozenset(), "/dev/null")


class _Contents:
    """What a folder holds, in one view."""

    def __init__(self, folder: str, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self.stamp = _digest(f"{path[len(folder) :]}\0{entry.stamp}" for path, entry in entries.items())
        self.newest = max((entry.changed for entry in entries.values()), default=0.0)
        self._older: dict[float, str] = {}

    def stamp_of_files_until(self, time: float) -> str:
        if time not in self._older:
            files = ((path, entry) for path, entry in self.entries.items() if not entry.is_folder)
            self._older[time] = _digest(f"{path}\0{entry.stamp}" for path, entry in files if entry.changed <= time)
        return self._older[time]


class Files:
    """Looks at each file once, so it serves one group of tasks at one moment."""

    def __init__(self) -> None:
        self.disk = Disk()
        self._stamps: dict[str, str] = {}
        self._folders: dict[tuple[object, ...], _Contents] = {}
        self._globs: dict[str, dict[str, None]] = {}
        self._glob_stamps: dict[tuple[object, ...], str] = {}

    def snapshot(self, task: Task) -> Snapshot:
        snapshot: Snapshot = {"call": "/".join(task.call.split("/")[-2:])} if task.call else {}
        if (uses := uses_in(task, self.disk)) is _NOTHING:
            return snapshot
        if uses.doubt:
            snapshot["doubt"] = uses.doubt
        try:
            self._stamp_all(snapshot, uses, task)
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

    def _stamp_all(self, snapshot: Snapshot, uses: Uses, task: Task) -> None:
        disk, paths, view = self.disk, uses.paths, _ALL
        directory = absolute("/", task.request.directory)
        for program in uses.programs:
            if path := disk.program(*program):
                paths.setdefault(path, READS)
        self._drop_watched(uses, task, directory)
        folders = [path for path, use in paths.items() if use & (LOOKS | READS_BACK) and disk.is_folder(path)]
        for folder in folders:
            if paths[folder] & READS_BACK:
                # A program adds to its output folder, so what was there before is still there.
                paths[folder] = NAMES | ALTERS
        if folders or uses.globs:
            state = absolute(directory, os.path.expanduser(task.request.settings.state_dir))
            view = self._stamp_sets(snapshot, uses, folders, directory, state)
        if len(paths) > MOST_FILES:
            raise CannotTell(f"names more than {MOST_FILES:,} paths")
        for path, use in paths.items():
            if not use & (LOOKS | OUTPUT):
                continue
            kind, name = _kind(use), _short(directory, path)
            if kind == "output":
                stamp = _MISSING
            elif kind == "named" and path in folders and _holds(path, view.state):
                contents = self._contents(path, view)
                stamp = f"{contents.stamp_of_files_until(contents.newest)}@{contents.newest!r}"
            else:
                stamp = self._stamp(path, view)
            snapshot.setdefault(kind, {})[name] = stamp
            if use & REMOVES:
                snapshot.setdefault("removed", []).append(name)

    def _drop_watched(self, uses: Uses, task: Task, directory: str) -> None:
        """Many tasks may share a folder or a glob, and each group of them would look at all its files again."""
        for name in task.watched:
            path, pattern = absolute(directory, name), os.path.join(escaped(directory), name)
            if not uses.paths.get(path, WRITES) & WRITES and self.disk.is_folder(path):
                del uses.paths[path]
            # A loop has named each match, and only the glob's stamp keeps those out of the snapshot.
            elif pattern in uses.globs and not fnmatch.filter(uses.paths, pattern):
                del uses.globs[pattern]

    def _stamp_sets(self, snapshot: Snapshot, uses: Uses, folders: list[str], directory: str, state: str) -> _View:
        """Stamps the globs. What the statement writes inside a glob or folder is taken out, and judged by itself."""
        paths, globs = uses.paths, {pattern: self._matches("/", pattern) for pattern in uses.globs}
        own = [
            path
            for path, use in paths.items()
            if use & WRITES and (globs or any(folder in folders for folder in parents(path)))
        ]
        view = _View(frozenset(own), state)
        snapshot["state"] = _short(directory, state)
        if own:
            snapshot["own"] = [_short(directory, path) for path in own]
        for path in own:
            line = [path, *parents(path)]
            is_inside = any(one in folders or any(one in matches for matches in globs.values()) for one in line)
            if is_inside and not paths[path] & (LOOKS | OUTPUT):
                paths[path] |= OUTPUT if paths[path] & EARLY and not paths[path] & REMOVES else NAMES
        for pattern, matches in globs.items():
            use = uses.globs[pattern]
            # One stamp stands for all the matches, though a loop has named each.
            for path in [path for path in paths if path in matches and path not in view.own]:
                use |= paths.pop(path)
            stamp = [self._glob_stamp("/", pattern, view), bool(use & READS)]
            snapshot.setdefault("globs", {})[pattern.removeprefix(f"{escaped(directory)}/")] = stamp
        return view

    def _changes(self, directory: str, snapshot: Snapshot, ended: float | None) -> Iterator[Change]:
        own = frozenset(absolute(directory, path) for path in snapshot.get("own", ()))
        view = _View(own, absolute(directory, snapshot.get("state", _ALL.state)))
        removed = set(snapshot.get("removed", ()))
        for kind in _KINDS:
            for name, old in snapshot.get(kind, {}).items():
                path = absolute(directory, name)
                if (entry := self.disk.entry(path)) is None:
                    if old != _MISSING and name not in removed:
                        yield Change(f"{name} has gone since it was submitted", kind == "read")
                elif not self._is_as_expected(kind, path, entry, old, view, ended):
                    what = "appeared" if old == _MISSING and kind != "output" else "changed"
                    yield Change(f"{name} has {what} since it was submitted", kind == "read")
        for pattern, (old, is_read) in snapshot.get("globs", {}).items():
            if self._glob_stamp(directory, pattern, view) != old:
                yield Change(f"what {pattern} matches has changed since it was submitted", is_read)

    def _is_as_expected(self, kind: str, path: str, entry: Entry, old: str, view: _View, ended: float | None) -> bool:
        """Whether the path is as it was, or as the statement itself may have left it."""
        if kind == "output":
            # Many jobs may share one output folder.
            return entry.is_folder or ended is None or entry.changed <= ended
        stamp, at, newest = old.partition("@")
        if at and entry.is_folder:
            # A program that is handed the working directory will put files there.
            contents = self._contents(path, view)
            return contents.stamp_of_files_until(float(newest)) == stamp and (ended is None or contents.newest <= ended)
        if kind != "read" and old in (_MISSING, _EMPTY):
            if ended is None or (old == _EMPTY and self._stamp(path, view) == old):
                return True
            return entry.changed <= ended and (not entry.is_folder or self._contents(path, view).newest <= ended)
        if self._stamp(path, view) == old:
            return True
        # While it runs, nothing tells its own rewriting from somebody's edit.
        return kind == "rewritten" and ended is not None and not entry.is_folder and entry.changed <= ended

    def _stamp(self, path: str, view: _View) -> str:
        if (entry := self.disk.entry(path)) is None:
            return _MISSING
        if entry.is_folder:
            contents = self._contents(path, view)
            return _digest([entry.stamp, contents.stamp]) if contents.entries else _EMPTY
        if path not in self._stamps:
            self._stamps[path] = _digest([entry.stamp])
        return self._stamps[path]

    def _matches(self, directory: str, pattern: str) -> dict[str, None]:
        if (whole := os.path.join(escaped(directory), pattern)) not in self._globs:
            self._globs[whole] = dict.fromkeys(absolute("/", path) for path in self.disk.matches("/", whole))
        return self._globs[whole]

    def _glob_stamp(self, directory: str, pattern: str, view: _View) -> str:
        matches = self._matches(directory, pattern)
        inside = frozenset(path for path in view.own if any(one in matches for one in (path, *parents(path))))
        if (key := (id(matches), inside, view.state)) not in self._glob_stamps:
            kept = (path for path in matches if path not in inside and not _holds(view.state, path))
            self._glob_stamps[key] = _digest(f"{path}\0{self._stamp(path, view)}" for path in kept)
        return self._glob_stamps[key]

    def _contents(self, folder: str, view: _View) -> _Contents:
        """Without what the statement writes there, and the folders that lead to that."""
        tree = self.disk.tree(folder, view.state)
        own = frozenset(path for path in view.own if path in tree)
        leading = frozenset(one for path in (*view.own, view.state) for one in parents(path) if one in tree)
        if (key := (folder, view.state, own, leading)) not in self._folders:
            if len(self._folders) > MOST_FILES:
                self._folders.clear()
            inside = tuple(f"{path}/" for path in own)
            kept = (path for path in tree if path not in leading and not f"{path}/".startswith(inside))
            self._folders[key] = _Contents(folder, {path: tree[path] for path in kept})
        return self._folders[key]


def uses_in(task: Task, disk: Disk | None = None) -> Uses:
    if task.call:
        return _uses_of_call(task, disk or Disk()) if task.inputs else _NOTHING
    if not (task.inputs or task.outputs) and _names_nothing(task.statement):
        return _NOTHING
    return _reader()(task, disk)


def _uses_of_call(task: Task, disk: Disk) -> Uses:
    """A function's statement is no bash. Its `inputs` are guesses, of which those count that are files."""
    uses, directory = Uses(), absolute("/", task.request.directory)
    for path in (absolute(directory, name) for name in task.inputs):
        if not path.startswith(_NO_FILES) and (entry := disk.entry(path)) and not entry.is_folder:
            uses.paths[path] = NAMES
    return uses if uses.paths else _NOTHING


@functools.cache
def _reader() -> Callable[[Task, Disk | None], Uses]:
    """Imported on first use, since its patterns take some milliseconds to compile."""
    from gridflow.inputs.shapes import uses_of

    return uses_of


def _kind(use: int) -> str:
    if use & OUTPUT:
        return "output"
    if use & REPLACES:
        return "rewritten"
    return "read" if use & READS and not use & ALTERS else "named"


def _short(directory: str, path: str) -> str:
    return "." if path == directory else path.removeprefix(f"{directory}/")


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _with_targets(paths: list[str], directory: str, patterns: Iterable[str], own: set[str]) -> list[str]:
    for pattern in patterns:
        with contextlib.suppress(CannotTell):
            matches = (absolute(directory, path) for path in Disk().matches(directory, pattern))
            paths += (path for path in matches if path not in own)
    return list(dict.fromkeys([*paths, *map(Disk().real_path, paths)]))


def _digest(texts: Iterable[str]) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _cannot_tell(doubt: str) -> Change:
    return Change(f"gridflow cannot tell what the statement reads, since it {doubt}", False)
