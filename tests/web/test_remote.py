"""Runs through the testbed's real sshd."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from gridflow.errors import ConfigError
from gridflow.remote import detached
from gridflow.remote.connection import Connection
from gridflow.remote.detached import DetachedRun
from gridflow.remote.paths import replacing
from gridflow.remote.probe import probe
from tests.testbed import until
from tests.web.servers import GRIDFLOW, gated, one_rule, starts


def failed_checks(connection):
    return {check.name: check.detail for check in probe(Connection(**connection)).checks if not check.ok}


def test_the_probe_finds_the_scheduler_or_says_what_is_wrong(cluster, tmp_path):
    found = probe(Connection(**cluster | {"scheduler": "auto"}))
    assert (found.ok, found.scheduler) == (True, "slurm")
    (tmp_path / "file").touch()
    wrong = {"gridflow_path": "gridflow", "scheduler": "lsf", "remote_dir": str(tmp_path / "file/below")}
    assert failed_checks(cluster | wrong).keys() == {"gridflow", "Folder", "Scheduler"}


def test_a_host_whose_key_is_unknown_or_changed_is_refused(login_node, tmp_path):
    other_key = Path(login_node["ssh_key"] + ".pub").read_text()
    for text in ("", f"[{login_node['ssh_host']}]:{login_node['ssh_port']} {other_key}"):
        (tmp_path / "hosts").write_text(text)
        assert (
            "check the host's key" in failed_checks(login_node | {"known_hosts": str(tmp_path / "hosts")})["Connection"]
        )
        assert (tmp_path / "hosts").read_text() == text


def test_folders_and_paths_stay_values_in_the_remote_shell(serve, login_node, tmp_path):
    odd = tmp_path / 'it\'s a $(touch made) `touch made`; "b" * !é'
    odd.mkdir()
    (odd / "gridflow").symlink_to(GRIDFLOW)
    shutil.copy(login_node["ssh_key"], key := tmp_path / "my key's copy")
    connection = login_node | {"remote_dir": str(odd), "gridflow_path": str(odd / "gridflow"), "ssh_key": str(key)}
    api = serve(clusters=[connection]).owner()
    rule_file = one_rule("echo {config.word:q} > {output}") + "[config]\nword = 'a'"
    run = api.new_run(rule_file, cluster_id="testbed", config={"word": odd.name})
    assert api.ended(run)["status"] == "completed"
    assert api.get(f"{run}/files?path=out.txt").text == f"{odd.name}\n"
    assert (odd / "runs" / run.rpartition("/")[2] / ".exit-code").read_text() == "0\n"
    assert not list(tmp_path.rglob("made"))
    api.ok("POST", f"{run}/clean")
    assert (os.listdir(odd / "runs"), api.get(f"{run}/files?path=out.txt").status_code) == ([], 200)


def test_a_dropped_connection_loses_no_run(serve, login_node, ssh, gate):
    api = serve(clusters=[login_node]).owner()
    run = api.new_run(gated(gate), cluster_id="testbed")
    until(lambda: api.ok("GET", run)["counts"].get("running"))
    until(lambda: api.ok("GET", f"{run}/logs?instance=first")["stdout"] == "waiting\n")
    ssh.answer("exit 255")
    assert "Cannot reach" in until(lambda: api.ok("GET", run)["notes"])[0]
    gate.touch()
    until(lambda: list(Path(login_node["remote_dir"]).glob("runs/*/.exit-code")))
    assert api.ok("GET", run)["status"] == "running"
    ssh.file.unlink()
    found = api.ended(run)
    assert (found["status"], found["notes"], starts(gate)) == ("completed", [], ["first", "second"])
    assert api.get(f"{run}/files?path=second.txt").text == "one\none\n"
    assert api.ok("GET", f"{run}/logs?instance=first")["stdout"] == "waiting\n"
    assert len(api.ok("GET", f"{run}/report")["groups"]) == 2
    api.ok("DELETE", run)
    assert os.listdir(Path(login_node["remote_dir"], "runs")) == []


def test_a_rules_own_log_is_read_from_the_cluster_while_it_runs(serve, login_node, gate):
    api = serve(clusters=[login_node]).owner()
    rule_file = gated(gate).replace('shell = "echo first', 'log = "first.log"\nshell = "echo own > {log}; echo first')
    run = api.new_run(rule_file, cluster_id="testbed")
    until(lambda: starts(gate) and api.ok("GET", run)["counts"].get("running"))
    assert api.ok("GET", f"{run}/logs?instance=first")["rule_log"]["text"] == "own\n"
    assert api.ok("GET", f"{run}/logs?instance=second")["rule_log"] is None
    gate.touch()
    assert api.ended(run)["status"] == "completed"


def test_after_the_clusters_copy_is_freed_a_resume_redoes_only_the_edited_rule(serve, login_node, gate):
    gate.touch()
    api = serve(clusters=[login_node]).owner()
    api.ended(run := api.new_run(gated(gate), cluster_id="testbed"))
    api.ok("POST", f"{run}/clean")
    api.ok("PUT", f"{run}/files?path=main.oxoflow", content=gated(gate).replace("cat {input}", "cat"))
    api.ok("POST", f"{run}/resume")
    assert (api.ended(run)["status"], starts(gate)) == ("completed", ["first", "second", "second"])
    assert api.get(f"{run}/files?path=second.txt").text == "one\n"
    assert api.ok("GET", f"{run}/logs?instance=first")["stdout"] == "waiting\n"


def test_cancel_works_from_another_login_node(serve, cluster, gate, queued):
    api = serve(clusters=[cluster]).owner()
    run = api.new_run(gated(gate), cluster_id="testbed")
    until(lambda: starts(gate))
    # There is one host, so the driver's records are made to name another, where no process id helps.
    (folder,) = Path(cluster["remote_dir"], "runs").iterdir()
    (driver,) = folder.glob(".gridflow/drivers/*/driver.json")
    for record in (folder / ".gridflow-launch/1/process", driver):
        text = record.read_text()
        elsewhere = text.replace(f" {os.uname().nodename}", " login2")
        assert elsewhere != text
        with replacing(record) as file:
            file.write(elsewhere.encode())
    assert len(queued()) == 1
    api.ok("POST", f"{run}/cancel")
    assert (api.ended(run)["status"], queued(), starts(gate)) == ("cancelled", [], ["first"])


@pytest.fixture
def counter(login_node, tmp_path):
    """Makes runs whose gridflow is a script that notes each start in the file `started`."""
    (tmp_path / "project").mkdir()
    (script := tmp_path / "counter").write_text(f'#!/bin/sh\n[ "$1" != run ] || echo run >> {tmp_path}/started\n')
    script.chmod(0o755)
    return lambda: DetachedRun(tmp_path / "project", Connection(**login_node | {"gridflow_path": str(script)}), "id")


def test_a_start_whose_answer_was_lost_runs_once(counter, tmp_path):
    run = counter()
    for _ in range(2):
        run._start(1, ["run"])
    assert until(lambda: counter().advance(1, ["run"]).outcome) == "completed"
    assert (tmp_path / "started").read_text() == "run\n"


def test_a_start_that_arrives_after_the_cancel_does_nothing(counter, tmp_path):
    run = counter()
    assert run.advance(1, ["run"], cancel=True).outcome == "cancelled"
    run._start(1, ["run"])
    assert (run.advance(1, ["run"]).outcome, (tmp_path / "started").exists()) == ("cancelled", False)


def test_a_run_whose_folder_vanishes_is_not_started_again(counter, login_node, tmp_path, monkeypatch):
    until(lambda: counter().advance(1, ["run"]).outcome)
    shutil.rmtree(login_node["remote_dir"])
    run = counter()
    assert run.advance(1, ["run"]).outcome is None
    monkeypatch.setattr(detached, "SILENCE_SECONDS", 0)
    assert (run.advance(1, ["run"]).outcome, (tmp_path / "started").read_text()) == ("interrupted", "run\n")


def test_a_record_from_a_newer_gridflow_is_refused(counter, tmp_path):
    (tmp_path / "project/.gridflow-launch").mkdir()
    (tmp_path / "project/.gridflow-launch/on-testbed.json").write_text('{"version": 4}')
    with pytest.raises(ConfigError, match="newer gridflow"):
        counter()


@pytest.fixture
def terminal(cluster, terminal_to):
    return terminal_to(cluster)


def test_a_terminal_that_was_closed_takes_its_run_up_again(terminal, gate, queued):
    Path("project/main.oxoflow").write_text(gated(gate))
    with terminal("-k") as first:
        until(lambda: starts(gate))
        first.kill()
    assert len(queued()) == 1
    gate.touch()
    with terminal("-k") as second:
        assert "Following the run" in second.stdout.read()
    assert (second.returncode, starts(gate)) == (0, ["first", "second"])
    assert Path("project/second.txt").read_text() == "one\none\n"
    status = json.loads(subprocess.check_output([GRIDFLOW, "status", "--json"], cwd="project"))
    assert (status["state"], status["counts"]) == ("completed", {"completed": 2})

    Path("project/main.oxoflow").write_text(gated(gate).replace("cat {input}", "exit 4; cat"))
    with terminal("--json", stderr=subprocess.PIPE) as third:
        printed, log = third.communicate()
    assert (json.loads(printed)["state"], json.loads(printed)["counts"]["failed"]) == ("failed", 1)
    assert "exit status 4" in log
    assert (third.returncode, starts(gate)) == (1, ["first", "second", "second"])


def test_ctrl_c_in_the_terminal_empties_the_queue(terminal, gate, queued):
    Path("project/main.oxoflow").write_text(gated(gate))
    with terminal() as process:
        until(lambda: starts(gate))
        process.send_signal(signal.SIGINT)
        assert "Run cancelled" in process.stdout.read()
    assert (process.returncode, queued()) == (130, [])
