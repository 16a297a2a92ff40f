"""Runs a scheduler's client commands."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from gridflow.config.notices import warn_once
from gridflow.errors import ConfigError, Unanswered
from gridflow.model.settings import Settings
from gridflow.node.variables import SENT_BY_COMMAND, withheld
from gridflow.schedulers.base import Ask, Reply, Scheduler
from gridflow.store.cache import SharedAnswers

logger = logging.getLogger(__name__)

_SEARCH_PATHS = re.compile(r"PATH|LD_LIBRARY_PATH|DRMAA_LIBRARY_PATH")
_SILENT = "did not answer in"

starting = threading.RLock()
"""Held while a child is started. A fork by another thread just then would keep the child's pipes open for good."""


def _renew_lock() -> None:
    global starting
    starting = threading.RLock()


os.register_at_fork(
    before=lambda: starting.acquire(), after_in_parent=lambda: starting.release(), after_in_child=_renew_lock
)


def address(variables: Mapping[str, str], schedulers: Sequence[Scheduler]) -> tuple[str, ...]:
    """The variables that decide which of these schedulers' clients run, and which cluster they reach."""
    patterns = [_SEARCH_PATHS, *filter(None, (scheduler.address_variables for scheduler in schedulers))]
    wanted = (name for name in variables if any(pattern.fullmatch(name) for pattern in patterns))
    return tuple(sorted(f"{name}={variables[name]}" for name in wanted))


def client_environment(scheduler: Scheduler, variables: Mapping[str, str]) -> dict[str, str]:
    unwanted = withheld(scheduler, variables)
    kept = {name: value for name, value in variables.items() if name not in unwanted}
    return kept | dict(scheduler.client_settings)


def start(argv: Sequence[str], **arguments: Any) -> subprocess.Popen[bytes]:
    """Start a child in a session of its own, where Ctrl-C cannot end it half-way through a submission."""
    with starting:
        return subprocess.Popen(argv, start_new_session=True, **arguments)


def kill(process: subprocess.Popen[bytes]) -> None:
    """End a child from `start`, with whatever it has started."""
    if process.poll() is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        # One that waits for a dead disk does not go at once.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)


def asker(
    scheduler: Scheduler, settings: Settings, variables: Mapping[str, str] | None = None, directory: str = "/"
) -> Ask:
    """Runs commands with these variables; by default, with the process's as they are now."""
    environment = client_environment(scheduler, os.environ if variables is None else variables)
    environment |= SENT_BY_COMMAND

    def ask(argv: Sequence[str], stdin: str | None = None) -> Reply:
        logger.debug("running %s", shlex.join(argv))
        source = subprocess.DEVNULL if stdin is None else subprocess.PIPE
        pipe = subprocess.PIPE
        try:
            process = start(argv, stdin=source, stdout=pipe, stderr=pipe, env=environment, cwd=directory)
        except OSError as error:
            raise Unanswered(f"{argv[0]} could not be started: {error}") from None
        try:
            streams = process.communicate(None if stdin is None else os.fsencode(stdin), settings.command_timeout)
        except subprocess.TimeoutExpired:
            raise Unanswered(f"{argv[0]} {_SILENT} {settings.command_timeout:g} s") from None
        finally:
            kill(process)
            for stream in filter(None, (process.stdout, process.stderr)):
                stream.close()
        return Reply(process.returncode, *(stream.decode(errors="replace") for stream in streams))

    return ask


def through_outage(complete: Callable[[Ask], Settings], ask: Ask, scheduler: Scheduler, settings: Settings) -> Settings:
    """Tries `complete` again, for `outage_wait` in all, while it fails for want of an answer from the controller."""
    deadline = time.monotonic() + settings.outage_wait
    unanswered: list[str] = []

    def ask_and_note(argv: Sequence[str], stdin: str | None = None) -> Reply:
        try:
            reply = ask(argv, stdin)
        except Unanswered as error:
            if _SILENT in str(error):
                unanswered.append(argv[0])
            raise
        if scheduler.unanswered.search(reply.stderr or (reply.stdout if reply.status else "")):
            unanswered.append(argv[0])
        return reply

    while True:
        try:
            return complete(ask_and_note)
        except ConfigError:
            if not unanswered or time.monotonic() >= deadline:
                raise
        warn_once(__name__, f"waiting for {scheduler.title} to answer {unanswered[0]}, which the request depends on")
        unanswered.clear()
        time.sleep(settings.poll_interval)


class SharedAsk:
    """Asks questions whose recent answer, or failure, another process may have got already."""

    def __init__(self, ask: Ask, answers: SharedAnswers, cluster: Sequence[str], max_age: float) -> None:
        self._ask = ask
        self._answers = answers
        self._cluster = cluster
        self._max_age = max_age
        self.earliest = float("inf")
        """When the oldest of the questions was put, by `time.monotonic`."""

    def __call__(self, argv: Sequence[str], stdin: str | None = None) -> Reply:
        def reply_or_failure() -> tuple[Any, ...] | str:
            try:
                return astuple(self._ask(argv, stdin))
            except Unanswered as error:
                return str(error)

        answer = self._answers.get([*self._cluster, *argv, stdin or ""], self._max_age, reply_or_failure)
        self.earliest = min(self.earliest, answer.asked)
        if isinstance(answer.value, str):
            raise Unanswered(answer.value)
        return Reply(*answer.value)
