"""Every new attempt passes through here: to adopt a dead driver's job, or to wait until nothing is in its way."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from gridflow.backends.base import Backend
from gridflow.engine.adopt.identity import Keys, script_of
from gridflow.engine.adopt.orphans import Orphans, Plan
from gridflow.engine.adopt.writers import Obstacle, Writers
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.loop import Alarm, Callback, Trouble
from gridflow.errors import ConfigError
from gridflow.job import Job
from gridflow.model import Request, State, Task, shown
from gridflow.model.lifecycle import Cancel, Phase, TakeBack
from gridflow.model.verdict import Ending
from gridflow.store.driver import taken_refs
from gridflow.store.files import is_first_to_create, remove_file, replace_file
from gridflow.store.journal import AttemptRecord
from gridflow.store.liveness import OtherDrivers
from gridflow.store.records import progress
from gridflow.store.submission import Submission
from gridflow.store.unfinished import stopping_path

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

_LOOK_AT_MOST_EVERY, _ASK_AGAIN = 1.0, 0.25
# Long enough for a pipeline's other workers to adopt theirs.
_REPORT_AFTER = 10.0
_IDS_NAMED = 20


@dataclass(slots=True)
class Findings:
    adopted: list[tuple[LiveAttempt, AttemptRecord]] = field(default_factory=list)
    stale: list[tuple[AttemptRecord, Backend, str]] = field(default_factory=list)
    fresh: list[tuple[LiveAttempt, Obstacle | None]] = field(default_factory=list)
    seconds: float = 0.0


class Adopter:
    """One piece of its work is in the background at a time, and only that touches what is known of other drivers."""

    def __init__(self, engine: Engine, backend_for: Callable[[Submission], Backend]) -> None:
        self._engine, self._loop, self._driver, self._backend_for = engine, engine.loop, engine.driver, backend_for
        self._others = OtherDrivers(self._driver.folder, self._driver.name)
        self._orphans = Orphans(self._driver, self._others)
        self._writers = Writers(self._driver, self._others, backend_for)
        self._keys = Keys()
        self._first_release_keys: dict[str, str] = {}
        self._scripts: set[str] = set()
        self._looked = float("-inf")
        self._is_report_due = self._is_busy = self._says_stopping = False
        self._reporter = Alarm(self._loop, self._report)
        self._arrivals: list[LiveAttempt] = []
        self._chores: list[tuple[Callable[[], Findings], Callable[[Findings | Trouble], object]]] = []
        self._stopping: set[Job] = set()
        self._after_stops: list[Callback] = []
        self._failing_since: float | None = None
        self._said: set[str] = set()

    def admit(self, attempts: list[LiveAttempt]) -> None:
        self._arrivals += attempts
        self._go_on()

    def cancel(
        self, is_chosen: Callable[[AttemptRecord], bool], cause: str, then: Callable[[list[str] | Trouble], object]
    ) -> None:
        """Stop the chosen orphans that have not ended, and tell `then` their ids once they are gone."""

        def choose() -> Plan:
            chosen = (
                ref for ref, one in self._orphans.records.items() if is_chosen(one) and not progress(one)[0].is_final
            )
            return Plan({}, dict.fromkeys(chosen, cause))

        def find() -> Findings:
            self._look(at_once=True)
            return self._take_over(self._judged(choose))

        def stop(found: Findings | Trouble) -> None:
            ids = found if isinstance(found, Exception) else [one.job_id or one.label for one, *_ in found.stale]
            self._after_stops.append(partial(then, ids))

        self._chores.append((find, stop))
        self._go_on()

    def resume(self, adopted: list[tuple[LiveAttempt, AttemptRecord]]) -> None:
        """For records that the driver has taken over already."""
        self._inherit(Findings(adopted))

    def rest(self) -> None:
        self._looked = float("-inf")
        self._report()

    def note_ended(self, job: Job) -> None:
        if job in self._stopping:
            self._stopping.discard(job)
            self._loop.post(self._go_on)

    def _go_on(self) -> None:
        if self._says_stopping and not (self._is_busy or self._stopping):
            self._says_stopping = False
            self._chores.insert(0, (self._say_stopped, lambda _: None))
        while self._after_stops and not self._stopping:
            self._after_stops.pop(0)()
        if self._is_busy or self._stopping or not (self._chores or self._arrivals):
            return
        if not self._chores:
            arrivals, self._arrivals = self._arrivals, []
            self._chores.append((partial(self._sort_out, arrivals), partial(self._send_on, arrivals)))
        self._is_busy, (work, then) = True, self._chores.pop(0)
        self._loop.in_background(work, partial(self._on_findings, then))

    def _on_findings(self, then: Callable[[Findings | Trouble], object], found: Findings | Trouble) -> None:
        if isinstance(found, Findings) and (found.adopted or found.stale):
            self._inherit(found)
        then(found)
        if self._is_report_due:
            self._reporter.set(_REPORT_AFTER)
        self._is_busy = False
        self._go_on()

    def _send_on(self, arrivals: list[LiveAttempt], found: Findings | Trouble) -> None:
        if isinstance(found, Exception):
            began = self._failing_since = self._failing_since or self._loop.now()
            will_pass = self._loop.now() - began < self._driver.folder.settings.latency_wait
            obstacle = Obstacle(
                f"cannot tell what earlier runs have left in {self._driver.folder.path}: {found}", will_pass
            )
            found = Findings(fresh=[(attempt, obstacle) for attempt in arrivals])
        else:
            self._failing_since = None
        if found.stale:
            self._arrivals[:0] = [attempt for attempt, _ in found.fresh]
            return
        held = []
        for attempt, in_the_way in found.fresh:
            if in_the_way is None:
                self._engine.submitter(attempt.backend).add(attempt)
            elif not in_the_way.will_pass:
                self._engine.tell(attempt, TakeBack(Ending(State.FAILED, in_the_way.message), is_certain=True))
            else:
                held.append(attempt)
                if in_the_way.message not in self._said and len(self._said) < _IDS_NAMED:
                    self._said.add(in_the_way.message)
                    logger.warning("%s", in_the_way.message)
        if held:
            self._loop.later(_ASK_AGAIN + 10 * found.seconds, partial(self.admit, held))

    def _inherit(self, found: Findings) -> None:
        """A stale orphan gets an attempt that is already cancelled, and so is watched until it has gone."""
        engine, heirs = self._engine, [(a, record) for a, record in found.adopted if a.state.phase is Phase.WAITING]
        cancelled = [
            (record, a.backend, "it was cancelled") for a, record in found.adopted if a.state.phase is not Phase.WAITING
        ]
        reasons = {}
        for record, backend, reason in (*found.stale, *cancelled):
            stored, job = record.submission, Job()
            request = Request(
                stored.directory, (), stored.task_resources, self._driver.folder.settings, kind=stored.kind
            )
            task = Task(record.statement, record.statement, request, record.label)
            engine.attempts[job] = LiveAttempt(task, job, backend, record.queued, request.resources)
            heirs.append((engine.attempts[job], record))
            reasons[job] = Cancel(reason)
            job.cancel()
        self._stopping.update(reasons)
        for attempt, record in heirs:
            stored = record.submission
            if not (submission := engine.submissions.get(stored.token)):
                submission = LiveSubmission(stored, attempt.task.request, attempt.backend, is_adopted=True)
                engine.submissions[stored.token] = submission
                if stored.packed:
                    engine.groups.adopt(submission)
            record.submission, attempt.earlier, attempt.retries_used = (
                submission.stored,
                record.earlier,
                record.retries_used,
            )
            attempt.resources = stored.task_resources if record.earlier else attempt.resources
            attempt.job._id, attempt.job._log = record.job_id, stored.log(record.position)
            engine.attach(attempt, submission, record)
            if attempt.job in reasons:
                engine.tell(attempt, reasons[attempt.job])
        for submission in dict.fromkeys(attempt.submission for attempt, _ in heirs if attempt.submission.attempts):
            if submission.stored.job is None:
                engine.submitter(submission.backend).doubts.look_for(submission)
            else:
                engine.accept(submission, submission.stored.job)

    def _report(self) -> None:
        if self._is_report_due:
            self._is_report_due = False
            self._chores.append((self._report_unmatched, lambda _: None))
            self._go_on()

    # What follows runs in the background.

    def _sort_out(self, arrivals: list[LiveAttempt]) -> Findings:
        # An attempt that comes back has waited for something to change.
        has_news = self._look(at_once=any(attempt.key for attempt in arrivals))
        self._is_report_due |= has_news and bool(self._orphans.records)
        for attempt in arrivals:
            if not attempt.key:
                attempt.key = self._keys.next(attempt.task, attempt.backend.job_variables)
                if self._orphans.has_first_release:
                    self._first_release_keys[attempt.key] = self._keys.as_first_released(attempt.key)
        wanted = [attempt for attempt in arrivals if attempt.is_wanted]
        for request in {id(attempt.task.request): attempt.task.request for attempt in wanted}.values():
            self._scripts.add(script_of(request))
            if request.pack == "auto":
                self._engine.history.summary(request.history_name)
        plan = self._judged(partial(self._orphans.plan, wanted, self._first_release_keys))
        found = self._take_over(plan)
        if found.adopted:
            logger.warning("adopted from an earlier run whose driver died: %s", _named(r for _, r in found.adopted))
        for reason in list(dict.fromkeys(reason for *_, reason in found.stale))[:_IDS_NAMED]:
            records = (record for record, _, its_reason in found.stale if its_reason == reason)
            logger.warning("not adopting, and cancelling, an earlier run's %s: %s", _named(records), reason)
        adopted, began = {attempt for attempt, _ in found.adopted}, time.thread_time()
        fresh = [attempt for attempt in wanted if attempt not in adopted]
        obstacles: list[Obstacle | None] = [None] * len(fresh)
        try:
            obstacles = obstacles if found.stale else self._writers.obstacles([attempt.task for attempt in fresh])
        except (OSError, ConfigError) as error:
            if not found.adopted:
                raise
            obstacles = [Obstacle(str(error), will_pass=True)] * len(fresh)
        return replace(found, fresh=list(zip(fresh, obstacles, strict=True)), seconds=time.thread_time() - began)

    def _look(self, at_once: bool) -> bool:
        if not at_once and self._loop.now() - self._looked < _LOOK_AT_MOST_EVERY:
            return False
        self._looked = float("-inf")
        self._others.look()
        has_news = self._orphans.load()
        self._writers.marks.look(self._others.dead)
        self._looked = self._loop.now()
        return has_news

    def _judged(self, make_plan: Callable[[], Plan]) -> Plan:
        """A driver on another host is waited for only if its being dead would make a difference."""
        while True:
            plan = make_plan()
            if not (suspects := self._others.suspects & {self._orphans.owners[r] for r in (*plan.heirs, *plan.stale)}):
                return plan
            self._others.judge(suspects)
            self._orphans.load()

    def _take_over(self, plan: Plan) -> Findings:
        groups: dict[tuple[str, str], list[AttemptRecord]] = {}
        for ref in (*plan.heirs, *plan.stale):
            record = self._orphans.records[ref]
            groups.setdefault((self._orphans.owners[ref], record.submission.token), []).append(record)
        found = Findings()
        if plan.stale:
            self._says_stopping = True
            replace_file(stopping_path(self._driver.folder, self._driver.name), "")
        for (owner, _), records in groups.items():
            stored = replace(records[0].submission)
            try:
                backend = self._backend_for(stored) if any(record.ref in plan.stale for record in records) else None
            except ConfigError as error:
                logger.warning("cannot cancel an earlier run's jobs on %s: %s", stored.backend, error)
                continue
            for record in self._driver.adopt(owner, [replace(record, submission=stored) for record in records]):
                if record.ref in plan.heirs:
                    found.adopted.append((plan.heirs[record.ref], record))
                elif backend:
                    self._writers.expect_as_prepared(record)
                    found.stale.append((record, backend, plan.stale[record.ref]))
        for ref in (*plan.heirs, *plan.stale):
            del self._orphans.records[ref]
        if len(found.adopted) + len(found.stale) < len(plan.heirs) + len(plan.stale):
            # Whoever was first may be stopping it.
            self._writers.marks.look(self._others.dead)
        return found

    def _say_stopped(self) -> Findings:
        remove_file(stopping_path(self._driver.folder, self._driver.name))
        return Findings()

    def _report_unmatched(self) -> Findings:
        orphans, folder, family = self._orphans, self._driver.folder, self._driver.family
        ours = [ref for ref in orphans.records if any(orphans.is_of(ref, script) for script in self._scripts)]
        homes = {owner: folder.home(owner) for owner in {orphans.owners[ref] for ref in ours} & self._others.dead}
        taken = {o: taken_refs(home) for o, home in homes.items() if is_first_to_create(f"{home}/reported.{family}")}
        left = (orphans.records[ref] for ref in ours if ref not in taken.get(orphans.owners[ref], [ref]))
        if unended := [record for record in left if not progress(record)[0].is_final]:
            logger.warning(
                "an earlier run's driver died, and nothing in this run has matched its %s so far; "
                "to stop what is left of it, run `gridflow cancel` in %s",
                _named(unended),
                unended[0].submission.directory,
            )
        return Findings()


def _named(records: Iterable[AttemptRecord]) -> str:
    """Single jobs by id; the statements of a large array or of a pack by the id of the whole."""
    listed = list(records)
    is_few = len(listed) <= _IDS_NAMED
    ids = list(dict.fromkeys((is_few and r.job_id) or shown(r.submission.job or "(id not yet known)") for r in listed))
    more = f" and {len(ids) - _IDS_NAMED} more" if len(ids) > _IDS_NAMED else ""
    count = "" if is_few else f" ({len(listed)} statements)"
    return f"job{'s' * (len(ids) > 1)} {', '.join(ids[:_IDS_NAMED])}{more}{count}"
