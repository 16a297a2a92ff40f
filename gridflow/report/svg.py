"""Markup in which every value is escaped, and the frame that the charts share."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

WIDTH = 1100
LEFT = 190
"""Room for the names."""
RIGHT = WIDTH - 30
AXIS_HEIGHT = 26

_NAME_CHARACTERS = 26


class Markup(str):
    """Text that has been escaped already."""


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """`class_` gives `class`, and `aria_label` gives `aria-label`."""
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    content = "".join(part if isinstance(part, Markup) else escape(part) for part in parts)
    pairs = "".join(f' {key.strip("_").replace("_", "-")}="{_spelled(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>{content}</{name}>")


def _spelled(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else escape(str(value))


def chart(description: str, height: float, ticks: Iterable[tuple[float, str]], marks: Iterable[Markup]) -> Markup:
    """Marks over a grid of upright lines, each with its label below."""
    grid = []
    for x, label in ticks:
        grid.append(tag("line", x1=x, x2=x, y1=0, y2=height, class_="grid"))
        grid.append(tag("text", label, x=x, y=height + 18, class_="tick"))
    picture = tag(
        "svg", grid, marks, viewBox=f"0 0 {WIDTH} {height + AXIS_HEIGHT:.0f}", role="img", aria_label=description
    )
    return tag("div", picture, class_="scroll")


def lane(name: str, top: float, height: float) -> list[Markup]:
    """A name at the left of a row of the chart, and the line below that row."""
    # The end of a long name says more than its start, which is a module or a namespace.
    short = name if len(name) <= _NAME_CHARACTERS else f"…{name[1 - _NAME_CHARACTERS :]}"
    return [
        tag("text", tag("title", name), short, x=LEFT - 14, y=top + height / 2 + 4, class_="name"),
        tag("line", x1=0, x2=RIGHT, y1=top + height, y2=top + height, class_="grid"),
    ]
