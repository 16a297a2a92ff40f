"""Lists at and beyond the limits, small amounts, and callers that run side by side."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gridflow
from gridflow.call import make_tasks
from gridflow.call.launch import launch
from tests.faults.cluster import (
    CANCEL,
    HOLD,
    PATIENCE,
    STATUS,
    SUBMIT,
    failure,
    finish,
    on,
    on_clusters,
    on_commands,
    say,
)
from tests.testbed import until

ECHOES = [f"echo {number}" for number in range(7)]
ECHOED = [f"{number}\n" for number in range(7)]


def arrays_in(results):
    return {re.split(r"[._]", result.job_id)[0] for result in results}


@on_clusters
def test_a_list_is_chunked_even_if_one_task_is_left_over(site):
    results = gridflow.run(ECHOES, cluster_max_array_size=3)
    assert [result.stdout for result in results] == ECHOED
    assert (len({result.job_id for result in results}), len(arrays_in(results))) == (7, 3)


@on_commands
def test_a_site_whose_limit_is_lower_than_the_setting(site, shim):
    too_large, words = {
        "slurm": (
            "--array=0-[3-9]",
            "sbatch: error: Batch job submission failed: Invalid job array specification",
        ),
        "sge": ("-t.1-[4-9]", "Unable to run job: job rejected: You try to submit a job with more than 3 tasks"),
    }[site]
    shim(SUBMIT[site], f"[[ $* =~ {too_large} ]] && {{ echo '{words}' >&2; exit 1; }}; real \"$@\"")
    assert [result.stdout for result in gridflow.run(ECHOES)] == ECHOED


@on_clusters
def test_tasks_that_end_in_reverse_order(site):
    Path("3").touch()
    results = gridflow.run([f"until [ -e {n + 1} ]; do sleep 0.1; done; echo {n}; touch {n}" for n in range(3)])
    assert [result.stdout for result in results] == ECHOED[:3]


@pytest.fixture
def one_at_a_time(site, shim, submit):
    """An array of four whose first element runs, while the scheduler lists the others as one range."""
    throttle = {"slurm": 'real "${@/--array=0-3/--array=0-3%1}"', "sge": 'real -tc 1 "$@"'}
    command = shim(SUBMIT[site], throttle[site])
    options = {"cluster_accounting_retries": 2, "cluster_latency_wait": 0}
    statements = [f"touch started; until [ -e go ]; do sleep 0.1; done; {echo}" for echo in ECHOES[:4]]
    jobs = launch(make_tasks(statements, {}, options, "throttled"))
    until(lambda: Path("started").exists() and all(job.id for job in jobs))
    assert len(command.calls) == 1
    yield jobs
    for job in jobs:
        job.cancel()


@on_commands
def test_waiting_elements_are_alive_and_one_can_be_cancelled_alone(site, shim, one_at_a_time):
    jobs = one_at_a_time
    shim(STATUS[site]).await_calls(3)
    assert [job.state for job in jobs] == ["running", "pending", "pending", "pending"]
    say(CANCEL[site], jobs[2].id)
    assert [finish(jobs[n]).stdout for n in (0, 1, 3)] == ["0\n", "1\n", "3\n"]
    assert failure(jobs[2])[1].state == "cancelled"


@on("slurm", "slurm-drmaa")
@pytest.mark.parametrize(("memory", "given"), [("0.5G", "512M"), ("1K", "1M")])
def test_slurm_is_never_asked_for_zero(submit, memory, given):
    job = submit("true", job_memory=memory, job_time="29s", job_options="--hold")
    shown = say("scontrol", "show", "job", until(lambda: job.id))
    assert re.findall(r"(?:TimeLimit|MinMemoryNode)=(\S+)", shown) == ["00:01:00", given]


@on("sge", "sge-drmaa")
@pytest.mark.parametrize(("memory", "per_slot"), [("0.5G", "171M"), ("1K", "1M")])
def test_grid_engines_memory_per_slot_is_rounded_up(submit, memory, per_slot):
    job = submit("true", job_total_memory=memory, job_threads=3, job_time="28.5s", job_options="-h")
    shown = say("qstat", "-j", until(lambda: job.id))
    assert dict(re.findall(r"(h_rt|h_vmem)=(\w+)", shown)) == {"h_rt": "29", "h_vmem": per_slot}


@on_commands
def test_500_jobs_from_40_threads_share_each_status_query(site, shim, submit):
    status = shim(STATUS[site], 'date +%s.%N >> "$HOME/asked"; real "$@"')
    options = {"job_options": HOLD[site], "cluster_preflight": False}
    with ThreadPoolExecutor(40) as pool:
        jobs = list(pool.map(lambda number: submit(f"echo {number}", **options), range(500)))
    until(lambda: all(job.id for job in jobs))
    status.await_calls(3)
    times = [float(line) for line in Path.home().joinpath("asked").read_text().split()]
    # A slow machine only spreads the queries further apart. The poll interval is one second.
    assert len(times) <= (times[-1] - times[0]) / 0.9 + 2
    assert {job.state for job in jobs} == {"pending"}


SIDE_BY_SIDE = """
import sys
if sys.argv[1] == "patched greenlets":
    from gevent import monkey
    monkey.patch_all()
import multiprocessing, multiprocessing.pool
import gridflow

def step(n):
    # Neither statement can end until the other has started.
    statement = "touch %(n)d; until [ -e 0 -a -e 1 ]; do sleep 0.1; done; echo %(n)d $OMP_NUM_THREADS"
    return gridflow.run(statement, **({"job_threads": 2} if n else {}))[0].stdout.strip()

before = gridflow.submit("until [ -e 1 ]; do sleep 0.1; done; echo $$ >> starts")
gridflow.run("true", job_threads=3)
if "greenlets" in sys.argv[1]:
    from gevent.pool import Pool
else:
    Pool = multiprocessing.pool.ThreadPool if sys.argv[1] == "threads" else multiprocessing.get_context("fork").Pool
print(*Pool(2).map(step, [0, 1]), before.result().state, len(open("starts").readlines()), sep=",")
"""


@on("local", "slurm", "sge", "sge-drmaa")
@pytest.mark.parametrize("pool", ["threads", "forks", "greenlets", "patched greenlets"])
def test_callers_side_by_side(site, pool, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_MAX_THREADS", "8")
    Path("script.py").write_text(SIDE_BY_SIDE)
    output = subprocess.check_output([sys.executable, "script.py", pool], text=True, timeout=PATIENCE)
    assert output == "0 1,1 2,completed,1\n"
