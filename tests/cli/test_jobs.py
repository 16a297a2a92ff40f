"""`gridflow jobs`, `logs` and `cancel`, with a driver that is alive and with one that is dead."""

import json
import os
import signal
import subprocess
import sys

import pytest

import gridflow
from tests.programs import await_ids, await_starts, command, gated, go, on, records, started, still_running, suspend
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


TWO = f"show(gridflow.run({[gated('a'), gated('b')]!r}, job_retries=1, ignore_errors=True))"


def listed():
    return [(job["state"], job["driver"]) for job in json.loads(command("jobs", "--json").stdout)["jobs"]]


@pytest.fixture
def driver(program):
    running = program(TWO)
    await_starts(2)
    await_ids(2)
    return running


def test_an_unused_folder():
    assert "No jobs" in command("jobs").stdout and "Nothing to cancel" in command("cancel", "--all").stdout
    assert "no jobs have been submitted" in command("logs", status=2).stderr and not os.path.exists(".gridflow")


@on("local", "slurm")
def test_jobs_follows_a_dead_drivers_jobs_to_their_end(site, driver):
    assert listed() == [("running", "alive")] * 2
    driver.kill()
    assert listed() == [("running", "dead")] * 2
    go()
    until(lambda: listed() == [("completed", "dead")] * 2)


def test_the_table_sends_nothing_to_the_terminal_but_text():
    gridflow.run("echo '\x1b[2J'; exit 3", job_name="clear", ignore_errors=True)
    table = command("jobs").stdout

    assert "failed (exit 3)" in table and "clear" in table and "\x1b" not in table


def test_logs_by_id_by_name_and_of_the_latest():
    (first,) = gridflow.run("echo out; echo err >&2", job_name="align")
    gridflow.run("echo latest")

    for wanted in (first.job_id, "align"):
        shown = command("logs", wanted)
        assert (shown.stdout, shown.stderr) == ("out\n", "err\n")
    assert command("logs").stdout == "latest\n"
    assert "did you mean 'align'" in command("logs", "aling", status=2).stderr


@on("local", "slurm")
def test_logs_follows_to_the_end(site):
    job = gridflow.submit(f"echo before; {gated('after')}")
    await_starts(1)
    with subprocess.Popen([sys.executable, "-m", "gridflow", "logs", "-f"], stdout=subprocess.PIPE) as follower:
        assert follower.stdout.readline() == b"before\n"
        go()
        assert follower.stdout.read() == b"after\n"

    assert follower.returncode == 0 and job.result().state == "completed"


@on("local", "slurm", "sge-drmaa")
def test_cancel_stops_a_dead_drivers_jobs(site, driver):
    driver.kill()

    assert "Cancelled 2 jobs" in command("cancel").stdout
    until(lambda: not still_running())
    assert [record.state for record in records()] == ["cancelled"] * 2


@on("local", "slurm")
def test_a_live_pipeline_is_stopped_only_by_all_and_does_not_retry(site, driver):
    assert "use --all" in command("cancel").stdout and still_running() == ["a", "b"]
    command("cancel", "--all")

    assert [state for _, state, _ in driver.finish()] == ["cancelled"] * 2 and started() == ["a", "b"]


def test_cancel_by_id_leaves_the_others(driver):
    assert "no job of this folder" in command("cancel", "12345", status=2).stderr
    command("cancel", records()[0].job_id)
    until(lambda: still_running() == ["b"])
    go()

    assert [state for _, state, _ in driver.finish()] == ["cancelled", "completed"]


@on("local", "slurm")
def test_cancel_does_not_need_a_suspended_driver(site, driver):
    suspend(driver.process.pid)
    command("cancel", "--all")
    until(lambda: not still_running())
    driver.process.send_signal(signal.SIGCONT)

    assert "completed" not in [state for _, state, _ in driver.finish()] and started() == ["a", "b"]
