"""Outcomes as tables, for the terminal and for the page."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable

from scripts.benchmarks.model import Outcome, Row, Target

Table = list[list[str]]
"""The first row is the header."""

FIGURES = {
    "seconds": ("Time", "s"),
    "loading": ("Time", "s"),
    "delay": ("From its end to the return", "s"),
    "trip": ("Whole call", "s"),
    "submitting": ("Submitting", "s"),
    "each_call": ("Each call", "s"),
    "page": ("Slowest page", "s"),
    "busy_page": ("Slowest page during the run", "s"),
    "first_read": ("Until a new server shows the jobs", "s"),
    "first_view": ("Until it then shows the slowest view", "s"),
    "whole_list": ("Every job from the API", "s"),
    "allocations": ("Allocations", ""),
    "processes": ("Processes", ""),
    "pss": ("Summed PSS", "MB"),
    "rss": ("Summed RSS", "MB"),
    "cpu": ("CPU time", "s"),
    "memory": ("Peak memory", "MB"),
    "written": ("Written", "MB"),
    "read_first": ("Read before the first job", "MB"),
    "read_again": ("Read by a second run", "MB"),
    "on_disk": ("Most on the disk", "MB"),
    "asked": ("Last request", "MB"),
    "looks": ("Looks", ""),
    "load": ("Share of a core", "%"),
    "load_with_commands": ("With its commands", "%"),
    "gb_hours": ("Reserved", "GB-hours"),
    "attempts": ("Attempts", ""),
    "sbatch": ("sbatch calls", ""),
}


def number(value: float) -> str:
    """Three significant digits, or a whole number as it is."""
    if value == int(value):
        return f"{int(value):,}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def amount(value: float, figure: str) -> str:
    return f"{number(value)} {FIGURES[figure][1]}".strip()


def median_calls(row: Row) -> dict[str, int]:
    names = sorted({name for trial in row.trials for name in trial.calls})
    medians = {name: statistics.median_high(trial.calls.get(name, 0) for trial in row.trials) for name in names}
    return {name: count for name, count in medians.items() if count}


def measure_table(outcome: Outcome) -> Table:
    table = [["Contender", *(FIGURES[figure][0] for figure in outcome.figures), "Runs", "Scheduler calls"]]
    for name, row in outcome.rows.items():
        cells = [_with_spread(row, figure) for figure in outcome.figures]
        table.append([name, row.problem or cells[0], *cells[1:], str(len(row.trials)), _calls(row)])
    return table if any(line[-1] for line in table[1:]) else [line[:-1] for line in table]


def target_table(outcomes: Iterable[Outcome]) -> Table:
    return [["Measure", "Target", "Measured", "Verdict"]] + [
        [outcome.title, target.text, _measured(outcome, target), _verdict(outcome, target)]
        for outcome in outcomes
        for target in outcome.targets
    ]


def markdown(table: Table) -> str:
    """Padded, so that it reads as well in a terminal."""
    rows = [[cell.replace("|", r"\|") for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _with_spread(row: Row, figure: str) -> str:
    if not (values := row.values(figure)):
        return ""
    spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return amount(statistics.median(values), figure) + spread


def _calls(row: Row) -> str:
    return ", ".join(f"{count} {name}" for name, count in median_calls(row).items())


def _measured(outcome: Outcome, target: Target) -> str:
    if (value := outcome.value(target)) is None:
        return ""
    return f"{number(value)} times" if target.over else amount(value, target.figure)


def _verdict(outcome: Outcome, target: Target) -> str:
    return "not judged (--quick)" if outcome.is_quick else outcome.verdict(target)
