"""Each statement after the one before it: by `job_after`, or by Slurm's own dependencies and a look every 10 ms."""

import os
import subprocess
import time

from scripts.benchmarks.workers import work


def by_hand(statements: list[str]) -> None:
    os.mkdir("logs")
    with work.timed():
        after = []
        for statement in statements:
            command = ["sbatch", "--parsable", "--output=logs/%j", *after, f"--wrap={statement}"]
            after = [f"--dependency=afterok:{subprocess.check_output(command, text=True).strip()}"]
        while not os.path.exists(f"{work.OUTPUTS}/{len(statements) - 1}"):
            time.sleep(0.01)


def by_gridflow(statements: list[str]) -> None:
    from gridflow import submit

    with work.timed():
        after = []
        for statement in statements:
            after = [submit(statement, job_after=after)]
        after[0].result()


(by_hand if work.options()["by_hand"] else by_gridflow)(work.statements())
