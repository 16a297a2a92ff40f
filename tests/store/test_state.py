"""The state folder: private, versioned, shared, and kept small."""

import os
import shutil
import stat
import time
from pathlib import Path

import pytest

import gridflow
from gridflow.model.claim import parse_claim
from gridflow.store.history import History
from gridflow.store.prune import prune
from tests.programs import await_ids, await_starts, command, folder, gated, go, records, started
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


DAY = 86400


def age_everything(days):
    then = time.time() - days * DAY
    for path in Path(".gridflow").rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


def test_the_folder_is_private_and_versioned():
    gridflow.run("true")

    assert stat.S_IMODE(os.stat(".gridflow").st_mode) == 0o700 and Path(".gridflow/FORMAT").read_text() == "1\n"


def test_a_later_format_is_refused_and_left_alone():
    os.mkdir(".gridflow")
    Path(".gridflow/FORMAT").write_text("99\n")

    with pytest.raises(gridflow.ConfigError, match=r"format '99'.*upgrade gridflow"):
        gridflow.run("touch ran")
    assert "upgrade gridflow" in command("jobs", status=2).stderr
    assert os.listdir(".gridflow") == ["FORMAT"] and not Path("ran").exists()


def test_a_journal_that_is_cut_anywhere_still_reads(program):
    program("gridflow.run(['echo é', 'exit 1'], ignore_errors=True)").finish()
    (journal,) = Path(".gridflow/drivers").glob("*/journal.jsonl")
    whole, seen = journal.read_bytes(), set()
    for length in range(0, len(whole) + 1, 7):
        journal.write_bytes(whole[:length] + b"\0" * (length % 3))
        seen.add(tuple(record.state for record in records()))

    assert {(), ("pending", "pending"), ("completed", "failed")} <= seen
    assert all(states[1:] != ("completed",) for states in seen)


def test_a_claim_that_is_cut_anywhere_proves_nothing():
    claim = "7 0\nrun host=n1 start=1,5\nexit status=0 conclusive=0 signal=TERM for= end=3,5 user=1 system=1 rss=2\n"

    assert all(parse_claim(claim[:length]).exit is None for length in range(len(claim)))
    assert parse_claim(claim).usage.wall_t == 2 and not parse_claim(claim).exit.is_conclusive


def test_a_job_is_adopted_after_a_torn_write(program):
    code = f"show(gridflow.run({gated('a')!r}))"
    first = program(code)
    await_starts(1)
    await_ids(1)
    first.kill()
    (journal,) = Path(".gridflow/drivers").glob("*/journal.jsonl")
    journal.write_bytes(journal.read_bytes()[:-20])
    second = program(code)
    second.await_words("adopted")
    go()

    assert second.outputs() == ["a"] and started() == ["a"]


def test_forty_processes_share_a_folder(program):
    driver = program("""
        import multiprocessing
        from gridflow import run
        def work(number):
            barrier.wait()
            return run([f"echo {number}.{part}" for part in range(3)])
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(40)
        with context.Pool(40) as pool:
            show(sum(pool.map(work, range(40), chunksize=1), []))
    """)

    assert driver.outputs() == [f"{number}.{part}" for number in range(40) for part in range(3)]
    assert [record.state for record in records()] == ["completed"] * 120 and driver.stderr == ""


def test_old_finished_jobs_are_pruned_and_an_orphan_is_kept(program):
    program("gridflow.run('echo old')").finish()
    dying = program(f"gridflow.run({gated('orphan')!r})")
    await_starts(1)
    await_ids(2)
    dying.kill()

    age_everything(days=13)
    prune(folder())
    assert len(records()) == 2
    age_everything(days=15)
    program("gridflow.run('echo new')").finish()
    until(lambda: sorted(record.statement[:9] for record in records()) == ["echo new", "echo orph"])


def test_a_stored_folder_of_format_1_opens_whole():
    shutil.copytree(Path(__file__).parent / "format_1", ".gridflow")

    assert [(r.job_id, r.attempt, r.state, r.usage.exit_status, r.resources.memory) for r in records()] == [
        ("224_0", 1, "completed", 0, 1024),
        ("224_1", 1, "failed", 3, 1024),
        ("226", 2, "completed", 0, 1024),
    ]
    assert command("logs", "224_0").stdout == "one\n"
    assert History(folder(), "reader").summary("align").max_rss == 3133440


def test_a_driver_that_is_just_starting_is_not_pruned():
    folder().create()
    os.mkdir(home := folder().home("starting"))
    prune(folder())

    assert os.path.isdir(home)
