"""Sends one backend's waiting attempts out, one submission at a time, and each of them once."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from gridflow import inputs
from gridflow.backends.base import Backend, Receipt
from gridflow.engine.adopt.calls import describe_call
from gridflow.engine.adopt.identity import expected_outputs, script_of
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.loop import Alarm, Trouble
from gridflow.engine.packs.allocations import AllocationGroup
from gridflow.engine.retry import queue_ceilings
from gridflow.engine.submit import batching
from gridflow.engine.submit.doubt import Doubts
from gridflow.engine.submit.gathering import LONGEST_FOR_CALLS, seconds_since_storing
from gridflow.engine.submit.waiting import Group, WaitingLine
from gridflow.errors import Busy, Refused, TooLarge, Unanswered
from gridflow.model import Request, Status
from gridflow.model.lifecycle import Listed, TakeBack
from gridflow.node.offer import allow_lingering, make_offer
from gridflow.node.shell import output_folders
from gridflow.store import calls, unfinished
from gridflow.store.journal import AttemptRecord
from gridflow.store.submission import Submission

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

_LONGEST_GATHERING = 1.0
_ENOUGH_FOR_A_PACK = 1000
# Leaves room for any priority.
_FIRST_TURN = 500_000_000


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
        self._executor = ""
        """Of the last job, and so of a pack that asks for none."""

    def add(self, attempt: LiveAttempt) -> None:
        self._line.add(attempt, self._loop.now())
        self._alarm.set()

    def wake(self) -> None:
        self._alarm.set()

    def unpack(self, attempts: list[LiveAttempt], reason: str, advice: str = "") -> None:
        if not attempts:
            return
        logger.warning(
            "a pack cannot start (%s), so its statements go unpacked%s", reason, f": {advice}" * bool(advice)
        )
        unpacked = cache(lambda request: replace(request, pack=None))
        for attempt in attempts:
            attempt.task = replace(attempt.task, request=unpacked(attempt.task.request))
            self._engine.tell(attempt, TakeBack())

    def _send_next(self) -> None:
        if self._is_sending or not (group := self._line.first()):
            return
        request, settings = replace(group.request, resources=group.resources), group.request.settings
        free = max(0, settings.max_submitted - self._engine.jobs_in_queue(self._backend))
        array_limit = self._array_limits.get(group.resources.extra, self._backend.max_elements)
        room = min(free, settings.max_array_size, array_limit or free, self._busy_limit or free)
        allocations = None if request.pack in (None, 1) else self._engine.groups.group_for(self._backend, request)
        if not (shape := self._shape(request, len(group.attempts), room, allocations)).size:
            return
        if (wait := self._ready_at(group, shape, free, allocations) - self._loop.now()) > 0:
            self._alarm.set(wait)
        elif attempts := self._line.take(shape.size):
            shape = self._shape(request, len(attempts), room, allocations, behind=len(group.attempts))
            self._send(request, attempts, shape, allocations)
        else:
            self._alarm.set()

    def _shape(
        self, request: Request, waiting: int, room: int, allocations: AllocationGroup | None, behind: int = 0
    ) -> batching.Shape:
        """Its size is 0 if there is no room. Those `behind` go in later packs, but need allocations too."""
        if allocations is None:
            return batching.array_shape(waiting, room)
        size, each = min(waiting, batching.STATEMENTS_PER_PACK), self._backend.allocation_for(request)
        if allocations.unstarted + size > batching.MOST_UNSTARTED:
            return batching.Shape(0, 0, True)
        if fixed := self._backend.fixed_allocations:
            return batching.Shape(size, 0 if any(one.could_run(request) for one in allocations.live()) else fixed, True)
        if isinstance(request.pack, int):
            return batching.counted_shape(waiting, room, request.pack, allocations.room_for(request, each))
        seconds_each = partial(self._engine.review.seconds_each, allocations)
        lacking = allocations.shortfall(request, waiting + behind, seconds_each)
        is_served = room > 0 or any(one.could_run(request) for one in allocations.live())
        return batching.Shape(size * is_served, min(room, lacking, size), True)

    def _ready_at(self, group: Group, shape: batching.Shape, free: int, allocations: AllocationGroup | None) -> float:
        """A burst of calls is given time to become one array, and a full queue is topped up in handfuls."""
        settings, ready = group.request.settings, self._last_sent
        # A pack of this size asks for all the allocations that more would, and those then take the rest too.
        is_enough = group.request.pack == "auto" and shape.size >= _ENOUGH_FOR_A_PACK
        if shape.size == len(group.attempts) and not is_enough:
            last, longest = group.last_arrival, _LONGEST_GATHERING
            if group.attempts[0].task.call:
                last, longest = max(last, self._loop.now() - seconds_since_storing()), LONGEST_FOR_CALLS
            is_awaited = allocations and not (allocations.packs or shape.elements)
            ready = min(last + self._backend.gather_time * (not is_awaited), group.first_arrival + longest)
        elif free < settings.max_submitted // 10 and shape.elements:
            ready += self._backend.top_up_wait(settings)
        return max(ready, self.doubts.paused_until) if shape.elements else ready

    def _send(
        self, request: Request, attempts: list[LiveAttempt], shape: batching.Shape, allocations: AllocationGroup | None
    ) -> None:
        engine, asked = self._engine, request.resources
        of_pack: dict[str, Any] = {}
        if allocations:
            size = self._backend.allocation_for(request)
            limit = queue_ceilings(self._backend.queues(), size.asked).walltime
            most = request.pack if isinstance(request.pack, int) else shape.size + allocations.unstarted
            seconds = batching.allocation_time(asked.walltime, most, request.settings.pack_time, limit)
            asked = replace(size.asked, walltime=None if self._backend.fixed_allocations else seconds)
            allocations.turns += 1
            others = dict.fromkeys(one.asker for one in allocations.live())
            of_pack = {
                "group": allocations.name,
                "turn": min(max(1, _FIRST_TURN + allocations.turns - request.priority), 2 * _FIRST_TURN - 1),
                "other_jobs": tuple((one.token, one.job, one.elements) for one in others),
                "is_shared": size.room is not None,
            }
        stored = Submission(
            engine.driver.home,
            os.urandom(6).hex(),
            self._backend.name,
            request.name or attempts[0].task.label,
            asked,
            *shape,
            kind=request.kind,
            revision=request.revision,
            directory=request.directory,
            task_resources=request.resources,
            virtual_memory=self._backend.limits_address_space(request),
            time=time.time(),
            requires_outputs=request.require_outputs,
            script=script_of(request),
            has_workers=shape.packed or self._backend.has_workers,
            **of_pack,
        )
        submission = engine.submissions[stored.token] = LiveSubmission(stored, request, self._backend)
        if allocations:
            engine.groups.join(allocations, submission)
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
        stored = submission.stored
        for task in () if stored.has_workers else tasks:
            calls.write_file(task)
        if stored.group and self._backend.linger(request.settings):
            allow_lingering(stored)
        if stored.elements:
            receipt = self._backend.submit(stored, request, tasks, partial(self._report, submission))
        else:
            self._backend.offer(stored, request, tasks)
            receipt = Receipt(stored.other_jobs[0][1], self._executor or self._backend.executor)
        # Only now, since the statements of a refused submission are sent again without being withdrawn.
        if stored.group:
            make_offer(stored)
        return receipt

    def _report(self, submission: LiveSubmission, statuses: Mapping[int, Status]) -> None:
        def deliver() -> None:
            for position, status in statuses.items():
                if attempt := submission.attempts.get(position):
                    self._engine.tell(attempt, Listed(status))

        self._loop.post(deliver)

    def _on_reply(self, submission: LiveSubmission, reply: Receipt | Trouble) -> None:
        self._is_sending, self._last_sent = False, self._loop.now()
        self._alarm.set()
        backlogs = [(attempt, attempt.backlog or []) for attempt in submission.attempts.values()]
        for attempt, _ in backlogs:
            attempt.backlog = None
            if attempt.record.writes:
                attempt.terms = attempt.terms._replace(has_writes=True)
        if isinstance(reply, Receipt):
            self._engine.accept(submission, reply.job, reply.executor)
            if submission.stored.elements:
                self._on_accepted(submission, reply)
        else:
            self._on_setback(submission, reply)
        for attempt, backlog in backlogs:
            for evidence in backlog:
                self._engine.tell(attempt, evidence)

    def _on_accepted(self, submission: LiveSubmission, receipt: Receipt) -> None:
        self.doubts.clear()
        self._line.note_accepted(submission.stored.task_resources)
        self._busy_limit = self._busy_limit and min(2 * self._busy_limit, submission.request.settings.max_array_size)
        self._executor = receipt.executor
        self._engine.groups.make_way(submission)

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
        elif isinstance(reply, Refused) and submission.stored.packed and not self._backend.fixed_allocations:
            self.doubts.clear()
            self.unpack(list(submission.attempts.values()), str(reply), batching.LOWER_PACK_TIME)
        else:
            self.doubts.take_back(submission, str(reply))
