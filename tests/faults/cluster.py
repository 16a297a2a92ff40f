"""What an administrator, or bad luck, does to a job."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil

import gridflow
from tests.programs import on
from tests.testbed import FOLDER, until

PATIENCE = 180
SUBMIT = {"slurm": "sbatch", "sge": "qsub"}
STATUS = {"slurm": "squeue", "sge": "qstat"}
ACCOUNT = {"slurm": "sacct", "sge": "qacct"}
CANCEL = {"slurm": "scancel", "sge": "qdel"}
HOLD = {"slurm": "--hold", "sge": "-h"}
RELEASE = {"slurm": ("scontrol", "release"), "sge": ("qrls",)}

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


def requeue(site, job_id):
    if site.scheduler == "slurm":
        say("scontrol", "requeue", job_id)
        until(lambda: "JobState=PENDING" in say("scontrol", "show", "job", job_id))
        # Otherwise it would wait for two minutes.
        say("scontrol", "update", f"JobId={job_id}", "StartTime=now+2")
        return
    # Among other jobs, the qmaster can forget the first run before it has killed it. It then takes that run for the
    # second, or its death for the job's end. So the job is held until the node is rid of the first run.
    await_running(site, job_id)
    (spool,) = (FOLDER / "sge/execd").glob(f"*/active_jobs/{job_id}.1")
    group = int((spool / "job_pid").read_text())
    say("qhold", job_id)
    # qmod exits 0 when it refuses, too.
    until(lambda: "rescheduling of" in say("qmod", "-f", "-rj", job_id))
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    until(lambda: not spool.exists())
    say("qrls", job_id)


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
