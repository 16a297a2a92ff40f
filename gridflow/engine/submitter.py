"""Sends one backend's waiting tickets out, one submission at a time, and each of them once."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from dataclasses import replace
from functools import partial

from gridflow.backends.base import Backend, Receipt
from gridflow.engine.identity import input_stamps
from gridflow.engine.loop import Alarm, Trouble
from gridflow.engine.parts import Board, Flight, LiveSubmission, Outcomes, Ticket
from gridflow.engine.retry import queue_ceilings
from gridflow.engine.setbacks import Setbacks
from gridflow.engine.submit import batching
from gridflow.engine.verdict import expected_outputs
from gridflow.engine.waiting import Group, WaitingLine
from gridflow.errors import Busy, TooLarge, Unanswered
from gridflow.model import FileStamps, Status
from gridflow.node.shell import output_folders
from gridflow.store.journal import AttemptRecord
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

_LONGEST_GATHERING = 1.0
_LOCAL_TOP_UP_WAIT = 0.05


class Submitter:
    def __init__(self, board: Board, backend: Backend, outcomes: Outcomes) -> None:
        self._board = board
        self._loop = board.loop
        self._backend = backend
        self._outcomes = outcomes
        self._line = WaitingLine()
        self._alarm = Alarm(self._loop, self._send_next)
        self._is_sending = False
        self._last_sent = float("-inf")
        self.setbacks = Setbacks(self._loop, outcomes, self.wake)
        self._array_limit: int | None = None
        """Learnt from refusals: for good if the array was too large, else until the scheduler has room again."""
        self._busy_limit: int | None = None

    def add(self, ticket: Ticket) -> None:
        self._line.add(ticket, self._loop.now())
        self._alarm.set()

    def wake(self) -> None:
        self._alarm.set()

    def _send_next(self) -> None:
        if self._is_sending or not (group := self._line.first()):
            return
        settings = group.request.settings
        free = settings.max_submitted - sum(submission.weight for submission in self._board.of(self._backend))
        if free <= 0:
            return
        room = min(free, settings.max_array_size, self._array_limit or free, self._busy_limit or free)
        pack = group.request.pack if self._backend.uses_wrapper else None
        seconds_each = self._board.history.summary(group.request.kind).mean_wall if pack == "auto" else None
        shape = batching.shape(len(group.tickets), room, pack, seconds_each)
        if (wait := self._ready_at(group, shape, free) - self._loop.now()) > 0:
            self._alarm.set(wait)
            return
        if not (tickets := self._line.take(shape.size)):
            self._alarm.set()
            return
        self._send(self._open(group, tickets, batching.shape(len(tickets), room, pack, seconds_each)))

    def _ready_at(self, group: Group, shape: batching.Shape, free: int) -> float:
        """A burst of calls is given time to become one array, and a full queue is topped up in handfuls."""
        settings = group.request.settings
        if shape.size == len(group.tickets):
            ready = min(group.last_arrival + self._backend.gather_time, group.first_arrival + _LONGEST_GATHERING)
        elif free < settings.max_submitted // 10:
            ready = self._last_sent + (_LOCAL_TOP_UP_WAIT if self._backend.is_on_this_host else settings.poll_interval)
        else:
            ready = self._last_sent
        return max(ready, self.setbacks.paused_until)

    def _open(self, group: Group, tickets: list[Ticket], shape: batching.Shape) -> LiveSubmission:
        request, driver, asked = group.request, self._board.driver, group.resources
        if shape.packed:
            limit = queue_ceilings(self._backend.queues(), asked).walltime
            most = request.pack if isinstance(request.pack, int) else shape.size
            asked = replace(
                asked, walltime=batching.allocation_time(asked.walltime, most, request.settings.pack_time, limit)
            )
        name = request.name or tickets[0].task.label
        token = os.urandom(6).hex()
        batch = Submission(
            driver.home, token, self._backend.name, name, asked, shape.size, shape.elements, shape.packed
        )
        is_virtual = self._backend.limits_address_space(request)
        sent = replace(
            batch,
            kind=request.kind,
            directory=request.directory,
            task_resources=group.resources,
            virtual_memory=is_virtual,
            time=time.time(),
        )
        submission = LiveSubmission(sent, replace(request, resources=group.resources), self._backend)
        submission.live_elements = shape.elements
        for position, ticket in enumerate(tickets):
            task = ticket.task
            entry = AttemptRecord(sent, position, ticket.key, task.label, task.statement, driver.family, ticket.queued)
            entry.retries_used, entry.earlier = ticket.retries_used, ticket.attempts
            entry.outputs = expected_outputs(task)
            ticket.flight = submission.flights[position] = Flight(ticket, submission, entry)
        self._board.submissions[token] = submission
        return submission

    def _send(self, submission: LiveSubmission) -> None:
        self._is_sending = submission.is_being_sent = True
        flights = list(submission.flights.values())
        superseded = [ref for flight in flights if (ref := flight.ticket.superseded)]
        for flight in flights:
            flight.ticket.superseded = None
        work = partial(self._record_and_submit, submission, flights, superseded)
        self._loop.in_background(work, partial(self._on_reply, submission))

    def _record_and_submit(self, submission: LiveSubmission, flights: list[Flight], superseded: list[str]) -> Receipt:
        driver, tasks = self._board.driver, [flight.ticket.task for flight in flights]
        known: FileStamps = {}
        for flight, task in zip(flights, tasks, strict=True):
            flight.entry.inputs = input_stamps(task, known)
        driver.open([flight.entry for flight in flights], superseded)
        # Jobs on this host do not outlive its crash, so their record need not.
        driver.journal.flush(durably=not self._backend.is_on_this_host)
        submission.sent.create()
        for folder in {folder for task in tasks for folder in output_folders(task)}:
            # If this fails, so will the statement, with its own words for the cause.
            with contextlib.suppress(OSError, ValueError):
                os.makedirs(os.path.join(submission.request.directory, folder), exist_ok=True)
        return self._backend.submit(submission.sent, submission.request, tasks, partial(self._report, submission))

    def _report(self, submission: LiveSubmission, position: int, status: Status) -> None:
        def deliver() -> None:
            if flight := submission.flights.get(position):
                self._outcomes.take_status(flight, status)

        self._loop.post(deliver)

    def _on_reply(self, submission: LiveSubmission, reply: Receipt | Trouble) -> None:
        self._is_sending = submission.is_being_sent = False
        self._last_sent = self._loop.now()
        self._alarm.set()
        elements = submission.sent.elements
        if isinstance(reply, Receipt):
            self.setbacks.clear()
            self._busy_limit = self._busy_limit and min(
                2 * self._busy_limit, submission.request.settings.max_array_size
            )
            self._outcomes.accept(submission, reply.job, reply.executor)
        elif isinstance(reply, Unanswered):
            self.setbacks.pause(submission, reply)
            self.setbacks.look_for(submission, reply)
        elif isinstance(reply, Busy | TooLarge) and elements > 1:
            logger.info("%s; trying %d at a time", reply, elements // 2)
            if isinstance(reply, TooLarge):
                self._array_limit = elements // 2
            else:
                self._busy_limit = elements // 2
            self._outcomes.send_again(list(submission.flights.values()))
        elif isinstance(reply, Busy):
            self.setbacks.pause(submission, reply)
            self._outcomes.send_again(list(submission.flights.values()))
        elif isinstance(reply, OSError) and reply.strerror:
            self.setbacks.take_back(submission, self._board.driver.folder.unwritable(reply).strerror)
        else:
            self.setbacks.take_back(submission, str(reply))
        self._outcomes.retire_if_empty(submission)
