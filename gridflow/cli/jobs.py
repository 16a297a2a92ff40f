"""`gridflow jobs`: what has been submitted from a folder."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import click

from gridflow.config import load_settings
from gridflow.model.resources import format_walltime
from gridflow.store.folder import StateFolder
from gridflow.store.listing import all_records, as_data, describe_drivers
from gridflow.store.records import AttemptSummary

Command = TypeVar("Command", bound=Callable[..., Any])

_ENDED_SHOWN = 20
_STATEMENT_WIDTH, _CAUSE_WIDTH = 60, 43


def folder_option(command: Command) -> Command:
    return click.option(
        "-d",
        "--workdir",
        "folder",
        type=click.Path(exists=True, file_okay=False),
        default=".",
        callback=lambda _context, _option, directory: StateFolder(directory, load_settings()),
        help="The folder that the jobs were submitted from.",
    )(command)


def printable(text: str) -> str:
    """A statement or a name must not send commands to the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


@click.command()
@folder_option
@click.option("-a", "--all", "show_all", is_flag=True, help=f"List every ended job, not only the last {_ENDED_SHOWN}.")
@click.option("--json", "as_json", is_flag=True, help="Print every job as JSON.")
def jobs(folder: StateFolder, show_all: bool, as_json: bool) -> None:
    """List this folder's jobs, whether their driver is alive or dead.

    This reads the shared disk, and asks the scheduler nothing.

    \b
    Example:
      gridflow jobs --all
    """
    records = all_records(folder)
    drivers = describe_drivers(folder, records)
    if as_json:
        click.echo(json.dumps({"jobs": [as_data(record, drivers[record.driver]) for record in records]}, indent=2))
        return
    if not records:
        click.echo("No jobs have been submitted from this folder.")
        return
    ended = [record for record in records if record.is_over]
    shown = (ended if show_all else ended[-_ENDED_SHOWN:]) + [r for r in records if not r.is_over]
    rows = [("JOB", "NAME", "STATE", "TIME", "DRIVER", "STATEMENT"), *(_row(r, drivers[r.driver].state) for r in shown)]
    if any(record.key for record in shown):
        rows = [(key, *row) for key, row in zip(["KEY", *(record.key or "-" for record in shown)], rows, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    counts = ", ".join(f"{count} {state}" for state, count in Counter(record.state for record in records).items())
    click.echo(f"\n{counts}{' (--all lists every one)' if len(shown) < len(records) else ''}")
    if stalled := sum(bool(r.key) and not r.state.is_final and drivers[r.driver].state == "dead" for r in records):
        click.echo(f"The driver of {stalled} detached job{'s' * (stalled > 1)} has died: `gridflow wait` takes over.")


def _row(record: AttemptSummary, driver: str) -> tuple[str, ...]:
    usage, statement = record.usage, record.statement
    is_running = usage.start_time is not None and not record.state.is_final
    seconds = time.time() - (usage.start_time or 0) if is_running else usage.wall_t
    note = (
        f"exit {usage.exit_status}"
        if record.state == "failed" and usage.exit_status
        else _cut(record.cause, _CAUSE_WIDTH)
    )
    note = "; ".join(filter(None, (note, "will be retried" * record.awaits_retry)))
    cells = (
        record.job_id or record.array_id or "-",
        record.label,
        f"{record.state} ({note})" if note else record.state,
        "-" if seconds is None else format_walltime(max(0, round(seconds))),
        "-" if record.is_over else driver,
        _cut(statement, _STATEMENT_WIDTH),
    )
    return tuple(map(printable, cells))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
