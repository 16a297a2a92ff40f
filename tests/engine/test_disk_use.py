"""The engine's own thread touches no file, a failed read concerns one job, and other drivers cost a call nothing."""

import builtins
import errno
import json
import re
import threading
from pathlib import Path

import pytest

import gridflow
from gridflow.store.driver import Driver
from tests.engine.adopt.helpers import orphan, pretend_another_host
from tests.programs import PATIENCE, folder, gated, on, quick, started

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

# Python announces nearly all of its I/O to audit hooks, but not these calls.
WATCH_THE_LOOP = """
import sys, threading
seen = set()
def note(event, arguments):
    if event.startswith(("open", "os.", "subprocess.", "shutil.", "glob.", "socket.")):
        frame = sys._getframe()
        while frame and frame.f_code.co_name not in ("_serve", "_find_and_load"):
            frame = frame.f_back
        if frame and frame.f_code.co_name == "_serve":
            seen.add(f"{event} {arguments[0]}")
def announce(name, call):
    setattr(os, name, lambda *arguments, **options: (note(f"os.{name}", arguments), call(*arguments, **options))[1])
sys.addaudithook(note)
for name in ("stat", "lstat", "access", "readlink", "fsync"):
    announce(name, getattr(os, name))
"""


@on("local", "slurm", "sge-drmaa")
def test_the_loop_does_no_io(site, program):
    orphan(program, ids=0)
    driver = program(f"""{WATCH_THE_LOOP}
adopted = gridflow.submit({gated("a")!r})
gridflow.run(["echo 1 > one", "echo 2 > two", "exit 3"], job_pack=2, job_retries=1, job_time="auto", ignore_errors=True)
assert gridflow.submit("cat one; false", outfile="three").exception()
open("go", "w").close()
show([adopted.result()])
assert gridflow.submit("sleep 600").cancel()
assert not seen, seen
""")

    assert driver.outputs() == ["a"]


@pytest.fixture
def trouble_reading(monkeypatch):
    """Calls `trouble` in place of so many reads of the files that match."""

    def install(pattern, trouble, times=1):
        real, hits = builtins.open, []

        def open_with_trouble(path, mode="r", *arguments, **options):
            if mode == "rb" and len(hits) < times and re.search(pattern, str(path)):
                hits.append(path)
                trouble()
            return real(path, mode, *arguments, **options)

        monkeypatch.setattr(builtins, "open", open_with_trouble)
        return hits

    return install


def failing(number):
    def fail():
        raise OSError(number, "the disk stumbled")

    return fail


@on("local", "slurm")
@pytest.mark.parametrize("number", [errno.ESTALE, errno.EIO])
def test_a_failed_read_of_a_log_does_not_hang_the_call(site, trouble_reading, number):
    hits = trouble_reading(r"\.err$", failing(number))
    error = gridflow.submit("echo boom >&2; exit 3").exception(PATIENCE)

    assert hits and isinstance(error, gridflow.JobError) and "boom" in str(error) and "exit status 3" in str(error)


STUMBLE_ON_EVERY_PATH = """
import builtins, errno
met = set()
def stumbling(read):
    def call(path, *arguments, **options):
        is_read = read.__name__ != "open" or "r" in (*arguments, "r")[0]
        if is_read and "/.gridflow" in str(path) and (read, path) not in met:
            met.add((read, path))
            raise OSError(errno.ESTALE, "the disk stumbled")
        return read(path, *arguments, **options)
    return call
builtins.open = stumbling(open)
for name in ("stat", "lstat", "listdir", "scandir", "readlink"):
    setattr(os, name, stumbling(getattr(os, name)))
"""


@on("local", "slurm", "sge-drmaa")
def test_the_first_read_of_every_path_may_fail(site, program):
    orphan(program, ids=0)
    driver = program(f"""{STUMBLE_ON_EVERY_PATH}
adopted = gridflow.submit({gated("a")!r})
show(gridflow.run(["echo b", "echo c"]) + gridflow.run(["echo d", "echo e"], job_pack=2))
open("go", "w").close()
show([adopted.result()])
assert len(met) > 10
""")

    assert driver.outputs() == ["b", "c", "d", "e", "a"] and started() == ["a"]


@on("slurm")
@pytest.mark.parametrize("times", [1, 7])
def test_failed_reads_of_a_claim_only_delay_its_result(site, trouble_reading, times):
    hits = trouble_reading(r"/work/\w+/0$", failing(errno.ESTALE), times)
    results = gridflow.run([quick("a"), quick("b")])

    assert len(hits) == times and [result.stdout for result in results] == ["a\n", "b\n"]


@on("slurm")
def test_a_stalled_read_holds_up_no_other_job(site, trouble_reading):
    is_stalled, is_let_go = threading.Event(), threading.Event()
    trouble_reading(r"/work/\w+/0$", lambda: (is_stalled.set(), is_let_go.wait(PATIENCE)))
    stalled = gridflow.submit(quick("a"))
    assert is_stalled.wait(PATIENCE)

    assert gridflow.run(quick("b"))[0].stdout == "b\n" and not stalled.done()
    is_let_go.set()
    assert stalled.result(PATIENCE).stdout == "a\n"


COUNT_OPENS = """
import sys, time
opens, counts = [], []
sys.addaudithook(lambda event, arguments: event == "open" and ".gridflow" in str(arguments[0]) and opens.append(1))
for number in range(21):
    # An engine that has come to rest looks at the other drivers again.
    time.sleep(0.05)
    opens.clear()
    gridflow.run(f"echo {number}")
    counts.append(len(opens))
open("opens", "w").write(json.dumps(sorted(counts)[10]))
"""


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_call_reads_no_more_beside_forty_other_drivers(program, is_elsewhere):
    program(COUNT_OPENS).finish()
    alone = json.loads(Path("opens").read_text())
    others = [Driver(folder(), family=f"other{number}") for number in range(40)]
    for other in others:
        other.hold()
    if is_elsewhere:
        pretend_another_host()
    # No call may wait for their next heartbeat, which is what `dead_among` does. The checks that fall due with time
    # are no call's cost, and on a slow machine every call would meet one.
    patches = "from gridflow.store import liveness; liveness.dead_among = None; liveness._CHECKS_PER_SECOND = 1e-9"
    program(f"{patches}\n{COUNT_OPENS}").finish()
    for other in others:
        other.let_go()
        other.retire()

    assert json.loads(Path("opens").read_text()) < alone + 10
