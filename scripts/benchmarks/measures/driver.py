"""What the driver itself costs."""

from __future__ import annotations

from dataclasses import replace

from scripts.benchmarks.contenders import (
    PATHS,
    plain_python,
    worker,
)
from scripts.benchmarks.model import Contender, Measure, Target
from scripts.rig.testbed import python_module

_EARLIER = "c00e679"
"""The release in which every forked worker kept a DRMAA child."""


def importing() -> Measure:
    command = tuple(python_module("benchmarks.workers.importing"))
    ours = Contender("import gridflow", "gridflow", "local", (*command, "gridflow"), repeats=9, finishes=False)
    floor = replace(ours, name="import concurrent.futures", role="floor", command=(*command, "concurrent.futures"))
    target = Target("under 50 ms", "loading", ours.name, "<", 0.05)
    return Measure("import", "Importing", ("loading",), (floor, ours), (target,))


def queued(few: int, many: int) -> Measure:
    """One `submit` for each statement, on hold at Slurm.

    CPU time runs from the first call until 1,000 are submitted and the driver is idle.
    """
    command = worker("gridflow_driver", job="queue")
    small, large = (
        Contender(f"gridflow, {size:,}", "gridflow", "slurm", command, size, repeats, finishes=False)
        for size, repeats in ((few, 3), (many, 1))
    )
    targets = (
        Target("under 300 MB", "memory", large.name, "<", 300),
        Target(f"at most 12 times the CPU time of {few:,}", "cpu", large.name, "<=", 12, over=small.name),
    )
    floor = plain_python(f"bare futures, {many:,}", "hold", many, repeats=1)
    return Measure(
        "queued", f"{many:,} statements queued in one driver", ("cpu", "memory"), (floor, small, large), targets
    )


def forked(size: int) -> Measure:
    """A `multiprocessing` pool forks a worker for each statement, after `import gridflow`.

    The figures cover the driver and all its descendants. They are the median of five looks, from 5 s after the last job
    is queued. PSS divides a shared page among its processes.
    """
    statement = "echo {n} > out/{n}; until [ -e go ]; do sleep 0.5; done"
    ours = Contender("gridflow", "gridflow", "sge-drmaa", worker("forked"), size, 1, 300, statement)
    floor = replace(ours, name="workers that sleep", role="floor", site="local", command=worker("forked", is_bare=True))
    earlier = replace(ours, name=f"gridflow {_EARLIER}", role="peer", command=worker("forked", commit=_EARLIER))
    # Summed RSS counts a shared page once for each process, so it is shown but not judged.
    target = Target(f"at most half the summed PSS of {_EARLIER}", "pss", ours.name, "<=", 0.5, over=earlier.name)
    title = f"{size} forked workers that wait on DRMAA jobs"
    return Measure("forked", title, ("processes", "pss", "rss"), (floor, ours, earlier), (target,))


def waiting(size: int, slots: int, seconds: int) -> Measure:
    """The driver's CPU time over `seconds`, without and with the status commands that it starts."""

    def waiting(site: str, running: int) -> Contender:
        command = worker("gridflow_driver", job="wait", running=running, seconds=seconds)
        name, statement = f"{PATHS[site]}, {running:,} running", "echo {n} > out/{n}; sleep 900"
        return Contender(name, "gridflow", site, command, size, 1, 480, statement, finishes=False)

    # Slurm's testbed cannot run them all: each job there has a daemon that reads all of /proc every second.
    contenders = (waiting("slurm", min(size, slots)), replace(waiting("sge", size), slots=size))
    targets = tuple(Target(f"{each.name}: under 0.5% of a core", "load", each.name, "<", 0.5) for each in contenders)
    return Measure(
        "waiting", f"A driver that waits on {size:,} jobs", ("load", "load_with_commands"), contenders, targets
    )
