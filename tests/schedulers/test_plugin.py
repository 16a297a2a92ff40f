"""An installed plug-in works wherever a built-in scheduler does. tests/test_contract.py runs it too."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import gridflow
from gridflow.backends import selection
from gridflow.model.settings import Settings
from gridflow.remote import probe
from gridflow.remote.connection import SAVED, Connection
from gridflow.remote.shell import Shell
from gridflow.schedulers import load
from tests.backends.helpers import request
from tests.programs import await_ids, await_starts, gated, go, on, started, still_running
from tests.testbed import until

pytestmark = [on("plugin"), pytest.mark.usefixtures("site", "roomy_and_quick")]

RULES = """
[workflow]
name = "chain"
[[rules]]
name = "first"
output = ["a"]
shell = "sleep 0.3; echo $TINY_JOB > {output}"
[[rules]]
name = "second"
input = ["a"]
output = ["b"]
shell = "cp {input} {output}"
"""


def test_it_is_detected_and_has_an_alias_and_an_executor(installed_plugin, monkeypatch):
    assert gridflow.run("true", cluster_queue_manager="Teeny")[0].executor == "TinyExecutor"
    executor = gridflow.get_executor()
    assert type(executor).__name__ == executor.run(["true"])[0].executor == "TinyExecutor"
    monkeypatch.setenv("PATH", f"{installed_plugin}/bin")
    assert selection.detect(Settings()) == ("tiny", "Tiny's tiny is on PATH")


def test_it_has_no_drmaa():
    with pytest.raises(gridflow.ConfigError, match="Tiny has no DRMAA"):
        gridflow.run("true", cluster_drmaa="require")


def test_its_address_tells_clusters_apart(monkeypatch):
    first = selection.choose(request())
    assert (first.max_elements, first.job_variables) == (1, ("TINY_JOB",))
    monkeypatch.setenv("TINY_QUEUE", "elsewhere")
    assert selection.choose(request()) is not first


@pytest.mark.parametrize(("pack", "jobs"), [(None, 6), (3, 2)])
def test_without_arrays_each_allocation_is_a_job(pack, jobs, monkeypatch):
    monkeypatch.setenv("TINY_JOB", "the driver's own")
    results = gridflow.run([f"echo {number} $TINY_JOB" for number in range(6)], job_pack=pack)
    assert [result.stdout.split() for result in results] == [[str(n), one.job_id] for n, one in enumerate(results)]
    assert len({result.job_id for result in results}) == jobs


def test_without_accounting_a_vanished_job_is_lost_with_no_wait_for_a_record():
    with pytest.raises(gridflow.JobError) as caught:
        gridflow.run(
            "kill -9 -- -$(cut -d' ' -f5 /proc/$PPID/stat) 0", cluster_latency_wait=0, cluster_accounting_interval="1h"
        )
    assert caught.value.results[0].state == "lost"


def broken(*arguments):
    raise KeyError("Q")


@pytest.mark.parametrize(
    ("method", "code", "error", "words"),
    [
        ("complete_settings", broken, gridflow.ConfigError, "check the request: gridflow_tiny raised KeyError"),
        ("options", broken, gridflow.JobError, "submit: gridflow_tiny raised KeyError"),
        ("submit", lambda *arguments: None, gridflow.JobError, "submit: .* returned None"),
    ],
)
def test_a_bug_in_it_fails_the_call_by_name_and_spoils_no_other(monkeypatch, method, code, error, words):
    with monkeypatch.context() as patch, pytest.raises(error, match=f"'tiny' failed to {words}"):
        patch.setattr(type(load("tiny")), method, code)
        gridflow.run("touch ran")
    assert gridflow.run("echo well")[0].stdout == "well\n"
    assert not Path("ran").exists()


def test_a_bug_after_the_job_was_queued_does_not_run_it_twice(monkeypatch):
    sound = type(load("tiny")).submit
    monkeypatch.setattr(type(load("tiny")), "submit", lambda *arguments: broken(sound(*arguments)))
    assert gridflow.run("echo once >> count; sleep 1")[0].state == "completed"
    assert Path("count").read_text() == "once\n"


def test_a_bug_in_its_listing_loses_no_job(monkeypatch, caplog):
    monkeypatch.setattr(type(load("tiny")), "statuses", broken)
    job = gridflow.submit(gated("a"))
    until(lambda: "'tiny' failed to list jobs" in caplog.text)
    go()
    assert job.result().state == "completed"


def test_its_jobs_are_adopted(program):
    code = f"show(gridflow.run({gated('a')!r}))"
    first = program(code)
    await_starts(1)
    await_ids(1)
    first.kill()
    [job] = [path.name for path in Path(os.environ["TINY_QUEUE"]).glob("t-*")]
    second = program(code)
    go()
    assert (second.finish(), started()) == ([(job, "completed", "a")], ["a"])


def test_jobs_and_cancel_reach_its_orphans(program, cli):
    driver = program(f"gridflow.run({gated('a')!r})")
    await_starts(1)
    await_ids(1)
    driver.kill()
    [job] = re.findall(r"t-[0-9a-f]{8}", cli("jobs").stdout)
    cli("cancel", job)
    until(lambda: not still_running())


def test_doctor_tries_it(cli):
    found = {one["topic"]: one for one in json.loads(cli("doctor", "--submit", "--json").stdout)["findings"]}
    assert found["plug-in"]["text"] == "tiny, from gridflow-tiny 1.0"
    assert "through TinyExecutor" in found["tiny"]["text"]
    assert (found["accounting"]["level"], found["drmaa"]["level"]) == ("note", "note")


@pytest.mark.parametrize("choice", [("--backend", "teeny"), ("--profile", "here")])
def test_rule_files_run_on_it(cli, write, monkeypatch, choice):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    write("chain.oxoflow", RULES)
    write("profiles/here.toml", '[cluster]\nbackend = "tiny"\n')
    cli("run", "chain.oxoflow", *choice)
    assert Path("b").read_text().startswith("t-")


def test_exec_runs_on_it(cli, monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    assert cli("exec", "-b", "tiny", "printenv TINY_JOB").stdout.startswith("t-")


def test_its_scripts_stand_alone_and_chain(cli, write):
    write("chain.oxoflow", RULES)
    cli("cluster", "submit", "chain.oxoflow", "--with-dependencies")
    ids = dict(re.findall(r"(\w+): (\S+)", subprocess.check_output(["cluster_scripts/submit.sh"], text=True)))
    until(lambda: not list(Path(os.environ["TINY_QUEUE"]).glob("t-*")))
    assert Path("b").read_text() == f"{ids['first']}\n"


def test_cluster_status_and_cancel_take_its_ids(cli):
    job = gridflow.submit(gated("a"))
    await_starts(1)
    until(lambda: job.id and f"  {job.id}: running" in cli("cluster", "status", job.id).stdout)
    assert "not a job id" in cli("cluster", "cancel", "12", status=2).stderr
    cli("cluster", "cancel", job.id)
    assert job.exception().results[0].state == "cancelled"


def test_a_connection_can_name_it(monkeypatch):
    monkeypatch.setattr(Shell, "through", lambda connection: Shell.here())
    assert probe.probe(Connection(id="a", ssh_host="a", scheduler="tiny")).scheduler == "tiny"
    removed = {"id": "a", "ssh_host": "a", "scheduler": "tinny"}
    with pytest.raises(ValueError, match="did you mean 'tiny'"):
        Connection(**removed)
    assert Connection.model_validate(removed, context=SAVED).scheduler == "tinny"
