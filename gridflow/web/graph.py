"""A workflow's rules as a graph, and where to draw them. One box stands for all instances of a rule."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean

from gridflow.web.schemas import FAILED, RuleStatus, WorkflowStatus

MAX_RULES = 200
MAX_EDGES = 1000
WIDTH, HEIGHT = 168, 62
_COLUMN, _GAP, _LANE, _MARGIN = WIDTH + 52, 20, 4, 4
_TONES = {
    "bad": FAILED,
    "busy": ("running", "starting", "fetching", "alive", "elsewhere"),
    "queued": ("pending",),
    "stopped": ("cancelled", "cancelling", "incomplete", "interrupted", "dead"),
    "idle": ("waiting", "blocked", "draft"),
    "good": ("completed",),
    "skipped": ("skipped",),
}
"""In the order in which they colour a rule whose instances differ."""

_Slot = tuple[str, int]
"""A rule, and the column that its box or one of its edges is in."""


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[tuple[RuleStatus, int, float]]
    edges: list[str]


def tone(*states: str) -> str:
    """The colour for something in these states."""
    return next((name for name, members in _TONES.items() if set(states) & set(members)), "idle")


def rules_of(status: WorkflowStatus, links: Mapping[str, set[str]] | None = None) -> list[RuleStatus]:
    """`links` are between rules, for a status whose instances have none."""
    rule_of = {instance.name: instance.rule for instance in status.instances}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    needs: defaultdict[str, set[str]] = defaultdict(set, links or {})
    for instance in status.instances:
        counts[instance.rule][instance.state] += 1
        needs[instance.rule].update(rule_of[name] for name in instance.depends_on if name in rule_of)
    return [RuleStatus(name=name, counts=counts[name], depends_on=sorted(needs[name] - {name})) for name in counts]


def draw(rules: list[RuleStatus]) -> Drawing | None:
    """Columns from left to right. An edge that skips a column has a lane there, so it passes behind no box."""
    if not 0 < len(rules) <= MAX_RULES or sum(len(rule.depends_on) for rule in rules) > MAX_EDGES:
        return None
    column = _columns({rule.name: list(rule.depends_on) for rule in rules})
    sources: dict[_Slot, list[_Slot]] = {(rule.name, column[rule.name]): [] for rule in rules}
    for rule in rules:
        for need in rule.depends_on:
            lanes = [(need, at) for at in range(column[need], column[rule.name])]
            for start, end in pairwise([*lanes, (rule.name, column[rule.name])]):
                if start not in sources.setdefault(end, []):
                    sources[end].append(start)
    middle, height = _place(sources, column)
    edges = [_edge(start, end, middle, column) for end, starts in sources.items() for start in starts]
    boxes = [(rule, _left(column[rule.name]), middle[rule.name, column[rule.name]] - HEIGHT / 2) for rule in rules]
    return Drawing(_left(max(column.values())) + WIDTH + _MARGIN, height, boxes, edges)


def _columns(needs: dict[str, list[str]]) -> dict[str, int]:
    while True:
        try:
            order = list(TopologicalSorter(needs).static_order())
            break
        except CycleError as error:
            # Instances have no cycle, but two rules may each wait for an instance of the other.
            needs[error.args[1][1]].remove(error.args[1][0])
    column: dict[str, int] = {}
    for name in order:
        column[name] = max((column[need] + 1 for need in needs[name]), default=0)
    return column


def _place(sources: dict[_Slot, list[_Slot]], column: dict[str, int]) -> tuple[dict[_Slot, float], float]:
    """The height of each slot's middle, and of the whole. Slots are sorted by the height of what leads to them."""
    size = {slot: (HEIGHT if column[slot[0]] == slot[1] else _LANE) + _GAP for slot in sources}
    stacks: defaultdict[int, list[_Slot]] = defaultdict(list)
    for slot in sources:
        stacks[slot[1]].append(slot)
    height = max(sum(map(size.__getitem__, stack)) for stack in stacks.values())
    middle: dict[_Slot, float] = {}
    for _, stack in sorted(stacks.items()):
        top = (height - sum(map(size.__getitem__, stack))) / 2
        for slot in sorted(stack, key=lambda slot: fmean([middle[source] for source in sources[slot]] or [0])):
            middle[slot] = top + size[slot] / 2
            top += size[slot]
    return middle, height


def _edge(start: _Slot, end: _Slot, middle: dict[_Slot, float], column: dict[str, int]) -> str:
    x1, x2, y1, y2 = _left(start[1]) + WIDTH, _left(end[1]), middle[start], middle[end]
    curve = f"M{x1} {y1}C{(x1 + x2) / 2} {y1} {(x1 + x2) / 2} {y2} {x2} {y2}"
    return f"{curve}m-6 -4l6 4l-6 4" if column[end[0]] == end[1] else f"{curve}h{WIDTH}"


def _left(column: int) -> int:
    return _MARGIN + column * _COLUMN
