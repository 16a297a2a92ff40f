"""A controller or an accounting service that does not answer."""

import logging
import os
import signal

import pytest

import gridflow
from tests import testbed
from tests.faults.cluster import ACCOUNT, STATUS, failure, finish, kill_without_a_word, on_clusters, on_commands, say
from tests.programs import on, suspend
from tests.testbed import until

DOWN = {
    "slurm": "slurm_load_jobs error: Unable to contact slurm controller (connect failure)",
    "sge": "error: commlib error: got select error (Connection refused)",
}
NO_ACCOUNTING = "echo 'Slurm accounting storage is disabled' >&2; exit 1"
NO_RECORD = {"slurm": "exit 0", "sge": "echo 'error: job id 1 not found' >&2; exit 1"}
HASTY = {"cluster_accounting_retries": 2, "cluster_accounting_interval": 0.2, "cluster_latency_wait": 0.5}


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.fixture
def forgetful_queue(site, shim):
    """Slurm lists a job for minutes after its end. Here, as in Grid Engine, it is gone at once."""
    if site == "slurm":
        shim("squeue", 'real "$@" | grep -E "PENDING|RUNNING"; true')


@on_commands
@pytest.mark.parametrize(
    "fault",
    ["echo '{}' >&2; exit 1", "echo '{}' >&2", "echo '{}'", "sleep 300"],
    ids=["fails", "exit 0", "stdout", "hangs"],
)
def test_jobs_stay_alive_and_return_while_status_is_down(site, shim, start, fault, caplog):
    status = shim(STATUS[site], f'[[ $* == *-help* ]] && real "$@" && exit; {fault.format(DOWN[site])}')
    timeout = "3s" if "sleep" in fault else "60s"
    job = start(cluster_command_timeout=timeout, cluster_poll_interval=0.3, cluster_preflight=False, **HASTY)
    status.await_calls(3)
    assert not job.done()
    assert finish(job).state == "completed"
    assert len([message for message in warnings(caplog) if STATUS[site] in message]) == 1


@on_commands
def test_a_death_during_an_outage_is_seen_after_it(site, shim, start):
    status = shim(STATUS[site], f"echo '{DOWN[site]}' >&2; exit 1")
    status.heal()
    job = start()
    status.fail_again()
    status.await_calls(1)
    kill_without_a_word()
    status.await_calls(1)
    status.heal()
    assert failure(job)[1].state in ("failed", "cancelled")


@pytest.mark.alone
@on_clusters
def test_a_job_returns_while_the_real_controller_is_frozen(site, start, caplog):
    pid_file = {"slurm": "slurm/slurmctld.pid", "sge": "sge/qmaster/qmaster.pid"}[site.scheduler]
    controller = int((testbed.FOLDER / pid_file).read_text())
    job = start(cluster_command_timeout="3s", **HASTY)
    try:
        suspend(controller)
        until(lambda: job.done() or warnings(caplog))
        assert finish(job).state == "completed"
    finally:
        os.kill(controller, signal.SIGCONT)
    assert [result.stdout for result in gridflow.run("echo back")] == ["back\n"]


@on_clusters
def test_success_and_failure_need_no_accounting(site, shim):
    shim(ACCOUNT[site.scheduler], NO_ACCOUNTING)
    results = gridflow.run(["true", "exit 3"], ignore_errors=True)
    assert [(result.state, result.exit_status) for result in results] == [("completed", 0), ("failed", 3)]


@on_commands
def test_late_accounting_is_waited_for_and_holds_no_other_job_up(site, shim, start, forgetful_queue):
    accounting = shim(ACCOUNT[site], NO_RECORD[site])
    job = start(cluster_accounting_retries=1000)
    kill_without_a_word()
    accounting.await_calls(3)
    assert [result.stdout for result in gridflow.run("echo other")] == ["other\n"]
    assert not job.done()
    accounting.heal()
    assert failure(job)[1].state in ("failed", "cancelled")


@on_commands
def test_an_old_job_with_the_same_id_explains_nothing(site, shim, start, forgetful_queue):
    aged = {
        "slurm": "s/[0-9]{4}(-[0-9-]+T)/2001\\1/g; s/\\b1[0-9]{9}\\b/1000000000/g; s/FAILED|CANCELLED[^|]*/TIMEOUT/",
        "sge": "/_time /s/ 2[0-9]{3}$/ 2001/",
    }
    shim(ACCOUNT[site], f"real \"$@\" | sed -E '{aged[site]}'")
    job = start(cluster_accounting_retries=3)
    kill_without_a_word()
    assert failure(job)[1].state == "lost"


@pytest.mark.parametrize(
    ("site", "fault", "words"),
    [
        ("slurm", NO_ACCOUNTING, "sacct query failed"),
        ("slurm", NO_RECORD["slurm"], "did not reach a terminal state after sacct retries"),
        ("sge", NO_RECORD["sge"], "qacct"),
    ],
    ids=["sacct fails", "sacct is empty", "qacct is empty"],
    indirect=["site"],
)
def test_a_job_that_vanished_is_lost(site, shim, start, forgetful_queue, fault, words):
    accounting = shim(ACCOUNT[site], fault)
    job = start(**HASTY)
    kill_without_a_word()
    message, result = failure(job)
    assert (result.state, result.exit_status) == ("lost", None)
    assert words in message
    assert len(accounting.calls) == 2


@on("slurm")
def test_the_jobs_own_log_is_read_without_waiting_for_accounting(shim, start, forgetful_queue):
    shim("sacct", NO_ACCOUNTING)
    job = start(cluster_accounting_retries=1000)
    say("scancel", job.id)
    assert failure(job)[1].state == "cancelled"


@on("slurm")
def test_the_schedulers_word_alone_is_no_success(shim, start):
    for command in ("squeue", "sacct"):
        shim(command, "real \"$@\" | sed -E 's/FAILED|CANCELLED[^|]*/COMPLETED/; s/0:9/0:0/'")
    job = start(**HASTY)
    kill_without_a_word()
    assert failure(job)[1].state in ("lost", "failed")


@on("sge", "sge-drmaa")
@pytest.mark.parametrize("fault", [f"echo '{DOWN['sge']}' >&2; exit 1", "sleep 300"], ids=["fails", "hangs"])
def test_a_question_about_the_site_waits_out_an_outage(site, shim, fault, caplog):
    shim("qconf", f'[[ -e $0.failed ]] || {{ touch "$0.failed"; {fault}; }}; real "$@"')
    timeout = "5s" if "sleep" in fault else "60s"
    (result,) = gridflow.run("echo $NSLOTS", job_threads=2, cluster_command_timeout=timeout, cluster_poll_interval=0.3)
    assert result.stdout == "2\n" and any("to answer qconf" in message for message in warnings(caplog))


@on("sge")
@pytest.mark.parametrize(
    ("words", "options"),
    [("denied: no admin host", {}), (DOWN["sge"], {"cluster_outage_wait": 1})],
    ids=["denied", "down"],
)
def test_a_question_about_the_site_that_gets_no_answer_stops_the_call(site, shim, words, options):
    shim("qconf", f"echo '{words}' >&2; exit 1")
    with pytest.raises(gridflow.ConfigError, match=f"set cluster_parallel_environment.*{words[:12]}"):
        gridflow.run("true", job_threads=2, cluster_poll_interval=0.3, **options)
