"""The worker by itself, started as Slurm would start it."""

import glob
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gridflow.model import read_log
from gridflow.node import offer
from gridflow.node.worker import processes
from gridflow.node.worker.room import gpu_variables
from gridflow.store.results import Results
from tests.node.helpers import Written
from tests.programs import await_starts, gated, go, quick, started, still_running
from tests.testbed import until


@pytest.fixture(autouse=True)
def let_go(isolated):
    yield
    go()


def noting(count):
    return [f"echo {n} >> ran" for n in range(count)]


def ran():
    return sorted(map(int, Path("ran").read_text().split()))


def test_rivals_run_each_statement_once_in_blocks_and_leave_no_file():
    job = Written(noting(600), allocations=4)
    workers = [job.start(element) for element in range(4)]

    assert [process.wait() for process in workers] == [0] * 4 and ran() == list(range(600))
    assert len(os.listdir(f"{job.submission.work}/blocks")) < 150 and not os.listdir(job.submission.logs)
    assert all(job.submission.claim(n).exit.status == 0 for n in range(600))


def test_an_offer_that_comes_after_its_statements_have_run_starts_none_again():
    """The driver makes it when the scheduler has answered, which may be long after the job's start."""
    job = Written(["echo 0 >> ran; sleep 0.2"], allocations=1)
    offers = Path(job.submission.offers)
    (offers / "linger").touch()
    process = job.start()
    until(lambda: (claim := job.submission.claim(0)) and claim.exit)
    offer.make_offer(job.submission)
    until(lambda: os.listdir(offers) == ["linger"])
    (offers / "linger").unlink()

    assert process.wait() == 0 and ran() == [0]


def test_long_statements_are_claimed_one_at_a_time():
    job = Written(["sleep 0.6"] * 8, allocations=1)
    job.run()

    assert len(os.listdir(f"{job.submission.work}/blocks")) == 8


@pytest.mark.parametrize("seed", range(6))
def test_a_statement_is_withdrawn_or_run_and_never_both(seed):
    job, answers = Written(noting(300), allocations=3), {}
    workers = [job.start(element) for element in range(3)]
    until(lambda: Path("ran").exists() and len(ran()) > 10 * seed)
    # Those that are about to start are the ones at risk.
    for position in sorted(random.Random(seed).sample(range(len(ran()), 300), (300 - len(ran())) // 2)):
        answers[position] = job.submission.withdraw(position)
    for process in workers:
        process.wait()

    assert ran() == [n for n in range(300) if not answers.get(n)]


def test_what_a_statement_leaves_running_writes_into_no_other_log():
    late = "(setsid bash -c 'until [ -e go ]; do sleep 0.01; done; echo late; touch $TMPDIR/x; touch said' &)"
    waits = "touch go; until [ -e said ]; do sleep 0.01; done; ls $TMPDIR"
    job = Written(["true", "true", late.replace("touch $TMPDIR/x", "touch $TMPDIR/x 2>&-"), waits], allocations=1)
    job.run()

    assert [job.stdout(position) for position in range(4)] == ["", "", "late\n", ""]


def test_each_log_has_its_own_output_whatever_came_before():
    habits = ["true", "echo {n}", "echo {n} >&2", "echo {n} >/dev/stdout; echo {n} >/dev/stderr", "sleep 0.15"]
    statements = [random.Random(n).choice(habits).format(n=n) for n in range(60)]
    job = Written(statements, allocations=1)
    job.run()

    for position, statement in enumerate(statements):
        alone = subprocess.run(["bash", "-c", statement], capture_output=True, text=True)
        assert (job.stdout(position), read_log(f"{job.submission.log(position)}.err")) == (alone.stdout, alone.stderr)


def test_a_statement_has_no_descriptor_and_no_ignored_signal_of_the_workers():
    job = Written(["ls /proc/$$/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -f2; true"], allocations=1)
    job.run()
    *descriptors, blocked, ignored = job.stdout().split()

    assert descriptors == ["0", "1", "2"] and not int(blocked, 16)
    assert not int(ignored, 16) & sum(1 << one - 1 for one in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM))


@pytest.mark.parametrize("victim", ["shell", "worker"])
def test_nothing_outlives_a_kill(victim):
    job = Written([f"setsid bash -c '{gated('a')}' & wait", quick("b")], allocations=1)
    process = job.start()
    await_starts(1)
    job.submission.results.read()
    (facts,) = job.submission.results.workers().values()
    os.kill(process.pid if victim == "shell" else facts.pid, signal.SIGKILL)
    process.communicate()
    until(lambda: not still_running())
    ending = job.submission.claim(0).exit

    assert started() == ["a"]
    assert ending.ended_for == "worker" if victim == "worker" else not (ending and ending.is_conclusive)


def test_a_requeued_allocation_repeats_only_what_was_running():
    statements = noting(200)
    statements[120] += f"; {gated('a')}"
    job = Written(statements, allocations=1)
    process = job.start()
    await_starts(1)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    go()

    assert job.run() == (0, "") and ran() == sorted([*range(200), 120])


def test_a_statement_that_a_signal_ends_does_not_end_the_allocation():
    job = Written(["kill -9 $$", "true"], allocations=1)

    assert job.run() == (0, "") and [job.submission.claim(n).exit.status for n in range(2)] == [137, 0]
    assert job.submission.claim(0).exit.is_conclusive


def test_an_allocation_that_was_given_up_runs_nothing():
    job = Written([quick("a")], allocations=2)

    assert job.submission.give_up_allocation(1) and job.run(1) == (0, "") and started() == []
    assert job.run(0) == (0, "") and not job.submission.give_up_allocation(0)


def test_a_record_that_is_cut_short_does_not_count(write):
    head = "gridflow-results 1 7 0 abc 1 node 99;\n0 run start=1;\n"
    write("results/abc-0", f"{head}0 exit status=0 conclus\n{head.splitlines()[0]}\n1 run start=2;\n1 exit status=0")
    results = Results("results")
    results.read()

    assert results.started() == {0, 1} and not any("exit" in results.known_text(n) for n in range(2))


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({}, {"CUDA": "1,2"}),
        ({"CUDA": "GPU-a,GPU-b,GPU-c"}, {"CUDA": "GPU-b,GPU-c"}),
        ({"ROCR": "4,5,6", "HIP": "0,1,2"}, {"ROCR": "5,6", "HIP": "0,1"}),
    ],
)
def test_a_statement_sees_its_own_gpus(given, seen):
    def encoded(lists):
        return {f"{kind}_VISIBLE_DEVICES".encode(): ids.encode() for kind, ids in lists.items()}

    assert gpu_variables(encoded(given), 3, [1, 2]) == encoded(seen)


def other_pythons():
    beside = glob.glob(f"{os.path.dirname(sys.base_prefix)}/3.*/bin/python")
    return [*beside, *filter(None, (shutil.which(f"python3.{minor}", path=os.defpath) for minor in range(6, 20)))]


@pytest.mark.parametrize("python", other_pythons())
def test_any_python_runs_it_or_declines(python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setattr(offer, "OTHER_PYTHONS", ())
    is_new_enough = subprocess.run([python, "-c", "import sys; sys.exit(sys.version_info < (3, 9))"]).returncode == 0
    job = Written(["echo a", "sleep 0.3; echo b"], allocations=1)
    _, stderr = job.run()

    assert (job.stdout(0) + job.stdout(1), "no Python" in stderr) == ("a\nb\n" * is_new_enough, not is_new_enough)


def test_it_imports_nothing_slow_and_nothing_of_gridflows(tmp_path):
    code = "import sys; sys.path.append(sys.argv[1]); import worker.main, worker.allocation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code, offer.copy_of_worker(str(tmp_path))])

    assert not {b"gridflow", b"re", b"json", b"typing", b"subprocess", b"socket"} & set(loaded.split())


def test_memory_that_processes_share_is_counted_once():
    code = "import os; x = b'x' * (100 << 20); os.fork(); os.fork(); os.write(1, b'%d\\n' % os.getpid()); os.read(0, 1)"
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(4)]

        assert processes.unreclaimable_memory_of(pids) < 150 << 10 < 400 << 10 < processes.memory_of(pids)[0]
