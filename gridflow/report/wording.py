"""The report's figures in words, for the terminal and for the page alike."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gridflow.model.resources import MIB, format_walltime
from gridflow.report.summary import GIB, Comparison, Group, Hours, Spread, Tally

_MOST_CAUSES = 3

NOT_MEASURED = "-"
HOW_TO_WRITE = (
    ("a rule's resources", "threads, memory, time_limit"),
    ("Python", "job_threads, job_total_memory, job_time"),
    ("gridflow exec", "--threads, --memory, --time"),
)


class Row(NamedTuple):
    resource: str
    asked: str
    median: str
    peak: str
    write: str
    wasted: str


def number(value: float) -> str:
    """Three significant figures or a whole number, and never an exponent."""
    if value < 0.0005:
        return "<0.001" if value else "0"
    decimals = min(3, max(0, 2 - math.floor(math.log10(value))))
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:,.0f}"


def cores(value: float) -> str:
    return number(round(value, 2))


def size(amount: float) -> str:
    return f"{number(amount / GIB)}G" if amount >= GIB else f"{number(amount / MIB)}M"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{number(round(seconds, 2))}s"
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return format_walltime(round(seconds / step) * step)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def states(tally: Tally) -> str:
    counts = [f"{count:,} {state.replace('_', ' ')}" for state, count in tally.states.items()]
    # With retries, these add up to more than the statements.
    attempts = f"{tally.statements + tally.retries:,} attempts: " * bool(tally.retries)
    return attempts + ", ".join(counts) or "none yet"


def notes(tally: Tally) -> list[str]:
    if (wait := tally.queue_wait) is None:
        return [states(tally)]
    return [states(tally), "queued " + ", at most ".join(dict.fromkeys(map(duration, (wait.median, wait.max))))]


def remarks(group: Group) -> list[str]:
    causes = list(group.cancel_causes.items())
    found = [f"{count:,} cancelled: {cause}" for cause, count in causes[:_MOST_CAUSES]]
    if others := sum(count for _, count in causes[_MOST_CAUSES:]):
        found.append(f"{others:,} cancelled for other causes")
    if group.earlier:
        found.append(f"not counted: {counted(len(group.earlier), 'attempt')} from before its command changed")
    return found


def share(hours: Hours) -> str:
    return f"{hours.wasted / hours.reserved:.0%}" if hours.reserved else "0%"


def rows(group: Group) -> list[Row]:
    request = group.request
    memory = "virtual memory" if group.is_virtual_memory else "memory"
    return [
        _row("threads", group.threads, cores, request.get("threads"), _wasted(group.tally.core_hours, "core-h")),
        _row(memory, group.memory, size, request.get("memory"), _wasted(group.tally.gb_hours, "GB-h")),
        _row("time", group.time, duration, request.get("time"), ""),
    ]


def _row(resource: str, figures: Comparison, spell: Callable[[float], str], write: object, wasted: str) -> Row:
    used = figures.used
    median, peak = (spell(used.median), spell(used.max)) if used else (NOT_MEASURED, NOT_MEASURED)
    return Row(resource, _range(figures.asked, spell), median, peak, str(write or NOT_MEASURED), wasted)


def _range(asked: Spread | None, spell: Callable[[float], str]) -> str:
    return "none" if asked is None else "-".join(dict.fromkeys((spell(asked.min), spell(asked.max))))


def _wasted(hours: Hours | None, unit: str) -> str:
    return NOT_MEASURED if hours is None else f"{number(hours.wasted)} {unit} ({share(hours)})"
