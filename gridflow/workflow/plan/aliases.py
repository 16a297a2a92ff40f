"""Another path to a declared output: through a link, or from outside the working directory."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator

from gridflow.model.rereading import if_readable
from gridflow.workflow.read.text import GLOB_PART, Glob, as_glob, parents, path_key

# As many as Linux follows.
_MOST_LINKS = 40


class Aliases:
    def __init__(self, outputs: Iterable[str], directory: str) -> None:
        """The outputs of one instance of each rule are enough to show the folders that all of them share."""
        self._directory = directory
        self._real = functools.cache(os.path.realpath)
        self._spellings = functools.cache(self._find_spellings)
        folders = {folder for path in outputs for folder in parents(f"{path_key(path, directory)}/x")}
        self._declared = {self._real(directory): ""}
        for folder in sorted(folders):
            if os.path.isdir(full_path := os.path.join(directory, folder)):
                self._declared.setdefault(self._real(full_path), f"{folder}/")

    def of(self, path: str) -> Iterator[str]:
        """How the rule file would spell each place that the path leads through, if an output could lie there."""
        is_glob = type(path) is Glob
        key = path_key(path.pattern if type(path) is Glob else path, self._directory)
        cut = (GLOB_PART.split(key)[0] if is_glob else key).rfind("/") + 1
        folder, name = key[:cut], key[cut:]
        for _ in range(_MOST_LINKS):
            real, spellings = self._spellings(folder)
            for alias in spellings:
                if alias + name != key:
                    yield as_glob(alias + name) if is_glob else alias + name
            if is_glob or not os.path.islink(link := f"{real}/{name}"):
                return
            folder, name = os.path.split(os.path.join(real, if_readable(os.readlink, link) or name).rstrip("/"))
            if name in ("", ".", ".."):
                return

    def _find_spellings(self, folder: str) -> tuple[str, list[str]]:
        real = self._real(os.path.join(self._directory, folder))
        holders = (holder for holder in (real, *parents(real)) if holder in self._declared)
        return real, list(dict.fromkeys(self._declared[one] + f"{real}/"[len(one) + 1 :] for one in holders))
