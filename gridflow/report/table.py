"""The report on a terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Table

from gridflow.report import wording
from gridflow.report.summary import Report

_WIDTH_IN_A_FILE = 200


def print_table(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_FILE
    table = Table(box=box.HORIZONTALS, show_edge=False, show_lines=True, pad_edge=False, collapse_padding=True)
    table.add_column("Name", overflow="fold")
    table.add_column("", no_wrap=True)
    for heading in ("Asked", "Median", "Peak", "Write", "Wasted"):
        table.add_column(heading, justify="right", no_wrap=True, style="bold" if heading == "Write" else "")
    for group in report.groups:
        about = [group.name, ", ".join(wording.states(group.tally)), f"queued {wording.queue_wait(group.tally)}"]
        cells = [(r.resource, r.asked, r.median, r.peak, r.write, r.wasted) for r in wording.rows(group)]
        table.add_row("\n".join(about), *("\n".join(column) for column in zip(*cells, strict=True)))
    console.print(table)
    total = report.total
    console.print(f"\n{wording.counted(total.statements, 'statement')}: {', '.join(wording.states(total))}")
    for hours, unit in ((total.core_hours, "core-hours"), (total.gb_hours, "GB-hours")):
        if hours:
            amounts = f"{wording.number(hours.wasted)} of {wording.number(hours.reserved)}"
            console.print(f"Wasted {amounts} {unit} ({wording.share(hours)})")
    console.print("\nThe values under Write go into:")
    for place, keys in wording.HOW_TO_WRITE:
        console.print(f"  {place + ':':20}{keys}")
