"""Where `concurrent.futures` has a rule, the standard library's own pool is held to the same test."""

import asyncio
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
from concurrent import futures
from pathlib import Path

import pytest

import gridflow
from gridflow import ConfigError, JobError, JobPoolExecutor
from tests.functions.subjects import gated, inverse, note, same, square
from tests.programs import await_starts, go, records, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


@pytest.fixture(params=["standard", "gridflow"])
def two_workers(request):
    if request.param == "standard":
        executor = futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    else:
        executor = JobPoolExecutor(cluster_max_submitted=2)
    with executor:
        yield executor
        go()


def test_map_gives_values_in_order_and_errors_in_their_turn(two_workers):
    assert list(two_workers.map(pow, [2, 3, 4, 5], itertools.count(1), chunksize=3)) == [2, 9, 64, 625]
    assert list(two_workers.map(same, [[1], [2]])) == [[1], [2]]
    assert list(two_workers.map(same, [])) == []
    values = two_workers.map(inverse, [1, 0, 2])
    assert next(values) == 1
    with pytest.raises(ZeroDivisionError):
        next(values)
    with pytest.raises(ValueError, match="chunksize"):
        two_workers.map(square, [1], chunksize=0)


def test_a_map_that_times_out_cancels_only_what_has_not_started(two_workers):
    values = two_workers.map(gated, "abcdefgh", timeout=0)
    await_starts(2)
    if isinstance(two_workers, JobPoolExecutor):
        until(lambda: sum(job.running() for job in two_workers._jobs) == 2)
    with pytest.raises(TimeoutError):
        next(values)
    go()
    two_workers.shutdown()
    assert "h" not in started()
    assert [record.state for record in records()] in ([], ["completed"] * 2)


def test_shutdown_leaves_running_calls_and_refuses_new_ones(two_workers):
    jobs = [two_workers.submit(gated, name) for name in "abcdefgh"]
    until(lambda: jobs[0].running() and jobs[1].running())
    two_workers.shutdown(wait=False, cancel_futures=True)
    for call in (two_workers.submit, two_workers.map):
        with pytest.raises(RuntimeError, match="cannot schedule new futures after shutdown"):
            call(square, [1])
    until(jobs[-1].cancelled)
    go()
    assert [job.result() for job in jobs[:2]] == ["a", "b"]
    with pytest.raises(futures.CancelledError):
        jobs[-1].result()


def test_every_keyword_of_submit_belongs_to_the_function(two_workers):
    keywords = {"fn": 1, "self": 2, "job_memory": "no size"}
    assert two_workers.submit(dict, **keywords).result() == keywords


def test_what_cannot_be_pickled_fails_only_its_own_future(two_workers):
    jobs = [two_workers.submit(same, one) for one in (threading.Lock(), 1)]
    assert len(list(futures.as_completed(jobs))) == 2
    assert isinstance(jobs[0].exception(), TypeError) and jobs[1].result() == 1


def test_asyncio(two_workers):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(two_workers, square, 3), await asyncio.wrap_future(job)

    job = two_workers.submit(square, 4)
    assert asyncio.run(main()) == (9, 16)


def test_a_callback_can_submit_while_a_map_waits_for_its_input(pool):
    second = futures.Future()
    pool.submit(gated, "a").add_done_callback(lambda job: second.set_result(pool.submit(same, job.result())))

    def items():
        go()
        yield second.result().result()

    assert list(pool.map(same, items())) == ["a"]


def test_buffersize_takes_only_that_much_of_an_endless_iterable(pool):
    numbers = itertools.count()
    assert list(itertools.islice(pool.map(square, numbers, buffersize=2), 2)) == [0, 1]
    assert next(numbers) == 4


def test_a_map_whose_input_fails_leaves_nothing(pool, stored):
    with pytest.raises(ZeroDivisionError):
        pool.map(note, (1 / number for number in (1, 0)))
    pool.shutdown()
    assert stored() == []


def test_lambdas_closures_and_the_callers_place(pool, monkeypatch):
    offset = 10
    first = pool.submit(lambda number: (number + offset, os.getcwd(), os.environ.get("LATER")), 1)
    home = os.getcwd()
    Path("below").mkdir()
    monkeypatch.chdir("below")
    monkeypatch.setenv("LATER", "yes")
    second = pool.submit(lambda: (os.getcwd(), os.environ.get("LATER")))
    assert (first.result(), second.result()) == ((11, home, None), (f"{home}/below", "yes"))


def test_a_job_is_replaced_by_its_value_wherever_it_stands(pool, stored):
    first, statement = pool.submit(gated, "a"), gridflow.submit("echo hello")
    many = [first, *range(2000)]
    second = pool.submit(lambda d, *, t, m: (d["k"][0], t[0].stdout, m[0]), {"k": [first]}, t=(statement,), m=many)
    until(lambda: second.reason.startswith("waiting for"))
    go()
    assert second.result() == ("a", "hello\n", "a")
    assert first.result() == "a" and stored() == []
    # Its value has left the disk by now.
    assert pool.submit(same, first).result() == "a" and stored() == []


def test_a_value_outlives_its_collection_for_a_call_that_still_waits(pool):
    first, slow = pool.submit(list, "ab"), pool.submit(gated, "slow")
    last = pool.submit(same, (first, slow))
    first.result().append("changed by the caller")
    go()
    assert last.result() == (["a", "b"], "slow")


def test_a_call_whose_argument_failed_never_runs(pool, stored):
    for bad in (pool.submit(inverse, 0), pool.submit(same, threading.Lock())):
        job = pool.submit(note, bad)
        with pytest.raises(JobError, match=r"it was to come after .*(inverse|same).*, which ended as failed"):
            job.result()
        assert job.outcome.state == "cancelled"
    pool.shutdown()
    assert started() == [] and stored() == []


def test_job_after_holds_every_call_of_the_pool():
    first = gridflow.submit(f"{Path(__file__).parents[1]}/await-gate until-go; echo made > file")
    with JobPoolExecutor(job_after=first) as pool:
        job = pool.submit(Path.read_text, Path("file"))
        go()
        assert job.result() == "made\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"job_memory": "lots"}, "job_memory = 'lots'"),
        ({"job_memroy": "1G"}, "did you mean 'job_memory'"),
        ({"max_workers": 4}, "did you mean 'cluster_max_submitted'"),
        ({"initializer": print}, "initializer is not an option of JobPoolExecutor"),
        ({"job_after": ["12"]}, "job_after takes Jobs"),
        ({"job_warn_before": "1m"}, "needs a fixed limit"),
        ({"cluster_queue_manager": "kubernetes"}, "which no pod can write to"),
    ],
)
def test_a_bad_option_is_refused_by_the_constructor(options, words):
    with pytest.raises(ConfigError, match=words):
        JobPoolExecutor(**options)


def test_the_callers_locals_are_no_options():
    job_memory, dryrun = "no size", True
    with JobPoolExecutor() as pool:
        assert pool.submit(same, (job_memory, dryrun)).result() == ("no size", True)


def test_a_dry_run_logs_its_calls_and_stores_nothing(caplog):
    caplog.set_level("INFO")
    with JobPoolExecutor(dryrun=True) as pool:
        job = pool.submit(note, {"rate": 0.1, "data": b"x" * 99}, path=Path("a" * 99))
        assert list(pool.map(note, "abc", chunksize=2)) == [None] * 3
    assert job.result() is None and job.outcome.cause == "dry run" and os.listdir() == []
    assert f"Dry run: note({{'rate': 0.1, 'data': <bytes>}}, path='{'a' * 37}...')" in caplog.text
    assert "Dry run: note('a') and 1 more" in caplog.text


def test_under_ignore_errors_a_failed_call_gives_its_exception():
    with JobPoolExecutor(ignore_errors=True) as pool:
        values = list(pool.map(inverse, [1, 0, 2], chunksize=2))
    assert [type(value) for value in values] == [ZeroDivisionError, ZeroDivisionError, float]


def test_history_is_kept_by_function():
    with JobPoolExecutor(job_memory="auto", cluster_memory_default="2G") as pool:
        jobs = (pool.submit(function, 2) for function in (square, square, same))
        first, again, other = (job.outcome.attempts[0].resources.memory for job in jobs if job.result())
    assert again < first == other == 2048


def test_a_pool_is_not_sent_along(pool):
    with pytest.raises(pickle.PicklingError, match="makes its own"):
        pool.submit(lambda: pool.submit(square, 1)).result()


@pytest.mark.parametrize(
    ("where", "at_prompt"), [("time.sleep(600)", True), ("pass", True), ("list(values)", True), ("pass", False)]
)
def test_ctrl_c_cancels_the_calls_of_a_with_block(program, stored, where, at_prompt):
    # At a prompt gridflow has no handler of its own, so all depends on the pool.
    driver = program(f"""
        import sys, time
        from tests.functions.subjects import gated
        if {at_prompt}: sys.ps1 = ">>> "
        with gridflow.JobPoolExecutor() as pool:
            values = pool.map(gated, "ab")
            open("entered", "w")
            {where}
        """)
    await_starts(2)
    until(Path("entered").exists)
    driver.kill(signal.SIGINT)
    assert "KeyboardInterrupt" in driver.stderr
    until(lambda: still_running() == [])
    assert {record.state for record in records()} == {"cancelled"} and stored() == []
