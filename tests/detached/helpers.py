import json
import os
import signal

import psutil

from tests.programs import PATIENCE, command
from tests.testbed import until


def listed():
    return json.loads(command("jobs", "--json").stdout)["jobs"]


def keys_of(program):
    """What a program has printed, once it has ended by itself."""
    printed, _ = program.process.communicate(timeout=PATIENCE)
    assert program.process.returncode == 0, program.stderr
    return printed.decode().split()


def carriers():
    """The process ids of the live drivers of all detached jobs that have not ended, once each has one."""

    def look():
        jobs = [job for job in listed() if job["key"] and job["state"] in ("pending", "running")]
        return all(job["driver"] == "alive" for job in jobs) and {job["driver_pid"] for job in jobs}

    return until(look)


def has_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_carrier():
    (pid,) = carriers()
    os.kill(pid, signal.SIGKILL)
    until(lambda: has_gone(pid))
