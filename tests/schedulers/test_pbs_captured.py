"""Every reply in `captured`, from real OpenPBS 23.06 and Torque 6.1.3, and that the stand-ins say the same."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gridflow.errors import Refused, TooLarge, Unanswered
from gridflow.model import State, Status
from gridflow.model.resources import Resources
from gridflow.schedulers import load
from gridflow.schedulers.base import Inquiry, Queue, Reply
from tests import standins
from tests.schedulers.replies import Replies, spec

FOLDER = Path(__file__).with_name("captured")
SCHEDULERS = {"openpbs": load("pbspro"), "torque": load("torque")}
GONE = Reply(153, "", "qstat: Unknown Job Id 1.head\n")


def read(name):
    """A file's command, and its reply. A long listing is cut short, and has no status then."""
    command, _, text = (FOLDER / f"{name}.txt").read_text().partition("\n")
    text, _, status = text.partition("--- status ")
    stdout, _, stderr = text.removesuffix("[cut]\n").partition("--- stderr\n")
    return shlex.split(command.removeprefix("$ ")), Reply(int(status or 0), stdout, stderr)


def described(status):
    """The state; then, as far as there are any, the exit status, the seconds and the peak in KiB."""
    if status.state is State.PENDING:
        return f"pending {status.detail}"
    usage = status.usage
    figures = (usage.exit_status, usage.wall_t, usage.max_rss and usage.max_rss // 1024)
    return " ".join(
        [status.state, *(f"{n}{unit}" for n, unit in zip(figures, ("", "s", "k"), strict=True) if n is not None)]
    )


def jobs(expected):
    """What accounting, and for a live job the poll, reads from the reply."""

    def check(pbs, reply):
        inquiries = [Inquiry(job) for job in {pbs.whole_job(f"{element}.head") for element in expected} or ["1.head"]]
        found = pbs.account(Replies(qstat=reply), inquiries)
        assert {job.removesuffix(".head"): described(status) for job, status in found.items()} == expected
        assert reply.status or pbs.statuses(Replies(qstat=reply), []) == found
        ran = [status.usage for status in found.values() if status.usage.wall_t is not None]
        assert all(usage.hostname == "head" and usage.start_time <= usage.end_time for usage in ran)

    return check


def converted(read_jobs, expected):
    """For a format that gridflow does not ask for: it is no answer, and its attributes read rightly."""

    def check(pbs, reply):
        is_no_list(pbs, reply)
        records = ""
        for job, attributes in read_jobs(reply.stdout).items():
            records += f"Job Id: {job}\n"
            for name, value in attributes.items():
                pairs = {f"{name}.{key}": part for key, part in value.items()} if type(value) is dict else {name: value}
                records += "".join(f"    {key} = {part}\n" for key, part in pairs.items())
        jobs(expected)(pbs, Reply(0, records))

    return check


def from_json(text):
    return json.loads(text)["Jobs"]


def from_xml(text):
    return {
        job.findtext("Job_Id"): {part.tag: part.text or {leaf.tag: leaf.text for leaf in part} for part in job}
        for job in ElementTree.fromstring(text)
    }


def is_no_list(pbs, reply):
    with pytest.raises(Unanswered):
        pbs.statuses(Replies(qstat=reply), ["4.head"])


def with_token(expected, job):
    def check(pbs, reply):
        jobs(expected)(pbs, reply)
        assert pbs.find(Replies(qstat=reply), "abcdef123456", Resources()) == job
        assert pbs.find(Replies(qstat=reply), "654321fedcba", Resources()) is None

    return check


def traced(job, expected):
    def check(pbs, reply):
        assert described(pbs.account(Replies(qstat=GONE, tracejob=reply), [Inquiry(job)])[job]) == expected

    return check


def submitted(job):
    def check(pbs, reply):
        assert pbs.submit(Replies(qsub=reply), spec()) == job

    return check


def refused(kind, words):
    def check(pbs, reply):
        with pytest.raises(kind, match=words):
            pbs.submit(Replies(qsub=reply), spec())

    return check


def cancels(pbs, reply):
    pbs.cancel(ask := Replies(qdel=reply), ["1.head"])
    assert ask.asked == [["qdel", "1.head"]]


def names_the_limit(pbs, reply):
    assert pbs.explain(Status(State.LOST), reply.stdout) == Status(State.TIMEOUT, "walltime 5 exceeded limit 3")


def is_recognised(pbs, reply):
    assert [one for one in (*SCHEDULERS.values(), load("sge")) if one.recognises(Replies(qstat=reply))] == [pbs]


def gives_the_queues(pbs, _):
    system = "torque" if pbs.name == "torque" else "openpbs"
    ask = Replies(qstat=[read(f"{system}-B-f")[1], read(f"{system}-Q-f")[1]])
    assert pbs.queues(ask) == [Queue("workq", True), Queue("short", walltime=600, memory=1024, threads=2)]


def gives_no_queues(pbs, reply):
    assert pbs.queues(Replies(qstat=reply)) == []


def is_asked_again_without_history(pbs, reply):
    ask = Replies(qstat=[reply, read("openpbs-f-held")[1]])
    assert list(pbs.account(ask, [Inquiry("41.head")])) == ["41.head"]
    assert ["-x" in argv for argv in ask.asked] == [True, False]


BOTH = {
    "B-f": gives_the_queues,
    "Q-f": gives_the_queues,
    "Q": gives_no_queues,
    "f-unknown": jobs({}),
    "qdel": cancels,
    "qdel-finished": cancels,
    "qdel-finished-element": cancels,
    "qdel-unknown": cancels,
    "qsub-bad-queue": refused(Refused, "Unknown queue"),
    "qsub-bad-resource": refused(Refused, "Resource_List.bogus"),
    "qsub-over-limit": refused(Refused, "resource limits"),
    "table": is_no_list,
    "version": is_recognised,
    "walltime-job-log": names_the_limit,
}
OPENPBS_ARRAY = {"42[0]": "completed 0 1s 8960k", "42[1]": "failed 4 1s 10340k", "42[2]": "running 10360k"}
OPENPBS = {
    "f-array": jobs(OPENPBS_ARRAY),
    # The other elements had ended by themselves, and the server has given them the array's status.
    "f-array-deleted": jobs({"42[2]": "cancelled 143 38s 10360k"}),
    "f-array-held": jobs({"43[0]": "pending held", "43[1]": "pending held"}),
    "f-array-held-deleted": jobs({}),
    "f-deleted-held": jobs({"41": "cancelled"}),
    "f-deleted-running": jobs({"40": "cancelled 143 36s 10452k"}),
    "f-exit-3": jobs({"38": "failed 3 1s"}),
    "f-finished": jobs({}),
    "f-held": jobs({"41": "pending held"}),
    "f-running": with_token({"40": "running 10452k"}, "40.head"),
    "f-running-one-line": with_token({"40": "running 10452k"}, "40.head"),
    "f-walltime-kill": jobs({"39": "timeout 10s 10652k"}),
    "json": converted(from_json, {"40": "running 10452k"}),
    "json-array": converted(from_json, OPENPBS_ARRAY),
    "poll": with_token({"40": "running 10452k", "41": "pending held"}, "40.head"),
    "qsub-array": submitted("42[].head"),
    "qsub-array-not-rerunnable": refused(TooLarge, "non-rerunable"),
    "qsub-array-of-one": refused(Refused, "illegal -J value"),
    "qsub-array-too-large": refused(TooLarge, "size limit"),
    "qsub-plain": submitted("37.head"),
    "tracejob": traced("39.head", "timeout 10s 10652k"),
    "x-f-history-off": is_asked_again_without_history,
    "x-f-ok": jobs({"37": "completed 0 1s 10428k"}),
    "x-f-unknown": jobs({}),
}
TORQUE_ENDED = {"6[0]": "completed 0 0s 10764k", "6[1]": "failed 4 0s 3224k"}
TORQUE = {
    "f-array": jobs(TORQUE_ENDED | {"6[2]": "running 10864k"}),
    "f-array-deleted": jobs(TORQUE_ENDED | {"6[2]": "cancelled 143 30s 10864k"}),
    "f-array-held": jobs({"7[0]": "pending held", "7[1]": "pending held"}),
    "f-array-held-deleted": jobs({"7[0]": "cancelled", "7[1]": "cancelled"}),
    "f-deleted-held": jobs({"5": "cancelled"}),
    "f-deleted-running": jobs({"4": "cancelled 143 31s 8016k"}),
    "f-exit-3": jobs({"2": "failed 3 1s 10432k"}),
    "f-finished": jobs({"1": "completed 0 1s"}),
    "f-held": jobs({"5": "pending held"}),
    "f-running": with_token({"4": "running 8016k"}, "4.head"),
    "f-running-one-line": with_token({"4": "running 8016k"}, "4.head"),
    "f-walltime-kill": jobs({"3": "timeout 5s 9132k"}),
    # The second record is cut before its exit status, which must not make it a job that never started.
    "poll": jobs({"0": "completed 0 0s"}),
    "qsub-array": submitted("6[].head"),
    "qsub-array-not-rerunnable": submitted("12[].head"),
    "qsub-array-of-one": submitted("11[].head"),
    "qsub-plain": submitted("1.head"),
    "tracejob": traced("3.head", "timeout 5s 9132k"),
    "xml": converted(from_xml, {"4": "running 8016k"}),
}
EXPECTED = {
    f"{system}-{name}": check
    for system, own in (("openpbs", OPENPBS), ("torque", TORQUE))
    for name, check in (BOTH | own).items()
}


def test_every_file_has_an_expectation():
    assert {path.stem for path in FOLDER.iterdir()} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_captured_reply(name):
    EXPECTED[name](SCHEDULERS[name.partition("-")[0]], read(name)[1])


@pytest.mark.parametrize(("site", "system"), [("pbspro", "openpbs"), ("torque", "torque")], indirect=["site"])
def test_the_stand_ins_answer_as_the_real_ones_did(site, system, write):
    def gist(status, stdout, stderr):
        first_lines = (stream.partition("\n")[0] for stream in (stdout, stderr))
        return status, *(re.sub(r"\d+(\[\])?(\.head\S*)?", r"N\1", line) for line in first_lines)

    def compare(name, *argv):
        command, real = read(f"{system}-{name}")
        ours = subprocess.run(argv or command, capture_output=True, text=True)
        assert gist(ours.returncode, ours.stdout, ours.stderr) == gist(real.status, real.stdout, real.stderr), name
        return ours.stdout.strip()

    standins.configure(slots=0)
    write("ok.sh", "true\n")
    write("mixed.sh", "true\n")
    ids = {path.stem: compare(path.stem.partition("-")[2]) for path in FOLDER.glob(f"{system}-qsub-*")}
    for name in ("version", "f-unknown", "qdel-unknown"):
        compare(name)
    for name, job in (("", ids[f"{system}-qsub-plain"]), ("-element", ids[f"{system}-qsub-array"].replace("[", "[0"))):
        compare("qdel", "qdel", job)
        ours, real = (
            subprocess.run(["qdel", job], capture_output=True, text=True),
            read(f"{system}-qdel-finished{name}")[1],
        )
        assert (ours.returncode, ours.stderr.split()[:-1]) == (real.status, real.stderr.split()[:-1])
