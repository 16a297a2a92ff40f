"""A job that was stopped says who or what stopped it, wherever it is shown."""

import json
import signal
from pathlib import Path

import pytest

from gridflow.report import render_html
from tests.programs import AWAIT_GATE
from tests.testbed import until
from tests.workflow.support import WAIT, gridflow, invoke, profile, rule, states, status, workflow

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

SLOW = rule("slow", f"touch began; {WAIT}; touch {{output}}", output=["slow.out"])
AFTER_SLOW_BEGAN = f"{AWAIT_GATE} until-began"


def causes_in_jobs(name="slow"):
    jobs = json.loads(invoke("jobs", "--all", "--json").stdout)["jobs"]
    return [job["cause"] for job in jobs if job["name"] == name and job["state"] == "cancelled"]


def assert_slow_says(cause):
    assert next(one["cause"] for one in status()["instances"] if one["name"] == "slow") == cause
    assert causes_in_jobs() == [cause]
    assert f"1 cancelled: {cause}" in invoke("report").stdout
    assert f"1 cancelled: {cause}" in render_html(".")


def until_slow_runs():
    until(lambda: Path("began").exists() and states().get("slow") == "running")


@pytest.mark.parametrize("site", ["local", "slurm", "sge"], indirect=True)
def test_a_failed_job_is_named(site):
    workflow(SLOW, rule("bad", f"{AFTER_SLOW_BEGAN}; false", output=["bad.out"]))
    gridflow("run", *(profile(site) if site.scheduler != "local" else ()), status=1)
    assert_slow_says("it was stopped because bad failed")


def test_an_instance_that_fails_without_a_job_is_named():
    first = rule("first", f"{AFTER_SLOW_BEGAN}; rm source; touch {{output}}", output=["x"])
    workflow(SLOW, first, rule("bad", "touch {output}", input=["x", "source"], output=["y"]))
    Path("source").touch()
    gridflow("run", status=1)
    assert_slow_says("it was stopped because bad failed")


def test_an_instance_that_was_cancelled_by_name_is_named(start):
    workflow(SLOW, rule("other", WAIT, output=["other.out"]))
    run = start("run")
    until_slow_runs()
    until(lambda: states()["other"] == "running")
    gridflow("cancel", "other")
    assert run.wait(60) == 1
    assert_slow_says("it was stopped because other was cancelled")
    assert causes_in_jobs("other") == ["cancelled with gridflow cancel"]


def test_ctrl_c(start):
    workflow(SLOW)
    run = start("run")
    until_slow_runs()
    run.send_signal(signal.SIGINT)
    run.wait(60)
    assert_slow_says("it was cancelled by Ctrl-C")


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
@pytest.mark.parametrize("is_alive", [True, False])
def test_gridflow_cancel(site, start, is_alive):
    workflow(SLOW)
    run = start("run", *profile(site))
    until_slow_runs()
    if not is_alive:
        run.kill()
        run.wait()
    gridflow("cancel")
    run.wait(60)
    assert_slow_says("cancelled with gridflow cancel")


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_later_run_that_replaces_the_driver(site, start):
    workflow(SLOW)
    run = start("run", *profile(site))
    until_slow_runs()
    run.kill()
    run.wait()
    workflow(rule("slow", "touch {output}", output=["slow.out"]))
    gridflow("run", *profile(site))
    assert causes_in_jobs() == ["it was stopped by a later run, since its result would be outdated"]
