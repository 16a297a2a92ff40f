"""What rule files cost."""

from __future__ import annotations

from dataclasses import replace

from scripts.benchmarks.contenders import (
    plain_python,
    rules_cost,
    rules_planned,
    rules_run,
)
from scripts.benchmarks.model import Measure, Target


def planning(few: int, many: int) -> Measure:
    """`dry-run --json` on two rules. It is the work of one core in Python, so a slower core can miss the target."""
    small, large = (rules_planned(f"gridflow, {size:,}", size) for size in (few, many))
    targets = (
        Target("under 5 s", "seconds", large.name, "<", 5),
        Target("under 500 MB", "memory", large.name, "<", 500),
        Target(f"at most 12 times as long as {few:,}", "seconds", large.name, "<=", 12, over=small.name),
    )
    floor = plain_python(f"printing the JSON, {many:,}", "plan", many)
    return Measure("plan", f"Planning {many:,} instances", ("seconds", "memory"), (floor, small, large), targets)


def checkpoint(few: int, many: int) -> Measure:
    """All bytes that the driver of a local `gridflow run` writes."""
    small, large = (rules_run(f"gridflow, {size:,}", size, repeats=1) for size in (few, many))
    # Linear growth gives 10, and growth with the square 100.
    target = Target(f"at most 12 times the bytes of {few:,}", "written", large.name, "<=", 12, over=small.name)
    title = f"State written by a run of {many:,} instances"
    return Measure("checkpoint", title, ("written", "seconds"), (small, large), (target,))


def nothing_to_do(few: int, many: int) -> Measure:
    """Two rules really run, locally. The figures are the median time and the largest peak of five more runs."""
    small, large = (rules_cost(f"gridflow, {size:,}", "again", size) for size in (few, many))
    targets = (
        Target("under 5 s", "seconds", large.name, "<", 5),
        Target("under 400 MB", "memory", large.name, "<", 400),
        Target(f"at most 12 times as long as {few:,}", "seconds", large.name, "<=", 12, over=small.name),
    )
    title = f"A run of {many:,} instances with nothing to do"
    return Measure("again", title, ("seconds", "memory"), (small, large), targets)


def reading(mebibytes: int) -> Measure:
    """The kernel's count of the bytes that the driver has read, which includes Python's own files."""
    empty = rules_cost("empty inputs", "reads", 20, mebibytes=0)
    large = rules_cost(f"inputs of {mebibytes} MiB", "reads", 20, mebibytes=mebibytes)
    figures = {"read_first": "before the first job", "read_again": "in a second run"}
    targets = tuple(
        Target(f"{when}, within 1.1 times those for empty inputs", figure, large.name, "<=", 1.1, over=empty.name)
        for figure, when in figures.items()
    )
    return Measure("reads", "Bytes that the driver reads for 20 inputs", tuple(figures), (empty, large), targets)


def sharing(few: int, many: int) -> Measure:
    """The driver's calls of `stat`, `lstat`, `scandir` and `listdir` in a folder with a file for each instance.

    Every instance reads it, as a folder and through a glob.
    """
    small, large = (rules_cost(f"gridflow, {size:,}", "looks", size) for size in (few, many))
    target = Target(f"at most 12 times those of {few:,}", "looks", large.name, "<=", 12, over=small.name)
    return Measure("looks", f"Looks at a folder that {many:,} instances share", ("looks",), (small, large), (target,))


def temporary_files(samples: int) -> Measure:
    """With `-j 8`, two steps each write 250,000 bytes for a sample, and then add up the sizes of all such files."""
    kept = rules_cost("kept", "temporary", samples, temporary=False)
    removed = rules_cost("temporary = true", "temporary", samples, temporary=True)
    target = Target("under a fifth of their total size", "on_disk", removed.name, "<", 0.2, over=kept.name)
    title = f"Temporary files of three steps over {samples} samples"
    return Measure("temporary", title, ("on_disk", "trip"), (kept, removed), (target,))


def pilot(mebibytes: int) -> Measure:
    """A command holds its whole input in memory for 5 s. Three inputs run first, and then one ten times as large.

    The figures are those of the large one. "By history alone" does not declare the input, so its size is unknown.
    """
    blind, sized = (
        replace(rules_cost(name, "pilot", 3, mebibytes=mebibytes, declared=declared), site="slurm")
        for name, declared in (("by history alone", False), ("by the size of the input", True))
    )
    target = Target("not killed first", "attempts", sized.name, "==", 1)
    title = 'A sample ten times as large as the pilot, with "auto" memory on Slurm'
    return Measure("pilot", title, ("attempts", "asked", "trip"), (blind, sized), (target,))
