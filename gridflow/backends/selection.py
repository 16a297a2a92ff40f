"""Which backend a request goes to: DRMAA, else the scheduler's commands, else this machine."""

from __future__ import annotations

import functools
import logging
import os
import shutil
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from gridflow import schedulers
from gridflow.backends.base import Backend
from gridflow.backends.batch import commands
from gridflow.backends.batch.command_line import CliBackend
from gridflow.backends.batch.drmaa import library
from gridflow.backends.batch.drmaa.backend import DrmaaBackend
from gridflow.backends.batch.drmaa.endings import EndingCollector
from gridflow.backends.batch.drmaa.session import ChildLost, LibraryError, Session
from gridflow.backends.local import LocalBackend
from gridflow.config import load_settings
from gridflow.errors import ConfigError, Unanswered, did_you_mean
from gridflow.model import Request, Variables
from gridflow.model.settings import QUEUE_MANAGERS, SCHEDULERS, Settings
from gridflow.schedulers.base import Scheduler
from gridflow.store.folder import StateFolder

logger = logging.getLogger("gridflow.selection")

T = TypeVar("T")

_PBS = ("torque", "pbspro")

_lock = threading.RLock()
_made: dict[Hashable, Any] = {}


def reset() -> None:
    """Forget every choice, as a forked process must: its parent's sessions and pools are not its own."""
    global _lock, _made
    _lock, _made = threading.RLock(), {}


os.register_at_fork(after_in_child=reset)


def _once(key: Hashable, make: Callable[[], T]) -> T:
    with _lock:
        if key not in _made:
            _made[key] = make()
        made: T = _made[key]
        return made


def choose(request: Request) -> Backend:
    """The same object for equal circumstances, so that one status query covers all of their jobs."""
    settings = request.settings
    if request.local or settings.queue_manager == "local":
        return _local(is_fallback=False)
    site = _Site(settings, request.variables)
    if settings.queue_manager == "kubernetes":
        return site.kubernetes(request.directory)
    return _once(("choice", settings.fallback, site.key(request.directory)), lambda: site.choose(request.directory))


def backend_named(name: str, settings: Settings, directory: str) -> Backend:
    """The backend that can watch and cancel the jobs that a journal records under this name."""
    if name == "local":
        return _local(is_fallback=False)
    if name == "kubernetes":
        return _Site(settings).kubernetes(directory)
    if name not in SCHEDULERS:
        raise ConfigError(f"there is no scheduler {name!r}{did_you_mean(name, QUEUE_MANAGERS)}")
    return _Site(settings).command_line(schedulers.load(name), directory)


def detect(settings: Settings) -> tuple[str | None, str]:
    """The scheduler's name, or `None` if there is none here, and why. `ConfigError` if one is here but unnamed."""
    return _Site(settings).detect()


def drmaa_status(name: str, settings: Settings) -> tuple[bool, str]:
    """Whether DRMAA can be used for this scheduler, with the library's path or the reason why not."""
    if name not in SCHEDULERS:
        return False, f"DRMAA does not apply to {name}"
    watch, reason = _Site(settings).drmaa(schedulers.load(name))
    return (True, watch.session.path) if watch and watch.session.is_open else (False, reason)


def start_session() -> None:
    """Open the DRMAA session now. Where jobs would not go through DRMAA, this does nothing, unless it is required."""
    settings = load_settings()
    if settings.drmaa == "never" or settings.queue_manager in ("local", "kubernetes"):
        return
    name, reason = detect(settings)
    is_open, reason = drmaa_status(name, settings) if name else (False, reason)
    if not is_open and settings.drmaa == "require":
        raise _drmaa_is_required(reason)
    logger.info("the DRMAA session is open (%s)" if is_open else "there is no DRMAA session: %s", reason)


def close_session() -> None:
    """Close the DRMAA session. Its jobs run on and are still watched, and the next submission opens another."""
    with _lock:
        sessions = [session for session in _made.values() if isinstance(session, Session)]
    for session in sessions:
        session.close()


def _local(is_fallback: bool) -> Backend:
    return _once(("local", is_fallback), lambda: LocalBackend(is_fallback))


def _drmaa_is_required(reason: str) -> ConfigError:
    return ConfigError(f'cluster_drmaa is "require", but {reason}; set it to "auto" to do without DRMAA')


@functools.lru_cache(maxsize=64)
def _address(variables: Variables) -> tuple[str, ...]:
    return commands.address(dict(variables))


class _Site:
    """What can be reached with one call's settings and variables."""

    def __init__(self, settings: Settings, variables: Variables | None = None) -> None:
        self._settings = settings
        self._pairs = tuple(os.environ.items()) if variables is None else variables
        self._address = _address(self._pairs)

    @functools.cached_property
    def _variables(self) -> Mapping[str, str]:
        return dict(self._pairs)

    def key(self, directory: str) -> Hashable:
        """All that a backend depends on. The other settings come with each request."""
        settings = self._settings
        timing = (settings.poll_interval, settings.command_timeout)
        return (settings.queue_manager, settings.drmaa, settings.state_dir, directory, timing, self._address)

    def choose(self, directory: str) -> Backend:
        name, why = self.detect()
        if name is None:
            return self._fall_back(why)
        scheduler = schedulers.load(name)
        cli = self.command_line(scheduler, directory)
        watch, reason = self.drmaa(scheduler)
        if watch:
            logger.info("jobs go to %s through the DRMAA library %s", scheduler.title, watch.session.path)
            return DrmaaBackend(watch, cli, self._settings, self._has(scheduler))
        if self._settings.drmaa == "require":
            raise _drmaa_is_required(reason)
        if not self._has(scheduler):
            raise ConfigError(
                f"{scheduler.title} cannot be used: {scheduler.submit_command} is not on PATH, and {reason}"
            )
        logger.info("jobs go to %s through %s, since %s", scheduler.title, scheduler.submit_command, reason)
        return cli

    def command_line(self, scheduler: Scheduler, directory: str) -> CliBackend:
        return _once(
            ("command line", scheduler.name, self.key(directory)),
            lambda: CliBackend(scheduler, self._settings, self._variables, self._cache(directory)),
        )

    def kubernetes(self, directory: str) -> Backend:
        from gridflow.backends.kubernetes import KubernetesBackend

        key = ("kubernetes", self._settings, directory, self._address)
        return _once(key, lambda: KubernetesBackend(self._settings, self._cache(directory)))

    def detect(self) -> tuple[str | None, str]:
        named = self._settings.queue_manager
        setting = f'cluster_queue_manager is "{named}"'
        if named in ("local", "kubernetes"):
            return named, setting
        names = SCHEDULERS if named is None else _PBS if named == "pbs" else (named,)
        possible = sorted(map(schedulers.load, names), key=lambda scheduler: scheduler.detection_rank)
        installed = [scheduler for scheduler in possible if self._has(scheduler)]
        if installed and len(names) == 1:
            return named, setting
        if installed:
            scheduler = self._recognise(installed)
            return scheduler.name, f"{scheduler.title}'s {scheduler.submit_command} is on PATH"
        reasons = []
        if self._settings.drmaa != "never":
            for session, identity, problem in self._libraries():
                for scheduler in possible:
                    if scheduler.drmaa_signature.search(identity):
                        return scheduler.name, f"the DRMAA library {session.path} is for {scheduler.title}"
                # Running here instead could put a cluster's work on its login node.
                if session.failure:
                    raise ConfigError(f'{problem}; set cluster_queue_manager to "local" to run on this machine')
                session.close_if_unused()
                reasons.append(problem or f"the DRMAA library {session.path} is for {identity}")
        missing = " or ".join(dict.fromkeys(scheduler.submit_command for scheduler in possible))
        return None, "; ".join([f"{f'{setting}, but ' if named else ''}there is no {missing} on PATH", *reasons])

    def drmaa(self, scheduler: Scheduler) -> tuple[EndingCollector | None, str]:
        """The scheduler's session, or why there is none. In an outage there are both: it is opened later."""
        if self._settings.drmaa == "never":
            return None, 'cluster_drmaa is "never"'
        reasons = []
        for session, identity, problem in self._libraries():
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
            return _once(("watch", session), functools.partial(EndingCollector, session, scheduler)), reason
        return None, "; ".join(reasons) or "no DRMAA library was found (DRMAA_LIBRARY_PATH can name one)"

    def _libraries(self) -> Iterator[tuple[Session, str, str]]:
        """Each library's session, with what the library calls itself, or else why it does not load."""
        for path in library.candidates(self._variables):
            session = _once(("session", path, self._address), functools.partial(Session, path, self._clients()))
            try:
                yield session, session.identify(self._settings.command_timeout), ""
            except (LibraryError, ChildLost) as error:
                yield session, "", f"the DRMAA library {path} does not load: {error}"

    def _clients(self) -> Mapping[str, str]:
        """The variables, less those of a job that this process is a part of."""
        variables = self._variables
        for name in SCHEDULERS:
            variables = commands.client_environment(schedulers.load(name), variables)
        return variables

    def _has(self, scheduler: Scheduler) -> bool:
        return shutil.which(scheduler.submit_command, path=self._variables.get("PATH", os.defpath)) is not None

    def _recognise(self, installed: Sequence[Scheduler]) -> Scheduler:
        said = "it is none that gridflow knows"
        for scheduler in installed:
            try:
                if scheduler.recognises(commands.asker(scheduler, self._settings, self._variables)):
                    return scheduler
            except Unanswered as error:
                said = str(error)
        # Running here instead would put the cluster's work on its login node.
        raise ConfigError(
            f"{installed[0].submit_command} is on PATH, but gridflow cannot tell whose it is ({said}): set "
            f"cluster_queue_manager to one of {', '.join(scheduler.name for scheduler in installed)}, or to local"
        )

    def _fall_back(self, why: str) -> Backend:
        if self._settings.drmaa == "require":
            raise _drmaa_is_required(why)
        if self._settings.fallback == "error":
            raise ConfigError(
                f'no scheduler can be used ({why}), and cluster_fallback is "error": '
                'put its commands on PATH, or set cluster_queue_manager to "local" to run on this machine'
            )
        message = 'statements run on this machine, since %s (set cluster_queue_manager to "local" if that is meant)'
        _once(("warning", why), lambda: logger.warning(message, why))
        return _local(is_fallback=True)

    def _cache(self, directory: str) -> str:
        return StateFolder(directory, self._settings).cache
