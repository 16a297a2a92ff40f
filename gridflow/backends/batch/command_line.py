"""Submits, watches and cancels jobs through a scheduler's client commands. It tries once; the engine retries."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gridflow.backends.base import AllocationSize, Backend, Listing, Receipt, Report
from gridflow.backends.batch import commands, preflight
from gridflow.backends.batch.allocations import allocation_size
from gridflow.config.notices import warn_once
from gridflow.errors import BackendError, ConfigError, Garbled, ImpossibleRequest, Unanswered
from gridflow.model import TAIL_BYTES, Request, State, Status, Task, read_log
from gridflow.model.resources import Resources
from gridflow.model.settings import WHOLE_NODE, Settings
from gridflow.node import write_job
from gridflow.node.offer import write_statements
from gridflow.node.warning import may_stop_early
from gridflow.schedulers.base import Inquiry, JobSpec, Queue, Scheduler, has_option
from gridflow.store.cache import SharedAnswers
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

# Under a whole interval, so that a process that polls alone never gets its own last answer back.
_SHARED_PART_OF_INTERVAL = 0.9
_SITE_FACTS_SECONDS = 600
_PREPARED_KEPT = 1000


class CliBackend(Backend):
    def __init__(self, scheduler: Scheduler, settings: Settings, variables: Mapping[str, str], cache: str) -> None:
        self.scheduler = scheduler
        self.name = scheduler.name
        self.executor = scheduler.executor
        self.accounting_name = scheduler.accounting_command or Backend.accounting_name
        self.max_elements = None if scheduler.index_variable else 1
        self.job_variables = scheduler.job_variable_prefixes
        self._settings = settings
        self._ask = commands.asker(scheduler, settings, variables)
        self._address = commands.address(variables, [scheduler])
        self._answers = SharedAnswers(cache, patience=settings.command_timeout + 10)
        self._preparing = threading.Lock()
        self._completed: dict[tuple[Resources, Settings], Settings] = {}
        self._possible: set[tuple[Resources, Settings]] = set()
        self._queues: Sequence[Queue] = ()
        self._last_queues: Sequence[Queue] = ()
        self._are_queues_unanswered = False
        self._queues_asked: float | None = None
        self._obstacles: dict[tuple[str, str], str | None] = {}
        """By job and the reason for its wait, what keeps it from ever starting."""

    def prepare(self, request: Request) -> Request:
        with self._preparing, self._faults_as(ConfigError, "check the request"):
            resources = self.scheduler.complete_resources(request.resources, dict(request.variables))
            preflight.check_options(self.scheduler, resources)
            # The scheduler times a warning by the allocation's limit, which in a pack is no statement's.
            is_warned = self.scheduler.wants_warning(resources.extra) or may_stop_early(request)
            pack = None if is_warned or resources.tasks > 1 else request.pack
            if may_stop_early(request) and has_option(resources.extra, self.scheduler.unseen_warning_options):
                raise ConfigError(
                    "the extra options ask for a signal that gridflow cannot see, so a program that stopped early "
                    "would pass for finished: remove that option, and use job_warn_before (in a rule, warn_before)"
                )
            if pack or request.warn_before:
                resources = self.scheduler.take_in_limits(resources)
                self._look_at_queues()
            settings = self._complete(resources, request.settings)
            if pack not in (None, 1) and settings.shares_allocations:
                settings = self._check_allocation(resources, settings, dict(request.variables))
            if settings.preflight and preflight.is_knowable(self.scheduler, resources):
                self._look_at_queues()
                seen = self.scheduler.as_queues_see(resources, settings, dict(request.variables))
                preflight.check(self.scheduler, seen, self._queues)
            if settings.preflight:
                self._check_that_it_can_start(resources, settings)
        is_same = (resources, settings, pack) == (request.resources, request.settings, request.pack)
        return request if is_same else replace(request, resources=resources, settings=settings, pack=pack)

    def submit(self, submission: Submission, request: Request, tasks: Sequence[Task], report: Report) -> Receipt:
        return self.submit_job(self.write(submission, request, tasks), request)

    def offer(self, submission: Submission, request: Request, tasks: Sequence[Task]) -> None:
        write_statements(submission, request, tasks, self.scheduler)

    def allocation_for(self, request: Request) -> AllocationSize:
        # The sizes of the nodes may have been forgotten since `prepare`, if the scheduler did not answer.
        return allocation_size(self.scheduler, request.resources, request.settings, self._last_queues)

    def write(self, submission: Submission, request: Request, tasks: Sequence[Task]) -> JobSpec:
        return JobSpec(
            name=submission.name,
            token=submission.token,
            resources=submission.resources,
            settings=request.settings,
            directory=request.directory,
            script=write_job(submission, request, tasks, self.scheduler),
            log_prefix=submission.scheduler_log_prefix,
            count=submission.elements,
        )

    def submit_job(self, spec: JobSpec, request: Request) -> Receipt:
        # Relative paths in extra options, and files such as .sge_request, are looked for from the directory.
        directory = request.directory if os.path.isdir(request.directory) else "/"
        ask = commands.asker(self.scheduler, request.settings, dict(request.variables), directory)
        # The fault may come after the job has been queued, so it is no refusal.
        with self._faults_as(Garbled, "submit"):
            job = self.scheduler.submit(ask, spec)
            if not (job and isinstance(job, str)):
                raise TypeError(f"submit returned {job!r}, which is no job id")
        return Receipt(job, self.executor)

    def element_id(self, submission: Submission, job: str, position: int) -> str:
        return job if submission.elements == 1 else self.scheduler.element_id(job, position)

    def poll(self, jobs: Mapping[str, Submission]) -> Listing:
        called = time.monotonic()
        ask = self._shared(self._settings.poll_interval * _SHARED_PART_OF_INTERVAL)
        with self._faults_as(Unanswered, "list jobs"):
            statuses = dict(self.scheduler.statuses(ask, list(jobs)))
            self._mark_stuck(statuses, jobs)
        statuses |= self._remove_ended(jobs, statuses)
        return Listing(statuses, age=max(0.0, called - ask.earliest))

    def _mark_stuck(self, statuses: dict[str, Status], jobs: Mapping[str, Submission]) -> None:
        waiting = {
            element: (job, status.detail)
            for job, submission in jobs.items()
            for element in (self.element_id(submission, job, position) for position in range(submission.elements))
            if (status := statuses.get(element)) and status.state is State.PENDING
        }
        self._obstacles = {key: known for key, known in self._obstacles.items() if key[0] in jobs}
        doubtful = {key for element, key in waiting.items() if not statuses[element].stuck}
        if new := dict(doubtful - self._obstacles.keys()):
            with contextlib.suppress(Unanswered):
                found = self.scheduler.obstacles(self._shared(self._settings.poll_interval), new)
                self._obstacles |= {(job, reason): found.get(job) for job, reason in new.items()}
        for element, (job, reason) in waiting.items():
            if (obstacle := self._obstacles.get((job, reason))) or statuses[element].stuck:
                detail = ": ".join(filter(None, (reason, obstacle)))
                is_stuck = not self.scheduler.may_yet_start(detail, jobs[job].resources)
                statuses[element] = replace(statuses[element], detail=detail, stuck=is_stuck)

    def cancel(self, ids: Sequence[str]) -> None:
        with self._faults_as(Unanswered, "cancel"):
            self.scheduler.cancel(self._ask, ids)

    def find(self, submission: Submission) -> str | None:
        with self._faults_as(Unanswered, "find a job"):
            return self.scheduler.find(self._ask, submission.token, submission.resources)

    def account(self, inquiries: Sequence[Inquiry]) -> Mapping[str, Status] | None:
        if not self.scheduler.accounting_command:
            return None
        try:
            with self._faults_as(Unanswered, "read accounting"):
                return dict(self.scheduler.account(self._ask, inquiries))
        except Unanswered as error:
            opening = f"{self.accounting_name} query failed"
            raise Unanswered(str(error) if str(error).startswith(opening) else f"{opening}: {error}") from None

    def explain(self, submission: Submission, element: int, status: Status) -> Status:
        path = submission.scheduler_log_prefix
        if submission.elements > 1:
            path = self.scheduler.log_path(path, element + self.scheduler.first_index)
        try:
            log = read_log(path, TAIL_BYTES)
        except OSError:
            return status
        status = self.scheduler.explain(status, log)
        # A wrapper that cannot start its statement has only this log to say why.
        complaints = re.findall(r"^gridflow: (.+)", log, re.MULTILINE)
        if complaints and status.state in (State.FAILED, State.LOST):
            return replace(status, detail="; ".join(filter(None, (status.detail, complaints[-1]))))
        return status

    def queues(self) -> Sequence[Queue]:
        return self._queues

    def limits_address_space(self, request: Request) -> bool:
        return request.settings.memory_ulimit or self.scheduler.limits_address_space(request.settings)

    @contextlib.contextmanager
    def _faults_as(self, kind: type[Exception], action: str) -> Iterator[None]:
        """A bug in a plug-in must spoil only the one question, and say whose it is."""
        try:
            yield
        except (BackendError, ConfigError, OSError):
            raise
        except Exception as error:
            logger.debug("the scheduler %r failed to %s", self.name, action, exc_info=True)
            code = type(self.scheduler).__module__
            raise kind(f"the scheduler {self.name!r} failed to {action}: {code} raised {error!r}") from error

    def _shared(self, max_age: float) -> commands.SharedAsk:
        return commands.SharedAsk(self._ask, self._answers, self._address, max_age)

    def _complete(self, resources: Resources, settings: Settings) -> Settings:
        if (resources, settings) not in self._completed:
            if len(self._completed) >= _PREPARED_KEPT:
                self._completed.clear()
            # What the site says is kept only briefly: a failure is shared too, and here it holds up the call.
            shared = self._shared(settings.poll_interval * _SHARED_PART_OF_INTERVAL)
            self._completed[resources, settings] = commands.through_outage(
                lambda ask: self.scheduler.complete_settings(ask, resources, settings), shared, self.scheduler, settings
            )
        return self._completed[resources, settings]

    def _size_through_outage(self, resources: Resources, settings: Settings) -> AllocationSize:
        """Only a whole node may be impossible to size without the queues."""
        deadline = time.monotonic() + settings.outage_wait
        while True:
            try:
                return allocation_size(self.scheduler, resources, settings, self._last_queues)
            except ConfigError:
                may_learn = settings.pack_threads == WHOLE_NODE and self._are_queues_unanswered
                if not may_learn or time.monotonic() >= deadline:
                    raise
            warn_once(__name__, f"waiting for {self.scheduler.title} to say how large its nodes are")
            time.sleep(settings.poll_interval)
            self._look_at_queues(settings.poll_interval * _SHARED_PART_OF_INTERVAL)

    def _check_allocation(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Settings:
        asked = self._size_through_outage(resources, settings).asked
        settings = self._complete(asked, settings)
        if settings.preflight and preflight.is_knowable(self.scheduler, asked):
            try:
                preflight.check(self.scheduler, self.scheduler.as_queues_see(asked, settings, variables), self._queues)
            except ImpossibleRequest as error:
                raise ImpossibleRequest(f"with cluster_pack_threads and cluster_pack_memory as set, {error}") from None
        return settings

    def _check_that_it_can_start(self, resources: Resources, settings: Settings) -> None:
        if (resources, settings) in self._possible:
            return
        try:
            reason = self.scheduler.why_never(self._shared(self._settings.poll_interval), resources, settings)
        except Unanswered as error:
            reason = None
            logger.info("a request is submitted without a check against the nodes: %s", error)
        if reason:
            raise ImpossibleRequest(
                f"{self.scheduler.title} job submission failed: the job can never start: {reason}. "
                "(cluster_preflight: false turns this check off.)"
            )
        if len(self._possible) >= _PREPARED_KEPT:
            self._possible.clear()
        self._possible.add((resources, settings))

    def _remove_ended(self, jobs: Mapping[str, Submission], statuses: Mapping[str, Status]) -> dict[str, Status]:
        """Such a job could be released and run beside its own retry, so it has not ended until it is cancelled."""
        ended = {
            element: status
            for element, status in statuses.items()
            if status.stuck and status.state.is_final and (element in jobs or self.scheduler.whole_job(element) in jobs)
        }
        try:
            if ended:
                self.cancel(list(ended))
        except Unanswered as error:
            return dict.fromkeys(ended, Status(State.PENDING, f"it has ended, but is not yet removed: {error}"))
        return {element: replace(status, stuck=False) for element, status in ended.items()}

    def _look_at_queues(self, max_age: float = _SITE_FACTS_SECONDS) -> None:
        if self._queues_asked is not None and time.monotonic() - self._queues_asked < max_age:
            return
        try:
            self._queues = self._last_queues = self.scheduler.queues(self._shared(max_age))
            self._are_queues_unanswered = False
        except Unanswered as error:
            self._queues, self._are_queues_unanswered = (), True
            logger.info("requests are submitted without a check against the queues: %s", error)
        self._queues_asked = time.monotonic()
