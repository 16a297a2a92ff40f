"""What the driver is to run, from a seed."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Literal

LANES = 3
_HELD = 6
_LARGEST_CALL = 60
_PACKS: tuple[int | Literal["auto"] | None, ...] = (None, None, None, 5, "auto")
_MANNERS = {"plain": 80, "hides-signals": 10, "fails-once": 6, "fails": 4}


@dataclass(frozen=True)
class Statement:
    number: int
    seconds: float
    manner: str
    """See statement.sh."""

    @property
    def text(self) -> str:
        return f"bash statement.sh {self.number} {self.seconds} {self.manner}"


@dataclass(frozen=True)
class Call:
    statements: tuple[Statement, ...]
    is_list: bool
    """One `run` of a list, or else a burst of `submit`."""
    pack: int | Literal["auto"] | None
    retries: int


def make_plan(seed: int, size: int) -> list[list[Call]]:
    """The calls of each of the driver's threads."""
    chance = random.Random(seed)
    # These wait until every kind of fault has struck, so that even a short run meets them all.
    held = tuple(Statement(number, 0, "held") for number in range(min(_HELD, size)))
    calls: list[Call] = []
    first = len(held)
    while first < size:
        end = min(size, first + chance.randint(1, max(1, min(_LARGEST_CALL, size // 6))))
        statements = tuple(_statement(number, chance) for number in range(first, end))
        # Styles and packs go round with periods that share no factor, so that every pairing comes up.
        style, pack = len(calls) % 2, _PACKS[-len(calls) % len(_PACKS)]
        calls.append(Call(statements, style == 0, pack, retries=chance.choice((0, 2, 2, 3))))
        first = end
    return [[Call(held, False, None, retries=3)], *(calls[lane::LANES] for lane in range(LANES))]


def _statement(number: int, chance: random.Random) -> Statement:
    seconds = chance.uniform(2, 6) if chance.random() < 0.08 else chance.uniform(0, 0.8)
    return Statement(number, round(seconds, 2), chance.choices(list(_MANNERS), list(_MANNERS.values()))[0])
