"""LSF's replies, captured and written."""

import json
import time

import pytest

from gridflow.errors import Busy, Garbled, Refused, TooLarge, Unanswered
from gridflow.model import State, Status, Usage
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import load
from gridflow.schedulers._lsf_text import COLUMNS
from gridflow.schedulers.base import Inquiry, Queue, Reply
from tests.schedulers.replies import TOKEN, Replies, sample, spec

LSF = load("lsf")
FORGOTTEN = Reply(255, "", "Job <7> is not found\n")
DOWN = Reply(255, "", "LSF is down. Please wait...\n")


def row(**cells):
    return "|".join(str(({"jobid": 7, "jobindex": 0} | cells).get(name) or "-") for name in COLUMNS.split()) + "\n"


def listed(reply):
    return LSF.statuses(Replies(bjobs=reply), [])


def history(job, *events, age=0, with_year=False):
    """As `bhist -l` prints it, wrapped in mid-word."""
    date = time.ctime(time.time() - age)[: 24 if with_year else 19]
    lines = [f"Job <{job}>, Command <echo Done successfully>", *(f"{date}: {event};" for event in events)]
    indent = "\n" + " " * (len(date) + 2)
    return "".join(indent.join(line[at : at + 47] for at in range(0, len(line), 47)) + "\n" for line in lines)


def test_captured_submission():
    assert LSF.submit(Replies(bsub=sample("lsf/bsub_reply.txt")), spec()) == "764254593"


def test_captured_rows():
    captured = (line.split("|") for line in sample("lsf/bjobs_o_delimited.txt").splitlines())
    text = "".join(row(jobid=cells[0], stat=cells[1], exit_reason=cells[2], exec_host=cells[3]) for cells in captured)
    statuses = listed(Reply(255, text, "Job <864220165> is not found\n"))
    assert [status.state for status in statuses.values()] == [
        "timeout",
        *["pending"] * 2,
        *["running"] * 3,
        "completed",
    ]
    assert statuses["764399747"].usage.hostname == "node00000000004"


def test_captured_figures():
    (record,) = json.loads(sample("lsf/bjobs_json_done.txt"))["RECORDS"]
    usage = Usage(0, "exec-host", wall_t=1, cpu_t=1, max_rss=round(5.2 * 2**30))
    cells = {name.lower(): value for name, value in record.items()}
    assert listed(row(**cells)) == {"22005": Status(State.COMPLETED, usage=usage)}


def test_captured_accounting():
    ask = Replies(bjobs=FORGOTTEN, bacct=sample("lsf/bacct_l_killed.txt"))
    status = LSF.account(ask, [Inquiry("3224113")])["3224113"]
    assert (status.state, status.detail) == (State.CANCELLED, "TERM_OWNER: job killed by owner")
    usage = status.usage
    assert (usage.exit_status, usage.hostname, usage.cpu_t, usage.max_rss) == (None, "node1", 0.04, 2**20)


@pytest.mark.parametrize(
    ("cells", "state", "exit_status"),
    [
        *(({"stat": word}, "pending", None) for word in ("PEND", "PROV", "WAIT", "PSUSP")),
        *(({"stat": word}, "running", None) for word in ("RUN", "USUSP", "SSUSP", "UNKWN", "NEWWORD")),
        ({"stat": "ZOMBI"}, "node_failure", None),
        ({"stat": "DONE"}, "completed", 0),
        ({"stat": "EXIT"}, "failed", None),
        ({"stat": "EXIT", "exit_code": "0"}, "failed", None),
        ({"stat": "EXIT", "exit_code": 140}, "failed", 140),
        ({"stat": "EXIT", "exit_code": 140, "exit_reason": "TERM_RUNLIMIT: job killed"}, "timeout", 140),
        ({"stat": "EXIT", "exit_code": 130, "exit_reason": "TERM_MEMLIMIT: job killed"}, "out_of_memory", 130),
        ({"stat": "EXIT", "exit_code": 130, "exit_reason": "TERM_FORCE_ADMIN: job killed"}, "cancelled", 130),
        ({"stat": "EXIT", "exit_reason": "TERM_PREEMPT: job killed after preemption"}, "node_failure", None),
        ({"stat": "EXIT", "exit_code": 137, "exit_reason": "TERM_EXTERNAL_SIGNAL: a signal"}, "failed", 137),
    ],
)
def test_states(cells, state, exit_status):
    status = listed(row(**cells))["7"]
    assert (status.state, status.usage.exit_status) == (state, exit_status)


def test_elements_figures_and_reasons():
    text = "Welcome, 12 hours left\n" + row(jobindex=2, stat="PEND", pend_reason="Waits for a|b;")
    figures = {"run_time": "75 second(s)", "cpu_used": "290.5 second(s)", "max_mem": "512 Mbytes"}
    assert listed(text + row(jobindex=1, stat="DONE", exec_host="4*n1:n2", **figures)) == {
        "7[2]": Status(State.PENDING, "Waits for a|b"),
        "7[1]": Status(State.COMPLETED, usage=Usage(0, "n1", wall_t=75, cpu_t=290.5, max_rss=2**29)),
    }


def test_sites_that_show_the_index_in_the_id():
    assert list(listed(row(jobid="7[2]", jobindex=2, stat="RUN"))) == ["7[2]"]
    assert LSF.find(Replies(bjobs=f"7[1]|{TOKEN}|-\n"), TOKEN, Resources()) == "7"


@pytest.mark.parametrize("status", [0, 255])
def test_an_empty_queue_has_either_exit_status(status):
    assert listed(Reply(status, "", "No job found\n")) == {}


@pytest.mark.parametrize(
    "reply",
    [DOWN, Reply(0, "", DOWN.stderr), Reply(0, "Closed for repairs\n"), Reply(255), Reply(-9, row(stat="RUN"))],
)
def test_no_answer_is_never_an_empty_queue(reply):
    with pytest.raises(Unanswered):
        listed(reply)
    with pytest.raises(Unanswered):
        LSF.find(Replies(bjobs=reply), TOKEN, Resources())


def test_rows_that_cannot_be_read_are_no_answer():
    with pytest.raises(Unanswered):
        listed("7|RUN\n")


def test_the_logs_are_read_only_for_what_bjobs_has_forgotten():
    ask = Replies(bjobs=row(jobid=6, stat="DONE"), bhist=history(7, "Submitted", "Done successfully"), bacct="")
    assert set(LSF.account(ask, [Inquiry("6"), Inquiry("7"), Inquiry("8")])) == {"6", "7"}
    assert ask.asked[1:] == [["bhist", "-l", "-n", "0", "7", "8"], ["bacct", "-l", "8"]]


@pytest.mark.parametrize("with_year", [False, True])
def test_histories(with_year):
    started = ("Submitted from host <head>", "Dispatched 4 Task(s) on Host(s) <4*n1>", "Starting (Pid 9)")
    limit = "Completed <exit>; TERM_MEMLIMIT: job killed after reaching LSF memory usage limit"
    stories = {
        "7[1]": (*started, "Exited with exit code 130. The CPU time used is 2.5 seconds", limit),
        "7[2]": (*started, "Exited by signal 9"),
        "7[3]": (*started, "Exited with exit code 1", "Pending: Job has been requeued"),
        "7[4]": (*started, "Exited with exit code 1", *started[1:], "Done successfully"),
        "7[5]": started,
    }
    text = "".join(
        history(job, *events, with_year=with_year) + "\nMAX MEM: 2 Gbytes;  AVG MEM: 1 Gbytes\n"
        for job, events in stories.items()
    )
    found = LSF.account(Replies(bjobs=FORGOTTEN, bhist=text), [Inquiry("7", time.time())])
    assert {job: (status.state, status.usage.exit_status) for job, status in found.items()} == {
        "7[1]": ("out_of_memory", 130),
        "7[2]": ("failed", 137),
        "7[4]": ("completed", 0),
    }
    usage = found["7[1]"].usage
    assert (usage.hostname, usage.cpu_t, usage.max_rss) == ("n1", 2.5, 2**31)


def test_an_older_job_of_the_same_id_is_passed_over():
    ask = Replies(bjobs=FORGOTTEN, bhist=history(7, "Submitted", "Done successfully", age=200 * 86400))
    assert LSF.account(ask, [Inquiry("7", time.time())]) == {}


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(0, "Job <12> is interesting\n"), Garbled),
        (Reply(255, "", "long: No such queue. Job not submitted."), Refused),
        (Reply(255, "", "User <me>: Pending job threshold reached. Job not submitted."), Busy),
        (Reply(255, "", "Job array index too large. Job not submitted."), TooLarge),
        (Reply(255, "", "Failed in an LSF library call: End of file. Job not submitted."), Unanswered),
        (DOWN, Unanswered),
    ],
)
def test_failed_submissions(reply, error):
    with pytest.raises(error) as raised:
        LSF.submit(Replies(bsub=reply), spec())
    assert type(raised.value) is error


def test_a_job_from_the_drmaa_library_is_found_by_its_command():
    text = f"6|other|sleep 1\n7|-|/data/work/{TOKEN}/job.sh\n"
    assert LSF.find(Replies(bjobs=text), TOKEN, Resources()) == "7"


def test_cancelling_forgives_only_jobs_that_are_over():
    over = "Job <7>: Job has already finished\nJob <8>: No matching job found\n"
    LSF.cancel(Replies(bkill=Reply(255, "Job <9> is being terminated\n", over)), ["7", "8", "9"])
    for reply in (DOWN, Reply(255, "", f"{over}Job <9>: User permission denied\n")):
        with pytest.raises(Unanswered):
            LSF.cancel(Replies(bkill=reply), ["7", "8", "9"])


def test_the_report_in_the_jobs_log_names_the_limit():
    killed = "TERM_RUNLIMIT: job killed after reaching LSF run time limit.\nExited with exit code 140.\n"
    assert LSF.explain(Status(State.LOST), killed).state is State.TIMEOUT
    assert LSF.explain(Status(State.FAILED), "TERM_REQUEUE_OWNER: job killed and requeued.\n") == Status(State.FAILED)


def test_queue_limits_are_the_maxima():
    text = (
        "QUEUE: normal\n  -- For most jobs.  This is the default\n  queue.\n\nDEFAULT LIMITS:\n RUNLIMIT\n 60.0 min\n"
    )
    text += "\nMAXIMUM LIMITS:\n CPULIMIT      RUNLIMIT\n 9.0 min of n1    720.0 min of n1\n\n TASKLIMIT\n 1 4 16\n"
    text += "\nQUEUE: open\n\nDEFAULT LIMITS:\n RUNLIMIT\n 60.0 min\n\nSCHEDULING PARAMETERS\n"
    assert LSF.queues(Replies(bqueues=text)) == [Queue("normal", True, walltime=43200, threads=16), Queue("open")]


@pytest.mark.parametrize(
    ("reply", "given", "expected"),
    [
        ("\tRESOURCE_RESERVE_PER_TASK = Y\n", None, True),
        ("\tRESOURCE_RESERVE_PER_SLOT = N\n", None, False),
        ("\tRESOURCE_RESERVE_PER_TASK = Y\n", False, False),
        (DOWN, None, None),
    ],
)
def test_the_site_is_asked_whether_it_reserves_for_each_slot(reply, given, expected):
    request = Resources(threads=4, memory=8192)
    settings = LSF.complete_settings(Replies(bparams=reply), request, Settings(memory_per_slot=given))
    assert settings.memory_per_slot is expected


@pytest.mark.parametrize(
    ("reason", "stuck"),
    [
        ("Dependency condition invalid or never satisfied;", True),
        ("Job no longer satisfies queue TASKLIMIT configuration;", True),
        ("Job dependency condition not satisfied;", False),
        ("Not usable to the queue: 3 hosts;", False),
    ],
)
def test_reasons_that_never_clear(reason, stuck):
    assert listed(row(stat="PEND", pend_reason=reason))["7"].stuck is stuck


def test_an_answer_counts_though_lsf_first_asked_for_patience():
    patience = "LSF is processing your request. Please wait ...\n"
    status = LSF.statuses(Replies(bjobs=Reply(0, row(stat="RUN", exec_host="2*n1@far"), patience)), ["7"])["7"]
    assert (status.state, status.usage.hostname) == ("running", "n1")
    LSF.cancel(Replies(bkill=Reply(0, "Job <7> is being terminated\n", patience)), ["7"])


def test_each_of_several_default_queues_is_one():
    text = "QUEUE: a\n  -- Short.  This is one of the default queues.\nQUEUE: b\n  -- Long.\n"
    assert [queue.is_default for queue in LSF.queues(Replies(bqueues=text))] == [True, False]
