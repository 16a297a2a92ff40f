"""How many statements go into one submission, and into how many allocations. Pure arithmetic."""

from __future__ import annotations

import math
from typing import NamedTuple

STATEMENTS_PER_PACK = 5000
"""A pack's results stay on the disk, and in the driver, until its last statement has ended."""
MOST_UNSTARTED = 20_000
"""In the packs of one group. The rest wait in the driver, where they cost less."""

LOWER_PACK_TIME = "if its time limit is the cause, lower cluster_pack_time"
"""An allocation asks for more time than a statement, and a limit that gridflow cannot see may lie between."""

_UNTRIED_ALLOCATIONS = 64
_FEWEST_ALLOCATIONS = 4
_WORKER_SECONDS = 0.002
_ALLOCATION_MARGIN = 60


class Shape(NamedTuple):
    size: int
    elements: int
    packed: bool


def array_shape(waiting: int, room: int) -> Shape:
    """The next submission for `waiting` equal requests, if it may have `room` elements."""
    return Shape(min(waiting, room), min(waiting, room), False)


def counted_shape(waiting: int, room: int, most: int, free: int) -> Shape:
    """For at `most` so many statements in each allocation, of which the group's own can take `free` more."""
    size = min(waiting, free + room * most, max(1, STATEMENTS_PER_PACK // most) * most)
    return Shape(size, math.ceil(max(0, size - free) / most), True)


def allocations_for(statements: int, seconds_each: float | None) -> int:
    """Each allocation should have a few seconds of work, and more as the whole grows: a scheduler is slow to start one.

    Too many cost little, since those that are still pending when the work is gone are cancelled.
    """
    if seconds_each is None:
        return min(statements, _UNTRIED_ALLOCATIONS)
    work = statements * (seconds_each + _WORKER_SECONDS)
    wanted = math.ceil(work / max(2.0, math.sqrt(work) / 2))
    return min(statements, max(_FEWEST_ALLOCATIONS, wanted))


def allocation_time(walltime: int | None, most_statements: int, pack_time: int, queue_limit: int | None) -> int:
    """The time limit of a pack's allocations: `pack_time`, but room for one statement and no more than all need."""
    seconds = pack_time
    if walltime:
        seconds = max(min(seconds, (walltime + _ALLOCATION_MARGIN) * most_statements), walltime + _ALLOCATION_MARGIN)
    return min(seconds, queue_limit or seconds)
