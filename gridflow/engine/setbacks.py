"""Submissions that were refused or not answered. Whatever the scheduler did with one, no statement starts twice."""

from __future__ import annotations

import logging
from functools import partial

from gridflow.engine.loop import Action, Loop, Trouble
from gridflow.engine.parts import Ending, LiveSubmission, Outcomes
from gridflow.errors import Garbled, Unanswered
from gridflow.model import State

logger = logging.getLogger(__name__)

_LONGEST_PAUSE = 60.0


class Setbacks:
    def __init__(self, loop: Loop, outcomes: Outcomes, resume: Action) -> None:
        self._loop = loop
        self._outcomes = outcomes
        self._resume = resume
        self._since: float | None = None
        self._unanswered_since: float | None = None
        self.paused_until = float("-inf")

    def clear(self) -> None:
        self._since, self._unanswered_since, self.paused_until = None, None, float("-inf")
        self._resume()

    def pause(self, submission: LiveSubmission, reply: Trouble) -> None:
        now = self._loop.now()
        if self._since is None:
            self._since = now
            logger.warning("%s; gridflow will look again, and submits nothing twice", reply)
        if not isinstance(reply, Unanswered):
            self._unanswered_since = None
        self.paused_until = now + self._pause_length(submission)

    def look_for(self, submission: LiveSubmission, doubt: Unanswered | None = None) -> None:
        """Find out whether a submission arrived: its reply was lost, or its driver died before recording it."""
        submission.is_in_doubt = True
        if self._unanswered_since is None:
            self._unanswered_since = self._loop.now()
        if submission.sent.job is None and submission.flights:
            search = partial(submission.backend.find, submission.sent)
            self._loop.in_background(search, partial(self._on_search, submission, doubt))

    def take_back(self, submission: LiveSubmission, refusal: str | None) -> None:
        """A statement that a job has claimed is running; the others never will, and fail or are sent again."""
        unstarted = []
        for flight in list(submission.flights.values()):
            if submission.backend.uses_wrapper and (claim := submission.sent.withdraw(flight.position)):
                self._outcomes.take_claim(flight, claim)
            else:
                unstarted.append(flight)
        if refusal is None:
            self._outcomes.send_again(unstarted)
        else:
            self.clear()
            for flight in unstarted:
                self._outcomes.settle(flight, Ending(State.FAILED, refusal, may_retry=False))
        if submission.flights and submission.sent.job is None:
            self._loop.later(submission.request.settings.poll_interval, partial(self._reread_claims, submission))

    def _on_search(self, submission: LiveSubmission, doubt: Unanswered | None, found: str | Trouble | None) -> None:
        if submission.sent.job is not None:
            self.clear()
            return
        if isinstance(found, str):
            self.clear()
            self._outcomes.accept(submission, found, submission.sent.executor or submission.backend.executor)
            return
        waited = 0.0 if self._unanswered_since is None else self._loop.now() - self._unanswered_since
        has_patience = waited < submission.request.settings.outage_wait
        is_wanted = any(flight.ticket.is_wanted for flight in submission.flights.values())
        if found is not None and has_patience and is_wanted:
            self.pause(submission, found)
            self._loop.later(self._pause_length(submission), partial(self.look_for, submission, doubt))
        elif (doubt or found) and (isinstance(doubt, Garbled) or not has_patience):
            self.take_back(submission, str(doubt or found))
        else:
            self.take_back(submission, None)

    def _reread_claims(self, submission: LiveSubmission) -> None:
        """They were caught half written. If they still are, their job died in the middle of a write."""
        for flight in list(submission.flights.values()):
            self._outcomes.take_claim(flight, submission.sent.claim(flight.position))
        if submission.sent.job is None:
            for flight in list(submission.flights.values()):
                self._outcomes.settle(flight, Ending(State.LOST, "its job died while claiming it"))

    def _pause_length(self, submission: LiveSubmission) -> float:
        lasted = 0.0 if self._since is None else self._loop.now() - self._since
        return max(submission.request.settings.poll_interval, min(lasted / 4, _LONGEST_PAUSE))
