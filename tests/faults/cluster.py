"""What an administrator, or bad luck, does to a job."""

import contextlib
import re
import subprocess
from pathlib import Path

import psutil
import pytest

import gridflow
from scripts.rig.testbed import wait_for
from tests.testbed import until

PATIENCE = 180
SUBMIT = {"slurm": "sbatch", "sge": "qsub"}
STATUS = {"slurm": "squeue", "sge": "qstat"}
ACCOUNT = {"slurm": "sacct", "sge": "qacct"}
CANCEL = {"slurm": "scancel", "sge": "qdel"}
HOLD = {"slurm": "--hold", "sge": "-h"}
RELEASE = {"slurm": ("scontrol", "release"), "sge": ("qrls",)}


def on(*sites):
    return pytest.mark.parametrize("site", sites, indirect=True)


on_commands = on("slurm", "sge")
on_clusters = on("slurm", "sge", "sge-drmaa", "slurm-drmaa")
everywhere = on("local", "slurm", "sge", "sge-drmaa", "slurm-drmaa")


def say(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def is_queued(site, job_id):
    if site.scheduler == "slurm":
        return job_id in say("squeue", "--noheader", "--format=%i").split()
    return subprocess.run(["qstat", "-j", job_id], capture_output=True).returncode == 0


def await_running(site, job_id):
    """A statement can start while Grid Engine still lists its job as in transfer, when `qmod` is not to be trusted."""
    if site.scheduler == "sge":
        until(lambda: re.search(rf"^ *{job_id} +\S+ +\S+ +\S+ +r ", say("qstat"), re.MULTILINE))


def starts():
    return [int(line) for line in Path("starts").read_text().split()]


def reschedule_ends_the_run(job_id):
    """`qmod` exits 0 when it refuses. Now and then it agrees, but the node lets the first run go on."""
    has_agreed = "rescheduling of" in say("qmod", "-f", "-rj", job_id)
    return has_agreed and wait_for(lambda: not psutil.pid_exists(starts()[0]), 30)


def finish(job):
    Path("go").touch()
    return job.result(PATIENCE)


def failure(job):
    """The error of a job that must fail, and its result."""
    error = job.exception(PATIENCE)
    assert isinstance(error, gridflow.JobError)
    (result,) = error.results
    return str(error), result


def kill_without_a_word():
    """SIGKILL the started statement and the wrapper above it, the wrapper first."""
    chain = [psutil.Process(starts()[-1])]
    while not chain[-1].parent().name().startswith(("slurmstepd", "sge_shepherd")):
        chain.append(chain[-1].parent())
    for process in reversed(chain):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
