"""How many statements go into one submission, and into how many allocations. Pure arithmetic."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

Pack = int | Literal["auto"] | None

STATEMENTS_PER_PACK = 5000
"""Every allocation reads all the statements of its pack, and every statement has a file until the pack ends."""

_UNTRIED_ALLOCATIONS = 64
_FEWEST_ALLOCATIONS = 4
_WRAPPER_SECONDS = 0.005
_ALLOCATION_MARGIN = 60


class Shape(NamedTuple):
    size: int
    elements: int
    packed: bool


def shape(waiting: int, room: int, pack: Pack, seconds_each: float | None) -> Shape:
    """The next submission for `waiting` equal requests, if it may have `room` elements."""
    if pack is None or pack == 1 or waiting == 1:
        return Shape(min(waiting, room), min(waiting, room), False)
    if pack == "auto":
        size = min(waiting, STATEMENTS_PER_PACK)
        return Shape(size, min(room, allocations_for(size, seconds_each)), True)
    size = min(waiting, room * pack, max(1, STATEMENTS_PER_PACK // pack) * pack)
    return Shape(size, math.ceil(size / pack), True)


def allocations_for(statements: int, seconds_each: float | None) -> int:
    """Each allocation should have a few seconds of work, and more as the whole grows: a scheduler is slow to start one.

    Too many cost little, since those that are still pending when the work is gone are cancelled.
    """
    if seconds_each is None:
        return min(statements, _UNTRIED_ALLOCATIONS)
    work = statements * (seconds_each + _WRAPPER_SECONDS)
    wanted = math.ceil(work / max(2.0, math.sqrt(work) / 2))
    return min(statements, max(_FEWEST_ALLOCATIONS, wanted))


def allocation_time(walltime: int | None, most_statements: int, pack_time: int, queue_limit: int | None) -> int:
    """The time limit of a pack's allocations: `pack_time`, but room for one statement and no more than all need."""
    seconds = pack_time
    if walltime:
        seconds = max(min(seconds, (walltime + _ALLOCATION_MARGIN) * most_statements), walltime + _ALLOCATION_MARGIN)
    return min(seconds, queue_limit or seconds)
