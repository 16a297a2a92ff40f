"""`gridflow status`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from gridflow.cli.rule_files import json_option, print_lines
from gridflow.model.resources import MIB
from gridflow.workflow.show.progress import summary
from gridflow.workflow.show.status import read_status

_ADVICE = {
    "interrupted": "Its jobs may still be running: `gridflow resume` adopts them, and `gridflow cancel` stops them.",
    "failed": "`gridflow logs NAME` shows an instance's output, and `gridflow resume` goes on.",
}


@click.command()
@click.argument("checkpoint", default=".")
@click.option("--timing", is_flag=True, help="Add each job's time and peak memory, the slowest first.")
@click.option("--check", is_flag=True, help="Exit with 1 unless the run has completed.")
@json_option
def status(checkpoint: str, timing: bool, check: bool, as_json: bool) -> None:
    """Show the state of a folder's last run, and of each of its instances.

    CHECKPOINT is a working directory or the checkpoint in it; by default the current directory.

    \b
    Example:
      gridflow status --timing
    """
    found = read_status(checkpoint, with_links=as_json)
    print_lines([json.dumps(found)] if as_json else _lines(found, timing))
    if check and found["state"] != "completed":
        raise SystemExit(1)


def _lines(found: Mapping[str, Any], timing: bool) -> Iterator[str]:
    instances = found["instances"]
    if timing:
        instances = sorted(instances, key=lambda instance: -(instance["wall_t"] or 0))
    header = ["instance", "state", "job", *(["wall", "cpu", "memory"] if timing else []), "cause"]
    rows = [header, *(_row(instance, timing) for instance in instances)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield f"{found['workflow']} {found['state']}: {summary(found['counts'])}"
    if found["state"] in _ADVICE:
        yield _ADVICE[found["state"]]


def _row(instance: Mapping[str, Any], timing: bool) -> Sequence[str]:
    cells = [instance["name"], instance["state"], instance["job_id"] or "-"]
    if timing:
        cells += ["-" if instance[key] is None else f"{instance[key]:.1f} s" for key in ("wall_t", "cpu_t")]
        cells.append("-" if instance["max_rss"] is None else f"{instance['max_rss'] / MIB:.0f}M")
    notes = (instance["cause"], instance["exit_status"] and f"exit status {instance['exit_status']}")
    return [*cells, "; ".join(filter(None, notes))]
