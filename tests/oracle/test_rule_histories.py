"""Incremental equals clean: the quick form of `scripts/chaos rules`."""

import json
import os
import subprocess
import sys

import pytest

from scripts.rig.testbed import CHECKOUT
from tests import testbed


def rules(*arguments, folder):
    command = [sys.executable, CHECKOUT / "scripts/chaos", "rules", *arguments]
    variables = {**os.environ, "TMPDIR": str(folder), "TESTBED_DIR": str(testbed.FOLDER or "")}
    return subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)


def seen_without_fault(*arguments, folder):
    reply = rules(*arguments, "--shrink=0", "--json", folder=folder)
    assert reply.returncode == 0, reply.stdout + reply.stderr
    return json.loads(reply.stdout)["dealt and seen"]


def test_no_history_shows_a_fault(tmp_path):
    seen = seen_without_fault("--count=40", "--jobs=2", folder=tmp_path)

    assert seen["runs compared with the model"] >= 40
    assert {"runs that kept a person's file", "stops for a leftover", "runs with a failed job"} <= seen.keys()


def test_no_remote_history_shows_a_fault(use_testbed, tmp_path):
    use_testbed("sshd")

    assert seen_without_fault("--count=3", "--remote=3", "--seed=2", folder=tmp_path)["remote runs"] >= 3


@pytest.mark.timeout(900)
def test_no_history_with_packs_on_slurm_shows_a_fault(use_testbed, tmp_path):
    use_testbed("slurm")

    assert seen_without_fault("--count=2", "--slurm=2", folder=tmp_path)["runs on Slurm"] >= 2


def test_a_half_written_file_that_was_fetched_goes_when_its_job_turns_out_to_have_failed(use_testbed, tmp_path):
    use_testbed("sshd")
    workflow = {"rules": [{"key": 0, "makes": "glob", "is_required": False}]}
    history = {"workflow": workflow, "rounds": [{"mishap": {"kind": "kill and fail"}}], "is_remote": True}

    assert seen_without_fault("--replay", json.dumps(history), folder=tmp_path)["remote runs"] >= 2


def test_the_provenance_of_local_jobs_outlasts_the_first_remote_run(use_testbed, tmp_path):
    use_testbed("sshd")
    workflow = {"rules": [{"key": 0, "reads": [{}]}, {"key": 1, "reads": [{"of": 0, "form": "glob"}]}]}
    history = {"workflow": workflow, "rounds": [{"stays_here": True}, {"force": {}}], "is_remote": True}

    assert seen_without_fault("--replay", json.dumps(history), folder=tmp_path)["chains of provenance"] == 2


def test_all_readers_agree_on_a_temporary_file_that_is_made_again_in_mid_run(tmp_path):
    maker = {"key": 0, "temporary": "all", "is_erratic": True}
    readers = [{"key": 2, "reads": [{"of": 0}]}, {"key": 3, "reads": [{"of": 0}, {"of": 1}]}]
    rounds = [{}, {"changes": [{"alter": "command", "rule": 1}]}]
    history = {"workflow": {"rules": [maker, {"key": 1}, *readers]}, "rounds": rounds}

    assert seen_without_fault("--replay", json.dumps(history), folder=tmp_path)["temporary files made again"] == 1


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("--replay=nonsense", "give a history as a failing run prints it"),
        ('--replay={"workflow": {}}', "its workflow has no rules"),
        ("--remote=201", "give at most 200"),
        ("--source=.", "holds no gridflow that runs"),
    ],
)
def test_bad_input_is_refused(argument, complaint, tmp_path):
    reply = rules(argument, folder=tmp_path)

    assert reply.returncode != 0 and complaint in reply.stderr
