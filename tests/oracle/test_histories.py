"""Interrupted equals uninterrupted: the quick form of `scripts/chaos histories`."""

import json
import os
import subprocess
import sys

import pytest

from scripts.oracle.harness import Harness
from scripts.oracle.history import History, Program, Stage, Step
from scripts.oracle.processes import Site
from scripts.rig import testbed as rig
from scripts.rig.testbed import CHECKOUT


def histories(*arguments, folder):
    command = [sys.executable, CHECKOUT / "scripts/chaos", "histories", *arguments]
    return subprocess.run(command, env={**os.environ, "TMPDIR": str(folder)}, capture_output=True, text=True)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("site", "count", "jobs"), [("local", 40, 4), ("slurm", 10, 2)], indirect=["site"])
def test_no_history_shows_a_fault(site, count, jobs, tmp_path):
    reply = histories(
        f"--backend={site}", f"--count={count}", f"--jobs={jobs}", "--shrink=0", "--json", folder=tmp_path
    )

    assert reply.returncode == 0, reply.stdout + reply.stderr
    outcome = json.loads(reply.stdout)
    assert outcome["histories"] == count
    assert set(outcome["programs"]) == {"script", "ruffus", "rules"}
    seen = ("adoptions checked", "runs that followed another job", "runs of functions", "legs that were warned")
    assert all(outcome["dealt and seen"].get(deed) for deed in (*seen, "runs of one of two tasks", "detached chains"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("site", ["local", "slurm"], indirect=True)
@pytest.mark.parametrize(
    ("kill", "deed"),
    [
        ({"jobs": "lose worker"}, "orphans whose worker was killed"),
        ({"kills_worker": True}, "runs whose worker was killed under a live driver"),
    ],
)
def test_workers_are_killed_with_and_without_a_driver(site, kill, deed, tmp_path):
    steps = [{"name": "s0"}, {"name": "s1", "threads": 2}]
    program = {"stages": [{"style": "burst", "steps": steps}], "pack": "auto", "pack_threads": 3}
    history = {"program": program, "lives": [{"hold": ["s0", "s1"], "blow": "KILL"} | kill]}
    reply = histories(f"--backend={site}", "--replay", json.dumps(history), "--shrink=0", "--json", folder=tmp_path)

    assert reply.returncode == 0, reply.stdout + reply.stderr
    assert json.loads(reply.stdout)["dealt and seen"].get(deed)


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("--replay=nonsense", "give a history as a failing run prints it"),
        ('--replay={"program": {}}', "its program has no steps"),
        ("--source=.", "holds no gridflow that runs"),
    ],
)
def test_bad_arguments_are_refused(argument, complaint, tmp_path):
    reply = histories(argument, folder=tmp_path)

    assert reply.returncode and complaint in reply.stderr and "Traceback" not in reply.stderr
    assert not list(tmp_path.iterdir())


def test_a_controller_that_does_not_answer_counts_as_a_full_queue(tmp_path, write):
    write("env", "")
    testbed = rig.Testbed(tmp_path)
    testbed.command = lambda *argv: subprocess.CompletedProcess(argv, 1, "", "Socket timed out")
    history = History(program=Program(stages=[Stage(steps=[Step(name="s0")])]))

    assert Harness(Site(CHECKOUT, tmp_path, testbed), tmp_path, history)._is_queued()
