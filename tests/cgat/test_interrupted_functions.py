"""A pipeline is stopped while a function of `cluster_runnable` or `P.submit` is half-way through its output."""

import os
import signal
from pathlib import Path

import pytest

from tests.programs import PATIENCE, await_ids, await_starts, go, on, records, started, still_running
from tests.testbed import until

pytestmark = [pytest.mark.usefixtures("roomy_and_quick"), on("local", "slurm")]

HEAD = """
import os, sys, time, psutil, ruffus
from cgatcore import pipeline as P
P.get_parameters(["pipeline.yml"])

def fill(source, target, words):
    for line in open("starts") if os.path.exists("starts") else ():
        pid = int(line.split()[1])
        if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            open("doubled", "w")
    with open(target, "w", buffering=1) as out:
        print(words[0], open(source).read(), file=out)
        print(words[0], os.getpid(), file=open("starts", "a"), flush=True)
        while not os.path.exists("go"):
            time.sleep(0.05)
        print("end", file=out)

"""
PICKLED = "fill(source, target, [open('word').read()], submit=True)"
SUBMITTED = "P.submit(os.path.abspath('pipeline'), 'fill', [open('word').read()], source, target)"
IN_RUFFUS = """
@ruffus.transform("a.in", ruffus.suffix(".in"), ".out")
def full(source, target):
    {}

if __name__ == "__main__":
    sys.exit(P.main(sys.argv))
"""
ALONE = """
if __name__ == "__main__":
    source, target = "a.in", "a.out"
    {}
"""
DECORATED = HEAD.replace("def fill", "@P.cluster_runnable\ndef fill")
PIPELINES = {
    "pickled": DECORATED + IN_RUFFUS.format(PICKLED),
    "submitted": HEAD + IN_RUFFUS.format(SUBMITTED),
    "with no known output": DECORATED + ALONE.format(PICKLED),
}
ARGUMENTS = ("make", "full", "-p2")


def stop_half_way(pipeline, kind, number):
    Path("word").write_text("old")
    Path("a.in").write_text("data")
    pipeline.write(PIPELINES[kind])
    first = pipeline.start(*ARGUMENTS)
    await_starts(1)
    await_ids(1)
    os.killpg(first.pid, number)
    return first.wait(PATIENCE)


@pytest.mark.parametrize(("kind", "has_ended"), [*((kind, False) for kind in PIPELINES), ("pickled", True)])
def test_the_same_call_is_adopted(site, pipeline, kind, has_ended):
    stop_half_way(pipeline, kind, signal.SIGKILL)
    if has_ended:
        go()
        until(lambda: [record.state for record in records()] == ["completed"])
    second = pipeline.start(*ARGUMENTS)
    until(lambda: second.poll() is not None or "adopted" in pipeline.log or len(started()) > 1)
    go()

    assert second.wait(PATIENCE) == 0, pipeline.log
    assert "adopted" in pipeline.log and started() == ["old"] and Path("a.out").read_text() == "old data\nend\n"
    assert not list(Path().glob("ctmp*"))


@pytest.mark.parametrize(
    ("kind", "changed", "expected"),
    [*((kind, "word", "new data") for kind in PIPELINES), ("pickled", "a.in", "old new")],
)
def test_another_call_first_stops_the_orphan(site, pipeline, kind, changed, expected):
    stop_half_way(pipeline, kind, signal.SIGKILL)
    Path(changed).write_text("new")
    second = pipeline.start(*ARGUMENTS)
    until(lambda: second.poll() is not None or "adopted" in pipeline.log or len(started()) > 1)
    go()

    assert second.wait(PATIENCE) == 0, pipeline.log
    assert Path("a.out").read_text() == f"{expected}\nend\n" and not Path("doubled").exists()


def test_ctrl_c_cancels_the_job_and_the_next_run_distrusts_its_output(site, pipeline):
    assert stop_half_way(pipeline, "pickled", signal.SIGINT) != 0
    until(lambda: not still_running())
    assert [record.state for record in records()] == ["cancelled"]
    go()
    pipeline.run(*ARGUMENTS)

    assert Path("a.out").read_text() == "old data\nend\n"
