"""What statement.sh does, as a function that runs in the interpreter itself."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Mapping

_HIDDEN = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


class PlannedFailure(Exception):
    pass


class _Signalled(Exception):
    pass


def job_in(variables: Mapping[str, str]) -> tuple[str, str]:
    """The job, and the index in its array."""
    job = variables.get("SLURM_ARRAY_JOB_ID") or variables.get("SLURM_JOB_ID") or variables.get("JOB_ID", "")
    index = variables.get("SLURM_ARRAY_TASK_ID") or variables.get("SGE_TASK_ID", "")
    return job, index.removeprefix("undefined")


def work(number: int, seconds: float, manner: str) -> str:
    """Returns the name of this run."""
    name = f"{os.getpid()}-{time.time():.6f}"
    handlers = {sign: signal.signal(sign, _interrupt) for sign in _HIDDEN if manner == "hides-signals"}
    try:
        with contextlib.suppress(_Signalled):
            _run(name, number, seconds, manner)
    finally:
        # The next call may have the same interpreter.
        for sign, handler in handlers.items():
            signal.signal(sign, handler)
    return name


def _run(name: str, number: int, seconds: float, manner: str) -> None:
    with open(f"runs/{number}", "a", buffering=1) as log:
        fails = manner == "fails" or (manner == "fails-once" and not log.tell())
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            company = "alone"
        except BlockingIOError:
            company = "overlap"
        place = " ".join([os.environ["GRIDFLOW_ATTEMPT"], *job_in(os.environ)])
        log.write(f"start {name} {time.time():.6f} {company} {place}\n")
        fcntl.flock(log, fcntl.LOCK_EX)
        time.sleep(seconds)
        log.write(f"end {name} {time.time():.6f} {3 * fails}\n")
    if fails:
        raise PlannedFailure(name)


def _interrupt(*_: object) -> None:
    raise _Signalled
