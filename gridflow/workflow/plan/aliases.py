"""Another path to a declared output: through a link, or from outside the working directory."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator

from gridflow.model.rereading import if_readable
from gridflow.workflow.plan.model import Instance
from gridflow.workflow.plan.paths import PathIndex
from gridflow.workflow.read.text import GLOB_PART, Glob, as_glob, parents, path_key

# As many as Linux follows.
_MOST_LINKS = 40


class Aliases:
    def __init__(self, examples: Iterable[str], outputs: PathIndex[Instance], directory: str) -> None:
        """The outputs of one instance of each rule are enough to show the folders that all of them share."""
        self._directory = directory
        self._real = functools.cache(self._find_real)
        self._spellings = functools.cache(self._find_spellings)
        self._declared = {self._real(directory): ""}
        for folder in sorted({folder for path in examples for folder in parents(path_key(path, directory))}):
            # A link that a rule makes is not there in a clean run, and must not change the plan of the next.
            if not any(outputs.covering(folder)):
                self._declared.setdefault(self._real(os.path.join(directory, folder)), f"{folder}/")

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

    def _find_real(self, folder: str) -> str:
        """One look for each folder, since every sample may have its own."""
        parent, name = os.path.split(folder.rstrip("/"))
        if name in ("", ".", "..") or os.path.islink(folder.rstrip("/")):
            return os.path.realpath(folder)
        return os.path.join(self._real(parent), name)

    def _find_spellings(self, folder: str) -> tuple[str, list[str]]:
        real = self._real(os.path.join(self._directory, folder))
        holders = (holder for holder in (real, *parents(real)) if holder in self._declared)
        return real, list(dict.fromkeys(self._declared[one] + f"{real}/"[len(one) + 1 :] for one in holders))
