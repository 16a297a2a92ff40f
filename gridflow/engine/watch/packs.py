"""Keeps a pack's statements moving when its allocations die, run out of time, or turn out to be too few."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.loop import Trouble
from gridflow.engine.submit import batching
from gridflow.model import State, Status
from gridflow.model.lifecycle import Listed, Note, Phase, TakeBack
from gridflow.model.verdict import Ending

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

_MOST_BARREN_PACKS = 3


def review(
    engine: Engine, pack: LiveSubmission, allocations: Sequence[Status | None], taken: set[int] | Trouble
) -> None:
    """`taken` was listed after the scheduler had been asked."""
    if isinstance(taken, Exception):
        return
    live = [status for status in allocations if status and not status.state.is_final and not status.stuck]
    pack.live_elements = len(live)
    engine.submitter(pack.backend).wake()
    if stuck := [element for element, status in enumerate(allocations) if status and status.stuck]:
        engine.canceller.remove(pack, stuck)
    unclaimed, is_barren = [], pack.last_start is None and not pack.is_adopted
    for position, attempt in list(pack.attempts.items()):
        if attempt.element is not None and attempt.element < len(allocations):
            engine.tell(attempt, Listed(allocations[attempt.element]))
        elif position in taken:
            is_barren = False
            engine.tell(attempt, Note() if live else TakeBack())
        elif attempt.state.phase is Phase.QUEUED:
            unclaimed.append(attempt)
    if not unclaimed:
        if pack.attempts and not pack.has_cancelled_spares:
            pack.has_cancelled_spares = True
            engine.loop.in_background(partial(cancel_spares, pack))
    elif not live:
        last = next(filter(None, allocations), None)
        # Slurm ends a job that cannot finish by its deadline before it starts.
        if is_barren and last and (last.stuck or last.state is State.TIMEOUT):
            engine.submitter(pack.backend).unpack(unclaimed, last.detail)
            return
        for attempt in unclaimed:
            attempt.barren_packs = attempt.barren_packs + 1 if is_barren else 0
            engine.tell(attempt, _after_last_allocation(attempt, last))
    elif all(status.state is State.RUNNING for status in live):
        for attempt in unclaimed[len(unclaimed) - _surplus(engine, pack, len(unclaimed)) :]:
            engine.tell(attempt, TakeBack())


def cancel_spares(pack: LiveSubmission) -> None:
    if spares := pack.stored.unneeded_elements():
        pack.backend.cancel([pack.element_id(element) for element in spares])


def _after_last_allocation(attempt: LiveAttempt, last: Status | None) -> TakeBack:
    if attempt.barren_packs < _MOST_BARREN_PACKS:
        return TakeBack()
    cause = f"{_MOST_BARREN_PACKS} packs in a row ended without starting a statement"
    return TakeBack(Ending(State.LOST, f"{cause}: {last.detail}" if last else cause))


def _surplus(engine: Engine, pack: LiveSubmission, unclaimed: int) -> int:
    """How many of the unclaimed statements would be better off in further allocations."""
    settings, live = pack.request.settings, pack.live_elements
    in_use = sum(other.weight for other in engine.submissions_of(pack.backend))
    if pack.last_start is None or in_use >= settings.max_submitted:
        return 0
    stalled_for = engine.loop.now() - pack.last_start
    if pack.request.pack != "auto":
        # The allocations that have left had done their share, so what remains waits for slow statements.
        return unclaimed if live < pack.stored.elements and stalled_for > settings.poll_interval else 0
    seconds_each = max(stalled_for, engine.history.mean_wall(pack.request.kind) or 0)
    wanted = batching.allocations_for(unclaimed + live, seconds_each)
    is_worth_it = wanted > 1.25 * live and unclaimed * seconds_each / live > 2 * settings.poll_interval
    return math.ceil(unclaimed * (wanted - live) / wanted) if is_worth_it else 0
