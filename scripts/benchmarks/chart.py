"""Draws the README's chart: a panel of bars for each headline measure."""

from __future__ import annotations

from html import escape

from scripts.benchmarks.model import Outcome, Row
from scripts.benchmarks.tables import amount

HEADLINES = ("pack-slurm", "pack-drmaa", "slurm", "local")
_COLOURS = {"gridflow": "#0969da", "floor": "#57606a", "peer": "#afb8c1"}
_WIDTH, _MARGIN, _LINE = 760, 16, 20
_BARS_LEFT, _LONGEST_BAR = 180, 490


def draw(outcomes: dict[str, Outcome]) -> str:
    shapes, y = [], _MARGIN
    for outcome in (outcomes[name] for name in HEADLINES if name in outcomes):
        y += _LINE
        shapes.append(_text(_MARGIN, y - 6, outcome.title, 'font-weight="600" font-size="14"'))
        medians = {name: row.median("seconds") for name, row in outcome.rows.items()}
        longest = max(filter(None, medians.values()), default=1)
        for name in sorted(medians, key=lambda name: medians[name] or float("inf")):
            y += _LINE
            shapes += _bar(name, outcome.rows[name], longest, y)
        y += _MARGIN
    note = (
        "Median wall time, each panel to its own scale. Dark grey: the same work with no tool. Light grey: other tools."
    )
    shapes.append(_text(_MARGIN, y + 8, note, 'font-size="11"'))
    height = y + 8 + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        'role="img" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">\n'
        "<title>Wall time of gridflow, its floors and its peers</title>\n"
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _bar(name: str, row: Row, longest: float, y: int) -> list[str]:
    weight = 'font-weight="600"' if row.role == "gridflow" else ""
    label = _text(_BARS_LEFT - 8, y - 4, name, f'text-anchor="end" {weight}')
    if (seconds := row.median("seconds")) is None:
        return [label, _text(_BARS_LEFT, y - 4, row.problem, 'font-style="italic"')]
    length = max(1, round(_LONGEST_BAR * seconds / longest))
    bar = f'<rect x="{_BARS_LEFT}" y="{y - 15}" width="{length}" height="14" fill="{_COLOURS[row.role]}"/>'
    return [label, bar, _text(_BARS_LEFT + length + 6, y - 4, amount(seconds, "seconds"), weight)]


def _text(x: int, y: int, words: str, style: str) -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'
