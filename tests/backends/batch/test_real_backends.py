"""Each backend against the real scheduler, without the engine."""

import os
import subprocess
from pathlib import Path

import pytest

from gridflow import schedulers
from gridflow.errors import Refused, TooLarge, Unanswered
from gridflow.model import State
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers.base import Inquiry
from tests.backends.helpers import REAL_SITES, Submitted, described, output
from tests.programs import on
from tests.testbed import until


@on("slurm", "slurm-drmaa")
def test_slurm_was_given_the_request(site, monkeypatch):
    resources = Resources(3, 1500, 301, queue="short", account="lab01", extra=("--no-requeue", "--qos", "normal"))
    if site == "slurm":
        for name, value in {"PARTITION": "main", "TIMELIMIT": "9", "MEM_PER_CPU": "7", "ARRAY_INX": "0-3"}.items():
            monkeypatch.setenv(f"SBATCH_{name}", value)
    with Submitted(["sleep 60"], resources, name="1 a/b") as submitted:
        given = described(site, submitted.job)
    assert submitted.executor == site.executor
    expected = {
        "JobName": "j1_a_b",
        "CPUs/Task": "3",
        "MinMemoryNode": "1500M",
        "TimeLimit": "00:06:00",
        "Partition": "short",
        "Account": "lab01",
        "Requeue": "0",
        "ArrayTaskId": None,
        "TresPerNode": None,
    }
    assert {key: given.get(key) for key in expected} == expected


@on("slurm", "slurm-drmaa")
def test_slurm_was_given_gpus_and_days(site):
    with Submitted(["sleep 60"], Resources(walltime=30 * 3600)) as long:
        assert (long.executor, described(site, long.job)["TimeLimit"]) == (site.executor, "1-06:00:00")
    with Submitted(["sleep 60"], Resources(gpus=2, gpu_model="a100")) as submitted:
        assert described(site, submitted.job)["TresPerNode"].endswith("gpu:a100:2")
    assert submitted.executor == "SlurmExecutor"


@on("sge", "sge-drmaa")
def test_grid_engine_was_given_the_request(site):
    resources = Resources(3, 1500, 90001, gpus=1, queue="main.q", account="lab01", extra=("-h", "-js", "7"))
    with Submitted(["true"], resources, name="1 a/b", priority=-10) as submitted:
        given = described(site, submitted.job)
    assert submitted.executor == site.executor
    assert set(given["hard resource_list"].split(",")) == {"h_vmem=500M", "h_rt=90001", "gpu=1"}
    expected = {
        "job_name": "j1_a_b",
        "parallel environment": "smp range: 3",
        "hard_queue_list": "main.q",
        "account": "lab01",
        "jobshare": "7",
        "priority": "-10",
        "notify": "FALSE",
    }
    assert {key: given.get(key) for key in expected} == expected


@on("sge", "sge-drmaa")
def test_memory_per_slot_adds_up_to_the_request(site):
    submitted = Submitted(["ulimit -v; echo $NSLOTS"], Resources(threads=2, memory=1000))
    assert submitted.ending().state is State.COMPLETED
    assert submitted.stdout().split() == [str(1000 * 1024), "2"]


@on(*REAL_SITES)
def test_an_array_in_a_folder_with_an_odd_name(site, tmp_path):
    folder = tmp_path / "a b'c\"%j,$JOB_ID:é"
    folder.mkdir()
    submitted = Submitted(["pwd", "exit 3", "sleep 300"], directory=folder)
    with submitted:
        assert submitted.executor == site.executor
        until(lambda: submitted.submission.claim(2))
        assert submitted.submission.claim(2).job == submitted.job
        assert submitted.backend.find(submitted.submission) == submitted.job
        until(lambda: submitted.listed(2).state is State.RUNNING)
        submitted.backend.cancel([submitted.elements[2]])
        endings = [submitted.ending(position) for position in range(3)]
    assert [ending.state for ending in endings] == [State.COMPLETED, State.FAILED, State.CANCELLED]
    assert endings[1].usage.exit_status == 3
    assert submitted.stdout(0) == f"{folder}\n"
    assert os.listdir(folder) == [".gridflow"]
    assert sorted(os.listdir(tmp_path)) == [folder.name]


@on(*REAL_SITES)
def test_accounting_gives_usage(site):
    submitted = Submitted(["python -c 'import time; x = b\"x\" * (60 << 20); time.sleep(2.5)'"])
    usage = until(lambda: (status := submitted.accounted()) and status.usage.max_rss and status).usage
    assert 60 << 20 < usage.max_rss < 200 << 20
    assert usage.exit_status == 0
    assert usage.cpu_t > 0
    assert usage.wall_t >= 2
    assert usage.end_time - usage.start_time == pytest.approx(usage.wall_t, abs=1)
    assert usage.end_time == pytest.approx(os.stat(submitted.submission.claim_path(0)).st_mtime, abs=100)


@on("sge", "sge-drmaa")
def test_a_time_limit_is_told_from_a_cancellation(site):
    assert Submitted(["sleep 300"], Resources(walltime=2)).ending().state is State.TIMEOUT


@on("slurm", "slurm-drmaa")
def test_a_kill_for_memory_is_read_from_the_log(site):
    greedy = "python -c 'import time; x = b\"x\" * (150 << 20); time.sleep(300)'"
    with Submitted(["true", greedy], Resources(memory=50)) as submitted:
        assert submitted.ending(1).state is State.OUT_OF_MEMORY


@on("slurm")
def test_a_job_over_the_partitions_limit_is_stuck(site):
    with Submitted(["true"], Resources(walltime=3600, queue="short"), preflight=False) as submitted:
        # Slurm's first reason is PartitionConfig, and a later pass makes it more exact.
        detail = until(lambda: (status := submitted.listed()).stuck and status).detail
        assert detail == "PartitionTimeLimit" or detail.endswith("1:00:00, and partition short has MaxTime=00:10:00")


@on("sge")
def test_a_job_in_the_error_state_is_stuck_with_its_reason(site):
    with Submitted(["true"], Resources(extra=("-wd", "/no/such/folder"))) as submitted:
        assert "/no/such/folder" in until(lambda: (status := submitted.listed()).stuck and status).detail


@on("sge-drmaa")
def test_a_job_that_cannot_start_fails_through_drmaa(site):
    with Submitted(["true"], Resources(extra=("-S", "/no/such/bash"))) as submitted:
        assert submitted.ending().state is State.FAILED


@on("slurm", "sge-drmaa")
def test_a_job_cancelled_while_it_waits(site):
    with Submitted(["true"], Resources(extra=("--hold" if site == "slurm" else "-h",))) as submitted:
        status = submitted.listed()
        assert (status.state, status.stuck) == (State.PENDING, False)
        output("scancel" if site == "slurm" else "qdel", submitted.job)
        assert submitted.ending().state is State.CANCELLED


@on("slurm")
def test_a_job_with_the_users_own_comment_is_found(site):
    with Submitted(["true"], Resources(extra=("--hold", "--comment=mine"))) as submitted:
        assert submitted.backend.find(submitted.submission) == submitted.job


@on(*REAL_SITES)
def test_refusals_keep_the_schedulers_words(site):
    with pytest.raises(Refused, match=r"job submission failed.*(nowhere|partition)"):
        Submitted(["true"], Resources(queue="nowhere"))


@on("slurm", "slurm-drmaa")
def test_an_array_over_the_sites_limit(site):
    with pytest.raises(TooLarge):
        Submitted(["true"] * 1002)


@on("slurm", "sge")
def test_variables_that_change_replies_are_not_passed_on(site, monkeypatch):
    for name, value in {"SQUEUE_PARTITION": "none", "SQUEUE_STATES": "CD", "SCANCEL_STATE": "RUNNING"}.items():
        monkeypatch.setenv(name, value)
    (Path.home() / ".sge_qstat").write_text("-s r\n")
    with Submitted(["true"], Resources(extra=("--hold" if site == "slurm" else "-h",))) as submitted:
        assert submitted.listed().state is State.PENDING
    until(lambda: (status := submitted.listed()) is None or status.state is State.CANCELLED)


@on("slurm")
def test_a_failure_of_accounting_is_named(site, commands):
    commands.add("sacct", "echo 'Slurm accounting storage is disabled' >&2")
    with pytest.raises(Unanswered, match=r"^sacct query failed: .*disabled"):
        Submitted(["true"]).backend.account([Inquiry("1")])


@on("slurm", "sge")
def test_a_script_with_directives_runs_where_they_say(site, tmp_path):
    scheduler = schedulers.load(site.scheduler)
    folder = tmp_path / "two words %j"
    folder.mkdir()
    options = scheduler.options("alone", Resources(2, 400, 60), Settings(parallel_environment="smp"))
    options += scheduler.placement(str(folder), f"{folder}/out", f"{folder}/err")
    body = "echo $PWD ${SLURM_CPUS_PER_TASK:-$NSLOTS} ${BASH_VERSION:+bash}"
    Path("alone.sh").write_text("\n".join(["#!/bin/bash", *scheduler.directives(options), body, ""]))
    subprocess.run([scheduler.submit_command, "alone.sh"], check=True)
    assert until(lambda: (folder / "out").exists() and (folder / "out").read_text()) == f"{folder} 2 bash\n"
