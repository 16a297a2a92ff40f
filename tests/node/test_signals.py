"""What reaches the statement when only the wrapper is signalled, or every process of the job."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.node.helpers import Written
from tests.programs import still_running
from tests.testbed import until

HANDLER = """
import os, signal, sys, time
def note(text, name): print(text, file=open(name, "a"), flush=True)
for name in ("SIGTERM", "SIGUSR1"):
    signal.signal(signal.Signals[name], lambda *_, name=name: note(name, "heard"))
note(f"handler {os.getpid()}", "starts")
while not os.path.exists("go"):
    time.sleep(0.02)
note("done", "heard")
"""


@pytest.fixture
def start(write):
    def start(statement="{handler}; echo after", **options):
        job = Written([statement.format(handler=f"{sys.executable} -S {write('handler.py', HANDLER)}")], **options)
        process = job.start()
        until(Path("starts").exists)
        return job, process

    yield start
    Path("go").touch()


def heard():
    return Path("heard").read_text().split() if Path("heard").exists() else []


@pytest.mark.parametrize("allocations", [None, 1])
def test_a_warning_goes_to_the_program_that_handles_it(start, allocations):
    job, process = start(allocations=allocations)
    process.send_signal(signal.SIGUSR1)
    until(heard)
    Path("go").touch()
    process.communicate()

    assert (heard(), job.stdout()) == (["SIGUSR1", "done"], "after\n")
    assert job.submission.claim(0).exit.is_conclusive


def test_a_warning_finds_a_handler_whose_status_file_keeps_changing(start, write):
    renaming = 'for name in ("a", "a-longer-name"): open("/proc/self/comm", "w").write(name)'
    _, process = start(f"{sys.executable} -S {write('restless.py', HANDLER.replace('time.sleep(0.02)', renaming))}")
    for count in range(1, 7):
        process.send_signal(signal.SIGUSR1)
        until(lambda: len(heard()) == count)  # noqa: B023
    Path("go").touch()
    process.communicate()

    assert heard() == ["SIGUSR1"] * 6 + ["done"]


@pytest.mark.parametrize("status", [0, 3])
def test_the_exit_status_outlives_a_warning_to_every_process(start, status):
    job, process = start(f"trap : USR1; {{handler}}; exit {status}")
    os.killpg(process.pid, signal.SIGUSR1)
    until(heard)
    Path("go").touch()
    process.communicate()
    ending = job.submission.claim(0).exit

    assert (heard(), ending.status, ending.is_conclusive) == (["SIGUSR1", "done"], status, True)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_wrapper_waits_for_a_program_that_outlives_its_shell(start, send):
    job, process = start()
    send(process.pid, signal.SIGTERM)
    until(lambda: heard() and job.submission.claim(0).dying)
    assert job.submission.claim(0).exit is None
    Path("go").touch()
    process.communicate()

    assert (heard(), job.submission.claim(0).exit.signal) == (["SIGTERM", "done"], "TERM")


def test_the_statement_has_no_descriptor_of_the_wrappers():
    job = Written(["ls /proc/$$/fd; true"])
    job.run()

    assert job.stdout().split() == ["0", "1", "2"]


def test_nothing_outlives_the_schedulers_kill(start):
    job, process = start("setsid {handler}")
    process.terminate()
    until(heard)
    process.kill()
    process.communicate()

    until(lambda: not still_running())
    assert job.submission.claim(0).dying.status == 143
