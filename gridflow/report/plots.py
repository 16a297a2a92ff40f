"""Requested beside used: a row for each name, on a logarithmic axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gridflow.model import State
from gridflow.model.resources import MIB
from gridflow.report import summary, wording
from gridflow.report.summary import Comparison, Figure, Group
from gridflow.report.svg import LEFT, RIGHT, Markup, chart, lane, tag

_ROW = 30
_DOT_SPACING = 4


@dataclass(frozen=True, slots=True)
class Resource:
    title: str
    asked: Figure
    used: Figure
    comparison: Callable[[Group], Comparison]
    spell: Callable[[float], str]
    ticks: Sequence[float]
    """Values below the first are drawn at the first."""


RESOURCES = (
    Resource(
        "Peak memory",
        summary.asked_memory,
        summary.used_memory,
        lambda group: group.memory,
        wording.size,
        [MIB * 2**power for power in range(26)],
    ),
    Resource(
        "Run time",
        summary.asked_time,
        summary.used_time,
        lambda group: group.time,
        wording.duration,
        [
            0.01,
            0.1,
            1,
            10,
            60,
            300,
            1200,
            3600,
            4 * 3600,
            12 * 3600,
            86400,
            3 * 86400,
            7 * 86400,
            30 * 86400,
            365 * 86400,
        ],
    ),
    Resource(
        "Busy cores, on average",
        summary.asked_threads,
        summary.used_threads,
        lambda group: group.threads,
        wording.cores,
        [0.1, 0.25, 0.5, *(2**power for power in range(13))],
    ),
)


@dataclass(frozen=True, slots=True)
class _Scale:
    ticks: Sequence[float]

    @classmethod
    def covering(cls, values: Sequence[float], ticks: Sequence[float]) -> _Scale:
        first = min(max(0, sum(tick <= min(values) for tick in ticks) - 1), len(ticks) - 2)
        last = max(first + 1, sum(tick < max(values) for tick in ticks))
        return cls(ticks[first : last + 1])

    def x(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return LEFT + (RIGHT - LEFT) * math.log(min(max(value, low), high) / low) / math.log(high / low)


def usage_plot(groups: Sequence[Group], resource: Resource) -> Markup | None:
    groups = [group for group in groups if any(resource.used(record) is not None for record in group.records)]
    values = [value for group in groups for value in _values(group, resource)]
    if not values:
        return None
    scale = _Scale.covering(values, resource.ticks)
    marks = []
    for row, group in enumerate(groups):
        marks += lane(group.name, row * _ROW, _ROW)
        marks += _marks(group, resource, scale, (row + 0.5) * _ROW)
    ticks = [(scale.x(tick), resource.spell(tick)) for tick in scale.ticks]
    return chart(f"{resource.title}: asked, used and suggested", len(groups) * _ROW, ticks, marks)


def _values(group: Group, resource: Resource) -> list[float]:
    figures = [figure(record) for record in group.records for figure in (resource.asked, resource.used)]
    return [value for value in (*figures, resource.comparison(group).suggested) if value is not None]


def _marks(group: Group, resource: Resource, scale: _Scale, y: float) -> Iterator[Markup]:
    def title(word: str, value: float) -> Markup:
        return tag("title", f"{word} {resource.spell(value)}")

    figures = resource.comparison(group)
    if figures.asked and figures.used and figures.used.max < figures.asked.max:
        start, end = scale.x(figures.used.max), scale.x(figures.asked.max)
        yield tag("rect", x=start, y=y - 4, width=end - start, height=8, class_="unused")
    # One mark stands for all that would be drawn at its place, so the page does not grow with the jobs.
    asked, dots = {}, {}
    for record in group.records:
        if limit := resource.asked(record):
            asked[round(scale.x(limit))] = limit
        if (value := resource.used(record)) is not None:
            dots[record.state is not State.COMPLETED, round(scale.x(value) / _DOT_SPACING)] = value, record
    for x, limit in asked.items():
        yield tag("rect", title("asked", limit), x=x - 1.5, y=y - 10, width=3, height=20, class_="asked")
    for (is_failure, _), (value, record) in sorted(dots.items()):
        label = title(f"{record.label} ({record.state}) used", value)
        yield tag("circle", label, cx=scale.x(value), cy=y, r=4, class_="failed" if is_failure else "completed")
    if figures.suggested:
        diamond = f"M{scale.x(figures.suggested):.1f} {y - 7:.1f}l7 7-7 7-7-7z"
        yield tag("path", title("write", figures.suggested), d=diamond, class_="write")
