"""The slow clock: one question to a backend about all of its jobs, to see those that died without a word."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from gridflow.backends.base import Backend, Listing
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.loop import Alarm, Trouble
from gridflow.engine.packs.allocations import AllocationGroup
from gridflow.model import State, Status, shown
from gridflow.model.lifecycle import Listed, Phase

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

_LONGEST_BACK_OFF = 60.0
_STEADY = {Phase.QUEUED: State.PENDING, Phase.RUNNING: State.RUNNING}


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
        every, groups = self._engine.submissions_of(self._backend), self._engine.groups.of(self._backend)
        submissions = [one for one in every if one.accepted is not None and not one.group]
        askers = [*(one.stored for one in submissions), *(one for group in groups for one in group.askers.values())]
        if not askers:
            self._failures = 0
        elif not self._is_polling:
            self._is_polling = True
            interval = min(one.request.settings.poll_interval for one in every)
            then = partial(self._on_listing, submissions, groups, interval, self._loop.now())
            self._loop.in_background(partial(self._backend.poll, {str(one.job): one for one in askers}), then)

    def _on_listing(
        self,
        submissions: list[LiveSubmission],
        groups: list[AllocationGroup],
        interval: float,
        called: float,
        listing: Listing | Trouble,
    ) -> None:
        self._is_polling = False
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
        for group in groups:
            if group.packs:
                self._engine.review.on_listing(group, listing.statuses, called - listing.age)
                statuses = [one.status for one in group.live()]
                for pack in [one for one in group.packs if one.accepted is not None]:
                    self._note_reason(pack, statuses)

    def _review(self, submission: LiveSubmission, listed: Mapping[str, Status]) -> None:
        statuses = [listed.get(submission.element_id(position)) for position in submission.attempts]
        for attempt, status in zip(list(submission.attempts.values()), statuses, strict=True):
            # Of a thousand jobs that wait or run for days, a poll has nothing new to say.
            if status and _STEADY.get(attempt.state.phase) is status.state and _is_settled(attempt, status):
                continue
            before = attempt.state.shown
            self._engine.tell(attempt, Listed(status))
            # With no claim to read, `gridflow jobs` has only the journal.
            if attempt.state.claim is None and (now := attempt.state.shown) is not before and not now.is_final:
                attempt.record.state = now
                self._engine.driver.journal.update(attempt.record)
        self._note_reason(submission, statuses)

    def _note_reason(self, submission: LiveSubmission, statuses: Iterable[Status | None]) -> None:
        stored = submission.stored
        reason = next((status.detail for status in statuses if status and status.state is State.PENDING), "")
        if reason and reason != stored.waiting_for and submission.attempts:
            stored.waiting_for = reason
            self._engine.driver.journal.submitted(stored)
            logger.info("job %s is waiting: %s", shown(str(stored.job)), reason)


def _is_settled(attempt: LiveAttempt, status: Status) -> bool:
    state = attempt.state
    return not (status.stuck or state.verdict or state.is_unwatched or attempt.backlog is not None)
