"""`gridflow wait`: collects detached jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import click

from gridflow.call import attach, launch
from gridflow.call.progress import wait_with_progress
from gridflow.cli import INTERRUPTED
from gridflow.cli.jobs import folder_option
from gridflow.cli.results import print_logs, print_results
from gridflow.job import Job, job_error
from gridflow.store.detached import Detached, all_detached
from gridflow.store.folder import StateFolder


class _Awaited(NamedTuple):
    job: Job
    line: int = 1
    is_run: bool = False


@click.command()
@click.argument("wanted", metavar="[JOB]...", nargs=-1)
@folder_option
@click.option("--json", "as_json", is_flag=True, help="Print each job's result in place of its output.")
@click.pass_context
def wait(ctx: click.Context, wanted: tuple[str, ...], folder: StateFolder, as_json: bool) -> None:
    """Wait for detached jobs, print their output, and exit as the command that started them would have.

    JOB is a key, a job's id or a name. Without any, it means all that nobody has collected.
    If their driver has died, a new one takes over. Ctrl-C ends only the waiting.

    \b
    Example:
      gridflow wait "$(gridflow exec --detach 'sleep 60; date')"
    """
    folder.check_format()
    awaited: list[_Awaited] = []
    whole = [] if wanted else [one for one in all_detached(folder) if not one.has_noted(attach.COLLECTED)]
    for detached in whole:
        awaited += _follow(detached, range(detached.size))
    for name in map(str.strip, wanted):
        if not (found := attach.find(folder, name)):
            awaited += map(_Awaited, attach.ended_jobs(folder, name))
        for detached, indices in found:
            awaited += _follow(detached, indices)
            whole += [detached] * (len(indices) == detached.size)
    if not awaited:
        click.echo("Nothing to wait for: every detached job of this folder has been collected.", err=True)
    try:
        wait_with_progress([one.job for one in awaited])
    except KeyboardInterrupt:
        click.echo("Interrupted. The jobs go on: `gridflow cancel JOB` stops them.", err=True)
        ctx.exit(INTERRUPTED)
    status = _report(awaited, as_json)
    for detached in whole:
        detached.note(attach.COLLECTED)
    # A run that has ended by itself has said why.
    jobs = [one.job for one in awaited if not (one.is_run and one.job.id)]
    if any(job._is_error for job in jobs):
        raise job_error([launch.outcome(job, collect=False) for job in jobs])
    ctx.exit(status)


def _follow(detached: Detached, indices: Sequence[int]) -> list[_Awaited]:
    lines, jobs = detached.about.get("lines") or [1], attach.follow(detached, indices)
    return [_Awaited(job, lines[index], detached.is_run) for index, job in zip(indices, jobs, strict=True)]


def _report(awaited: list[_Awaited], as_json: bool) -> int:
    """Returns the exit status of the rule files' runs."""
    results = [launch.outcome(one.job, collect=False) for one in awaited]
    if as_json:
        print_results(results, [one.line for one in awaited], as_json=True)
    else:
        for one, result in zip(awaited, results, strict=True):
            if one.is_run:
                print_logs(result)
            else:
                print_results([result], [one.line], as_json=False)
    return max((result.exit_status or 0 for one, result in zip(awaited, results, strict=True) if one.is_run), default=0)
