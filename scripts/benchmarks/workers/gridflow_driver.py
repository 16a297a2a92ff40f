"""What the driver itself costs, while it takes statements in and while it waits. The harness cancels the jobs."""

import os
import resource
import time
from collections.abc import Callable

import gridflow
from scripts.benchmarks.workers import work

_IN_FLIGHT = 1000


def queue() -> None:
    began = time.process_time()
    jobs = [gridflow.submit(statement, job_options="--hold") for statement in work.statements()]
    _until(lambda: all(job.id for job in jobs[:_IN_FLIGHT]))
    _until(_is_quiet)
    work.report(cpu=time.process_time() - began)
    assert not any(job.done() for job in jobs), "a held job has ended"


def wait(running: int, seconds: float, **options: object) -> None:
    jobs = [gridflow.submit(statement, **options) for statement in work.statements()]
    _until(lambda: len(os.listdir(work.OUTPUTS)) >= running and all(job.id for job in jobs))
    _until(lambda: sum(job.running() for job in jobs) >= running)
    began, own, children = time.monotonic(), time.process_time(), _cpu_of_children()
    time.sleep(seconds)
    own, children = time.process_time() - own, _cpu_of_children() - children
    per_cent = 100 / (time.monotonic() - began)
    work.report(load=own * per_cent, load_with_commands=(own + children) * per_cent)
    assert not any(job.done() for job in jobs), "a job has ended"


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _is_quiet() -> bool:
    """The engine's thread may still be working through what was queued."""
    before = time.process_time()
    time.sleep(0.5)
    return time.process_time() - before < 0.025


def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.2)


if __name__ == "__main__":
    arguments = work.options()
    if arguments.pop("job") == "queue":
        queue()
    else:
        wait(**arguments)
    # A normal exit might wait for the jobs.
    os._exit(0)
