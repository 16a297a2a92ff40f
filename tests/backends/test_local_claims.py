"""The local backend keeps the claim protocol, for its own statements and for those of another driver."""

import errno
import os
import signal

import psutil
import pytest

from gridflow.backends.local import backend
from gridflow.errors import Unanswered
from gridflow.model import State
from gridflow.model.resources import Resources
from gridflow.store.results import Results
from gridflow.store.submission import Submission
from tests.backends.helpers import Submitted, has_ended
from tests.programs import Program, await_starts, gated, go, quick, records, started, still_running
from tests.testbed import until

STUBBORN = f"trap 'exit 0' TERM; {gated('a')} & wait"


def own(*statements, walltime=None):
    return Submitted(statements, Resources(walltime=walltime), queue_manager="local", max_threads=1)


def orphan(text, walltime=None):
    """Its driver has died while it runs."""
    code = f"""
        from tests.backends.test_local_claims import await_starts, own
        job = own({text!r}, walltime={walltime})
        await_starts(1)
        print(json.dumps([[job.submission.home, job.job]]), flush=True)
        os._exit(0)
    """
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    ((home, token),) = Program(code, PYTHONPATH=root).finish()
    job = object.__new__(Submitted)
    job.submission = Submission(home, token, "local", "probe", Resources(walltime=walltime), 1, 1, has_workers=True)
    job.backend, job.job, job.elements = backend.LocalBackend(), token, [f"{token}.0"]
    return job


either = pytest.mark.parametrize("start", [own, orphan])


def shell_of_statement():
    await_starts(1)
    with open("starts") as starts:
        return psutil.Process(int(starts.read().split()[1]))


def cancel_from_elsewhere(job):
    Program(f"from gridflow.backends.local import LocalBackend; LocalBackend().cancel([{job!r}])").finish()


@either
@pytest.mark.parametrize(("last", "state", "status"), [("true", "completed", 0), ("kill -9 $$", "failed", 137)])
def test_an_ending_is_proof_and_agrees_with_the_claim(start, last, state, status):
    with start(f"{gated('a')}; {last}") as job:
        go()
        ending = job.ending()

    assert (ending.state, ending.is_proof, ending.usage.exit_status) == (state, True, status)
    assert job.submission.claim(0).exit.status == status


def test_a_withdrawn_statement_never_starts():
    with own(gated("a"), quick("b")) as job:
        assert job.submission.withdraw(1)
        go()
        ending = job.ending(1)

    assert (ending.state, ending.is_proof, started()) == ("cancelled", True, ["a"])


@either
def test_a_death_after_a_request_to_stop_is_a_cancellation(start):
    with start(gated("a")) as job:
        shell = shell_of_statement()
        job.submission.ask_to_stop(0)
        shell.kill()

        assert job.ending().state is State.CANCELLED
    go()


@either
@pytest.mark.parametrize("whole", [False, True])
def test_a_cancelled_statement_that_exits_0_is_no_success(start, whole):
    with start(STUBBORN) as job:
        await_starts(1)
        cancel_from_elsewhere(job.job if whole else job.elements[0])

        assert job.ending().state is State.CANCELLED and not still_running()
        assert job.submission.claim(0).exit.ended_for == "stop"


@either
def test_a_time_limit_is_left_in_the_claim(start):
    with start(STUBBORN, walltime=1) as job:
        ending = job.ending()

    assert (ending.state, ending.is_proof, job.submission.claim(0).exit.ended_for) == ("timeout", True, "time")


@either
def test_a_killed_worker_leaves_no_success(start):
    with start(gated("a")) as job:
        shell_of_statement().parent().send_signal(signal.SIGKILL)
        go()

        assert job.ending().state == "lost" and job.submission.claim(0).exit is None


def test_an_orphan_whose_worker_was_killed_is_stopped_and_run_again(program):
    code = f"show(gridflow.run({gated('a')!r}))"
    driver = program(code)
    first = shell_of_statement()
    worker = first.parent()
    driver.kill()
    worker.kill()
    until(lambda: has_ended(worker))
    heir = program(code)
    await_starts(2)
    assert has_ended(first)
    go()

    assert heir.outputs() == ["a"] and "the worker that ran it was killed" in heir.stderr


def test_what_a_killed_worker_had_not_started_goes_to_another():
    with own(quick("a"), gated("b"), quick("c")) as job:
        await_starts(2)
        psutil.Process(job.submission.claim(1).element).kill()

        assert [job.ending(position).state for position in range(3)] == ["completed", "lost", "completed"]
        assert (started(), still_running()) == (["a", "b", "c"], [])


def test_a_worker_whose_driver_has_gone_starts_nothing_more(program):
    driver = program(f"gridflow.run({[gated('a'), quick('b')]!r}, cluster_max_threads=1)")
    worker = shell_of_statement().parent()
    driver.kill()
    go()
    until(lambda: has_ended(worker))

    assert started() == ["a"] and [record.state for record in records()] == ["completed", "pending"]


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE])
def test_a_failed_read_of_an_orphans_claim_only_delays_the_result(number, monkeypatch):
    failures, read = [OSError(number, os.strerror(number))], Submission.claim

    def flaky(submission, position):
        if failures:
            raise failures.pop()
        return read(submission, position)

    with orphan(gated("a")) as job:
        monkeypatch.setattr(Submission, "claim", flaky)
        go()
        until(lambda: job.listed() and not failures)

        assert job.ending().state is State.COMPLETED


def test_the_driver_has_its_own_results_without_reading_the_disk(monkeypatch):
    def unreadable(*arguments):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(Results, "read", unreadable)
    with own("true", "exit 3") as job:
        assert (job.ending(0).state, job.ending(1).state) == ("completed", "failed")


@pytest.mark.parametrize(("owner", "name"), [(Submission, "taken_positions"), (backend, "processes_by_attempt")])
def test_a_failed_listing_is_no_answer_about_an_orphan(owner, name, monkeypatch):
    def failing(*arguments):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with orphan(gated("a")) as job:
        with monkeypatch.context() as patch, pytest.raises(Unanswered):
            patch.setattr(owner, name, failing)
            job.listed()
        go()

        assert job.ending().state is State.COMPLETED
