"""A program that needs several attempts, and options under which it is warned as soon as it handles the signal."""

import sys
from pathlib import Path

import gridflow
from tests.programs import PATIENCE

# The limit is never reached, and the warning waits for a handler, so no test depends on the machine's speed.
AT_ONCE = {"job_time": "10m", "job_warn_before": "599s"}

_SAVER = """\
import os, signal, sys, time
needed, checkpoint = int(sys.argv[1]), sys.argv[2]
saved = len(open(checkpoint).read()) if os.path.exists(checkpoint) else 0
def begin():
    with open("legs", "a") as legs:
        print(saved, file=legs)
def save(*_):
    with open(checkpoint, "a") as file:
        file.write("x")
    os._exit(int(os.environ.get("STATUS", 0)))
if saved >= needed:
    begin()
    sys.exit(print("finished"))
handled = {signal.Signals[os.environ.get("SAVE_ON", "SIGUSR1")]}
if os.environ.get("HOLD_AT") == str(saved):
    open("held", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
signal.pthread_sigmask(signal.SIG_BLOCK, handled)
signal.signal(*handled, save)
begin()
signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
while True:
    time.sleep(0.2)
"""


def saver(needed, checkpoint="checkpoint"):
    """Finishes once it has saved so many times. With `HOLD_AT=N`, it waits for the file `go` after N of those."""
    Path("saver.py").write_text(_SAVER)
    return f"{sys.executable} -IS saver.py {needed} {checkpoint}"


def legs():
    """How many times each start of the saver found that it had saved."""
    return [int(word) for word in Path("legs").read_text().split()] if Path("legs").exists() else []


def ended(job):
    try:
        return job.result(PATIENCE)
    except gridflow.JobError as error:
        return error.results[0]


def outcome(statement, **options):
    return ended(gridflow.submit(statement, verbatim=True, **options))


def states(result):
    return [str(attempt.state) for attempt in result.attempts]
