"""A driver's detached jobs. It watches them like any other, and keeps the disk such that another driver can go on."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gridflow.engine import carriers
from gridflow.engine.adopt.identity import changed_paths, script_of
from gridflow.engine.attempt import LiveAttempt
from gridflow.engine.loop import Callback, Trouble
from gridflow.job import Job
from gridflow.model import Request, Result
from gridflow.model.lifecycle import CANCELLED_FROM_OUTSIDE, Cancel, Phase
from gridflow.store import calls
from gridflow.store.detached import Detached
from gridflow.store.disks import has_network_disks
from gridflow.store.journal import AttemptRecord, Journals
from gridflow.store.tasks import tasks_as_json

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

logger = logging.getLogger(__name__)

Ask = Callable[[Callable[[], Any]], Any]
"""Has the engine's thread make a call, and returns its value."""

_SAVE_AGAIN = 2.0

_one_at_a_time = threading.RLock()


def _forget_after_fork() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_forget_after_fork)


class DetachedJobs:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._driver = engine, engine.driver
        self.by_key: dict[str, Job] = {}
        """Those that have not ended."""
        self._places: dict[Job, tuple[Detached, int]] = {}
        self._journals = Journals(engine.driver.folder)
        self._unended: dict[Detached, set[int]] = {}

    def detach(self, jobs: Sequence[Job], ask: Ask, facts: dict[str, Any]) -> str:
        """For jobs of one call. Blocks."""
        with _one_at_a_time:
            if jobs[0]._key:
                return jobs[0]._key
            after = _detach_those_before(jobs[0])
            for job in jobs:
                job._wait_until_stopped()
            detached = Detached(self._driver.folder)
            try:
                detached.create(self._driver.name)
                carriers.start_after(self._driver.name, detached)
                self._driver.hold(len(jobs))
                attempts = ask(partial(self._add, detached, dict(enumerate(jobs)), len(jobs)))
                self._publish(detached, jobs, attempts, facts | {"after": after})
            except BaseException as error:
                ask(partial(self._take_back, jobs))
                detached.remove()
                if isinstance(error, OSError) and error.strerror:
                    raise self._driver.folder.unwritable(error) from None
                raise
            return detached.key

    def take_over(self, detached: Detached, attempts: dict[int, LiveAttempt], former: Sequence[str], ask: Ask) -> None:
        """Blocks."""
        engine, size, unwanted = self._engine, detached.size, detached.to_cancel()
        adopted = self._adopt(detached, attempts, former)

        def resume() -> None:
            engine.attempts.update((attempt.job, attempt) for attempt in attempts.values())
            self._add(detached, {index: attempt.job for index, attempt in attempts.items()}, size)
            engine.adopter.resume(adopted)
            cancel(unwanted)
            engine.add([attempt for attempt in attempts.values() if attempt.state.phase is Phase.WAITING])

        def cancel(indices: set[int]) -> None:
            engine.cancel([attempts[i].job for i in indices if i in attempts], Cancel(CANCELLED_FROM_OUTSIDE))

        self._driver.hold(len(attempts))
        ask(resume)
        # A request that came in between has found a driver that did not know the jobs yet.
        ask(partial(cancel, detached.to_cancel() - unwanted))

    def _adopt(
        self, detached: Detached, attempts: dict[int, LiveAttempt], former: Sequence[str]
    ) -> list[tuple[LiveAttempt, AttemptRecord]]:
        groups: dict[tuple[str, str], dict[str, tuple[LiveAttempt, AttemptRecord]]] = {}
        for index, (owner, record) in detached.records(former, self._journals).items():
            if index in attempts:
                groups.setdefault((owner, record.submission.token), {})[record.ref] = attempts[index], record
        adopted = []
        for (owner, _), pairs in groups.items():
            stored = replace(next(iter(pairs.values()))[1].submission)
            for record in self._driver.adopt(owner, [replace(one, submission=stored) for _, one in pairs.values()]):
                attempt = pairs[record.ref][0]
                attempt.key = record.key
                adopted.append((attempt, record))
                if not (attempt.backend.outlives_host or record.state.is_final):
                    # The pool that it may have been waiting in has gone with its driver.
                    stored.withdraw(record.position)
        return adopted

    def _add(self, detached: Detached, jobs: dict[int, Job], size: int) -> list[LiveAttempt | None]:
        """In the engine's thread, for jobs that the driver is held for. `None` stands for one that has ended."""
        attempts = [self._engine.attempts.get(job) for job in jobs.values()]
        self._unended[detached] = set(jobs)
        for (index, job), attempt in zip(jobs.items(), attempts, strict=True):
            job._key = key = detached.job_key(index, size)
            self._places[job] = detached, index
            if attempt:
                self.by_key[key] = job
                self._mark(attempt, key)
        return attempts

    def _mark(self, attempt: LiveAttempt, key: str) -> None:
        """An empty key says that the attempt is not detached."""
        self._driver.detach(dict.fromkeys(attempt.open_refs, key))
        if hasattr(attempt, "record"):
            attempt.record.detached = key

    def note_cancelled(self, jobs: Iterable[Job]) -> None:
        """Blocks. Were the driver to die now, its heir would otherwise send these jobs again."""
        indices: dict[Detached, list[int]] = {}
        for detached, index in filter(None, map(self._places.get, jobs)):
            indices.setdefault(detached, []).append(index)
        for detached, its_indices in indices.items():
            try:
                detached.ask_to_cancel(its_indices)
            except OSError as error:
                logger.warning("%s", self._driver.folder.unwritable(error).strerror)

    def end(self, attempt: LiveAttempt, result: Result, is_error: bool, then: Callback) -> None:
        """The result is stored before the attempt is closed, and before any job can start after it."""
        loop, job = self._engine.loop, attempt.job
        deadline = loop.now() + attempt.task.request.settings.outage_wait

        def save() -> None:
            self._save(job, result, is_error, changed_paths(attempt.task) if has_network_disks() else [])
            if attempt.task.call:
                calls.remove_call(self._driver.folder, attempt.task.call)

        def on_answer(trouble: Trouble | None) -> None:
            if trouble and not isinstance(trouble, FileNotFoundError) and job._key and loop.now() < deadline:
                loop.later(_SAVE_AGAIN, partial(loop.in_background, save, on_answer))
                return
            if trouble:
                logger.warning("the result of %s cannot be stored: %s", job._key, trouble)
            else:
                self._driver.close(attempt.open_refs)
            then()

        loop.in_background(save, on_answer)

    def forget(self, job: Job) -> None:
        self.by_key.pop(job._key or "", None)
        self._places.pop(job, None)

    def _publish(
        self, detached: Detached, jobs: Sequence[Job], attempts: Sequence[LiveAttempt | None], facts: dict[str, Any]
    ) -> None:
        ended = (job for job, attempt in zip(jobs, attempts, strict=True) if not attempt)
        self._driver.journal.detach(
            {ref: str(job._key) for job in ended if job._outcome and (ref := job._outcome._ref)}
        )
        # Once the work is published, an attempt that the journal does not mark would be sent again.
        self._driver.flush(durably=True)
        live, described = {}, []
        requests: dict[int, Request] = {}
        for index, (job, attempt) in enumerate(zip(jobs, attempts, strict=True)):
            if attempt:
                calls.write_file(attempt.task)
            if job._call:
                calls.keep(self._driver.folder, job._call)
            statement = attempt.task.statement if attempt else job._outcome and job._outcome.statement
            described.append({"label": job._label, "statement": statement, "is_function": bool(job._call)})
            if attempt:
                request = attempt.task.request
                if id(request) not in requests:
                    is_local = not attempt.backend.outlives_host
                    requests[id(request)] = replace(request, script=script_of(request), local=is_local)
                live[index] = replace(attempt.task, request=requests[id(request)])
            else:
                assert job._outcome
                self._save(job, job._outcome, job.cancelled() or job._is_error)
                self.forget(job)
        backend = next((attempt.backend.name for attempt in attempts if attempt), None)
        work = tasks_as_json(list(live.values())) | {"indices": list(live), "backend": backend}
        detached.publish(described, work, **facts, **carriers.origin())
        if not self._unended.get(detached):
            detached.finish()

    def _save(self, job: Job, result: Result, is_error: bool, changed: Sequence[str] = ()) -> None:
        if place := self._places.get(job):
            detached, index = place
            detached.save_result(index, result, is_error, changed)
            self._driver.let_go()
            (unended := self._unended.get(detached, set())).discard(index)
            if not unended:
                self._unended.pop(detached, None)
                detached.finish()

    def _take_back(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job in self._places:
                self._driver.let_go()
                self._unended.pop(self._places[job][0], None)
            self.forget(job)
            job._key = None
            if attempt := self._engine.attempts.get(job):
                self._mark(attempt, "")


def _detach_those_before(last: Job) -> list[list[str]]:
    """Returns, for each that it comes straight after, the key, the state folder and the working directory."""
    # A chain can be longer than Python lets calls nest.
    stack = [(job, False) for job in last._after]
    while stack:
        job, is_ready = stack.pop()
        if job._key is None and job._watcher and is_ready:
            job.detach()
        elif job._key is None and job._watcher:
            stack += [(job, True), *((earlier, False) for earlier in job._after)]
    if any(job._key is None for job in last._after):
        # That is a dry run, or has lost its driver, so this one is about to be cancelled.
        last._wait()
    return [[job._key, *job._watcher.place] for job in last._after if job._key and job._watcher]
