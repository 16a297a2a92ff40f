"""What a statement does with each path that it names."""

from __future__ import annotations

# Plain bits: an enum.Flag costs a microsecond for each operation.
READS = 1
"""It surely reads the path, or asks whether it exists."""
NAMES = 2
"""It hands the path to a program, which may read it or write it."""
OUTPUT = 4
"""It first names the path as a program's output."""
REPLACES = 8
"""It surely overwrites the path."""
ALTERS = 16
"""It may create, extend or overwrite the path."""
REMOVES = 32
EARLY = 64
"""It overwrites or removes the path before it looks at any folder or glob that could hold it."""
READS_BACK = 128
"""It may read the path after a program has had it as its output."""
PRODUCT = 256
"""It leaves the path as its product."""
APPENDS = 512
"""It adds its standard output to the path."""

LOOKS = READS | NAMES
WRITES = OUTPUT | REPLACES | ALTERS | REMOVES

UNKNOWN = "\0"
"""Stands in a word for text that is known only when the statement runs."""
NUMBER = "\1"
"""The same, for text that is sure to be a number."""
SCRATCH = "/dev/null/scratch"
"""Stands for a path that is new with each run, such as the job's own TMPDIR."""


class CannotTell(Exception):
    """The argument completes the sentence "The statement ..."."""


def is_known(text: str) -> bool:
    return UNKNOWN not in text and NUMBER not in text


def parents(path: str) -> list[str]:
    found = []
    while path := path.rpartition("/")[0]:
        found.append(path)
    return found


class Uses:
    __slots__ = ("doubt", "globs", "guesses", "paths", "programs")

    def __init__(self) -> None:
        self.paths: dict[str, int] = {}
        self.globs: dict[str, int] = {}
        """By absolute pattern."""
        self.guesses: tuple[str, ...] = ()
        """Absolute patterns for the paths that it may read, and of which only a part is known before it runs."""
        self.programs: tuple[tuple[str, str, str], ...] = ()
        """Commands that bash looks up: name, search path and directory."""
        self.doubt: str | None = None
        """Why it may name more than this. Completes the sentence "The statement ..."."""

    def look(self, path: str, use: int, fresh: frozenset[str], is_declared_output: bool) -> None:
        """`fresh` holds the paths whose old contents are gone by now. What came first decides what a use means."""
        before, above = self.paths.get(path, 0), parents(path)
        if path in fresh or not fresh.isdisjoint(above):
            return
        if is_declared_output and use == NAMES and not before & LOOKS:
            use = OUTPUT
        elif before & OUTPUT:
            use = READS_BACK
        elif before & NAMES and not before & READS:
            use = NAMES
        elif before & REPLACES:
            # The command that overwrites it may have been skipped.
            before, use = before & ~REPLACES, use | ALTERS
        elif any(self.paths.get(folder, 0) & WRITES for folder in above):
            use |= ALTERS
        self.paths[path] = before | use

    def write(self, path: str, use: int, is_sure: bool) -> None:
        before = self.paths.get(path, 0)
        if use & REMOVES:
            for other in [other for other in self.paths if f"{other}/".startswith(f"{path}/")]:
                self.paths[other] &= ~PRODUCT
            before &= ~PRODUCT
        elif not is_sure:
            use = ALTERS
        elif use & OUTPUT and before & LOOKS:
            use = use & PRODUCT | REPLACES
        is_first = is_sure and use & (REPLACES | REMOVES) and not before and not self.globs
        if is_first and not any(self.paths.get(folder, 0) & LOOKS for folder in parents(path)):
            use |= EARLY
        self.paths[path] = before | (use & ~PRODUCT if path.startswith("/dev/") else use)
