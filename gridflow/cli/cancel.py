"""`gridflow cancel`: stops a folder's jobs from any login node."""

from __future__ import annotations

import json
import time
from collections.abc import Collection
from concurrent.futures import wait

import click

from gridflow.backends import selection
from gridflow.call import attach, launch
from gridflow.cli.jobs import folder_option
from gridflow.errors import ConfigError
from gridflow.job import Job
from gridflow.model import State
from gridflow.store.detached import Detached, split_key
from gridflow.store.files import fresh_listing, is_folder
from gridflow.store.folder import StateFolder
from gridflow.store.listing import all_records, matching
from gridflow.store.liveness import is_alive
from gridflow.store.records import AttemptSummary, progress, read_owned, read_records, with_detached
from gridflow.store.requests import send_cancel_request
from gridflow.workflow.run.lock import request_cancel

_RUN_PATIENCE = 120.0
_DRIVER_PATIENCE = 3.0


@click.command()
@click.argument("wanted", metavar="[JOB]...", nargs=-1)
@folder_option
@click.option("-a", "--all", "everything", is_flag=True, help="Also stop detached jobs, and those of live pipelines.")
@click.option("--json", "as_json", is_flag=True, help="Print the ids of the cancelled jobs as JSON.")
def cancel(wanted: tuple[str, ...], folder: StateFolder, everything: bool, as_json: bool) -> None:
    """Stop jobs by id, key or name; without any, this folder's rule-file run and the jobs of dead drivers.

    \b
    Example:
      gridflow cancel --all
    """
    chosen = _chosen(folder, wanted) if wanted else with_detached(folder, _unended(folder))
    keys = list(dict.fromkeys(record.key for record in chosen if record.key and not record.state.is_final))
    chosen = [record for record in chosen if not record.key]
    stopping, kept = _ask_detached(folder, keys, only_runs=not (wanted or everything))
    had_run = not wanted and request_cancel(folder, _RUN_PATIENCE)
    refs = {record.ref for record in chosen} if wanted else None
    if wanted or everything:
        _tell_live_drivers(folder, chosen, refs)
    launch.cancel_chosen_orphans(folder, lambda entry: refs is None or entry.ref in refs)
    if wanted or everything:
        _stop_directly(folder, {record.ref for record in chosen})
    left = set() if wanted or everything else {record.ref for record in _unended(folder)}
    ids = [record.job_id or record.array_id or record.label for record in chosen if record.ref not in left]
    ids += [str(job._key) for job in stopping if launch.outcome(job, collect=False).state is State.CANCELLED]
    if as_json:
        click.echo(json.dumps({"cancelled": ids, "run_cancelled": had_run, "left": len(left) + kept}))
        return
    if had_run:
        click.echo("Cancelled the run.")
    if ids:
        # The statements of an allocation have one id.
        named = list(dict.fromkeys(ids))
        listed = f"{' '.join(named[:20])}{' ...' * (len(named) > 20)}"
        click.echo(f"Cancelled {len(ids)} job{'s' * (len(ids) > 1)}: {listed}")
    if kept:
        click.echo(f"Left {kept} detached job{'s' * (kept > 1)}: name them, or use --all.")
    if left:
        click.echo(f"Left {len(left)} of a pipeline that is still running: name them, or use --all.")
    elif not (ids or had_run or kept):
        click.echo("Nothing to cancel.")


def _unended(folder: StateFolder) -> list[AttemptSummary]:
    """Without the attempts of detached jobs, which are stopped by their key."""
    records = read_records(folder, only_open=True)
    return [record for record in records if not record.is_over and not record.key]


def _ask_detached(folder: StateFolder, keys: list[str], only_runs: bool) -> tuple[list[Job], int]:
    """Returns the jobs that are being cancelled, and how many are left alone."""
    chosen: dict[Detached, list[int]] = {}
    for detached, index in filter(None, (split_key(folder, key) for key in keys)):
        if detached.is_run or not only_runs:
            chosen.setdefault(detached, []).append(index or 0)
    # The last first, so that each gives this request as its cause.
    for detached, indices in reversed(chosen.items()):
        if detached.has_moved:
            # Its job may be that of the folder which this is a copy of.
            detached.give_up(indices, "it was given up, since its folder had been moved or copied")
        else:
            detached.ask_to_cancel(indices)
    jobs = [job for detached, indices in chosen.items() for job in attach.follow(detached, indices)]
    wait(jobs)
    return jobs, len(keys) - len(jobs)


def _chosen(folder: StateFolder, wanted: tuple[str, ...]) -> list[AttemptSummary]:
    records = all_records(folder)
    found = {one: matching(records, one) for one in wanted}
    if unknown := [one for one, its_records in found.items() if not its_records]:
        raise ConfigError(f"no job of this folder has the id or name {unknown[0]!r}: `gridflow jobs` lists them")
    # An id of a detached job's earlier attempt stands for the job.
    keys = {record.key for its_records in found.values() for record in its_records} - {""}
    chosen = [
        *(record for its_records in found.values() for record in its_records),
        *(r for r in records if r.key in keys),
    ]
    return list({record.ref or record.key: record for record in chosen if not record.is_over}.values())


def _tell_live_drivers(folder: StateFolder, chosen: list[AttemptSummary], refs: Collection[str] | None) -> None:
    """A driver that is told does not retry, and does not submit what it still holds back."""
    drivers = set(fresh_listing(folder.open)) if refs is None else {record.driver for record in chosen}
    for driver in drivers:
        if is_alive(folder, driver) is not False and is_folder(folder.home(driver)):
            send_cancel_request(folder.home(driver), None if refs is None else list(refs))


def _stop_directly(folder: StateFolder, refs: set[str]) -> None:
    """For what a driver has not stopped by now: it may be suspended, or dead."""
    deadline = time.monotonic() + _DRIVER_PATIENCE
    while any(record.ref in refs for record in _unended(folder)) and time.monotonic() < deadline:
        time.sleep(0.2)
    ids: dict[tuple[str, str], list[str]] = {}
    for _, entry in read_owned(folder, only_open=True):
        submission = entry.submission
        if entry.ref not in refs or progress(entry)[0].is_final:
            continue
        backend = selection.backend_named(submission.backend, folder.settings, submission.directory)
        # First, so that whoever sees the job end knows why, and so that a requeued job does not run it again.
        submission.ask_to_stop(entry.position)
        submission.withdraw(entry.position)
        if submission.job and not submission.packed:
            ids.setdefault((submission.backend, submission.directory), []).append(
                backend.element_id(submission, submission.job, entry.position)
            )
    for (name, directory), its_ids in ids.items():
        selection.backend_named(name, folder.settings, directory).cancel(its_ids)
