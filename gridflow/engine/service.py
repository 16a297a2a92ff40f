"""Runs each state folder's engine in a thread, and is the only way into it from other threads."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import cache, partial
from typing import Any, TypeVar

from gridflow import process
from gridflow.backends.base import Backend
from gridflow.engine import cleanup, interrupts
from gridflow.engine.attempt import LiveAttempt
from gridflow.engine.core import Engine
from gridflow.engine.dependencies import why_pending
from gridflow.engine.loop import Alarm, Callback, Loop, Trouble
from gridflow.errors import JobError
from gridflow.job import Job
from gridflow.model.lifecycle import Cancel
from gridflow.store.detached import Detached
from gridflow.store.driver import Driver
from gridflow.store.files import remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord
from gridflow.store.prune import prune
from gridflow.store.records import NOT_SUBMITTED
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

T = TypeVar("T")

BY_THE_CALLER = "it was cancelled by the caller"

_SAVE_HISTORY_EVERY = 60.0
# With many statements outstanding, waking for each piece of news would cost more than running them.
_MANY_ATTEMPTS, _GATHER_NEWS = 32, 0.03

_services: dict[str, Service] = {}
_services_lock = threading.Lock()
_is_exiting = False


def service_for(folder: StateFolder, backend_for: Callable[[Submission], Backend]) -> Service:
    with _services_lock:
        service = _services.get(folder.path)
        if service and not process.is_at_prompt():
            # The rest of a replaced program would run beside the run that took over.
            service.driver.confirm()
        if service is None or not service.is_usable:
            service = _services[folder.path] = Service(folder, backend_for)
        return service


class Service:
    """The thread lives only while there is work, and a program's exit waits for it."""

    def __init__(self, folder: StateFolder, backend_for: Callable[[Submission], Backend]) -> None:
        self.driver = Driver(folder)
        self._loop = Loop(self.driver.confirm)
        self._engine = Engine(self._loop, self.driver, backend_for, is_worker=process.is_worker())
        self.history = self._engine.history
        self.place = folder.path, folder.directory
        self._thread: int | None = None
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._is_running = self._is_leaving = self._is_flushing = self._has_warned = False
        self._has_worked, self._is_tidying, self._expiry = True, False, 0.0
        self._fault: BaseException | None = None
        self._arriving: set[int] = set()
        self._requests: list[Future[Any]] = []
        self._saver = Alarm(self._loop, lambda: self._loop.in_background(self.history.save))
        self._loop.post(lambda: self._loop.in_background(partial(prune, folder)))
        interrupts.listeners.append(self)

    @property
    def is_usable(self) -> bool:
        is_sound = self._fault is None and not self.driver.is_replaced
        return is_sound and (self._is_running or os.access(self.driver.home, os.F_OK))

    @property
    def is_busy(self) -> bool:
        return self._is_running and self._fault is None and self._pid == os.getpid()

    @property
    def has_jobs(self) -> bool:
        return self.is_busy and bool(self._arriving or self._engine.attempts)

    def add(self, attempts: list[LiveAttempt]) -> None:
        self._is_leaving = False
        self._arriving.add(id(attempts))
        self._post(partial(self._admit, attempts))

    def cancel(self, jobs: Sequence[Job], *, hurried: bool = False, cause: str = BY_THE_CALLER) -> None:
        self._engine.detached.note_cancelled(job for job in jobs if job._key)
        self._post(partial(self._engine.cancel, jobs, Cancel(cause, hurried)))

    def collect(self, jobs: Sequence[Job]) -> None:
        """Record that results are being handed over, so that no later run takes them for its own."""
        self.driver.confirm()
        with self._lock:
            ready = [job for job in jobs if job._outcome and job._uncollected]
            refs = [str(job._uncollected) for job in ready]
            for job in ready:
                job._uncollected = None
        if refs:
            self.driver.close(refs)
            self._flush_now()
            for seal in filter(None, (self._engine.seals.pop(ref, None) for ref in refs)):
                remove_file(seal)
        interrupts.stop_watching()

    def reason(self, job: Job) -> str:
        return why_pending(attempt) if (attempt := self._engine.attempts.get(job)) else NOT_SUBMITTED

    def detach(self, jobs: Sequence[Job], **facts: object) -> str:
        _watch_for_exit()
        return self._engine.detached.detach(jobs, self._ask, facts)

    def look(self, job: Job) -> None:
        """The engine keeps its jobs up to date."""

    def take_over(self, detached: Detached, attempts: dict[int, LiveAttempt], former: Sequence[str]) -> None:
        """Go on with the jobs of a dead driver, by index. Blocks."""
        _watch_for_exit()
        self._engine.detached.take_over(detached, attempts, former, self._ask)

    def cancel_orphans(self, is_chosen: Callable[[AttemptRecord], bool], cause: str) -> list[str]:
        def answer(ids: list[str] | Trouble) -> None:
            reply.set_exception(ids) if isinstance(ids, Exception) else reply.set_result(ids)

        reply: Future[list[str]] = Future()
        self._requests.append(reply)
        self._post(partial(self._engine.adopter.cancel, is_chosen, cause, answer))
        ids = reply.result()
        # The caller reads the journal next, and the claim of a killed job does not say that it has ended for good.
        self._flush_now()
        return ids

    @contextlib.contextmanager
    def supervise(self, on_cancel: Callback) -> Iterator[Driver]:
        self.driver.hold()
        self._engine.supervisors.append(on_cancel)
        self._post(self._engine.inbox.expect_news)
        try:
            yield self.driver
        finally:
            self._engine.supervisors.remove(on_cancel)
            self._post(self.driver.let_go)

    def leave_jobs_running(self) -> None:
        """If the program goes on to exit, do not wait for its jobs: a later run adopts them."""
        self._is_leaving = True

    def on_interrupt(self) -> None:
        """A signal handler calls this, so it may only post a message."""
        self._is_leaving = False
        if self._is_running:
            self._loop.post(self._cancel_everything)

    def retire(self) -> None:
        if (
            self._fault is None
            and self._engine.has_only_detached
            and not (self._is_leaving or self._engine.has_abandoned)
        ):
            self.driver.retire()
        for idle in self._engine.groups.idle_jobs():
            cleanup.after_group(self.driver, *idle)

    def _ask(self, question: Callable[[], T]) -> T:
        """What the engine's thread answers."""
        if self._thread == threading.get_ident():
            return question()
        reply: Future[T] = Future()
        self._requests.append(reply)
        self._post(lambda: reply.set_result(question()))
        try:
            return reply.result()
        finally:
            self._requests.remove(reply)

    def _post(self, callback: Callback) -> None:
        with self._lock:
            self._loop.post(callback)
            self._has_worked = True
            must_start, self._is_running = not self._is_running, True
        if must_start:
            process.run_in_thread(self._run, daemon=False)

    def _admit(self, attempts: list[LiveAttempt]) -> None:
        self._engine.add(attempts)
        self._arriving.discard(id(attempts))

    def _cancel_everything(self) -> None:
        attempts = self._engine.attempts
        jobs = [job for job in attempts if not job._key and attempts[job].state.cancel != interrupts.CANCEL]
        for job in jobs:
            job._mark_cancelled()
        self._engine.cancel(jobs, interrupts.CANCEL)

    def _run(self) -> None:
        self._thread = threading.get_ident()
        try:
            if self._fault is None:
                self._serve()
                return
        except BaseException as error:
            is_disk = isinstance(error, OSError) and not isinstance(error, JobError)
            self._fault = self.driver.folder.unwritable(error) if is_disk and isinstance(error, OSError) else error
            logger.debug("the engine has stopped", exc_info=error)
        self._fail()

    def _serve(self) -> None:
        engine, loop = self._engine, self._loop
        while not (self._is_leaving and not threading.main_thread().is_alive()):
            attempts_before = len(engine.attempts)
            loop.turn(longest_wait=1.0)
            interrupts.check()
            self._flush()
            self._saver.set(_SAVE_HISTORY_EVERY)
            if attempts_before != len(engine.attempts) > _MANY_ATTEMPTS:
                time.sleep(_GATHER_NEWS)
            engine.is_handing_over = _is_exiting and _are_only_detached_jobs_left()
            if engine.is_idle:
                with self._lock:
                    if not self._has_worked and engine.is_idle:
                        loop.end_threads()
                        self._is_running, self._thread = False, None
                        self._tidy_up_later(engine.groups.until_expiry())
                        return
                    self._has_worked = False
                engine.rest()

    def _tidy_up_later(self, seconds: float | None) -> None:
        """A program that stays, as a notebook does, is not to keep the files of allocations that have left."""

        def wait() -> None:
            while (left := self._expiry - time.monotonic()) > 0:
                time.sleep(left)
            self._is_tidying = False
            if self.is_usable:
                self._post(self._engine.groups.remove_expired)

        if seconds is not None:
            self._expiry = time.monotonic() + seconds
            self._is_tidying = self._is_tidying or process.start_thread(wait)

    def _flush(self) -> None:
        def on_answer(trouble: Trouble | None) -> None:
            self._on_flush(trouble)
            # On a network, the events of a second share the calls of one write.
            if trouble or self.driver.is_on_network:
                self._loop.later(1.0, allow_the_next)
            else:
                allow_the_next()

        def allow_the_next() -> None:
            self._is_flushing = False

        if self.driver.journal.has_unwritten and not self._is_flushing:
            self._is_flushing = True
            self._loop.in_background(self.driver.flush, on_answer)

    def _flush_now(self) -> None:
        try:
            self.driver.flush()
        except OSError as error:
            self._on_flush(error)

    def _on_flush(self, trouble: Trouble | None) -> None:
        if isinstance(trouble, OSError) and not self._has_warned:
            self._has_warned = True
            logger.warning("%s", self.driver.folder.unwritable(trouble).strerror)

    def _fail(self) -> None:
        """Nobody may be left waiting. The jobs run on, and the journal lets a later run adopt them."""
        assert self._fault
        self._thread = None
        self._loop.end_threads()
        while True:
            futures: list[Future[Any]] = [*self._engine.attempts, *self._requests]
            for job in self._engine.attempts:
                job._watcher = None
            for future in futures:
                with contextlib.suppress(InvalidStateError):
                    future.set_exception(self._fault)
            with self._lock:
                waiting = self._loop.drain()
                self._is_running = bool(waiting)
            if not waiting:
                return
            for callback in waiting:
                if isinstance(callback, partial) and callback.func == self._admit:
                    self._engine.attempts.update((attempt.job, attempt) for attempt in callback.args[0])


@cache
def _watch_for_exit() -> None:
    """Unlike `atexit`, this hook comes before the interpreter waits for its threads."""
    try:
        threading._register_atexit(_begin_exit)  # type: ignore[attr-defined]
    except RuntimeError:
        _begin_exit()


def _begin_exit() -> None:
    global _is_exiting
    _is_exiting = True
    for service in list(_services.values()):
        if service.is_busy:
            service._loop.post(tuple)


def _are_only_detached_jobs_left() -> bool:
    """A thread of the program's, or a job of another folder, may yet be waiting for one of them."""
    others = (one for one in threading.enumerate() if one is not threading.main_thread() and one.name != "gridflow")
    services = (one for one in list(_services.values()) if one.is_busy)
    return all(one.daemon for one in others) and all(s._engine.has_only_detached and not s._arriving for s in services)


def _forget_after_fork() -> None:
    global _services_lock, _is_exiting
    _services_lock, _is_exiting = threading.Lock(), False
    _watch_for_exit.cache_clear()
    _services.clear()


def _at_exit() -> None:
    """A program that ends in good order has had its results, whether or not it looked at them."""
    if not hasattr(sys, "last_value") or process.is_at_prompt():
        for service in _services.values():
            service.retire()


os.register_at_fork(after_in_child=_forget_after_fork)
atexit.register(_at_exit)
