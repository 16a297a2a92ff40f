"""Torque's and PBS Pro's replies, captured and written."""

import json
import time
from xml.etree import ElementTree

import pytest

from gridflow.errors import Busy, Garbled, Refused, TooLarge, Unanswered
from gridflow.model import State, Status, Usage
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import load
from gridflow.schedulers.base import Inquiry, Queue, Reply
from tests.schedulers.replies import TOKEN, Replies, sample, spec

TORQUE, PBSPRO = load("torque"), load("pbspro")
both = pytest.mark.parametrize("pbs", [TORQUE, PBSPRO], ids=["torque", "pbspro"])
UNKNOWN = Reply(153, "", "qstat: Unknown Job Id Error 7.head\n")
DOWN = Reply(255, "", "Connection refused\nqstat: cannot connect to server head (errno=111)\n")


def record(job, **attributes):
    lines = (f"    {name.replace('__', '.')} = {value}\n" for name, value in attributes.items())
    return f"Job Id: {job}\n{''.join(lines)}\n"


def listed(pbs, text, jobs=()):
    return pbs.statuses(Replies(qstat=text), jobs)


def test_captured_torque_records():
    (done,) = listed(TORQUE, sample("torque/qstat_f_completed.txt")).values()
    assert (done.state, done.usage.exit_status, done.usage.max_rss) == (State.COMPLETED, 0, None)
    assert (done.usage.hostname, done.usage.end_time - done.usage.start_time) == ("node000-0-0", 6)
    jobs = listed(TORQUE, sample("torque/qstat_f_killed_271_and_queued.txt"))
    assert {job: status.state for job, status in jobs.items()} == {"546437": "cancelled", "547637": "pending"}
    assert (jobs["546437"].usage.exit_status, jobs["546437"].usage.max_rss) == (143, 4199416 * 1024)


def test_captured_torque_job_whose_log_was_not_copied():
    job = ElementTree.fromstring(sample("torque/qstat_x_completed.txt"))[0]
    attributes = {f"{part.tag}__{leaf.tag}": leaf.text for part in job for leaf in part}
    attributes |= {part.tag: part.text for part in job if part.text}
    status = listed(TORQUE, record(job.findtext("Job_Id"), **attributes))["4564045.pbsserver"]
    assert (status.state, status.usage.max_rss) == (State.COMPLETED, 6064 * 1024)


def test_captured_traces():
    def traced(name):
        return TORQUE.account(Replies(qstat=UNKNOWN, tracejob=sample(name)), [Inquiry("123.head")])

    usage = Usage(0, wall_t=125, cpu_t=0, max_rss=2364 * 1024, max_vmem=190944 * 1024)
    assert traced("torque/tracejob_done.txt") == {"123.head": Status(State.COMPLETED, usage=usage)}
    assert traced("torque/tracejob_running.txt") == {}


def test_captured_pbspro_records():
    jobs = listed(PBSPRO, sample("pbspro/qstat_f_queued_running_held.txt"))
    assert jobs["68350.mycluster"] == Status(State.PENDING, "Not Running: Node is in an ineligible state: offline")
    assert jobs["69302.mycluster"] == Status(State.PENDING, "held")
    running = jobs["69301.mycluster"]
    assert (running.state, running.usage.hostname, running.usage.max_rss) == ("running", "n001", 13378420 * 1024)


@pytest.mark.parametrize(
    ("name", "state", "peak"), [("finished", State.COMPLETED, 5620 * 1024), ("held", State.PENDING, None)]
)
def test_captured_pbspro_attributes(name, state, peak):
    ((job, attributes),) = json.loads(sample(f"pbspro/qstat_json_{name}.txt"))["Jobs"].items()
    used = {f"resources_used__{key}": value for key, value in attributes.pop("resources_used", {}).items()}
    status = PBSPRO.account(Replies(qstat=record(job, **attributes, **used)), [Inquiry(job)])[job]
    assert (status.state, status.usage.max_rss) == (state, peak)


@both
@pytest.mark.parametrize(("letters", "state"), [("QHWTMZ", State.PENDING), ("RESU", State.RUNNING)])
def test_only_final_letters_end_a_job(pbs, letters, state):
    for letter in letters:
        assert listed(pbs, record("7.head", job_state=letter, exit_status=0))["7.head"].state is state


@pytest.mark.parametrize(
    ("pbs", "attributes", "state", "exit_status"),
    [
        (TORQUE, {"exit_status": 0}, "completed", 0),
        (TORQUE, {"exit_status": 3}, "failed", 3),
        (TORQUE, {"exit_status": 255}, "failed", 255),
        (TORQUE, {"exit_status": 265}, "failed", 137),
        (TORQUE, {"exit_status": 271}, "cancelled", 143),
        (TORQUE, {}, "cancelled", None),
        (TORQUE, {"exit_status": -10}, "out_of_memory", None),
        (TORQUE, {"exit_status": -11}, "timeout", None),
        (TORQUE, {"exit_status": -4}, "node_failure", None),
        (TORQUE, {"exit_status": 271, "resources_used__walltime": "24:00:09"}, "timeout", 143),
        (TORQUE, {"exit_status": 271, "resources_used__mem": "1048577kb"}, "out_of_memory", 143),
        (TORQUE, {"exit_status": 1, "resources_used__walltime": "24:00:09"}, "failed", 1),
        (PBSPRO, {"Exit_status": -10}, "failed", None),
        (PBSPRO, {"Exit_status": -11}, "node_failure", None),
        (PBSPRO, {"Exit_status": -27}, "out_of_memory", None),
        (PBSPRO, {"Exit_status": -29}, "timeout", None),
        (PBSPRO, {"Exit_status": -99}, "failed", None),
        (PBSPRO, {"Exit_status": 0, "substate": 91}, "cancelled", 0),
        (PBSPRO, {"Exit_status": 265, "comment": "Job run on (n1) and terminated by root@head"}, "cancelled", 137),
        (PBSPRO, {"substate": 93}, "node_failure", None),
    ],
)
def test_endings(pbs, attributes, state, exit_status):
    limits = {"Resource_List__walltime": "01:00:00:00", "Resource_List__mem": "1gb"}
    status = listed(pbs, record("7.head", job_state="C" if pbs is TORQUE else "F", **attributes, **limits))["7.head"]
    assert (status.state, status.usage.exit_status) == (state, exit_status)


def test_an_element_that_the_server_has_forgotten_does_not_take_the_arrays_status():
    text = record("7[].head", job_state="F", Exit_status=0)
    text += record("7[0].head", job_state="F", comment="Subjob finished", Exit_status=0)
    text += record("7[1].head", job_state="X", Exit_status=2)
    assert {element: status.state for element, status in listed(PBSPRO, text).items()} == {"7[1].head": "failed"}


@pytest.mark.parametrize(
    ("comment", "stuck"),
    [
        ("Can Never Run: Insufficient amount of resource: mem", True),
        ("job held, too many failed attempts to run", True),
        ("job held, provisioning failed to start", True),
        ("Job held by me on Sat Dec 26", False),
        ("Not Running: Insufficient amount of resource: mem", False),
    ],
)
def test_jobs_that_can_never_start(comment, stuck):
    wrapped = f"{comment[:8]}\n\t{comment[8:]}"
    status = listed(PBSPRO, record("7.head", job_state="Q", comment=wrapped))["7.head"]
    assert status == Status(State.PENDING, comment, stuck=stuck)


@both
def test_a_variable_cannot_pass_for_the_state(pbs):
    text = record("7.head", job_state="R", Variable_List="A=1\n    job_state = C\n\n    exit_status = 0")
    assert listed(pbs, text)["7.head"].state is State.RUNNING


@both
def test_ids_keep_the_spelling_of_the_submission(pbs):
    text = "".join(record(job, job_state="R") for job in ("7[2].head.example.org", "8.head", "9.head", "10"))
    jobs = ["7[].head", "8", "9.elsewhere", "10.head"]
    assert set(listed(pbs, text, jobs)) == {"7[2].head", "8", "9.head", "10.head"}


@both
@pytest.mark.parametrize("reply", [DOWN, Reply(0, "", DOWN.stderr), Reply(-9), Reply(0, "Closed for repairs\n")])
def test_no_answer_is_never_an_empty_queue(pbs, reply):
    ask = Replies(qstat=reply)
    with pytest.raises(Unanswered):
        pbs.statuses(ask, ["7.head"])
    with pytest.raises(Unanswered):
        pbs.account(ask, [Inquiry("7.head")])
    with pytest.raises(Unanswered):
        pbs.find(ask, TOKEN, Resources())


def test_versions_that_list_a_users_jobs_as_a_table_are_asked_by_id():
    replies = ["Job ID  Username  Queue\n7.hea  me  batch\n", record("7.head", job_state="R", Submit_arguments=TOKEN)]
    assert PBSPRO.statuses(Replies(qstat=replies), ["7.head"])["7.head"].state is State.RUNNING
    assert PBSPRO.find(Replies(qstat=replies, qselect="7.head\n"), TOKEN, Resources()) == "7.head"


@both
def test_find_asks_the_queues_server(pbs):
    text = record("6.far", Variable_List="A=1") + record("7[].far", Output_Path=f"far:/{TOKEN[:5]}\n\t{TOKEN[5:]}")
    ask = Replies(qstat=text)
    assert pbs.find(ask, TOKEN, Resources(queue="long@far")) == "7[].far"
    assert ask.asked[0][-1] == "@far"


@both
def test_accounting_reads_past_unknown_ids_and_older_jobs(pbs):
    text = record("8.head", job_state="F", exit_status=1, ctime=time.ctime())
    text += record("9.head", job_state="F", exit_status=0, ctime="Tue Apr  9 15:01:47 2013")
    inquiries = [Inquiry(f"{number}.head", time.time()) for number in (7, 8, 9)]
    assert list(pbs.account(Replies(qstat=Reply(153, text, UNKNOWN.stderr)), inquiries)) == ["8.head"]


@both
def test_traces_follow_the_last_run_of_each_element(pbs):
    def trace(job, *events):
        return f"\nJob: {job}\n\n" + "".join(f"01/02/2026 03:04:05  S    {event}\n" for event in events)

    run, deleted = "Job Run at request of root@head", "Job deleted at request of maui@head"
    text = trace("7[0].head", run, "Exit_status=-3", run)
    text += trace("7[1].head", run, deleted, "Exit_status=271 resources_used.walltime=00:01:02")
    text += trace("7[2].head", deleted, "dequeuing from batch, state 1")
    elements = ("7[0].head", "7[1].head", "7[2].head")
    ask = Replies(qstat=UNKNOWN, tracejob=text)
    found = pbs.account(ask, [Inquiry("7[].head", time.time() - 1.5 * 86400, Resources(walltime=60), elements)])
    assert {job: status.state for job, status in found.items()} == {"7[1].head": "timeout", "7[2].head": "cancelled"}
    assert ask.asked[-1] == ["tracejob", "-n", "3", *elements]


@both
@pytest.mark.parametrize(
    ("stdout", "job"),
    [
        ("12.head.example.org\n", "12.head.example.org"),
        ("Release\n2026.1\n12[].head\n40\nhours left\n", "12[].head"),
        ("12\r\n", "12"),
    ],
)
def test_the_id_in_a_reply(pbs, stdout, job):
    assert pbs.submit(Replies(qsub=stdout), spec()) == job


@both
@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(0, "thank you, 12 hours left\n"), Garbled),
        (Reply(1, "2026\n", "qsub: Unknown queue"), Refused),
        (Reply(1, "", "qsub: wall time out of range"), Refused),
        (Reply(1, "", "qsub: submit error (Maximum number of jobs already in queue for user)"), Busy),
        (Reply(38, "", "qsub: would exceed queue long's per-user limit"), Busy),
        (Reply(1, "", "qsub: Array job exceeds server or queue size limit"), TooLarge),
        (Reply(1, "", "qsub: submit error (Queue does not allow job arrays)"), TooLarge),
        (Reply(1, "", "qsub: Error (15085 - Time out) submitting job"), Unanswered),
        (DOWN, Unanswered),
    ],
)
def test_failed_submissions(pbs, reply, error):
    with pytest.raises(error) as raised:
        pbs.submit(Replies(qsub=reply), spec())
    assert type(raised.value) is error
    assert reply.words in str(raised.value)


@both
def test_cancelling_forgives_only_jobs_that_are_over(pbs):
    over = "qdel: Job has finished 7.head\nqdel: nonexistent job id: 8.head\n"
    pbs.cancel(Replies(qdel=Reply(35, "", over)), ["7.head", "8.head"])
    for stderr in (f"{over}qdel: Server could not connect to MOM 9.head\n", f"{over}qdel: Unauthorized Request\n", ""):
        with pytest.raises(Unanswered):
            pbs.cancel(Replies(qdel=Reply(1, "", stderr)), ["7.head", "8.head", "9.head"])


def test_pbspro_never_mixes_jobs_in_one_qdel():
    ask = Replies(qdel="")
    PBSPRO.cancel(ask, ["7.head", "8[0].head", "9[1].head", "7.far", "8[2].head", "9[].head", "7.head", "8[2].far"])
    batches = [["7.head"], ["8[0].head", "8[2].head"], ["9[].head"], ["7.far"], ["8[2].far"]]
    assert [argv[1:] for argv in ask.asked] == batches


@pytest.mark.parametrize("complaint", ["Unauthorized Request", "Server could not connect to MOM"])
def test_jobs_that_cannot_be_deleted_do_not_shield_the_others(complaint):
    ask, ids = Replies(qdel=[*[Reply(1, "", f"qdel: {complaint}\n")] * 5, ""]), [f"{n}.head" for n in range(9)]
    with pytest.raises(Unanswered, match=complaint):
        PBSPRO.cancel(ask, ids)
    assert [argv[1] for argv in ask.asked] == ids


@pytest.mark.parametrize("replies", [{}, {"qdel": DOWN}], ids=["hangs", "refuses"])
def test_an_outage_costs_few_commands_and_spares_other_servers(replies):
    ask = Replies(**replies)
    with pytest.raises(Unanswered):
        PBSPRO.cancel(ask, [*(f"{n}.head" for n in range(1000)), "7.far"])
    assert [argv[1] for argv in ask.asked] == ["0.head", "1.head", "2.head", "7.far"]


def test_one_qdel_that_hangs_does_not_stop_the_rest():
    deleted = []

    def ask(argv):
        if int(argv[1]) % 2:
            raise Unanswered("qdel gave no answer")
        deleted.append(argv[1])
        return Reply(0)

    with pytest.raises(Unanswered):
        PBSPRO.cancel(ask, list("12345678"))
    assert deleted == list("2468")


@both
@pytest.mark.parametrize(
    ("kill", "state"),
    [
        ("walltime 65 exceeded limit 60", State.TIMEOUT),
        ("mem job total 9000 kb exceeded limit 8000 kb", State.OUT_OF_MEMORY),
        ("ncpus 7.9 exceeded limit 1 (burst)", State.FAILED),
    ],
)
def test_the_jobs_own_log_names_the_limit(pbs, kill, state):
    assert pbs.explain(Status(State.LOST), f"Terminated\n=>> PBS: job killed: {kill}\n") == Status(state, kill)
    assert pbs.explain(Status(State.LOST), "Terminated\n") == Status(State.LOST)


@both
def test_queue_limits(pbs):
    queues = "Queue: feed\n    queue_type = Route\n\nQueue: big\n    resources_max.walltime = 240:00:00\n"
    queues += "    resources_max.mem = 2tb\n    resources_max.ncpus = 96\n    resources_default.mem = 1gb\n"
    ask = Replies(qstat=["Server: head\n    default_queue = feed\n", queues])
    assert pbs.queues(ask) == [Queue("feed", True), Queue("big", walltime=864000, memory=2 << 20, threads=96)]


@both
def test_a_routing_queue_offers_what_its_destinations_do(pbs):
    def queue(name, kind, **attributes):
        return record(name, queue_type=kind, **attributes).replace("Job Id", "Queue")

    queues = queue("feed", "Route", route_destinations="short,on", resources_max__ncpus=8)
    queues += queue("on", "Route", route_destinations="feed,big") + queue("out", "Route", route_destinations="q@far")
    queues += queue("short", "Execution", resources_max__walltime=60, resources_max__mem="4gb") + queue(
        "big", "Execution"
    )
    found = pbs.queues(Replies(qstat=["Server: head\n    default_queue = feed\n    resources_max.mem = 1gb\n", queues]))
    assert [queue for queue in found if queue.name in ("feed", "out")] == [
        Queue("feed", True, walltime=60, memory=4096, threads=8),
        Queue("feed", True, memory=1024, threads=8),
        Queue("out"),
    ]


@both
def test_memory_that_is_asked_for_in_another_resource_is_not_held_to_the_limit_on_mem(pbs):
    assert pbs.as_queues_see(Resources(memory=64), Settings(memory_resource=("pvmem",)), {}).memory is None
    assert pbs.as_queues_see(Resources(memory=64), Settings(), {}).memory == 64


@both
def test_a_job_on_another_server_is_asked_for_by_its_id(pbs):
    ask = Replies(qstat=[record("7.head", job_state="Q"), record("7.far.example", job_state="R")])
    states = {job: status.state for job, status in pbs.statuses(ask, ["7.head", "7.far"]).items()}
    assert (states, ask.asked[1][-1]) == ({"7.head": "pending", "7.far": "running"}, "7.far")
    with pytest.raises(Unanswered):
        pbs.statuses(Replies(qstat=["", DOWN]), ["7.far"])


def test_a_moved_job_ends_as_its_new_server_says():
    moved = record("7.head", job_state="M", queue="long@far")
    ask = Replies(qstat=[moved, record("7.head", job_state="F", Exit_status=-29)])
    assert PBSPRO.account(ask, [Inquiry("7.head")])["7.head"].state is State.TIMEOUT
    assert ask.asked[1][-1] == "7.head@far"
    assert PBSPRO.statuses(Replies(qstat=["", moved, UNKNOWN]), ["7.head"]) == {}


@both
@pytest.mark.parametrize("notice", ["Maintenance on Friday\n", "qstat: warning: your password expires\n"])
def test_a_notice_does_not_hide_that_a_job_has_gone(pbs, notice):
    ask = Replies(qstat=[Reply(0, "", notice), Reply(153, "", notice + UNKNOWN.stderr)])
    assert pbs.statuses(ask, ["7.head"]) == {}


@both
def test_a_notice_that_reads_like_an_outage_does_not_spoil_an_answer(pbs):
    notice = "Logins time out after an hour\n"
    assert list(listed(pbs, Reply(0, record("7.head", job_state="R"), notice))) == ["7.head"]
    pbs.cancel(Replies(qdel=Reply(0, "", notice)), ["7.head"])
