"""A rerun adopts a call only if nothing that it depends on has changed, and in ordinary cases it does."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from gridflow.store.prune import prune
from tests.programs import PATIENCE, await_starts, folder, go, on, records, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

SCRIPT = """
import dataclasses, enum, json, pathlib
import gridflow, helper
from tests.functions.subjects import gated

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Answer:
    text: str

class Refusal(Exception):
    pass

def own(name, *_):
    if gated(name) == "raises":
        raise Refusal(name)
    return Answer(name) if name in {"set", "class", "argument", "file"} else None

with gridflow.JobPoolExecutor() as pool:
    first = pool.submit(helper.work, "module")
    jobs = [
        first,
        pool.submit(own, "set", {"a", "b", "c", "d"}, set(map(str, range(2000)))),
        pool.submit(own, "class", Colour.RED, [Answer("x") for _ in range(1500)]),
        pool.submit(own, "argument", pathlib.Path("argument").read_text()),
        pool.submit(own, "file", {"path": "data.txt"}),
        pool.submit(own, "raises"),
        pool.submit(lambda value, answer: (value, isinstance(answer, Answer)), first, pool.submit(own, "set")),
    ]
print(json.dumps([[type(job.exception() or job.result()) is Answer, type(job.exception()) is Refusal] for job in jobs]))
print(json.dumps(jobs[-1].result()))
"""
HELPER = "from tests.functions.subjects import gated\ndef work(name): return gated(name) + '{}'\n"
NAMES = ["argument", "class", "file", "module", "raises", "set", "set"]


def start():
    variables = os.environ | {"PYTEST_CURRENT_TEST": "", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen([sys.executable, "script.py"], env=variables, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def killed(site, write, monkeypatch):
    """A driver has died, and its jobs have ended since."""
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    for name, text in {"script.py": SCRIPT, "helper.py": HELPER.format(""), "argument": "1", "data.txt": "1"}.items():
        write(name, text)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_MEMORY_DEFAULT", "200M")
    driver = start()
    try:
        await_starts(len(NAMES))
    finally:
        driver.kill()
        driver.wait()
        go()
    until(lambda: all(record.state.is_final for record in records()))


def prune_now(**settings):
    os.unlink(".gridflow/pruned")
    state = folder()
    state.settings = replace(state.settings, **settings)
    prune(state)


def rerun():
    driver = start()
    kinds, last = map(json.loads, driver.communicate(timeout=PATIENCE)[0].splitlines())
    assert driver.returncode == 0
    assert kinds == [[False, False], *[[True, False]] * 4, [False, True], [False, False]]
    return last


@on("local", "slurm")
def test_unchanged_calls_are_adopted_and_give_this_runs_classes(killed, stored):
    prune_now()
    assert rerun() == ["module", True]
    assert started() == NAMES and stored() == []


@on("local")
def test_what_has_changed_runs_again_and_pruning_removes_the_rest(killed, write, stored):
    write("argument", "2")
    write("data.txt", "22")
    write("helper.py", HELPER.format(" edited"))
    assert rerun() == ["module edited", True]
    assert started() == sorted([*NAMES, "argument", "file", "module"]) and stored()
    prune_now(reattach_expiry=0)
    assert stored() == []


@on("local")
def test_an_edit_of_the_script_runs_its_functions_again(killed, write):
    write("script.py", f"{SCRIPT}# edited\n")
    rerun()
    assert started() == sorted([*NAMES, *NAMES[:3], *NAMES[4:]])


DIGESTS = """
import dataclasses, functools, json, typing
import numpy
from gridflow.call.pickling import CallPickler

T = typing.TypeVar("T")

@dataclasses.dataclass(frozen=True)
class Point(typing.Generic[T]):
    x: T

def scaled(factor):
    return lambda number: number * factor

shared, words = [], set(map(str, range(5000)))
def tree(last):
    return [[[0] * 30] * 1 + [[n] * 30 for n in range(30)] for _ in range(30)] + [last]

pairs = [
    (1, 1.0), (0.0, -0.0), ("a", b"a"), ([1], (1,)), ({"a", "b"}, frozenset("ab")), ({"a", "d"}, {"a", "c"}),
    ({"a": 1, "b": 2}, {"b": 2, "a": 1}), ([shared, shared], [[], []]), (Point(1), Point(2)),
    ({Point("a"), Point("b")}, {Point("a"), Point("c")}), (scaled(1), scaled(2)), (lambda: 1, lambda: 2),
    (functools.partial(pow, 2), functools.partial(pow, 3)), (words, words | {"more"}),
    ([0] * 5000, [0] * 4999 + [1]), (bytes(10**6), bytes(10**6 - 1) + b"x"), (tree(0), tree(1)),
    (numpy.zeros(10**5), numpy.zeros((10, 10**4))), (numpy.ones(10**5), numpy.arange(1e5)),
    ([[n] * 1000 for n in range(50)], [[n] * 1000 for n in [*range(49), 0]]),
    ([[1] * 1000, [2] * 1000], [[2] * 1000, [1] * 1000]), ([Point(1)] * 2000, [Point(2)] * 2000),
]
pickler = CallPickler()
calls = [((one,), {}) for pair in pairs for one in pair] + [((), {"a": 1}), ((), {"b": 1}), (("a", 1), {})]
print(json.dumps([pickler.pickle(print, *call, lambda *_: None).digest.hex() for call in calls]))
"""


def test_digests_tell_calls_apart_and_are_the_same_in_each_run():
    def digests(seed):
        command = [sys.executable, "-c", textwrap.dedent(DIGESTS)]
        return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}))

    first = digests("1")
    assert first == digests("2")
    assert [number for number, digest in enumerate(first) if first.count(digest) > 1] == []


WRITER = """
import pathlib, gridflow
from tests.functions.subjects import gated
def write(path, text, reference):
    gated(path + text)
    pathlib.Path(path).write_text(text{more})
with gridflow.JobPoolExecutor() as pool:
    pool.submit(write, "a.txt", open("argument").read(), "shared.fa")
    pool.submit(write, "b.txt", "", "shared.fa")
"""


@pytest.mark.parametrize("is_source", [True, False])
def test_a_call_that_runs_again_first_stops_the_old_one_that_writes_its_file(write, is_source):
    write("script.py", WRITER.format(more=""))
    write("argument", "old")
    with start() as killed:
        await_starts(2)
        killed.kill()
    write("script.py", WRITER.format(more=" + '!'")) if is_source else write("argument", "new")
    with start() as again:
        expected = ["a.txtold", "b.txt"] if is_source else ["a.txtnew", "b.txt"]
        await_starts(3 + is_source)
        running = still_running()
        go()
    assert (running, again.returncode) == (expected, 0)
    assert Path("a.txt").read_text() == ("old!" if is_source else "new")
    assert len(started()) == 3 + is_source


@on("local")
def test_a_call_whose_value_has_gone_runs_again(killed):
    for value in Path(folder().calls, "values").glob("*[0-9]"):
        value.unlink()
    assert rerun() == ["module", True]


INDIRECT = """
import json, gridflow, helper
from tests.functions.subjects import gated
def read(path):
    return gated("read") and open(path).read()
def make(path):
    open(path, "w").write(gated("make"))
with gridflow.JobPoolExecutor() as pool:
    passed = pool.submit(lambda: {"path": "data" + ".csv"})
    jobs = [pool.submit(helper.cached), pool.submit(read, b"data.csv"), pool.submit(make, "made.txt")]
    jobs.append(pool.submit(lambda found: read(found["path"]), passed))
print(json.dumps([job.result() for job in jobs]))
"""
CACHED = "import functools\n" + HELPER.replace("def work(name)", "@functools.cache\ndef cached(name='cached')")


def test_a_cached_function_a_passed_path_and_a_removed_output_count(write):
    for name, text in {"script.py": INDIRECT, "helper.py": CACHED.format("old"), "data.csv": "old"}.items():
        write(name, text)
    with start() as killed:
        await_starts(4)
        killed.kill()
    go()
    until(lambda: all(record.state.is_final for record in records()))
    write("helper.py", CACHED.format("newer"))
    write("data.csv", "newer")
    os.unlink("made.txt")
    assert json.loads(start().communicate(timeout=PATIENCE)[0]) == ["cachednewer", "newer", None, "newer"]
    assert Path("made.txt").exists()
