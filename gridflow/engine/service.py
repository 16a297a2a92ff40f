"""Runs each state folder's engine in a thread, and is the only way into it from other threads."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from gridflow import process
from gridflow.backends.base import Backend
from gridflow.engine.core import Engine
from gridflow.engine.loop import Action, Loop
from gridflow.engine.parts import Board, Ticket
from gridflow.job import Job
from gridflow.store.driver import Driver, taken_refs
from gridflow.store.folder import StateFolder
from gridflow.store.history import History
from gridflow.store.journal import AttemptRecord
from gridflow.store.prune import prune
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

_SAVE_HISTORY_EVERY = 60.0
# With many statements outstanding, waking for each piece of news would cost more than running them.
_MANY_TICKETS = 32
_GATHER_NEWS = 0.03

_services: dict[str, Service] = {}
_services_lock = threading.Lock()


def service_for(folder: StateFolder, backend_for: Callable[[Submission], Backend]) -> Service:
    with _services_lock:
        service = _services.get(folder.path)
        if service is None or not service.is_usable:
            service = _services[folder.path] = Service(folder, backend_for)
        return service


class Service:
    """The thread lives only while there is work, and a program's exit waits for it."""

    def __init__(self, folder: StateFolder, backend_for: Callable[[Submission], Backend]) -> None:
        self._driver = Driver(folder)
        self.history = History(folder, self._driver.name)
        self._loop = Loop()
        self._engine = Engine(Board(self._loop, self._driver, self.history), backend_for)
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._is_running = self._is_leaving = self._has_warned = False
        self._fault: BaseException | None = None
        self._requests: list[Future[list[str]]] = []
        self._loop.post(lambda: self._loop.in_background(partial(prune, folder)))
        process.on_interrupt.append(self._on_interrupt)

    @property
    def is_usable(self) -> bool:
        return self._fault is None and (self._is_running or os.path.isdir(self._driver.home))

    @property
    def is_busy(self) -> bool:
        return self._is_running and self._fault is None and self._pid == os.getpid()

    def add(self, tickets: list[Ticket]) -> None:
        self._is_leaving = False
        self._post(partial(self._engine.add, tickets))

    def cancel(self, jobs: Sequence[Job], *, hurried: bool = False) -> None:
        self._post(partial(self._engine.cancel, jobs, "it was cancelled by the caller", hurried=hurried))

    def collect(self, jobs: Sequence[Job]) -> None:
        """Record that results are being handed over, so that no later run takes them for its own."""
        with self._lock:
            ready = [job for job in jobs if job._outcome and job._uncollected]
            refs = [str(job._uncollected) for job in ready]
            for job in ready:
                job._uncollected = None
        if refs:
            self._driver.close(refs)
            self._flush()

    def cancel_orphans(self, is_chosen: Callable[[AttemptRecord], bool]) -> list[str]:
        reply: Future[list[str]] = Future()
        self._requests.append(reply)
        self._post(partial(self._engine.recovery.cancel, is_chosen, reply.set_result))
        return reply.result()

    def leave_jobs_running(self) -> None:
        """If the program goes on to exit, do not wait for its jobs: a later run adopts them."""
        self._is_leaving = True

    def retire(self) -> None:
        if self._fault is None and not (self._is_leaving or self._engine.board.tickets or self._engine.has_abandoned):
            self._driver.retire()

    def _post(self, action: Action) -> None:
        with self._lock:
            self._loop.post(action)
            must_start, self._is_running = not self._is_running, True
        if must_start:
            process.run_in_thread(self._run, daemon=False)

    def _on_interrupt(self) -> None:
        if self._is_running:
            self._loop.post(self._cancel_everything)

    def _cancel_everything(self) -> None:
        jobs = list(self._engine.board.tickets)
        for job in jobs:
            job._mark_cancelled()
        self._engine.cancel(jobs, "it was cancelled by Ctrl-C", hurried=True)

    def _run(self) -> None:
        try:
            self._serve()
        except BaseException as error:
            self._fail(error)

    def _serve(self) -> None:
        saved = last_turn = time.monotonic()
        while not (self._is_leaving and not threading.main_thread().is_alive()):
            had_message = self._loop.turn(longest_wait=1.0, on_waking=partial(self._give_up_adopted, last_turn))
            self._flush()
            is_lively = had_message or self._loop.has_timer_within(_GATHER_NEWS)
            if is_lively and len(self._engine.board.tickets) > _MANY_TICKETS:
                time.sleep(_GATHER_NEWS)
            last_turn = time.monotonic()
            if last_turn - saved > _SAVE_HISTORY_EVERY:
                saved = last_turn
                self.history.save()
            if self._engine.is_idle:
                self._engine.rest()
                with self._lock:
                    if self._engine.is_idle:
                        self._is_running = False
                        return

    def _give_up_adopted(self, last_turn: float) -> None:
        """A driver that was suspended looks dead from another host."""
        if time.monotonic() - last_turn > max(2.0, self._driver.folder.settings.driver_timeout / 2):
            for flight in filter(None, map(self._engine.board.flight, taken_refs(self._driver.home))):
                self._engine.abandon(flight, "another run adopted the job while this one was suspended")

    def _flush(self) -> None:
        try:
            self._driver.journal.flush()
            self._has_warned = False
        except OSError as error:
            if not self._has_warned:
                logger.warning("%s", self._driver.folder.unwritable(error).strerror)
            self._has_warned = True

    def _fail(self, error: BaseException) -> None:
        """Nobody may be left waiting. The jobs run on, and the journal lets a later run adopt them."""
        self._fault = self._driver.folder.unwritable(error) if isinstance(error, OSError) else error
        logger.debug("the engine has stopped", exc_info=error)
        while True:
            futures: list[Future[Any]] = [*self._engine.board.tickets, *self._requests]
            for future in futures:
                if not future.done():
                    future.set_exception(self._fault)
            for job in self._engine.board.tickets:
                job._watcher = None
            with self._lock:
                waiting = self._loop.drain()
                self._is_running = bool(waiting)
            if not waiting:
                return
            for action in waiting:
                if isinstance(action, partial) and action.func == self._engine.add:
                    action()


def _forget_after_fork() -> None:
    global _services_lock
    _services_lock = threading.Lock()
    _services.clear()
    process.on_interrupt.clear()


def _at_exit() -> None:
    """A program that ends in good order has had its results, whether or not it looked at them."""
    if not hasattr(sys, "last_value"):
        for service in _services.values():
            service.retire()


os.register_at_fork(after_in_child=_forget_after_fork)
atexit.register(_at_exit)
