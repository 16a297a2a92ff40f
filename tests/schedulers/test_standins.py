"""The scheduler modules against the stand-in commands, without the engine; and that the stand-ins are strict."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gridflow.backends import selection
from gridflow.backends.batch.commands import asker
from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import load
from gridflow.schedulers.base import Queue
from tests import standins
from tests.testbed import missing, until

everywhere = pytest.mark.parametrize("site", ["torque", "pbspro", "lsf"], indirect=True)


def submit(site, *options, script="true\n"):
    return subprocess.run([load(site).submit_command, *options], input=script, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("site", "refused"),
    [
        ("torque", ["-l walltime=1-00:00:00", "-l nodes=1:gpu=2", "-l select=1:ncpus=2", "-l mem_free=1gb", "-J 0-1"]),
        ("pbspro", ["-l walltime=1:00:00:00", "-l select=1:gpu=2", "-l select=1 -l mem=1gb", "-J 1-1", "-N a/b"]),
        ("lsf", ["-W 1:00:00", "-J a[0-1]", "-J a+b[1-2]", "-M 1.5G", "-R mem=1", "-gpu 2", "-q short -W 11"]),
    ],
    indirect=["site"],
)
def test_the_stand_ins_refuse_what_the_real_ones_do(site, refused):
    assert [options for options in refused if submit(site, *options.split()).returncode in (0, 99)] == []
    assert submit(site).returncode == 0


@pytest.mark.parametrize("site", ["torque", "pbspro"], indirect=True)
def test_a_pbs_job_starts_at_home_without_the_callers_variables(site, monkeypatch):
    monkeypatch.setenv("CALLERS", "set")
    submit(site, "-o", "log", script='echo "$PWD ${CALLERS-unset}"\n')
    assert until(lambda: Path("log").exists() and Path("log").read_text()) == f"{os.environ['HOME']} unset\n"


@everywhere
def test_a_script_with_directives_runs(site, tmp_path):
    scheduler, directory = load(site), tmp_path / "my run"
    directory.mkdir()
    request = scheduler.options("1 a/b", Resources(2, 512, 90, gpus=1, queue="short", account="my lab"), Settings())
    header = scheduler.directives(request + scheduler.placement(str(directory), "a.out", "a.err"))
    script = "\n".join(["#!/bin/bash", *header, 'echo "${PBS_JOBNAME}${LSB_JOBNAME} ${BASH_VERSION:+bash}" >&2\n'])
    assert submit(site, script=script).stderr == ""
    assert until(lambda: (directory / "a.err").exists() and (directory / "a.err").read_text()) == "j1_a_b bash\n"


@everywhere
def test_queues(site):
    scheduler = load(site)
    assert scheduler.queues(asker(scheduler, Settings())) == [Queue("batch", True), Queue("short", walltime=600)]


@everywhere
def test_detection_needs_no_server(site, monkeypatch):
    standins.configure(down=True)
    monkeypatch.setenv("PATH", os.path.dirname(shutil.which("standin")))
    assert selection.detect(Settings())[0] == site
    assert selection.detect(Settings(queue_manager="pbs", drmaa="never"))[0] == (None if site == "lsf" else site)


@pytest.mark.parametrize("site", ["torque", "pbspro"], indirect=True)
def test_each_qsub_is_recognised_by_one_scheduler_only(site):
    names = [name for name in ("sge", "torque", "pbspro") if load(name).recognises(asker(load(name), Settings()))]
    assert names == [site]


def test_grid_engines_qsub_is_not_taken_for_pbs(use_testbed):
    use_testbed("sge")
    if not shutil.which("qsub"):
        missing("Grid Engine's commands are not installed")
    names = [name for name in ("sge", "torque", "pbspro") if load(name).recognises(asker(load(name), Settings()))]
    assert names == ["sge"]
    with pytest.raises(ConfigError, match="cannot tell whose it is"):
        selection.detect(Settings(queue_manager="pbs"))


def test_a_qdel_of_two_jobs_crashes_pbspro_and_fails_the_test(tmp_path):
    with pytest.raises(AssertionError, match="crashed"), standins.running("pbspro", tmp_path / "site") as variables:
        subprocess.run(["qdel", "101", "99999"], env=variables, check=True)
