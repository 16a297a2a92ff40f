"""`submit` gives futures, and `run` works wherever a pipeline calls it."""

import asyncio
import os
import pickle
import pty
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, as_completed, wait
from pathlib import Path

import pytest

import gridflow
from tests.programs import gated, go, on, quick, records, started

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


def test_jobs_work_with_wait_and_as_completed():
    slow, fast = gridflow.submit(gated("slow")), gridflow.submit(quick("fast"))

    assert wait([slow, fast], return_when=FIRST_COMPLETED).done == {fast}
    with pytest.raises(TimeoutError):
        slow.result(0.01)
    go()
    assert {job.result().stdout for job in as_completed([slow, fast])} == {"slow\n", "fast\n"}
    assert (fast.state, fast.id, fast.cancel()) == ("completed", fast.result().job_id, False)


def test_jobs_can_be_awaited():
    async def both():
        jobs = map(gridflow.submit, ["echo a", "exit 2"])
        return await asyncio.gather(*map(asyncio.wrap_future, jobs), return_exceptions=True)

    result, error = asyncio.run(both())
    assert result.stdout == "a\n" and error.results[0].exit_status == 2


def test_a_job_error_survives_pickling():
    with pytest.raises(gridflow.JobError) as caught:
        gridflow.run(["echo fine", "echo broken >&2; exit 2"])

    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, RuntimeError) and isinstance(copy, OSError) and str(copy) == str(caught.value)
    assert [(result.stdout, result.stderr) for result in copy.results] == [("fine\n", ""), ("", "broken\n")]


def test_an_empty_list_runs_nothing():
    assert gridflow.run([]) == [] and not records()


def test_a_statement_too_long_for_one_argument():
    assert gridflow.run(f"echo {'x' * 200_000} | wc -c")[0].stdout == "200001\n"


@on("slurm", "sge-drmaa")
def test_a_burst_of_calls_shares_arrays(site):
    jobs = [gridflow.submit(f"echo {number}") for number in range(12)]

    assert [job.result().stdout for job in jobs] == [f"{number}\n" for number in range(12)]
    assert len({record.array_id for record in records()}) < 6


def test_a_program_waits_for_the_jobs_that_it_submitted(program):
    program("gridflow.submit('sleep 0.5; touch done')").finish()

    assert Path("done").exists() and not os.listdir(".gridflow/open")


@pytest.mark.parametrize("patch", ["", "from gevent import monkey; monkey.patch_all()"])
def test_greenlets_wait_side_by_side(patch):
    first, second = f"touch a; {gated('a', 'b')}", f"touch b; {gated('b', 'a')}"
    spawn = f"gevent.joinall([gevent.spawn(gridflow.run, s) for s in {[first, second]!r}], raise_error=True)"
    subprocess.run([sys.executable, "-c", f"{patch}\nimport gevent, gridflow\n{spawn}"], check=True, timeout=120)

    assert started() == ["a", "b"]


def test_a_pool_that_is_forked_while_a_job_runs(program):
    driver = program(f"""
        import multiprocessing
        job = gridflow.submit({gated("parent")!r})
        def work(number): return gridflow.run("echo %(number)s")[0]
        with multiprocessing.get_context("fork").Pool(3) as pool:
            show(pool.map(work, range(6)))
        open("go", "w").close()
        show([job.result()])
    """)

    assert driver.outputs() == [*"012345", "parent"] and started() == ["parent"]


def test_a_long_list_shows_progress_only_on_a_terminal():
    argv = [sys.executable, "-c", f"import gridflow; gridflow.run(['true', {gated('a')!r}])"]
    ours, theirs = pty.openpty()
    with subprocess.Popen(argv, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        while b"1/2" not in shown:
            shown += os.read(ours, 4096)
        go()
    os.close(ours)

    argv[-1] = "import gridflow; gridflow.run(['true', 'sleep 1.5'])"
    assert subprocess.run(argv, capture_output=True, check=True).stderr == b""


def test_importing_loads_no_dependency():
    listing = "import sys, gridflow; print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", listing], capture_output=True, text=True).stdout.split())

    assert "gridflow" in loaded
    assert not loaded & {"click", "drmaa", "psutil", "pydantic", "rich", "tenacity", "yaml"}
