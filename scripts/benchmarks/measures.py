"""Every measure, with its contenders and targets. The repeats and limits keep a whole run near an hour."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from scripts.benchmarks import peers
from scripts.benchmarks.contenders import (
    ARRAY,
    CORES,
    XARGS,
    array,
    gridflow,
    plain_python,
    rules_cost,
    rules_planned,
    rules_run,
    worker,
    xargs,
    xargs_with_records,
)
from scripts.benchmarks.model import Contender, Measure, Target
from scripts.rig.testbed import python_module

Scale = Callable[[int], int]
"""Turns a full-size count into the one for this run."""

_PATHS = {"local": "local", "slurm": "Slurm", "sge": "Grid Engine", "sge-drmaa": "Grid Engine, DRMAA"}
_PACKED = "gridflow, packed"


def make_measures(is_quick: bool, slots: int) -> dict[str, Measure]:
    def scale(count: int) -> int:
        return max(2, count // 50) if is_quick else count

    measures = (
        _importing(),
        _one_statement(),
        _slurm_list(scale(200)),
        _local_list(scale(1000)),
        _packed("pack-slurm", "slurm", scale(1000), times=10),
        _packed("pack-drmaa", "sge-drmaa", scale(1000), times=25),
        _packed_many(scale(10_000)),
        _packed_long(2 * slots, slots, seconds=scale(10)),
        _functions("function", "One Python function on Slurm", 1, repeats=15),
        _functions("functions", f"{scale(200)} Python functions on Slurm, not packed", scale(200), repeats=3),
        _shared_argument(scale(1000), megabytes=scale(100)),
        _chain(scale(20)),
        _sizing(max(3, scale(15))),
        _queued(scale(10_000), scale(100_000)),
        _planning(scale(10_000), scale(100_000)),
        _checkpoint(scale(400), scale(4000)),
        _nothing_to_do(scale(10_000), scale(100_000)),
        _reading(mebibytes=scale(60)),
        _sharing(scale(100), scale(1000)),
        # Last, since its thousand jobs are slow to leave the machine.
        _waiting(scale(1000), slots, seconds=scale(15)),
    )
    return {measure.name: measure for measure in measures}


def _importing() -> Measure:
    command = tuple(python_module("benchmarks.workers.importing"))
    ours = Contender("import gridflow", "gridflow", "local", (*command, "gridflow"), repeats=9, finishes=False)
    floor = replace(ours, name="import concurrent.futures", role="floor", command=(*command, "concurrent.futures"))
    target = Target("under 50 ms", "loading", ours.name, "<", 0.05)
    return Measure("import", "Importing", ("loading",), (floor, ours), (target,))


def _one_statement() -> Measure:
    ours = [gridflow(f"gridflow, {path}", site, 1, repeats=5) for site, path in _PATHS.items()]
    contenders = (
        plain_python("subprocess.run", "run", 1),
        array("slurm", 1, "by hand, Slurm"),
        array("sge", 1, "by hand, Grid Engine"),
        *ours,
        peers.cgatcore("cgat-core, Slurm", "slurm", 1, 60),
        *(peers.cgatcore("cgat-core, DRMAA", "sge-drmaa", 1, 60, fastest=fastest) for fastest in (False, True)),
        *(peers.submitit("submitit, Slurm", 1, 60, fastest=fastest) for fastest in (False, True)),
        *(peers.psij("PSI/J, Slurm", "slurm", 1, 60, fastest=fastest) for fastest in (False, True)),
    )
    targets = [Target(f"{_PATHS[each.site]}: returns in under 0.2 s", "delay", each.name, "<", 0.2) for each in ours]
    return Measure("one", "One short statement", ("delay", "trip"), contenders, tuple(targets))


def _slurm_list(size: int) -> Measure:
    contenders = (
        array("slurm", size),
        gridflow("gridflow", "slurm", size),
        gridflow(_PACKED, "slurm", size, pack="auto"),
        peers.cgatcore("cgat-core", "slurm", size, 20),
        *(peers.submitit("submitit", size, 80, fastest=fastest) for fastest in (False, True)),
        *(peers.psij("PSI/J", "slurm", size, 80, fastest=fastest) for fastest in (False, True)),
        *(peers.snakemake("slurm", size, 30, CORES, fastest=fastest) for fastest in (False, True)),
    )
    targets = (
        Target("one sbatch call", "sbatch", "gridflow", "==", 1),
        Target("within 1.2 times the hand-written array", "seconds", "gridflow", "<=", 1.2, over=ARRAY),
    )
    return Measure("slurm", f"{size:,} one-line statements on Slurm", ("seconds",), contenders, targets)


def _local_list(size: int) -> Measure:
    rules = "gridflow, rule file"
    contenders = (
        xargs(size),
        xargs_with_records(size),
        gridflow("gridflow", "local", size),
        rules_run(rules, size),
        peers.cgatcore("cgat-core", "local", size, 20),
        peers.psij("PSI/J", "local", size, 60),
        peers.snakemake("local", size, 200, CORES),
        peers.snakemake("local", size, 60, CORES, fastest=True),
    )
    targets = (
        Target("within 2 times xargs -P", "seconds", "gridflow", "<=", 2, over=XARGS),
        Target("as rules, at least 15 times faster than Snakemake", "seconds", "Snakemake", ">=", 15, over=rules),
    )
    return Measure("local", f"{size:,} one-line statements locally", ("seconds",), contenders, targets)


def _packed(name: str, site: str, size: int, times: int) -> Measure:
    contenders = (array(site, size, repeats=1), gridflow(_PACKED, site, size, pack="auto"))
    target = Target(
        f"at least {times} times faster than the hand-written array", "seconds", ARRAY, ">=", times, _PACKED
    )
    return Measure(name, f"Packing {size:,} statements on {_PATHS[site]}", ("seconds",), contenders, (target,))


def _packed_many(size: int) -> Measure:
    contenders = (xargs(size), xargs_with_records(size), gridflow(_PACKED, "slurm", size, pack="auto"))
    targets = (
        Target("within 2.5 times xargs -P", "seconds", _PACKED, "<=", 2.5, over=XARGS),
        Target("at most 20 sbatch calls", "sbatch", _PACKED, "<=", 20),
    )
    return Measure("pack-many", f"Packing {size:,} statements on Slurm", ("seconds",), contenders, targets)


def _packed_long(size: int, slots: int, seconds: int) -> Measure:
    plain = gridflow(
        "gridflow, unpacked", "slurm", size, repeats=1, statement=f"sleep {seconds}; echo {{n}} > out/{{n}}"
    )
    packed = gridflow(_PACKED, "slurm", size, pack="auto", repeats=1, statement=plain.statement)
    target = Target("packed within 1.2 times unpacked", "seconds", _PACKED, "<=", 1.2, over=plain.name)
    title = f"{size} statements of sleep {seconds} on {slots} Slurm slots"
    return Measure("pack-long", title, ("seconds",), (plain, packed), (target,))


def _functions(name: str, title: str, size: int, repeats: int) -> Measure:
    ours = Contender("gridflow", "gridflow", "slurm", worker("gridflow_functions"), size, repeats)
    usual, tuned = peers.submitit_functions(size, 200, 1), peers.submitit_functions(size, 200, repeats, fastest=True)
    targets = (
        *[Target("one sbatch call", "sbatch", ours.name, "==", 1)] * (size > 1),
        Target("no slower than submitit, tuned", "trip", ours.name, "<=", 1, over=tuned.name),
    )
    return Measure(name, title, ("trip", "seconds"), (ours, usual, tuned), targets)


def _shared_argument(size: int, megabytes: int) -> Measure:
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


def _chain(size: int) -> Measure:
    floor = Contender("hand-written afterok chain", "floor", "slurm", worker("chain", by_hand=True), size)
    ours = Contender("gridflow", "gridflow", "slurm", worker("chain", by_hand=False), size)
    target = Target("within 1.2 times the hand-written chain", "trip", ours.name, "<=", 1.2, over=floor.name)
    return Measure("chain", f"A chain of {size} steps on Slurm", ("trip",), (floor, ours), (target,))


def _sizing(size: int) -> Measure:
    fixed = Contender("asking 8G", "gridflow", "slurm", worker("gridflow_sizing", memory="8G"), size, repeats=1)
    auto = replace(
        fixed, name='second run, "auto"', command=worker("gridflow_sizing", memory="auto"), first=fixed.command
    )
    target = Target("at most 0.3 times the GB-hours, all completed", "gb_hours", auto.name, "<=", 0.3, over=fixed.name)
    title = f"Memory reserved for {size} mixed statements on Slurm"
    return Measure("sizing", title, ("gb_hours", "attempts"), (fixed, auto), (target,))


def _queued(few: int, many: int) -> Measure:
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


def _waiting(size: int, slots: int, seconds: int) -> Measure:
    def waiting(site: str, running: int) -> Contender:
        command = worker("gridflow_driver", job="wait", running=running, seconds=seconds)
        name, statement = f"{_PATHS[site]}, {running:,} running", "echo {n} > out/{n}; sleep 900"
        return Contender(name, "gridflow", site, command, size, 1, 480, statement, finishes=False)

    # Slurm's testbed cannot run them all: each job there has a daemon that reads all of /proc every second.
    contenders = (waiting("slurm", min(size, slots)), replace(waiting("sge", size), slots=size))
    targets = tuple(Target(f"{each.name}: under 1% of a core", "load", each.name, "<", 1) for each in contenders)
    return Measure(
        "waiting", f"A driver that waits on {size:,} jobs", ("load", "load_with_commands"), contenders, targets
    )


def _planning(few: int, many: int) -> Measure:
    small, large = (rules_planned(f"gridflow, {size:,}", size) for size in (few, many))
    targets = (
        Target("under 5 s", "seconds", large.name, "<", 5),
        Target("under 500 MB", "memory", large.name, "<", 500),
        Target(f"at most 12 times as long as {few:,}", "seconds", large.name, "<=", 12, over=small.name),
    )
    floor = plain_python(f"printing the JSON, {many:,}", "plan", many)
    return Measure("plan", f"Planning {many:,} instances", ("seconds", "memory"), (floor, small, large), targets)


def _checkpoint(few: int, many: int) -> Measure:
    small, large = (rules_run(f"gridflow, {size:,}", size, repeats=1) for size in (few, many))
    # Linear growth gives 10, and growth with the square 100.
    target = Target(f"at most 12 times the bytes of {few:,}", "written", large.name, "<=", 12, over=small.name)
    title = f"State written by a run of {many:,} instances"
    return Measure("checkpoint", title, ("written", "seconds"), (small, large), (target,))


def _nothing_to_do(few: int, many: int) -> Measure:
    small, large = (rules_cost(f"gridflow, {size:,}", "again", size) for size in (few, many))
    targets = (
        Target("under 5 s", "seconds", large.name, "<", 5),
        Target("under 400 MB", "memory", large.name, "<", 400),
        Target(f"at most 12 times as long as {few:,}", "seconds", large.name, "<=", 12, over=small.name),
    )
    title = f"A run of {many:,} instances with nothing to do"
    return Measure("again", title, ("seconds", "memory"), (small, large), targets)


def _reading(mebibytes: int) -> Measure:
    empty = rules_cost("empty inputs", "reads", 20, mebibytes=0)
    large = rules_cost(f"inputs of {mebibytes} MiB", "reads", 20, mebibytes=mebibytes)
    figures = {"read_first": "before the first job", "read_again": "in a second run"}
    targets = tuple(
        Target(f"{when}, within 1.1 times those for empty inputs", figure, large.name, "<=", 1.1, over=empty.name)
        for figure, when in figures.items()
    )
    return Measure("reads", "Bytes that the driver reads for 20 inputs", tuple(figures), (empty, large), targets)


def _sharing(few: int, many: int) -> Measure:
    small, large = (rules_cost(f"gridflow, {size:,}", "looks", size) for size in (few, many))
    target = Target(f"at most 12 times those of {few:,}", "looks", large.name, "<=", 12, over=small.name)
    return Measure("looks", f"Looks at a folder that {many:,} instances share", ("looks",), (small, large), (target,))
