"""HTCondor's submit descriptions, and replies that were captured from version 23.9.6."""

import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gridflow.backends.batch.command_line import CliBackend
from gridflow.errors import Garbled
from gridflow.schedulers import (
    Busy,
    ConfigError,
    Inquiry,
    Queue,
    Refused,
    Reply,
    Resources,
    Settings,
    TooLarge,
    Unanswered,
    flatten,
    load,
)
from tests.schedulers.replies import TOKEN, Replies, spec

CONDOR = load("htcondor")
CAPTURED = {
    name: Reply(reply["status"], reply["stdout"], reply["stderr"])
    for name, reply in json.loads(Path(__file__).with_name("htcondor_replies.json").read_text()).items()
}
HERE = ";first@testbed"


def answering(**replies):
    replies = {"config_val": "config"} | replies
    return Replies(**{f"condor_{command}": CAPTURED.get(reply, reply) for command, reply in replies.items()})


def changed(name, cluster, **attributes):
    """One captured ad, with other values."""
    (ad,) = (ad for ad in json.loads(CAPTURED[name].stdout) if ad["ClusterId"] == cluster)
    return json.dumps([ad | attributes], indent=1)


def commands(*extra, settings=None, **resources):
    options = CONDOR.options("align", Resources(extra=extra, **resources), settings or Settings())
    return dict(line.split(" = ", 1) for line in flatten(options))


@pytest.mark.parametrize(
    ("extra", "changes"),
    [
        (["request_disk=10G"], {"request_disk": "10G"}),
        (["request_disk", "=", "10G", "-append", "rank = Mips"], {"request_disk": "10G", "rank": "Mips"}),
        (["RequestMemory=9"], {"request_memory": None, "RequestMemory": "9"}),
        (["-batch-name", "mine"], {"batch_name": "mine"}),
        (["+Priority=1", '+Queue="long"'], {"+Priority": "1", "+Queue": '"long"'}),
        (["requirements=A", "+Requirements=B || C"], {"requirements": "(A) && (B || C)"}),
        (["require_gpus=Capability>7"], {"require_gpus": "(GlobalMemoryMb >= 14720) && (Capability>7)"}),
        (["description=$(x) $ENV(y)\\"], {"description": "$(DOLLAR)(x) $(DOLLAR)ENV(y)\\$(gridflow_nothing)"}),
    ],
)
def test_an_extra_command_changes_only_its_own_part(extra, changes):
    request = {"threads": 2, "memory": 64, "gpus": 1, "gpu_memory": 16, "settings": Settings(priority=-3)}
    expected = commands(**request) | changes
    assert expected["priority"] == "-3"
    assert commands(*extra, **request) == {key: value for key, value in expected.items() if value}


def test_a_users_condition_for_removal_keeps_the_time_limit():
    ours = commands(walltime=60)["periodic_remove"]
    assert commands("periodic_remove=X", walltime=60)["periodic_remove"] == f"({ours}) || (X)"


@pytest.mark.parametrize(
    "option",
    [
        *("queue", "queue 5", "queue=5", "-queue", "-name", "-spool", "-interactive", "--mem=4G", "include : /x"),
        *("max_idle=2", "max_retries=2", "periodic_release=true", "+OnExitRemove=false", "cron_minute=5"),
        *("universe=parallel", "Executable=/bin/x", "MY.Cmd=x", "output=x", "should_transfer_files=YES"),
        *("DOLLAR=x", "Process=1", "+GridflowToken=1", "rank=1\nqueue 5", "rank=$$(Memory)", "rank=$$([1])"),
        *("kill_sig=SIGTSTP", "remove_kill_sig=28", '+HoldKillSig="SIGCONT"'),
    ],
)
def test_options_that_are_refused(option):
    with pytest.raises(ConfigError, match=r"key=value|leave"):
        CONDOR.complete_settings(Replies(), Resources(extra=(option,)), Settings())


def test_a_queue_and_lost_quotes_draw_warnings(caplog):
    extra = ("+Flavour=long", '+Project="x"', "+Wants=true", "+Hours=3")
    CONDOR.complete_settings(Replies(), Resources(queue="short", extra=extra), Settings())
    queue, quotes = caplog.messages
    assert "'short' is ignored" in queue and """'+Flavour="long"'""" in quotes


@pytest.mark.parametrize(
    ("model", "device", "fits"),
    [
        ("a100", "NVIDIA A100-SXM4-40GB", True),
        ("a10", "NVIDIA A100-SXM4-40GB", False),
        ("a100", "NVIDIA RTX A1000", False),
        ("rtx3090", "NVIDIA GeForce RTX 3090", True),
        ("rtx_2080_ti", "GeForce RTX 2080 Ti", True),
        ("t4", "Tesla T4", True),
    ],
)
def test_gpu_models(model, device, fits):
    pattern = commands(gpus=1, gpu_model=model)["require_gpus"].split('"')[1]
    assert bool(re.search(pattern, device, re.I)) == fits


@pytest.mark.parametrize(
    ("reply", "count", "job"),
    [
        ("submit", 1, "2.0"),
        ("submit-cluster", 2, "1"),
        ("Hours left: 40\n7.0 - 7.0\n12 users\n", 1, "7.0"),
        ("Submitting job(s)..\n2 job(s) submitted to cluster 8.\n", 2, "8"),
    ],
)
def test_the_id_of_a_submission(reply, count, job):
    assert CONDOR.submit(answering(submit=reply), spec(count)) == job + HERE


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("submit-too-large", TooLarge),
        ("submit-busy", Busy),
        ("submit-refused", Refused),
        ("submit-bad-expression", Refused),
        ("submit-unauthenticated", Refused),
        ("submit-down", Unanswered),
        ("submit-unknown", Unanswered),
        (Reply(1, "", "\nERROR: Failed to commit job submission into the queue.\n"), Unanswered),
        (Reply(1, "", "\nERROR: Failed to create proc\n"), Unanswered),
        (Reply(1, "", "\nERROR: Failed to set Rank=0.0 for job 3.0 (110)\n"), Unanswered),
        ("done\n", Garbled),
    ],
)
def test_a_submission_that_fails(reply, error):
    with pytest.raises(error) as caught:
        CONDOR.submit(answering(submit=reply), spec())
    assert type(caught.value) is error


@pytest.mark.parametrize(
    ("job", "state", "words", "stuck"),
    [
        ("4.0", "out_of_memory", "memory usage exceeded request_memory", True),
        ("5.0", "pending", "Failed to open '/data/missing/log'", True),
        ("6.0", "pending", "held: submitted on hold", False),
        ("7.0", "pending", "no match found", False),
        ("8.0", "pending", "held: via condor_hold", False),
        ("9.0", "running", "being removed", False),
        ("10.0", "running", "", False),
    ],
)
def test_the_queue(job, state, words, stuck):
    status = CONDOR.statuses(answering(q="q"), [job + HERE])[job + HERE]
    assert (status.state, status.stuck) == (state, stuck) and words in status.detail


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "state"),
    [
        (34, 102, "Job has gone over cgroup memory limit of 128 megabytes.", "out_of_memory"),
        (34, 0, "Error from slot1@n: Job has gone over memory limit of 128 megabytes.", "out_of_memory"),
        (34, 104, "Error from slot1@highmemory1: Job has exceeded request_disk", "pending"),
        (3, 0, "Job exceeded its wall time", "timeout"),
        (47, 0, "The job exceeded allowed execute duration of 00:05", "timeout"),
        (26, 0, "The system macro SYSTEM_PERIODIC_HOLD expression 'MemoryUsage > 9 || RunTime > 9'", "pending"),
        (6, 12, "Failed to execute '/bin/bash': Cannot allocate memory", "pending"),
    ],
)
def test_holds_of_other_sites(code, subcode, reason, state):
    ad = changed("q", 4, HoldReasonCode=code, HoldReasonSubCode=subcode, HoldReason=reason)
    status = CONDOR.statuses(answering(q=ad), [])["4.0"]
    assert (status.state, status.stuck) == (state, True) and reason in status.detail


@pytest.mark.parametrize("attributes", [{"GridflowToken": None}, {"JobStatus": 99}])
def test_a_job_of_another_program_or_in_an_unknown_state_waits(attributes):
    status = CONDOR.statuses(answering(q=changed("q", 4, **attributes)), [])["4.0"]
    assert (status.state, status.stuck) == ("pending", False)


@pytest.mark.parametrize(
    ("job", "state", "words", "exit_status"),
    [
        ("1.0", "completed", "", 0),
        ("1.1", "failed", "", 1),
        ("2.0", "failed", "signal 9", 137),
        ("3.0", "timeout", "TIMEOUT", None),
        ("4.0", "out_of_memory", "request_memory", None),
        ("5.0", "failed", "Failed to open", None),
        ("7.0", "cancelled", "via condor_rm", None),
        ("8.0", "cancelled", "via condor_rm", None),
        ("11.0", "cancelled", "PeriodicRemove", None),
        ("12.0", "timeout", "wall time", None),
    ],
)
def test_history(job, state, words, exit_status):
    status = CONDOR.account(answering(history="history"), [Inquiry(str(n)) for n in range(1, 13)])[job]
    assert (status.state, status.usage.exit_status) == (state, exit_status) and words in status.detail


def test_history_has_figures_and_passes_over_an_older_job_of_the_same_id():
    ask = answering(history=changed("history", 4))
    usage = CONDOR.account(ask, [Inquiry("4.0")])["4.0"].usage
    assert usage.max_rss > 400 << 20 and usage.hostname == "127-0-0-1.testbed"
    assert CONDOR.account(ask, [Inquiry("4.0", usage.end_time + 86400)]) == {}


def test_a_sites_policy_removes_a_job_for_time():
    ad = changed("history", 10, RemoveReason="Job removed by SYSTEM_PERIODIC_REMOVE due to wall time exceeded")
    assert CONDOR.account(answering(history=ad), [Inquiry("10.0")])["10.0"].state == "timeout"


def test_empty_and_noisy_replies():
    assert CONDOR.statuses(answering(q="q-empty"), []) == {}
    assert CONDOR.account(answering(history="history-empty"), [Inquiry("1")]) == {}
    assert CONDOR.find(answering(q="q-empty"), TOKEN, Resources()) is None
    noisy = Reply(0, f"[notice] down on Friday\n{CAPTURED['q'].stdout}bye\n", "WARNING: an old setting\n")
    assert CONDOR.statuses(answering(q=noisy), []) == CONDOR.statuses(answering(q="q"), [])


@pytest.mark.parametrize(
    "reply",
    [
        *("q-down", "q-unknown", "history-off", "history-unknown"),
        replace(CAPTURED["q-down"], status=0),
        *(CAPTURED["q"].stdout[:length] for length in (2, 40, -4)),
    ],
    ids=range(8),
)
def test_no_sound_answer_is_no_empty_queue(reply):
    with pytest.raises(Unanswered):
        CONDOR.statuses(answering(q=reply), [])
    with pytest.raises(Unanswered):
        CONDOR.account(answering(history=reply), [Inquiry("1")])


def test_cancel():
    for reply in ("rm", "rm-ended"):
        CONDOR.cancel(answering(rm=reply), ["1", "2.0"])
    for reply in ("rm-down", "rm-unknown", Reply(1, "", "Permission denied to remove job 2.0\n"), Reply(-9)):
        with pytest.raises(Unanswered):
            CONDOR.cancel(answering(rm=reply), ["1", "2.0"])


@pytest.mark.parametrize(
    ("settings", "schedd"),
    [("", "ap1.org"), ("SCHEDD_NAME = b", "b@ap1.org"), ("SCHEDD_NAME = b@", "b@"), ("SCHEDD_HOST = c.org", "c.org")],
)
def test_a_job_is_cancelled_at_its_own_access_point(settings, schedd):
    ask = answering(rm="rm", config_val=f"FULL_HOSTNAME = ap1.org\n{settings}\n")
    CONDOR.cancel(ask, [f"1.0;{schedd}", "1.0;ap2.org", "2"])
    assert [argv[1:] for argv in ask.asked[1:]] == [["1.0"], ["-name", "ap2.org", "1.0"], ["2"]]


def test_machines_count_only_where_they_are_all_that_a_job_can_reach():
    assert CONDOR.queues(answering(status="status")) == [Queue("pool", memory=262144, threads=16, gpus=2)]
    for route in ("FLOCK_TO = other.org", "JOB_TRANSFORM_NAMES = Big", "DAEMON_LIST = MASTER JOB_ROUTER"):
        assert CONDOR.queues(answering(status="status", config_val=route)) == []
    assert CONDOR.queues(answering(status='[{"TotalSlotCpus": 1, "GLIDEIN_Site": "x"}]')) == []


@pytest.mark.parametrize(("reply", "state"), [("rm", "out_of_memory"), ("rm-down", "pending")])
def test_a_job_that_is_held_at_a_limit_ends_only_once_it_is_removed(tmp_path, reply, state):
    backend = CliBackend(CONDOR, Settings(), {}, str(tmp_path))
    backend._ask = ask = answering(q="q", rm=reply)
    status = backend.poll({f"4{HERE}": SimpleNamespace(elements=1)}).statuses[f"4.0{HERE}"]
    assert (status.state, status.stuck) == (state, False)
    assert [argv for argv in ask.asked if argv[0] == "condor_rm"] == [["condor_rm", "4.0"]]
