"""The slow clock: one question to a backend about all of its jobs, to see those that died without a word."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial

from gridflow.backends.base import Backend, Listing
from gridflow.engine.accountant import Accountant
from gridflow.engine.loop import Action, Alarm, Trouble
from gridflow.engine.packs import PackKeeper
from gridflow.engine.parts import Board, Flight, LiveSubmission, Outcomes
from gridflow.engine.stopper import Stopper
from gridflow.model import State, Status, shown

logger = logging.getLogger(__name__)

_LONGEST_BACK_OFF = 60.0


class Watcher:
    def __init__(self, board: Board, backend: Backend, outcomes: Outcomes, stopper: Stopper, after: Action) -> None:
        self._board = board
        self._backend = backend
        self._outcomes = outcomes
        self._after = after
        self._accountant = Accountant(board.loop, backend, outcomes)
        self._packs = PackKeeper(board, outcomes, stopper, self._observe)
        self._alarm = Alarm(board.loop, self._poll)
        self._is_polling = False
        self._failures = 0

    def watch(self, submission: LiveSubmission) -> None:
        if not self._failures:
            self._alarm.set(0 if submission.is_adopted else submission.request.settings.poll_interval)

    def _poll(self) -> None:
        submissions = [submission for submission in self._board.of(self._backend) if submission.sent.job is not None]
        if not submissions:
            self._failures = 0
        elif not self._is_polling:
            self._is_polling = True
            jobs = {str(submission.sent.job): submission.sent for submission in submissions}
            then = partial(self._on_listing, submissions, self._board.loop.now())
            self._board.loop.in_background(partial(self._backend.poll, jobs), then)

    def _on_listing(self, submissions: list[LiveSubmission], called: float, listing: Listing | Trouble) -> None:
        self._is_polling = False
        interval = min(submission.request.settings.poll_interval for submission in submissions)
        if not isinstance(listing, Listing):
            if not self._failures:
                logger.warning("the scheduler does not answer, so its jobs are taken to be alive: %s", listing)
            self._failures += 1
            self._alarm.set(max(interval, min(interval * 1.5 ** min(self._failures, 30), _LONGEST_BACK_OFF)))
            return
        if self._failures:
            logger.info("the scheduler answers again")
        self._failures = 0
        self._alarm.set(interval)
        for submission in submissions:
            if submission.flights and submission.accepted is not None and submission.accepted <= called - listing.age:
                self._review(submission, listing.statuses)
        self._after()

    def _review(self, submission: LiveSubmission, listed: Mapping[str, Status]) -> None:
        statuses: list[Status | None]
        if submission.sent.packed:
            statuses = [listed.get(submission.element_id(element)) for element in range(submission.sent.elements)]
            self._packs.review(submission, statuses)
        else:
            flights = list(submission.flights.values())
            statuses = [listed.get(submission.element_id(flight.position)) for flight in flights]
            for flight, status in zip(flights, statuses, strict=True):
                self._observe(flight, status)
        reason = next((status.detail for status in statuses if status and status.state is State.PENDING), "")
        if reason and reason != submission.sent.waiting_for and submission.flights:
            submission.sent.waiting_for = reason
            self._board.driver.journal.submitted(submission.sent)
            logger.info("job %s is waiting: %s", shown(str(submission.sent.job)), reason)

    def _observe(self, flight: Flight, status: Status | None) -> None:
        self._outcomes.take_status(flight, status)
        if status is None and self._backend.uses_wrapper:
            self._accountant.look_into(flight)
