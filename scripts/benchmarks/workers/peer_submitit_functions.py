"""A Python function for each statement, through submitit: one job, or one array."""

import submitit  # type: ignore[import-not-found]

from scripts.benchmarks.workers import work


def square(number: int) -> int:
    with open(f"out/{number}", "w"):
        return number * number


numbers, is_tuned = range(len(work.statements())), work.options()["is_tuned"]
with work.timed():
    executor = submitit.AutoExecutor("submitit", cluster="slurm")
    executor.update_parameters(slurm_use_srun=not is_tuned)
    jobs = executor.map_array(square, numbers) if len(numbers) > 1 else [executor.submit(square, 0)]
    # A job's own `result` looks once a second.
    ended = submitit.helpers.as_completed(jobs, poll_frequency=0.01 if len(jobs) == 1 else 0.1) if is_tuned else jobs
    values = [job.result() for job in ended]
assert sorted(values) == [number * number for number in numbers]
