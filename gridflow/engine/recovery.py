"""Every new ticket passes through here, to adopt a dead driver's job or to wait until a stale one has been stopped."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from gridflow.backends.base import Backend
from gridflow.engine.identity import Occurrences, changed_input
from gridflow.engine.loop import Action, Alarm, Trouble
from gridflow.engine.orphans import Orphan, Orphans
from gridflow.engine.parts import Board, Ending, Flight, Ticket
from gridflow.engine.verdict import expected_outputs, missing
from gridflow.errors import ConfigError
from gridflow.job import Job
from gridflow.model import Request, State, Task, shown
from gridflow.store.driver import taken_refs
from gridflow.store.files import is_first_to_create
from gridflow.store.journal import AttemptRecord
from gridflow.store.liveness import dead_among
from gridflow.store.records import progress
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

_LOOK_AT_MOST_EVERY = 1.0
# Long enough for a pipeline's other workers to adopt theirs.
_REPORT_AFTER = 10.0
_IDS_NAMED = 20


class Heir(Protocol):
    def queue(self, ticket: Ticket) -> None: ...

    def inherit(self, pairs: list[tuple[Ticket, AttemptRecord]]) -> None: ...


class Recovery:
    def __init__(self, board: Board, heir: Heir, backend_for: Callable[[Submission], Backend]) -> None:
        self._board = board
        self._folder = board.driver.folder
        self._heir = heir
        self._backend_for = backend_for
        self._occurrences = Occurrences()
        self._orphans = Orphans(self._folder)
        self._arrivals: list[Ticket] = []
        self._after_look: list[Action] = []
        self._after_stops: list[Action] = []
        self._stopping: set[Job] = set()
        self._is_looking = False
        self._looked = float("-inf")
        self._matcher = Alarm(board.loop, self._advance)
        self._reporter = Alarm(board.loop, self.report_unmatched)
        self._is_report_due = False

    def admit(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            ticket.key = self._occurrences.key(ticket.task)
        self._arrivals += tickets
        self._matcher.set()

    def cancel(self, is_chosen: Callable[[AttemptRecord], bool], then: Callable[[list[str]], object]) -> None:
        """Stop the chosen orphans that have not ended, and tell `then` their ids once they are gone."""

        def stop_them() -> None:
            chosen = [o for o in self._orphans if is_chosen(o.entry) and not progress(o.entry)[0].is_final]
            ids = [entry.job_id or entry.label for entry in self._stop(dict.fromkeys(chosen, "it was cancelled"))]
            self._after_stops.append(partial(then, ids))

        self.forget_last_look()
        self._after_look.append(stop_them)
        self._matcher.set()

    @property
    def is_busy(self) -> bool:
        return bool(self._after_look or self._after_stops)

    def forget_last_look(self) -> None:
        self._looked = float("-inf")

    def note_finished(self, job: Job) -> None:
        if job in self._stopping:
            self._stopping.discard(job)
            self._matcher.set()

    def _advance(self) -> None:
        if self._is_looking or self._start_looking():
            return
        while self._after_look:
            self._after_look.pop(0)()
        if not self._stopping:
            self._run_after_stops()
            arrivals, self._arrivals = [ticket for ticket in self._arrivals if ticket.is_wanted], []
            fresh = self._match(arrivals) if self._orphans else arrivals
            self._after_stops.append(partial(self._queue, fresh))
        if not self._stopping:
            self._run_after_stops()

    def _queue(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            self._heir.queue(ticket)

    def _run_after_stops(self) -> None:
        while self._after_stops:
            self._after_stops.pop(0)()

    def _start_looking(self) -> bool:
        now = self._board.loop.now()
        if not (self._arrivals or self._after_look) or now - self._looked < _LOOK_AT_MOST_EVERY:
            return False
        self._looked = now
        others = self._board.driver.others()
        if set(others) <= self._orphans.dead:
            return False
        self._is_looking = True
        self._board.loop.in_background(partial(self._look, others, self._orphans), self._on_look)
        return True

    def _look(self, others: list[str], known: Orphans) -> Orphans:
        dead = dead_among(self._folder, others)
        return known if set(dead) <= known.dead else Orphans(self._folder, dead)

    def _on_look(self, found: Orphans | Trouble) -> None:
        self._is_looking, self._looked = False, self._board.loop.now()
        if not isinstance(found, Orphans):
            logger.warning("cannot tell whether earlier runs left jobs here, so none is adopted: %s", found)
        elif found is not self._orphans:
            self._orphans, self._is_report_due = found, not self._after_look
            self._reporter.set(_REPORT_AFTER)
        self._advance()

    def _match(self, tickets: list[Ticket]) -> list[Ticket]:
        """Adopt what can be; returns the tickets that have to be submitted."""
        heirs: dict[Orphan, Ticket] = {}
        stale: dict[Orphan, str] = {}
        for ticket in tickets:
            if orphan := self._orphans.matching(ticket.key):
                self._orphans.take(orphan)
                if reason := _why_not(orphan.entry, ticket):
                    stale[orphan] = reason
                else:
                    heirs[orphan] = ticket
        won = self._take_over(heirs)
        if won:
            logger.warning("adopted from an earlier run whose driver died: %s", _named(o.entry for o in won))
        adopted = {heirs[orphan] for orphan in won}
        fresh = [ticket for ticket in tickets if ticket not in adopted]
        stale = self._orphans.made_stale_by(fresh) | stale
        for reason in dict.fromkeys(stale.values()):
            entries = (orphan.entry for orphan, its_reason in stale.items() if its_reason is reason)
            logger.warning("not adopting, and cancelling, an earlier run's %s: %s", _named(entries), reason)
            if len(stale) > _IDS_NAMED**2:
                break
        self._stop(stale)
        self._heir.inherit([(heirs[orphan], orphan.entry) for orphan in won])
        return fresh

    def _take_over(self, orphans: Iterable[Orphan]) -> list[Orphan]:
        groups: dict[tuple[str, str], list[Orphan]] = {}
        for orphan in orphans:
            self._orphans.take(orphan)
            groups.setdefault((orphan.owner, orphan.entry.submission.token), []).append(orphan)
        won = []
        for (owner, _), group in groups.items():
            refs = {entry.ref for entry in self._board.driver.adopt(owner, [orphan.entry for orphan in group])}
            won += [orphan for orphan in group if orphan.entry.ref in refs]
        return won

    def _stop(self, reasons: dict[Orphan, str]) -> list[AttemptRecord]:
        """Each is adopted by a ticket that is already cancelled, and so is watched until it has gone."""
        backends: dict[str, Backend] = {}
        for sent in {orphan.entry.submission.backend: orphan.entry.submission for orphan in reasons}.values():
            try:
                backends[sent.backend] = self._backend_for(sent)
            except ConfigError as error:
                logger.warning("cannot cancel an earlier run's jobs on %s: %s", sent.backend, error)
        pairs = []
        for orphan in self._take_over(o for o in reasons if o.entry.submission.backend in backends):
            entry, job = orphan.entry, Job()
            request = Request(
                entry.submission.directory,
                (),
                entry.submission.task_resources,
                self._folder.settings,
                kind=entry.submission.kind,
            )
            task = Task(entry.statement, entry.statement, request, entry.label)
            ticket = Ticket(task, job, backends[entry.submission.backend], entry.queued, request.resources, entry.key)
            ticket.cancel_cause = reasons[orphan]
            job.cancel()
            self._stopping.add(job)
            self._board.tickets[job] = ticket
            pairs.append((ticket, entry))
        self._heir.inherit(pairs)
        return [entry for _, entry in pairs]

    def report_unmatched(self) -> None:
        if not self._is_report_due:
            return
        self._is_report_due, family = False, self._board.driver.family
        homes = {owner: self._folder.home(owner) for owner in {orphan.owner for orphan in self._orphans}}
        taken = {o: taken_refs(home) for o, home in homes.items() if is_first_to_create(f"{home}/reported.{family}")}
        entries = (o.entry for o in self._orphans if o.owner in taken and o.entry.ref not in taken[o.owner])
        if unended := [entry for entry in entries if not progress(entry)[0].is_final]:
            logger.warning(
                "an earlier run's driver died, and nothing in this run has matched its %s so far; "
                "to stop what is left of it, run `gridflow cancel` in %s",
                _named(unended),
                unended[0].submission.directory,
            )


def why_run_again(flight: Flight, ending: Ending) -> str | None:
    """Why an adopted job's ending is not the answer to the call that adopted it."""
    task, entry = flight.ticket.task, flight.entry
    if entry.taken_from is None:
        return None
    first_asked = entry.earlier[0].resources if entry.earlier else entry.submission.task_resources
    if ending.state not in (State.COMPLETED, State.CANCELLED) and first_asked != task.request.resources:
        return f"it ended as {ending.state}, and the request has changed since"
    if not flight.may_have_ended_unwatched:
        return None
    if ending.state in (State.CANCELLED, State.LOST) or not ending.may_retry or entry.job_id is None:
        return f"it ended as {ending.state} while no driver was watching"
    if time.time() - (ending.usage.end_time or entry.submission.time) > task.request.settings.reattach_expiry:
        return "its result has expired"
    if ending.usage.exit_status == 0 and (gone := missing(task, expected_outputs(task))):
        return f"its output {gone[0]} is missing"
    return None


def _why_not(entry: AttemptRecord, ticket: Ticket) -> str | None:
    if not ticket.task.request.reattach:
        return "job_reattach is off"
    if entry.submission.backend != ticket.backend.name:
        return "this run uses another scheduler"
    changed = changed_input(entry.submission.directory, entry.inputs)
    return changed and f"{changed} has changed since it was submitted"


def _named(entries: Iterable[AttemptRecord]) -> str:
    """Single jobs by id; the statements of a large array or of a pack by the id of the whole."""
    listed = list(entries)
    is_few = len(listed) <= _IDS_NAMED
    ids = list(dict.fromkeys((is_few and e.job_id) or shown(e.submission.job or "(id not yet known)") for e in listed))
    more = f" and {len(ids) - _IDS_NAMED} more" if len(ids) > _IDS_NAMED else ""
    return f"job{'s' * (len(ids) > 1)} {', '.join(ids[:_IDS_NAMED])}{more}" + (
        "" if is_few else f" ({len(listed)} statements)"
    )
