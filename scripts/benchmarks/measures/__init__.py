"""Every measure, in the order of a run and with its size. The repeats and limits keep a whole run under two hours."""

from __future__ import annotations

from scripts.benchmarks.measures import driver, functions, packs, rules, statements, watching
from scripts.benchmarks.model import Measure


def make_measures(is_quick: bool, slots: int) -> dict[str, Measure]:
    def scale(count: int) -> int:
        return max(2, count // 50) if is_quick else count

    measures = (
        driver.importing(),
        statements.one_statement(),
        statements.slurm_list(scale(200)),
        statements.local_list(scale(1000)),
        statements.local_many(scale(10_000)),
        packs.against_array("pack-slurm", "slurm", scale(1000), times=10),
        packs.against_array("pack-drmaa", "sge-drmaa", scale(1000), times=30),
        packs.many(scale(10_000)),
        packs.long(2 * slots, slots, seconds=scale(10)),
        packs.whole_nodes(slots, seconds=1 if is_quick else 3),
        packs.lingering(scale(100)),
        functions.unpacked("function", "One Python function on Slurm", 1, repeats=15),
        functions.unpacked("functions", f"{scale(200)} Python functions on Slurm, not packed", scale(200), repeats=3),
        functions.packed(scale(10_000), slots),
        functions.million(scale(100_000), scale(1_000_000)),
        functions.shared_argument(scale(1000), megabytes=scale(100)),
        statements.chain(scale(20)),
        statements.sizing(max(3, scale(15))),
        driver.queued(scale(10_000), scale(100_000)),
        rules.planning(scale(10_000), scale(100_000)),
        rules.checkpoint(scale(400), scale(4000)),
        rules.nothing_to_do(scale(10_000), scale(100_000)),
        rules.reading(mebibytes=scale(60)),
        rules.sharing(scale(100), scale(1000)),
        rules.temporary_files(scale(200)),
        rules.pilot(mebibytes=scale(200)),
        watching.pages(scale(100_000)),
        driver.forked(scale(40)),
        # Last, since its thousand jobs are slow to leave the machine.
        driver.waiting(scale(1000), slots, seconds=scale(15)),
    )
    return {measure.name: measure for measure in measures}
