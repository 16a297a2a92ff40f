"""One job for each statement, through PSI/J, which has no arrays."""

import os
from pathlib import Path

import psij  # type: ignore[import-not-found]
from psij.executors.batch.slurm import SlurmExecutorConfig  # type: ignore[import-not-found]

from scripts.benchmarks.workers import work

options = work.options()
site = options.pop("site")
executor = psij.JobExecutor.get_instance(site, config=SlurmExecutorConfig(**options) if options else None)
statements = work.statements()
with work.timed():
    jobs = [psij.Job(psij.JobSpec("/bin/bash", ["-c", text], directory=Path(os.getcwd()))) for text in statements]
    for job in jobs:
        executor.submit(job)
    for job in jobs:
        status = job.wait()
        assert status.state == psij.JobState.COMPLETED, status
