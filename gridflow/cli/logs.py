"""`gridflow logs`: what a job has printed."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from typing import BinaryIO

import click

from gridflow.cli.jobs import folder_option, printable
from gridflow.errors import ConfigError, did_you_mean
from gridflow.model import State
from gridflow.store.detached import unended_keys
from gridflow.store.folder import StateFolder
from gridflow.store.listing import all_records, matching
from gridflow.store.records import AttemptSummary, read_records
from gridflow.workflow.run.rule_logs import RuleLog, find_rule_logs

_FOLLOW_EVERY = 0.3


@click.command()
@click.argument("job", required=False)
@folder_option
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has ended.")
def logs(job: str | None, folder: StateFolder, follow: bool) -> None:
    """Print a job's standard output, and its standard error to standard error.

    JOB is a job's id, an array's id, or a name such as a rule's instance. Without it, the latest job is meant.
    A log that a rule's command writes itself follows, on standard output.

    \b
    Example:
      gridflow logs -f align_batch_S1
    """
    records = all_records(folder)
    if not records:
        raise ConfigError(f"no jobs have been submitted from {os.path.dirname(folder.path)}")
    submitted = [record for record in records if record.submitted] or records
    if not (chosen := matching(records, job) if job is not None else submitted[-1:]):
        nearest = did_you_mean(job or "", {record.label for record in records})
        raise ConfigError(f"no job of this folder has the id or name {job!r} (`gridflow jobs` lists them){nearest}")
    if follow and (unsubmitted := [record for record in chosen if not record.ref and not record.state.is_final]):
        _await_submission(folder, unsubmitted)
        records = all_records(folder)
        chosen = matching(records, job or chosen[0].key)
    if chosen[-1].key == job:
        chosen = [record for record in chosen if record.ref or not record.cause or len(chosen) == 1][-1:]
    elif chosen[-1].label == job:
        chosen = [record for record in chosen if record.submitted == chosen[-1].submitted]
    latest = {record.label: record for record in records}
    rule_logs = find_rule_logs(folder, [record for record in chosen if latest[record.label] is record])
    for record in chosen:
        if len(chosen) > 1:
            click.echo(printable(f"==> {record.job_id or record.array_id} {record.label} <=="))
        _print(folder, record, rule_logs.get(record.label) if latest[record.label] is record else None, follow)


def _await_submission(folder: StateFolder, jobs: list[AttemptSummary]) -> None:
    """Of detached jobs that wait for others. A detached run has its own log from the start."""
    keys = {job.key for job in jobs if job.state is State.PENDING}
    while keys:
        time.sleep(_FOLLOW_EVERY * 3)
        keys = {one.key for one in all_records(folder) if one.key in keys and not one.ref and not one.state.is_final}


def _print(folder: StateFolder, record: AttemptSummary, rule_log: RuleLog | None, follow: bool) -> None:
    out = err = own = 0
    while True:
        is_last = not follow or record.state.is_final or _has_ended(folder, record)
        out = _copy_new(f"{record.log}.out", out, sys.stdout.buffer)
        err = _copy_new(f"{record.log}.err", err, sys.stderr.buffer)
        if rule_log and is_last and follow:
            rule_log = _as_it_ended(folder, record)
        if rule_log and rule_log.is_safe:
            own = _copy_new(os.path.join(folder.directory, rule_log.path), own, sys.stdout.buffer, rule_log.path)
        elif rule_log and is_last:
            click.echo(
                printable(f"{rule_log.path} is left out, since its sensitive values are not masked yet"), err=True
            )
        if is_last:
            return
        time.sleep(_FOLLOW_EVERY)


def _as_it_ended(folder: StateFolder, followed: AttemptSummary) -> RuleLog | None:
    return find_rule_logs(folder, [one for one in read_records(folder) if one.ref == followed.ref]).get(followed.label)


def _has_ended(folder: StateFolder, followed: AttemptSummary) -> bool:
    began = time.monotonic()
    records = read_records(folder, only_open=True)
    is_live = any(record.ref == followed.ref and not record.state.is_final for record in records)
    is_live |= not followed.ref and followed.key in unended_keys(folder)
    # Journals can be long, so they are given no more than a tenth of the time.
    time.sleep(9 * (time.monotonic() - began) * is_live)
    return not is_live


def _copy_new(path: str, offset: int, stream: BinaryIO, title: str | None = None) -> int:
    """Returns the offset that has been reached."""
    # Opened anew each time, which is what makes NFS fetch what a node has written.
    with contextlib.suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if title and size and not offset:
            click.echo(printable(f"==> {title} <=="), err=True)
        file.seek(offset if offset <= size else 0)
        shutil.copyfileobj(file, stream)
        stream.flush()
        return file.tell()
    return offset
