"""The slow clock: one question to a backend about all of its jobs, to see those that died without a word."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from gridflow.backends.base import Backend, Listing
from gridflow.engine.attempt import LiveSubmission
from gridflow.engine.loop import Alarm, Trouble
from gridflow.engine.watch import packs
from gridflow.model import State, Status, shown
from gridflow.model.lifecycle import Listed

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

_LONGEST_BACK_OFF = 60.0


class Poller:
    def __init__(self, engine: Engine, backend: Backend) -> None:
        self._engine, self._loop, self._backend = engine, engine.loop, backend
        self._alarm = Alarm(self._loop, self._poll)
        self._is_polling = False
        self._failures = 0

    def watch(self, submission: LiveSubmission) -> None:
        if not self._failures:
            self._alarm.set(0 if submission.is_adopted else submission.request.settings.poll_interval)

    def _poll(self) -> None:
        submissions = [one for one in self._engine.submissions_of(self._backend) if one.accepted is not None]
        if not submissions:
            self._failures = 0
        elif not self._is_polling:
            self._is_polling = True
            jobs = {str(submission.stored.job): submission.stored for submission in submissions}
            then = partial(self._on_listing, submissions, self._loop.now())
            self._loop.in_background(partial(self._backend.poll, jobs), then)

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
            if submission.attempts and submission.accepted is not None and submission.accepted <= called - listing.age:
                self._review(submission, listing.statuses)

    def _review(self, submission: LiveSubmission, listed: Mapping[str, Status]) -> None:
        stored, journal = submission.stored, self._engine.driver.journal
        elements = range(stored.elements) if stored.packed else list(submission.attempts)
        statuses = [listed.get(submission.element_id(element)) for element in elements]
        if stored.packed:
            self._loop.in_background(stored.taken_positions, partial(packs.review, self._engine, submission, statuses))
        else:
            for attempt, status in zip(list(submission.attempts.values()), statuses, strict=True):
                before = attempt.state.shown
                self._engine.tell(attempt, Listed(status))
                # With no claim to read, `gridflow jobs` has only the journal.
                if attempt.state.claim is None and (now := attempt.state.shown) is not before and not now.is_final:
                    attempt.record.state = now
                    journal.update(attempt.record)
        reason = next((status.detail for status in statuses if status and status.state is State.PENDING), "")
        if reason and reason != stored.waiting_for and submission.attempts:
            stored.waiting_for = reason
            journal.submitted(stored)
            logger.info("job %s is waiting: %s", shown(str(stored.job)), reason)
