"""Real Grid Engine, with the rules and defaults that sites and users have."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest

import gridflow
from gridflow.backends.batch.commands import asker
from gridflow.errors import Unanswered
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import _sge_verification, load
from gridflow.schedulers.base import Inquiry, flatten
from tests.backends.helpers import TOKEN, spec
from tests.testbed import until

sge = load("sge")
by_commands = pytest.mark.parametrize("site", ["sge"], indirect=True)
both_ways = pytest.mark.parametrize("site", ["sge", "sge-drmaa"], indirect=True)
LATER = ("-a", "203701010000")


def say(*argv, stdin=None):
    return subprocess.run(argv, input=stdin, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def undo():
    with contextlib.ExitStack() as stack:
        yield lambda *argv: stack.callback(subprocess.run, argv, capture_output=True)


@pytest.fixture
def qsub(site, undo):
    def submit(*options, script="true"):
        job = say("qsub", "-terse", "-S", "/bin/bash", "-j", "y", "-o", "/dev/null", *options, stdin=script)
        undo("qdel", job := job.strip().partition(".")[0])
        return job

    return submit


@pytest.fixture
def no_patience(monkeypatch):
    monkeypatch.setattr(_sge_verification, "FIRST_AFTER", 0)


@pytest.mark.alone
@by_commands
def test_only_jobs_that_no_queue_can_ever_run_are_stuck(site, undo, qsub, no_patience):
    def add(flag, removal, name, text):
        Path("new").write_text(text)
        say("qconf", flag, "new")
        undo("qconf", removal, name)

    def queue(name, **changes):
        text = say("qconf", "-sq", "main.q")
        for key, value in {"qname": name, **changes}.items():
            text = re.sub(rf"^{key} .*", f"{key} {value}", text, flags=re.MULTILINE)
        add("-Aq", "-dq", name, text)

    say("qconf", "-au", "nobody", "others")
    undo("qconf", "-dul", "others")
    queue("private.q", user_lists="others")
    queue("off.q", initial_state="disabled")
    expected = {
        "-l gpu=3": "offers only hc:gpu=2",
        "-t 1-2 -l mem_total=900T": "offers only hl:mem_total",
        "-q private.q": "has no permission",
        "-pe smp 999": 'cannot run in PE "smp"',
        "-pe smp 2 -l gpu=3": "with -l gpu=3",
        "-q off.q": "",
        "-q off.q -pe smp 2": "",
        "-l mem_free=1M": "",
        "-pe smp 2 -l mem_free=1M": "",
    }

    def check(options, words):
        job = qsub(*LATER, *options.split())
        listed = sge.statuses(asker(sge, Settings()), [job])
        statuses = [status for element, status in listed.items() if sge.whole_job(element) == job]
        assert {status.stuck for status in statuses} == {bool(words)}, options
        assert words in statuses[0].detail

    for options, words in expected.items():
        check(options, words)
    add("-Arqs", "-drqs", "quota", "{\nname quota\nenabled TRUE\nlimit users * to gpu=1\n}\n")
    check("-l gpu=2", 'in rule "quota/1"')
    say("qconf", "-drqs", "quota")
    queue("drained.q", slots=0)
    check("-q drained.q", "")
    undo("qrdel", re.search(r"\d+", say("qrsub", "-d", "3600", "-q", "main.q", "-l", "gpu=2"))[0])
    check("-q main.q -l gpu=1", "")


@both_ways
def test_a_list_that_can_never_start_fails_with_the_reason_and_is_deleted(site, no_patience):
    with pytest.raises(gridflow.JobError, match=r"no queue can ever run it.*offers only hl:arch") as raised:
        gridflow.run(["true", "false"], job_options="-l arch=none")
    job = sge.whole_job(raised.value.results[0].job_id)
    until(lambda: subprocess.run(["qstat", "-j", job], capture_output=True).returncode)


@by_commands
def test_without_preflight_a_job_that_fits_no_host_waits(site, undo, no_patience, write):
    write(f"{TOKEN}/job.sh", "true\n")
    ask = asker(sge, Settings())
    for preflight in (True, False):
        job = sge.submit(ask, spec(settings=Settings(preflight=preflight), folder=os.getcwd(), gpus=3))
        undo("qdel", job)
        assert sge.statuses(ask, [job])[job].stuck is preflight


@by_commands
def test_what_the_job_is_given_beside_extra_options(qsub):
    def given(extra):
        resources = Resources(2, 800, 60, gpus=1, queue="main.q", extra=tuple(extra.split()))
        job = qsub("-h", *flatten(sge.options("a", resources, Settings(parallel_environment="smp"))))
        lines = re.findall(r"^(?:hard.\w+|parallel environment): +(.*)", say("qstat", "-j", job), re.MULTILINE)
        return set(",".join(lines).split(","))

    usual = {"h_vmem=400M", "h_rt=60", "gpu=1", "main.q", "smp range: 2"}
    assert given("-l arch=x") == usual | {"arch=x"}
    assert given("-soft -q main.q@localhost -l h_rt=9") == usual
    assert given("-l gpu=2 -q *.q") == usual - {"gpu=1", "main.q"} | {"gpu=2", "*.q"}
    assert given("-pe smp 8") == usual - {"h_vmem=400M", "smp range: 2"} | {"h_vmem=100M", "smp range: 8"}


@both_ways
@pytest.mark.parametrize("more", ["", "-t 1-3 -verify -w v -now y"])
def test_defaults_that_would_change_the_submission_are_undone_and_the_others_stay(site, more):
    Path(".sge_request").write_text(f"# mine\n{more}\n-b y -cwd -j n -e /nowhere/log -S /bin/false -N x -A lab -soft\n")
    (result,) = gridflow.run("echo run >> runs; echo $SGE_TASK_ID $SGE_ACCOUNT")
    assert (result.stdout, Path("runs").read_text()) == ("undefined lab\n", "run\n")


@both_ways
def test_a_default_that_makes_qsub_wait(site):
    Path(".sge_request").write_text("-sync y\n")
    if site == "sge":
        with pytest.raises(gridflow.JobError, match=r'"-sync y" in \S+/.sge_request'):
            gridflow.run("true")
    else:
        assert gridflow.run("true")[0].state == "completed"


@by_commands
def test_defaults_of_qstat_hide_no_job(qsub, tmp_path, monkeypatch):
    running, held = qsub(script="sleep 300"), qsub("-h")
    until(lambda: sge.statuses(asker(sge, Settings()), [])[running].state == "running")
    # A copy of the cell, so that only this test has these defaults.
    common = tmp_path / "root/default/common"
    common.mkdir(parents=True)
    for path in Path(os.environ["SGE_ROOT"], "default/common").iterdir():
        (common / path.name).symlink_to(path)
    monkeypatch.setenv("SGE_ROOT", str(tmp_path / "root"))
    ask = asker(sge, Settings())
    for default in ("-g c", "-l gpu=9", "-q main.q@nowhere", "-u nobody -s z -f -ne"):
        (common / "sge_qstat").write_text(default)
        assert {running, held} <= sge.statuses(ask, []).keys(), default
        assert sge.queues(ask) == []
    (common / "sge_qstat").write_text("-qs d")
    with pytest.raises(Unanswered, match="sge_qstat"):
        sge.statuses(ask, [])


@by_commands
def test_accounting_of_soft_limits(qsub):
    hog = 'python3 -c "import time; held = bytearray(60 << 20); time.sleep(300)"'
    expected = {
        qsub("-l", "s_rt=2", script="sleep 300"): "timeout",
        qsub("-l", "s_rt=2", script="trap 'exit 138' USR1; sleep 300 & wait"): "timeout",
        qsub("-l", "s_cpu=1", script="while :; do :; done"): "timeout",
        qsub("-l", "s_vmem=100M", script=f"{hog} & {hog}"): "out_of_memory",
    }
    ask, inquiries = asker(sge, Settings()), [Inquiry(job) for job in expected]
    until(lambda: expected.keys().isdisjoint(sge.statuses(ask, [])))
    found = until(lambda: len(found := sge.account(ask, inquiries)) == len(expected) and found)
    assert {job: status.state for job, status in found.items()} == expected
