"""A Python function for each statement, through `JobPoolExecutor`."""

import itertools
import os
import time

from gridflow import JobPoolExecutor
from scripts.benchmarks.workers import work


def square(number: int) -> int:
    with open(f"out/{number}", "w"):
        return number * number


def look_up(number: int, table: bytes) -> int:
    with open(f"out/{number}", "w"):
        return int(table[-1 - number])


def squares(numbers: range) -> None:
    with work.timed(), JobPoolExecutor() as pool:
        values = [job.result() for job in [pool.submit(square, number) for number in numbers]]
    assert values == [number * number for number in numbers]


def share(numbers: range, megabytes: int, kind: str) -> None:
    """An array can change between two submits, so each must compare it. Within a map nothing can."""
    if kind == "array":
        import numpy

        table = numpy.random.default_rng(0).integers(256, size=megabytes * 10**6, dtype=numpy.uint8)
    else:
        table = os.urandom(megabytes * 10**6)
    with JobPoolExecutor(job_pack="auto") as pool:
        began = time.monotonic()
        if kind == "array":
            values = (job.result() for job in [pool.submit(look_up, number, table) for number in numbers])
        else:
            values = pool.map(look_up, numbers, itertools.repeat(table))
        work.report(submitting=time.monotonic() - began)
        assert list(values) == [table[-1 - number] for number in numbers]


options = work.options()
(share if options else squares)(range(len(work.statements())), **options)
