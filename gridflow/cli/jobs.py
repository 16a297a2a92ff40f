"""`gridflow jobs`: what has been submitted from a folder."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, TypeVar

import click

from gridflow.config import load_settings
from gridflow.model.resources import format_walltime
from gridflow.store.detached import has_carrier_coming
from gridflow.store.folder import StateFolder
from gridflow.store.liveness import identity_of, is_alive
from gridflow.store.records import AttemptSummary, read_records, with_detached

Command = TypeVar("Command", bound=Callable[..., Any])

_ENDED_SHOWN = 20
_STATEMENT_WIDTH, _CAUSE_WIDTH = 60, 43
_DRIVER_WORDS = {True: "alive", False: "dead", None: "elsewhere"}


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


def in_order(records: Iterable[AttemptSummary]) -> list[AttemptSummary]:
    return sorted(records, key=lambda record: record.submitted or math.inf)


def all_records(folder: StateFolder) -> list[AttemptSummary]:
    return in_order(with_detached(folder, list(read_records(folder))))


def matching(records: list[AttemptSummary], wanted: str) -> list[AttemptSummary]:
    """By a job's id, by the id of its array, by its key, or by name."""
    by_id = [r for r in records if wanted and wanted in (r.job_id, r.array_id, r.ref, r.key, r.key.partition(".")[0])]
    return by_id or [record for record in records if record.label == wanted]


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
    drivers = {name: _DRIVER_WORDS[bool(name) and is_alive(folder, name)] for name in {r.driver for r in records}}
    for record in {one.driver: one for one in records if one.key and not one.state.is_final}.values():
        if drivers[record.driver] == "dead" and has_carrier_coming(folder, record.driver):
            drivers[record.driver] = "starting"
    if as_json:
        pids = {name: identity_of(folder, name).get("pid") for name in drivers}
        described = [_as_json(record, drivers[record.driver], pids[record.driver]) for record in records]
        click.echo(json.dumps({"jobs": described}, indent=2))
        return
    if not records:
        click.echo("No jobs have been submitted from this folder.")
        return
    ended = [record for record in records if record.state.is_final]
    shown = (ended if show_all else ended[-_ENDED_SHOWN:]) + [r for r in records if not r.state.is_final]
    rows = [("JOB", "NAME", "STATE", "TIME", "DRIVER", "STATEMENT"), *(_row(r, drivers[r.driver]) for r in shown)]
    if any(record.key for record in shown):
        rows = [(key, *row) for key, row in zip(["KEY", *(record.key or "-" for record in shown)], rows, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    counts = ", ".join(f"{count} {state}" for state, count in Counter(record.state for record in records).items())
    click.echo(f"\n{counts}{' (--all lists every one)' if len(shown) < len(records) else ''}")
    if stalled := sum(bool(r.key) and not r.state.is_final and drivers[r.driver] == "dead" for r in records):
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
    cells = (
        record.job_id or record.array_id or "-",
        record.label,
        f"{record.state} ({note})" if note else record.state,
        "-" if seconds is None else format_walltime(max(0, round(seconds))),
        "-" if record.state.is_final else driver,
        _cut(statement, _STATEMENT_WIDTH),
    )
    return tuple(map(printable, cells))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _as_json(record: AttemptSummary, driver: str, pid: int | None) -> dict[str, Any]:
    return {
        "job_id": record.job_id or record.array_id,
        "name": record.label,
        "state": record.state,
        "cause": record.cause,
        "statement": record.statement,
        "executor": record.executor or None,
        "attempt": record.attempt,
        "driver": driver,
        "driver_pid": pid,
        "key": record.key or None,
        "resources": asdict(record.resources),
        "submission_time": record.submitted,
        **asdict(record.usage),
        "stdout": f"{record.log}.out",
        "stderr": f"{record.log}.err",
    }
