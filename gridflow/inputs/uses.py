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

LOOKS = READS | NAMES
WRITES = OUTPUT | REPLACES | ALTERS | REMOVES

UNKNOWN = "\0"
"""Stands in a word for text that is known only when the statement runs."""
NUMBER = "\1"
"""The same, for text that is sure to be a number."""
SCRATCH = "/dev/null/scratch"
"""Stands for a path that is new with each run, such as the job's own TMPDIR."""


class Uses:
    __slots__ = ("doubt", "globs", "paths", "products")

    def __init__(self) -> None:
        self.paths: dict[str, int] = {}
        self.globs: dict[str, int] = {}
        """By absolute pattern."""
        self.products: dict[str, None] = {}
        self.doubt: str | None = None
        """Why it may name more than this. Completes the sentence "The statement ..."."""
