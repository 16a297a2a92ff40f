"""The caller's variables and the statements of an array, under real schedulers."""

import glob
import sys
from pathlib import Path
from shlex import quote

import pytest

import gridflow
from tests.faults.cluster import CANCEL, HOLD, RELEASE, failure, requeue, say
from tests.node.helpers import SECRET, SHOW, SHOWN, holding_the_secret
from tests.programs import await_ids, await_starts, command, gated, go, on, quick, records, started
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


def orphan(program, statements, starts=1, **options):
    """Returns the scheduler's id of a job whose driver has been killed."""
    driver = program(f"gridflow.run({statements!r}, **{options!r})", MY_TOKEN=SECRET)
    await_ids(len(statements))
    await_starts(starts)
    driver.kill()
    return records()[0].array_id


def await_their_going():
    until(lambda: not holding_the_secret("."))


@on("local", "slurm", "sge", "sge-drmaa")
@pytest.mark.parametrize("pack", [None, 1], ids=["array", "pack"])
def test_they_go_though_the_driver_is_dead(site, program, pack):
    orphan(program, [f"{SHOW} > {name}.seen; {gated(name)}" for name in "ab"], starts=2, job_pack=pack)
    go()
    await_their_going()

    assert [Path(f"{name}.seen").read_text() for name in "ab"] == [SHOWN] * 2


@on("slurm", "sge", "sge-drmaa")
def test_neither_git_nor_the_queue_shows_them(site, program):
    say("git", "init", "-q")
    job = orphan(program, [gated("a")])
    say("git", "add", "-A")
    listing = say("scontrol", "-dd", "show", "job", job) if site == "slurm" else say("qstat", "-j", job)

    assert {path.stat().st_mode & 0o777 for path in holding_the_secret(".")} == {0o600}
    assert ".gridflow" not in say("git", "ls-files") and SECRET not in listing


@on("slurm", "sge")
@pytest.mark.parametrize("is_held", [False, True], ids=["running", "held"])
def test_they_go_when_gridflow_cancels_an_orphan(site, program, is_held):
    orphan(program, [gated("a"), gated("b")], starts=not is_held, job_options=HOLD[site] * is_held)
    assert holding_the_secret(".")
    command("cancel")

    await_their_going()


@on("slurm", "sge")
def test_they_go_when_the_scheduler_cancels_a_job_that_is_watched(site, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    job = gridflow.submit(gated("a"))
    await_starts(1)
    say(CANCEL[site], until(lambda: job.id))
    failure(job)

    await_their_going()


@on("slurm")
@pytest.mark.parametrize("pack", [None, 1], ids=["plain", "pack"])
def test_they_go_when_slurm_cancels_a_running_orphan(site, program, pack):
    say("scancel", orphan(program, [gated("a")], job_pack=pack))

    await_their_going()


@on("sge")
def test_they_go_when_grid_engine_kills_an_orphan_at_its_time_limit(site, program):
    orphan(program, [gated("a")], job_time="8s")

    await_their_going()


@on("slurm", "sge")
def test_a_requeued_orphan_has_them_again(site, program):
    job = orphan(program, [f"{SHOW} >> seen; {gated('a')}"])
    requeue(site, job)
    await_starts(2)
    go()
    await_their_going()

    assert Path("seen").read_text() == SHOWN * 2


@on("slurm", "sge")
@pytest.mark.parametrize("pack", [None, 1], ids=["plain", "pack"])
def test_a_job_without_them_fails_and_says_why(site, pack):
    job = gridflow.submit(quick("a"), job_options=HOLD[site], job_pack=pack)
    until(lambda: records() and records()[0].array_id)
    Path(*glob.glob(".gridflow/drivers/*/work/*/variables.0")).unlink()
    say(*RELEASE[site], records()[0].array_id)
    message, _ = failure(job)

    assert "cannot read the caller's variables" in message and started() == []


@on("slurm", "sge")
def test_each_element_finds_its_statement_among_several_files(site):
    results = gridflow.run([f"echo {number} # {'x' * 6000}" for number in range(5)], verbatim=True)

    assert [result.stdout for result in results] == [f"{number}\n" for number in range(5)]


@on("sge")
def test_a_job_that_the_site_turns_into_an_array_runs_once(site, write):
    write("options", "-t 1-3\n")
    job = gridflow.submit(gated("a"), job_options="-@ options", ignore_errors=True)
    await_starts(1)
    until(lambda: len(started()) > 1 or say("qstat", "-g", "d").count(f" {job.id} ") == 1)

    assert started() == ["a"]
    go()
    job.result(120)


@on("local", "slurm", "sge")
@pytest.mark.parametrize("is_outer_local", [False, True])
def test_a_statements_own_statement_has_a_tmpdir_beside_its(site, is_outer_local):
    inner = "import gridflow; print(gridflow.run('echo $TMPDIR')[0].stdout)"
    (result,) = gridflow.run(f"echo $TMPDIR; {sys.executable} -c {quote(inner)}", to_cluster=not is_outer_local)

    outer, own = map(Path, result.stdout.split())
    assert own.name.startswith("gridflow.") and not own.is_relative_to(outer)
