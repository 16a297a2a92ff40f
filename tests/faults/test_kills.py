"""Jobs that the scheduler, an administrator or the kernel ends or moves."""

import sys
from pathlib import Path

import pytest

from tests.faults.cluster import (
    CANCEL,
    HOLD,
    PATIENCE,
    RELEASE,
    STATUS,
    await_running,
    failure,
    finish,
    kill_without_a_word,
    on,
    on_clusters,
    requeue,
    say,
    starts,
)
from tests.testbed import until

EXIT_0_ON_SIGNALS = "trap 'exit 0' TERM INT HUP USR1 USR2 XCPU"


@on_clusters
def test_a_cancelled_statement_that_exits_0_is_cancelled(site, start):
    # With -notify, Grid Engine sends a signal that can be trapped before the one that cannot.
    job = start(EXIT_0_ON_SIGNALS, job_options="-notify" if site.scheduler == "sge" else None)
    say(CANCEL[site.scheduler], job.id)
    message, result = failure(job)
    assert result.state == "cancelled"
    assert f"Job {job.id} failed with status: CANCELLED" in message


@on("local", "slurm", "sge", "sge-drmaa")
def test_a_statement_that_exits_0_at_its_time_limit_has_timed_out(site, start):
    job = start(EXIT_0_ON_SIGNALS, job_time="8m" if site == "slurm" else "5s")
    if site == "slurm":
        # Its shortest limit is a minute.
        say("scontrol", "update", f"JobId={job.id}", "EndTime=now+2")
    assert failure(job)[1].state == "timeout"


@on_clusters
def test_a_killed_wrapper(site, start):
    job = start()
    kill_without_a_word()
    message, result = failure(job)
    # Grid Engine records this just as it records qdel.
    assert result.state in (("failed",) if site.scheduler == "slurm" else ("failed", "cancelled"))
    assert any(word in message for word in ("signal 9", "KILL", "137"))


@on_clusters
def test_the_memory_limit(submit):
    # Each process stays under Grid Engine's limit on address space; together they do not.
    Path("hog.py").write_text("import time\nheld = b'x' * 60_000_000\ntime.sleep(120)")
    job = submit("for n in 1 2 3 4; do %(python)q -S hog.py & done; wait", python=sys.executable, job_memory="150M")
    assert failure(job)[1].state == "out_of_memory"


@on_clusters
def test_exit_137_alone_is_no_proof_of_memory(submit):
    result = failure(submit("exit 137", job_memory="1G"))[1]
    assert (result.state, result.exit_status) == ("failed", 137)


@on("sge", "sge-drmaa")
@pytest.mark.parametrize("status", [99, 100])
def test_exit_statuses_that_grid_engine_reads_as_orders(submit, status):
    result = failure(submit(f"echo $$ >> starts; exit {status}"))[1]
    assert (result.state, result.exit_status, len(starts())) == ("failed", status, 1)


@on_clusters
def test_cancelled_while_pending(site, submit):
    job = submit("touch ran", job_options=HOLD[site.scheduler], cluster_accounting_retries=2)
    say(CANCEL[site.scheduler], until(lambda: job.id))
    assert failure(job)[1].state == "cancelled"
    assert not Path("ran").exists()


@on("slurm", "sge")
def test_an_ordinary_reason_to_wait_is_shown_and_is_no_failure(site, shim, submit, caplog):
    caplog.set_level("INFO")
    status = shim(STATUS[site])
    job = submit("true", job_options=HOLD[site])
    until(lambda: job.id)
    status.await_calls(3)
    assert job.state == "pending"
    assert any(word in caplog.text.lower() for word in ("held", "hold", "hqw"))
    say(*RELEASE[site], job.id)
    assert job.result(PATIENCE).state == "completed"


@on_clusters
@pytest.mark.parametrize("first_ending", [EXIT_0_ON_SIGNALS, "true"], ids=["exit 0", "killed"])
def test_after_a_requeue_only_the_new_attempt_counts(site, start, first_ending):
    job = start(first_ending, "echo $$")
    requeue(site, job.id)
    until(lambda: job.done() or len(starts()) == 2, PATIENCE)
    assert not job.done()
    until(lambda: not Path(f"/proc/{starts()[0]}").exists())
    assert finish(job).stdout == f"{starts()[1]}\n"


@on("slurm")
@pytest.mark.parametrize("has_been_seen", [False, True])
def test_cancel_takes_a_requeued_job_out_of_the_queue(site, shim, start, has_been_seen):
    status = shim(STATUS[site])
    job = start()
    say("scontrol", "requeue", job.id)
    until(lambda: "JobState=PENDING" in say("scontrol", "show", "job", job.id))
    if has_been_seen:
        status.await_calls(3)

    assert job.cancel()
    until(lambda: "JobState=CANCELLED" in say("scontrol", "show", "job", job.id))
    assert len(starts()) == 1


@on("slurm", "sge", "sge-drmaa")
def test_a_suspended_job_is_alive(site, shim, start):
    status = shim(STATUS[site.scheduler])
    job = start(cluster_accounting_retries=1)
    await_running(site, job.id)
    suspend, resume = {"slurm": ("scontrol suspend", "scontrol resume"), "sge": ("qmod -sj", "qmod -usj")}[
        site.scheduler
    ]
    say(*suspend.split(), job.id)
    if "drmaa" not in site:
        status.await_calls(3)
    say(*resume.split(), job.id)
    assert finish(job).state == "completed"
