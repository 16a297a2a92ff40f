"""`job_after`, and what a `Job` tells while it waits and runs."""

import asyncio
from pathlib import Path

import pytest

import gridflow
from tests.programs import await_starts, gated, go, on, quick, started
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

FAILS_ONCE = "echo flaky $$ >> starts; [ -e tried ] || { touch tried; exit 1; }"


@on("local", "slurm", "sge-drmaa")
def test_a_job_starts_once_all_before_it_have_completed_with_their_retries(site):
    slow, flaky = gridflow.submit(gated("slow"), job_name="slow"), gridflow.submit(FAILS_ONCE, job_retries=1)
    last = gridflow.submit(quick("last"), job_after=[slow, flaky])
    assert len(flaky.result().attempts) == 2
    await_starts(3)
    assert (last.state, last.id, last.outcome, last.stdout_path) == ("pending", None, None, None)
    assert until(lambda: slow.id) in last.reason and "slow" in last.reason
    go()
    assert last.result().stdout == "last\n" and last.reason == ""
    assert last.result().submission_time >= slow.result().end_time
    assert started() == ["flaky", "flaky", "last", "slow"]


@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_failure_cancels_all_that_come_after_it_and_is_named(is_ignored):
    other = gridflow.submit(gated("other"))
    broken = gridflow.submit("exit 3", job_name="align", ignore_errors=is_ignored)
    second = gridflow.submit(quick("second"), job_after=[other, broken], job_name="count")
    third = gridflow.submit(quick("third"), job_after=second)
    with pytest.raises(gridflow.JobError, match=r"after the job count, which ended as cancelled"):
        third.result()
    assert second.outcome.state == "cancelled" and not second.outcome.attempts
    assert second.outcome.cause == f"it was to come after job {broken.id} (align), which ended as failed"
    assert broken.outcome.exit_status == 3
    go()
    assert other.result() and started() == ["other"]


def test_a_cancelled_job_cancels_those_after_it_and_not_those_before():
    first = gridflow.submit(gated("first"))
    second = gridflow.submit(quick("second"), job_after=first)
    third = gridflow.submit(quick("third"), job_after=second, ignore_errors=True)
    assert second.cancel() and third.result().state == "cancelled"
    go()
    assert first.result() and second.outcome.state == "cancelled" and started() == ["first"]


def test_a_list_waits_as_one_and_a_job_of_another_folder_serves():
    Path("other").mkdir()
    first = gridflow.submit("sleep 0.2; echo 7 > n", work_dir="other")
    assert [one.stdout for one in gridflow.run(["cat other/n"] * 3, job_after=(job for job in [first]))] == ["7\n"] * 3


def test_an_executor_waits_too():
    with pytest.raises(gridflow.JobError, match="which ended as failed"):
        gridflow.get_executor({"job_after": gridflow.submit("false")}).run([quick("never")])
    assert not started()


def test_a_chain_longer_than_pythons_stack_is_cancelled_to_its_end():
    job = first = gridflow.submit(gated("first"))
    for _ in range(1500):
        job = gridflow.submit("true", job_after=job)
    first.cancel()
    assert job.exception() and job.state == "cancelled"


@pytest.mark.parametrize("value", ["gf-0123456789", [123], 5])
def test_only_jobs_can_be_waited_for(value):
    with pytest.raises(gridflow.ConfigError, match="job_after takes Jobs"):
        gridflow.submit(quick("never"), job_after=value)


@pytest.mark.parametrize("name", ["job_after", "job_tasks", "job_nodes", "job_warn_before", "job_continuations"])
def test_a_local_with_a_new_options_name_is_data(name, caplog):
    run = f"def step():\n {name} = 'lunch'\n return gridflow.run(statement)[0].stdout\nprinted = step()"
    exec(run, used := {"gridflow": gridflow, "statement": f"echo %({name})s"})
    assert used["printed"] == "lunch\n" and not caplog.text
    exec(run, unused := {"gridflow": gridflow, "statement": "echo hi"})
    assert unused["printed"] == "hi\n" and f"the local variable {name} is not read" in caplog.text


@on("local", "slurm")
def test_the_logs_can_be_read_while_it_runs(site):
    job = gridflow.submit(f"echo so far; echo oh >&2; {gated('a')}")
    await_starts(1)
    until(lambda: job.stdout_path)
    assert (Path(job.stdout_path).read_text(), Path(job.stderr_path).read_text()) == ("so far\n", "oh\n")
    go()
    assert job.result().stdout_path == job.stdout_path


@on("slurm")
def test_the_reason_is_the_schedulers(site):
    job = gridflow.submit("true", job_options="--begin=now+1hour")
    until(lambda: job.reason == "BeginTime")
    assert job.cancel() and job.outcome.state == "cancelled"


def test_a_job_can_be_awaited_and_a_timeout_cancels_it():
    async def main():
        results = await asyncio.gather(gridflow.submit("echo a"), gridflow.submit("echo b"))
        with pytest.raises(gridflow.JobError):
            await gridflow.submit("false")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(endless, 0.01)
        return [result.stdout for result in results]

    endless = gridflow.submit(gated("endless"))
    assert asyncio.run(main()) == ["a\n", "b\n"]
    assert endless.outcome.state == "cancelled"


CHAIN = f"""
    first = gridflow.submit("cat source > copy; {quick("first")}")
    show([gridflow.submit("{gated("second")}", job_after=first).result()])
"""


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_orphan_is_adopted_only_if_the_job_before_it_was(program, is_edited):
    Path("source").write_text("old")
    killed = program(CHAIN)
    await_starts(2)
    killed.kill()
    if is_edited:
        Path("source").write_text("newer")
    again = program(CHAIN)
    again.await_words("a job that it came after has run again" if is_edited else "adopted")
    go()
    assert again.outputs() == ["second"]
    assert started() == sorted(["first", "second"] * (1 + is_edited))
