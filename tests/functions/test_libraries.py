"""joblib, scikit-learn and dask, each against its own answer without gridflow."""

import os
from pathlib import Path

import joblib
import pytest
from joblib import Parallel, delayed

import gridflow.joblib
from tests.functions.subjects import gated, inverse, square
from tests.programs import await_starts, go, on, records, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


@on("slurm")
def test_a_grid_search(site, stored):
    from sklearn import datasets, model_selection, svm

    def search(n_jobs):
        grid = model_selection.GridSearchCV(svm.SVC(), {"C": [0.01, 1]}, cv=2, n_jobs=n_jobs)
        return grid.fit(*datasets.load_iris(return_X_y=True)).cv_results_["mean_test_score"].tolist()

    with joblib.parallel_config(backend="gridflow", job_memory="600M"):
        scores = search(-1)
    assert scores == search(1) and scores[0] != scores[1]
    seen = [(record.backend, record.state, record.resources.memory, record.label) for record in records()]
    assert seen == [("slurm", "completed", 600, "_fit_and_score")] * 4 and stored() == []


def test_batches_keywords_and_two_generators_at_once():
    with joblib.parallel_config(backend="gridflow"):
        slow = Parallel(return_as="generator")(delayed(gated)(name=name) for name in "ab")
        with pytest.raises(ZeroDivisionError):
            Parallel()(delayed(inverse)(number) for number in [0])
        assert Parallel(n_jobs=2, batch_size=3)(delayed(square)(n) for n in range(7)) == [n * n for n in range(7)]
        go()
        assert list(slow) == ["a", "b"]
    assert Parallel(backend="gridflow", job_name="pid")([delayed(os.getpid)()]) != [os.getpid()]
    assert "pid" in [record.label for record in records()]


def test_n_jobs_is_how_many_are_submitted_at_a_time():
    values = Parallel(2, backend="gridflow", return_as="generator")(delayed(gated)(name, name) for name in "abcd")
    await_starts(2)
    go("b")
    await_starts(3)
    assert started() == ["a", "b", "c"] and len(records()) == 3
    for name in "acd":
        go(name)
    assert list(values) == list("abcd")


def test_a_failure_cancels_the_other_jobs(stored):
    def fail_later():
        while not Path("starts").exists() or not Path("starts").read_text():
            os.sched_yield()
        raise KeyError("on purpose")

    with pytest.raises(KeyError, match="on purpose"):
        Parallel(backend="gridflow")([delayed(gated)("a"), delayed(fail_later)()])
    until(lambda: still_running() == [] and stored() == [])


def test_a_bad_option_is_refused_at_once():
    with pytest.raises(gridflow.ConfigError, match="job_memory"):
        joblib.parallel_config(backend="gridflow", job_memory="lots")


def test_dask(pool, stored):
    import dask

    parts = [dask.delayed(square)(number) for number in range(3)]
    total, pid = dask.compute(dask.delayed(sum)(parts), dask.delayed(os.getpid)(), scheduler=pool)
    assert total == 5 and pid != os.getpid() and len(records()) >= 2
    with pytest.raises(ZeroDivisionError):
        dask.delayed(inverse)(0).compute(scheduler=pool)
