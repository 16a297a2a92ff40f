"""Real Slurm takes a job's node away, or ends the job at its time limit."""

import subprocess
from pathlib import Path

import pytest

import gridflow
from tests.continuation.helpers import ended, legs, outcome, saver, states
from tests.faults.cluster import say
from tests.programs import on
from tests.testbed import until

on_slurms = on("slurm", "slurm24", "slurm-drmaa")


@pytest.fixture(autouse=True)
def _saving_on_term(monkeypatch):
    monkeypatch.setenv("SAVE_ON", "SIGTERM")


def preempt(job):
    until(legs)
    first = until(lambda: job.id)
    say("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")

    hurried = []

    def has_gone_on():
        # Slurm keeps a requeued job waiting for two minutes. A node refuses one that comes back in the same second.
        if not hurried and "BeginTime" in subprocess.getoutput(f"squeue -h -j {first} -o %r"):
            hurried.append(say("scontrol", "update", f"JobId={first}", "StartTime=now+3"))
        return job.done()

    until(has_gone_on)
    return ended(job)


@on_slurms
@pytest.mark.parametrize("queue", ["cancel", "requeue", "cancel-gently", "requeue-gently"])
def test_a_program_that_saves_and_exits_0_is_continued(site, preempting, queue):
    # During a grace time, only a job's steps get the signal.
    statement = f"srun {saver(1)}" if "gently" in queue else saver(1)
    result = preempt(gridflow.submit(statement, job_queue=queue, job_continuations=1))

    assert (result.state, result.stdout, legs()) == ("completed", "finished\n", [0, 1])
    assert states(result) == (["completed"] if queue == "requeue" else ["node_failure", "completed"])


@on("slurm", "slurm24")
def test_only_the_element_of_an_array_that_was_preempted_is_continued(site, preempting):
    options = {"job_queue": "cancel-gently", "job_continuations": 1}
    one, other = (gridflow.submit(statement, **options) for statement in (f"srun {saver(1)}", "true"))
    assert states(preempt(one)) == ["node_failure", "completed"]
    assert states(ended(other)) == ["completed"] and "_" in other.id


@on("slurm")
def test_without_continuations_a_preempted_job_is_not_run_again(site, preempting):
    result = preempt(gridflow.submit(saver(1), job_queue="cancel"))
    assert (states(result), legs()) == (["node_failure"], [0])
    assert "PREEMPTED" in result.cause


@on("slurm", "slurm24")
def test_the_real_time_limit(site, monkeypatch):
    """Slurm's shortest limit is a minute."""
    unwarned = gridflow.submit(saver(1, "by-term"), job_time="1m", job_continuations=1)
    monkeypatch.setenv("SAVE_ON", "SIGUSR1")
    warned = outcome(f"{saver(1, 'by-usr1')} | cat", job_time="1m", job_warn_before="40s", job_continuations=1)

    assert states(warned) == states(ended(unwarned)) == ["timeout", "completed"]
    assert "warned" in warned.attempts[0].cause and "TIMEOUT" in ended(unwarned).attempts[0].cause
    assert Path("by-term").read_text() == Path("by-usr1").read_text() == "x"
