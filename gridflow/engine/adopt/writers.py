"""Keeps a statement away from files that another run's job is writing, or has left half-written. All of this blocks."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from gridflow import inputs, process
from gridflow.backends.base import Backend, Listing
from gridflow.engine.adopt.checkpoints import Checkpoints
from gridflow.errors import BackendError
from gridflow.model import State, Task
from gridflow.model.claim import Claim
from gridflow.store.driver import Driver
from gridflow.store.files import file_status, remove_file
from gridflow.store.journal import AttemptRecord
from gridflow.store.liveness import OtherDrivers, is_alive
from gridflow.store.reading import replay
from gridflow.store.submission import Submission
from gridflow.store.unfinished import Mark, Marks, exit_time, seal, stamp_of, stopping_path


class Obstacle(NamedTuple):
    message: str
    will_pass: bool


class Writers:
    def __init__(self, driver: Driver, others: OtherDrivers, backend_for: Callable[[Submission], Backend]) -> None:
        self._folder, self._others, self._backend_for = driver.folder, others, backend_for
        self.marks = Marks(driver.folder, driver.family)
        self._program_start, self._name, self._family = driver.program_start, driver.name, driver.family
        self._checkpoints = Checkpoints(driver.folder)
        self._prepared_sizes: dict[str, int] = {}
        self._first_seen: dict[str, float] = {}
        self._listings: dict[str, tuple[float, Listing]] = {}

    def expect_as_prepared(self, stale: AttemptRecord) -> None:
        """An orphan that ran while this program prepared its file anew may have added to it before it was stopped."""
        if stale.submission.script is not None and (prepared := stale.inputs.get("prepared")):
            sizes = stale.inputs.get("appended", {})
            if (exit_time(stale) or math.inf) >= self._program_start():
                self._prepared_sizes.update((path, sizes[path]) for path in prepared if path in sizes)

    def obstacles(self, tasks: list[Task]) -> list[Obstacle | None]:
        if self._is_another_worker_stopping():
            return [Obstacle("waiting for another worker to stop an earlier run's jobs", True)] * len(tasks)
        return [one or self._added_to(task) for task, one in zip(tasks, self._unfinished(tasks), strict=True)]

    def _is_another_worker_stopping(self) -> bool:
        """A program starts nothing while it stops an orphan, whichever of its processes does that."""
        workers = [name for name in self.marks.stopping - {self._name} if name.partition("-")[0] == self._family]
        for worker in workers:
            if not is_alive(self._folder, worker):
                # The next look finds the orphans that it had taken.
                remove_file(stopping_path(self._folder, worker))
        return bool(workers)

    def _added_to(self, task: Task) -> Obstacle | None:
        for path in self._prepared_sizes.keys() & inputs.appended(task) if self._prepared_sizes else ():
            if stamp_of(path)[:1] not in ([], [self._prepared_sizes[path]]):
                return Obstacle(f"{path} may hold lines of an earlier run's job: remove it and run again", False)
            del self._prepared_sizes[path]
        return None

    def _unfinished(self, tasks: list[Task]) -> list[Obstacle | None]:
        if not self.marks.by_path:
            return [None] * len(tasks)
        uses = [(task, inputs.named(task), inputs.written(task)) for task in tasks]
        touched = [
            set(self.marks.by_path.find([*reads, *writes], task.request.directory)) for task, reads, writes in uses
        ]
        states = {mark: self._writing(mark) for mark in set().union(*touched) if mark.stamp is None}
        self.marks.look(self._others.dead)
        found: list[Obstacle | None] = []
        for (task, reads, _), marks in zip(uses, touched, strict=True):
            read = list(self.marks.by_path.find(reads, task.request.directory))
            waits = [one for mark in marks if (one := states.get(mark)) and (one.will_pass or mark in read)]
            unfit = (mark for mark in read if mark.is_half_written and not self._is_own_checkpoint(mark, task))
            broken = (Obstacle(_half_written(mark), False) for mark in unfit)
            found.append(max(waits, key=lambda one: one.will_pass, default=None) or next(broken, None))
        return found

    def _is_own_checkpoint(self, mark: Mark, task: Task) -> bool:
        """Whether an earlier attempt at this very statement left the file, and did so from today's inputs."""
        record = self.marks.writer(mark)[1] if task.request.continuations else None
        if not record or (record.statement, record.submission.directory) != (task.statement, task.request.directory):
            return False
        snapshot = self._checkpoints.inputs_of(record, record.writes)
        # A doubt is no change, and the statement would read the file all the same if it had no seal.
        snapshot.pop("doubt", None)
        return inputs.Files().why_changed(task.request.directory, snapshot, None) is None

    def _writing(self, mark: Mark) -> Obstacle | None:
        """`None` once the writer is over. If it did not complete, its files are sealed by then."""
        owner, record = (mark.origin, None) if self.marks.is_sealed(mark) else self.marks.writer(mark)
        if record is None or record.closed is not None:
            return None
        if process.main_file and record.submission.script == process.main_file:
            # This run goes on from that run's file. If that run is only stopped, it must not wake and go on too.
            self._others.judge([owner])
        if record.state is State.COMPLETED:
            return None
        state = replay(record)
        if not record.state.is_final and not state.has_proof:
            # A live program has promised only what it declared, and only once its job has started.
            is_started = state.claim is not None or state.shown is State.RUNNING
            is_being_stopped = record.taken_from and file_status(stopping_path(self._folder, owner))
            if not (is_being_stopped or (is_started and mark.path in record.real_outputs())):
                self._others.judge([owner])
                if owner not in self._others.dead:
                    return None
            if obstacle := self._while_listed(mark, record, state.claim):
                return obstacle
            # An allocation that was asked for later may yet take it.
            if record.submission.group and state.claim is None and not record.submission.withdraw(record.position):
                return Obstacle(f"waiting for a job that has begun to write {mark.path}", True)
            state = replay(record)
        if State.COMPLETED not in (state.shown, record.state) and not state.is_withdrawn:
            seal(self._folder, record)
        return None

    def _while_listed(self, mark: Mark, record: AttemptRecord, claim: Claim | None) -> Obstacle | None:
        submission, now = record.submission.asker_of(claim), time.monotonic()
        backend, first_seen = self._backend_for(submission), self._first_seen.setdefault(submission.token, now)
        wait = Obstacle(f"waiting for job {record.job_id or submission.name}, which is writing {mark.path}", True)
        element = claim.element if submission.packed and claim else None if submission.packed else record.position
        try:
            if (job := submission.job or backend.find(submission)) is None and not submission.other_jobs:
                return None
            askers = submission.askers() if element is None else [submission]
            jobs = {its_job: one for one in askers if (its_job := job if one is submission else one.job)}
            asked, listing = self._listings.get(submission.token, (float("-inf"), Listing({})))
            if now - asked >= self._folder.settings.poll_interval:
                asked, listing = self._listings[submission.token] = now, backend.poll(jobs)
        except BackendError:
            return wait
        ids = (
            backend.element_id(one, its_job, its_element)
            for its_job, one in jobs.items()
            for its_element in (range(one.elements) if element is None else [element])
        )
        statuses = list(filter(None, map(listing.statuses.get, ids)))
        # A shared listing may be older than the job.
        if any(not s.state.is_final and not s.stuck for s in statuses) or asked - listing.age < first_seen:
            return wait
        if any(status.elsewhere for status in statuses):
            advice = "run that statement again, or run `gridflow cancel` here and remove the file"
            return Obstacle(f"{mark.path} may be half-written by job {record.job_id} on another host: {advice}", False)
        if any(status.is_proof and status.state is State.COMPLETED for status in statuses):
            record.state = State.COMPLETED
        return None


def _half_written(mark: Mark) -> str:
    return (
        f"{mark.path} is half-written, since an earlier run's job did not complete it: "
        "remove it and run again; or, if you know that it is whole, touch it"
    )
