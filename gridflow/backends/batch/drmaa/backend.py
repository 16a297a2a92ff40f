"""Submits, watches and cancels through a DRMAA session, and hands to the command line what the session cannot do."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from gridflow.backends.base import AllocationSize, Backend, Listing, Receipt, Report
from gridflow.backends.batch import commands
from gridflow.backends.batch.command_line import CliBackend
from gridflow.backends.batch.drmaa.endings import STATES_PER_POLL, EndingCollector
from gridflow.backends.batch.drmaa.session import ChildLost, LibraryError
from gridflow.errors import BackendError, Busy, ConfigError, Refused, Unanswered
from gridflow.model import Request, State, Status, Task
from gridflow.model.settings import Settings
from gridflow.schedulers.base import Inquiry, JobSpec, Queue, Reply, flatten
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

# After these the job is certainly not in the queue.
_REFUSALS = ("DeniedByDrm", "Authorization", "Invalid", "Conflicting", "Unsupported")


class _Inexpressible(Exception):
    pass


class DrmaaBackend(Backend):
    executor = "GridExecutor"

    def __init__(self, watch: EndingCollector, cli: CliBackend, settings: Settings, has_commands: bool) -> None:
        self.name = cli.name
        self.accounting_name = cli.accounting_name
        self.max_elements = cli.max_elements
        self.job_variables = cli.job_variables
        self._watch = watch
        self._session = watch.session
        self._scheduler = cli.scheduler
        self._cli = cli
        self._has_commands = has_commands
        self._may_use_commands = has_commands and settings.drmaa != "require"
        self._timeout = settings.command_timeout
        self._went_unanswered = False

    def prepare(self, request: Request) -> Request:
        request = self._cli.prepare(request)
        if not self._may_use_commands:
            path = os.path.join(request.directory, request.settings.state_dir, "job")
            spec = JobSpec("job", "token", request.resources, request.settings, request.directory, path, path)
            try:
                self._template(spec, request)
            except _Inexpressible as reason:
                raise ConfigError(self._no_other_way(reason)) from None
        return request

    def submit(self, submission: Submission, request: Request, tasks: Sequence[Task], report: Report) -> Receipt:
        spec = self._cli.write(submission, request, tasks)
        # Unreaped endings pile up in the library when jobs end too soon for a poll. This also finds a lost child.
        self._reap()
        if self._session.failure and self._has_commands:
            return self._cli.submit_job(spec, request)
        try:
            return Receipt(self._submit(spec, request), self.executor)
        except _Inexpressible as reason:
            if not self._may_use_commands:
                raise Refused(self._no_other_way(reason)) from None
            logger.info("%s goes through %s, since %s", spec.name, self._scheduler.submit_command, reason)
            return self._cli.submit_job(spec, request)

    def offer(self, submission: Submission, request: Request, tasks: Sequence[Task]) -> None:
        self._cli.offer(submission, request, tasks)

    def allocation_for(self, request: Request) -> AllocationSize:
        return self._cli.allocation_for(request)

    def element_id(self, submission: Submission, job: str, position: int) -> str:
        return self._cli.element_id(submission, job, position)

    def poll(self, jobs: Mapping[str, Submission]) -> Listing:
        self._reap()
        elements = [element for job, submission in jobs.items() for element in self._elements(submission, job)]
        if self._has_commands:
            listing = self._cli.poll(jobs)
        else:
            try:
                self._session.open(self._timeout)
                listing = Listing(self._watch.listing(elements, self._timeout))
            except LibraryError as error:
                raise Unanswered(f"the DRMAA status query failed: {error}") from None
        known = self._watch.endings()
        endings = {
            element: known[element] for element in elements if element in known and not _is_vague(known[element])
        }
        return Listing({**endings, **listing.statuses}, listing.age)

    def cancel(self, ids: Sequence[str]) -> None:
        # The library cancels one id at a time, and a command hundreds.
        if self._has_commands and (len(ids) > STATES_PER_POLL or not self._session.is_open):
            self._cli.cancel(ids)
            return
        try:
            self._session.open(self._timeout)
            for start in range(0, len(ids), STATES_PER_POLL):
                chunk = [self._scheduler.drmaa_id(job) for job in ids[start : start + STATES_PER_POLL]]
                self._session.call("terminate", self._timeout, ids=chunk)
        except (LibraryError, ChildLost) as error:
            if not self._has_commands:
                raise Unanswered(f"cancelling through DRMAA failed: {error}") from None
            self._cli.cancel(ids)

    def find(self, submission: Submission) -> str | None:
        # DRMAA cannot list jobs. The engine withdraws a submission that is not found, so nothing of it runs twice.
        return self._cli.find(submission) if self._has_commands else None

    def account(self, inquiries: Sequence[Inquiry]) -> Mapping[str, Status]:
        self._reap()
        known = self._watch.endings()
        wanted = {inquiry: inquiry.elements or (inquiry.job,) for inquiry in inquiries}
        found = {element: known[element] for elements in wanted.values() for element in elements if element in known}
        unexplained = [
            inquiry
            for inquiry, elements in wanted.items()
            if any(element not in found or _is_vague(found[element]) for element in elements)
        ]
        if unexplained and self._has_commands:
            try:
                found.update(self._cli.account(unexplained) or {})
            except Unanswered:
                if not found:
                    raise
        return found

    def explain(self, submission: Submission, element: int, status: Status) -> Status:
        return self._cli.explain(submission, element, status)

    def release(self, submission: Submission, job: str) -> None:
        self._watch.forget(self._elements(submission, job))

    def queues(self) -> Sequence[Queue]:
        return self._cli.queues()

    def limits_address_space(self, request: Request) -> bool:
        return self._cli.limits_address_space(request)

    def _elements(self, submission: Submission, job: str) -> list[str]:
        return [self.element_id(submission, job, position) for position in range(submission.elements)]

    def _reap(self) -> None:
        with contextlib.suppress(LibraryError, ChildLost):
            self._watch.reap(self._timeout)

    def _template(self, spec: JobSpec, request: Request) -> dict[str, Any]:
        scheduler = self._scheduler
        ignored = scheduler.drmaa_ignored_variables
        if ignored and self._has_commands:
            for name in filter(ignored.fullmatch, commands.client_environment(scheduler, dict(request.variables))):
                raise _Inexpressible(f"the DRMAA library would ignore the variable {name}")
        if (native := scheduler.native_options(spec)) is None:
            options = " ".join(flatten(scheduler.options(spec.name, spec.resources, spec.settings)))
            raise _Inexpressible(f"the DRMAA library cannot express the request ({options})")
        if (template := scheduler.drmaa_template(spec)) is None:
            raise _Inexpressible(f"the DRMAA library cannot start this job's script ({spec.script})")
        return {
            "name": scheduler.job_name(spec.name),
            "command": template.command,
            "directory": template.directory,
            "log": template.log,
            "native": " ".join(flatten(native)),
            "cwd": spec.directory,
        }

    def _submit(self, spec: JobSpec, request: Request) -> str:
        template = self._template(spec, request)
        # Libraries report some lasting faults just as they report an outage.
        if self._went_unanswered:
            self._went_unanswered = False
            raise _Inexpressible("the DRMAA library gave no answer to the last try")
        try:
            self._session.open(self._timeout)
        except (LibraryError, ChildLost) as error:
            reason = f"the DRMAA session could not be opened: {error}"
            raise (_Inexpressible if self._may_use_commands else Unanswered)(reason) from None
        try:
            return self._watch.submit(self._timeout, spec.resources, spec.count, **template)
        except LibraryError as error:
            failure = self._submission_error(error)
            self._went_unanswered = self._may_use_commands and isinstance(failure, Unanswered)
            # The command may know a spelling that the library does not, and it gives fuller reasons.
            if self._may_use_commands and isinstance(failure, Refused):
                raise _Inexpressible(f"the DRMAA library refused it: {error}") from None
            raise failure from None

    def _submission_error(self, error: LibraryError) -> BackendError:
        failure = self._scheduler.submission_error(Reply(1, stderr=str(error)))
        if not isinstance(failure, Refused) or error.kind.startswith(_REFUSALS):
            return failure
        return Busy(str(failure)) if error.kind == "TryLaterException" else Unanswered(str(failure))

    def _no_other_way(self, reason: _Inexpressible) -> str:
        command = self._scheduler.submit_command
        if self._has_commands:
            return f'{reason}, and cluster_drmaa is "require": set it to "auto" to have {command} submit such jobs'
        return f"{reason}, and {command}, which could submit it, is not on PATH"


def _is_vague(ending: Status) -> bool:
    """A job that was killed, or that could not start: accounting may know why."""
    has_run = ending.usage.exit_status is not None
    return ending.state is (State.CANCELLED if has_run else State.FAILED)
