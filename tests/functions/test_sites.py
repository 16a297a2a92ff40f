"""Functions on each kind of site, in packs and in software environments; and the example and the manual."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gridflow import JobError, JobPoolExecutor
from tests.conftest import SITES
from tests.environments.conftest import make  # noqa: F401
from tests.functions.subjects import inverse, same, square
from tests.manual import ROOT
from tests.programs import on, records

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


@on(*(name for name in SITES if name != "plugin"))
def test_values_errors_and_dependencies(site, stored):
    with JobPoolExecutor() as pool:
        first, bad, silent = pool.submit(square, 3), pool.submit(inverse, 0), pool.submit(os._exit, 0)
        last = pool.submit(same, [first])
        assert last.result() == [9] and last.outcome.executor == site.executor
        assert type(bad.exception()) is ZeroDivisionError and type(silent.exception()) is JobError
    assert stored() == []


@on("slurm", "sge-drmaa")
@pytest.mark.parametrize(("pack", "jobs"), [(None, 6), (3, 2)])
def test_a_map_is_one_submission(site, pack, jobs):
    with JobPoolExecutor(job_pack=pack) as pool:
        assert list(pool.map(square, range(6))) == [0, 1, 4, 9, 16, 25]
    assert len({record.array_id for record in records()}) == 1
    assert len({record.job_id for record in records()}) == jobs


@on("slurm")
def test_with_several_tasks_the_function_runs_once_and_can_launch_them(site):
    with JobPoolExecutor(job_tasks=2) as pool:
        job = pool.submit(subprocess.check_output, "$GRIDFLOW_LAUNCH echo task", shell=True)
        assert job.result() == b"task\ntask\n"


def test_an_environment_gives_the_python_and_the_caller_its_own_modules(make, write, monkeypatch):  # noqa: F811
    declared = make("venv")
    write("code/mine.py", "import os, sys\ndef where(): return sys.prefix, os.environ['INSIDE']")
    monkeypatch.syspath_prepend(Path("code").absolute())
    import mine

    with JobPoolExecutor(job_environment=declared) as pool:
        own, by_value = pool.submit(mine.where), pool.submit(lambda: 1)
        assert own.result() == (str(make.folder), "yes")
        with pytest.raises(ModuleNotFoundError, match=f"'cloudpickle' for {make.folder}/bin/python"):
            by_value.result()


def test_a_container(make, stored):  # noqa: F811
    with JobPoolExecutor(job_environment=make("docker")) as pool:
        assert pool.submit(pow, pool.submit(abs, -3), 2).result() == 9
    assert stored() == []


@on("slurm")
def test_the_sweep(site):
    lines = subprocess.check_output([sys.executable, ROOT / "examples/sweep.py"], text=True).splitlines()
    assert len(lines) == 7 and lines[-1] == "best: y = 3.0 x + 1.0"
    assert [(record.backend, record.state) for record in records()] == [("slurm", "completed")] * 7
