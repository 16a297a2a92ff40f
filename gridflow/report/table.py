"""The report as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from gridflow.report import wording
from gridflow.report.summary import Report, Tally
from gridflow.report.wording import Row

_HEADINGS = Row("", "Asked", "Median", "Peak", "Write", "Wasted")


def table_lines(report: Report) -> Iterator[str]:
    """Each name has a line of its own above its figures, so that long names fit a narrow terminal."""
    rows = [wording.rows(group) for group in report.groups]
    every_row = [_HEADINGS, *(row for of_group in rows for row in of_group)]
    widths = [max(map(len, column)) for column in zip(*every_row, strict=True)]
    yield click.style(_aligned(_HEADINGS, widths), bold=True)
    for group, of_group in zip(report.groups, rows, strict=True):
        yield f"{click.style(_printable(group.name), bold=True)}: {'; '.join(wording.notes(group.tally))}"
        yield from (_aligned(row, widths) for row in of_group)
        yield from (f"  {_printable(remark)}" for remark in wording.remarks(group))
        yield ""
    yield from _total_lines(report.total)
    yield "\nThe values under Write go into"
    for place, keys in wording.HOW_TO_WRITE:
        yield f"  {place + ':':20}{keys}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _aligned(row: Row, widths: Sequence[int]) -> str:
    figures = (cell.rjust(width) for cell, width in zip(row[1:-1], widths[1:-1], strict=True))
    return "  " + "   ".join([row.resource.ljust(widths[0]), *figures, row.wasted]).rstrip()


def _total_lines(total: Tally) -> Iterator[str]:
    yield f"{wording.counted(total.statements, 'statement')}: {'; '.join(wording.notes(total))}"
    for hours, unit in ((total.core_hours, "core-hours"), (total.gb_hours, "GB-hours")):
        if hours:
            amounts = f"{wording.number(hours.wasted)} of {wording.number(hours.reserved)}"
            yield f"Wasted {amounts} {unit} ({wording.share(hours)})"
