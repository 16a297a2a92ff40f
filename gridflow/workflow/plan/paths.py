"""Which declared paths stand for a file, or for one another, whether or not anything is on the disk."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator
from glob import escape
from typing import Generic, TypeVar

from gridflow.workflow.read.text import GLOB_PART, Glob, parents, path_key, starting_with

T = TypeVar("T")


class PathIndex(Generic[T]):
    """Files, folders and globs, each with a value. Add them all before the first question."""

    def __init__(self, directory: str) -> None:
        self.by_key: dict[str, T] = {}
        self._directory = directory
        self._patterns: dict[str, str] = {}
        self._globs: dict[str, list[tuple[str, T]]] = {}
        """By the text before the first wildcard, so that a path is not tried against those of every sample."""

    def add(self, path: str, value: T) -> T:
        """Returns the value that the path has now, which is that of the first to add it."""
        if (key := path_key(path, self._directory)) not in self.by_key and type(path) is Glob:
            pattern = self._patterns[key] = path_key(path.pattern, self._directory)
            self._globs.setdefault(GLOB_PART.split(pattern)[0], []).append((pattern, value))
        return self.by_key.setdefault(key, value)

    @functools.cached_property
    def folders(self) -> set[str]:
        """Those that hold a declared path."""
        innermost = {key.rpartition("/")[0] for key in self.by_key} - {""}
        return innermost.union(*map(parents, innermost))

    def covering(self, key: str) -> Iterator[T]:
        """Those that name, match or hold the file, the closest first."""
        for path in (key, *parents(key)):
            if path in self.by_key:
                yield self.by_key[path]
            for pattern, value in self._globs_before(path):
                if _regex(pattern).fullmatch(path):
                    yield value

    def within(self, folder: str) -> Iterator[T]:
        keys = starting_with(f"{folder}/", self._sorted) if folder in self.folders else ()
        return (self.by_key[key] for key in keys)

    def matching(self, glob: Glob) -> Iterator[T]:
        """Those whose own text the glob matches, or that of a folder which holds them."""
        pattern = path_key(glob.pattern, self._directory)
        for key in starting_with(GLOB_PART.split(pattern)[0], self._sorted):
            if any(map(_regex(pattern).fullmatch, (key, *parents(key)))):
                yield self.by_key[key]

    def overlapping(self, path: str) -> Iterator[T]:
        """All that may stand for a file which the path stands for too. One can come twice."""
        key = path_key(path, self._directory)
        yield from self.covering(key)
        if type(path) is not Glob:
            yield from self.within(key)
            return
        yield from self.matching(path)
        pattern = path_key(path.pattern, self._directory)
        prefix = GLOB_PART.split(pattern)[0]
        yield from (value for other, value in self._globs_before(prefix) if may_overlap(pattern, other))
        for key in starting_with(prefix, self._sorted):
            # A shorter path may be a folder that the glob leads into.
            is_possible = key in self._patterns or "**" in pattern or key.count("/") < pattern.count("/")
            if is_possible and may_overlap(pattern, self._patterns.get(key) or escape(key)):
                yield self.by_key[key]

    def _globs_before(self, text: str) -> Iterator[tuple[str, T]]:
        for length in self._prefix_lengths:
            if length <= len(text):
                yield from self._globs.get(text[:length], ())

    @functools.cached_property
    def _prefix_lengths(self) -> list[int]:
        return sorted(set(map(len, self._globs)), reverse=True)

    @functools.cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.by_key)


def index_of(paths: Iterable[str], directory: str) -> PathIndex[bool]:
    index: PathIndex[bool] = PathIndex(directory)
    for path in paths:
        index.add(path, True)
    return index


def reached_by(path: str, key: str, is_folder: bool, directory: str) -> str | None:
    """The match of a glob, or the folder, that would be or hold a file if that were on the disk."""
    start = path_key(path.pattern if type(path) is Glob else path, directory)
    if type(path) is not Glob:
        return start if start in (".", key, *parents(key)) else None
    for root in (*reversed(list(parents(key))), *[key] * (is_folder or not path.endswith("/"))):
        names = zip(reversed(root.split("/")), reversed(start.split("/")), strict=False)
        if _regex(start).fullmatch(root) and not any(name[:1] == "." != wanted[:1] for name, wanted in names):
            return root
    return None


def may_overlap(one: str, other: str) -> bool:
    """Whether two globs can lead to one file, as a match or inside one. In doubt they can."""
    for names in zip(one.split("/"), other.split("/"), strict=False):
        if "**" in names:
            break
        fewer, more = sorted(map(GLOB_PART.split, names), key=len)
        if len(fewer) == 1:
            if not _regex("".join(more)).fullmatch(fewer[0]):
                return False
        else:
            (short_start, start), (short_end, end) = (sorted((fewer[at], more[at]), key=len) for at in (0, -1))
            if not (start.startswith(short_start) and end.endswith(short_end)):
                return False
    return True


@functools.lru_cache(maxsize=4096)
def _regex(pattern: str) -> re.Pattern[str]:
    """Matches the paths that a glob would, were they on the disk."""
    wildcards = {"*": "[^/]*", "**": ".*", "?": "[^/]"}
    parts = GLOB_PART.split(pattern)
    expression = "".join(
        wildcards.get(part[:2]) or fnmatch.translate(part)[:-2] if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    return re.compile(expression.replace(".*/", "(?:.*/)?"))
