"""Many statements in few allocations, each with a result of its own."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import gridflow
from gridflow.call import launch
from gridflow.engine.submit import batching
from tests.packs.helpers import submit_together, worker_of
from tests.programs import await_ids, await_starts, command, gated, go, on, quick, records, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


clusters = on("slurm", "sge", "sge-drmaa", "slurm-drmaa", "torque", "pbspro", "lsf")


def test_shapes():
    assert batching.counted_shape(10, 1000, 4, 0) == batching.Shape(10, 3, True)
    assert batching.counted_shape(10, 2, 4, 0) == batching.Shape(8, 2, True)
    assert batching.counted_shape(10, 1000, 4, 3) == batching.Shape(10, 2, True)
    assert batching.counted_shape(3, 0, 4, 3) == batching.Shape(3, 0, True)
    assert [batching.allocations_for(*case) for case in ((32, 10.0), (1000, 0.002), (5000, None))] == [32, 4, 64]


def test_an_allocations_time_has_room_for_one_statement_and_fits_the_queue():
    assert batching.allocation_time(None, 100, 14400, 600) == 600
    assert batching.allocation_time(60, 5, 14400, None) == 600
    assert batching.allocation_time(86400, 5, 14400, None) == 86460


@clusters
def test_each_statement_keeps_its_own_result(site):
    statements = [f"echo out{n}; echo err{n} >&2; ls $TMPDIR; touch $TMPDIR/x; exit {n % 3}" for n in range(12)]
    results = gridflow.run(statements, job_pack=6, ignore_errors=True)

    assert [(r.stdout, r.stderr, r.exit_status) for r in results] == [
        (f"out{n}\n", f"err{n}\n", n % 3) for n in range(12)
    ]
    assert max(Counter(result.job_id for result in results).values()) == 6
    assert {result.executor for result in results} == {site.executor}


@on("slurm", "sge-drmaa")
def test_auto_leaves_no_spare_allocation_and_few_files(site):
    results = gridflow.run(["true"] * 200, job_pack="auto")
    (array,) = {record.array_id for record in records()}
    listing = {"slurm": ["squeue", "-h", "-o", "%F"], "sge": ["qstat"]}[site.scheduler]

    assert [result.state for result in results] == ["completed"] * 200
    until(lambda: array not in subprocess.run(listing, capture_output=True, text=True).stdout.split())
    until(lambda: sum(len(files) for _, _, files in os.walk(".gridflow")) < 80)


@on("slurm")
@pytest.mark.parametrize("pack", [4, "auto"])
def test_a_slow_statement_holds_up_no_other(site, pack):
    slow, *others = submit_together([gated("slow"), *["true"] * 7], job_pack=pack)

    assert [job.result(200).state for job in others] == ["completed"] * 7 and not slow.done()
    go()
    assert slow.result().stdout == "slow\n"


@on("slurm")
def test_a_statement_has_its_own_time_limit_and_retries(site):
    statements = ["[ -e tried ] || { touch tried; sleep 300; }", "true", "[ -e failed ] || { touch failed; false; }"]
    results = gridflow.run(statements, job_pack=3, job_time="8s", job_retries=1)

    assert [[attempt.state for attempt in result.attempts] for result in results] == [
        ["timeout", "completed"],
        ["completed"],
        ["failed", "completed"],
    ]


@on("slurm", "sge-drmaa")
def test_when_an_allocation_dies(site):
    done, interrupted, unstarted = submit_together([quick("a"), gated("b"), quick("c")], job_pack=3)
    await_starts(2)
    done.result()
    subprocess.run([{"slurm": "scancel", "sge": "qdel"}[site.scheduler], done.id], check=True)

    assert interrupted.exception().results[0].state == "cancelled"
    assert len(unstarted.result().attempts) == 1 and unstarted.id != done.id
    assert started() == ["a", "b", "c"]


@on("slurm")
def test_cancelling_one_statement_leaves_the_others(site):
    first, second = submit_together([gated("a"), quick("b")], job_pack=2)
    await_starts(1)
    first.cancel()

    assert second.result().stdout == "b\n" and launch.outcome(first).state == "cancelled"
    assert "a" not in still_running()


@pytest.mark.parametrize(
    ("site", "suspend"), [("slurm", "scontrol suspend"), ("htcondor", "condor_suspend")], indirect=["site"]
)
def test_a_dead_drivers_pack_is_cancelled_though_it_is_suspended(site, program, suspend):
    first = program(f"gridflow.run({[gated('a'), quick('b')]!r}, job_pack=2)")
    await_starts(1)
    await_ids(2)
    subprocess.run([*suspend.split(), records()[0].array_id.partition(";")[0]], check=True)
    until(lambda: psutil.Process(int(Path("starts").read_text().split()[1])).status() == psutil.STATUS_STOPPED)
    first.kill()
    command("cancel")

    assert [record.state for record in records()] == ["cancelled"] * 2
    assert (started(), still_running()) == (["a"], [])


@on("sge")
def test_no_statement_starts_with_too_little_of_the_allocation_left(site):
    # The allocation has 180 seconds and a statement needs 130.
    long = gridflow.run(["sleep 52", "true"], job_pack=2, job_time="120s", cluster_pack_time="1m")

    assert long[0].job_id != long[1].job_id and [len(result.attempts) for result in long] == [1, 1]


@on("slurm", "sge-drmaa")
def test_a_pack_is_adopted(site, program):
    code = f"show(gridflow.run({[quick('a'), gated('b'), quick('c')]!r}, job_pack=3))"
    first = program(code)
    await_starts(2)
    await_ids(3)
    first.kill()
    second = program(code)
    second.await_words("adopted")
    go()

    assert second.outputs() == started() == ["a", "b", "c"]


@on("slurm", "sge-drmaa")
def test_a_killed_worker_costs_only_its_running_statement(site):
    statements = [
        *(quick(f"a{n}") for n in range(40)),
        f"echo $TMPDIR >tmp; {gated('b')}",
        *(quick(f"c{n}") for n in range(40)),
    ]
    jobs = submit_together(statements, job_pack=100, ignore_errors=True)
    until(lambda: "b" in started())
    worker_of("b").kill()
    results = [job.result() for job in jobs]

    assert [one.state == "completed" for one in results] == [True] * 40 + [False] + [True] * 40
    assert len(set(started())) == len(started()) == 81 and not still_running()
    assert {len(one.attempts) for one in results} == {1}
    assert (results[40].state, results[40].cause) == ("lost", "the worker that ran it was killed")
    assert not os.path.exists(Path("tmp").read_text().strip())


@on("slurm")
def test_a_slow_statement_holds_back_no_block_even_without_a_driver(site, program):
    statements = [quick(n) for n in range(300)]
    # Both allocations are at work before any statement can end.
    meet = "touch here.$SLURM_ARRAY_TASK_ID; until [ -e here.0 -a -e here.1 ]; do sleep 0.01; done"
    statements[:2] = [f"{meet}; {one}" for one in statements[:2]]
    statements[100] = gated(100)
    driver = program(f"gridflow.run({statements!r}, job_pack='auto', cluster_max_submitted=2)")
    await_ids(300)
    driver.kill()
    await_starts(300)

    assert started() == sorted(map(str, range(300))) and "100" in still_running()


@on("slurm")
def test_where_a_node_has_no_python_the_statements_go_as_an_array(site, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    monkeypatch.setattr("gridflow.node.offer.OTHER_PYTHONS", ("false",))
    results = [*gridflow.run(["echo a", "echo b"], job_pack=2), *gridflow.run(["echo c", "echo d"], job_pack=2)]

    assert [(one.stdout, len(one.attempts)) for one in results] == [(f"{name}\n", 1) for name in "abcd"]
    assert len({one.job_id for one in results}) == 4 and caplog.text.count("no Python") == 1


@on("slurm")
def test_slow_statements_get_more_allocations(site):
    gridflow.run(["true"] * 8, job_pack="auto", job_name="same")
    jobs = submit_together([gated(n) for n in range(7)], job_pack="auto", job_name="same")
    await_starts(7)
    go()

    assert len({job.result().job_id for job in jobs}) == 7 == len(started())


@on("slurm")
def test_statements_that_wait_in_the_driver_count_for_the_allocations(site, monkeypatch, commands):
    gridflow.run("sleep 1", job_name="same")
    monkeypatch.setattr(batching, "STATEMENTS_PER_PACK", 60)
    monkeypatch.setattr(batching, "MOST_UNSTARTED", 60)
    commands.add("sbatch", 'real "$@"')
    jobs = submit_together([f"sleep 1 # {n}" for n in range(400)], job_pack="auto", job_name="same", job_options="-H")
    until(lambda: jobs[0].id)
    launch.cancel(jobs)

    # The first pack's own work would be given some 16.
    assert int(re.search(r"--array=0-(\d+)", commands.calls("sbatch")[0])[1]) >= 39


@on("slurm")
def test_a_block_that_nobody_has_recorded_is_sent_again(site, monkeypatch):
    monkeypatch.setattr("gridflow.engine.packs.review._POLLS_BETWEEN_READINGS", 2)
    jobs = submit_together([gated("a"), quick("b")], job_pack=2, cluster_max_submitted=1, cluster_pack_linger="10m")
    await_starts(1)
    (blocks,) = Path(".gridflow").glob("drivers/*/work/*/blocks")
    os.symlink("2 a-worker-that-was-killed", blocks / "0.2.driver.1")
    go()

    assert [len(job.result(120).attempts) for job in jobs] == [1, 1] and started() == ["a", "b"]
