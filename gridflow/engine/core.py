"""The state machine: tickets become flights, evidence arrives, and each ticket ends exactly once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from gridflow.backends.base import Backend
from gridflow.engine import cleanup, endings
from gridflow.engine.inbox import Inbox
from gridflow.engine.parts import Board, Ending, Flight, LiveSubmission, Ticket
from gridflow.engine.recovery import Recovery
from gridflow.engine.stopper import Stopper
from gridflow.engine.submitter import Submitter
from gridflow.engine.verdict import judge
from gridflow.engine.watcher import Watcher
from gridflow.job import Job
from gridflow.model import Attempt, State, Status, shown
from gridflow.store.claim import Claim
from gridflow.store.journal import AttemptRecord
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Lane:
    """The parts that each backend has to itself."""

    submitter: Submitter
    watcher: Watcher
    stopper: Stopper


class Engine:
    def __init__(self, board: Board, backend_for: Callable[[Submission], Backend]) -> None:
        self.board = board
        self.recovery = Recovery(board, self, backend_for)
        self.has_abandoned = False
        self._loop = board.loop
        self._journal = board.driver.journal
        self._inbox = Inbox(board, self, self._on_cancel_request)
        self._lanes: dict[Backend, Lane] = {}
        self._adopted_and_done: list[LiveSubmission] = []

    @property
    def is_idle(self) -> bool:
        is_busy = self.board.tickets or self._loop.slow_calls or self._loop.has_messages or self.recovery.is_busy
        return not is_busy and not any(lane.stopper.has_unsent for lane in self._lanes.values())

    def rest(self) -> None:
        """The chores for when nothing is in flight."""
        self.recovery.report_unmatched()
        self.recovery.forget_last_look()
        self.board.history.save()
        self.board.history.forget_others()
        if self._adopted_and_done:
            done, self._adopted_and_done = self._adopted_and_done, []
            self._loop.in_background(partial(cleanup.after_adoption, self.board.driver, done))

    def add(self, tickets: list[Ticket]) -> None:
        self.board.tickets.update((ticket.job, ticket) for ticket in tickets)
        self.recovery.admit(tickets)

    def queue(self, ticket: Ticket) -> None:
        if ticket.is_wanted:
            self._lane(ticket.backend).submitter.add(ticket)

    def cancel(self, jobs: Iterable[Job], cause: str, *, hurried: bool = False) -> None:
        for job in list(jobs):
            if not (ticket := self.board.tickets.get(job)):
                continue
            ticket.cancel_cause = ticket.cancel_cause or cause
            ticket.is_hurried |= hurried
            if ticket.flight is None:
                self._finish(ticket, Ending(State.CANCELLED, ticket.cancel_cause), None)
            elif ticket.flight.submission.sent.job is not None:
                self._lane(ticket.flight.submission.backend).stopper.stop(ticket.flight)

    def inherit(self, pairs: list[tuple[Ticket, AttemptRecord]]) -> None:
        flights = [self._inherit(ticket, entry) for ticket, entry in pairs]
        submissions = dict.fromkeys(flight.submission for flight in flights)
        for flight in flights:
            entry = flight.entry
            if entry.state.is_final:
                self.settle(flight, Ending(entry.state, entry.cause, entry.usage))
            elif flight.submission.backend.uses_wrapper:
                self.take_claim(flight, flight.submission.sent.claim(flight.position))
        for submission in submissions:
            if submission.sent.job is None:
                self._lane(submission.backend).submitter.setbacks.look_for(submission)
            elif submission.flights:
                self._watch(submission)

    def accept(self, submission: LiveSubmission, job: str, executor: str) -> None:
        sent, batch = submission.sent, submission.sent
        sent.job, sent.executor = job, executor
        if not batch.packed:
            for flight in submission.flights.values():
                flight.entry.job_id = shown(submission.element_id(flight.position))
        self._journal.submitted(sent, (flight.entry for flight in submission.flights.values()))
        logger.info("submitted job %s (%s, %d statements) by %s", shown(job), batch.name, batch.size, executor)
        self._watch(submission)

    def take_claim(self, flight: Flight, claim: Claim | None) -> None:
        if claim is None or not flight.is_live:
            return
        submission, before = flight.submission, flight.claim
        if claim.job and submission.sent.job is None:
            if submission.is_being_sent:
                # The reply, which is on its way, gives the id in full; the claim is read again then.
                submission.has_early_news = True
                return
            flight.claim = claim
            self.accept(submission, claim.job, submission.sent.executor or submission.backend.executor)
        flight.claim = claim
        if claim.element is not None and submission.sent.packed and submission.sent.job is not None:
            flight.entry.job_id = flight.ticket.job._id = shown(submission.element_id(claim.element))
        if before is None or before.usage.start_time != claim.usage.start_time:
            submission.last_start, flight.exit_seen = self._loop.now(), None
        if claim.exit is None:
            self._show(flight, State.RUNNING)
        elif flight.exit_seen is None:
            flight.exit_seen = self._loop.now()
        self.reconsider(flight)

    def take_status(self, flight: Flight, status: Status | None) -> None:
        """`None` means that the scheduler no longer lists the job."""
        submission = flight.submission
        if not flight.is_live:
            return
        if submission.sent.job is None:
            submission.early_reports.append((flight, status))
        elif status and status.stuck and not flight.has_proof:
            flight.verdict = Status(State.FAILED, status.detail)
            self.settle(flight, Ending(State.FAILED, status.detail, may_retry=False))
        elif status and not status.state.is_final:
            flight.verdict, flight.gone_since, flight.unexplained = None, None, ""
            flight.may_have_ended_unwatched &= flight.has_proof
            if flight.claim is None or (status.state is State.PENDING and flight.claim.exit and not flight.has_proof):
                self._show(flight, status.state)
        else:
            self._take_ending(flight, status)

    def reconsider(self, flight: Flight) -> None:
        if not flight.is_live:
            return
        ending, submission = judge(flight, self._loop.now()), flight.submission
        if isinstance(ending, Ending):
            if submission.backend.uses_wrapper and not flight.has_proof:
                # Closes the door on a job that has yet to start; one that has just done so is heard first.
                claim = submission.sent.withdraw(flight.position)
                if claim and claim != flight.claim:
                    self.take_claim(flight, claim)
                    return
            self.settle(flight, ending)
        elif ending is not None and not flight.is_timed:
            flight.is_timed = True
            self._loop.later(ending, partial(self._look_again, flight))

    def settle(self, flight: Flight, ending: Ending) -> None:
        if not flight.is_live:
            return
        ticket, entry, submission = flight.ticket, flight.entry, flight.submission
        if not entry.state.is_final:
            self._bar_from_running(flight, ending)
            entry.state, entry.cause, entry.usage = ending.state, ending.cause, ending.usage
            self._journal.update(entry)
            if ending.state is State.COMPLETED:
                self.board.history.add(submission.sent.kind, ending.usage)
        logger.info("job %s ended as %s", entry.job_id, ending.state)
        attempt = Attempt(
            entry.job_id, submission.sent.task_resources, ending.state, ending.usage.exit_status, ending.cause
        )
        ticket.attempts += (attempt,)
        self._land(flight)
        if again := endings.next_attempt(flight, ending):
            ticket.resources, ticket.superseded = again.resources, entry.ref
            ticket.retries_used += not again.is_free
            ticket.job._job_state = State.PENDING
            waited = 0.0 if flight.exit_seen is None else self._loop.now() - flight.exit_seen
            self._loop.later(max(0.0, again.delay - waited), partial(self.queue, ticket))
        else:
            self._finish(ticket, ending, flight)

    def send_again(self, flights: Iterable[Flight]) -> None:
        """Their statements never started and now never will, so no attempt is counted."""
        for flight in flights:
            if flight.is_live:
                ticket = flight.ticket
                self._land(flight)
                self.board.driver.close([flight.entry.ref])
                ticket.job._id = ticket.job._log = None
                if ticket.cancel_cause is not None:
                    self._finish(ticket, Ending(State.CANCELLED, ticket.cancel_cause), None)
                self.queue(ticket)

    def abandon(self, flight: Flight, cause: str) -> None:
        """Stop watching a job that may still run. Its entry stays open, for `gridflow cancel` or a later run."""
        self.has_abandoned = True
        flight.ticket.flight = None
        del flight.submission.flights[flight.position]
        flight.submission.is_adopted = True
        self.retire_if_empty(flight.submission)
        del self.board.tickets[flight.ticket.job]
        self.recovery.note_finished(flight.ticket.job)
        endings.resolve(flight.ticket, endings.result_of(flight.ticket, Ending(State.LOST, cause), flight))

    def retire_if_empty(self, submission: LiveSubmission) -> None:
        if (
            submission.flights
            or submission.is_being_sent
            or not self.board.submissions.pop(submission.sent.token, None)
        ):
            return
        if submission.is_adopted:
            self._adopted_and_done.append(submission)
        self._loop.in_background(partial(cleanup.after_last_statement, self.board.driver, submission))

    def _lane(self, backend: Backend) -> Lane:
        if backend not in self._lanes:
            submitter, stopper = Submitter(self.board, backend, self), Stopper(self._loop, backend, self)
            watcher = Watcher(self.board, backend, self, stopper, submitter.wake)
            self._lanes[backend] = Lane(submitter, watcher, stopper)
        return self._lanes[backend]

    def _inherit(self, ticket: Ticket, entry: AttemptRecord) -> Flight:
        new = LiveSubmission(
            entry.submission, ticket.task.request, ticket.backend, True, live_elements=entry.submission.elements
        )
        submission = self.board.submissions.setdefault(entry.submission.token, new)
        entry.submission = submission.sent
        ticket.attempts, ticket.retries_used = entry.earlier, entry.retries_used
        if entry.earlier:
            ticket.resources = entry.submission.task_resources
        ticket.job._id, ticket.job._log = entry.job_id, submission.sent.log(entry.position)
        flight = Flight(ticket, submission, entry, may_have_ended_unwatched=True)
        ticket.flight = submission.flights[entry.position] = flight
        return flight

    def _watch(self, submission: LiveSubmission) -> None:
        lane = self._lane(submission.backend)
        if submission.accepted is None:
            submission.accepted = self._loop.now()
        lane.watcher.watch(submission)
        self._inbox.expect_news()
        flights = list(submission.flights.values())
        for flight in flights:
            job = flight.ticket.job
            job._id = flight.entry.job_id or shown(str(submission.sent.job))
            job._log = submission.sent.log(flight.position)
        taken = submission.sent.taken_positions() if submission.has_early_news else ()
        submission.has_early_news = False
        for flight in flights:
            if flight.position in taken:
                self.take_claim(flight, submission.sent.claim(flight.position))
            if flight.is_live and flight.ticket.cancel_cause is not None:
                lane.stopper.stop(flight)
        while submission.early_reports:
            self.take_status(*submission.early_reports.pop(0))

    def _take_ending(self, flight: Flight, status: Status | None) -> None:
        submission = flight.submission
        if flight.gone_since is None:
            flight.gone_since = self._loop.now()
        if status and not submission.backend.uses_wrapper:
            flight.verdict, flight.exit_seen = status, flight.gone_since
        elif status and flight.verdict is None:
            flight.verdict = submission.backend.explain(submission.sent, flight.element or 0, status)
        self._read_and_reconsider(flight)

    def _look_again(self, flight: Flight) -> None:
        flight.is_timed = False
        if flight.is_live:
            self._read_and_reconsider(flight)

    def _read_and_reconsider(self, flight: Flight) -> None:
        if flight.submission.backend.uses_wrapper and not flight.has_proof:
            self.take_claim(flight, flight.submission.sent.claim(flight.position))
        self.reconsider(flight)

    def _show(self, flight: Flight, state: State) -> None:
        flight.ticket.job._job_state = state
        if flight.entry.state is not state and not flight.entry.state.is_final:
            flight.entry.state = state
            logger.info("job %s is %s", flight.entry.job_id, state)
            # Without a wrapper there is no claim for `gridflow jobs` to read.
            if not flight.submission.backend.uses_wrapper and not flight.submission.backend.is_on_this_host:
                self._journal.update(flight.entry)

    def _bar_from_running(self, flight: Flight, ending: Ending) -> None:
        """A job that is given up on without proof could yet be requeued, or be alive and unlisted."""
        submission = flight.submission
        if flight.has_proof or submission.sent.job is None:
            return
        if flight.claim:
            submission.sent.ask_to_stop(flight.position)
        could_be_queued = not ending.may_retry or ending.state in (State.LOST, State.NODE_FAILURE)
        if could_be_queued and flight.element is not None:
            self._lane(submission.backend).stopper.remove(submission, [flight.element])

    def _land(self, flight: Flight) -> None:
        flight.ticket.flight = None
        del flight.submission.flights[flight.position]
        self._lane(flight.submission.backend).submitter.wake()
        self.retire_if_empty(flight.submission)

    def _finish(self, ticket: Ticket, ending: Ending, flight: Flight | None) -> None:
        job = ticket.job
        del self.board.tickets[job]
        if ticket.superseded:
            self.board.driver.close([ticket.superseded])
        if flight and job.cancelled():
            self.board.driver.close([flight.entry.ref])
        elif flight:
            job._uncollected = flight.entry.ref
        self.recovery.note_finished(job)
        endings.resolve(ticket, endings.result_of(ticket, ending, flight))

    def _on_cancel_request(self, refs: list[str] | None) -> None:
        flights = filter(None, map(self.board.flight, refs or ()))
        jobs = self.board.tickets if refs is None else [flight.ticket.job for flight in flights]
        self.cancel(jobs, "cancelled with gridflow cancel")
