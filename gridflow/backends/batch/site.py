"""Which batch scheduler is here, and the way to it: DRMAA, else its commands."""

from __future__ import annotations

import functools
import logging
import os
import re
import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

from gridflow import process
from gridflow.backends.base import Backend
from gridflow.backends.batch import commands
from gridflow.backends.batch.command_line import CliBackend
from gridflow.backends.batch.drmaa import library
from gridflow.backends.batch.drmaa.backend import DrmaaBackend
from gridflow.backends.batch.drmaa.endings import EndingCollector
from gridflow.backends.batch.drmaa.session import ChildLost, LibraryError, Session
from gridflow.errors import ConfigError, Unanswered
from gridflow.model import Variables
from gridflow.model.settings import Settings
from gridflow.schedulers import Scheduler, registry
from gridflow.schedulers.base import Inquiry, Reply
from gridflow.store.cache import SharedAnswers
from gridflow.store.folder import StateFolder

logger = logging.getLogger("gridflow.selection")

T = TypeVar("T")

_ACCOUNTING_CHECK_SECONDS = 600
_UNREADABLE = re.compile("No such file|Permission denied")

Detection = tuple[Scheduler | None, str]
"""The scheduler, if there is one, and the reason."""


class Once(Protocol):
    def __call__(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave when this process first asked with this key."""


@functools.lru_cache(maxsize=64)
def _address(variables: Variables, *schedulers: Scheduler) -> tuple[str, ...]:
    return commands.address(dict(variables), schedulers)


def _with_built_ins(schedulers: Iterable[Scheduler]) -> tuple[Scheduler, ...]:
    return tuple(dict.fromkeys([*registry.built_ins(), *schedulers]))


class Site:
    """What can be reached with one call's settings and variables."""

    def __init__(self, settings: Settings, variables: Variables, once: Once) -> None:
        self._settings = settings
        self._pairs = variables
        self._once = once

    @functools.cached_property
    def _variables(self) -> Mapping[str, str]:
        return dict(self._pairs)

    def detect(self) -> Detection:
        """Raises `ConfigError` if a scheduler is here, but will not say which it is."""
        settings, name = self._settings, self._settings.queue_manager
        possible = registry.named(name) if name else registry.built_ins()
        key = ("detection", name, settings.drmaa, _address(self._pairs, *possible))
        return self._once(key, lambda: self._detect(possible))

    def backend(self, scheduler: Scheduler, directory: str) -> Backend:
        return self._once(("backend", self._key(scheduler, directory)), lambda: self._backend(scheduler, directory))

    def command_line(self, scheduler: Scheduler, directory: str) -> CliBackend:
        def make() -> CliBackend:
            return CliBackend(scheduler, self._settings, self._variables, StateFolder(directory, self._settings).cache)

        return self._once(("command line", self._key(scheduler, directory)), make)

    def drmaa(self, scheduler: Scheduler) -> tuple[EndingCollector | None, str]:
        """The scheduler's session, or why there is none. In an outage there are both: it is opened later."""
        if self._settings.drmaa == "never":
            return None, 'cluster_drmaa is "never"'
        if scheduler.drmaa_signature is None:
            return None, f"{scheduler.title} has no DRMAA support"
        reasons = []
        for session, identity, problem in self._libraries([scheduler]):
            if problem or not scheduler.drmaa_signature.search(identity):
                reasons.append(problem or f"the DRMAA library {session.path} is for {identity}, not {scheduler.title}")
                session.close_if_unused()
                continue
            reason = ""
            try:
                session.open(self._settings.command_timeout)
            except (LibraryError, ChildLost) as error:
                reason = f"the DRMAA library {session.path} cannot open a session: {error}"
                if isinstance(error, LibraryError) and not error.is_outage:
                    session.close()
                    return None, reason
            return self._once(("watch", session), functools.partial(EndingCollector, session, scheduler)), reason
        return None, "; ".join(reasons) or "no DRMAA library was found (DRMAA_LIBRARY_PATH can name one)"

    def refuse_if_drmaa_is_required(self, why_not: str) -> None:
        if self._settings.drmaa == "require":
            raise ConfigError(f'cluster_drmaa is "require", but {why_not}; set it to "auto" to do without DRMAA')

    def _key(self, scheduler: Scheduler, directory: str) -> Hashable:
        """All that a backend depends on. The other settings come with each request."""
        settings = self._settings
        timing = (settings.poll_interval, settings.command_timeout)
        return (scheduler, settings.drmaa, settings.state_dir, directory, timing, _address(self._pairs, scheduler))

    def _backend(self, scheduler: Scheduler, directory: str) -> Backend:
        cli = self.command_line(scheduler, directory)
        watch, reason = self.drmaa(scheduler)
        if watch:
            logger.info("jobs go to %s through the DRMAA library %s", scheduler.title, watch.session.path)
            # A pipeline has dozens of workers, and each child costs as much memory as its worker.
            if process.is_worker() and self._has(scheduler):
                watch.session.close_when_idle(
                    functools.cache(lambda: self._commands_tell_endings(scheduler, directory))
                )
            return DrmaaBackend(watch, cli, self._settings, self._has(scheduler))
        self.refuse_if_drmaa_is_required(reason)
        if not self._has(scheduler):
            raise ConfigError(
                f"{scheduler.title} cannot be used: {scheduler.submit_command} is not on PATH, and {reason}"
            )
        logger.info("jobs go to %s through %s, since %s", scheduler.title, scheduler.submit_command, reason)
        return cli

    def _commands_tell_endings(self, scheduler: Scheduler, directory: str) -> bool:
        """Whether the commands can say as much as a session of why a job died. Many login nodes have no accounting."""
        if not scheduler.drmaa_reports_endings:
            return True
        if not scheduler.accounting_command:
            return False
        settings = self._settings
        answers = SharedAnswers(StateFolder(directory, settings).cache, patience=settings.command_timeout + 10)
        ask = commands.asker(scheduler, settings, self._variables)
        shared = commands.SharedAsk(ask, answers, _address(self._pairs, scheduler), _ACCOUNTING_CHECK_SECONDS)

        def ask_strictly(argv: Sequence[str], stdin: str | None = None) -> Reply:
            # `account` takes a file that it cannot read for one without this job.
            if _UNREADABLE.search((reply := shared(argv, stdin)).words):
                raise Unanswered(reply.words)
            return reply

        try:
            scheduler.account(ask_strictly, [Inquiry("1")])
        except Exception as error:  # A plug-in's bug must cost no more than the memory.
            logger.info("this worker keeps its DRMAA session, since accounting does not answer: %s", error)
            return False
        return True

    def _detect(self, possible: Sequence[Scheduler]) -> Detection:
        name = self._settings.queue_manager
        setting = f'cluster_queue_manager is "{name}"'
        if name and len(possible) == 1 and self._has(possible[0]):
            return possible[0], setting
        scheduler, said = self._by_commands(possible)
        if not (scheduler or name):
            plugins = registry.plugins()
            scheduler, they_said = self._by_commands(plugins)
            possible, said = [*possible, *plugins], said or they_said
        if scheduler:
            return scheduler, said
        if installed := list(filter(self._has, possible)):
            # Running here instead would put the cluster's work on its login node.
            raise ConfigError(
                f"{installed[0].submit_command} is on PATH, but gridflow cannot tell whose it is "
                f"({said or 'it is none that gridflow knows'}): set cluster_queue_manager to one of "
                f"{', '.join(scheduler.name for scheduler in installed)}, or to local"
            )
        scheduler, said = self._by_library(possible)
        if scheduler:
            return scheduler, said
        missing = " or ".join(dict.fromkeys(scheduler.submit_command for scheduler in possible))
        reasons = [f"{f'{setting}, but ' if name else ''}there is no {missing} on PATH", said]
        if not name:
            reasons += [entry.complaint for entry in registry.entries() if entry.problem]
        return None, "; ".join(filter(None, reasons))

    def _by_commands(self, possible: Sequence[Scheduler]) -> Detection:
        said = ""
        for scheduler in filter(self._has, possible):
            try:
                if scheduler.recognises(commands.asker(scheduler, self._settings, self._variables)):
                    return scheduler, f"{scheduler.title}'s {scheduler.submit_command} is on PATH"
            except Unanswered as error:
                said = str(error)
            except Exception as error:  # One plug-in's bug must not hide the next plug-in.
                said = f"{scheduler.title}'s check raised {error!r}"
        return None, said

    def _by_library(self, possible: Sequence[Scheduler]) -> Detection:
        signatures = {scheduler: scheduler.drmaa_signature for scheduler in possible if scheduler.drmaa_signature}
        if self._settings.drmaa == "never" or not signatures:
            return None, ""
        reasons = []
        for session, identity, problem in self._libraries(list(signatures)):
            found = next((scheduler for scheduler, signature in signatures.items() if signature.search(identity)), None)
            # Jobs do not go through a session that has another plug-in's variables.
            if not found or _with_built_ins([found]) != _with_built_ins(signatures):
                session.close_if_unused()
            if found:
                return found, f"the DRMAA library {session.path} is for {found.title}"
            # Running here instead could put a cluster's work on its login node.
            if session.failure:
                raise ConfigError(f'{problem}; set cluster_queue_manager to "local" to run on this machine')
            reasons.append(problem or f"the DRMAA library {session.path} is for {identity}")
        return None, "; ".join(reasons)

    def _libraries(self, schedulers: Sequence[Scheduler]) -> Iterator[tuple[Session, str, str]]:
        """Each library's session, with what the library calls itself, or else why it does not load."""
        for path in library.candidates(schedulers, self._variables):
            # Another scheduler's library may need that scheduler's variables just to say whose it is.
            owners = _with_built_ins(schedulers)
            key = ("session", path, owners, _address(self._pairs, *owners))
            environment = library.environment(path, owners, self._variables)
            session = self._once(key, functools.partial(Session, path, environment))
            try:
                yield session, session.identify(self._settings.command_timeout), ""
            except (LibraryError, ChildLost) as error:
                yield session, "", f"the DRMAA library {path} does not load: {error}"

    def _has(self, scheduler: Scheduler) -> bool:
        return shutil.which(scheduler.submit_command, path=self._variables.get("PATH", os.defpath)) is not None
