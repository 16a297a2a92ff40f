"""Keeping sample names and paths as text when they enter a command, and telling globs from plain paths."""

from __future__ import annotations

import bisect
import fnmatch
import glob
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from gridflow.errors import ConfigError

# A shell gives # and ~ a meaning only at the start of a word. macOS saves an accent as a character of its own.
_PLAIN_WORD = re.compile(r"(?![#~])[\w\u0300-\u036f@%+=:,./^#~-]*")
_PLAIN_NAME = re.compile(r"\w[\w\u0300-\u036f@%+=:,.-]*")
GLOB_PART = re.compile(r"(\*+|\?|\[[\w!^*?.\[-]+\])")

Folders = dict[str, list[str]]
"""Sorted listings, so that raw/{sample}_*.fq does not read a folder of all samples once for each of them."""


class UnsafeName(str):
    """A name from the user's data that a shell, or a path, might read as more than a name."""

    __slots__ = ()


class Glob(str):
    """A path that the rule wrote with `*`, `?` or `[...]`. In `pattern`, those of a sample's name are escaped."""

    pattern: str


def as_glob(pattern: str) -> Glob:
    path = Glob(pattern)
    path.pattern = str(pattern)
    return path


def as_data(text: str) -> str:
    return text if _PLAIN_NAME.fullmatch(text) else UnsafeName(text)


def plain(text: str, placeholder: str) -> str:
    """The text, if it is safe to put into a command as it is."""
    if type(text) is Glob:
        is_safe = text == text.pattern and _PLAIN_WORD.fullmatch(GLOB_PART.sub("x", text))
    else:
        is_safe = _PLAIN_WORD.fullmatch(text)
    if not is_safe:
        raise ConfigError(
            f"{text[:200]!r} has blanks or shell syntax, which {placeholder} would hand to the shell: "
            f"write {placeholder[:-1]}:q}}, outside any quotes"
        )
    return text


def quote(text: str) -> str:
    """One word for the shell. A glob's own wildcards stay outside the quotes."""
    if type(text) is not Glob:
        return shlex.quote(text)
    parts = GLOB_PART.split(text.pattern)
    return "".join(part if index % 2 or not part else shlex.quote(part) for index, part in enumerate(parts))


def file_name(text: str) -> str:
    """The nearest name that is safe as one part of a path, for the shell and for every scheduler."""
    return re.sub(r"[^\w.+@=-]|^\.", "_", text)


def matches(path: str, directory: str, folders: Folders | None = None) -> list[str]:
    """The files that a path stands for now, or when `folders` first read their folder."""
    if type(path) is Glob and (found := _glob(path.pattern, directory, {} if folders is None else folders)):
        return found
    # A plan asks this of every output, and os.path.exists pays for an exception on each that is absent.
    return [path] if os.access(path if path[0] == "/" else f"{directory}/{path}", os.F_OK) else []


def _glob(pattern: str, directory: str, folders: Folders) -> list[str]:
    folder, name = os.path.split(pattern)
    prefix = re.split(r"[*?[]", name)[0]
    if not prefix or glob.escape(folder) != folder:
        return sorted(glob.glob(pattern, root_dir=directory, recursive=True))
    if folder not in folders:
        try:
            folders[folder] = sorted(os.listdir(os.path.join(directory, folder)))
        except OSError:
            folders[folder] = []
    return [os.path.join(folder, entry) for entry in fnmatch.filter(starting_with(prefix, folders[folder]), name)]


def starting_with(prefix: str, ordered: Sequence[str]) -> Iterator[str]:
    later = (ordered[index] for index in range(bisect.bisect_left(ordered, prefix), len(ordered)))
    return itertools.takewhile(lambda text: text.startswith(prefix), later)


def path_key(path: str, directory: str) -> str:
    """One spelling for each file: normalised, and relative if it is inside the directory."""
    if "./" in path or "//" in path or path[-1:] in "/.":
        path = os.path.normpath(path)
    return path.removeprefix(f"{directory}/") if path[0] == "/" else path


def parents(key: str) -> Iterator[str]:
    """The folders that hold a path, innermost first."""
    while key := key.rpartition("/")[0]:
        yield key
