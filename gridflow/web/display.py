"""Figures as the pages show them."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from markupsafe import Markup

from gridflow.model.resources import MIB, format_walltime
from gridflow.report.wording import size
from gridflow.store.listing import DriverState
from gridflow.store.records import AttemptSummary
from gridflow.web.graph import tone
from gridflow.web.logs import without_codes
from gridflow.web.schemas import Instance, Run

_BAR_ORDER = ("good", "skipped", "bad", "stopped", "busy", "queued", "idle")
MEANINGS = {
    "pending": "in the queue, and not started yet",
    "waiting": "not submitted yet, until what it needs is done and there is room for another job",
    "blocked": "not run, since something that it needs did not complete",
    "skipped": "not run, since its condition is false or an optional input is missing",
    "incomplete": "stopped before it ended",
}


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"


def elapsed(run: Run) -> str:
    return duration(max(0, (run.ended or time.time()) - run.started) if run.started else None)


def moment(seconds: float, detail: str = "") -> Markup:
    """The page's script turns it into the reader's own time zone. `detail` may be `seconds`."""
    when = datetime.fromtimestamp(min(max(seconds, 0), 1e11), UTC)
    attributes = Markup(' class="{}"').format(detail) if detail else ""
    return Markup('<time datetime="{}"{}>{}</time>').format(
        when.isoformat("T", "seconds"), attributes, f"{when:%d %b %H:%M} UTC"
    )


def driver_state(driver: DriverState, has_unended: bool) -> str:
    """A driver on another host that has no job in flight leaves no sign of whether it still lives."""
    if has_unended or driver.is_open:
        return driver.state
    return {"dead": "ended", "elsewhere": "idle or ended"}.get(driver.state, driver.state)


def cause(instance: Instance) -> str:
    return _cause(instance.cause, instance.exit_status)


def job_cause(record: AttemptSummary) -> str:
    return _cause(record.cause, record.usage.exit_status)


def _cause(text: str | None, exit_status: int | None) -> str:
    return "; ".join(filter(None, [without_codes(text or ""), f"exit status {exit_status}" if exit_status else ""]))


def job_seconds(record: AttemptSummary) -> float | None:
    usage = record.usage
    return max(0, time.time() - usage.start_time) if usage.start_time and not record.state.is_final else usage.wall_t


def cores(used: float | None, asked: int) -> str:
    return _used_of_asked("" if used is None else f"{used:.1f}", str(asked))


def memory(used: int | None, asked_mib: int | None) -> str:
    return _used_of_asked(size(used) if used else "", size(asked_mib * MIB) if asked_mib else "")


def wall_time(used: float | None, asked: int | None) -> str:
    return _used_of_asked(duration(used), format_walltime(asked) if asked else "")


def _used_of_asked(used: str, asked: str) -> str:
    return f"{used} of {asked}" if used and asked else used or (asked and f"{asked} asked")


def done(counts: dict[str, int]) -> str:
    return f"{counts.get('completed', 0) + counts.get('skipped', 0):,} of {sum(counts.values()):,}"


def in_order(counts: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: _BAR_ORDER.index(tone(item[0])))


def spelled(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in in_order(counts))


def segments(counts: dict[str, int]) -> list[tuple[str, float, float]]:
    """Tone, start and width in percent, for a bar."""
    start, total, parts = 0.0, sum(counts.values()), []
    for state, count in in_order(counts):
        parts.append((tone(state), round(start, 2), round(100 * count / total, 2)))
        start += 100 * count / total
    return parts
