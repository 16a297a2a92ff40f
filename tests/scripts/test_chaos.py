import json
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts.chaos_run import clients
from scripts.chaos_run.evidence import read_runs
from scripts.chaos_run.function import PlannedFailure, work
from scripts.chaos_run.notebook import Answer, Notebook
from scripts.chaos_run.plan import make_plan
from scripts.rig import testbed as rig
from scripts.rig.queues import Element, SlurmQueue
from tests import testbed


def chaos(*arguments, **variables):
    command = [sys.executable, rig.CHECKOUT / "scripts/chaos", *arguments]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


def start_statement(seconds, manner, folder):
    (folder / "runs").mkdir(exist_ok=True)
    command = ["bash", rig.CHECKOUT / "scripts/chaos_run/statement.sh", "0", seconds, manner]
    variables = {"PATH": rig.SYSTEM_PATH, "JOB_ID": "7", "SGE_TASK_ID": "undefined", "GRIDFLOW_ATTEMPT": "t.0"}
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)


@pytest.mark.alone
@pytest.mark.timeout(900)
@pytest.mark.parametrize("site", ["slurm", "sge"], indirect=True)
def test_a_short_run_is_clean(site, tmp_path):
    reply = chaos("--site", site, "--statements", "60", "--json", TMPDIR=str(tmp_path))
    assert reply.returncode == 0, reply.stdout + reply.stderr
    outcome = json.loads(reply.stdout)
    assert sum(outcome["results"].values()) == 60
    assert 0 < outcome["packed"] < 60 and all(outcome[way] for way in ("side by side", "in chains", "functions"))
    assert set(outcome["faults dealt"]) >= {
        *(f"driver killed by SIG{name}" for name in ("KILL", "TERM", "HUP")),
        *("controller restarted", "job cancelled", "job requeued", "worker killed"),
        *("command fails", "command loses-reply"),
    }


def test_it_refuses_to_run_without_a_testbed(tmp_path):
    for folder in ("", str(tmp_path)):
        reply = chaos(TESTBED_DIR=folder)
        assert reply.returncode == 1
        assert "TESTBED_DIR does not name a testbed" in reply.stderr


def test_a_stale_pid_file_gets_nobody_killed(tmp_path):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "env").write_text(f"export SLURM_CONF={tmp_path}/slurm/slurm.conf\n")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"SLURM_CONF": f"{tmp_path}/slurm/slurm.conf"}) as other:
        (tmp_path / "slurm/slurmctld.pid").write_text(str(other.pid))
        assert "no slurm controller of its own" in chaos(TESTBED_DIR=str(tmp_path)).stderr
        assert other.poll() is None


@pytest.mark.parametrize("size", [1, 7, 2000])
def test_the_plan_holds_each_statement_once(size):
    numbers = [each.number for lane in make_plan(1, size) for call in lane for each in call.statements]
    assert sorted(numbers) == list(range(size))


def test_the_plan_follows_its_seed_and_has_each_way():
    assert make_plan(1, 2000) == make_plan(1, 2000) != make_plan(2, 2000)
    calls = [call for lane in make_plan(1, 2000) for call in lane]
    pairings = {call.way[:2] for call in calls}
    assert pairings >= {(style, pack) for style in ("list", "burst") for pack in (None, 5, "auto")}
    assert pairings >= {("chain", "auto"), ("functions", "auto"), ("functions", 5)}
    assert {call.way.pack_threads for call in calls} == {None, 4, "node"}
    assert {each.threads for call in calls for each in call.statements} == {1, 2, 3}


def test_statements_log_their_ends_and_fail_as_planned(tmp_path):
    names = [start_statement("0", "fails-once", tmp_path).communicate()[0].strip() for _ in range(2)]
    runs = [(run.name, run.job, run.index, run.status, run.overlapped) for run in read_runs(tmp_path)[0]]
    assert runs == [(names[0], "7", "", 3, False), (names[1], "7", "", 0, False)]


def test_functions_log_as_statements_do_and_see_a_statement_that_runs(tmp_path, monkeypatch):
    for name in ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"):
        monkeypatch.setenv(name, "9")
    monkeypatch.setenv("GRIDFLOW_ATTEMPT", "u.1")
    first = start_statement("0", "held", tmp_path)
    first.stdout.readline()
    with ThreadPoolExecutor() as pool:
        second = pool.submit(work, 0, 0, "plain")
        testbed.until(lambda: len(read_runs(tmp_path)[0]) == 2)
        (tmp_path / "released").touch()
    first.communicate()
    with pytest.raises(PlannedFailure):
        work(0, 0, "fails")

    runs = read_runs(tmp_path)[0]
    assert runs[1].name == second.result()
    assert [(run.attempt, run.job, run.index, run.status, run.overlapped) for run in runs] == [
        ("t.0", "7", "", 0, False),
        ("u.1", "9", "9", 0, True),
        ("u.1", "9", "9", 3, False),
    ]


def test_a_statement_sees_another_run_of_itself(tmp_path):
    first = start_statement("0", "held", tmp_path)
    first.stdout.readline()
    second = start_statement("0", "held", tmp_path)
    testbed.until(lambda: len(read_runs(tmp_path)[0]) == 2)
    (tmp_path / "released").touch()
    first.communicate(), second.communicate()
    assert [run.overlapped for run in read_runs(tmp_path)[0]] == [False, True]


def test_a_statement_that_hides_a_signal_exits_0_and_logs_no_end(tmp_path):
    process = start_statement("1", "hides-signals", tmp_path)
    process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 0
    assert read_runs(tmp_path)[0][0].end is None


def test_the_notebook_survives_a_torn_note(tmp_path):
    notebook = Notebook(tmp_path)
    notebook.note_taking(1, [0, 1])
    with open("notebook", "a") as file:
        file.write('\n{"answers": [{"num')
    notebook.note_taking(2, [5])
    notebook.note_answers([answer := Answer(5, "completed", "7", "run")])
    assert notebook.answers() == {5: answer}
    assert (notebook.open_calls(1), notebook.open_calls(2)) == ([[0, 1]], [])


def test_a_lost_reply_still_submits_and_a_failure_does_not(tmp_path, monkeypatch):
    (real := tmp_path / "sbatch").write_text("#!/bin/sh\necho >>submitted; echo 12\n")
    real.chmod(0o755)
    monkeypatch.setattr(rig, "SYSTEM_PATH", str(tmp_path))
    clients.install("slurm", tmp_path, random.Random(1))
    replies = [subprocess.run([tmp_path / "bin/sbatch"], capture_output=True, text=True) for _ in range(12)]
    assert sorted((reply.returncode, reply.stdout) for reply in replies) == [(0, "12\n")] * 10 + [(1, "")] * 2
    assert (tmp_path / "submitted").read_text() == "\n" * 11
    assert clients.count_faults(tmp_path) == {"command fails": 1, "command loses-reply": 1, "command stalls": 1}


def test_a_line_break_in_the_folder_of_another_job_does_not_spoil_the_listing(tmp_path, write):
    write("env", "")
    bed = rig.Testbed(tmp_path)
    listing = f"6|RUNNING|None|/new\nline\n7_1|RUNNING|None|{tmp_path}/a\n"
    bed.command = lambda *argv: subprocess.CompletedProcess(argv, 0, listing, "")

    assert SlurmQueue(bed, tmp_path).elements() == [Element("7", "1", is_running=True)]
