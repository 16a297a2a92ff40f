"""Cancels jobs, with one command to each backend for all that are due."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Container, Iterable
from functools import partial
from typing import TYPE_CHECKING

from gridflow.backends.base import Backend
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.cleanup import unneeded_ids
from gridflow.engine.loop import Alarm, Trouble
from gridflow.model import shown
from gridflow.model.lifecycle import FINAL, CancelAnswered, Phase

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

# Gathers a burst of `cancel` calls, whose claims are taken one by one.
_GATHER, _LONGEST_GATHERING = 0.01, 2.0


class Canceller:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop = engine, engine.loop
        self._alarm = Alarm(self._loop, self._send)
        self._attempts: dict[LiveAttempt, None] = {}
        self._ids: dict[Backend, dict[str, None]] = {}
        self._unanswering: set[Backend] = set()

    @property
    def has_unsent(self) -> bool:
        return bool(self._ids.keys() - self._unanswering)

    def cancel(self, attempt: LiveAttempt) -> None:
        self._attempts[attempt] = None
        self._alarm.set(_GATHER)

    def remove(self, backend: Backend, ids: Iterable[str]) -> None:
        """Take jobs out of the queue that nobody waits for."""
        self._ids.setdefault(backend, {}).update(dict.fromkeys(ids))
        self._alarm.set(_GATHER)

    def _send(self) -> None:
        states = [one.state for due in {a.submission for a in self._attempts} for one in due.attempts.values()]
        if any(s.phase is Phase.WITHDRAWING and self._loop.now() < s.since + _LONGEST_GATHERING for s in states):
            self._alarm.set(_GATHER)
            return
        attempts, self._attempts, ids, self._ids = self._attempts, {}, self._ids, {}
        for submission in dict.fromkeys(attempt.submission for attempt in attempts):
            ids.setdefault(submission.backend, {}).update(dict.fromkeys(self._ids_to_cancel(submission, attempts)))
        for backend, its_ids in ids.items():
            its_attempts = [attempt for attempt in attempts if attempt.submission.backend is backend]
            answer = partial(self._on_answer, backend, its_attempts, its_ids)
            adopted_packs = {
                group: a.submission for a in its_attempts if (group := a.submission.group) and not group.is_own
            }.values()
            if its_ids or adopted_packs:
                self._loop.in_background(partial(_cancel, backend, its_ids, adopted_packs), answer)
            else:
                answer(None)

    def _ids_to_cancel(self, submission: LiveSubmission, due: Container[LiveAttempt]) -> list[str]:
        stored, attempts, group = submission.stored, submission.attempts, submission.group
        if group:
            # Unless it is suspended or held, a worker sees for itself that one of its statements is asked to stop.
            if group.backend.fixed_allocations or not (
                group.is_own and group in self._engine.groups.all and all(map(_is_unwanted, group.packs))
            ):
                return []
            self._engine.groups.close(group)
            return [str(asker.job) for asker in group.askers.values()]
        if stored.job is None:
            return []
        if not submission.is_adopted and _is_unwanted(submission):
            return [stored.job]
        return [submission.element_id(position) for position, one in attempts.items() if one in due]

    def _on_answer(
        self, backend: Backend, attempts: list[LiveAttempt], ids: dict[str, None], trouble: Trouble | None
    ) -> None:
        if trouble:
            if backend not in self._unanswering:
                logger.warning("could not cancel %s yet: %s", " ".join(map(shown, list(ids)[:20])), trouble)
            self._unanswering.add(backend)
            self._ids.setdefault(backend, {}).update(ids)
            self._alarm.set(self._engine.driver.folder.settings.poll_interval)
        else:
            self._unanswering.discard(backend)
        for attempt in attempts:
            self._engine.tell(attempt, CancelAnswered(has_failed=trouble is not None))


def _cancel(backend: Backend, ids: dict[str, None], adopted_packs: Iterable[LiveSubmission]) -> None:
    """Adds to `ids`, so that all are sent again if the command fails."""
    # Other drivers may share such a pack, so only its files can tell which allocations nobody needs.
    for pack in adopted_packs:
        with contextlib.suppress(OSError):
            ids.update(dict.fromkeys(unneeded_ids(pack)))
    if ids:
        backend.cancel(list(ids))


def _is_unwanted(submission: LiveSubmission) -> bool:
    return all(one.state.cancel or one.state.phase in FINAL for one in submission.attempts.values())
