"""How many attempts there are and what they find, also when the driver is killed."""

import signal
import time
from pathlib import Path

import pytest

import gridflow
from gridflow.store.history import History
from tests.continuation.helpers import AT_ONCE, ended, legs, outcome, saver, states
from tests.programs import await_ids, folder, go, on, records
from tests.testbed import until


def test_retries_come_after_the_continuations_and_ask_for_more_time(monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_RETRY_MAX_TIME", "601s")
    result = outcome(saver(9), job_continuations=1, job_retries=1, **AT_ONCE)
    assert states(result) == ["timeout"] * 3
    assert [attempt.resources.walltime for attempt in result.attempts] == [600, 600, 601]


def test_a_failure_takes_a_retry_and_no_continuation():
    statement = f"[ -e failed ] || {{ touch failed; exit 3; }}; {saver(1)}"
    assert states(outcome(statement, job_continuations=5, **AT_ONCE)) == ["failed"]
    Path("failed").unlink()
    result = outcome(statement, job_continuations=1, job_retries=1, **AT_ONCE)
    assert states(result) == ["failed", "timeout", "completed"]


def test_a_time_limit_without_a_warning_is_continued():
    result = outcome("exec sleep 600", job_time="1s", job_continuations=1)
    assert [(one.state, one.resources.walltime) for one in result.attempts] == [("timeout", 1)] * 2


def test_history_learns_the_time_of_all_attempts():
    outcome(saver(1), job_name="train", job_continuations=1, **AT_ONCE)
    assert until(lambda: History(folder(), "reader").summary("train").max_wall) > 600


def pipeline(statement, continuations):
    return f"""
        try:
            [result] = gridflow.run({statement!r}, verbatim=True, job_continuations={continuations}, **{AT_ONCE})
        except gridflow.JobError as error:
            [result] = error.results
        print(json.dumps([[attempt.state for attempt in result.attempts]]))
    """


def kill_during_second_attempt(program, code):
    first = program(code, HOLD_AT="1")
    until(Path("held").exists)
    await_ids(2)
    first.kill()


@on("local", "slurm")
@pytest.mark.parametrize("is_watched", [True, False], ids=["during", "between"])
@pytest.mark.parametrize(("needed", "last"), [(2, "completed"), (9, "timeout")])
def test_a_new_driver_goes_on_and_keeps_the_count(site, program, is_watched, needed, last):
    code = pipeline(f"{saver(needed)} > out", 2)
    kill_during_second_attempt(program, code)
    if not is_watched:
        go()
        until(lambda: [record.state for record in records()] == ["timeout", "timeout"])
    second = program(code, HOLD_AT="1")
    second.await_words("adopted")
    go()

    assert second.finish() == [("timeout", "timeout", last)]
    assert legs() == [0, 1, 2]


def with_visible_checkpoint():
    """gridflow sees that it reads and writes `state`. Only the first two attempts change that file."""
    Path("data").write_text("1")
    return f"cat data; [ ! -e state ] || cat state; {saver(2, 'state')} -o state"


def test_a_seal_stops_other_readers_until_the_statement_has_completed(program):
    code = pipeline(with_visible_checkpoint(), 2)
    kill_during_second_attempt(program, code)
    go()
    until(lambda: [record.state for record in records()] == ["timeout", "timeout"])
    reader = "gridflow.run('cat state')"
    refused = program(reader, script="reader.py")
    refused.finish(status=1)
    assert "half-written" in refused.stderr

    assert program(code, HOLD_AT="1").finish() == [("timeout", "timeout", "completed")]
    program(reader, script="reader.py").finish()
    assert Path("state").read_text() == "xx"


def test_a_checkpoint_of_other_inputs_is_not_taken_up(program):
    code = pipeline(with_visible_checkpoint(), 2)
    kill_during_second_attempt(program, code)
    go()
    until(lambda: [record.state for record in records()] == ["timeout", "timeout"])
    Path("data").write_text("2")
    assert program(code, HOLD_AT="1").finish() == [()]
    assert legs() == [0, 1]


@on("local", "slurm")
def test_a_function_that_returns_on_the_warning_is_continued(site):
    def count():
        done = len(legs_so_far := Path("calls").read_text() if Path("calls").exists() else "")
        Path("calls").write_text(f"{legs_so_far}x")
        warned = []
        if done < 2:
            signal.signal(signal.SIGUSR1, lambda *_: warned.append(True))
            while not warned:
                time.sleep(0.05)
        return done

    with gridflow.JobPoolExecutor(job_continuations=2, **AT_ONCE) as pool:
        job = pool.submit(count)
    assert (job.result(), states(job.outcome)) == (2, ["timeout", "timeout", "completed"])

    Path("calls").unlink()
    with gridflow.JobPoolExecutor(**AT_ONCE) as pool, pytest.raises(gridflow.JobError, match="warned"):
        pool.submit(count).result()


@on("slurm")
def test_a_detached_job_is_continued_after_its_program_has_gone(site, program):
    submit = f"gridflow.submit({saver(2)!r}, job_name='long', job_continuations=2, **{AT_ONCE}).detach()"
    program(submit, HOLD_AT="0").finish()
    go()
    until(lambda: legs() == [0, 1, 2])
    assert states(ended(gridflow.attach("long"))) == ["timeout", "timeout", "completed"]
