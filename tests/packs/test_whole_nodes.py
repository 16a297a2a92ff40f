"""Statements side by side in one allocation."""

import re
from pathlib import Path

import pytest

import gridflow
from gridflow.backends.batch.allocations import allocation_size
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import load
from gridflow.schedulers.base import Queue
from tests.packs.helpers import hog, most_at_once, submit_together
from tests.programs import await_starts, gated, go, on, started
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

ONE = {"job_pack": "auto", "cluster_max_submitted": 1}
NODES = [Queue("main", True, memory=64_000, threads=32, gpus=4), Queue("main", True, memory=500_000, threads=64)]


@pytest.mark.parametrize(
    ("scheduler", "need", "settings", "asked", "slots"),
    [
        ("slurm", Resources(2, 1000), {}, Resources(2, 1000), 1),
        ("slurm", Resources(2, 1000), {"pack_threads": 8}, Resources(8, 4000), 4),
        ("slurm", Resources(2), {"pack_threads": 8}, Resources(8), 4),
        ("slurm", Resources(16, 1000), {"pack_threads": 8}, Resources(16, 1000), 1),
        ("slurm", Resources(2, 1000), {"pack_memory": 3500}, Resources(6, 3500), 3),
        ("slurm", Resources(2, 1000), {"pack_threads": 8, "pack_memory": 2000}, Resources(8, 2000), 2),
        ("slurm", Resources(1, 10_000), {"pack_threads": 32}, Resources(32, 64_000), 6),
        ("slurm", Resources(gpus=1), {"pack_threads": 8}, Resources(8, gpus=4), 4),
        ("slurm", Resources(2, 1000), {"pack_threads": "node"}, Resources(2, extra=("--exclusive", "--mem=0")), 16),
        ("sge", Resources(2, 1000), {"pack_threads": "node"}, Resources(32, 16_000), 16),
    ],
)
def test_what_an_allocation_asks_for(scheduler, need, settings, asked, slots):
    size = allocation_size(load(scheduler), need, Settings(**settings), NODES)

    assert (size.asked, size.slots_for(need)) == (asked, slots)


def test_a_whole_node_of_unknown_size_is_refused():
    with pytest.raises(gridflow.ConfigError, match="give their number"):
        allocation_size(load("lsf"), Resources(), Settings(pack_threads="node"), [])


@pytest.mark.parametrize("value", ["0", "nodes", "1.5"])
def test_a_bad_number_of_threads(value):
    with pytest.raises(gridflow.ConfigError, match='use "node" or the number'):
        gridflow.run("true", cluster_pack_threads=value)


@on("slurm")
def test_an_allocation_that_no_node_can_hold_is_refused(site):
    with pytest.raises(gridflow.ConfigError, match=r"cluster_pack_threads.*500 threads"):
        gridflow.run("true", job_pack="auto", cluster_pack_threads=500)


@on("slurm", "sge-drmaa", "torque", "pbspro", "lsf")
def test_statements_of_different_sizes_share_an_allocation(site):
    sizes = [1, 1, 2, 3, 1, 2, 1, 1]
    statement = "sleep 1; echo $OMP_NUM_THREADS"
    jobs = [gridflow.submit(statement, job_threads=size, cluster_pack_threads=3, **ONE) for size in sizes]
    results = [job.result() for job in jobs]

    assert [int(one.stdout) for one in results] == sizes and len({one.job_id for one in results}) == 1
    assert most_at_once(results, lambda one: int(one.stdout)) == 3 and most_at_once(results) > 1


@on("slurm")
def test_memory_bounds_how_many_run_at_once(site):
    options = {"cluster_pack_threads": 4, "cluster_pack_memory": "500M", "job_memory": "200M"}
    results = gridflow.run(["sleep 1; echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE"] * 4, **options, **ONE)

    assert most_at_once(results) == 2 and {one.stdout for one in results} == {"1 200\n"}


@pytest.mark.alone
@on("slurm")
def test_a_whole_node_is_filled(site):
    jobs = submit_together([gated(n) for n in range(9)], cluster_pack_threads="node", **ONE)
    await_starts(8)
    go()

    assert most_at_once([job.result() for job in jobs]) == 8


@on("slurm")
def test_each_statement_has_its_own_gpu(site):
    results = gridflow.run(["sleep 1; echo $CUDA_VISIBLE_DEVICES"] * 2, job_gpus=1, cluster_pack_threads=4, **ONE)

    assert sorted(one.stdout for one in results) == ["0\n", "1\n"] and most_at_once(results) == 2


@on("slurm", "sge-drmaa")
def test_one_that_overruns_is_stopped_alone(site):
    options = {"cluster_pack_threads": 2, "ignore_errors": True, **ONE}
    patient = gridflow.submit(gated("a"), job_time="5m", **options)
    await_starts(1)
    late = gridflow.run(gated("b"), job_time="2s", **options)[0]
    go()

    assert (late.state, patient.result().state, late.job_id) == ("timeout", "completed", patient.id)
    assert started() == ["a", "b"]


@on("slurm")
@pytest.mark.parametrize("killer", ["worker", "slurm"])
def test_only_the_one_over_its_request_is_out_of_memory(site, killer):
    # Slurm's limit is lower than the worker is told, so that Slurm ends the whole job.
    extra = "--mem-per-cpu=150M" if killer == "slurm" else ""
    lie = "" if killer == "worker" else "export SLURM_MEM_PER_NODE=9000"
    Path("start.sh").write_text(lie)
    options = {"cluster_pack_threads": 3, "job_memory": "150M", "job_options": extra, "ignore_errors": True, **ONE}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BASH_ENV", str(Path("start.sh").absolute()))
        hungry, *others = submit_together([f"sleep 1; {hog(900, 100)}", gated("a"), gated("b")], **options)
    assert hungry.result().state == "out_of_memory"
    go()

    for result in (job.result() for job in others):
        assert result.state == "completed" and (killer == "worker" or len(result.attempts) == 2)
        assert all(re.search("not seen over its request", one.cause) for one in result.attempts[:-1])


@on("slurm")
def test_a_retry_for_memory_gets_an_allocation_that_is_large_enough(site):
    options = {"cluster_pack_threads": 2, "cluster_pack_memory": "200M", "job_memory": "150M", "job_retries": 2}
    (result,) = gridflow.run(hog(400, 3), job_pack="auto", **options)

    assert [one.resources.memory for one in result.attempts] == [150, 300, 600]


@on("sge")
def test_the_size_of_a_node_is_asked_for_again_after_an_outage(site, commands):
    commands.add("qstat", '[[ $1 != -f || -e $0.failed ]] || { touch "$0.failed"; exit 1; }; real "$@"')
    job = gridflow.submit("true", job_pack="auto", cluster_pack_threads="node", job_options="-h")

    assert until(lambda: job.id) and job.cancel() and sum(call.startswith("-f") for call in commands.calls("qstat")) > 1
