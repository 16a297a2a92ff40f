"""Looks at the file system, each made once."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from bisect import bisect_left
from collections import Counter
from fnmatch import filter as matching
from itertools import islice

from gridflow.inputs.uses import CannotTell

MOST_FILES = 2_000
"""In one folder with all that is below it, or matched by one glob."""
_MOST_LISTED = 200_000
_MOST_COMPARED = 10_000_000
# On a shared file system, each look for a missing file is a round trip.
_MISSES_WORTH_A_LISTING = 200
# Each login node has its own copy of these, with its own inodes.
SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/")

is_glob = re.compile(r"[*?]|\[.{1,200}\]").search


class Entry:
    """What is at a path, with links followed."""

    __slots__ = ("changed", "is_folder", "stamp")

    def __init__(self, stamp: str, changed: float, is_folder: bool = False) -> None:
        self.stamp, self.changed, self.is_folder = stamp, changed, is_folder


def absolute(directory: str, path: str) -> str:
    joined = path if path.startswith("/") else f"{directory}/{path}"
    if "/." not in joined and "//" not in joined and not joined.endswith("/"):
        return joined
    head = ""
    for name in joined.split("/"):
        # After a link, `..` is the parent of wherever the link leads at the time, so it has to stay.
        if name == ".." and not head.endswith("/..") and not os.path.islink(head):
            head = head.rpartition("/")[0]
        elif name not in ("", "."):
            head = f"{head}/{name}"
    return head or "/"


def real_path(path: str) -> str:
    try:
        return os.path.realpath(path)
    except ValueError:
        return path


def escaped(text: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", text)


class Disk:
    def __init__(self) -> None:
        self._entries: dict[str, Entry | None] = {}
        self._misses: Counter[str] = Counter()
        self._present: dict[str, set[str]] = {}
        self._compared = 0
        self._listings: dict[str, list[str]] = {}
        self._matches: dict[tuple[str, str], list[str]] = {}
        self._trees: dict[tuple[str, str], dict[str, Entry] | None] = {}
        self._programs: dict[tuple[str, str, str], str | None] = {}
        self._real_folders: dict[str, str] = {}

    def entry(self, path: str) -> Entry | None:
        if path in self._entries:
            return self._entries[path]
        folder, _, name = path.rpartition("/")
        if (names := self._present.get(folder)) and name and name not in names:
            return None
        entry = self._entries[path] = _look(path)
        if entry is None:
            self._misses[folder] += 1
            if self._misses[folder] == _MISSES_WORTH_A_LISTING:
                with contextlib.suppress(CannotTell):
                    self._present[folder] = {".", "..", *self._listing(folder or "/")}
        return entry

    def is_folder(self, path: str) -> bool:
        entry = self.entry(path)
        return entry is not None and entry.is_folder

    def real_path(self, path: str) -> str:
        """For an absolute path. The files of one folder share the looks at the folders above them."""
        folder, _, name = path.rpartition("/")
        if name in ("", ".", "..") or os.path.islink(path):
            return real_path(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = real_path(f"{folder}/").rstrip("/")
        return f"{self._real_folders[folder]}/{name}"

    def matches(self, directory: str, pattern: str) -> list[str]:
        """As bash would give them: relative, if the pattern is."""
        if (directory, pattern) not in self._matches:
            found = [""]
            for index, step in enumerate(pattern.split("/")):
                heads = [f"{head}/" for head in found] if index else found
                if not is_glob(step):
                    found = [head + step for head in heads]
                    continue
                found = [head + name for head in heads for name in self._matching(absolute(directory, head), step)]
                if len(found) > MOST_FILES:
                    raise CannotTell(f"has a glob that matches more than {MOST_FILES:,} files")
            # Bash hands on a pattern that matches nothing, and a file may have that very name.
            self._matches[directory, pattern] = [
                path for path in found or [pattern] if self.entry(os.path.join(directory, path))
            ]
        return self._matches[directory, pattern]

    def tree(self, folder: str, state: str) -> dict[str, Entry]:
        """All that is below a folder, but for gridflow's state folder."""
        if (folder, state) not in self._trees:
            self._trees[folder, state] = self._walk(folder, state)
        if (tree := self._trees[folder, state]) is None:
            raise CannotTell(f"names {folder}, which holds more than {MOST_FILES:,} files")
        return tree

    def program(self, name: str, search_path: str, directory: str) -> str | None:
        """The file that a command name stands for, unless it is the system's."""
        key = (name, search_path, directory)
        if key not in self._programs:
            places = (absolute(directory, os.path.join(folder, name)) for folder in search_path.split(":"))
            found = next((path for path in places if self.entry(path) and self._can_run(path)), None)
            self._programs[key] = None if found is None or found.startswith(SYSTEM) else found
        return self._programs[key]

    def _can_run(self, path: str) -> bool:
        return not self.is_folder(path) and os.access(path, os.X_OK)

    def _matching(self, folder: str, step: str) -> list[str]:
        names, start = self._listing(folder), re.split(r"[*?[]", step)[0]
        names = names[bisect_left(names, start) : bisect_left(names, f"{start}\U0010ffff")]
        self._compared += len(names)
        if self._compared > _MOST_COMPARED:
            raise CannotTell("is one of many whose globs search a large folder")
        return [name for name in matching(names, step) if start or not name.startswith(".")]

    def _walk(self, top: str, state: str) -> dict[str, Entry] | None:
        tree: dict[str, Entry] = {}
        folders, seen = [top], {os.path.realpath(top), os.path.realpath(state)}
        while folders:
            folder = folders.pop()
            names = self._listing(folder)
            if len(tree) + len(names) > MOST_FILES:
                return None
            for path in (f"{folder}/{name}" for name in names):
                if (entry := self.entry(path)) is None:
                    continue
                if entry.is_folder and (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    folders.append(path)
                elif entry.is_folder and real == os.path.realpath(state):
                    continue
                tree[path] = entry
        return tree

    def _listing(self, folder: str) -> list[str]:
        if folder not in self._listings:
            try:
                with os.scandir(folder) as entries:
                    self._listings[folder] = sorted(entry.name for entry in islice(entries, _MOST_LISTED + 1))
            except OSError as error:
                _raise_unless_absent(error)
                self._listings[folder] = []
            except ValueError:
                self._listings[folder] = []
        if len(self._listings[folder]) > _MOST_LISTED:
            raise CannotTell(f"looks into {folder}, which holds more than {_MOST_LISTED:,} files")
        return self._listings[folder]


def _look(path: str) -> Entry | None:
    link, linked = "", 0.0
    try:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            link, linked = f">{os.readlink(path)}", found.st_ctime
            found = os.stat(path)
    except OSError as error:
        _raise_unless_absent(error)
        return Entry(link, linked) if link else None
    except ValueError:
        return None
    changed = max(found.st_ctime, linked)
    if stat.S_ISDIR(found.st_mode):
        return Entry(f"folder{link}", changed, True)
    if stat.S_ISCHR(found.st_mode):
        return Entry(f"device{link}", linked)
    identity = "" if path.startswith(SYSTEM) else f" {found.st_ctime_ns:x} {found.st_ino:x}"
    return Entry(f"{found.st_size:x} {found.st_mtime_ns:x}{identity}{link}", changed)


def _raise_unless_absent(error: OSError) -> None:
    """A read that failed says nothing about the file. What the caller may not see, the job may not see either."""
    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES):
        raise CannotTell(f"names {error.filename}, which could not be examined ({error.strerror})")
