"""Statements that share allocations."""

from __future__ import annotations

from scripts.benchmarks import peers
from scripts.benchmarks.contenders import (
    ARRAY,
    PACKED,
    PATHS,
    XARGS,
    array,
    gridflow,
    plain_python,
    worker,
    xargs,
    xargs_with_records,
)
from scripts.benchmarks.model import Contender, Measure, Target


def against_array(name: str, site: str, size: int, times: int) -> Measure:
    contenders = (array(site, size, repeats=1), gridflow(PACKED, site, size, pack="auto"))
    target = Target(f"at least {times} times faster than the hand-written array", "seconds", ARRAY, ">=", times, PACKED)
    return Measure(name, f"Packing {size:,} statements on {PATHS[site]}", ("seconds",), contenders, (target,))


def many(size: int) -> Measure:
    hyperqueue = [peers.hyperqueue(size, 200, fastest=fastest) for fastest in (False, True)]
    contenders = (xargs(size), xargs_with_records(size), gridflow(PACKED, "slurm", size, pack="auto"), *hyperqueue)
    targets = (
        Target("within 1.4 times xargs -P", "seconds", PACKED, "<=", 1.4, over=XARGS),
        *(Target(f"ahead of {peer.name}", "seconds", PACKED, "<", 1, over=peer.name) for peer in hyperqueue),
        Target("at most 20 sbatch calls", "sbatch", PACKED, "<=", 20),
    )
    return Measure("pack-many", f"Packing {size:,} statements on Slurm", ("seconds",), contenders, targets)


def long(size: int, slots: int, seconds: int) -> Measure:
    plain = gridflow(
        "gridflow, unpacked", "slurm", size, repeats=1, statement=f"sleep {seconds}; echo {{n}} > out/{{n}}"
    )
    packed = gridflow(PACKED, "slurm", size, pack="auto", repeats=1, statement=plain.statement)
    target = Target("packed within 1.2 times unpacked", "seconds", PACKED, "<=", 1.2, over=plain.name)
    title = f"{size} statements of sleep {seconds} on {slots} Slurm slots"
    return Measure("pack-long", title, ("seconds",), (plain, packed), (target,))


def whole_nodes(slots: int, seconds: int) -> Measure:
    waves = 3
    size, needed, statement = waves * slots, waves * seconds, f"sleep {seconds}; echo {{n}} > out/{{n}}"
    command = worker("gridflow_run", job_pack="auto", cluster_pack_threads="node")
    ours = Contender("gridflow, whole nodes", "gridflow", "slurm", command, size, statement=statement)
    target = Target(f"within 1.3 times the {needed} s that they need", "seconds", ours.name, "<=", 1.3 * needed)
    title = f"{size} statements of sleep {seconds} on whole nodes with {slots} slots in all"
    return Measure("whole-nodes", title, ("seconds",), (xargs(size, slots, statement=statement), ours), (target,))


def lingering(size: int) -> Measure:
    """The time of each call is the mean, with the first call's wait in the queue. Allocations are distinct job ids."""
    ours = Contender(PACKED, "gridflow", "slurm", worker("gridflow_linger"), size)
    targets = (
        Target("one allocation", "allocations", PACKED, "==", 1),
        Target("one sbatch call", "sbatch", PACKED, "==", 1),
        Target("under 50 ms for each call", "each_call", PACKED, "<", 0.05),
    )
    contenders = (plain_python("subprocess.run", "calls", size), ours)
    title = f"{size} short packed calls on Slurm, one after another"
    return Measure("linger", title, ("each_call", "allocations"), contenders, targets)
