"""A cgat-core pipeline whose whole process group is signalled, as a terminal does it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import PATIENCE, await_ids, await_starts, gated, go, on, records, started, still_running
from tests.testbed import until

pytestmark = [pytest.mark.usefixtures("roomy_and_quick"), on("local", "slurm")]

PIPELINE = f"""
import sys
from cgatcore import pipeline as P
from ruffus import suffix, transform
import gridflow
P.run = gridflow.run
P.get_parameters(["pipeline.yml"])

@transform("*.txt", suffix(".txt"), ".reads")
def produce(infile, outfile):
    P.run("(echo first; {gated("%(infile)s")}) > %(outfile)s")

@transform(produce, suffix(".reads"), ".count")
def count(infile, outfile):
    P.run("wc -l < %(infile)s > %(outfile)s")

sys.exit(P.main(sys.argv))
"""


@pytest.fixture
def start(site, monkeypatch):
    monkeypatch.delenv("DRMAA_LIBRARY_PATH", raising=False)
    Path("pipeline.py").write_text(PIPELINE)
    Path("pipeline.yml").write_text(f"cluster:\n  memory_default: 200M\n  queue_manager: {site}\n")
    Path("a.txt").touch()
    Path("b.txt").touch()
    drivers = []

    def start(*flags):
        with open("log", "w") as log:
            argv = [sys.executable, "pipeline.py", "make", "count", *flags]
            drivers.append(subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True))
        return drivers[-1]

    yield start
    for driver in drivers:
        if driver.poll() is None:
            os.killpg(driver.pid, signal.SIGKILL)
            driver.wait()


def signal_when_running(driver, jobs, number):
    await_starts(jobs)
    await_ids(jobs)
    os.killpg(driver.pid, number)


def counts():
    return [Path(f"{name}.count").read_text() for name in "ab"]


@pytest.mark.parametrize("workers", [1, 4])
def test_after_a_kill_the_half_written_reads_are_not_counted(start, workers):
    first = start(f"--multiprocess={workers}")
    signal_when_running(first, min(workers, 2), signal.SIGKILL)
    first.wait()
    second = start(f"--multiprocess={workers}")
    until(lambda: second.poll() is not None or "adopted" in Path("log").read_text())
    go()

    assert second.wait(PATIENCE) == 0, Path("log").read_text()
    assert counts() == ["2\n", "2\n"] and started() == ["a.txt", "b.txt"]


@pytest.mark.parametrize("workers", [1, 4])
def test_ctrl_c_cancels_the_jobs_and_the_next_run_makes_their_outputs_again(start, workers):
    first = start(f"--multiprocess={workers}")
    signal_when_running(first, min(workers, 2), signal.SIGINT)
    until(lambda: not still_running())
    assert first.wait(PATIENCE) != 0 and {record.state for record in records()} == {"cancelled"}
    go()

    assert start(f"--multiprocess={workers}").wait(PATIENCE) == 0, Path("log").read_text()
    assert counts() == ["2\n", "2\n"]
