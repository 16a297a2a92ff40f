"""Replies that are noisy or lost, and refusals."""

import re
from pathlib import Path

import pytest

import gridflow
from tests.faults.cluster import (
    CANCEL,
    PATIENCE,
    SUBMIT,
    failure,
    finish,
    is_queued,
    on_clusters,
    on_commands,
    say,
    starts,
)
from tests.programs import on
from tests.testbed import until

OWN_ID = "echo ${SLURM_JOB_ID:-$JOB_ID}"
NO_ANSWER = {
    "slurm": "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
    "sge": "error: failed receiving gdi request response for mid=1 (got syncron message receive timeout error).",
}
QUEUE_FULL = {
    "slurm": "sbatch: error: QOSMaxSubmitJobPerUserLimit",
    "sge": "Unable to run job: job rejected: Only 2 jobs are allowed per user (current job count: 2)",
}


@on_commands
@pytest.mark.parametrize(
    "noise",
    [
        'echo "Maintenance on 24 May, 0800 to 1700"; real "$@"; echo "Budget left: 1500"',
        'echo "warning: quota 97 percent full" >&2; real "$@"',
    ],
    ids=["banner", "warning"],
)
def test_noise_around_the_id(site, shim, noise):
    shim(SUBMIT[site], noise)
    (result,) = gridflow.run(OWN_ID)
    assert result.job_id == result.stdout.strip()


@on("slurm")
def test_later_commands_go_to_the_cluster_that_the_reply_names(shim, start):
    shim("sbatch", 'echo "$(real "$@");testbed"')
    squeue, scancel = shim("squeue"), shim("scancel")
    job = start()
    squeue.await_calls(1)
    job.cancel()
    until(lambda: scancel.calls)
    assert job.id.isdigit()
    assert all(re.search(r"(-M ?|--clusters=)testbed", call) for call in squeue.calls + scancel.calls)


@on_commands
@pytest.mark.parametrize("loss", ["error", "hang", "garbled"])
def test_a_job_whose_reply_was_lost_is_found_and_runs_once(site, shim, start, loss):
    ending = {"error": f"echo '{NO_ANSWER[site]}' >&2; exit 1", "hang": "sleep 300", "garbled": "echo accepted"}[loss]
    command = shim(SUBMIT[site], f'real "$@" > /dev/null; {ending}')
    result = finish(start(after=OWN_ID, cluster_command_timeout="5s"))
    assert result.job_id == result.stdout.strip()
    assert len(command.calls) == len(starts()) == 1


@on_commands
def test_a_job_that_ended_before_it_was_looked_for_does_not_run_again(site, shim, tmp_path):
    ran = f"until [ -e {tmp_path}/starts ]; do sleep 0.1; done; sleep 3"
    shim(SUBMIT[site], f"real \"$@\" > /dev/null; {ran}; echo '{NO_ANSWER[site]}' >&2; exit 1")
    assert [result.state for result in gridflow.run("echo $$ >> starts")] == ["completed"]
    assert len(starts()) == 1


@on_commands
def test_a_submission_that_never_arrived_is_made_again(site, shim):
    command = shim(SUBMIT[site], f"((CALL > 1)) || {{ echo '{NO_ANSWER[site]}' >&2; exit 1; }}; real \"$@\"")
    gridflow.run("echo $$ >> starts")
    assert (len(command.calls), len(starts())) == (2, 1)


@on_commands
def test_a_full_queue_is_waited_out(site, shim, submit):
    command = shim(SUBMIT[site], f"echo '{QUEUE_FULL[site]}' >&2; exit 1")
    job = submit("echo $$ >> starts")
    command.await_calls(2)
    assert (job.state, job.id) == ("pending", None)
    command.heal()
    assert job.result(PATIENCE).state == "completed"
    assert len(starts()) == 1


@on("slurm")
def test_a_full_account_holds_back_no_other(site, shim, submit):
    command = shim("sbatch", f"[[ $* == *lab01* ]] || {{ real \"$@\"; exit; }}; echo '{QUEUE_FULL[site]}' >&2; exit 1")
    held = [submit("true", job_account="lab01", job_threads=1 + n % 2) for n in range(30)]
    command.await_calls(2)
    assert submit("true").result(PATIENCE).state == "completed"
    assert not any(job.id for job in held)


@pytest.fixture
def limit_of_one_job(site):
    """The options that put a job under a real limit of one job in the queue."""
    if site.scheduler == "slurm":
        say("sacctmgr", "-i", "modify", "account", "lab01", "set", "MaxSubmitJobs=1")
        until(lambda: "MaxSubmitJobs=1(" in say("scontrol", "show", "assoc_mgr", "accounts=lab01", "flags=assoc"))
        yield {"job_account": "lab01"}
        say("sacctmgr", "-i", "modify", "account", "lab01", "set", "MaxSubmitJobs=-1")
        return
    before = say("qconf", "-sconf").partition("\n")[2]

    def configure(text):
        Path("global").write_text(text)
        say("qconf", "-Mconf", "global")

    configure(re.sub(r"(?m)^max_u_jobs .*", "max_u_jobs 1", before))
    yield {}
    configure(before)


@pytest.mark.alone
@on_clusters
def test_the_schedulers_own_limit_is_waited_out(limit_of_one_job, start, submit, caplog):
    caplog.set_level("INFO")
    first = start(**limit_of_one_job)
    second = submit("true", **limit_of_one_job)
    until(lambda: second.done() or re.search(r"MaxSubmitJob|jobs are allowed", caplog.text))
    assert (second.state, second.id) == ("pending", None)
    assert finish(first).state == second.result(PATIENCE).state == "completed"


@on_clusters
def test_a_refusal_that_cannot_heal_fails_in_the_schedulers_words(site, shim, submit):
    command = shim(SUBMIT[site.scheduler])
    message, result = failure(submit("touch ran", job_queue="nosuch", cluster_preflight=False))
    assert re.search(r"job submission failed: .*(invalid partition|unknown queue)", message, re.I)
    assert result.job_id is None
    assert len(command.calls) <= 1


@on_commands
def test_one_refusal_among_three_leaves_the_others_watched(site, shim):
    shim(SUBMIT[site], "((CALL != 2)) || { echo 'rejected by the site' >&2; exit 1; }; real \"$@\"")
    with pytest.raises(gridflow.JobError, match="rejected by the site") as caught:
        gridflow.run([f"sleep 1; echo {number} >> starts" for number in range(3)], cluster_max_array_size=1)
    assert [result.state for result in caught.value.results] == ["completed", "failed", "completed"]
    assert sorted(starts()) == [0, 2]


@on("slurm")
def test_slurms_message_for_a_refusal(site):
    with pytest.raises(RuntimeError, match=r"Slurm job submission failed.*Invalid account"):
        gridflow.run("true", job_account="nosuch")


@on("slurm")
def test_slurms_message_for_a_reply_without_an_id(shim, submit):
    shim("sbatch", "echo Thank you")
    assert re.search(r"Could not parse job ID.*Thank you", failure(submit("true"))[0])


@on("slurm", "slurm-drmaa")
def test_a_time_above_the_partitions_limit_fails_and_leaves_no_job(site, submit):
    message, result = failure(submit("touch ran", job_queue="short", job_time="1h", cluster_preflight=False))
    # Slurm's first reason is PartitionConfig, and a later pass makes it more exact.
    assert re.search("PartitionTimeLimit|partition short has MaxTime=00:10:00", message)
    until(lambda: not is_queued(site, result.job_id))


@on("sge", "sge-drmaa")
def test_the_error_state_fails_and_leaves_no_job(site, submit):
    message, result = failure(submit("touch ran", job_options="-S /no/such/bash"))
    # A DRMAA job never enters Eqw: Grid Engine drops it, and accounting's reason lacks the path.
    assert ("/no/such/bash" if site == "sge" else "searching requested shell") in message
    until(lambda: not is_queued(site, result.job_id))


@on_commands
def test_a_cancel_that_is_not_answered_is_sent_again(site, shim, start):
    command = shim(CANCEL[site], f"((CALL > 1)) || {{ echo '{NO_ANSWER[site]}' >&2; exit 1; }}; real \"$@\"")
    job = start()
    job.cancel()
    until(lambda: not is_queued(site, job.id))
    assert len(command.calls) > 1
