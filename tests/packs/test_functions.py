"""Packed calls share a warm interpreter, and nothing else."""

import ctypes
import io
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

import gridflow
from gridflow import JobPoolExecutor
from tests.packs.helpers import hog, worker_of
from tests.programs import await_ids, await_starts, go, on, started, still_running
from tests.testbed import until

pytestmark = [pytest.mark.usefixtures("roomy_and_quick"), on("local", "slurm")]

ONE_AT_A_TIME = {"job_pack": 1000, "cluster_max_threads": 1}


@pytest.fixture
def pool(site):
    with JobPoolExecutor(**ONE_AT_A_TIME) as pool:
        yield pool


def test_imports_are_paid_once(pool, write, monkeypatch, tmp_path):
    write("costly.py", "open('imports', 'a').write('x')\n")
    monkeypatch.syspath_prepend(tmp_path)
    pids = list(pool.map(lambda _: (__import__("costly"), os.getpid())[1], range(20)))

    assert len(set(pids)) == 1 and Path("imports").read_text() == "x"


@pytest.mark.parametrize(
    "crash", [lambda: os._exit(0), lambda: ctypes.string_at(0), lambda: os.kill(os.getpid(), signal.SIGKILL)]
)
def test_a_crash_fails_one_call_only(pool, crash):
    jobs = [pool.submit(lambda n: crash() if n == 2 else n, n) for n in range(5)]

    assert isinstance(jobs.pop(2).exception(), gridflow.JobError) and [job.result() for job in jobs] == [0, 1, 3, 4]


def test_each_call_has_its_own_logs_folder_and_variables(pool):
    def meddle(number):
        seen = os.getcwd(), os.environ.get("MEDDLED"), os.listdir(tempfile.gettempdir()), os.umask(0o77)
        Path(tempfile.gettempdir(), "left").touch()
        os.chdir("/")
        os.environ["MEDDLED"] = "yes"
        if number % 3 == 0:
            print("python", number, end="")
            ctypes.CDLL(None).printf(b" c")
        return seen

    jobs = [pool.submit(meddle, number) for number in range(9)]

    assert {repr(job.result()) for job in jobs} == {repr((os.getcwd(), None, [], jobs[0].result()[3]))}
    assert [job.outcome.stdout for job in jobs] == [f"python {n} c" * (n % 3 == 0) for n in range(9)]


def test_each_call_has_its_own_peak_of_memory(pool):
    jobs = [pool.submit(lambda size: len(b"x" * (size << 20)), size) for size in (1, 300, 1)]
    small, large, after = [(job.result(), job.outcome.max_rss >> 20)[1] for job in jobs]

    assert max(small, after) < 100 and large > 300


def test_a_call_ends_only_with_its_threads(pool):
    def start_writer():
        threading.Thread(target=lambda: (time.sleep(0.5), Path("late").touch())).start()

    pool.submit(start_writer).result()

    assert Path("late").exists() and pool.submit(abs, -1).result() == 1


def test_a_call_has_its_own_time_limit_and_retries(site):
    def act(name):
        is_first = not Path(name).exists()
        Path(name).touch()
        time.sleep(100 * (is_first and name == "slow"))
        return 1 // (not is_first or name != "failing")

    with JobPoolExecutor(job_time="3s", job_retries=1, **ONE_AT_A_TIME) as pool:
        jobs = [pool.submit(act, name) for name in ("slow", "failing", "good")]
        states = [(job.result(), [one.state for one in job.outcome.attempts[:-1]]) for job in jobs]

    assert states == [(1, ["timeout"]), (1, ["failed"]), (1, [])]


def test_an_edited_module_is_imported_anew(pool, write, monkeypatch, tmp_path):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_PACK_LINGER", "5s")
    monkeypatch.syspath_prepend(tmp_path)
    values = []
    for value in (1, 22):
        write("edited.py", f"VALUE = {value}\n")
        values.append(pool.submit(lambda: __import__("edited").VALUE).result())

    assert values == [1, 22]


@pytest.mark.parametrize("size", [10, 100_000])
def test_values_are_passed_on_and_leave_no_file(pool, size):
    first = pool.submit(bytes, size)
    waiting = pool.submit(len, first)
    first.result()
    values = [waiting.result(), pool.submit(len, first).result(), pool.submit(len, bytes(size)).result()]

    assert values == [size] * 3 and not list(Path(".gridflow/gridflow-calls").glob("*/*"))


def test_a_detached_call_is_collected_by_another_process(site, program):
    code = "pool = gridflow.JobPoolExecutor(job_pack='auto'); print(json.dumps([[pool.submit(abs, -7).detach()]]))"
    ((key,),) = program(code).finish()

    assert gridflow.attach(key).result() == 7


GATED = """
    import time
    def work(name):
        print(name, os.getpid(), file=open("starts", "a"), flush=True)
        while name == "b" and not os.path.exists("go"):
            time.sleep(0.05)
        return name * 2
    with gridflow.JobPoolExecutor(job_pack=10, cluster_max_threads=1, ignore_errors=True) as pool:
        jobs = [pool.submit(work, name) for name in "abc"]
        jobs[-1].result()
        print(json.dumps([[str(job.result())[:2] for job in jobs]]))
"""


def test_calls_are_adopted_with_their_values(site, program):
    first = program(GATED)
    await_starts(2)
    await_ids(3)
    first.kill()
    second = program(GATED)
    second.await_words("adopted")
    go()

    assert (second.finish(), started()) == ([("aa", "bb", "cc")], ["a", "b", "c"])


def test_a_call_does_not_outlive_its_worker(site, program):
    driver = program(GATED)
    await_starts(2)
    worker_of("a").kill()
    until(lambda: "b" not in still_running())

    assert (driver.finish(), started()) == ([("aa", "Jo", "cc")], ["a", "b", "c"])


def test_a_long_map_keeps_few_calls_uncollected(pool, monkeypatch):
    monkeypatch.setattr("gridflow.pool._PORTION", 10)
    monkeypatch.setattr("gridflow.pool.MOST_IN_FLIGHT", 30)
    values = pool.map(lambda n: 100 // (n - 120) if n > 119 else n * n, range(200))
    uncollected = len(pool._jobs)

    assert [next(values) for _ in range(120)] == [n * n for n in range(120)] and uncollected <= 31
    with pytest.raises(ZeroDivisionError):
        next(values)


def test_plain_arguments_keep_their_types_and_tell_calls_apart(pool):
    cases = [1, True, 1.0, "1", b"1", (1,), ((1,), None), -0.0, 0.0, "\udc80", 1 << 80]
    jobs = [pool.submit(lambda one, key=None: repr((one, key)), case, key=case) for case in cases]

    assert [job.result() for job in jobs] == [repr((case, case)) for case in cases]
    assert len({job._identity for job in jobs}) == len(cases)


def test_another_pool_has_another_interpreter(site, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_PACK_LINGER", "5s")
    seen = []
    for _ in range(2):
        with JobPoolExecutor(**ONE_AT_A_TIME) as pool:
            seen.append(pool.submit(lambda: hasattr(os, "meddled")).result())
            pool.submit(lambda: setattr(os, "meddled", True)).result()

    assert seen == [False, False]


def test_a_call_may_replace_its_streams_and_set_an_alarm(pool):
    def rewrap():
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf8")
        print("first")

    jobs = [pool.submit(rewrap), pool.submit(signal.alarm, 1), pool.submit(lambda: print("last", time.sleep(1.5)))]

    assert [job.exception() for job in jobs] == [None] * 3
    assert [job.outcome.stdout for job in jobs] == ["first\n", "", "last None\n"]


def test_a_crash_is_not_charged_for_an_earlier_peak(pool):
    pool.submit(os.system, hog(300, 0)).result()
    job = pool.submit(os._exit, 1)

    assert job.exception() and (job.outcome.max_rss or 0) < 100 << 20


def test_what_a_call_has_forked_does_not_outlive_its_worker(pool):
    def fork(is_wanted):
        if is_wanted and not os.fork():
            Path("starts").write_text(f"child {os.getpid()}\n")
        time.sleep(200 * is_wanted)

    _, job = pool.submit(fork, False), pool.submit(fork, True)
    await_starts(1)
    worker_of("child").kill()

    assert job.exception() and job.outcome.state == "lost"
    until(lambda: not still_running())
