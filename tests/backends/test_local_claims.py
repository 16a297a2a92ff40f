"""The local backend keeps the claim protocol, for its own statements and for those of another driver."""

import errno
import os
import signal
import threading

import psutil
import pytest

from gridflow.backends.local import backend, statement
from gridflow.errors import Unanswered
from gridflow.model import State
from gridflow.model.resources import Resources
from gridflow.store.submission import Submission
from tests.backends.helpers import Submitted
from tests.programs import Program, await_starts, gated, go, quick, started, still_running
from tests.testbed import until

STUBBORN = f"trap 'exit 0' TERM; {gated('a')} & wait"


@pytest.fixture(autouse=True, params=["gnu", "bash"])
def recorder(request, monkeypatch):
    monkeypatch.setattr(statement, "_has_gnu_time", lambda: request.param == "gnu")


def own(*statements, walltime=None):
    return Submitted(statements, Resources(walltime=walltime), queue_manager="local", max_threads=1)


def orphan(text, walltime=None):
    """Its driver has died while it runs."""
    code = f"""
        from gridflow.backends.local import statement
        from tests.backends.test_local_claims import await_starts, own
        statement._has_gnu_time = lambda: {statement._has_gnu_time()}
        job = own({text!r})
        await_starts(1)
        print(json.dumps([[job.submission.home, job.job]]), flush=True)
        os._exit(0)
    """
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    ((home, token),) = Program(code, PYTHONPATH=root).finish()
    job = object.__new__(Submitted)
    job.submission = Submission(home, token, "local", "probe", Resources(walltime=walltime), 1, 1)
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


@pytest.mark.parametrize(("start", "state"), [(own, "failed"), (orphan, "lost")])
def test_a_killed_recorder_leaves_no_success(start, state):
    with start(gated("a")) as job:
        shell_of_statement().parent().send_signal(signal.SIGKILL)
        go()

        assert job.ending().state == state and job.submission.claim(0).usage.exit_status != 0


@either
@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE])
def test_a_failed_read_of_the_claim_only_delays_the_result(start, number, monkeypatch):
    failures, read = [OSError(number, os.strerror(number))], Submission.claim

    def flaky(submission, position):
        if failures:
            raise failures.pop()
        return read(submission, position)

    with start(gated("a")) as job:
        monkeypatch.setattr(Submission, "claim", flaky)
        go()
        until(lambda: job.listed() and not failures)

        assert job.ending().state is State.COMPLETED


def test_a_read_that_fails_or_stalls_holds_up_no_other_statement(monkeypatch):
    read, may_go_on, is_stalled = Submission.claim, threading.Event(), threading.Event()

    def stalling(submission, position):
        if submission.name == "slow" and not may_go_on.is_set():
            is_stalled.set()
            may_go_on.wait()
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return read(submission, position)

    monkeypatch.setattr(Submission, "claim", stalling)
    with Submitted(["exit 3"], name="slow", queue_manager="local", max_threads=2) as slow:
        until(is_stalled.is_set)
        with Submitted(["true"], queue_manager="local", max_threads=2) as other:
            assert other.ending().state is State.COMPLETED and slow.listed().state is State.RUNNING
        may_go_on.set()

        assert (slow.ending().state, slow.ending().usage.exit_status) == ("failed", 3)


def test_a_claim_that_stays_unreadable_is_no_success_and_no_hang(monkeypatch):
    def unreadable(submission, position):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(Submission, "claim", unreadable)
    monkeypatch.setattr(statement, "_READ_PAUSES", (0, 0))
    with own("true", "exit 3") as job:
        assert (job.ending(0).state, job.ending(1).state) == ("lost", "failed")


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
