"""What a statement makes, and whether somebody else has been at it.

A program may prepare a file for its statement, as by writing a header. Run again, it does so under the orphan.
A snapshot therefore lists the products that were `prepared`, and gives the first size of those that are `appended` to.
"""

from __future__ import annotations

import glob
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable
from dataclasses import replace

from gridflow.inputs.disk import MOST_FILES, Disk, escaped, real_path
from gridflow.inputs.snapshot import Snapshot, uses_in
from gridflow.inputs.uses import APPENDS, OUTPUT, PRODUCT, READS, REMOVES, REPLACES, CannotTell
from gridflow.model import Task
from gridflow.model.rereading import if_readable

_is_number = re.compile(r"/\d+\Z").search


def written(task: Task, disk: Disk | None = None) -> list[str]:
    """The real paths that the statement surely leaves as its product."""
    disk = disk or Disk()
    return [disk.real_path(path) for path, use in uses_in(task, disk).paths.items() if use & PRODUCT]


def touched(task: Task) -> list[str]:
    """The absolute paths that the statement names and may change. For a pattern, its folder and what it matches."""
    uses = uses_in(task)
    patterns = [*(pattern for pattern, use in uses.globs.items() if use != READS), *uses.guesses]
    folders = [os.path.dirname(re.split(r"[*?[]", pattern)[0]) for pattern in patterns]
    matches = (path for pattern in patterns for path in itertools.islice(glob.iglob(pattern), MOST_FILES))
    return [*(path for path, use in uses.paths.items() if use != READS), *folders, *matches]


def appended(task: Task) -> list[str]:
    """The real paths that the statement surely adds its standard output to, and does not make anew."""
    paths = uses_in(task).paths if ">>" in task.statement or "tee" in task.statement else {}
    return [real_path(path) for path, use in paths.items() if use & APPENDS and not use & (REPLACES | REMOVES)]


def promised(task: Task) -> list[str]:
    """The files that must be there once the statement has completed, by its own text."""
    disk = Disk()

    def is_no_file(path: str) -> bool:
        """What follows `-o` may be a number, or the start of the names of several files."""
        try:
            return bool(_is_number(path) or disk.matches("/", f"{escaped(path)}?*"))
        except CannotTell:
            return False

    products = ((path, use) for path, use in uses_in(replace(task, outputs=())).paths.items() if use & PRODUCT)
    return [path for path, use in products if not (use & OUTPUT and is_no_file(path))]


def note_products(snapshot: Snapshot, task: Task, existing: Iterable[str], program_start: Callable[[], float]) -> None:
    """`existing` are those of its products that are there already."""
    sizes = {path: found.st_size if (found := _file(path)) else 0 for path in appended(task)}
    if prepared := [path for path in (*existing, *sizes) if _has_changed_since(path, program_start)]:
        snapshot["prepared"] = prepared
    if sizes:
        snapshot["appended"] = sizes


def why_spoiled(snapshot: Snapshot, completed: float | None, program_start: Callable[[], float]) -> str | None:
    """`completed` is the file system's time at which the statement completed, if it has."""
    for path in snapshot.get("prepared", ()):
        if _has_changed_since(path, program_start):
            return f"this program prepares {path} for the statement, and may have done so again"
    for path, size in snapshot.get("appended", {}).items() if completed else ():
        if not (found := _file(path)) or (found.st_ctime > (completed or 0) and found.st_size <= size):
            return f"what it added to {path} is gone"
    return None


def _has_changed_since(path: str, time: Callable[[], float]) -> bool:
    return (found := _file(path)) is not None and found.st_ctime >= time()


def _file(path: str) -> os.stat_result | None:
    found = if_readable(os.stat, path)
    return found if found and stat.S_ISREG(found.st_mode) else None
