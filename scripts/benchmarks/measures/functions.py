"""Python functions as jobs."""

from __future__ import annotations

from scripts.benchmarks import peers
from scripts.benchmarks.contenders import (
    PACKED,
    packed_map,
    process_pool,
    worker,
)
from scripts.benchmarks.model import Contender, Measure, Target


def unpacked(name: str, title: str, size: int, repeats: int) -> Measure:
    """The whole call runs from making the executor until all values are there.

    gridflow gets one `submit` for each call, and submitit one array. For a single function, Slurm's own delay varies by
    more than the difference between the two.
    """
    ours = Contender("gridflow", "gridflow", "slurm", worker("gridflow_functions"), size, repeats)
    usual, tuned = peers.submitit_functions(size, 200, 1), peers.submitit_functions(size, 200, repeats, fastest=True)
    targets = (
        *[Target("one sbatch call", "sbatch", ours.name, "==", 1)] * (size > 1),
        Target("no slower than submitit, tuned", "trip", ours.name, "<=", 1, over=tuned.name),
    )
    return Measure(name, title, ("trip", "seconds"), (ours, usual, tuned), targets)


def packed(calls: int, slots: int) -> Measure:
    """A function that returns a number and touches no file. The floor has a process for each core."""
    dask = [peers.dask_jobqueue(calls, 200, slots, fastest=fastest) for fastest in (False, True)]
    contenders = (process_pool("ProcessPoolExecutor", calls), packed_map(PACKED, calls), *dask)
    targets = tuple(
        Target(f"at least 4 times faster than {peer.name}", "seconds", peer.name, ">=", 4, over=PACKED) for peer in dask
    )
    return Measure("pack-functions", f"{calls:,} trivial functions on Slurm", ("seconds",), contenders, targets)


def million(few: int, many: int) -> Measure:
    """One `map` at two sizes, with the default `chunksize`. Each value is checked as it comes, and none is kept."""
    small, large = (
        packed_map(f"gridflow, {calls:,}", calls, repeats=repeats, limit=1800)
        for calls, repeats in ((few, 3), (many, 1))
    )
    targets = (
        Target("the driver under 500 MB", "memory", large.name, "<", 500),
        Target(f"at most 12 times as long as {few:,}", "seconds", large.name, "<=", 12, over=small.name),
    )
    # It holds a future for every call, which would be gigabytes at the larger size.
    floor = process_pool(f"ProcessPoolExecutor, {few:,}", few, repeats=1)
    title = f"{many:,} functions through map on Slurm"
    return Measure("million", title, ("seconds", "memory"), (floor, small, large), targets)


def shared_argument(size: int, megabytes: int) -> Measure:
    """Packed calls that each read the argument. The bytes written include the journal.

    Submitting runs until the last call is stored, while the first jobs already share the cores.
    """
    contenders = tuple(
        Contender(
            name, "gridflow", "slurm", worker("gridflow_functions", megabytes=megabytes, kind=kind), size, 1, 1200
        )
        for name, kind in (("bytes, by map", "bytes"), ("numpy array, by submit", "array"))
    )
    targets = tuple(
        target
        for each in contenders
        for target in (
            Target(
                f"{each.name}: stored once (under {1.5 * megabytes:g} MB)", "written", each.name, "<", 1.5 * megabytes
            ),
            Target(f"{each.name}: the driver under 400 MB", "memory", each.name, "<", 400),
        )
    )
    title = f"An argument of {megabytes} MB shared by {size:,} calls"
    return Measure("argument", title, ("written", "memory", "submitting"), contenders, targets)
