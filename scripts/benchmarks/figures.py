"""The published figures, in docs/figures.csv. They are rounded, and outlast the JSON file of any one run."""

from __future__ import annotations

import csv
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from scripts.benchmarks.model import Outcome, Row
from scripts.benchmarks.peers import PEERS
from scripts.benchmarks.tables import FIGURES, median_calls, number

VERSION = "1"


class Line(NamedTuple):
    kind: str
    """`about` says where a measure's figures are from, `target` judges one, and `result` is a contender's."""
    subject: str
    """The target or the contender; or `title`, `command`, `machine` or `peers`."""
    figure: str = ""
    value: str = ""
    """The median of the runs. For a target whose unit is `times`, the ratio of two medians."""
    unit: str = ""
    least: str = ""
    most: str = ""
    runs: str = ""
    note: str = ""
    """What an `about` line says, the verdict on a target, or why a contender has no figure."""


Figures = dict[str, list[Line]]
"""The lines of each measure."""


def load(path: Path) -> Figures:
    measures: Figures = defaultdict(list)
    with path.open(newline="") as file:
        for fields in csv.DictReader(file):
            if (version := fields.pop("version")) != VERSION:
                raise click.ClickException(f"{path} is from another benchmark (format {version}): use that one")
            name = fields.pop("measure")
            measures[name].append(Line(**fields))
    return dict(measures)


def save(path: Path, measures: Figures) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["version", "measure", *Line._fields])
        writer.writerows([VERSION, name, *line] for name, lines in measures.items() for line in lines)


def about(lines: list[Line], subject: str) -> str:
    return next(line.note for line in lines if (line.kind, line.subject) == ("about", subject))


def lines_of(outcome: Outcome) -> list[Line]:
    facts = {"title": outcome.title, "command": outcome.command, "machine": outcome.machine}
    if any(row.role == "peer" for row in outcome.rows.values()):
        facts["peers"] = " ".join(PEERS)
    lines = [Line("about", subject, note=text) for subject, text in facts.items()]
    for target in outcome.targets:
        figure, unit = FIGURES[target.figure]
        value, unit = _rounded(outcome.value(target)), "times" if target.over else unit
        lines.append(Line("target", target.text, figure, value, unit, note=outcome.verdict(target)))
    for contender, row in outcome.rows.items():
        lines += _results(contender, row, outcome.figures)
    return lines


def _results(contender: str, row: Row, figures: list[str]) -> Iterator[Line]:
    runs = str(len(row.trials))
    if row.problem:
        yield Line("result", contender, runs=runs, note=row.problem)
    for figure in figures:
        if values := row.values(figure):
            name, unit = FIGURES[figure]
            least, most = (_rounded(min(values)), _rounded(max(values))) if len(values) > 1 else ("", "")
            yield Line("result", contender, name, _rounded(statistics.median(values)), unit, least, most, runs)
    for command, count in median_calls(row).items():
        yield Line("result", contender, f"{command} calls", str(count), runs=runs)


def _rounded(value: float | None) -> str:
    return "" if value is None else number(value).replace(",", "")
