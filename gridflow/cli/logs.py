"""`gridflow logs`: what a job has printed."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Sequence

import click

from gridflow.cli.jobs import folder_option, in_order, matching, printable
from gridflow.errors import ConfigError, did_you_mean
from gridflow.store.folder import StateFolder
from gridflow.store.records import AttemptSummary, read_records

_FOLLOW_EVERY = 0.3


@click.command()
@click.argument("job", required=False)
@folder_option
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has ended.")
def logs(job: str | None, folder: StateFolder, follow: bool) -> None:
    """Print a job's standard output, and its standard error to standard error.

    JOB is a job's id, an array's id, or a name such as a rule's instance. Without it, the latest job is meant.

    \b
    Example:
      gridflow logs -f align_batch_S1
    """
    records = in_order(read_records(folder))
    if not records:
        raise ConfigError(f"no jobs have been submitted from {os.path.dirname(folder.path)}")
    if not (chosen := matching(records, job) if job else records[-1:]):
        nearest = did_you_mean(job or "", {record.label for record in records})
        raise ConfigError(f"no job of this folder has the id or name {job!r} (`gridflow jobs` lists them){nearest}")
    if chosen[-1].label == job:
        chosen = [record for record in chosen if record.submitted == chosen[-1].submitted]
    for record in chosen:
        if len(chosen) > 1:
            click.echo(printable(f"==> {record.job_id or record.array_id} {record.label} <=="))
        _print(folder, record, follow)


def _print(folder: StateFolder, record: AttemptSummary, follow: bool) -> None:
    offsets = [0, 0]
    while True:
        is_last = not follow or record.state.is_final or _has_ended(folder, record)
        offsets = _copy_new(record.log, offsets)
        if is_last:
            return
        time.sleep(_FOLLOW_EVERY)


def _has_ended(folder: StateFolder, followed: AttemptSummary) -> bool:
    began = time.monotonic()
    records = read_records(folder, only_open=True)
    is_live = any(record.ref == followed.ref and not record.state.is_final for record in records)
    # Journals can be long, so they are given no more than a tenth of the time.
    time.sleep(9 * (time.monotonic() - began) * is_live)
    return not is_live


def _copy_new(log: str, offsets: Sequence[int]) -> list[int]:
    reached = list(offsets)
    for index, (suffix, stream) in enumerate((("out", sys.stdout.buffer), ("err", sys.stderr.buffer))):
        # Opened anew each time, which is what makes NFS fetch what a node has written.
        with contextlib.suppress(FileNotFoundError), open(f"{log}.{suffix}", "rb") as file:
            file.seek(offsets[index] if offsets[index] <= os.fstat(file.fileno()).st_size else 0)
            shutil.copyfileobj(file, stream)
            stream.flush()
            reached[index] = file.tell()
    return reached
