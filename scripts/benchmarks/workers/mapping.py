"""Trivial functions through an executor's `map`: gridflow's, packed, or the standard library's."""

import os
from concurrent.futures import Executor

from scripts.benchmarks.workers import work
from scripts.benchmarks.workers.squares import check, square


def make_pool(is_bare: bool) -> Executor:
    if is_bare:
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(len(os.sched_getaffinity(0)))
    from gridflow import JobPoolExecutor

    return JobPoolExecutor(job_pack="auto")


options = work.options()
with make_pool(options["is_bare"]) as pool:
    check(pool.map(square, range(options["calls"])), options["calls"])
