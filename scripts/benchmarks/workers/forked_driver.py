"""A forked worker for each statement, as ruffus makes them. Without gridflow, each only sleeps."""

import multiprocessing
import os
import time

from scripts.benchmarks.workers import work

options = work.options()
if not options["is_bare"]:
    import gridflow


def run(statement: str) -> None:
    [result] = gridflow.run(statement, job_name=options["name"])
    assert result.executor == "GridExecutor", result.executor


def sleep(number: int) -> None:
    with open(f"{work.OUTPUTS}/{number}", "w"):
        pass
    while not os.path.exists("go"):
        time.sleep(0.5)


statements = work.statements()
with multiprocessing.get_context("fork").Pool(len(statements)) as pool:
    if options["is_bare"]:
        pool.map(sleep, range(len(statements)), chunksize=1)
    else:
        pool.map(run, statements, chunksize=1)
