"""`gridflow cancel`: stops a folder's jobs from any login node."""

from __future__ import annotations

import json
import time
from collections.abc import Collection

import click

from gridflow.backends import selection
from gridflow.call import launch
from gridflow.cli.jobs import folder_option, matching
from gridflow.errors import ConfigError
from gridflow.store.files import fresh_listing
from gridflow.store.folder import StateFolder
from gridflow.store.liveness import is_alive
from gridflow.store.records import AttemptSummary, progress, read_owned, read_records
from gridflow.store.requests import send_cancel_request
from gridflow.workflow.run.lock import request_cancel

_RUN_PATIENCE = 120.0
_DRIVER_PATIENCE = 3.0


@click.command()
@click.argument("wanted", metavar="[JOB]...", nargs=-1)
@folder_option
@click.option("-a", "--all", "everything", is_flag=True, help="Also stop the jobs of Python pipelines that are alive.")
@click.option("--json", "as_json", is_flag=True, help="Print the ids of the cancelled jobs as JSON.")
def cancel(wanted: tuple[str, ...], folder: StateFolder, everything: bool, as_json: bool) -> None:
    """Stop jobs by id or name; without any, this folder's rule-file run and the jobs of dead drivers.

    \b
    Example:
      gridflow cancel --all
    """
    before = _unended(folder)
    chosen = _chosen(folder, wanted) if wanted else before
    had_run = not wanted and request_cancel(folder, _RUN_PATIENCE)
    refs = {record.ref for record in chosen} if wanted else None
    if wanted or everything:
        _tell_live_drivers(folder, chosen, refs)
    launch.cancel_chosen_orphans(folder, lambda entry: refs is None or entry.ref in refs)
    if wanted or everything:
        _stop_directly(folder, {record.ref for record in chosen})
    left = set() if wanted or everything else {record.ref for record in _unended(folder)}
    ids = [record.job_id or record.array_id or record.label for record in chosen if record.ref not in left]
    if as_json:
        click.echo(json.dumps({"cancelled": ids, "run_cancelled": had_run, "left": len(left)}))
        return
    if had_run:
        click.echo("Cancelled the run.")
    if ids:
        click.echo(f"Cancelled {len(ids)} job{'s' * (len(ids) > 1)}: {' '.join(ids[:20])}{' ...' * (len(ids) > 20)}")
    if left:
        click.echo(f"Left {len(left)} of a pipeline that is still running: name them, or use --all.")
    elif not ids and not had_run:
        click.echo("Nothing to cancel.")


def _unended(folder: StateFolder) -> list[AttemptSummary]:
    return [record for record in read_records(folder, only_open=True) if not record.state.is_final]


def _chosen(folder: StateFolder, wanted: tuple[str, ...]) -> list[AttemptSummary]:
    records = list(read_records(folder))
    found = {one: matching(records, one) for one in wanted}
    if unknown := [one for one, its_records in found.items() if not its_records]:
        raise ConfigError(f"no job of this folder has the id or name {unknown[0]!r}: `gridflow jobs` lists them")
    return list({r.ref: r for its_records in found.values() for r in its_records if not r.state.is_final}.values())


def _tell_live_drivers(folder: StateFolder, chosen: list[AttemptSummary], refs: Collection[str] | None) -> None:
    """A driver that is told does not retry, and does not submit what it still holds back."""
    drivers = set(fresh_listing(folder.open)) if refs is None else {record.driver for record in chosen}
    for driver in drivers:
        if is_alive(folder, driver) is not False:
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
