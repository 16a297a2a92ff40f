"""Rewrites the figures of docs/performance.md."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import click

from scripts.benchmarks.model import Outcome
from scripts.benchmarks.peers import PEERS
from scripts.benchmarks.tables import markdown, measure_table, target_table

BEGIN = "<!-- figures: written by scripts/benchmark --publish -->"
END = "<!-- end of figures -->"


def rewrite(path: Path, outcomes: dict[str, Outcome]) -> None:
    before, begin, rest = path.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise click.ClickException(f"{path} has lost its markers: put the lines {BEGIN} and {END} back")
    path.write_text("\n\n".join([before + begin, *_blocks(outcomes), end + after]))


def _blocks(outcomes: dict[str, Outcome]) -> list[str]:
    origins = defaultdict(list)
    for name, outcome in outcomes.items():
        origins[outcome.command, outcome.machine].append(f"`{name}`")
    blocks = [
        f"{', '.join(names) + ': m' if len(origins) > 1 else 'M'}easured by `{command}` on {machine}."
        for (command, machine), names in origins.items()
    ]
    blocks.append(f"Peers: {', '.join(peer.replace('==', ' ') for peer in PEERS)}.")
    blocks += ["### Targets", markdown(target_table(outcomes.values()))]
    for name, outcome in outcomes.items():
        blocks += [f"### {outcome.title} (`{name}`)", markdown(measure_table(outcome))]
    return blocks
