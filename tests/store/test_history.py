"""A request of "auto" follows what was used before."""

import sys

import pytest

import gridflow
from gridflow.model import Usage
from gridflow.store.history import History, suggest_memory, suggest_time
from tests.programs import folder, on

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


def hog(mebibytes, seconds=0):
    return f"{sys.executable} -S -c 'import time; x = b\"x\" * ({mebibytes} << 20); time.sleep({seconds})'"


def asked(statement, **options):
    (result,) = gridflow.run(statement, cluster_memory_default="8G", cluster_walltime="9m", **options)
    return [(attempt.resources.memory, attempt.resources.walltime) for attempt in result.attempts]


def remember(kind, **usage):
    folder().create()
    history = History(folder(), "earlier")
    history.add(kind, Usage(**usage))
    history.save()


def test_margins():
    assert (suggest_memory(1000 << 20), suggest_time(600)) == (1408, 1020)


@on("local", "slurm", "sge-drmaa")
def test_auto_starts_from_the_default_and_then_asks_for_the_need(site):
    options = {"job_memory": "auto", "job_time": "auto", "job_name": "sort"}

    assert asked(hog(200, 2), **options) == [(8192, 540)]
    ((memory, walltime),) = asked(hog(200), **options)
    assert 380 < memory < 700 and 120 < walltime < 540


@on("slurm")
def test_the_processes_of_a_pipe_count_together(site):
    (result,) = gridflow.run(f"{hog(150, 8)} | {hog(150, 8)}", job_memory="1G")

    assert 300 << 20 < result.max_rss < 400 << 20


def test_history_outlasts_the_program_and_is_kept_by_function(program):
    code = f"""
        def small(): return gridflow.run("true", job_memory="auto")[0]
        def large(): return gridflow.run({hog(300)!r}, job_memory="auto")[0]
        print(json.dumps([[step().attempts[0].resources.memory] for step in (small, large)]))
    """

    assert program(code).finish() == [(None,), (None,)]
    assert program(code).finish() == [(192,), (576,)]


def test_explicit_requests_are_never_changed():
    remember("sort", wall_t=1.0, max_rss=1 << 20)

    assert asked("true", job_name="sort", job_memory="3G", job_time="5m") == [(3072, 300)]
    assert asked("true", job_name="sort") == [(8192, 540)]


@on("slurm", "sge")
def test_a_low_guess_grows_without_job_retries(site):
    remember("sort", wall_t=1.0, max_rss=1 << 20)
    statement = f"[ -e tried ] || {{ touch tried; {hog(400, 120)}; }}"

    assert asked(statement, job_name="sort", job_memory="auto") == [(192, 540), (8192, 540)]


def test_a_failure_teaches_nothing():
    gridflow.run("false", job_name="sort", ignore_errors=True)

    assert asked("true", job_name="sort", job_memory="auto") == [(8192, 540)]
