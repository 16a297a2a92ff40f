"""Whose a dead run's job is, and what the next run makes of the files that it left."""

import errno
import os
import subprocess
import threading
from pathlib import Path

import pytest

from gridflow.call import launch
from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.journal import Journal
from gridflow.store.records import read_owned
from gridflow.workflow.run.outputs import Outputs
from tests.store.earlier_release import start_earlier
from tests.testbed import until
from tests.workflow.support import WAIT, counted, gridflow, invoke, profile, ran, rule, states, status, workflow, write

HALVES = f"echo half >> {{output}}; {WAIT}; echo whole >> {{output}}"
on_slurm = pytest.mark.parametrize("site", ["slurm"], indirect=True)


def text_of(path):
    return Path(path).read_text() if Path(path).exists() else ""


def kill_halfway(process):
    """Returns the id of the job that is writing `o`."""
    until(lambda: "half" in text_of("o") and '"name":"slow","state":"running"' in text_of(".gridflow/checkpoint.jsonl"))
    process.kill()
    process.wait()
    return job_id("slow")


def job_id(name):
    return next(one["job_id"] for one in status()["instances"] if one["name"] == name)


def is_queued(job):
    return job in subprocess.check_output(["squeue", "-h", "-t", "R,PD", "-o", "%i"], text=True).split()


@on_slurm
def test_a_half_done_run_of_the_first_release_is_taken_up(site, start):
    workflow(
        counted("first", "touch {output}", output=["a"]),
        counted("slow", HALVES, input=["a"], output=["o"]),
        counted("last", "cp o p", input=["o"], output=["p"]),
    )
    job = kill_halfway(start_earlier("run", *profile(site)))
    second = start("run", *profile(site))
    assert any("adopted" in line for line in second.stdout)
    Path("go").touch()
    assert second.wait() == 0
    assert (ran(), text_of("p"), job_id("slow")) == (["first", "slow", "last"], "half\nwhole\n", job)


@on_slurm
@pytest.mark.parametrize("was_there", [False, True])
def test_an_attempt_that_was_killed_unwatched_starts_again_without_what_it_wrote(site, start, was_there):
    if was_there:
        write("o", "mine\n")
        os.utime("o", (0, 0))
    write("a", "")
    shell = f"echo half >> o; {WAIT}; [ -e died ] || {{ touch died; kill -9 $$; }}; echo whole >> o"
    workflow(rule("slow", shell, input=["a"], output=["o"], retries=1, retry_delay="0s"))
    job = kill_halfway(start("run", *profile(site)))
    Path("go").touch()
    until(lambda: not is_queued(job))
    gridflow("run", *profile(site))
    assert (text_of("o"), text_of("o.oxo-kept")) == ("half\nwhole\n", "mine\n" * was_there)


def test_a_retry_does_not_build_on_a_file_from_elsewhere():
    write("it's o", "mine\n")
    shell = "echo try >> {output:q}; [ -e again ] || { touch again; false; }"
    workflow(rule("r", shell, output=["it's o"], retries=1, retry_delay="0s"))
    gridflow("run", "--rerun")
    assert (text_of("it's o"), text_of("it's o.oxo-kept")) == ("try\n", "mine\n")


def test_the_half_written_output_of_a_dropped_rule_is_not_read_as_a_source(start):
    last = rule("last", "cp o p", input=["o"], output=["p"])
    workflow(rule("slow", HALVES, output=["o"]), last)
    kill_halfway(start("run"))
    workflow(last)
    gridflow("run", status=1)
    assert not Path("p").exists()


@on_slurm
@pytest.mark.parametrize("name", ["slow", "other"])
def test_another_rule_file_neither_stops_nor_adopts_a_job_nor_writes_its_files(site, start, name):
    workflow(counted("slow", HALVES, output=["o"]))
    workflow(counted(name, HALVES, output=["o"]), path="second.oxoflow")
    job = kill_halfway(start("run", "main.oxoflow", *profile(site)))
    said = gridflow("run", "second.oxoflow", *profile(site), status=1).stderr
    assert f"{os.path.realpath('main.oxoflow')} left a job for slow" in said and is_queued(job)
    Path("go").touch()
    gridflow("run", "main.oxoflow", *profile(site))
    assert (ran(), text_of("o"), states()) == (["slow"], "half\nwhole\n", {"slow": "completed"})


@on_slurm
@pytest.mark.parametrize("ending", ["completed", "failed", "incomplete"])
def test_status_follows_the_job_of_a_dead_run_to_its_end(site, start, ending):
    workflow(rule("slow", f"{HALVES}; [ ! -e fail ]", output=["o"]))
    Path("go").touch()
    gridflow("run", *profile(site))
    os.remove("go")
    os.remove("o")
    os.remove(".gridflow/checkpoint.jsonl")
    kill_halfway(start("run", *profile(site)))
    assert states() == {"slow": "running"}
    if ending == "failed":
        Path("fail").touch()
    gridflow("cancel") if ending == "incomplete" else Path("go").touch()
    until(lambda: states() != {"slow": "running"})
    assert (status()["state"], states()) == ("interrupted", {"slow": ending})


@on_slurm
def test_cancel_takes_the_requeued_job_of_a_dead_run_out_of_the_queue(site, start):
    workflow(counted("slow", HALVES, output=["o"]))
    job = kill_halfway(start("run", *profile(site)))
    subprocess.run(["scontrol", "requeuehold", job], check=True)
    until(lambda: subprocess.check_output(["squeue", "-h", "-j", job, "-o", "%t"], text=True) == "PD\n")
    assert job in gridflow("cancel").stdout
    assert not is_queued(job) and (ran(), states()) == (["slow"], {"slow": "incomplete"})


def test_the_end_of_a_stopped_orphan_is_on_the_disk_however_slow_the_engine_is_to_write(start, monkeypatch):
    workflow(rule("slow", HALVES, output=["o"]))
    kill_halfway(start("run"))
    flush, has_looked = Journal.flush, threading.Event()

    def slow_flush(journal, durably=False):
        if durably or has_looked.is_set() or threading.current_thread() is threading.main_thread():
            flush(journal, durably=durably)

    monkeypatch.setattr(Journal, "flush", slow_flush)
    try:
        launch.cancel_orphans(".", Settings())
        recorded = [record.state for _, record in read_owned(StateFolder(".", Settings()))]
    finally:
        has_looked.set()
    assert recorded == ["cancelled"]


def test_one_failed_look_at_a_folder_does_not_make_it_the_jobs_to_remove(monkeypatch):
    write("results/notes", "mine\n")
    workflow(rule("r", "mkdir results; echo made > results/made", output=["results"]))
    clear, lstat = Outputs.clear, os.lstat

    def fail_once(path, **options):
        if failed:
            return lstat(path, **options)
        failed.append(os.path.basename(path))
        raise OSError(errno.ESTALE, "Stale file handle")

    def stumble(outputs, *arguments):
        monkeypatch.setattr(os, "lstat", fail_once)
        return clear(outputs, *arguments)

    failed = []
    monkeypatch.setattr(Outputs, "clear", stumble)
    invoke("run", "--rerun")
    assert (failed, text_of("results.oxo-kept/notes"), text_of("results/made")) == (["results"], "mine\n", "made\n")
