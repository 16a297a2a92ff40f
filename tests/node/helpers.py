"""Writes a job's files, and runs its elements as Slurm would."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

from gridflow.model import Task, read_log
from gridflow.model.resources import Resources
from gridflow.node import write_job
from gridflow.schedulers.slurm import Slurm
from gridflow.store.submission import Submission
from tests.backends.helpers import request

SECRET = "dummy-s3cret"
# In capitals, so that a statement's own output is not taken for a leak.
SHOW, SHOWN = 'echo "${MY_TOKEN^^}"', f"{SECRET.upper()}\n"


class Written:
    def __init__(self, statements, allocations=None, walltime=200, outputs=lambda position: ()):
        resources, size = Resources(walltime=walltime if allocations is None else 100_000), len(statements)
        asked = replace(request(Resources(walltime=walltime)), variables=(("MY_TOKEN", SECRET),))
        home, token = os.path.abspath("state"), os.urandom(6).hex()
        pack = {"packed": True, "has_workers": True, "group": "g"} if allocations else {}
        self.submission = Submission(home, token, "slurm", "a", resources, size, allocations or size, **pack)
        for folder in ("inbox", "work", "logs"):
            os.makedirs(f"{home}/{folder}", exist_ok=True)
        self.submission.create()
        tasks = [Task(text, text, asked, outputs=outputs(position)) for position, text in enumerate(statements)]
        self.script = write_job(self.submission, asked, tasks, Slurm())

    def start(self, element=0, job="7", stderr=subprocess.PIPE, **variables):
        variables |= {"PATH": os.defpath, "SLURM_JOB_ID": job, "SLURM_ARRAY_TASK_ID": str(element)}
        return subprocess.Popen([self.script], env=variables, stderr=stderr, text=True, start_new_session=True)

    def run(self, element=0, **options):
        """The exit status and stderr."""
        process = self.start(element, **options)
        _, stderr = process.communicate()
        return process.returncode, stderr

    def stdout(self, position=0):
        return read_log(f"{self.submission.log(position)}.out")


def holding_the_secret(folder="state"):
    found = []
    # Unlike rglob, this passes over a folder that is removed meanwhile.
    for path in (Path(place, name) for place, _, names in os.walk(folder) for name in names):
        try:
            found += [path] * (SECRET.encode() in path.read_bytes())
        except (FileNotFoundError, IsADirectoryError):
            continue
    return found
