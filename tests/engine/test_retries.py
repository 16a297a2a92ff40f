"""A retry changes what its cause calls for, and nothing else."""

import sys

import pytest

import gridflow
from gridflow.engine import retry
from gridflow.model import NO_USAGE, Request, State
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from tests.programs import on

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


HAD = Resources(memory=1000, walltime=600)
FAILS_ONCE = "[ -e tried ] || { touch tried; %s; }"


def next_try(state, retries=1, limits=None, **settings):
    request = Request(".", (), HAD, Settings(**settings), retries=retries)
    return retry.next_try(request, HAD, state, NO_USAGE, tries=1, retries_used=0, limits=limits or retry.Ceilings())


def tries(result, resource):
    return [(attempt.state, getattr(attempt.resources, resource)) for attempt in result.attempts]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (State.OUT_OF_MEMORY, retry.Retry(Resources(memory=2000, walltime=600))),
        (State.TIMEOUT, retry.Retry(Resources(memory=1000, walltime=1200))),
        (State.NODE_FAILURE, retry.Retry(HAD)),
        (State.LOST, retry.Retry(HAD)),
        (State.FAILED, retry.Retry(HAD, delay=10)),
        (State.CANCELLED, None),
    ],
)
def test_each_cause(state, expected):
    assert next_try(state) == expected and next_try(state, retries=0) is None


def test_factor_and_ceilings():
    assert next_try(State.OUT_OF_MEMORY, retry_factor=1.5).resources.memory == 1500
    assert next_try(State.OUT_OF_MEMORY, retry_max_memory=1200).resources.memory == 1200
    assert next_try(State.TIMEOUT, retry_max_time=700).resources.walltime == 700
    assert next_try(State.TIMEOUT, limits=retry.Ceilings(walltime=900)).resources.walltime == 900
    assert next_try(State.TIMEOUT, limits=retry.Ceilings(walltime=600)) is None


@on("local", "slurm", "sge-drmaa")
@pytest.mark.parametrize("status", [1, 137])
def test_an_ordinary_failure_comes_back_unchanged(site, status):
    (result,) = gridflow.run(FAILS_ONCE % f"exit {status}", job_retries=2, job_memory="400M")

    assert tries(result, "memory") == [("failed", 400), ("completed", 400)]
    assert [attempt.exit_status for attempt in result.attempts] == [status, 0]
    assert result.attempts[0].job_id != result.attempts[1].job_id == result.job_id


def test_retries_run_out():
    with pytest.raises(gridflow.JobError, match=r"attempts: .*\(failed\), .*\(failed\), .*\(failed\)") as caught:
        gridflow.run("false", job_retries=2)

    assert len(caught.value.results[0].attempts) == 3


@on("slurm", "sge", "sge-drmaa")
def test_out_of_memory_comes_back_with_twice_the_memory(site):
    # Slurm samples memory, so the first try holds it until it is killed.
    hog = f"{sys.executable} -S -c 'import sys, time; x = b\"x\" * (300 << 20); time.sleep(int(sys.argv[1]))'"
    (result,) = gridflow.run(f"{FAILS_ONCE % f'{hog} 120'}; {hog} 0", job_retries=1, job_memory="250M")

    assert tries(result, "memory") == [("out_of_memory", 250), ("completed", 500)]


@on("local", "sge")
def test_a_timeout_comes_back_with_twice_the_time(site):
    (result,) = gridflow.run(FAILS_ONCE % "sleep 300", job_retries=1, job_time="8s")

    assert tries(result, "walltime") == [("timeout", 8), ("completed", 16)]
