"""When the attempts waited and ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gridflow.model import State
from gridflow.model.resources import format_walltime
from gridflow.report import wording
from gridflow.report.svg import LEFT, RIGHT, Markup, chart, lane, tag
from gridflow.store.records import AttemptSummary

_MOST_LANES = 40
_ROWS_IN_A_LANE = 24
_PADDING = 6
_THINNEST_BAR = 1.5
_LEAST_PAUSE = 60
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, *(3600 * hours for hours in (1, 2, 3, 6, 12, 24, 48, 168)))
_MOST_TICKS = 10
_STYLES = {
    State.PENDING: "queued",
    State.COMPLETED: "completed",
    State.RUNNING: "running",
    State.CANCELLED: "cancelled",
}
_DRAWING_ORDER = ("queued", "cancelled", "running", "completed", "failed")


@dataclass(frozen=True, slots=True)
class Span:
    record: AttemptSummary
    submitted: float
    start: float
    end: float


@dataclass(slots=True)
class Period:
    """A stretch of activity. Each has a chart of its own, or the pauses between runs would take all the room."""

    spans: list[Span]
    start: float
    end: float


def periods(records: Iterable[AttemptSummary], now: float) -> list[Period]:
    found: list[Period] = []
    for span in sorted(filter(None, map(_span, records)), key=lambda span: span.submitted):
        last = found[-1] if found else None
        if last and span.submitted - last.end <= max(_LEAST_PAUSE, (last.end - last.start) / 4):
            last.spans.append(span)
            last.end = max(last.end, span.end)
        else:
            found.append(Period([span], span.submitted, span.end))
    if found and not all(span.record.state.is_final for span in found[-1].spans):
        found[-1].end = max(found[-1].end, now)
    return found


def _span(record: AttemptSummary) -> Span | None:
    usage = record.usage
    if (submitted := record.submitted or usage.start_time) is None:
        return None
    # The node's clock may be behind the driver's.
    start = max(submitted, usage.start_time or submitted)
    length = (usage.end_time or 0) - (usage.start_time or usage.end_time or 0) if usage.wall_t is None else usage.wall_t
    return Span(record, submitted, start, start + max(0, length))


def timeline(period: Period) -> Markup:
    length = max(period.end - period.start, 1.0)

    def x(moment: float) -> float:
        return LEFT + (RIGHT - LEFT) * (moment - period.start) / length

    marks: list[Markup] = []
    top = 0.0
    for name, spans in _lanes(period).items():
        rows = min(len(spans), _ROWS_IN_A_LANE)
        pitch = max(3.0, min(16.0, 64 / rows))
        for row in range(rows):
            in_row = spans[row * len(spans) // rows : (row + 1) * len(spans) // rows]
            marks += _bars(in_row, x, top + _PADDING + row * pitch, pitch - 1)
        height = rows * pitch + 2 * _PADDING
        marks += lane(name, top, height)
        top += height
    step = next((step for step in _STEPS if length / step <= _MOST_TICKS), int(length / _MOST_TICKS))
    ticks = [(x(period.start + offset), format_walltime(offset)) for offset in range(0, int(length) + 1, step)]
    return chart("When each job waited and ran", top, ticks, marks)


def _lanes(period: Period) -> dict[str, list[Span]]:
    lanes: dict[str, list[Span]] = {}
    for span in sorted(period.spans, key=lambda span: span.start):
        name = span.record.kind
        lanes.setdefault(name if name in lanes or len(lanes) < _MOST_LANES else "(other names)", []).append(span)
    return lanes


def _bars(spans: Sequence[Span], x: Callable[[float], float], y: float, height: float) -> Iterator[Markup]:
    """Attempts that share a row are drawn as one bar where they touch, so the page does not grow with the jobs."""
    stretches: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for span in spans:
        state = span.record.state
        stretches["queued"].append((x(span.submitted), x(span.start)))
        stretches[_STYLES.get(state, "failed")].append((x(span.start), x(span.end) if state.is_final else RIGHT))
    title = tag("title", _describe(spans[0]) if len(spans) == 1 else wording.counted(len(spans), "attempt"))
    bars = [
        tag("rect", x=left, y=y, width=right - left, height=height, class_=style)
        for style in _DRAWING_ORDER
        for left, right in _merged(stretches[style])
    ]
    yield tag("g", title, bars)


def _merged(stretches: Iterable[tuple[float, float]]) -> list[list[float]]:
    merged: list[list[float]] = []
    for left, right in sorted(stretches):
        right = max(right, left + _THINNEST_BAR)
        if merged and left <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], right)
        else:
            merged.append([left, right])
    return merged


def _describe(span: Span) -> str:
    record = span.record
    lines = [f"{record.label}, job {record.job_id or 'not submitted'}: {record.state}", record.cause]
    if record.usage.wall_t is not None:
        waited, ran = wording.duration(span.start - span.submitted), wording.duration(span.end - span.start)
        lines.append(f"queued {waited}, ran {ran} on {record.usage.hostname or 'an unknown host'}")
    return "\n".join(filter(None, lines))
