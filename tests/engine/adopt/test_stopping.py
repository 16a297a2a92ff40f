"""An orphan takes a while to stop. Until then it is in the way of every driver, not only of the one that stops it."""

from pathlib import Path

import pytest

from tests.engine.adopt.helpers import orphan
from tests.programs import await_starts, gated, go, on, started
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

SLOW_TO_STOP = """#!/bin/bash
exec 9>> lock; flock -n 9 || touch overlap
await_gate() { until [ -e go ]; do sleep 0.1 9>&-; done; }
trap 'touch told; await_gate; exit 1' TERM
echo half; echo a $$ >> starts
await_gate
echo whole
"""
BEFORE = "gridflow.run('echo before')"
WRITE = "gridflow.run('./slow > reads')"
IN_TWO_WORKERS = f"""
import multiprocessing, time
def after_the_other_worker():
    {{first}}
    open("ready", "w").close()
    while not os.path.exists("told"):
        time.sleep(0.01)
    {WRITE}
(worker := multiprocessing.get_context("fork").Process(target=after_the_other_worker)).start()
while not os.path.exists("ready"):
    time.sleep(0.01)
{BEFORE}
worker.join()
raise SystemExit(worker.exitcode)
"""


@pytest.fixture(autouse=True)
def slow(isolated):
    Path("slow").write_text(SLOW_TO_STOP)
    Path("slow").chmod(0o755)


@on("local")
@pytest.mark.parametrize("first", ["pass", "gridflow.run('true')"], ids=["has not seen it", "has seen it"])
def test_a_worker_waits_for_the_orphan_that_another_worker_stops(site, program, first):
    orphan(program, f"{BEFORE}; {WRITE}", ids=2)
    second = program(IN_TWO_WORKERS.format(first=first))
    until(lambda: "waiting" in second.stderr or len(started()) == 2)
    go()
    second.finish()

    assert not Path("overlap").exists() and Path("reads").read_text() == "half\nwhole\n"
    assert not list(Path(".gridflow/unfinished").glob("*.stopping"))


@on("local")
def test_another_script_does_not_read_what_an_orphan_writes_while_it_is_being_stopped(site, program):
    orphan(program, f"{BEFORE}; {WRITE}", ids=2)
    second = program(BEFORE)
    until(Path("told").exists)
    reader = program("gridflow.run('cat reads')", script="other.py")
    until(lambda: "waiting" in reader.stderr or reader.process.poll() is not None)
    go()
    second.finish()
    reader.finish(status=1)

    assert "reads is half-written" in reader.stderr


@on("slurm", "sge-drmaa")
def test_one_element_of_an_array_is_adopted_and_another_stopped(site, program):
    statements = [gated("kept"), f"{gated('stale')}; cat source"]
    code = f"show(gridflow.run({statements!r}))"
    Path("source").write_text("old")
    orphan(program, code, starts=2, ids=2)
    Path("source").write_text("newer")
    again = program(code)
    await_starts(3)
    go()
    assert (again.outputs(), started()) == (["kept", "stale\nnewer"], ["kept", "stale", "stale"])
