"""One timed run of one contender, in a fresh folder and on an empty queue.

The home is empty, so gridflow has no history and nothing cached. `seconds` is the whole process, with the interpreter's
start and its imports; a worker's `trip` leaves those out. `memory` is the largest resident size of any one process. It
and `written` leave out gridflow's worker, which the driver does not wait for as a child. Wrappers on PATH count the
scheduler's commands, so calls through the DRMAA library are not seen.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from scripts.benchmarks.model import Contender, Trial
from scripts.benchmarks.workers.work import FIGURES, OUTPUTS, STATEMENTS
from scripts.rig.queues import queue_of
from scripts.rig.testbed import SITES, Testbed, make_environment, wrap_commands

_COUNTED = (
    *("sbatch", "srun", "squeue", "sacct", "sacctmgr", "scancel", "scontrol", "sinfo"),
    *("qsub", "qstat", "qacct", "qconf", "qhost", "qdel"),
)
_COUNTING = 'echo "${0##*/}" >>"$here/calls"; exec "$real" "$@"'
_MB = 1e6


def run_trial(contender: Contender, testbed: Testbed | None, folder: Path) -> Trial:
    """The folder is removed, unless the trial failed."""
    variables = _lay_out(contender, testbed, folder)
    with _scheduler_ready(contender, testbed, folder):
        trial = _execute(contender.first, contender, variables, folder) if contender.first else Trial()
        if not trial.problem:
            trial = _execute(contender.command, contender, variables, folder)
    if not trial.problem:
        shutil.rmtree(folder, ignore_errors=True)
    return trial


def _lay_out(contender: Contender, testbed: Testbed | None, folder: Path) -> dict[str, str]:
    folder.mkdir()
    statements = "".join(f"{contender.statement.format(n=number)}\n" for number in range(contender.size))
    for name, text in {STATEMENTS: statements, **contender.files}.items():
        (folder / name).write_text(text)
    variables = {**make_environment(testbed, contender.site, folder), **contender.variables}
    # Snakemake drops this variable from its jobs, whose srun could then not find the testbed.
    setting = f"export SLURM_CONF={shlex.quote(variables['SLURM_CONF'])}"
    wrap_commands(folder, dict.fromkeys(_COUNTED, f"{setting}; {_COUNTING}"))
    return variables


@contextlib.contextmanager
def _scheduler_ready(contender: Contender, testbed: Testbed | None, folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as afterwards:
        if testbed and contender.site != "local":
            if contender.slots:
                resize = ("qconf", "-mattr", "queue", "slots")
                usual = re.findall(r"^slots +(\d+)", testbed.command("qconf", "-sq", "main.q").stdout, re.MULTILINE)[0]
                afterwards.callback(testbed.command, *resize, usual, "main.q")
                testbed.command(*resize, str(contender.slots), "main.q").check_returncode()
            afterwards.callback(queue_of(SITES[contender.site][0], testbed, folder).clear)
        yield


def _execute(command: Sequence[str], contender: Contender, variables: Mapping[str, str], folder: Path) -> Trial:
    shutil.rmtree(folder / OUTPUTS, ignore_errors=True)
    (folder / OUTPUTS).mkdir()
    (folder / "calls").write_text("")
    status, figures = _time(command, variables, folder, contender.limit)
    calls = dict(Counter((folder / "calls").read_text().split()))
    outputs = list((folder / OUTPUTS).iterdir())
    done = f"{len(outputs):,} of {contender.size:,} done"
    if status is None:
        return Trial(calls=calls, problem=f"stopped at {contender.limit:g} s, {done}")
    if status or (contender.finishes and len(outputs) != contender.size):
        return Trial(calls=calls, problem=f"failed with exit status {status}, {done}")
    if (folder / FIGURES).exists():
        figures |= json.loads((folder / FIGURES).read_text())
    if "returned" in figures:
        figures["delay"] = figures.pop("returned") - max(output.stat().st_mtime for output in outputs)
    return Trial(figures, calls)


def _time(
    command: Sequence[str], variables: Mapping[str, str], folder: Path, limit: float
) -> tuple[int | None, dict[str, float]]:
    """The exit status, which is `None` past the limit, and what the kernel knows of the process."""
    # GNU time stands between, since a direct child would start from this process's own peak memory.
    timed = ["/usr/bin/time", "--quiet", "--format=%M", "--output=peak", *command]
    with open(folder / "stderr", "w") as stderr, open(folder / "stdout", "w") as stdout:
        began = time.perf_counter()
        process = subprocess.Popen(
            timed, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0
        )
    ending = os.pidfd_open(process.pid)
    try:
        if not select.select([ending], [], [], limit)[0]:
            return None, {}
        seconds = time.perf_counter() - began
        # Until it is reaped, a process shows the bytes written by itself and the children that it waited for.
        written = psutil.Process(process.pid).io_counters().write_chars
    finally:
        os.close(ending)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    memory = int((folder / "peak").read_text()) * 1024
    return process.returncode, {"seconds": seconds, "memory": memory / _MB, "written": written / _MB}
