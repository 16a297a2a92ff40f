"""Keeps a pack's statements moving when its allocations die, run out of time, or turn out to be too few."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from gridflow.engine.parts import Board, Ending, Flight, LiveSubmission, Outcomes
from gridflow.engine.stopper import Stopper
from gridflow.engine.submit import batching
from gridflow.model import State, Status

_MOST_BARREN_PACKS = 3


class PackKeeper:
    def __init__(
        self, board: Board, outcomes: Outcomes, stopper: Stopper, observe: Callable[[Flight, Status | None], None]
    ) -> None:
        self._board = board
        self._outcomes = outcomes
        self._stopper = stopper
        self._observe = observe

    def review(self, submission: LiveSubmission, allocations: Sequence[Status | None]) -> None:
        live = [status for status in allocations if status and not status.state.is_final and not status.stuck]
        submission.live_elements = len(live)
        if stuck := [element for element, status in enumerate(allocations) if status and status.stuck]:
            self._stopper.remove(submission, stuck)
        unclaimed = self._sort_out(submission, allocations, is_over=not live)
        if not unclaimed:
            if submission.flights and not submission.has_cancelled_spares:
                submission.has_cancelled_spares = True
                self._board.loop.in_background(partial(cancel_spares, submission))
        elif not live:
            self._after_last_allocation(submission, unclaimed, next(filter(None, allocations), None))
        elif all(status.state is State.RUNNING for status in live):
            surplus = self._surplus(submission, len(unclaimed))
            self._outcomes.send_again(self._withdraw(unclaimed[len(unclaimed) - surplus :]))

    def _sort_out(
        self, submission: LiveSubmission, allocations: Sequence[Status | None], is_over: bool
    ) -> list[Flight]:
        """Tell each claimed statement of its allocation, and return the others."""
        taken, unclaimed = submission.sent.taken_positions(), []
        for flight in list(submission.flights.values()):
            if flight.element is None and flight.position in taken:
                self._outcomes.take_claim(flight, submission.sent.claim(flight.position))
            if not flight.is_live:
                continue
            if flight.element is not None and flight.element < len(allocations):
                self._observe(flight, allocations[flight.element])
            elif flight.claim is None and flight.position in taken:
                self._outcomes.send_again(self._withdraw([flight]))
            elif flight.claim is None:
                unclaimed.append(flight)
            elif is_over:
                self._outcomes.settle(flight, Ending(State.LOST, "its allocation died while claiming it"))
        return unclaimed

    def _after_last_allocation(self, submission: LiveSubmission, unclaimed: list[Flight], last: Status | None) -> None:
        is_barren = submission.last_start is None and not submission.is_adopted
        again = []
        for flight in self._withdraw(unclaimed):
            ticket = flight.ticket
            ticket.barren_packs = ticket.barren_packs + 1 if is_barren else 0
            if is_barren and last and last.stuck:
                self._outcomes.settle(flight, Ending(State.FAILED, last.detail, may_retry=False))
            elif ticket.barren_packs >= _MOST_BARREN_PACKS:
                cause = f"{_MOST_BARREN_PACKS} packs in a row ended without starting a statement"
                self._outcomes.settle(flight, Ending(State.LOST, f"{cause}: {last.detail}" if last else cause))
            else:
                again.append(flight)
        self._outcomes.send_again(again)

    def _surplus(self, submission: LiveSubmission, unclaimed: int) -> int:
        """How many of the unclaimed statements would be better off in further allocations."""
        settings, live = submission.request.settings, submission.live_elements
        in_use = sum(other.weight for other in self._board.of(submission.backend))
        if submission.last_start is None or in_use >= settings.max_submitted:
            return 0
        stalled_for = self._board.loop.now() - submission.last_start
        if submission.request.pack != "auto":
            # The allocations that have left had done their share, so what remains waits for slow statements.
            return unclaimed if live < submission.sent.elements and stalled_for > settings.poll_interval else 0
        seconds_each = max(stalled_for, self._board.history.summary(submission.request.kind).mean_wall or 0)
        wanted = batching.allocations_for(unclaimed + live, seconds_each)
        is_worth_it = wanted > 1.25 * live and unclaimed * seconds_each / live > 2 * settings.poll_interval
        return math.ceil(unclaimed * (wanted - live) / wanted) if is_worth_it else 0

    def _withdraw(self, flights: list[Flight]) -> list[Flight]:
        withdrawn = []
        for flight in flights:
            if claim := flight.submission.sent.withdraw(flight.position):
                self._outcomes.take_claim(flight, claim)
            else:
                withdrawn.append(flight)
        return withdrawn


def cancel_spares(submission: LiveSubmission) -> None:
    if spares := submission.sent.unneeded_elements():
        submission.backend.cancel([submission.element_id(element) for element in spares])
