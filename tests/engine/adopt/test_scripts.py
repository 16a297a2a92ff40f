"""Whose jobs a program may adopt or cancel."""

import signal
from pathlib import Path

import pytest

from tests.engine.adopt.helpers import ONE, await_orphans_end, orphan, pretend_another_host
from tests.programs import await_ids, await_starts, gated, go, on, quick, records, started, still_running, suspend

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

PRELUDE = "gridflow.run('mkdir -p results')\n"


@on("local", "slurm")
@pytest.mark.parametrize(("dead", "other"), [("align.py", "plot.py"), ("align.py", None), (None, None)])
def test_a_shared_statement_does_not_cancel_the_jobs_of_another_script(site, program, dead, other):
    orphan(program, PRELUDE + ONE, ids=2, script=dead)
    program(PRELUDE, script=other).finish()

    assert still_running() == ["a"]


@pytest.mark.parametrize("other", ["plot.py", None])
def test_another_script_runs_the_same_statement_itself(program, other):
    orphan(program)
    second = program(ONE, script=other)
    await_starts(2)
    assert still_running() == ["a", "a"]
    go()

    assert second.outputs() == ["a"]


def test_a_script_is_its_resolved_path(program):
    orphan(program)
    await_orphans_end()
    (Path.home() / "alias.py").symlink_to("pipeline.py")

    assert program(f"# edited\n{ONE}", script="alias.py").outputs() == ["a"] and started() == ["a"]


def test_programs_without_a_file_match_by_statement(program):
    orphan(program, script=None)
    await_orphans_end()

    assert program(ONE, script=None).outputs() == ["a"] and started() == ["a"]


@pytest.mark.parametrize("pool", ["futures.ProcessPoolExecutor", "multiprocessing.Pool"])
def test_a_program_that_ended_normally_leaves_nothing_to_adopt(program, pool):
    code = f"""
        import multiprocessing
        from concurrent import futures
        def work(number):
            futures.wait([gridflow.submit({quick("a")!r} + str(number))])
        with {pool}(2) as pool:
            list(pool.map(work, range(2)))
    """
    for _ in range(2):
        program(code).finish()

    assert started() == ["a"] * 4


@on("slurm")
def test_a_driver_that_was_replaced_while_stopped_changes_no_file(site, program, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRIVER_TIMEOUT", "2s")
    code = f"gridflow.run({gated('a') + ' > result'!r}); gridflow.run({quick('b')!r})"
    first = stopped_on_another_host(program, code)
    second = program(code)
    second.await_words("adopted")
    go()
    second.finish()
    before = files()

    first.process.send_signal(signal.SIGCONT)
    first.finish(status=1)

    assert "took over its work" in first.stderr and started() == ["a", "b"]
    assert files() == before and [record.state for record in records()] == ["completed"] * 2


@pytest.mark.parametrize("outfile", ["result", None])
def test_a_run_that_builds_on_a_stopped_driver_s_output_replaces_it(program, monkeypatch, outfile):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRIVER_TIMEOUT", "2s")
    write = f"gridflow.run({gated('a') + ' > result'!r}, outfile={outfile!r})"
    code = f"if not os.path.exists('result'): {write}\ngridflow.run({quick('b') + '; cat result'!r})"
    first = stopped_on_another_host(program, code)
    await_orphans_end()
    program(code).finish()
    before = files()

    first.process.send_signal(signal.SIGCONT)
    first.finish(status=1)

    assert "took over its work" in first.stderr and started() == ["a", "b"] and files() == before


def stopped_on_another_host(program, code):
    first = program(code)
    await_starts(1)
    await_ids(1)
    suspend(first.process.pid)
    pretend_another_host()
    return first


def files():
    paths = (path for path in Path().rglob("*") if path.is_file() and not path.name.startswith("stderr."))
    return {path: path.read_bytes() for path in paths}
