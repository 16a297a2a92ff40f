"""The statements as one array job, through submitit."""

import submitit  # type: ignore[import-not-found]

from scripts.benchmarks.workers import work

options = work.options()
commands = [submitit.helpers.CommandFunction(["bash", "-c", statement]) for statement in work.statements()]
with work.timed():
    jobs = submitit.AutoExecutor("submitit", cluster="slurm").submit_array(commands)
    for job in submitit.helpers.as_completed(jobs, **options) if options else jobs:
        job.result()
