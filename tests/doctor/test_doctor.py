import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gridflow.doctor import examine
from gridflow.doctor.secrets import redact
from tests.testbed import until


@pytest.fixture
def doctor(cli):
    def findings(*arguments, status=0):
        report = json.loads(cli("doctor", "--json", *arguments, status=status).stdout)
        assert report["ok"] == (status == 0)
        return {
            (found["section"], found["topic"]): f"{found['level']}: {found['text']}" for found in report["findings"]
        }

    return findings


@pytest.fixture
def wrap_command(tmp_path_factory, monkeypatch):
    def wrap(name, body):
        path = tmp_path_factory.mktemp("bin") / name
        path.write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{body}\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")

    return wrap


def test_each_setting_is_shown_with_its_source(cli, tmp_path):
    Path("gridflow.yml").write_text("cluster:\n  memory_default: 2048\n  walltime: 12:00:00\n  poll_interval: 0.5\n")
    text = " ".join(cli("doctor").stdout.split())
    assert f"cluster_memory_default: 2G (from {tmp_path}/gridflow.yml)" in text
    assert "cluster_walltime: 12h (from" in text
    assert "cluster_poll_interval: 0.5s (from" in text
    assert "cluster_queue_manager: local (from $GRIDFLOW_CLUSTER_QUEUE_MANAGER)" in text
    assert "max_submitted=1000" in text
    assert "executor: LocalExecutor" in text
    assert os.listdir() == ["gridflow.yml"]


def test_no_scheduler_is_a_problem_only_where_the_fall_back_is_forbidden(doctor, monkeypatch, tmp_path):
    (tmp_path / "bash").symlink_to("/bin/bash")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRMAA", "never")
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    assert doctor()["Scheduler", "detected"].startswith("note: none, since there is no sbatch")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_FALLBACK", "error")
    assert "cluster_fallback" in doctor(status=1)["Scheduler", "executor"]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_broken_config_is_reported_and_the_rest_is_still_checked(doctor, site):
    Path("gridflow.ini").write_text("[database]\nlogin hunter22\n")
    found = doctor("--submit", status=1)
    assert "gridflow.ini, line 2" in found["Settings", "config"]
    assert "hunter22" not in str(found)
    assert found["Scheduler", "detected"].startswith("ok: slurm")
    assert os.listdir() == ["gridflow.ini"]


def test_a_state_folder_that_cannot_be_used_is_a_problem(doctor):
    Path(".gridflow").touch()
    assert "cannot write" in doctor(status=1)["Folders", "state folder"]


def test_a_bug_in_one_check_does_not_end_the_others(mocker):
    mocker.patch("shutil.disk_usage", side_effect=KeyError("odd"))
    found = {finding.topic: finding for _, finding in examine()}
    assert found["folders"].level == "problem"
    assert "KeyError('odd')" in found["folders"].text
    assert found["executor"].text == "LocalExecutor"


@pytest.mark.parametrize(
    ("site", "version", "paths"),
    [
        ("slurm", "slurm", {"sbatch": "SlurmExecutor"}),
        ("sge-drmaa", "GE", {"qsub": "SGEExecutor", "drmaa": "GridExecutor"}),
    ],
    indirect=["site"],
)
def test_a_job_goes_by_each_path(doctor, site, version, paths):
    found = doctor("--submit", "--wait", "5m")
    assert version in found["Scheduler", "version"]
    assert found["Scheduler", "controller"].startswith("ok: answers")
    assert found["Scheduler", "accounting"].startswith("ok")
    assert found["Scheduler", "executor"] == f"ok: {site.executor}"
    for path, executor in {"local": "LocalExecutor", **paths}.items():
        assert found["Trial jobs", path].endswith(f"through {executor}, and saw the working directory")
    assert os.listdir() == [".gridflow"]


@pytest.mark.parametrize("site", ["torque", "pbspro", "lsf", "htcondor", "kubernetes"], indirect=True)
def test_the_other_schedulers(doctor, site):
    found = doctor("--submit", "--wait", "5m")
    assert found["Scheduler", "controller"].startswith("ok")
    assert any(f"through {site.executor}" in text for text in found.values())


@pytest.mark.parametrize("site", ["sge"], indirect=True)
def test_why_a_drmaa_library_does_not_load(doctor, site, monkeypatch):
    Path("libdrmaa.so").write_text("not a library")
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", os.path.abspath("libdrmaa.so"))
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRMAA", "auto")
    found = doctor()
    assert "libdrmaa.so does not load" in found["Scheduler", "drmaa"]
    assert found["Scheduler", "executor"] == "ok: SGEExecutor"


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_controller_that_hangs_and_accounting_that_is_off(doctor, site, wrap_command, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_COMMAND_TIMEOUT", "3s")
    wrap_command("squeue", "exec sleep 300")
    wrap_command("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    found = doctor(status=1)
    assert found["Scheduler", "controller"].startswith("problem: squeue did not answer")
    assert "set cluster_queue_manager to local" in found["Scheduler", "controller"]
    assert found["Scheduler", "accounting"].startswith("note: ")
    assert "storage is disabled" in found["Scheduler", "accounting"]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_node_that_does_not_see_the_working_directory(doctor, site, wrap_command, tmp_path):
    wrap_command("sbatch", f'rmdir {tmp_path}/.gridflow-doctor-*; exec "$real" "$@"')
    found = doctor("--submit", "--wait", "5m", status=1)
    assert "did not see the working directory" in found["Trial jobs", "sbatch"]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_node_without_the_shared_disk(doctor, site, wrap_command, tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_LATENCY_WAIT", "1s")
    # The job is told of a folder that does not exist, as on a node that lacks the mount.
    elsewhere = f"{tmp_path}-unmounted"
    wrap_command(
        "sbatch",
        f'[ "$1" = --version ] && exec "$real" "$1"\nscript=${{@: -1}}\nset -- "${{@//"{tmp_path}"/{elsewhere}}}"\n'
        f'sed "s|{tmp_path}|{elsewhere}|g" "$script" | "$real" "${{@:1:$#-1}}"',
    )
    found = doctor("--submit", "--wait", "5m", status=1)["Trial jobs", "sbatch"]
    assert found.startswith("problem: Job ")
    assert "Nodes must see the working directory" in found


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_job_that_does_not_start_is_cancelled(doctor, site, monkeypatch, tmp_path):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_OPTIONS", "--begin=now+1hour")
    found = doctor("--submit", "--wait", "3s", status=1)
    assert "was cancelled" in found["Trial jobs", "sbatch"]
    until(lambda: str(tmp_path) not in subprocess.check_output(["squeue", "-h", "-o", "%Z"], text=True))


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_refusal_is_given_in_the_schedulers_words(doctor, site, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_OPTIONS", "--no-such-option")
    assert "unrecognized option" in doctor("--submit", status=1)["Trial jobs", "sbatch"]


@pytest.mark.parametrize(
    "options",
    [
        "--export=ALL,LOGIN=hunter22,OTHER=hunter22",
        "--export ALL,LOGIN=hunter22",
        "--export='LOGIN=two hunter22'",
        "-v LOGIN=hunter22",
        "-v 'LOGIN=two hunter22'",
        "-env 'all, LOGIN=hunter22'",
        "--api-token hunter22",
        "--password='two hunter22'",
        "--comment=https://me:hunter22@example.org/",
        "--comment=from-a-variable",
    ],
)
def test_secrets_in_settings_are_hidden(options, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "from-a-variable")
    Path("gridflow.yml").write_text(f'database_login: hunter22\ncluster:\n  options: "--qos=long {options}"\n')
    text = str(list(examine()))
    assert "hunter22" not in text
    assert "from-a-variable" not in text
    assert "--qos=long" in text


def test_ordinary_messages_are_left_whole(monkeypatch):
    monkeypatch.setenv("AUTH_ENABLED", "1")
    message = 'line 1: use "key: value"; invalid token for -l h_vmem=1G at https://example.org/a; Unauthorized: who?'
    assert redact(message) == message
