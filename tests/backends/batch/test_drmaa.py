"""The DRMAA child process: its life, its faults, and a host that has only the library."""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gridflow
from gridflow.backends import selection
from gridflow.backends.batch.drmaa import session
from gridflow.backends.batch.drmaa.endings import STATES_PER_POLL
from gridflow.call import launch
from gridflow.errors import ConfigError
from gridflow.model import State
from gridflow.model.resources import Resources
from tests.backends.helpers import Submitted, described, drmaa_children, has_ended, output
from tests.testbed import until

pytestmark = pytest.mark.parametrize("site", ["sge-drmaa", "slurm-drmaa"], indirect=True)

WAIT_FOR_GO = "echo started >> starts; until [ -e go ]; do sleep 0.1; done"


def command_line_executor(site):
    return {"sge": "SGEExecutor", "slurm": "SlurmExecutor"}[site.scheduler]


def cancel_by_hand(site, job):
    output("qdel" if site.scheduler == "sge" else "scancel", job)


@pytest.mark.parametrize("fault", [signal.SIGSEGV, signal.SIGSTOP], ids=["crash", "hang"])
def test_jobs_outlive_a_fault_of_the_library(site, fault, monkeypatch, caplog):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_COMMAND_TIMEOUT", "5s")
    survivor, victim = gridflow.submit(WAIT_FOR_GO), gridflow.submit("touch victim; sleep 300")
    until(lambda: Path("starts").exists() and Path("victim").exists() and victim.id)
    [child] = drmaa_children()
    child.send_signal(fault)

    [later] = gridflow.run("echo once >> later")
    cancel_by_hand(site, victim.id)
    assert victim.exception().results[0].state is State.CANCELLED
    Path("go").touch()

    assert (survivor.result().state, survivor.result().executor) == (State.COMPLETED, "GridExecutor")
    assert later.executor == command_line_executor(site)
    assert (Path("starts").read_text(), Path("later").read_text()) == ("started\n", "once\n")
    assert has_ended(child)
    assert drmaa_children() == []
    assert sum("DRMAA" in record.message and "still being watched" in record.message for record in caplog.records) == 1


def test_the_child_ends_with_its_parent_and_leaves_the_jobs(site):
    # The forked worker outlives the driver, and must not keep the child's pipes open.
    driver = (
        "import gridflow, os, sys, time\n"
        f"gridflow.submit({WAIT_FOR_GO + '; touch finished'!r})\n"
        "while not os.path.exists('starts'): time.sleep(0.05)\n"
        "if os.fork() == 0: print('forked', flush=True)\n"
        "sys.stdin.read(); os._exit(0)\n"
    )
    with subprocess.Popen([sys.executable, "-c", driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"forked\n"
        [child] = drmaa_children(process.pid)
        assert os.getsid(child.pid) == child.pid
        process.kill()
        until(lambda: has_ended(child))
    Path("go").touch()
    assert until(Path("finished").exists)


def run_in_worker(number):
    [result] = gridflow.run(f"echo {number}")
    return result.executor, result.stdout


def test_a_forked_worker_has_a_session_of_its_own(site):
    gridflow.start_session()
    [child] = drmaa_children()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(run_in_worker, range(2)) == [("GridExecutor", f"{number}\n") for number in range(2)]
    assert gridflow.run("true")[0].executor == "GridExecutor"
    assert drmaa_children() == [child]


@pytest.fixture
def in_worker(site, monkeypatch):
    """Calls a function in a forked worker, whose sessions are idle almost at once."""
    monkeypatch.setattr(session, "_IDLE_SECONDS", 0.1)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRMAA", "require")
    # A new testbed has no accounting file until a job has ended.
    Submitted(["true"]).ending()

    def call(function, *arguments):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(function, arguments)

    return call


def wait_without_a_child(statement, **options):
    job = gridflow.submit(statement, **options)
    until(lambda: job.id)
    until(lambda: not drmaa_children())
    return job


def two_jobs_with_a_pause():
    first = wait_without_a_child(WAIT_FOR_GO)
    second = wait_without_a_child(WAIT_FOR_GO, job_name="second")
    Path("go").touch()
    return [(job.result().state, job.result().executor) for job in (first, second)]


def test_a_worker_waits_without_its_child_and_submits_through_a_new_one(in_worker, commands):
    for name in ("qsub", "sbatch"):
        commands.add(name, 'real "$@"')
    assert in_worker(two_jobs_with_a_pause) == [(State.COMPLETED, "GridExecutor")] * 2
    assert Path("starts").read_text() == "started\n" * 2
    assert commands.calls("qsub") == commands.calls("sbatch") == []


def ending_in_worker(scheduler, fate):
    held = {"sge": "-h", "slurm": "--dependency=singleton"}[scheduler]
    options = {"job_name": f"fate{os.getpid()}"}
    running = wait_without_a_child("touch started; sleep 300", **options, job_time="3s" if fate == "late" else "10m")
    until(Path("started").exists)
    job = wait_without_a_child("true", **options, job_options=held) if fate == "deleted in the queue" else running
    if fate.startswith("deleted"):
        output("qdel" if scheduler == "sge" else "scancel", job.id)
    elif fate == "cancelled":
        job.cancel()
    state = launch.outcome(job).state if fate == "cancelled" else job.exception().results[0].state
    running.cancel()
    until(lambda: running.id not in output("qstat" if scheduler == "sge" else "squeue").split())
    return state


@pytest.mark.parametrize("fate", ["late", "deleted", "deleted in the queue", "cancelled"])
def test_a_worker_without_its_child_learns_why_a_job_died(site, in_worker, fate):
    expected = State.TIMEOUT if fate == "late" else State.CANCELLED
    assert in_worker(ending_in_worker, site.scheduler, fate) is expected


def children_once_idle_and_the_ending(whole_path):
    job = gridflow.submit(": >started; /bin/sleep 300")
    until(lambda: job.id and Path("started").exists())
    until(lambda: not any(frame_waits_for_idleness(frame) for frame in sys._current_frames().values()))
    children = len(drmaa_children())
    subprocess.run(["qdel", job.id], env={**os.environ, "PATH": whole_path}, check=True)
    return children, job.exception().results[0].state


def frame_waits_for_idleness(frame):
    return frame is not None and (frame.f_code.co_name == "_end_when_idle" or frame_waits_for_idleness(frame.f_back))


@pytest.mark.parametrize("lacking", ["the accounting file", "an answer from accounting", "commands"])
def test_a_worker_keeps_its_child_where_only_that_knows_why_a_job_died(site, in_worker, commands, lacking):
    if site.scheduler != "sge":
        pytest.skip("slurm-drmaa is told of no endings")
    commands.add("qacct", 'real -f "$0.absent" "$@"' if lacking == "the accounting file" else "exit 1")
    whole_path = os.environ["PATH"]
    if lacking == "commands":
        commands.hide_the_rest()
    assert in_worker(children_once_idle_and_the_ending, whole_path) == (1, State.CANCELLED)


def call_after_the_child_has_gone():
    gridflow.run("true")
    [own] = [made for made in selection._made.values() if isinstance(made, session.Session)]
    until(lambda: not drmaa_children())
    return own.call("states", 60, ids=[])


def test_a_call_that_waited_until_the_session_was_idle_opens_it_again(in_worker):
    assert in_worker(call_after_the_child_has_gone) == []


def test_closing_the_session_leaves_its_jobs_watched(site):
    job = gridflow.submit(WAIT_FOR_GO)
    until(lambda: job.id)
    gridflow.close_session()
    assert drmaa_children() == []
    Path("go").touch()
    assert job.result().state is State.COMPLETED
    assert gridflow.run("true")[0].executor == "GridExecutor"


def test_the_child_has_few_of_the_variables_and_the_job_has_all(site, monkeypatch):
    monkeypatch.setenv("MY_SETTING", "first")
    gridflow.start_session()
    assert "MY_SETTING" not in drmaa_children()[0].environ()
    monkeypatch.setenv("MY_SETTING", "second")
    assert gridflow.run("echo $MY_SETTING ${GLIBC_TUNABLES:-none}")[0].stdout == "second none\n"


def test_what_the_library_cannot_express_goes_through_the_command_line(site, caplog):
    caplog.set_level(logging.INFO)
    options = {"sge": "-v A=1", "slurm": "--nice=1"}[site.scheduler]
    with pytest.raises(ConfigError, match=f'{options}.*cluster_drmaa is "require"'):
        gridflow.run("true", job_options=options, cluster_drmaa="require")
    assert gridflow.run("true", job_options=options, cluster_drmaa="auto")[0].executor == command_line_executor(site)
    assert "cannot express" in caplog.text
    assert gridflow.run("true", cluster_drmaa="auto")[0].executor == "GridExecutor"


def test_the_session_submits_and_cancels(site, commands):
    names = ("qsub", "qdel", "sbatch", "scancel")
    for name in names:
        commands.add(name, 'real "$@"')
    with Submitted(["sleep 300"] * 2) as submitted:
        until(lambda: submitted.submission.claim(0))
        assert submitted.submission.token in str(described(site, submitted.job))
    assert [submitted.ending(position).state for position in range(2)] == [State.CANCELLED] * 2
    assert [commands.calls(name) for name in names] == [[]] * 4


def test_a_host_with_only_the_library(site, commands, monkeypatch):
    whole_path = os.environ["PATH"]
    commands.hide_the_rest()
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_ACCOUNTING_RETRIES", "1")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_LATENCY_WAIT", "2s")
    results = gridflow.run(["echo a", "echo b"])
    assert [(result.executor, result.stdout) for result in results] == [
        ("GridExecutor", "a\n"),
        ("GridExecutor", "b\n"),
    ]

    # Their names keep them from sharing an array.
    ours, theirs = (gridflow.submit(f": >{name}; /bin/sleep 300", job_name=name) for name in ("ours", "theirs"))
    until(lambda: Path("ours").exists() and Path("theirs").exists() and theirs.id)
    drmaa_children()[0].kill()
    assert ours.cancel()
    monkeypatch.setenv("PATH", whole_path)
    cancel_by_hand(site, theirs.id)
    assert theirs.exception().results[0].state in (State.CANCELLED, State.LOST, State.FAILED)
    assert launch.outcome(ours).state is State.CANCELLED
    until(lambda: ours.id not in output(*{"sge": ["qstat", "-g", "d"], "slurm": ["squeue"]}[site.scheduler]).split())


def test_without_a_status_command_a_long_array_is_asked_about_in_turns(site, commands, request):
    reason = "slurm-drmaa does not report the end of an element that is cancelled while its array waits"
    request.applymarker(pytest.mark.xfail(site.scheduler == "slurm", reason=reason))
    commands.hide_the_rest()
    hold = {"sge": ("-h",), "slurm": ("--dependency=singleton",)}[site.scheduler]
    name = f"turns{os.urandom(4).hex()}"
    with (
        Submitted(["/bin/sleep 300"], name=name),
        Submitted([":"] * (STATES_PER_POLL + 5), Resources(extra=hold), name=name) as submitted,
    ):
        submitted.backend.cancel(submitted.elements[-1:])
        assert submitted.listed(0).state is State.PENDING
        until(lambda: (status := submitted.listed(-1)) is None or status.state is State.CANCELLED)
        assert len(submitted.backend.poll({submitted.job: submitted.submission}).statuses) >= STATES_PER_POLL + 4
