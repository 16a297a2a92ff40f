"""Near the limits on processes and open files, local statements wait their turn."""

import errno
import os
import resource
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

import gridflow
from gridflow.backends.local import pool
from gridflow.model.resources import Resources
from gridflow.node.worker import limits
from gridflow.node.worker.local import Local
from tests.backends.helpers import Submitted
from tests.programs import Program, gated, quick

# The modules are loaded before the user changes, since that user may be unable to read them.
AS_ANOTHER_USER = """
    import psutil, resource, threading, time
    gridflow.run("cat /dev/null > first", job_time="200s")
    while threading.active_count() > 1:
        time.sleep(0.01)
    os.chdir({folder!r})
    os.environ["HOME"] = os.environ["TMPDIR"] = {folder!r}
    os.environ["PATH"] = os.defpath
    os.setuid({user})
    resource.setrlimit(resource.RLIMIT_NPROC, ({limit}, {limit}))
    from gridflow.node.worker import limits
    limits._good_until = 0
    results = gridflow.run({statements!r}, job_time="{walltime}s", cluster_max_threads=50, ignore_errors=True)
    print(json.dumps([[result.state, result.cause] for result in results]))
"""


def local(*statements, walltime=None):
    return Submitted(statements, Resources(walltime=walltime), queue_manager="local", max_threads=8)


def under_process_limit(limit, statements, walltime):
    """The limit counts all processes of a user, and does not bind root."""
    if os.getuid() or sys.platform != "linux":
        pytest.skip("needs root on Linux, to become a user who has no other process")
    taken = {process.info["uids"].real for process in psutil.process_iter(["uids"])}
    user = next(number for number in range(50000 + os.getpid() % 10000, 65000) if number not in taken)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, user, -1)
        code = AS_ANOTHER_USER.format(folder=folder, user=user, limit=limit, statements=statements, walltime=walltime)
        endings = Program(code, GRIDFLOW_CLUSTER_DRIVER_TIMEOUT="3s").finish()
        return endings, sorted(map(int, Path(folder, "ran").read_text().split()))


def fail(monkeypatch, number, when):
    """Starting a process fails for as long as `when()` holds. Returns the failures so far."""
    failures, popen = [], subprocess.Popen

    def start(*arguments, **options):
        if when():
            failures.append(number)
            raise OSError(number, os.strerror(number))
        return popen(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", start)
    return failures


@pytest.mark.parametrize(("limit", "count"), [(5, 4), (6, 4), (7, 4), (60, 30)])
def test_near_the_limit_on_processes_each_statement_runs_once(limit, count):
    pipe = " | cat" * (limit // 20)
    statements = [f"echo {n} >> ran; sleep 0.1{pipe}; true" for n in range(count)]

    assert under_process_limit(limit, statements, 200) == ([("completed", "")] * count, list(range(count)))


def test_a_statement_that_cannot_fork_is_no_timeout():
    (ending,), _ = under_process_limit(9, ["echo 0 > ran; sleep 200" + " | cat" * 8], walltime=3)

    assert ending[0] == "failed" and "raise `ulimit -u`, which is 9" in ending[1]


def test_near_the_limit_on_open_files_each_statement_runs_once(program):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        statements = [f"echo {n} >> ran; sleep 0.3" for n in range(150)]
        show(gridflow.run(statements, job_time="200s", cluster_max_threads=100))
    """

    assert [state for _, state, _ in program(code).finish()] == ["completed"] * 150
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(150))


def test_without_threads_the_time_limit_is_neither_early_nor_lost(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with local(quick("a"), quick("b"), walltime=200) as brief, local(gated("c"), walltime=1) as long:
        assert [job.state for job in (brief.ending(0), brief.ending(1), long.ending())] == ["completed"] * 2 + [
            "timeout"
        ]


def test_a_shortage_that_lasts_fails_with_advice(monkeypatch):
    monkeypatch.setattr(Local, "patience", 0.3)
    monkeypatch.setattr(pool, "_process_state", object)
    fail(monkeypatch, errno.EMFILE, when=lambda: True)
    results = gridflow.run(["true"] * 20, ignore_errors=True)
    advice = f"raise `ulimit -n`, which is {resource.getrlimit(resource.RLIMIT_NOFILE)[0]}"

    assert all(result.state == "failed" and advice in result.cause for result in results)


def test_the_tightest_control_group_counts(monkeypatch, write, tmp_path):
    for group, most, current in (("user", 40, 33), ("user/me", "max", 9), ("user/me/login", 100, 9)):
        write(f"groups/{group}/pids.max", f"{most}\n")
        write(f"groups/{group}/pids.current", f"{current}\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", str(write("own", "0::/user/me/login\n")))
    monkeypatch.setattr(limits, "_GROUPS", str(tmp_path / "groups"))
    monkeypatch.setattr(limits, "_free", 0)
    monkeypatch.setattr(limits, "_good_until", 0)

    assert limits.free_processes() == 7 and "groups/user/pids.max" in limits.advice(errno.EAGAIN)
