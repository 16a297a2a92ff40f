"""Figures as the pages show them."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from markupsafe import Markup

from gridflow.web.graph import tone
from gridflow.web.schemas import Instance, Run

_BAR_ORDER = ("good", "skipped", "bad", "stopped", "busy", "queued", "idle")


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


def moment(seconds: float) -> Markup:
    """The page's script turns it into the reader's own time zone."""
    when = datetime.fromtimestamp(min(max(seconds, 0), 1e11), UTC)
    return Markup('<time datetime="{}">{}</time>').format(when.isoformat("T", "seconds"), f"{when:%d %b %H:%M} UTC")


def cause(instance: Instance) -> str:
    return "; ".join(
        filter(None, [instance.cause, f"exit status {instance.exit_status}" if instance.exit_status else ""])
    )


def done(counts: dict[str, int]) -> str:
    return f"{counts.get('completed', 0) + counts.get('skipped', 0):,} of {sum(counts.values()):,}"


def in_order(counts: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: _BAR_ORDER.index(tone(item[0])))


def segments(counts: dict[str, int]) -> list[tuple[str, float, float]]:
    """Tone, start and width in percent, for a bar."""
    start, total, parts = 0.0, sum(counts.values()), []
    for state, count in in_order(counts):
        parts.append((tone(state), round(start, 2), round(100 * count / total, 2)))
        start += 100 * count / total
    return parts
