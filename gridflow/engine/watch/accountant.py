"""Asks accounting, in bulk, about jobs that left the queue without proof of how they ended."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from gridflow.backends.base import Backend
from gridflow.engine.attempt import LiveAttempt
from gridflow.engine.loop import Trouble
from gridflow.model import State, Status
from gridflow.model.lifecycle import UNEXPLAINED, Listed, Phase
from gridflow.schedulers.base import Inquiry
from gridflow.store.submission import Submission

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

# The files of jobs that one poll found gone are read one by one.
_GATHER = 0.05

_Answer = Mapping[str, Status] | Trouble | None


class Accountant:
    def __init__(self, engine: Engine, backend: Backend) -> None:
        self._engine, self._backend = engine, backend
        self._tries: dict[LiveAttempt, int] = {}

    def look_into(self, attempt: LiveAttempt) -> None:
        if not self._tries:
            self._engine.loop.later(_GATHER, self._ask)
        self._tries.setdefault(attempt, 0)

    def _ask(self) -> None:
        self._tries = {attempt: tries for attempt, tries in self._tries.items() if _is_unexplained(attempt)}
        asked = {attempt: attempt.element_id for attempt in self._tries}
        elements: dict[Submission, dict[str, None]] = {}
        for attempt, element in asked.items():
            elements.setdefault(attempt.element[0], {})[element] = None
        inquiries = [
            Inquiry(str(stored.job), stored.time, stored.resources, tuple(ids) if stored.elements > 1 else ())
            for stored, ids in elements.items()
        ]
        if asked:
            self._engine.loop.in_background(partial(self._backend.account, inquiries), partial(self._read_logs, asked))

    def _read_logs(self, asked: dict[LiveAttempt, str], answer: _Answer) -> None:
        """Where accounting is off or late, the scheduler may still have named the cause in the job's own log."""
        known = answer if isinstance(answer, Mapping) else {}
        places = {attempt: attempt.element for attempt, element in asked.items() if element not in known}

        def read() -> dict[LiveAttempt, Status]:
            return {attempt: self._backend.explain(*place, UNEXPLAINED) for attempt, place in places.items()}

        self._engine.loop.in_background(read, partial(self._on_answer, asked, answer))

    def _on_answer(
        self, asked: dict[LiveAttempt, str], answer: _Answer, logs: Mapping[LiveAttempt, Status] | Trouble
    ) -> None:
        told = {} if isinstance(logs, Exception) else {a: s for a, s in logs.items() if s.state is not State.LOST}
        pause = 0.0
        for attempt, element in asked.items():
            self._tries[attempt] += 1
            if not _is_unexplained(attempt):
                continue
            if status := told.get(attempt) or self._status(attempt, element, answer):
                self._tries[attempt] = 0
                self._engine.tell(attempt, Listed(status))
            else:
                pause = attempt.task.request.settings.accounting_interval
        self._engine.loop.later(pause or _GATHER, self._ask)

    def _status(self, attempt: LiveAttempt, element: str, answer: _Answer) -> Status | None:
        """`None` if it is worth asking again."""
        if answer is None:
            return Status(State.LOST, "it is gone")
        if isinstance(answer, Exception):
            reason = str(answer)
        elif (status := answer.get(element)) and (status.state.is_final or status.elsewhere):
            return status
        elif status is None and attempt.state.claim is None:
            # Grid Engine keeps no record of a job that was deleted while it waited.
            return Status(State.CANCELLED, "it left the queue before it started")
        else:
            reason = f"it did not reach a terminal state after {self._backend.accounting_name} retries"
        is_last = self._tries[attempt] >= attempt.task.request.settings.accounting_retries
        return Status(State.LOST, reason) if is_last else None


def _is_unexplained(attempt: LiveAttempt) -> bool:
    return attempt.state.phase is Phase.LEFT and attempt.state.verdict is UNEXPLAINED
