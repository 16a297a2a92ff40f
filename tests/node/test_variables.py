"""The caller's variables are private, and on the disk only while a job can need them."""

import errno
import os
import signal
from pathlib import Path

import pytest

from gridflow.node import job as job_files
from gridflow.node.shell import write_private
from tests.node.helpers import SECRET, SHOW, SHOWN, Written, holding_the_secret
from tests.programs import await_starts, gated, go, quick, started


@pytest.fixture(autouse=True)
def let_go(isolated):
    yield
    go()


def signalled(job, **options):
    process = job.start(**options)
    await_starts(1)
    os.killpg(process.pid, signal.SIGTERM)
    process.communicate()


def test_no_one_else_can_read_them_whatever_the_umask():
    before = os.umask(0)
    try:
        Written([SHOW] * 3)
    finally:
        os.umask(before)

    assert {path.stat().st_mode & 0o777 for path in holding_the_secret()} == {0o600}


def test_a_file_that_was_there_lends_neither_its_mode_nor_its_place(write):
    write("public", "").chmod(0o666)
    os.symlink("public", "private")
    write_private("private", SECRET)

    assert (Path("public").read_text(), os.lstat("private").st_mode) == ("", 0o100600)


def test_a_disk_without_modes_draws_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(
        job_files, "write_private", lambda path, text: (write_private(path, text), os.chmod(path, 0o755))
    )
    Written([SHOW])

    assert "ignores file modes" in caplog.text and "cluster_state_dir" in caplog.text


def test_a_traced_shell_does_not_show_them():
    _, stderr = Written(["true"]).run(SHELLOPTS="xtrace")

    assert "gf_claim" in stderr and SECRET not in stderr


@pytest.mark.parametrize("last", ["true", "exit 3", "kill -9 $$"])
def test_they_go_when_the_statement_ends(last):
    job = Written([f"{SHOW}; {last}"])
    job.run()

    assert job.stdout() == SHOWN and not holding_the_secret()


@pytest.mark.parametrize("has_links", [True, False])
def test_they_go_with_the_last_element_of_an_array(has_links, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links on this disk")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    job = Written([SHOW] * 4)
    job.submission.withdraw(1)
    for element in (2, 0, 1, 3):
        assert holding_the_secret()
        assert job.run(element) == (0, "")

    assert [job.stdout(position) for position in (0, 2, 3)] == [SHOWN] * 3 and not holding_the_secret()


def test_they_go_when_every_element_is_cancelled_before_it_starts():
    job = Written([SHOW] * 2)
    job.submission.withdraw(0)
    job.submission.ask_to_stop(1)

    assert not holding_the_secret()


def test_they_go_when_a_pack_is_done_though_a_spare_allocation_never_starts():
    job = Written([SHOW] * 5, allocations=2)

    assert job.run(1) == (0, "")
    assert [job.stdout(position) for position in range(5)] == [SHOWN] * 5 and not holding_the_secret()
    assert job.run(0) == (0, "")


@pytest.mark.parametrize("allocations", [None, 1])
def test_a_requeued_job_has_them_again(allocations):
    job = Written([f"{SHOW}; {gated('a')}"], allocations)
    signalled(job)
    go()

    assert job.run() == (0, "")
    assert (job.stdout(), started(), holding_the_secret()) == (f"{SHOWN}a\n", ["a", "a"], [])


def test_a_second_job_for_a_statement_leaves_them_to_the_first():
    job = Written([gated("a")])
    signalled(job)

    assert job.run(job="8") == (0, "") and holding_the_secret() and started() == ["a"]


def test_they_go_when_the_time_limit_ends_the_job():
    job = Written([gated("a")], walltime=1)
    signalled(job)

    assert not holding_the_secret()


@pytest.mark.parametrize(
    ("reasons", "stay"),
    [
        ([""], False),
        ([" DUE TO TIME LIMIT"], False),
        ([" DUE TO JOB REQUEUE", ""], False),
        ([" DUE TO JOB REQUEUE"], True),
        ([" DUE TO PREEMPTION"], True),
        ([" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"], True),
    ],
)
def test_slurms_last_notice_says_whether_they_stay(reasons, stay, write):
    notices = (f"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T10:00:00{why} ***\n" for why in reasons)
    with write("log", "".join(notices)).open("a") as log:
        signalled(Written([gated("a")]), stderr=log)

    assert bool(holding_the_secret()) == stay


def test_they_go_when_gridflow_has_asked_the_job_to_stop():
    job = Written([gated("a")])
    process = job.start()
    await_starts(1)
    job.submission.ask_to_stop(0)
    assert not holding_the_secret()
    os.killpg(process.pid, signal.SIGTERM)
    process.communicate()

    assert not holding_the_secret()


def test_a_job_that_is_asked_to_stop_before_it_starts_runs_nothing():
    job = Written([quick("a")])
    job.submission.ask_to_stop(0)
    job.run()

    assert (started(), holding_the_secret()) == ([], [])


@pytest.mark.parametrize(("allocations", "status"), [(None, 0), (1, 1)])
def test_a_job_that_is_started_again_after_its_end_runs_nothing(allocations, status):
    job = Written([quick("a")], allocations)

    assert [job.run()[0], job.run()[0]] == [0, status] and started() == ["a"]


@pytest.mark.parametrize("allocations", [None, 1])
def test_a_job_that_is_requeued_after_they_have_gone_says_so(allocations):
    job = Written([gated("a")], allocations)
    signalled(job)
    Path.unlink(*holding_the_secret())
    status, stderr = job.run()

    assert (status, started()) == (1, ["a"]) and "submit it again" in stderr


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")])
def test_no_statement_runs_without_them(damage):
    job = Written([quick("a")])
    damage(*holding_the_secret())
    status, stderr = job.run()

    assert (status, started(), job.submission.claim(0)) == (1, [], None) and "cannot read" in stderr
