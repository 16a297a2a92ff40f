"""Asks accounting, in bulk, about jobs that left the queue without proof of how they ended."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from gridflow.backends.base import Backend
from gridflow.engine.loop import Loop, Trouble
from gridflow.engine.parts import Flight, LiveSubmission, Outcomes
from gridflow.errors import Unanswered
from gridflow.model import State, Status
from gridflow.model.settings import Settings
from gridflow.schedulers.base import Inquiry


class _Tries:
    """One job's tries. Tenacity counts them and sets the pauses, but the engine's timer does the waiting."""

    def __init__(self, settings: Settings) -> None:
        from tenacity import Retrying, stop_after_attempt, wait_fixed

        self.pause = 0.0
        stop, wait = stop_after_attempt(settings.accounting_retries), wait_fixed(settings.accounting_interval)
        self._attempts = iter(Retrying(stop=stop, wait=wait, sleep=self._note_pause, reraise=True))
        self._attempt = next(self._attempts)

    def fail(self, reason: str) -> None:
        """Raises `Unanswered` after the last try."""
        with self._attempt:
            raise Unanswered(reason)
        self._attempt = next(self._attempts)

    def _note_pause(self, seconds: float) -> None:
        self.pause = float(seconds)


def _is_unexplained(flight: Flight) -> bool:
    is_gone = flight.is_live and flight.gone_since is not None
    return is_gone and not (flight.has_proof or flight.verdict or flight.unexplained)


class Accountant:
    def __init__(self, loop: Loop, backend: Backend, outcomes: Outcomes) -> None:
        self._loop = loop
        self._backend = backend
        self._outcomes = outcomes
        self._cases: dict[Flight, _Tries] = {}
        self._is_busy = False

    def look_into(self, flight: Flight) -> None:
        if flight not in self._cases and _is_unexplained(flight):
            self._cases[flight] = _Tries(flight.ticket.task.request.settings)
            if not self._is_busy:
                self._is_busy = True
                self._loop.later(0, self._ask)

    def _ask(self) -> None:
        self._cases = {flight: tries for flight, tries in self._cases.items() if _is_unexplained(flight)}
        if not self._cases:
            self._is_busy = False
            return
        asked = {flight: flight.submission.element_id(flight.element or 0) for flight in self._cases}
        elements: dict[LiveSubmission, list[str]] = {}
        for flight, element in asked.items():
            elements.setdefault(flight.submission, []).append(element)
        inquiries = [
            Inquiry(str(one.sent.job), one.sent.time, one.batch.resources, tuple(ids) if one.batch.elements > 1 else ())
            for one, ids in elements.items()
        ]
        self._loop.in_background(partial(self._backend.account, inquiries), partial(self._on_answer, asked))

    def _on_answer(self, asked: dict[Flight, str], answer: Mapping[str, Status] | Trouble) -> None:
        for flight, element in asked.items():
            if not _is_unexplained(flight):
                continue
            if isinstance(answer, Exception):
                self._try_again(flight, str(answer))
            else:
                self._take(flight, answer.get(element))
        self._loop.later(min((tries.pause for tries in self._cases.values() if tries.pause), default=0), self._ask)

    def _take(self, flight: Flight, status: Status | None) -> None:
        if status is None and flight.claim is None:
            # Grid Engine keeps no record of a job that was deleted while it waited.
            status = Status(State.CANCELLED, "it left the queue before it started")
        if status and (status.state.is_final or status.elsewhere):
            self._outcomes.take_status(flight, status)
        else:
            name = self._backend.accounting_name
            self._try_again(flight, f"it did not reach a terminal state after {name} retries")

    def _try_again(self, flight: Flight, reason: str) -> None:
        try:
            self._cases[flight].fail(reason)
        except Unanswered:
            flight.unexplained = reason
            by_its_log = self._backend.explain(flight.submission.sent, flight.element or 0, Status(State.LOST))
            self._outcomes.take_status(flight, None if by_its_log.state is State.LOST else by_its_log)
