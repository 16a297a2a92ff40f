"""Rewrites the figures of docs/performance.md. Those of a measure that has not been run again stay."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import click

from scripts.benchmarks.model import Outcome
from scripts.benchmarks.peers import PEERS
from scripts.benchmarks.tables import markdown, measure_table, target_table

BEGIN = "<!-- figures: written by scripts/benchmark --publish -->"
END = "<!-- end of figures -->"


class Figures(NamedTuple):
    """Of one measure, as the page has them."""

    title: str
    origin: str
    targets: list[list[str]]
    table: str


def published(path: Path) -> dict[str, Figures]:
    text = _parts(path)[1]
    origins = dict(re.findall(r"^(?:(.*): m|M)easured by (.*)\.$", text, re.M))
    targets = text.partition("### Targets")[2].partition("###")[0].strip().splitlines()
    rows = [[cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in targets]
    return {
        name: Figures(
            title,
            next(origin for names, origin in origins.items() if not names or f"`{name}`" in names),
            [row for row in rows if row[0] == title],
            table.strip(),
        )
        for title, name, table in re.findall(r"^### (.*) \(`(.*)`\)\n\n((?:\|.*\n)+)", text, re.M)
    }


def rewrite(path: Path, names: Collection[str], outcomes: dict[str, Outcome]) -> None:
    before, _, after = _parts(path)
    known = published(path) | {name: _figures(outcome) for name, outcome in outcomes.items()}
    path.write_text("\n\n".join([before + BEGIN, *_blocks({name: known[name] for name in names}), END + after]))


def _parts(path: Path) -> tuple[str, str, str]:
    before, _, rest = path.read_text().partition(BEGIN)
    figures, end, after = rest.partition(END)
    if not end:
        raise click.ClickException(f"{path} has lost its markers: put the lines {BEGIN} and {END} back")
    return before, figures, after


def _figures(outcome: Outcome) -> Figures:
    origin = f"`{outcome.command}` on {outcome.machine}"
    return Figures(outcome.title, origin, target_table([outcome])[1:], markdown(measure_table(outcome)))


def _blocks(measures: dict[str, Figures]) -> list[str]:
    origins = defaultdict(list)
    for name, figures in measures.items():
        origins[figures.origin].append(f"`{name}`")
    blocks = [
        f"{', '.join(names) + ': m' if len(origins) > 1 else 'M'}easured by {origin}."
        for origin, names in origins.items()
    ]
    blocks.append(f"Peers: {', '.join(peer.replace('==', ' ') for peer in PEERS)}.")
    targets = [row for figures in measures.values() for row in figures.targets]
    blocks += ["### Targets", markdown([*target_table([]), *targets])]
    for name, figures in measures.items():
        blocks += [f"### {figures.title} (`{name}`)", figures.table]
    return blocks
