"""Holds attempts back until the jobs that they come after have completed, by gridflow's own verdict."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gridflow.engine.attempt import LiveAttempt
from gridflow.job import Job
from gridflow.model import State
from gridflow.model.lifecycle import Cancel, Phase
from gridflow.store.records import NOT_SUBMITTED, waiting_for

if TYPE_CHECKING:
    from gridflow.engine.core import Engine


class Dependencies:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ends: deque[Callable[[], None]] = deque()

    def hold(self, attempts: list[LiveAttempt]) -> None:
        # The statements of a list share their jobs, and so one wait.
        groups: dict[int, list[LiveAttempt]] = {}
        for attempt in attempts:
            groups.setdefault(id(attempt.after), []).append(attempt)
        for group in groups.values():
            awaited = set(group[0].after)
            for job in list(awaited):
                # A job of another folder, or an attached one, ends in another thread.
                job.add_done_callback(partial(self._post, partial(self._on_end, group, awaited, job)))

    def _post(self, callback: Callable[[], None], _: object) -> None:
        self._ends.append(callback)
        self._engine.loop.post(self._take_ends)

    def _take_ends(self) -> None:
        """With those that they bring about, so that a long chain is cancelled in one turn of the loop."""
        while self._ends:
            self._ends.popleft()()

    def _on_end(self, group: list[LiveAttempt], awaited: set[Job], job: Job) -> None:
        if job not in awaited:
            return
        awaited.remove(job)
        state = State.CANCELLED if job.cancelled() else job._outcome and job._outcome.state
        if state is not State.COMPLETED:
            awaited.clear()
            ending = f"ended as {state}" if state else "can no longer be watched"
            cancel = Cancel(f"it was to come after {_named(job)}, which {ending}")
            self._engine.cancel([attempt.job for attempt in group], cancel)
        elif not awaited:
            if paths := [path for earlier in group[0].after for path in earlier._paths]:
                for attempt in (one for one in group if one.task.call):
                    attempt.task = replace(attempt.task, inputs=(*attempt.task.inputs, *paths))
            self._engine.adopter.admit([attempt for attempt in group if attempt.state.phase is Phase.WAITING])


def why_pending(attempt: LiveAttempt) -> str:
    """Any thread may ask."""
    if attempt.state.phase is not Phase.WAITING:
        return attempt.submission.stored.waiting_for if hasattr(attempt, "submission") else ""
    if awaited := [job for job in attempt.after if not job.done()]:
        return waiting_for(_named(awaited[0]), len(awaited))
    return "waiting to be tried again" if attempt.earlier else NOT_SUBMITTED


def _named(job: Job) -> str:
    return f"job {name} ({job._label})" if (name := job._id or job._key) else f"the job {job._label}"
