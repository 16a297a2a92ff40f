"""The JSON file of a benchmark run."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from scripts.benchmarks.model import Outcome, Row, Target, Trial

VERSION = 1


def save(path: Path, outcomes: dict[str, Outcome]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    measures = {name: asdict(outcome) for name, outcome in outcomes.items()}
    path.write_text(json.dumps({"version": VERSION, "measures": measures}, indent=1) + "\n")


def load(path: Path) -> dict[str, Outcome]:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > VERSION:
            raise click.ClickException(f"{path} is from a newer benchmark (format {stored['version']}): use that one")
        return {name: _outcome(**fields) for name, fields in stored["measures"].items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise click.ClickException(f"{path} holds no benchmark results ({error}): run the benchmark first") from None


def _outcome(targets: list[dict[str, Any]], rows: dict[str, Any], **fields: Any) -> Outcome:
    return Outcome(
        targets=[Target(**target) for target in targets],
        rows={name: Row(row["role"], [Trial(**trial) for trial in row["trials"]]) for name, row in rows.items()},
        **fields,
    )
