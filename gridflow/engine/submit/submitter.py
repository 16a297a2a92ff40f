"""Sends one backend's waiting attempts out, one submission at a time, and each of them once."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gridflow import inputs
from gridflow.backends.base import Backend, Receipt
from gridflow.engine.adopt.calls import describe_call
from gridflow.engine.adopt.identity import expected_outputs, script_of
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.loop import Alarm, Trouble
from gridflow.engine.retry import queue_ceilings
from gridflow.engine.submit import batching
from gridflow.engine.submit.doubt import Doubts
from gridflow.engine.submit.gathering import LONGEST_FOR_CALLS, seconds_since_storing
from gridflow.engine.submit.waiting import Group, WaitingLine
from gridflow.errors import Busy, Refused, TooLarge, Unanswered
from gridflow.model import Request, Status
from gridflow.model.lifecycle import Listed, TakeBack
from gridflow.node.shell import output_folders
from gridflow.store import calls, unfinished
from gridflow.store.journal import AttemptRecord
from gridflow.store.submission import Submission

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

_LONGEST_GATHERING = 1.0


class Submitter:
    def __init__(self, engine: Engine, backend: Backend) -> None:
        self._engine, self._loop, self._backend = engine, engine.loop, backend
        self._line = WaitingLine()
        self._alarm = Alarm(self._loop, self._send_next)
        self._is_sending = False
        self._last_sent = float("-inf")
        self.doubts = Doubts(engine, self.wake)
        self._array_limits: dict[tuple[str, ...], int] = {}
        """Learnt from refusals of arrays. By extra options, since one of those may be what forbids an array."""
        self._busy_limit: int | None = None
        """Holds until the scheduler has room again."""

    def add(self, attempt: LiveAttempt) -> None:
        self._line.add(attempt, self._loop.now())
        self._alarm.set()

    def wake(self) -> None:
        self._alarm.set()

    def unpack(self, attempts: list[LiveAttempt], reason: str) -> None:
        """An allocation asks for more time than a statement, and a limit that gridflow cannot see may lie between."""
        logger.warning(
            "a pack cannot start (%s), so its statements go unpacked: if its time limit is the cause, "
            "lower cluster_pack_time",
            reason,
        )
        request = replace(attempts[0].task.request, pack=None)
        for attempt in attempts:
            attempt.task = replace(attempt.task, request=request)
            self._engine.tell(attempt, TakeBack())

    def _send_next(self) -> None:
        if self._is_sending or not (group := self._line.first()):
            return
        settings, pack = group.request.settings, group.request.pack
        free = settings.max_submitted - sum(one.weight for one in self._engine.submissions_of(self._backend))
        if free <= 0:
            return
        array_limit = self._array_limits.get(group.resources.extra, self._backend.max_elements)
        room = min(free, settings.max_array_size, array_limit or free, self._busy_limit or free)
        seconds_each = self._engine.history.mean_wall(group.request.kind) if pack == "auto" else None
        shape = batching.shape(len(group.attempts), room, pack, seconds_each)
        if (wait := self._ready_at(group, shape, free) - self._loop.now()) > 0:
            self._alarm.set(wait)
        elif attempts := self._line.take(shape.size):
            request = replace(group.request, resources=group.resources)
            self._send(request, attempts, batching.shape(len(attempts), room, pack, seconds_each))
        else:
            self._alarm.set()

    def _ready_at(self, group: Group, shape: batching.Shape, free: int) -> float:
        """A burst of calls is given time to become one array, and a full queue is topped up in handfuls."""
        settings, ready = group.request.settings, self._last_sent
        if shape.size == len(group.attempts):
            last, longest = group.last_arrival, _LONGEST_GATHERING
            if group.attempts[0].task.call:
                last, longest = max(last, self._loop.now() - seconds_since_storing()), LONGEST_FOR_CALLS
            ready = min(last + self._backend.gather_time, group.first_arrival + longest)
        elif free < settings.max_submitted // 10:
            ready += self._backend.top_up_wait(settings)
        return max(ready, self.doubts.paused_until)

    def _send(self, request: Request, attempts: list[LiveAttempt], shape: batching.Shape) -> None:
        engine, asked = self._engine, request.resources
        if shape.packed:
            limit = queue_ceilings(self._backend.queues(), asked).walltime
            most = request.pack if isinstance(request.pack, int) else shape.size
            seconds = batching.allocation_time(asked.walltime, most, request.settings.pack_time, limit)
            asked = replace(asked, walltime=seconds)
        stored = Submission(
            engine.driver.home,
            os.urandom(6).hex(),
            self._backend.name,
            request.name or attempts[0].task.label,
            asked,
            *shape,
            kind=request.kind,
            directory=request.directory,
            task_resources=request.resources,
            virtual_memory=self._backend.limits_address_space(request),
            time=time.time(),
            requires_outputs=request.require_outputs,
            script=script_of(request),
        )
        submission = engine.submissions[stored.token] = LiveSubmission(stored, request, self._backend, shape.elements)
        for position, attempt in enumerate(attempts):
            task, past = attempt.task, (attempt.queued, attempt.retries_used, attempt.earlier)
            record = AttemptRecord(
                stored, position, attempt.key, task.label, task.statement, engine.driver.family, *past
            )
            engine.attach(attempt, submission, record)
            # A quick job can be heard from before the reply to its submission.
            attempt.backlog = []
        self._is_sending = True
        self._loop.in_background(partial(self._submit, submission, attempts), partial(self._on_reply, submission))

    def _submit(self, submission: LiveSubmission, attempts: list[LiveAttempt]) -> Receipt:
        driver, request, files = self._engine.driver, submission.request, inputs.Files()
        tasks, records = [attempt.task for attempt in attempts], [attempt.record for attempt in attempts]
        for attempt, task, record in zip(attempts, tasks, records, strict=True):
            record.inputs, record.outputs = files.snapshot(task), expected_outputs(task)
            if task.call:
                record.inputs["function"] = describe_call(task)
            if attempt.after:
                record.inputs["after"] = [result._ref for result in attempt.results_before]
                if task.call:
                    calls.pass_values(driver.folder, task.call, attempt.results_before)
            # A rule file's checkpoint knows which of its outputs are whole.
            if not request.require_outputs:
                record.writes = unfinished.stamps_before(inputs.written(task, files.disk))
                inputs.note_products(
                    record.inputs, task, filter(record.writes.get, record.writes), driver.program_start
                )
        driver.open(records, [attempt.supersedes for attempt in attempts if attempt.supersedes])
        driver.flush(durably=self._backend.outlives_host)
        unfinished.announce(driver.folder, records)
        submission.stored.create()
        for folder in {folder for task in tasks for folder in output_folders(task)}:
            # If this fails, so will the statement, with its own words for the cause.
            with contextlib.suppress(OSError, ValueError):
                os.makedirs(os.path.join(request.directory, folder), exist_ok=True)
        return self._backend.submit(submission.stored, request, tasks, partial(self._report, submission))

    def _report(self, submission: LiveSubmission, position: int, status: Status) -> None:
        if attempt := submission.attempts.get(position):
            self._loop.post(partial(self._engine.tell, attempt, Listed(status)))

    def _on_reply(self, submission: LiveSubmission, reply: Receipt | Trouble) -> None:
        self._is_sending, self._last_sent = False, self._loop.now()
        self._alarm.set()
        backlogs = [(attempt, attempt.backlog or []) for attempt in submission.attempts.values()]
        for attempt, _ in backlogs:
            attempt.backlog = None
            if attempt.record.writes:
                attempt.terms = attempt.terms._replace(has_writes=True)
        if isinstance(reply, Receipt):
            self.doubts.clear()
            self._line.note_accepted(submission.stored.task_resources)
            most = submission.request.settings.max_array_size
            self._busy_limit = self._busy_limit and min(2 * self._busy_limit, most)
            self._engine.accept(submission, reply.job, reply.executor)
        else:
            self._on_setback(submission, reply)
        for attempt, backlog in backlogs:
            for evidence in backlog:
                self._engine.tell(attempt, evidence)

    def _on_setback(self, submission: LiveSubmission, reply: Trouble) -> None:
        half = submission.stored.elements // 2
        if isinstance(reply, Unanswered):
            self.doubts.pause(submission, reply)
            self.doubts.look_for(submission, reply)
        elif isinstance(reply, Busy) or (isinstance(reply, TooLarge) and half):
            if not half:
                self.doubts.pause(submission, reply)
                self._line.let_others_pass(submission.stored.task_resources)
            elif isinstance(reply, TooLarge):
                self._array_limits[submission.stored.resources.extra] = half
            else:
                self._busy_limit = half
            logger.info("%s; trying %d at a time", reply, half or 1)
            for attempt in list(submission.attempts.values()):
                self._engine.tell(attempt, TakeBack(is_certain=True))
        elif isinstance(reply, OSError) and reply.strerror:
            self.doubts.take_back(submission, self._engine.driver.folder.unwritable(reply).strerror)
        elif isinstance(reply, Refused) and submission.stored.packed and submission.attempts:
            self.doubts.clear()
            self.unpack(list(submission.attempts.values()), str(reply))
        else:
            self.doubts.take_back(submission, str(reply))
