"""A packed call for each statement, one after another."""

import time

import gridflow
from scripts.benchmarks.workers import work

statements = work.statements()
began = time.perf_counter()
ids = [gridflow.run(statement, job_pack="auto")[0].attempts[-1].job_id for statement in statements]
work.report(each_call=(time.perf_counter() - began) / len(statements), allocations=len(set(ids)))
