"""No statement takes a half-written output of an earlier run for a whole one."""

import contextlib
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.engine.adopt.helpers import orphan
from tests.programs import await_ids, await_starts, gated, go, on, records, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

PRODUCE = f"{{ echo first; {gated('a')}; }} > reads"
WRITE = f"gridflow.run({PRODUCE!r}, outfile='reads')"
COUNT = "show(gridflow.run('wc -l < reads'))"
SKIP_WHAT_EXISTS = f"if not os.path.exists('reads'): {WRITE}\n{COUNT}"
RUFFUS = f"""
from ruffus import pipeline_run, suffix, transform
{{before}}
@transform("sample", suffix("sample"), "reads")
def produce(infile, outfile):
    gridflow.run({PRODUCE.replace("{", "{{").replace("}", "}}")!r})
@transform(produce, suffix("reads"), "count")
def count(infile, outfile):
    gridflow.run("wc -l < %(infile)s > %(outfile)s")
pipeline_run(verbose=0, checksum_level=0, {{options}})
"""


@pytest.fixture(autouse=True)
def sample(isolated):
    Path("sample").touch()
    os.utime("sample", (1e9, 1e9))


def kill_the_writer():
    """As a failing node would: the statement's shell goes, and what runs it records a kill at most."""
    shell = psutil.Process(int(Path("starts").read_text().split()[-1]))
    for process in (shell, *shell.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not still_running())


@on("local", "slurm")
def test_a_reader_waits_for_the_orphan_that_is_still_writing(site, program):
    orphan(program, SKIP_WHAT_EXISTS)
    second = program(SKIP_WHAT_EXISTS)
    second.await_words("which is writing")
    go()

    assert second.outputs() == ["2"] and started() == ["a"]


@pytest.mark.parametrize("reader", ["'sort -o reads reads'", "'sed -i s/a/b/ reads'", "'wc reads', outfile='reads'"])
def test_a_statement_that_reads_the_file_before_it_writes_it_is_refused_too(program, reader):
    orphan(program, WRITE)
    kill_the_writer()
    second = program(f"gridflow.run({reader})", script="other.py")
    second.finish(status=1)

    assert "reads is half-written" in second.stderr


@on("local", "slurm")
@pytest.mark.parametrize("fate", ["killed", "cancelled", "interrupted"])
def test_a_reader_is_refused_what_a_writer_left_unfinished(site, program, cli, fate):
    orphan(program, SKIP_WHAT_EXISTS, number=signal.SIGINT if fate == "interrupted" else signal.SIGKILL)
    if fate == "killed":
        kill_the_writer()
    elif fate == "cancelled":
        cli("cancel", "--all")
    second = program(SKIP_WHAT_EXISTS)
    second.finish(status=1)

    assert "JobError" in second.stderr and f"{os.path.realpath('reads')} is half-written" in second.stderr
    assert "remove it" in second.stderr and Path("reads").read_text() == "first\n"

    Path("reads").unlink()
    go()
    assert program(SKIP_WHAT_EXISTS).outputs() == ["2"]


@pytest.mark.parametrize("has_started", [True, False])
def test_a_header_alone_is_not_whole(program, monkeypatch, has_started):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_MAX_THREADS", "1")
    before = "" if has_started else f"gridflow.submit({gated('in-the-way')!r}); "
    statement = f"{{ {gated('a')}; }} | sort >> reads"
    write = f"gridflow.run('echo header > reads'); {before}gridflow.run({statement!r}, outfile='reads')"
    code = f"if not os.path.exists('reads'): {write}\n{COUNT}"
    first = program(code)
    await_starts(1)
    await_ids(3 - has_started)
    first.kill(signal.SIGINT)
    second = program(code)
    second.finish(status=1)
    assert "reads is half-written" in second.stderr and Path("reads").read_text() == "header\n"


def test_a_failure_that_no_program_saw_counts_too(program):
    code = SKIP_WHAT_EXISTS.replace("; } > reads", "; exit 3; } > reads")
    orphan(program, code)
    go()
    until(lambda: records()[0].state == "failed")
    second = program(code)
    second.finish(status=1)

    assert "reads is half-written" in second.stderr


def test_touching_the_file_accepts_it(program):
    orphan(program, WRITE, number=signal.SIGINT)
    program(COUNT).finish(status=1)
    os.utime("reads", (1e9, 1e9))

    assert program(COUNT).outputs() == ["1"]


def test_a_failure_that_the_program_was_handed_is_exempt(program):
    fail = "gridflow.run('echo first > reads; exit 3', outfile='reads', ignore_errors=True)"

    assert program(f"{fail}; {COUNT}").outputs() == ["1"]
    assert program(COUNT).outputs() == ["1"]


def test_a_retry_may_read_what_its_last_try_left(program):
    statement = "echo try >> log; [ $(wc -l < log) = 2 ]"

    assert program(f"show(gridflow.run({statement!r}, outfile='log', job_retries=1))").finish()[0][1] == "completed"


@pytest.mark.parametrize("options", ["", "multithread=2", "multiprocess=2"])
@pytest.mark.parametrize("is_writer_killed", [False, True])
def test_ruffus_comes_to_the_whole_count(program, options, is_writer_killed):
    code = RUFFUS.format(before="from gridflow import run", options=options)
    kill_with_workers(program(code))
    if is_writer_killed:
        kill_the_writer()
    second = program(code)
    await_starts(2) if is_writer_killed else second.await_words("adopted")
    go()
    second.finish()

    assert Path("count").read_text() == "2\n" and len(started()) == 1 + is_writer_killed


def test_ruffus_that_judges_before_gridflow_is_used_stops_once_and_then_recovers(program):
    code = RUFFUS.format(before="", options="")
    kill_with_workers(program(code))
    kill_the_writer()
    go()
    second = program(code)
    second.finish(status=1)
    assert "reads is half-written" in second.stderr and not Path("count").exists()

    program(code).finish()
    assert Path("count").read_text() == "2\n"


def kill_with_workers(driver):
    await_starts(1)
    await_ids(1)
    parent = psutil.Process(driver.process.pid)
    workers = [child for child in parent.children() if child.cmdline() == parent.cmdline()]
    parent.suspend()
    for worker in workers:
        worker.kill()
    driver.kill()
