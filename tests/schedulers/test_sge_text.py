"""Grid Engine's commands and replies, for what the testbed cannot be made to say."""

import time
from datetime import datetime
from pathlib import Path

import pytest

from gridflow.errors import Busy, ConfigError, Garbled, Refused, Unanswered
from gridflow.model import State
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import _sge_verification, load
from gridflow.schedulers.base import Inquiry, Queue, Reply, flatten
from tests.backends.helpers import Script, spec
from tests.schedulers.replies import Replies

sge = load("sge")
UNIVA = Path(__file__).parents[3] / "shared/samples/schedulers/uge"
SMP = Settings(parallel_environment="smp")


def rendered(settings=SMP, **resources):
    return " ".join(flatten(sge.options("align", Resources(**resources), settings))[2:])


def record(job=7, **fields):
    fields = {"jobnumber": job, "taskid": "undefined", "failed": 0, "exit_status": 0, "ru_wallclock": "5s"} | fields
    return "=" * 62 + "\n" + "".join(f"{key:<13}{value}\n" for key, value in fields.items())


def listing(*jobs):
    entry = "<job_list><JB_job_number>{}</JB_job_number><state>{}</state><tasks>{}</tasks></job_list>"
    entries = "".join(entry.format(*job) for job in jobs)
    return f"A banner\n<?xml version='1.0'?>\n<job_info><job_info>{entries}</job_info></job_info>\n"


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, ""),
        ({"threads": 3, "memory": 1000}, "-pe smp 3 -R y -l h_vmem=334M"),
        ({"walltime": 86401}, "-l h_rt=24:00:01"),
        ({"gpus": 2, "gpu_model": "a100"}, "-l gpu=2"),
        ({"memory": 10, "extra": ("-l", "a=1,h_vmem=6G")}, "-l a=1,h_vmem=6G"),
        ({"threads": 2, "queue": "a", "extra": ("-q", "b", "-pe", "mpi", "2")}, "-q b -pe mpi 2"),
        ({"memory": 800, "extra": ("-pe", "mpi", "8-16")}, "-l h_vmem=100M -pe mpi 8-16"),
        ({"threads": 2, "account": "a", "extra": ("-R", "n", "-A", "b")}, "-pe smp 2 -R n -A b"),
        ({"queue": "a", "extra": ("-l", "q=b")}, "-l q=b"),
        (
            {"queue": "a", "walltime": 5, "extra": ("-soft", "-q", "b", "-l", "h_rt=9")},
            "-l h_rt=00:00:05 -q a -soft -q b -l h_rt=9",
        ),
        ({"queue": "a", "extra": ("-soft", "-l", "ssd", "-hard", "-q", "b")}, "-soft -l ssd -hard -q b"),
    ],
)
def test_rendering(resources, expected):
    assert rendered(**resources) == expected


def test_settings_that_shape_the_request():
    settings = Settings(
        parallel_environment="pe", memory_resource=("mem_free", "rss"), memory_per_slot=False, priority=-10
    )
    assert rendered(settings, threads=2, memory=100) == "-pe pe 2 -R y -l mem_free=100M -l rss=100M -p -10"
    assert sge.limits_address_space(Settings())
    assert not sge.limits_address_space(settings)


@pytest.mark.parametrize(
    "reply", ["12\n", "Hello 99\n12.1-5:1\n", '5\nYour job-array 12.1-5:1 ("a") has been submitted']
)
def test_the_id_is_found_among_noise(reply):
    assert sge.submit(Script(reply), spec()) == "12"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("nothing", Garbled),
        (Reply(25, "", "Unable to run job: job rejected: only 100 jobs are allowed per user"), Busy),
        (Reply(1, "", "error: commlib error: got select error (Connection refused)"), Unanswered),
        (Reply(1, "", "Unable to run job: failed receiving gdi request response for mid=1"), Unanswered),
        (Reply(1, "", 'Unable to run job: unknown resource "x"'), Refused),
    ],
)
def test_failed_submissions(reply, error):
    with pytest.raises(error):
        sge.submit(Script(reply), spec())


def test_states():
    jobs = [(1, "qw", "2-6:2,9"), (1, "r", "1"), (2, "hqw", ""), (3, "dr", ""), (4, "Rq", ""), (5, "S", "")]
    statuses = sge.statuses(Script(listing(*jobs)), ["1"])
    waiting = {element for element, status in statuses.items() if status.state is State.PENDING}
    assert waiting == {"1.2", "1.4", "1.6", "1.9", "2", "4"}
    assert {statuses[element].state for element in ("1.1", "3", "5")} == {State.RUNNING}


def test_another_programs_job_in_error_costs_no_second_query():
    sge.statuses(ask := Script(listing((1, "Eqw", ""))), ["2"])
    assert len(ask.commands) == 1


@pytest.mark.parametrize("reply", ["", "<job_info><job_info>", Reply(0, listing(), "error: failed receiving gdi")])
def test_an_error_is_never_an_empty_queue(reply):
    with pytest.raises(Unanswered):
        sge.statuses(Script(reply), ["7"])


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({}, State.COMPLETED),
        ({"exit_status": 3}, State.FAILED),
        ({"failed": "37  : qmaster enforced", "exit_status": 137, "ru_wallclock": "60s"}, State.TIMEOUT),
        ({"failed": "37  : qmaster enforced", "exit_status": 0, "ru_wallclock": "60s"}, State.TIMEOUT),
        ({"failed": "37  : qmaster enforced", "exit_status": 137, "maxvmem": "1001.2MB"}, State.OUT_OF_MEMORY),
        ({"failed": "100 : assumedly after job", "exit_status": 137, "ru_wallclock": "60.2"}, State.TIMEOUT),
        ({"failed": "100 : assumedly after job", "exit_status": 137, "maxvmem": "1.1G"}, State.OUT_OF_MEMORY),
        ({"failed": "100 : assumedly after job", "exit_status": 137}, State.CANCELLED),
        ({"failed": "100 : assumedly after job", "exit_status": 139}, State.FAILED),
        ({"failed": "100 : x", "exit_status": 137, "ru_wallclock": "60", "deleted_by": "me@a"}, State.CANCELLED),
        ({"failed": "17  : through signal", "exit_status": 137}, State.CANCELLED),
        ({"failed": "37", "exit_status": 137, "ru_wallclock": "61", "deleted_by": "execd@n1"}, State.TIMEOUT),
        ({"failed": "100", "exit_status": 137, "maxvmem": "990M", "deleted_by": "qmaster@a"}, State.OUT_OF_MEMORY),
        ({"failed": "44  : execd enforced h_rt limit", "exit_status": 137}, State.TIMEOUT),
        ({"failed": "46  : execd enforced h_vmem limit", "exit_status": 137}, State.OUT_OF_MEMORY),
        ({"failed": "47", "exit_status": 137}, State.OUT_OF_MEMORY),
        ({"failed": "99  : execd enforced h_cpu limit", "exit_status": 137}, State.TIMEOUT),
        ({"failed": "100", "exit_status": 138, "category": "-l s_rt=5"}, State.TIMEOUT),
        ({"failed": "100", "exit_status": 138, "category": "-l s_rt=0:0:30"}, State.FAILED),
        ({"failed": "100", "exit_status": 137, "category": "-u me -l s_rt=3"}, State.TIMEOUT),
        ({"failed": "100", "exit_status": 137, "ru_wallclock": "70", "category": "-l h_rt=99"}, State.CANCELLED),
        ({"exit_status": 138, "category": "-l s_rt=5"}, State.TIMEOUT),
        ({"exit_status": 138}, State.FAILED),
        ({"exit_status": 0, "category": "-l s_rt=5"}, State.COMPLETED),
        ({"failed": "100", "exit_status": 152, "category": "-l s_cpu=1,s_vmem=1G", "maxvmem": "3MB"}, State.TIMEOUT),
        ({"exit_status": 152, "category": "-l s_vmem=50M", "slots": 2, "maxvmem": "139MB"}, State.OUT_OF_MEMORY),
        ({"failed": "100", "exit_status": 140}, State.CANCELLED),
        ({"failed": "37", "exit_status": 140, "ru_wallclock": "61"}, State.TIMEOUT),
        ({"failed": "15  : in epilog"}, State.COMPLETED),
        ({"failed": "26  : opening input/output file"}, State.FAILED),
        ({"failed": "21  : in recognizing job"}, State.NODE_FAILURE),
        ({"failed": "25  : rescheduling", "exit_status": 137}, State.PENDING),
    ],
)
def test_endings(fields, state):
    inquiry = Inquiry("7", resources=Resources(memory=1000, walltime=60))
    assert sge.account(Script(record(**fields)), [inquiry])["7"].state is state


def test_son_of_grid_engine_mislabels_resident_memory():
    usage = sge.account(Script(record(ru_maxrss="8.000KB", maxvmem="9.000MB")), [Inquiry("7")])["7"].usage
    assert (usage.max_rss, usage.max_vmem) == (8 << 20, 9 << 20)


def test_only_the_last_run_of_this_job_counts():
    old = record(qsub_time="Wed Jan  1 00:00:00 2020")
    assert sge.account(Script(old), [Inquiry("7", submitted=time.time())]) == {}
    runs = record(failed="25 : rescheduling") + record(exit_status=2)
    assert sge.account(Script(old + runs), [Inquiry("7", submitted=time.time())])["7"].usage.exit_status == 2


def test_many_jobs_take_one_qacct():
    ask = Script("".join(record(job) for job in range(100)))
    assert len(sge.account(ask, [Inquiry(str(job), time.time()) for job in range(50)])) == 50
    assert len(ask.commands) == 1


def test_no_record_yet_is_not_a_failed_query():
    assert sge.account(Script(Reply(1, "", "error: job id 7 not found")), [Inquiry("7")]) == {}
    with pytest.raises(Unanswered, match="qacct query failed"):
        sge.account(Script(Reply(1, "", "accounting: Permission denied")), [Inquiry("7")])


@pytest.mark.skipif(not UNIVA.is_dir(), reason="needs recorded output of Univa Grid Engine")
def test_univa_accounting():
    usage = sge.account(Script((UNIVA / "qacct_j_ok.txt").read_text()), [Inquiry("2701173")])["2701173"].usage
    assert (usage.exit_status, usage.wall_t, usage.cpu_t, usage.max_rss) == (0, 314.272, 300.736, 904316 * 1024)
    assert usage.start_time == datetime(2020, 6, 11, 13, 22, 37, 680000).timestamp()
    array = sge.account(Script((UNIVA / "qacct_j_array_task.txt").read_text()), [Inquiry("19290502")])
    assert array["19290502.1"].state is State.COMPLETED


def environments(**rules):
    return Script("\n".join(rules), *(f"pe_name {name}\nallocation_rule {rule}\n" for name, rule in rules.items()))


@pytest.mark.parametrize(
    ("rules", "chosen"),
    [({"mpi": "$fill_up", "local": "$pe_slots"}, "local"), ({"matlab": "$pe_slots", "smp": "$pe_slots"}, "smp")],
)
def test_the_single_host_environment_is_found(rules, chosen):
    assert sge.complete_settings(environments(**rules), Resources(threads=2), Settings()).parallel_environment == chosen


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (environments(a="$pe_slots", b="$pe_slots", mpi="2"), "one host: a, b$"),
        (environments(mpi="$round_robin"), "there are: mpi"),
        (Script(Reply(1, "", "no parallel environment defined")), "there are: none"),
        (Script(Reply(1, "", "error: commlib error")), "commlib error"),
    ],
)
def test_otherwise_the_candidates_are_listed(ask, words):
    with pytest.raises(ConfigError, match=f"cluster_parallel_environment.*{words}"):
        sge.complete_settings(ask, Resources(threads=2), Settings())


def instance(name, used, limit, gpus=None):
    values = [("h_rt", "qf", limit), ("mem_total", "hl", "2.000G"), *([("gpu", "hc", gpus)] if gpus else [])]
    resources = "".join('<resource name="{}" type="{}">{}</resource>'.format(*value) for value in values)
    slots = f"<slots_used>{used}</slots_used><slots_total>8</slots_total>"
    return f"<Queue-List><name>{name}</name>{slots}{resources}</Queue-List>"


def test_queue_limits():
    instances = [
        instance("a.q@n1", 0, "1:12:00:00"),
        instance("a.q@n2", 3, "1:12:00:00"),
        instance("idle.q@n3", 0, "infinity", gpus=2),
        instance("shared.q@n2", 0, "00:10:00", gpus=1),
    ]
    assert sge.queues(Script(f"<job_info>{''.join(instances)}</job_info>")) == [
        Queue("a.q", walltime=129600, memory=2048, threads=8, gpus=0, nodes=2),
        Queue("idle.q", memory=2048, threads=8, gpus=2, nodes=1),
        Queue("shared.q", walltime=600, memory=2048, threads=8, gpus=None, nodes=1),
    ]


@pytest.mark.parametrize("extra", [("-cwd",), ("-v", "A"), ("-A", "two words")])
def test_what_drmaa_cannot_express(extra):
    assert sge.native_options(spec(extra=extra)) is None


def test_an_error_beside_a_whole_answer_is_harmless():
    assert sge.statuses(Script(Reply(0, listing(), "error: cannot read the locale\n")), ["7"]) == {}
    closing = "error: commlib error: got read error (closing connection)\n"
    assert list(sge.statuses(Script(Reply(0, listing((7, "r", "")), closing)), ["7"])) == ["7"]
    sge.cancel(Script(Reply(0, "me has deleted job 7\n", closing)), ["7"])
    assert list(sge.account(Script(Reply(0, record(), "error: ignoring invalid entry in line 3")), [Inquiry("7")])) == [
        "7"
    ]


def test_the_library_reads_a_soft_limit_from_the_extra_options():
    figures = {"exit_status": "137", "signal": "9", "ru_wallclock": "65"}
    assert sge.drmaa_ending(figures, Resources(extra=("-l", "s_rt=::60"))).state is State.TIMEOUT
    assert sge.drmaa_ending(figures, Resources(extra=("-soft", "-l", "s_rt=::60"))).state is State.CANCELLED


@pytest.mark.parametrize(
    ("definition", "gpus", "expected"),
    [
        ("INT <= YES JOB", 1, "1"),
        ("INT <= YES YES", 6, "2"),
        ("RSMAP <= YES HOST", 3, "3"),
        ("DOUBLE <= YES YES", 2, "0.6666"),
    ],
)
def test_gpus_that_are_counted_for_each_slot_are_divided(definition, gpus, expected):
    ask, resources = Script(f"#name shortcut\ngpus gpu {definition} 0 0\n"), Resources(threads=3, gpus=gpus)
    settings = sge.complete_settings(ask, resources, sge.complete_settings(ask, resources, SMP))
    assert rendered(settings, threads=3, gpus=gpus) == f"-pe smp 3 -R y -l gpu={expected}"


def test_a_share_of_a_whole_gpu_is_refused_unless_the_user_spells_it():
    ask = Script("gpu gpu INT <= YES YES 0 0\n")
    with pytest.raises(ConfigError, match="4 threads cannot have 1 GPU"):
        sge.complete_settings(ask, Resources(threads=4, gpus=1), SMP)
    assert sge.complete_settings(ask, Resources(threads=4, gpus=1, extra=("-l", "gpu=0.25")), SMP) == SMP


@pytest.fixture
def no_patience(monkeypatch):
    monkeypatch.setattr(_sge_verification, "FIRST_AFTER", 0)
    _sge_verification._next_trial.cache_clear()


def test_waiting_jobs_are_tried_once_and_a_few_at_a_time(no_patience):
    jobs = [*((job, "qw", "") for job in range(15)), (15, "hqw", ""), (16, "qw", "2"), (16, "r", "1"), (17, "qw", "")]
    ask = Replies(qstat=listing(*jobs), qalter="verification: found suitable queue(s)\n")
    for _ in range(4):
        assert not any(status.stuck for status in sge.statuses(ask, list(map(str, range(17)))).values())
    assert [argv[-1] for argv in ask.asked if argv[0] == "qalter"] == ["0,1,2,3,4,5,6,7,8,9", "10,11,12,13,14"]


@pytest.mark.parametrize("replies", [{}, {"qalter": Reply(1, "", "rejected due to jsv_allowed_mod configuration")}])
def test_a_job_that_cannot_be_tried_goes_on_waiting(no_patience, replies):
    assert not sge.statuses(Replies(qstat=listing((7, "qw", "")), **replies), ["7"])["7"].stuck


@pytest.mark.parametrize(("state", "stuck"), [("", True), ("au", False)])
def test_a_resource_that_no_host_offers_may_be_the_load_value_of_one_that_is_down(no_patience, state, stuck):
    trial = 'Job 7 (-l ssd=1) cannot run in queue "a@n1" because job requests unknown resource (ssd)\n'
    queues = f"<job_info><Queue-List><state>{state}</state></Queue-List></job_info>"
    qstat = [listing((7, "qw", "")), "job_number: 7\nhard resource_list: ssd=1\n", queues]
    ask = Replies(qstat=qstat, qalter=Reply(1, f"{trial}verification: no suitable queues\n"), qrstat="")
    assert sge.statuses(ask, ["7"])["7"].stuck is stuck
