"""Cancels jobs, with one command for all that are due."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from functools import partial

from gridflow.backends.base import Backend
from gridflow.engine.loop import Alarm, Loop, Trouble
from gridflow.engine.parts import Flight, LiveSubmission, Outcomes
from gridflow.model import shown

logger = logging.getLogger(__name__)

# Gathers a burst of `cancel` calls.
_GATHER = 0.01


class Stopper:
    def __init__(self, loop: Loop, backend: Backend, outcomes: Outcomes) -> None:
        self._loop = loop
        self._backend = backend
        self._outcomes = outcomes
        self._alarm = Alarm(loop, self._send)
        self._flights: dict[Flight, None] = {}
        self._ids: dict[str, None] = {}
        self._pause = 0.0
        self._has_warned = False

    @property
    def has_unsent(self) -> bool:
        return bool(self._ids) and not self._has_warned

    def stop(self, flight: Flight) -> None:
        """Withdrawing comes first: it needs no scheduler, and holds even if the cancellation is lost."""
        batch = flight.submission.sent
        if self._backend.uses_wrapper and (claim := batch.withdraw(flight.position)):
            batch.ask_to_stop(flight.position)
            self._outcomes.take_claim(flight, claim)
        if flight.is_live:
            self._flights[flight] = None
            self._pause = flight.submission.request.settings.poll_interval
            self._alarm.set(_GATHER)

    def remove(self, submission: LiveSubmission, elements: Iterable[int]) -> None:
        """Take jobs out of the queue that nobody waits for."""
        self._ids.update(dict.fromkeys(map(submission.element_id, elements)))
        self._pause = submission.request.settings.poll_interval
        self._alarm.set(_GATHER)

    def _send(self) -> None:
        flights = [flight for flight in self._flights if flight.is_live]
        ids = [*self._ids, *self._ids_of(flights)]
        self._flights, self._ids = {}, {}
        if ids:
            self._loop.in_background(partial(self._backend.cancel, ids), partial(self._on_answer, flights, ids))
        else:
            self._on_answer(flights, ids, None)

    def _ids_of(self, flights: list[Flight]) -> Iterable[str]:
        by_submission: dict[LiveSubmission, list[Flight]] = {}
        for flight in flights:
            by_submission.setdefault(flight.submission, []).append(flight)
        for submission, stopped in by_submission.items():
            if len(stopped) == len(submission.flights) and not submission.is_adopted:
                yield str(submission.sent.job)
            elif not submission.sent.packed:
                yield from (submission.element_id(flight.position) for flight in stopped)

    def _on_answer(self, flights: list[Flight], ids: list[str], trouble: Trouble | None) -> None:
        if trouble:
            if not self._has_warned:
                logger.warning("could not cancel %s yet: %s", " ".join(map(shown, ids[:20])), trouble)
            self._ids.update(dict.fromkeys(ids))
            self._alarm.set(self._pause)
        self._has_warned = trouble is not None
        for flight in flights:
            if not flight.is_live:
                continue
            if trouble and flight.ticket.is_hurried and (flight.claim or not self._backend.uses_wrapper):
                self._outcomes.abandon(flight, "the scheduler could not be told to cancel it")
            else:
                flight.is_stop_sent = True
                self._outcomes.reconsider(flight)
