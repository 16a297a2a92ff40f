"""The owner of every attempt. Its parts bring it evidence; it asks `advance` what follows, and does that."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, lru_cache, partial

from gridflow.backends.base import Backend
from gridflow.engine import cleanup, retry
from gridflow.engine.adopt.adopter import Adopter
from gridflow.engine.adopt.identity import changed_paths, must_be_left
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.dependencies import Dependencies
from gridflow.engine.detaching import DetachedJobs
from gridflow.engine.loop import Alarm, Batch, Callback, Loop, Trouble
from gridflow.engine.packs.groups import Groups
from gridflow.engine.packs.results import ResultsReader
from gridflow.engine.packs.review import Review
from gridflow.engine.submit.submitter import Submitter
from gridflow.engine.watch.accountant import Accountant
from gridflow.engine.watch.canceller import Canceller
from gridflow.engine.watch.inbox import Inbox
from gridflow.engine.watch.poller import Poller
from gridflow.errors import JobError
from gridflow.job import Job, job_error
from gridflow.model import Attempt, Result, State, history_name, shown
from gridflow.model.claim import Claim
from gridflow.model.lifecycle import (
    UNEXPLAINED,
    Accepted,
    Action,
    Attached,
    AttemptState,
    Cancel,
    Evidence,
    Note,
    Phase,
    Reading,
    Unreadable,
    advance,
)
from gridflow.model.verdict import Ending, Terms
from gridflow.store import calls
from gridflow.store.disks import has_network_disks, refresh_paths
from gridflow.store.driver import Driver
from gridflow.store.history import History
from gridflow.store.journal import AttemptRecord
from gridflow.store.reading import read_attempt, terms_of
from gridflow.store.submission import Submission
from gridflow.store.unfinished import seal_path

logger = logging.getLogger(__name__)


class Engine:
    def __init__(
        self, loop: Loop, driver: Driver, backend_for: Callable[[Submission], Backend], *, is_worker: bool = False
    ) -> None:
        self.loop, self.driver, self.history = loop, driver, History(driver.folder, driver.name)
        self.attempts: dict[Job, LiveAttempt] = {}
        """The current attempt of each job that has not ended."""
        self.submissions: dict[str, LiveSubmission] = {}
        self.supervisors: list[Callback] = []
        """They keep the engine awake, and are called when it is asked from outside to cancel everything."""
        self.seals: dict[str, str] = {}
        """By ref: those that go once their failure has been handed to the caller."""
        self.has_abandoned = False
        self.adopter, self.inbox, self.canceller = Adopter(self, backend_for), Inbox(self), Canceller(self)
        self.submitter, self.poller, self.accountant = (
            cache(partial(Submitter, self)),
            cache(partial(Poller, self)),
            cache(partial(Accountant, self)),
        )
        self.dependencies, self.detached = Dependencies(self), DetachedJobs(self)
        self.groups, self.results = Groups(self), ResultsReader(self)
        self.review = Review(self)
        self.is_handing_over = False
        """The program has ended, and only detached jobs are left."""
        self._is_worker = is_worker
        self._small_values = Batch(loop)
        self._adopted_and_done: list[LiveSubmission] = []

    @property
    def has_work(self) -> bool:
        return bool(self.supervisors or (self.attempts and not self.is_handing_over))

    @property
    def has_only_detached(self) -> bool:
        """Apart from those that are being cancelled, which a program's exit waits for."""
        return len(self.attempts) == len(self.detached.by_key) and all(
            a.is_wanted for a in list(self.attempts.values())
        )

    @property
    def is_idle(self) -> bool:
        is_busy = self.has_work or self.loop.slow_calls or self.loop.has_messages
        return not is_busy and not self.canceller.has_unsent

    def add(self, attempts: list[LiveAttempt]) -> None:
        self.attempts.update((attempt.job, attempt) for attempt in attempts)
        # A request to cancel can come long before anything is submitted.
        self.inbox.expect_news()
        self.dependencies.hold([attempt for attempt in attempts if attempt.after])
        self.adopter.admit([attempt for attempt in attempts if not attempt.after])

    def cancel(self, jobs: Iterable[Job], cancel: Cancel) -> None:
        for attempt in filter(None, [self.attempts.get(job) for job in jobs]):
            self.tell(attempt, cancel)

    def attach(self, attempt: LiveAttempt, submission: LiveSubmission, record: AttemptRecord) -> None:
        """Give a waiting attempt its place in a submission, new or adopted."""
        request = attempt.task.request
        attempt.submission, attempt.record, submission.attempts[record.position] = submission, record, attempt
        if (key := attempt.job._key) and not record.detached:
            record.detached = key
            self.driver.detach({record.ref: key})
        may_retry = attempt.retries_used < request.retries or request.auto_memory
        settings, is_checked = request.settings, _is_checked(attempt)
        patience = attempt.backend.latency_wait(settings), 2 * settings.poll_interval * may_retry, settings.outage_wait
        attempt.terms = _terms(submission.stored, is_checked, bool(record.writes), *patience)
        self.tell(attempt, Attached(record.taken_from is not None, _ending_in(record)))

    def accept(self, submission: LiveSubmission, job: str, executor: str | None = None) -> None:
        """The scheduler's id for a submission has become known."""
        stored, attempts = submission.stored, list(submission.attempts.values())
        stored.job, stored.executor = job, executor or stored.executor or submission.backend.executor
        whole = shown(job)
        for attempt in attempts:
            record = attempt.record
            record.job_id = record.job_id if stored.packed else shown(submission.element_id(record.position))
            attempt.job._id, attempt.job._log = record.job_id or whole, stored.log(record.position)
        self.driver.journal.submitted(stored, (attempt.record for attempt in attempts))
        if submission.accepted is None:
            submission.accepted = self.loop.now()
            logger.info("job %s (%s, %d statements) is with %s", shown(job), stored.name, stored.size, stored.executor)
        if group := submission.group:
            size = group.backend.allocation_for(submission.request) if group.is_own else None
            group.add_job(stored, size, self.loop.now())
            self.review.watch()
        self.poller(submission.backend).watch(submission)
        self.inbox.expect_news()
        for attempt in attempts:
            self.tell(attempt, Accepted())

    def tell(self, attempt: LiveAttempt, evidence: Evidence) -> None:
        if isinstance(evidence, Cancel):
            # It is meant for the job, which may have gone on to its next attempt while this waited in a backlog.
            attempt = self.attempts.get(attempt.job, attempt)
        if attempt.backlog is not None:
            if evidence not in attempt.backlog[-1:]:
                attempt.backlog.append(evidence)
            return
        before = attempt.state
        attempt.state, action, delay = advance(before, evidence, attempt.terms, self.loop.now())
        if attempt.state.phase is not before.phase:
            self._on_new_phase(attempt, before)
        if action is Action.READ and delay:
            attempt.alarm = attempt.alarm or Alarm(self.loop, partial(self.tell, attempt, Note()))
            attempt.alarm.set(delay)
        elif action is Action.READ:
            attempt.backlog = []
            self.loop.in_background(partial(_read, attempt, time.monotonic()), partial(self._on_reading, attempt))
        elif action is Action.ACCOUNT:
            self.accountant(attempt.backend).look_into(attempt)
        elif action is Action.CANCEL:
            self.canceller.cancel(attempt)

    def rest(self) -> None:
        """The chores for when nothing is in flight."""
        done, self._adopted_and_done = self._adopted_and_done, []
        self.adopter.rest()
        self.history.forget_others()
        self.loop.in_background(partial(cleanup.at_rest, self.driver, self.history, done))

    def submissions_of(self, backend: Backend) -> list[LiveSubmission]:
        return [submission for submission in self.submissions.values() if submission.backend is backend]

    def jobs_in_queue(self, backend: Backend) -> int:
        """What counts under `max_submitted`. Allocations that only linger leave when their place is needed."""
        own = (one for one in self.submissions_of(backend) if not one.group or one.accepted is None)
        unlisted = sum(one.stored.elements if one.group else len(one.attempts) for one in own)
        return unlisted + sum(len(group.live()) for group in self.groups.of(backend))

    def note_claim(self, attempt: LiveAttempt, claim: Claim) -> None:
        """For a claim that names its job, before the attempt is told of it."""
        submission, position, now = attempt.submission, attempt.record.position, self.loop.now()
        stored, group = submission.stored, submission.group
        if stored.job is None and claim.job and stored.asker_of(claim) is stored:
            self.accept(submission, claim.job)
        if group and position not in submission.running and (allocation := group.allocation_of(stored, claim, now)):
            submission.running[position], submission.has_started, group.last_start = allocation, True, now
            allocation.has_started, allocation.count, allocation.running = (
                True,
                allocation.count + 1,
                allocation.running + 1,
            )
            attempt.record.job_id = attempt.job._id = shown(allocation.id)
            attempt.job._log = stored.log(position)
            if submission.accepted is None:
                self.poller(submission.backend).watch(submission)

    def attempt_named(self, ref: str) -> LiveAttempt | None:
        token, _, position = ref.partition(".")
        submission = self.submissions.get(token)
        return submission.attempts.get(int(position)) if submission and position.isdecimal() else None

    def _on_reading(self, attempt: LiveAttempt, reading: Reading | Trouble) -> None:
        if isinstance(reading, Reading) and (claim := reading.claim) and claim.job:
            self.note_claim(attempt, claim)
        backlog, attempt.backlog = attempt.backlog or [], None
        for evidence in (reading if isinstance(reading, Reading) else Unreadable(str(reading)), *backlog):
            self.tell(attempt, evidence)

    def _on_new_phase(self, attempt: LiveAttempt, before: AttemptState) -> None:
        state = attempt.state
        if state.phase is Phase.WITHDRAWN:
            self.driver.close([attempt.record.ref])
            attempt.job._id = attempt.job._log = None
            self._follow(attempt, attempt.successor(), 0.0)
        elif state.phase is Phase.ABANDONED and state.ending:
            # Its record stays open, for `gridflow cancel` or a later run.
            self.has_abandoned = attempt.submission.is_adopted = True
            self._leave_submission(attempt)
            self._resolve(attempt, _result(attempt, state.ending, attempt.record), None)
        elif state.phase is Phase.ENDED and state.ending and not hasattr(attempt, "record"):
            self.driver.close([] if attempt.job._key else attempt.open_refs)
            self._resolve(attempt, _result(attempt, state.ending, None), None)
        elif state.phase is Phase.ENDED and state.ending:
            self._end(attempt, state.ending)
        elif state.shown is not before.shown:
            attempt.job._job_state = state.shown
            logger.info("job %s is %s", attempt.record.job_id, state.shown)

    def _end(self, attempt: LiveAttempt, ending: Ending) -> None:
        record, had = attempt.record, attempt.submission.stored.task_resources
        logger.info("job %s ended as %s", record.job_id, ending.state)
        attempt.earlier += (Attempt(record.job_id, had, ending.state, ending.usage.exit_status, ending.cause),)
        result = _result(attempt, ending, record)
        if ending.state is State.COMPLETED and attempt.task.request.continuations and record.writes:
            unseal = partial(cleanup.after_continuations, self.driver.folder, attempt)
            self.loop.in_background(unseal, partial(self._close, attempt, ending, result, None))
            return
        if ending.state is State.COMPLETED:
            self._close(attempt, ending, result, None, None)
            return
        again = retry.next_attempt(attempt, ending)
        is_raised = again is None and not attempt.job.done() and not _is_ignored(attempt, result)

        def wind_up() -> JobError | None:
            cleanup.after_failure(self.driver.folder, attempt, ending)
            return job_error([result]) if is_raised else None

        self.loop.in_background(wind_up, partial(self._close, attempt, ending, result, again))

    def _close(
        self, attempt: LiveAttempt, ending: Ending, result: Result, again: retry.Retry | None, error: Trouble | None
    ) -> None:
        record, state = attempt.record, attempt.state
        if not record.state.is_final:
            record.state, record.cause, record.usage = ending.state, ending.cause, ending.usage
            record.value, record.is_retried = ending.value, again is not None
            self.driver.journal.update(record)
            if ending.state is State.COMPLETED:
                name = history_name(record.submission.kind, record.submission.revision)
                self.history.add(name, retry.whole_usage(attempt, ending.usage), attempt.task.input_bytes)
            # A job that is given up on without proof could yet be requeued, or be alive and unlisted.
            could_be_queued = not ending.may_retry or ending.state in (State.LOST, State.NODE_FAILURE)
            has_job = (
                record.position in attempt.submission.running if record.submission.packed else record.submission.job
            )
            if could_be_queued and not state.has_proof and has_job:
                self.canceller.remove(attempt.backend, [attempt.element_id])
        if again:
            successor = attempt.successor()
            successor.resources, successor.supersedes = again.resources, record.ref
            successor.retries_used += not again.is_free
            if again.goes_alone and not attempt.backend.fixed_allocations:
                successor.task = replace(attempt.task, request=replace(attempt.task.request, pack=None))
            self._follow(attempt, successor, state.since + again.delay - self.loop.now())
            return
        self._leave_submission(attempt)
        if record.writes and ending.state not in (State.COMPLETED, State.CANCELLED):
            self.seals[record.ref] = seal_path(self.driver.folder, record)
        attempt.job._uncollected = record.ref
        resolve = partial(self._resolve, attempt, result, error if isinstance(error, JobError) else None)
        is_last = len(self.attempts) - len(self.detached.by_key) == 1
        if attempt.job.cancelled() and not attempt.job._key:
            self.driver.close([record.ref])
        elif self._is_worker and is_last and not (self.has_abandoned or attempt.job._key):
            # A pool ends its workers without a word, so this is the last chance to leave nothing to adopt.
            self.driver.close_all()
            self.loop.in_background(self.driver.flush, lambda _: resolve())
            return
        resolve()

    def _follow(self, attempt: LiveAttempt, successor: LiveAttempt, delay: float) -> None:
        self._leave_submission(attempt)
        self.attempts[attempt.job], attempt.job._job_state = successor, State.PENDING
        if attempt.state.cancel:
            self.tell(successor, attempt.state.cancel)
        elif attempt.record.taken_from and not attempt.record.detached:
            self.loop.later(delay, partial(self.adopter.admit, [successor]))
        else:
            self.loop.later(delay, partial(self.submitter(attempt.backend).add, successor))

    def _leave_submission(self, attempt: LiveAttempt) -> None:
        submission = attempt.submission
        del submission.attempts[attempt.record.position]
        if allocation := submission.running.pop(attempt.record.position, None):
            allocation.running -= 1
        self.submitter(attempt.backend).wake()
        if not submission.attempts:
            del self.submissions[submission.stored.token]
            if submission.group:
                self.groups.leave(submission)
            self._adopted_and_done += [submission] * submission.is_adopted
            self.loop.in_background(partial(cleanup.after_last_statement, self.driver, submission))

    def _resolve(self, attempt: LiveAttempt, result: Result, error: JobError | None) -> None:
        job, is_error = attempt.job, not (result.state is State.COMPLETED or _is_ignored(attempt, result))

        def store(_: object = None) -> None:
            if job._key and attempt.state.phase is Phase.ENDED:
                self.detached.end(attempt, result, is_error, end)
            else:
                end()

        def end() -> None:
            del self.attempts[job]
            self.adopter.note_ended(job)
            self.detached.forget(job)
            job._end(result, (error or job_error([result], with_logs=False)) if is_error and not job.done() else None)

        def fetch() -> None:
            if value is not None and job._key:
                # Whoever attaches it looks for the file.
                calls.write_bytes(calls.value_path(self.driver.folder, attempt.record.ref), value)
            job._fetch(result, value)

        value = attempt.record.value if attempt.task.call and hasattr(attempt, "record") else None
        if value is not None and not job._key:
            self._small_values.add(fetch, store)
        elif attempt.task.call:
            self.loop.in_background(fetch, store)
        else:
            store()


def _read(attempt: LiveAttempt, asked: float) -> Reading:
    """Runs in the background, while no evidence can change the attempt's state."""
    state, stored, position = attempt.state, attempt.submission.stored, attempt.record.position
    is_withdrawn, verdict = False, state.verdict
    if state.phase in (Phase.WITHDRAWING, Phase.STOPPING) and not state.has_proof:
        is_withdrawn = state.claim is None and attempt.backend.withdraw(stored, position)
        if state.cancel and not is_withdrawn:
            stored.ask_to_stop(position)
    if verdict and verdict is not UNEXPLAINED and not verdict.is_proof and not verdict.stuck:
        verdict = attempt.backend.explain(*attempt.element, verdict)
    if is_withdrawn:
        return Reading(None, True, not state.cancel and stored.is_asked_to_stop(position), verdict=verdict)
    required = partial(must_be_left, attempt.task) if _is_checked(attempt) else tuple
    on_end = partial(_refresh_files, attempt) if attempt.backend.outlives_host and has_network_disks() else tuple
    return read_attempt(attempt.record, attempt.task.outputs, verdict, required, on_end, asked)


def _refresh_files(attempt: LiveAttempt) -> None:
    """So that the caller, and gridflow's own checks, see the files as the job left them."""
    refresh_paths(changed_paths(attempt.task), attempt.task.request.directory)


@lru_cache(maxsize=4)
def _terms(stored: Submission, is_checked: bool, has_writes: bool, *patience: float) -> Terms:
    """The attempts of a submission come in a row, and share theirs."""
    waits = dict(zip(("latency_wait", "memory_wait", "outage_wait"), patience, strict=True))
    terms = terms_of(stored)._replace(requires_outputs=stored.requires_outputs or is_checked, has_writes=has_writes)
    return terms._replace(**waits)  # type: ignore[arg-type]


def _is_checked(attempt: LiveAttempt) -> bool:
    return attempt.record.taken_from is not None and not attempt.record.detached and attempt.backend.shares_disk


def _ending_in(record: AttemptRecord) -> Ending | None:
    return Ending(record.state, record.cause, record.usage) if record.state.is_final else None


def _is_ignored(attempt: LiveAttempt, result: Result) -> bool:
    return attempt.task.request.ignore_errors and (result.job_id is not None or result.state is State.CANCELLED)


def _result(attempt: LiveAttempt, ending: Ending, record: AttemptRecord | None) -> Result:
    usage = ending.usage
    return Result(
        statement=attempt.task.statement,
        job_id=record.job_id if record else None,
        executor=(record and record.submission.executor) or attempt.backend.executor,
        state=ending.state,
        exit_status=usage.exit_status,
        hostname=usage.hostname,
        submission_time=record.submission.time if record else None,
        start_time=usage.start_time,
        end_time=usage.end_time,
        wall_t=usage.wall_t,
        cpu_t=usage.cpu_t,
        max_rss=usage.max_rss,
        attempts=attempt.earlier,
        cause=ending.cause,
        _log=attempt.job._log,
    )
