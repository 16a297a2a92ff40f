"""Submissions that were refused or not answered. Whatever the scheduler did with one, no statement starts twice."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING

from gridflow.engine.attempt import LiveSubmission
from gridflow.engine.loop import Callback, Trouble
from gridflow.errors import Garbled, Unanswered
from gridflow.model import State
from gridflow.model.lifecycle import TakeBack
from gridflow.model.verdict import Ending

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

_LONGEST_PAUSE = 60.0


class Doubts:
    def __init__(self, engine: Engine, resume: Callback) -> None:
        self._engine, self._loop, self._resume = engine, engine.loop, resume
        self._since: float | None = None
        self._unanswered_since: float | None = None
        self.paused_until = float("-inf")

    def clear(self) -> None:
        self._since, self._unanswered_since, self.paused_until = None, None, float("-inf")
        self._resume()

    def pause(self, submission: LiveSubmission, reply: Trouble) -> float:
        """Hold back all submissions, for longer as the trouble lasts. Returns the seconds."""
        now = self._loop.now()
        if self._since is None:
            self._since = now
            logger.warning("%s; gridflow will look again, and submits nothing twice", reply)
        if not isinstance(reply, Unanswered):
            self._unanswered_since = None
        seconds = max(submission.request.settings.poll_interval, min((now - self._since) / 4, _LONGEST_PAUSE))
        self.paused_until = now + seconds
        return seconds

    def look_for(self, submission: LiveSubmission, doubt: Unanswered | None = None) -> None:
        """Find out whether a submission arrived: its reply was lost, or its driver died before recording it."""
        submission.is_in_doubt = True
        if self._unanswered_since is None:
            self._unanswered_since = self._loop.now()
        if submission.stored.job is None and submission.attempts:
            self._engine.inbox.expect_news()
            search = partial(submission.backend.find, submission.stored)
            self._loop.in_background(search, partial(self._on_search, submission, doubt))

    def take_back(self, submission: LiveSubmission, refusal: str | None) -> None:
        """A statement that a job has claimed is running; the others never will, and fail or are sent again."""
        if refusal is not None:
            self.clear()
        evidence = TakeBack() if refusal is None else TakeBack(Ending(State.FAILED, refusal, may_retry=False))
        for attempt in list(submission.attempts.values()):
            self._engine.tell(attempt, evidence)

    def _on_search(self, submission: LiveSubmission, doubt: Unanswered | None, found: str | Trouble | None) -> None:
        if submission.stored.job is None and isinstance(found, str):
            self._engine.accept(submission, found)
        if submission.stored.job is not None:
            self.clear()
            return
        waited = 0.0 if self._unanswered_since is None else self._loop.now() - self._unanswered_since
        has_patience = waited < submission.request.settings.outage_wait
        is_wanted = any(attempt.is_wanted for attempt in submission.attempts.values())
        if isinstance(found, Exception) and has_patience and is_wanted:
            self._loop.later(self.pause(submission, found), partial(self.look_for, submission, doubt))
        elif (doubt or found) and (isinstance(doubt, Garbled) or not has_patience):
            self.take_back(submission, str(doubt or found))
        else:
            self.take_back(submission, None)
