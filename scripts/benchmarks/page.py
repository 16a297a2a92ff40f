"""Rewrites the table of targets in docs/performance.md from the published figures."""

from __future__ import annotations

from collections import Counter
from decimal import Decimal
from pathlib import Path

import click

from scripts.benchmarks.figures import Figures, Line, about
from scripts.benchmarks.tables import Table, markdown

BEGIN = "<!-- figures: written by scripts/benchmark --publish -->"
END = "<!-- end of figures -->"

# Few readers look for these. The page shows one of their targets only when it is not met.
_MINOR = (
    *("import", "local-many", "pack-drmaa", "pack-long", "whole-nodes", "linger", "function", "argument", "chain"),
    *("queued", "checkpoint", "reads", "looks", "temporary", "pilot", "forked"),
)


def rewrite(path: Path, measures: Figures) -> None:
    before, _, rest = path.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise click.ClickException(f"{path} has lost its markers: put the lines {BEGIN} and {END} back")
    path.write_text("\n\n".join([before + BEGIN, _summary(measures), markdown(_table(measures)), END + after]))


def _summary(measures: Figures) -> str:
    verdicts = [line.note for lines in measures.values() for line in lines if line.kind == "target"]
    [(machine, _)] = Counter(about(lines, "machine") for lines in measures.values()).most_common(1)
    return (
        f"gridflow meets {verdicts.count('met')} of the benchmark's {len(verdicts)} targets. "
        f"The table has the main ones, and each one that is missed.\nMost were measured on {machine}."
    )


def _table(measures: Figures) -> Table:
    table = [["What is measured", "Target", "Figure"]]
    for name, lines in measures.items():
        shown = [line for line in lines if line.kind == "target" and (name not in _MINOR or line.note != "met")]
        table += [
            ["" if place else about(lines, "title"), line.subject, _figure(line)] for place, line in enumerate(shown)
        ]
    return table


def _figure(target: Line) -> str:
    amount = f"{Decimal(target.value):,} {target.unit}".strip() if target.value else ""
    return amount if target.note == "met" else f"**{target.note}** {amount}".strip()
