"""Waits for a list of jobs, with a progress bar if the wait is long and somebody is looking."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Sequence

from gridflow.job import Job

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.25

# A terminal has room for one live display.
_display = threading.Lock()


def wait_with_progress(jobs: Sequence[Job]) -> None:
    if len(jobs) > 1 and sys.stderr and sys.stderr.isatty() and _display.acquire(blocking=False):
        try:
            if unfinished := _wait_briefly(list(jobs), _QUIET_SECONDS):
                _show(len(jobs), unfinished)
        finally:
            _display.release()
    # From the back: the last job tends to end last, so this thread is seldom woken.
    for job in reversed(jobs):
        job._wait()


def _wait_briefly(jobs: list[Job], seconds: float) -> list[Job]:
    deadline = time.monotonic() + seconds
    while jobs and (left := deadline - time.monotonic()) > 0:
        jobs[-1]._wait(left)
        if jobs[-1].done():
            jobs.pop()
    return [job for job in jobs if not job.done()]


def _show(total: int, unfinished: list[Job]) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("statements"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    options = {"transient": True, "auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
    with Progress(*columns, console=Console(stderr=True), **options) as progress:  # type: ignore[arg-type]
        bar = progress.add_task("", total=total)
        while unfinished:
            progress.update(bar, completed=total - len(unfinished), refresh=True)
            # Counting costs time for each job, so a huge list is counted less often.
            unfinished = _wait_briefly(unfinished, _REDRAW_SECONDS + len(unfinished) / 20_000)
