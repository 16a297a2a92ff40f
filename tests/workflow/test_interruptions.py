"""Signals, a second run in the folder, and the jobs that a dead run leaves."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from gridflow.inputs.disk import MOST_FILES
from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.workflow.run.lock import request_cancel
from gridflow.workflow.run.stamps import CLOCK_SLACK
from tests.testbed import until
from tests.workflow.support import (
    SAMPLES,
    WAIT,
    as_if_on_another_host,
    counted,
    gridflow,
    profile,
    ran,
    states,
    status,
    words,
    workflow,
    write,
)


def waiting_workflow(word="first"):
    shell = f"echo {word} >> {{output}}; {WAIT}; echo end >> {{output}}; touch {{sample}}.ended"
    workflow(
        SAMPLES,
        counted("slow", shell, mark="{sample}", output=["{sample}.out"]),
        counted("last", "cat {input} > {output}", input=["S1.out", "S2.out"], output=["all"]),
    )


def running(start, *arguments):
    waiting_workflow()
    process = start("run", "-j", "2", *arguments)
    until(lambda: len(list(Path().glob("*.out"))) == 2 and len(job_ids()) == 2)
    return process


def job_ids():
    return [instance["job_id"] for instance in status()["instances"] if instance["job_id"]]


@pytest.mark.parametrize("site", ["local", "slurm"], indirect=True)
@pytest.mark.parametrize("way", ["ctrl-c", "command"])
def test_cancelling(site, start, way):
    process = running(start, *profile(site))
    assert status()["state"] == "running"
    process.send_signal(signal.SIGINT) if way == "ctrl-c" else gridflow("cancel")
    assert process.wait() == (130 if way == "ctrl-c" else 1)
    assert status()["state"] == "cancelled"
    assert states() == {"slow_batch_S1": "incomplete", "slow_batch_S2": "incomplete", "last": "waiting"}
    assert not list(Path().glob("*.out"))
    Path("go").touch()
    gridflow("resume")
    assert Path("all").read_text() == "first\nend\n" * 2


@pytest.mark.parametrize(
    ("site", "signum", "ends_unwatched"),
    [("slurm", signal.SIGKILL, False), ("slurm", signal.SIGHUP, True), ("sge-drmaa", signal.SIGTERM, False)],
    indirect=["site"],
)
def test_the_jobs_of_a_killed_run_are_adopted(site, start, signum, ends_unwatched):
    process = running(start, *profile(site))
    before = job_ids()
    process.send_signal(signum)
    process.wait()
    assert status()["state"] == "interrupted"
    assert "gridflow cancel" in gridflow("clean", "--force", status=1).stderr
    if ends_unwatched:
        Path("go").touch()
        until(lambda: len(list(Path().glob("*.ended"))) == 2)
    second = start("run", *profile(site))
    if not ends_unwatched:
        until(lambda: states()["slow_batch_S1"] == "running" and status()["state"] == "running")
        Path("go").touch()
    assert second.wait() == 0, second.stdout.read()
    assert sorted(ran()) == ["S1", "S2", "last"]
    assert job_ids()[:2] == before
    assert Path("all").read_text() == "first\nend\n" * 2


@pytest.mark.parametrize("site", ["local", "slurm"], indirect=True)
def test_a_job_whose_rule_changed_is_stopped_before_it_is_replaced(site, start):
    process = running(start, *profile(site))
    process.kill()
    process.wait()
    ran()
    waiting_workflow("second")
    second = start("run", "-j", "2", *profile(site))
    until(lambda: Path("ran").exists() and len(Path("ran").read_text().split()) == 2)
    Path("go").touch()
    assert second.wait() == 0, second.stdout.read()
    assert Path("all").read_text() == "second\nend\n" * 2


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
@pytest.mark.parametrize("path", ["raw", "raw/*"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_job_that_reads_many_files_is_adopted_unless_one_has_changed(site, start, path, is_changed):
    for number in range(MOST_FILES + 1):
        write(f"raw/{number}", "old\n")
    workflow(counted("r", f"grep -rhv x {{input}} > {{output}}; touch read; {WAIT}", input=[path], output=["out"]))
    process = start("run", *profile(site))
    until(lambda: Path("read").exists() and job_ids())
    process.kill()
    process.wait()
    if is_changed:
        write("raw/7", "new\n")
    Path("go").touch()
    done = gridflow("run", *profile(site))
    assert (len(ran()), words("out").count("new")) == (1 + is_changed, is_changed), done.stderr


def test_a_killed_local_run_gives_whole_outputs_the_next_time(start):
    process = running(start)
    process.kill()
    process.wait()
    second = start("run", "-j", "2")
    until(lambda: status()["state"] == "running")
    Path("go").touch()
    assert second.wait() == 0, second.stdout.read()
    assert Path("all").read_text() == "first\nend\n" * 2


@pytest.mark.parametrize("is_remote", [False, True])
def test_two_runs_exclude_each_other(start, is_remote):
    process = running(start)
    if is_remote:
        as_if_on_another_host()
    said = gridflow("run", status=1).stderr
    assert f"process {process.pid} on {'login2' if is_remote else os.uname().nodename}" in said
    assert request_cancel(StateFolder(".", Settings()), wait=100)
    assert process.wait() == 1
    assert not request_cancel(StateFolder(".", Settings()), wait=100)


def test_the_lock_of_a_dead_run_on_another_host_gives_way(start, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRIVER_TIMEOUT", "4s")
    process = running(start)
    process.kill()
    process.wait()
    as_if_on_another_host()
    Path("go").touch()
    gridflow("run")
    assert status()["state"] == "completed"


def test_only_one_of_several_runs_takes_over_a_dead_lock(start):
    process = running(start)
    process.kill()
    process.wait()
    rivals = [start("run", "-j", "2") for _ in range(3)]
    until(lambda: [rival.poll() for rival in rivals].count(1) == 2)
    Path("go").touch()
    assert sorted(rival.wait() for rival in rivals) == [0, 1, 1]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
@pytest.mark.parametrize("ending", ["true", "false"])
@pytest.mark.parametrize("age", [0, 10**6])
def test_a_file_that_came_after_the_job_of_a_killed_run_is_kept(site, start, ending, age):
    def define(last):
        workflow(counted("r", f"mkdir -p out; echo job > out/a; {WAIT}; {last}", output=["out"]))

    define(ending)
    process = start("run", *profile(site))
    until(lambda: Path("out/a").exists() and job_ids())
    process.kill()
    process.wait()
    Path("go").touch()
    until(lambda: json.loads(gridflow("jobs", "--json").stdout)["jobs"][0]["state"] in ("completed", "failed"))
    time.sleep(CLOCK_SLACK + 1)
    write("out/notes", "mine")
    os.utime("out/notes", (time.time() - age,) * 2)
    gridflow("run", *profile(site), status=int(ending == "false"))
    define("echo changed")
    gridflow("run", *profile(site))
    assert (os.listdir("out"), [path.read_text() for path in Path().glob("*/notes")]) == (["a"], ["mine"])


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_leftovers_can_be_cleaned_once_the_jobs_of_a_killed_run_have_ended(site, start):
    workflow(counted("old", "touch {output}", output=["old"]))
    gridflow("run")
    process = running(start, *profile(site))
    process.kill()
    process.wait()
    assert "gridflow cancel" in gridflow("clean", "--leftovers", "--force", status=1).stderr
    Path("go").touch()
    until(lambda: start("clean", "--leftovers", "--force").wait() == 0)
    assert not Path("old").exists()
    gridflow("run", *profile(site))
    assert words("all") == ["first", "end"] * 2
