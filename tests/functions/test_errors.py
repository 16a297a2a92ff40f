"""Each way for a call to fail has a clear error, and the engine's verdict agrees."""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest

from gridflow import JobError, JobPoolExecutor
from gridflow.node import call as runner
from tests.functions import subjects
from tests.functions.subjects import HoldsLock, Prefixed, Stop, TwoParts, same, throw
from tests.programs import started

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


@pytest.fixture
def module(write, monkeypatch, tmp_path):
    def make(name, text):
        write(f"code/{name}.py", text)
        monkeypatch.syspath_prepend(tmp_path / "code")
        names.append(name)
        return importlib.import_module(name)

    names = []
    yield make
    for name in names:
        del sys.modules[name]


def test_an_exception_comes_back_as_itself_with_its_traceback(pool, stored):
    class Local(LookupError):
        pass

    cases = [(OSError, 2, "gone", "a.txt"), (TwoParts, "it", "why"), (Prefixed, "input"), (HoldsLock, "held")]
    cases += [(Stop, 1), (Local, "here")]
    jobs = [pool.submit(throw, *case) for case in cases]
    for (kind, *arguments), job in zip(cases, jobs, strict=True):
        here, error = kind(*arguments), job.exception()
        assert (type(error), error.args, str(error)) == (type(here), here.args, str(here))
        assert vars(error) == {name: value for name, value in vars(here).items() if name != "lock"}
        text = "".join(traceback.format_exception(error))
        assert f'"{subjects.__file__}", line' in text and "raise kind(*arguments)" in text and "runner-" not in text
        assert job.outcome.state == "failed" and "raise kind(*arguments)" in job.outcome.stderr
    assert stored() == []


def test_the_traceback_of_a_lambda_shows_its_line(pool):
    assert "lambda: [][0]" in str(pool.submit(lambda: [][0]).exception().__cause__)


def test_a_function_that_gives_no_value_has_failed(pool):
    cases = {
        "called sys.exit(0) and returned no value": (sys.exit, 0),
        "called sys.exit('why')": (sys.exit, "why"),
        "raised KeyboardInterrupt": (throw, KeyboardInterrupt),
        "Python exited with status 0, and the function gave no value": (os._exit, 0),
        "Python exited with status 1, and": (os._exit, 1),
        "crashed the interpreter, or it was killed (Segmentation fault)": (subjects.crash,),
        "cannot be loaded by": (same, subjects.Unloadable()),
    }
    jobs = {words: pool.submit(*call) for words, call in cases.items()}
    for words, job in jobs.items():
        error = job.exception()
        assert type(error) is JobError and words in str(error)
        assert error.results == [job.outcome] and job.state == "failed" and job.outcome.exit_status
    assert 'subjects.py", line' in str(list(jobs.values())[5].exception())


def test_what_cannot_be_pickled_is_named(pool):
    lock = threading.Lock()
    cases = {
        "argument 2 of pow cannot be pickled": pool.submit(pow, 1, [lock]),
        "the argument 'thing' of same cannot be pickled": pool.submit(same, thing=(n for n in "")),
        "the function lambda, or a variable that it uses, cannot": pool.submit(lambda: lock),
        "its value cannot be pickled: TypeError: cannot pickle '_thread.lock'": pool.submit(threading.Lock),
    }
    for words, job in cases.items():
        assert isinstance(job.exception(), pickle.PicklingError) and words in str(job.exception())
        assert job.state == "failed"


def test_a_value_that_the_caller_cannot_load(pool):
    with pytest.raises(JobError, match="returned cannot be loaded here: ZeroDivisionError"):
        pool.submit(subjects.Unloadable).result()


def test_a_module_that_the_node_lacks(pool, module):
    function = module("only_here", "def f(): pass").f
    subprocess.run(["rm", "-r", "code"], check=True)
    with pytest.raises(ModuleNotFoundError, match=f"'only_here' for {sys.executable} on .*: install it") as caught:
        pool.submit(function).result()
    assert caught.value.name == "only_here"


def test_an_exception_whose_class_the_caller_lacks(pool, write):
    write("there/only_there.py", "class Odd(Exception): pass")

    def function():
        sys.path.append("there")
        raise importlib.import_module("only_there").Odd("its words")

    with pytest.raises(JobError, match=r"raised Odd: its words \(which cannot be rebuilt here: ModuleNotFound"):
        pool.submit(function).result()


def test_another_version_of_python(tmp_path):
    pythons = [*Path("/root/.pyenv/versions").glob("3.*/bin/python"), *Path("/usr/bin").glob("python3.*[0-9]")]
    others = [python for python in pythons if runner.PYTHON.partition("-")[2] not in str(python)]
    if not others:
        pytest.skip("there is only one version of Python")
    for number, python in enumerate({min(others, key=str), max(others, key=str)}):
        (folder := tmp_path / f"env{number}/bin").mkdir(parents=True)
        (folder / "python").symlink_to(python)
        with JobPoolExecutor(job_condaenv=str(folder.parent)) as pool, pytest.raises(JobError) as caught:
            pool.submit(lambda: 1).result()
        assert f"stored by {runner.PYTHON}, and {folder}/python on" in str(caught.value)


def test_a_module_that_submits_while_it_is_imported_does_not_do_so_in_its_jobs(module):
    text = """
import gridflow
def f(): pass
with gridflow.JobPoolExecutor() as pool:
    error = pool.submit(f).exception()
"""
    assert "each job that imports it would submit more" in str(module("eager", text).error)


@pytest.mark.parametrize("how", [subjects.leave_quietly, {}.popitem])
def test_a_failure_is_retried_and_leaves_no_file(how, stored):
    with JobPoolExecutor(job_retries=2) as pool:
        job = pool.submit(subjects.fail_until, 2, how)
        assert job.result() == "at last" and stored() == []
    assert [attempt.state for attempt in job.outcome.attempts] == ["failed", "completed"] and len(started()) == 2


def test_a_function_may_print_fork_and_submit(pool):
    jobs = [pool.submit(subjects.chatter), pool.submit(subjects.fork_and_return), pool.submit(subjects.submit_more, 3)]
    assert [job.result() for job in jobs] == [([], signal.SIG_DFL), "parent", 5]
    assert (jobs[0].outcome.stdout, jobs[0].outcome.stderr) == ("to stdout\n", "to stderr\n")


def test_the_time_limit_is_a_job_error():
    with JobPoolExecutor(job_time="1s") as pool, pytest.raises(JobError, match="TIMEOUT"):
        pool.submit(subjects.gated, "a").result()
