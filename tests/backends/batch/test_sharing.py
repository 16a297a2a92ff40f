"""Running client commands, and sharing their answers between processes."""

import multiprocessing
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import gridflow
from gridflow import schedulers
from gridflow.backends import selection
from gridflow.backends.batch.commands import asker
from gridflow.errors import Unanswered
from gridflow.model.settings import Settings
from gridflow.store.cache import SharedAnswers
from gridflow.store.folder import StateFolder
from tests.backends.helpers import has_ended, request
from tests.testbed import until

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def slurm(commands):
    commands.add("sbatch", "exit 1")
    StateFolder(".", Settings()).create()
    return lambda **settings: selection.choose(request(queue_manager="slurm", drmaa="never", **settings))


def test_a_hung_command_is_ended_with_its_children(commands):
    commands.add("squeue", 'sleep 300 & echo $! >"$1"; wait')
    with pytest.raises(Unanswered, match="squeue did not answer in 3 s"):
        asker(schedulers.load("slurm"), Settings(command_timeout=3))(["squeue", os.path.abspath("pid")])
    pid = int(Path("pid").read_text())
    until(lambda: not psutil.pid_exists(pid) or has_ended(psutil.Process(pid)))


def test_a_command_is_out_of_reach_of_ctrl_c():
    reply = asker(schedulers.load("slurm"), Settings())(["python", "-c", "import os; print(os.getsid(0))"])
    assert int(reply.stdout) != os.getsid(0)


def test_a_missing_command_is_no_answer():
    with pytest.raises(Unanswered, match="could not be started"):
        asker(schedulers.load("slurm"), Settings())(["no-such-command"])


@pytest.mark.parametrize("body", ["echo '7|RUNNING|0|1|main|None'", "echo 'squeue: error: down' >&2; exit 1"])
def test_forty_workers_ask_once(commands, slurm, body):
    commands.add("squeue", f"sleep 0.3; {body}")
    answers, job = FORK.SimpleQueue(), SimpleNamespace(elements=1)

    def work():
        try:
            answers.put(list(slurm(poll_interval=1000).poll({"7": job}).statuses))
        except Unanswered as error:
            answers.put(str(error))

    workers = [FORK.Process(target=work) for _ in range(40)]
    for worker in workers:
        worker.start()
    expected = ["7"] if "RUNNING" in body else "squeue query failed: squeue: error: down"
    assert [answers.get() for _ in workers] == [expected] * 40
    for worker in workers:
        worker.join()
    assert len(commands.calls("squeue")) == 1
    assert len(os.listdir(".gridflow/cache")) == 1


def test_a_shared_answer_says_how_old_it_is(commands, slurm):
    commands.add("squeue", "true")
    backend = slurm(poll_interval=1000)
    assert backend.poll({}).age == 0
    answered = time.monotonic()
    time.sleep(0.1)
    least = time.monotonic() - answered
    assert backend.poll({}).age > least


def test_another_cluster_is_another_question(commands, slurm, monkeypatch):
    commands.add("squeue", "true")
    slurm(poll_interval=1000).poll({})
    Path("other.conf").touch()
    monkeypatch.setenv("SLURM_CONF", os.path.abspath("other.conf"))
    slurm(poll_interval=1000).poll({})
    assert len(commands.calls("squeue")) == 2


def test_an_old_or_torn_answer_is_replaced(tmp_path):
    answers = SharedAnswers(str(tmp_path), patience=1000)
    assert answers.get(["q"], 1000, lambda: 1).value == 1
    assert answers.get(["q"], 1000, lambda: 2).value == 1
    assert answers.get(["q"], 0, lambda: 3).value == 3
    next(tmp_path.iterdir()).write_text('{"val')
    assert answers.get(["q"], 1000, lambda: 4).value == 4


def test_a_worker_that_dies_while_asking_holds_nobody_up(tmp_path):
    answers = SharedAnswers(str(tmp_path), patience=1000)
    worker = FORK.Process(target=answers.get, args=(["q"], 1000, lambda: os.kill(os.getpid(), signal.SIGKILL)))
    worker.start()
    worker.join()
    assert [path.suffix for path in tmp_path.iterdir()] == [".ticket"]
    assert answers.get(["q"], 1000, lambda: 1).value == 1
    assert [path.suffix for path in tmp_path.iterdir()] == [""]


def test_a_worker_that_hangs_while_asking_is_not_waited_for_for_ever(tmp_path):
    answers = SharedAnswers(str(tmp_path), patience=0.2)
    worker = FORK.Process(target=answers.get, args=(["q"], 1000, lambda: time.sleep(1000)))
    worker.start()
    try:
        until(lambda: os.listdir(tmp_path))
        assert answers.get(["q"], 1000, lambda: 1).value == 1
    finally:
        worker.kill()
        worker.join()


def test_the_folder_does_not_grow(tmp_path):
    answers = SharedAnswers(str(tmp_path), patience=1000)
    answers.get(["yesterday"], 1000, lambda: 1)
    os.utime(next(tmp_path.iterdir()), (0, time.time() - 86400))
    answers.get(["today"], 1000, lambda: 2)
    assert len(os.listdir(tmp_path)) == 1


def test_without_a_folder_each_asks_for_itself(tmp_path):
    assert SharedAnswers(str(tmp_path / "missing"), patience=1000).get(["q"], 1000, lambda: 1).value == 1


def run_in_worker(number):
    return gridflow.run(f"sleep 3; echo {number}")[0].stdout


@pytest.mark.parametrize(("site", "command"), [("slurm", "squeue"), ("sge-drmaa", "qstat")], indirect=["site"])
def test_forty_workers_poll_a_real_scheduler_as_one(site, command, commands):
    commands.add(command, f'date +%s.%N >>{commands.folder}/times-"${{1#-}}"; real "$@"')
    with FORK.Pool(40) as pool:
        assert pool.map(run_in_worker, range(40), chunksize=1) == [f"{number}\n" for number in range(40)]
    [log] = commands.folder.glob("times-u" if command == "qstat" else "times--user=*")
    times = [float(line) for line in log.read_text().split()]
    # A slow machine only spreads the queries further apart. The poll interval is one second.
    assert len(times) <= (times[-1] - times[0]) / 0.9 + 2
