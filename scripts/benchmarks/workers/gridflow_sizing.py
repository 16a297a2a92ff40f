"""A mixed workload of three kinds of statement, and the memory that all of its attempts reserved."""

import os
import sys

import gridflow
from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_records
from scripts.benchmarks.workers import work

_MIB_BY_KIND = {"count": 30, "align": 400, "sort": 1500}
_HOLD_MEMORY = "import time; held = b'x' * ({mib} << 20); time.sleep(2)"

jobs = []
for number, statement in enumerate(work.statements()):
    kind = list(_MIB_BY_KIND)[number % len(_MIB_BY_KIND)]
    # Within a kind, needs differ by up to a third.
    program = _HOLD_MEMORY.format(mib=_MIB_BY_KIND[kind] * (12 - number % 5) // 12)
    text = f'{sys.executable} -S -c "{program}"; {statement}'
    jobs.append(gridflow.submit(text, job_name=kind, job_memory=work.options()["memory"]))

ids = {attempt.job_id for job in jobs for attempt in job.result().attempts}
records = [record for record in read_records(StateFolder(os.getcwd(), Settings())) if record.job_id in ids]
reserved = 0.0
for record in records:
    assert record.resources.memory and record.usage.wall_t is not None, f"job {record.job_id} was not measured"
    reserved += record.resources.memory / 1024 * record.usage.wall_t / 3600
assert len(records) == len(ids), "an attempt has no record"
work.report(gb_hours=reserved, attempts=len(records))
