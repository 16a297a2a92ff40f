"""What the driver is to run, from a seed."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Literal, NamedTuple

LANES = 3
_HELD, _HELD_IN_PACKS = 5, 2
_LARGEST_CALL, _LONGEST_CHAIN = 60, 15
_MANNERS = {"plain": 80, "hides-signals": 10, "fails-once": 6, "fails": 4}


class Way(NamedTuple):
    style: Literal["list", "burst", "chain", "functions"]
    """One `run` of a list, a burst of `submit`, one `run` after another, or calls through a `JobPoolExecutor`."""
    pack: int | Literal["auto"] | None = None
    pack_threads: int | Literal["node"] | None = None


# The calls take these by turns. Their number is no multiple of the lanes, so each lane meets them all.
WAYS = (
    Way("list"), Way("functions", "auto"), Way("burst", "auto", 4), Way("chain", "auto"), Way("burst"),
    Way("list", "auto", "node"), Way("list", 5), Way("functions", "auto", 4), Way("list"), Way("burst", "auto"),
    Way("burst"), Way("chain", "auto", 4), Way("burst", 5), Way("list", "auto"), Way("list"), Way("list", 5, 4),
    Way("burst"), Way("functions", 5), Way("burst", "auto", "node"),
)  # fmt: skip


@dataclass(frozen=True)
class Statement:
    number: int
    seconds: float
    manner: str
    """See statement.sh."""
    threads: int = 1

    @property
    def text(self) -> str:
        return f"bash statement.sh {self.number} {self.seconds} {self.manner}"


@dataclass(frozen=True)
class Call:
    statements: tuple[Statement, ...]
    way: Way
    retries: int


def make_plan(seed: int, size: int) -> list[list[Call]]:
    """The calls of each of the driver's threads."""
    chance = random.Random(seed)
    # These wait until every kind of fault has struck, so that even a short run meets them all.
    held = tuple(Statement(number, 0, "held") for number in range(min(_HELD + _HELD_IN_PACKS, size)))
    calls: list[Call] = []
    first = len(held)
    while first < size:
        way = WAYS[len(calls) % len(WAYS)]
        largest = _LONGEST_CHAIN if way.style == "chain" else _LARGEST_CALL
        end = min(size, first + chance.randint(1, max(1, min(largest, size // 6))))
        statements = tuple(_statement(number, way, chance) for number in range(first, end))
        calls.append(Call(statements, way, retries=chance.choice((0, 2, 2, 3))))
        first = end
    return [
        [Call(held[:_HELD], Way("burst"), retries=3)],
        [Call(held[_HELD:], Way("burst", 2), retries=9)],
        *(calls[lane::LANES] for lane in range(LANES)),
    ]


def _statement(number: int, way: Way, chance: random.Random) -> Statement:
    seconds = chance.uniform(2, 6) if chance.random() < 0.08 else chance.uniform(0, 0.8)
    manner = chance.choices(list(_MANNERS), list(_MANNERS.values()))[0]
    threads = chance.choice((1, 1, 2, 3)) if way.pack_threads and way.style in ("burst", "chain") else 1
    return Statement(number, round(seconds, 2), manner, threads)
