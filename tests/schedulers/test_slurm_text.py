"""Slurm's commands and replies, for what the testbed cannot be made to say."""

import time
from datetime import datetime

import pytest

from gridflow.backends.batch.commands import client_environment
from gridflow.errors import Busy, Garbled, Refused, TooLarge, Unanswered
from gridflow.model import State, Status
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import load
from gridflow.schedulers.base import Inquiry, Queue, Reply, flatten
from tests.backends.helpers import TOKEN, Script, spec

slurm = load("slurm")
POLICY = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, ...)"


def rendered(settings=None, **resources):
    return flatten(slurm.options("align", Resources(**resources), settings or Settings()))[1:]


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, []),
        ({"memory": 32768}, ["--mem=32G"]),
        ({"memory": 1}, ["--mem=1M"]),
        ({"walltime": 29}, ["--time=00:01:00"]),
        ({"walltime": 86399}, ["--time=1-00:00:00"]),
        ({"gpus": 0, "gpu_model": "a100"}, []),
        ({"gpus": 2, "gpu_model": "a100", "gpu_memory": 40}, ["--gres=gpu:a100:2"]),
        ({"memory": 100, "extra": ("--mem-per-cpu", "2G")}, ["--mem-per-cpu", "2G"]),
        ({"memory": 100, "extra": ("--mem-bind=local",)}, ["--mem=100M", "--mem-bind=local"]),
    ],
)
def test_rendering(resources, expected):
    assert rendered(**resources) == ["--cpus-per-task=1", *expected]


def test_settings_that_shape_the_request():
    settings = Settings(memory_per_slot=True, gpu_memory_constraint="gpu{gb}gb")
    assert rendered(settings, threads=3, memory=1000, gpus=1, gpu_memory=40) == [
        "--cpus-per-task=3",
        "--mem-per-cpu=334M",
        "--gres=gpu:1",
        "--constraint=gpu40gb",
    ]


def test_gpu_memory_without_a_constraint_is_not_dropped_in_silence(caplog):
    slurm.complete_settings(Script(), Resources(gpus=1, gpu_memory=40), Settings())
    assert "cluster_gpu_memory_constraint" in caplog.text


def test_a_line_break_cannot_add_a_directive():
    assert slurm.directives(slurm.options("a\n#SBATCH -x", Resources(), Settings()))[0].count("#") == 1
    with pytest.raises(Refused):
        slurm.directives(slurm.options("a", Resources(queue="q\n#SBATCH --exclusive"), Settings()))


@pytest.mark.parametrize(
    ("reply", "job"),
    [
        ("123\n", "123"),
        ("Welcome! 42 users\nYou have 7 days\n123\nQuota 99\n", "123"),
        ("123;other\n", "123;other"),
        ("2026\nSubmitted batch job 123\n", "123"),
        ("Submitted batch job 123 on cluster other\n", "123;other"),
        (Reply(0, "123\n", "sbatch: warning: 456\n"), "123"),
    ],
)
def test_the_id_is_found_among_noise(reply, job):
    assert slurm.submit(Script(reply), spec()) == job


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        ("no id here", Garbled, "Could not parse job ID"),
        ("2026\n123\n", Garbled, "Could not parse job ID"),
        (Reply(1, "", "sbatch: error: Socket timed out on send/recv operation"), Unanswered, "Socket timed out"),
        (Reply(-9), Unanswered, "Slurm job submission failed"),
        (Reply(1, "", f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}"), Busy, "QOSMaxSubmit"),
        (Reply(1, "", f"sbatch: error: MaxSubmitJobsPerAccount\n{POLICY}"), Busy, "PerAccount"),
        (Reply(1, "", f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}"), Busy, "AssocMaxSubmit"),
        (Reply(1, "", f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}"), Refused, "QOSMaxWall"),
        (Reply(1, "", "sbatch: error: invalid partition specified: x"), Refused, "Slurm job submission failed"),
        (Reply(1, "", "Batch job submission failed: Invalid job array specification"), TooLarge, "array"),
    ],
)
def test_failed_submissions(reply, error, words):
    with pytest.raises(error, match=words):
        slurm.submit(Script(reply), spec())


def test_later_questions_go_to_the_jobs_cluster():
    ask = Script("CLUSTER: other\n5_1|RUNNING|0|1|main|None\n")
    assert slurm.statuses(ask, ["5;other"]) == {slurm.element_id("5;other", 1): Status(State.RUNNING)}
    ask = Script("")
    assert slurm.account(ask, [Inquiry("5;other")]) == {}
    slurm.cancel(ask, ["5_1;other", "6"])
    assert ["--clusters=other" in command for command in ask.commands] == [True, True, False]
    assert ask.commands[1][-1] == "5_1"


def test_find_asks_the_cluster_that_the_options_name():
    ask = Script(f"CLUSTER: far\nARRAY_JOB_ID|COMMENT|COMMAND\n8|x|/a\n9|mine|/w/{TOKEN}/job.sh\n")
    assert slurm.find(ask, TOKEN, Resources(extra=("-M", "far"))) == "9;far"
    assert "--clusters=far" in ask.commands[0]


@pytest.mark.parametrize(
    ("line", "state", "stuck"),
    [
        ("PENDING|0|1|main|Priority", State.PENDING, False),
        ("PENDING|0|1|main|ReqNodeNotAvail, UnavailableNodes:n[1-2]", State.PENDING, False),
        ("PENDING|0|1|main|QOSMaxJobsPerUserLimit", State.PENDING, False),
        ("PENDING|0|1|main|PartitionTimeLimit", State.PENDING, True),
        ("PENDING|0|1|main|QOSMaxWallDurationPerJobLimit", State.PENDING, True),
        ("PENDING|0|1|short,main|PartitionTimeLimit", State.PENDING, False),
        ("REQUEUED|15|1|main|BeginTime", State.PENDING, False),
        ("PREEMPTED|0|1|main|None", State.NODE_FAILURE, False),
        ("PREEMPTED|0|0|main|None", State.NODE_FAILURE, False),
        ("COMPLETING|0|1|main|None", State.RUNNING, False),
        ("A_WORD_OF_TOMORROW|0|1|main|None", State.RUNNING, False),
        ("BOOT_FAIL|0|1|main|None", State.NODE_FAILURE, False),
        ("OUT_OF_MEMORY|0:125|1|main|None", State.OUT_OF_MEMORY, False),
    ],
)
def test_states(line, state, stuck):
    status = slurm.statuses(Script(f"banner 1\n7|{line}\n"), ["7"])["7"]
    assert (status.state, status.stuck) == (state, stuck)


@pytest.mark.parametrize(("code", "exit_status"), [("768", 3), ("3:0", 3), ("9", 137), ("0:9", 137), ("0:53", None)])
def test_exit_codes_of_old_and_new_versions(code, exit_status):
    assert slurm.statuses(Script(f"7|FAILED|{code}|1|main|x"), ["7"])["7"].usage.exit_status == exit_status


def test_ranges_of_elements():
    assert list(slurm.statuses(Script("9_[1,3-4%2]|PENDING|0|1|main|None"), ["9"])) == ["9_1", "9_3", "9_4"]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(1),
        Reply(0, "", "squeue: error: Unable to contact slurm controller"),
        Reply(0, "slurm_load_jobs error: Socket timed out on send/recv operation"),
        Reply(0, "7|RUNN"),
        Reply(0, "", "squeue: error: words that no version has had"),
        Reply(0, "JOBID|STATE|EXIT_CODE|REQUEUE|PARTITION|REASON", "slurm_load_jobs error: Unable to contact"),
    ],
)
def test_an_error_is_never_an_empty_queue(reply):
    with pytest.raises(Unanswered):
        slurm.statuses(Script(reply), ["7"])


def test_a_complaint_beside_a_table_is_harmless():
    noise = "squeue: error: NodeNames=spare CPUs=5 match no Sockets"
    assert slurm.statuses(Script(Reply(0, "JOBID|STATE|EXIT_CODE|REQUEUE|PARTITION|REASON", noise)), ["7"]) == {}
    assert slurm.cancel(Script(Reply(0, "", noise)), ["7"]) is None


@pytest.mark.parametrize(
    ("sibling", "state", "is_stuck"),
    [("CANCELLED", "cancelled", False), ("PENDING", "pending", False), ("REVOKED", "pending", True)],
)
def test_in_a_federation_the_copy_that_has_got_furthest_counts(sibling, state, is_stuck):
    here = "67108870|PENDING|0:0|1|main|PartitionTimeLimit\n"
    status = slurm.statuses(Script(here, f"67108870|{sibling}|0:0|1|main|None\n{here}"), ["67108870"])["67108870"]
    assert (status.state, status.stuck) == (state, is_stuck)


def test_a_revoked_job_whose_cluster_is_silent_is_alive():
    assert slurm.statuses(Script("67108870|REVOKED|0:0|1|main|None", ""), ["67108870"])["67108870"].state == "running"


@pytest.mark.parametrize(
    ("lines", "state"),
    [
        ([" DUE to SIGNAL Terminated"], "cancelled"),
        ([" DUE TO JOB REQUEUE", " DUE TO TIME LIMIT"], "timeout"),
        ([" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"], "lost"),
    ],
)
def test_the_last_notice_in_the_log_explains_a_lost_job(lines, state):
    log = "".join(f"error: *** JOB 7 ON n1 CANCELLED AT 2025-09-01T10:00:00{why} ***\n" for why in lines)
    assert slurm.explain(Status(State.LOST), log).state == state


@pytest.mark.parametrize(
    ("extra", "wanted"),
    [
        ("--gres=lscratch:10", "--gres=gpu:2,lscratch:10 --constraint=gpu40"),
        ("--gres tmp:1 --gres=gpu:a100:1 --gres=tmp:2", "--gres=gpu:a100:1,tmp:2 --constraint=gpu40"),
        ("--gpus-per-node=4 -C intel|amd", "--constraint=gpu40&(intel|amd) --gpus-per-node=4"),
    ],
)
def test_extra_resources_and_features_join_the_request(extra, wanted):
    resources = Resources(gpus=2, gpu_memory=40, extra=tuple(extra.split()))
    options = slurm.options("a", resources, Settings(gpu_memory_constraint="gpu{gb}"))
    assert " ".join(flatten(options[2:])) == wanted


def test_accounting():
    when = "2030-01-02T03:04:05|2030-01-02T03:04:06|2030-01-03T03:04:16"
    ask = Script(
        f"7_0|CANCELLED by 5|0:0|{when}|86410|1-00:00:01|||n1\n"
        f"7_0.batch|CANCELLED|0:15|{when}|86410|00:01.500|2048K|1.50G|n1\n"
        f"7_0.extern|COMPLETED|0:0|{when}|86410|00:00:00|4K|4K|n1\n"
        "7_[0-2%2]|CANCELLED by 5|0:0|2030-01-02T03:04:05|None|2030-01-03T03:04:16|0|00:00:00|||None assigned\n"
    )
    found = slurm.account(ask, [Inquiry("7")])
    usage = found["7_0"].usage
    assert {status.state for status in found.values()} == {State.CANCELLED}
    assert (usage.hostname, usage.wall_t, usage.cpu_t) == ("n1", 86410, 86401)
    assert (usage.max_rss, usage.max_vmem) == (2 << 20, 3 << 29)
    assert usage.start_time == datetime(2030, 1, 2, 3, 4, 6).timestamp()
    assert (found["7_2"].usage.start_time, found["7_2"].usage.wall_t) == (None, None)


def test_an_older_job_with_the_same_id_is_ignored():
    ask = Script("7|COMPLETED|0:0|2020-01-01T00:00:00|2020-01-01T00:00:00|2020-01-01T00:00:01|1|00:00|||n1\n")
    assert slurm.account(ask, [Inquiry("7", submitted=time.time())]) == {}


def test_cancelling():
    slurm.cancel(Script(Reply(1, "", "scancel: error: Kill job error on job id 7: Invalid job id specified")), ["7"])
    with pytest.raises(Unanswered, match="Unable to contact"):
        slurm.cancel(Script(Reply(0, "", "scancel: error: Kill job error on job id 7: Unable to contact")), ["7"])


@pytest.mark.parametrize(
    ("state", "log", "explained"),
    [
        (State.FAILED, "slurmstepd: error: Exceeded job memory limit", State.OUT_OF_MEMORY),
        (State.LOST, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", State.OUT_OF_MEMORY),
        (State.LOST, "*** JOB 7 ON n1 CANCELLED AT 2030-01-01T00:00:00 DUE TO TIME LIMIT ***", State.TIMEOUT),
        (State.LOST, "*** JOB 7 ON n1 CANCELLED AT 2030-01-01T00:00:00 ***", State.CANCELLED),
        (State.LOST, "*** JOB 7 ON n1 CANCELLED AT 2030-01-01T00:00:00 DUE TO JOB REQUEUE ***", State.LOST),
        (State.FAILED, "", State.FAILED),
    ],
)
def test_the_log_explains(state, log, explained):
    assert slurm.explain(Status(state), log).state is explained


def test_partitions():
    ask = Script("cpu*|infinite|1|8|(null)|1\ngpu|2-12:00:00|512000|64|gpu:a100:4(S:0,1),gpu:2,shard:8|3\n")
    assert slurm.queues(ask) == [
        Queue("cpu", True, None, None, 8, 0, (), 1),
        Queue("gpu", False, 216000, 512000, 64, 6, ("a100",), 3),
    ]


def test_the_dialect_of_slurm_drmaa():
    job = spec(threads=2, memory=4096, walltime=30 * 3600 + 1, queue="a", extra=("-p", "b", "--qos", "long"))
    assert flatten(slurm.native_options(job)) == [
        f"--comment=gridflow:{TOKEN}",
        "--cpus-per-task=2",
        "--mem=4096",
        "--partition=b",
        "--qos=long",
        "--time=30:01:00",
    ]


@pytest.mark.parametrize(
    "resources",
    [
        {"gpus": 1},
        {"account": "two words"},
        {"extra": ("--time=10:30",)},
        {"extra": ("--signal=USR1",)},
        {"extra": ("--comment=mine",)},
        {"extra": ("--exclusive=user",)},
    ],
)
def test_what_slurm_drmaa_cannot_express(resources):
    assert slurm.native_options(spec(**resources)) is None


def test_an_array_from_drmaa_counts_from_one():
    job = slurm.drmaa_job_id("7_1.far", is_array=True)
    assert slurm.drmaa_id(slurm.element_id(job, 0)) == "7_1.far"
    assert slurm.drmaa_id(slurm.drmaa_job_id("7_1", is_array=True)) == "7"


def test_the_clients_environment():
    kept = dict.fromkeys(("PATH", "SLURM_CONF", "SBATCH_ACCOUNT"), "x")
    dropped = (
        "SLURM_JOB_ID",
        "SLURM_MEM_PER_CPU",
        "SBATCH_WAIT",
        "SQUEUE_STATES",
        "SCANCEL_STATE",
        "SLURM_TIME_FORMAT",
    )
    assert client_environment(slurm, kept | dict.fromkeys(dropped, "x")) == kept | slurm.client_settings


@pytest.mark.parametrize(
    ("reason", "extra", "may"),
    [
        ("PartitionTimeLimit", ("--time-min", "2"), True),
        ("QOSMaxWallDurationPerJobLimit", ("--time-min=2",), True),
        ("PartitionTimeLimit", ("--time=20",), False),
        ("BadConstraints", ("--time-min=2",), False),
    ],
)
def test_a_least_time_lifts_only_limits_on_time(reason, extra, may):
    assert slurm.may_yet_start(reason, Resources(extra=extra)) is may


@pytest.mark.parametrize(
    ("signal", "is_lost"),
    [
        ("B:USR1@60", False),
        ("RB:sigusr2", False),
        ("B:10", False),
        ("34@60", False),
        ("B:34@60", True),
        ("B:TSTP", True),
    ],
)
def test_a_warning_that_would_not_reach_the_statement_is_named(signal, is_lost, caplog):
    slurm.complete_settings(Script(), Resources(extra=(f"--signal={signal}",)), Settings())

    assert ("does not reach the statement" in caplog.text) is is_lost
