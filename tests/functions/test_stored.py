"""Calls and values on the disk: whole, private, shared, and gone when they are no longer needed."""

import itertools
import os
import pickle
import stat
import subprocess
import sys
import threading
from collections import OrderedDict, deque
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy
import pandas
import pytest
from hypothesis import given, settings, strategies

import gridflow
from gridflow import JobError, JobPoolExecutor
from gridflow.call.function_job import FunctionJob
from gridflow.model.settings import Settings
from gridflow.node import call as runner
from gridflow.store import calls
from gridflow.store.folder import StateFolder
from tests import programs
from tests.functions.subjects import gated, inverse, same, square
from tests.programs import await_starts, go
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

MB = 10**6


@pytest.fixture
def held():
    """A pool whose calls are stored and never start."""
    gate = gridflow.submit(programs.gated("gate"))
    with JobPoolExecutor(job_after=gate) as pool:
        yield pool
        gate.cancel()


def loaded(job):
    """As the node would load it."""
    function, arguments, keywords = runner._Call(job._call).load()
    return function(*arguments, **keywords)


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))


def size_of(paths):
    return sum({path.stat().st_ino: path.stat().st_size for path in paths}.values())


LARGE = {
    "bytes": lambda: os.urandom(MB),
    "text": lambda: os.urandom(MB // 2).hex(),
    "array": lambda: numpy.random.random(MB // 8),
    "columns": lambda: numpy.random.random((500, 500))[:, ::2],
    "list": lambda: [[str(number), "again"] for number in range(50_000)],
    "set": lambda: set(map(str, range(100_000))),
    "tree": lambda: [[[0.5 * number] * 50 for number in range(50)] for _ in range(50)],
    "rows": lambda: [[0.5 * number] * 1200 for number in range(100)],
    "frame": lambda: pandas.DataFrame({"x": numpy.random.random(60_000), "name": list(map(str, range(60_000)))}),
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_large_argument_is_stored_once(held, stored, kind):
    large = LARGE[kind]()
    # What stands before it differs in size and in its number of objects.
    small = [[str(one) for one in range(count)] for count in range(3)]
    jobs = [held.submit(lambda _, thing: thing, one, large) for one in small]
    held.map(lambda _, thing: thing, small, itertools.repeat(large))
    held.map(lambda _, thing: thing, small, itertools.repeat(large), chunksize=2)
    assert size_of(stored()) < 1.5 * len(pickle.dumps(large)) and len(stored()) >= 16
    for job in (jobs[-1], list(held._jobs)[5]):
        copy = loaded(job)
        assert type(copy) is type(large) and (copy == large if kind == "set" else numpy.array_equal(copy, large))


def test_one_inside_a_closure_a_partial_or_a_dict_is_too(held, stored):
    large = numpy.random.random(MB // 8)
    jobs = [held.submit(lambda: large), held.submit(partial(same, large)), held.submit(dict.get, {1: large}, 1)]
    assert size_of(stored()) < 1.1 * MB
    assert all((loaded(job) == large).all() and loaded(job).flags.writeable for job in jobs)


@pytest.mark.parametrize("make", [numpy.zeros, bytearray, lambda size: [0] * size], ids=["array", "bytes", "list"])
def test_each_call_has_the_state_of_its_own_moment(held, make):
    large = make(300_000)

    def changing():
        for number in (1, 1, 2):
            large[-1] = number
            yield large

    jobs = [held.submit(same, one) for one in changing()]
    held.map(same, changing())
    held.map(same, [large, large])
    large[-1] = 3
    held.map(same, [large, large])
    assert jobs and [loaded(job)[-1] for job in held._jobs] == [1, 1, 2, 1, 1, 2, 2, 2, 3, 3]


def shape(thing, seen):
    """Its contents, and which of its parts are the same object."""
    if not isinstance(thing, list | dict | deque | set | bytearray | tuple):
        return thing
    if not isinstance(thing, tuple):
        if id(thing) in seen:
            return "again", seen[id(thing)]
        seen[id(thing)] = len(seen)
    if isinstance(thing, set | bytearray):
        return thing
    return type(thing), [shape(item, seen) for item in (thing.values() if isinstance(thing, dict) else thing)]


MAKERS = [list, lambda: [0] * 1000, deque, OrderedDict, lambda: dict.fromkeys(range(1000)), lambda: deque([1] * 1000)]
LEAVES = [lambda: {"a", "b"}, lambda: set(map(str, range(1000))), lambda: bytearray(300_000), lambda: b"x" * 300_000]
indices = strategies.integers(0, 7)


def test_objects_that_refer_to_each_other_still_do(held):
    @settings(max_examples=40)
    @given(
        strategies.lists(strategies.sampled_from(MAKERS + LEAVES), min_size=8, max_size=8),
        strategies.lists(strategies.tuples(indices, indices), max_size=12),
        strategies.lists(strategies.tuples(indices, indices), min_size=1, max_size=4),
    )
    def check(makers, links, rows):
        things = [make() for make in makers]
        for number, (holder, item) in enumerate(links):
            if isinstance(things[holder], dict):
                things[holder][f"link {number}"] = things[item]
            elif isinstance(things[holder], list | deque):
                things[holder].append(things[item])
        arguments = [(things[first], things[second]) for first, second in rows for _ in range(2)]
        held.map(lambda *both: both, *zip(*arguments, strict=True))
        for job, given_ in zip(list(held._jobs)[-len(arguments) :], arguments, strict=True):
            assert shape(loaded(job), {}) == shape(given_, {})

    check()


def test_a_disk_without_hard_links_gets_copies(monkeypatch, pool, stored):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    large, first = os.urandom(MB), pool.submit(square, 2)
    assert list(pool.map(lambda one, two: (len(one), two), [large] * 2, [first] * 2)) == [(MB, 4)] * 2
    assert first.result() == 4 and stored() == []


def test_files_are_private_whatever_the_mask(pool, stored):
    mask = os.umask(0)
    try:
        first = pool.submit(same, os.urandom(MB))
        jobs = [first, pool.submit(inverse, 0), pool.submit(lambda *_: gated("a"), first, os.urandom(MB))]
        await_starts(1)
        until(jobs[1].done)
    finally:
        os.umask(mask)
    root = Path(".gridflow/gridflow-calls")
    assert {"error", "shared", "after", "attempts"} <= {part for path in stored() for part in path.name.split(".")}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (root, *root.rglob("*"))} == {0o700, 0o600}


@pytest.mark.parametrize("collect", [FunctionJob.result, FunctionJob.exception, lambda job: job.outcome])
def test_a_value_stays_until_it_is_collected(pool, stored, collect):
    job = pool.submit(square, 3)
    until(job.done)
    assert any(path.parent.name == "values" for path in stored())
    collect(job)
    assert stored() == [] and job.result() == 9 and not pool._jobs


def test_cancelling_and_shutting_down_remove_the_rest(pool, stored):
    running = pool.submit(gated, "a")
    waiting, unread = pool.submit(same, [running, os.urandom(MB)]), pool.submit(square, 3)
    await_starts(1)
    assert waiting.cancel() and running.cancel()
    pool.shutdown()
    assert stored() == [] and unread.result() == 9


def test_so_does_the_end_of_a_program_that_has_no_main_guard(write, stored):
    write("script.py", "import gridflow\ngridflow.JobPoolExecutor().submit(lambda: open('ran', 'a').write('x'))")
    subprocess.run([sys.executable, "script.py"], check=True)
    assert Path("ran").read_text() == "x" and stored() == []


def test_a_value_that_is_slow_to_show_is_waited_for(pool, monkeypatch):
    job = pool.submit(square, 3)
    until(job.done)
    result, folder = replace(job._outcome, executor="SlurmExecutor"), programs.folder()
    path = Path(calls.value_path(folder, result._ref))
    hidden = path.rename("hidden")
    impatient = FunctionJob(None, StateFolder(".", Settings(latency_wait=0)))
    impatient._fetch(result)
    impatient._end(result, None)
    with pytest.raises(JobError, match=r"is missing.*cluster_latency_wait"):
        impatient.result()
    looks = threading.Semaphore(0)
    monkeypatch.setattr(calls, "refresh", lambda _: looks.release())
    other = FunctionJob()
    (reader := threading.Thread(target=other._fetch, args=[result])).start()
    assert looks.acquire() and looks.acquire()
    hidden.rename(path)
    reader.join()
    other._end(result, None)
    assert other.result() == 9


def test_the_runner_and_the_store_agree_on_formats():
    assert (runner.CALL_FORMAT, runner.VALUE_FORMAT) == (calls.CALL_FORMAT, calls.VALUE_FORMAT)


def test_detached_calls_outlive_their_pool_and_their_program(program, stored):
    driver = program("""
        from tests.functions.subjects import gated, square
        with gridflow.JobPoolExecutor() as pool:
            early, late = pool.submit(square, 3), pool.submit(gated, "late")
            early.result()
            last = pool.submit(lambda a, b, c: (a, b, len(c)), early, late, os.urandom(10**6))
            print(json.dumps([[last.detach(), early.detach()]]))
        """)
    ((last, early),) = driver.finish()
    go()
    for _ in range(2):
        assert gridflow.attach(last).result() == (9, "late", MB) and gridflow.attach(early).result() == 9
    until(lambda: [path.parent.name for path in stored()] == ["values"] * 3)
