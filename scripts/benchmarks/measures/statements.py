"""Statements that each have a job or a process of their own."""

from __future__ import annotations

from dataclasses import replace

from scripts.benchmarks import peers
from scripts.benchmarks.contenders import (
    ARRAY,
    CORES,
    PACKED,
    PATHS,
    XARGS,
    array,
    gridflow,
    plain_python,
    rules_run,
    worker,
    xargs,
    xargs_with_records,
)
from scripts.benchmarks.model import Contender, Measure, Target


def one_statement() -> Measure:
    """The delay runs from the output's modification time until the call returns."""
    ours = [gridflow(f"gridflow, {path}", site, 1, repeats=5) for site, path in PATHS.items()]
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
    targets = [Target(f"{PATHS[each.site]}: returns in under 0.2 s", "delay", each.name, "<", 0.2) for each in ours]
    return Measure("one", "One short statement", ("delay", "trip"), contenders, tuple(targets))


def slurm_list(size: int) -> Measure:
    contenders = (
        array("slurm", size),
        gridflow("gridflow", "slurm", size),
        gridflow(PACKED, "slurm", size, pack="auto"),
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


def local_list(size: int) -> Measure:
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
        Target("within 1.4 times xargs -P", "seconds", "gridflow", "<=", 1.4, over=XARGS),
        Target("as rules, at least 15 times faster than Snakemake", "seconds", "Snakemake", ">=", 15, over=rules),
    )
    return Measure("local", f"{size:,} one-line statements locally", ("seconds",), contenders, targets)


def local_many(size: int) -> Measure:
    hyperqueue = (peers.hyperqueue(size, 200, fastest=fastest) for fastest in (False, True))
    contenders = (xargs(size), gridflow("gridflow", "local", size), *hyperqueue)
    target = Target("within 1.4 times xargs -P", "seconds", "gridflow", "<=", 1.4, over=XARGS)
    return Measure("local-many", f"{size:,} one-line statements locally", ("seconds",), contenders, (target,))


def chain(size: int) -> Measure:
    """By hand, all steps are submitted at the start. gridflow submits a step when the one before it has completed."""
    floor = Contender("hand-written afterok chain", "floor", "slurm", worker("chain", by_hand=True), size)
    ours = Contender("gridflow", "gridflow", "slurm", worker("chain", by_hand=False), size)
    target = Target("within 1.2 times the hand-written chain", "trip", ours.name, "<=", 1.2, over=floor.name)
    return Measure("chain", f"A chain of {size} steps on Slurm", ("trip",), (floor, ours), (target,))


def sizing(size: int) -> Measure:
    """Three job names hold up to 30, 400 and 1,500 MiB for 2 s.

    GB-hours are the GiB requested times the wall time, over all attempts.
    """
    fixed = Contender("asking 8G", "gridflow", "slurm", worker("gridflow_sizing", memory="8G"), size, repeats=1)
    auto = replace(
        fixed, name='second run, "auto"', command=worker("gridflow_sizing", memory="auto"), first=fixed.command
    )
    target = Target("at most 0.3 times the GB-hours, all completed", "gb_hours", auto.name, "<=", 0.3, over=fixed.name)
    title = f"Memory reserved for {size} mixed statements on Slurm"
    return Measure("sizing", title, ("gb_hours", "attempts"), (fixed, auto), (target,))
