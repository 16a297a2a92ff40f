"""The fast clock: lists the notes that jobs leave when a claim has news, and the requests of `gridflow cancel`."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import TYPE_CHECKING

from gridflow.engine.attempt import LiveAttempt
from gridflow.engine.loop import Alarm, Trouble
from gridflow.model.lifecycle import CANCELLED_FROM_OUTSIDE, Cancel, Note
from gridflow.store.files import fresh_listing, listing, remove_file
from gridflow.store.requests import is_cancel_request, take_cancel_request

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

_PROMPT, _WITHOUT_JOBS = 0.1, 0.2
_SHORTEST_ON_NETWORK, _LONGEST_ON_NETWORK = 0.25, 1.0
_BETWEEN_FRESH_LISTINGS = 10.0

News = tuple[list[LiveAttempt], list[list[str] | None], list[str]]
"""The attempts that have a note, the requests to cancel, and the notes of workers."""


class Inbox:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop = engine, engine.loop
        self._own = f"{engine.driver.home}/inbox"
        self._alarm = Alarm(self._loop, self._look)
        self._last_news = self._last_look = self._loop.now()
        self._shortest = _WITHOUT_JOBS
        self._is_looking = False
        self._is_on_network = engine.driver.is_on_network
        self._last_fresh = self._loop.now()

    def expect_news(self) -> None:
        self._last_news = self._loop.now()
        self._set_alarm()

    def _set_alarm(self) -> None:
        backends = {submission.backend for submission in self._engine.submissions.values()}
        self._shortest = min((backend.note_interval for backend in backends), default=_WITHOUT_JOBS)
        self._alarm.set(self._last_look + self._pause() - self._loop.now())

    def _pause(self) -> float:
        """A part of the time since the last news, within bounds. On a network, each look is a call to a server."""
        quiet = self._loop.now() - self._last_news
        if self._is_on_network:
            return max(self._shortest, _SHORTEST_ON_NETWORK, min(quiet / 4, _LONGEST_ON_NETWORK))
        return max(self._shortest, min(quiet / 10, _PROMPT))

    def _look(self) -> None:
        if not self._is_looking and self._engine.has_work:
            self._is_looking = True
            folders = {self._own, *(submission.stored.inbox for submission in self._engine.submissions.values())}
            self._loop.keep_looking(partial(self._empty, folders), self._pause, self._deliver)

    def _empty(self, folders: set[str]) -> News | None:
        noted, requests, of_workers = [], [], []
        if is_due := self._is_on_network and self._loop.now() - self._last_fresh > _BETWEEN_FRESH_LISTINGS:
            self._last_fresh = self._loop.now()
        for folder in folders:
            # A disk that stumbles is looked at again in a moment.
            with contextlib.suppress(OSError):
                for name in (fresh_listing if is_due else listing)(folder):
                    if attempt := self._engine.attempt_named(name):
                        noted.append(attempt)
                    elif "-" in name and (folder == self._own or name.partition(".")[0] in self._engine.submissions):
                        of_workers.append(name)
                    elif folder != self._own or name.endswith(".draft"):
                        continue
                    elif is_cancel_request(name):
                        requests.append(take_cancel_request(f"{folder}/{name}"))
                    # Removed before the claim is read, so that a note which is left meanwhile is not lost.
                    remove_file(f"{folder}/{name}")
        self._last_look = self._loop.now()
        return (noted, requests, of_workers) if noted or requests or of_workers else None

    def _deliver(self, news: News | Trouble | None) -> None:
        engine, self._is_looking = self._engine, False
        noted, requests, of_workers = news if isinstance(news, tuple) else ([], [], [])
        if noted or of_workers:
            self._last_news = self._loop.now()
        for attempt in noted:
            engine.tell(attempt, Note())
        for subject, _, worker in (name.partition(".") for name in of_workers):
            engine.review.on_note(subject, worker)
        for refs in requests:
            for supervisor in engine.supervisors if refs is None else ():
                supervisor()
            named = [attempt.job for attempt in map(engine.attempt_named, refs or ()) if attempt]
            retried = {attempt.supersedes: job for job, attempt in engine.attempts.items()}
            named += filter(None, map(retried.get, refs or ()))
            named += filter(None, map(engine.detached.by_key.get, refs or ()))
            engine.cancel(engine.attempts if refs is None else named, Cancel(CANCELLED_FROM_OUTSIDE))
        self._set_alarm()
