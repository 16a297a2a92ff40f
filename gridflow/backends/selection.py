"""Which backend a request goes to: this machine, the caller's own job, Kubernetes, or the site's batch scheduler.

All but the first are imported only when they are wanted, so that a local run starts quickly.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from gridflow.backends.base import Backend
from gridflow.backends.local import LocalBackend
from gridflow.config import load_settings
from gridflow.errors import ConfigError
from gridflow.model import Request, Variables
from gridflow.model.settings import ALLOCATION, OTHER_BACKENDS, Settings
from gridflow.schedulers import load
from gridflow.store.folder import StateFolder

if TYPE_CHECKING:
    from gridflow.backends.batch.site import Site

logger = logging.getLogger("gridflow.selection")

T = TypeVar("T")

_lock = threading.RLock()
_made: dict[Hashable, Any] = {}


def choose(request: Request) -> Backend:
    """The same object for equal circumstances, so that one status query covers all of their jobs."""
    settings = request.settings
    if request.local or settings.queue_manager == "local":
        return _local()
    if settings.queue_manager == "kubernetes":
        return _kubernetes(settings, request.variables, request.directory)
    if settings.queue_manager == ALLOCATION:
        return _allocation(settings, request.directory)
    site = _site(settings, request.variables)
    scheduler, why = site.detect()
    return site.backend(scheduler, request.directory) if scheduler else _fall_back(settings, why)


def backend_named(name: str, settings: Settings, directory: str) -> Backend:
    """The backend that can watch and cancel the jobs that a journal records under this name."""
    if name == "local":
        return _local()
    if name == "kubernetes":
        return _kubernetes(settings, tuple(os.environ.items()), directory)
    if name == ALLOCATION:
        return _allocation(settings, directory)
    return _site(settings).command_line(load(name), directory)


def detect(settings: Settings) -> tuple[str | None, str]:
    """The backend's name, or `None` if no scheduler is here, and why. `ConfigError` if one is here but unnamed."""
    if settings.queue_manager in OTHER_BACKENDS:
        return settings.queue_manager, f'cluster_queue_manager is "{settings.queue_manager}"'
    scheduler, why = _site(settings).detect()
    return scheduler.name if scheduler else None, why


def drmaa_status(name: str, settings: Settings) -> tuple[bool, str]:
    """Whether DRMAA can be used for this scheduler, with the library's path or the reason why not."""
    if name in OTHER_BACKENDS:
        return False, f"DRMAA does not apply to {name}"
    watch, reason = _site(settings).drmaa(load(name))
    return (True, watch.session.path) if watch and watch.session.is_open else (False, reason)


def start_session() -> None:
    """Open the DRMAA session now. Where jobs would not go through DRMAA, this does nothing, unless it is required."""
    settings = load_settings()
    if settings.drmaa == "never" or settings.queue_manager in OTHER_BACKENDS:
        return
    name, reason = detect(settings)
    is_open, reason = drmaa_status(name, settings) if name else (False, reason)
    if not is_open:
        _site(settings).refuse_if_drmaa_is_required(reason)
    logger.info("the DRMAA session is open (%s)" if is_open else "there is no DRMAA session: %s", reason)


def close_session() -> None:
    """Close the DRMAA session. Its jobs run on and are still watched, and the next submission opens another."""
    from gridflow.backends.batch.drmaa.session import Session

    with _lock:
        sessions = [session for session in _made.values() if isinstance(session, Session)]
    for session in sessions:
        session.close()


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


def _local(is_fallback: bool = False) -> Backend:
    return _once(("local", is_fallback), lambda: LocalBackend(is_fallback))


def _kubernetes(settings: Settings, variables: Variables, directory: str) -> Backend:
    from gridflow.backends.kubernetes import KubernetesBackend

    key = ("kubernetes", settings, directory, dict(variables).get("KUBECONFIG"))
    return _once(key, lambda: KubernetesBackend(settings, StateFolder(directory, settings).cache))


def _allocation(settings: Settings, directory: str) -> Backend:
    from gridflow.backends.allocation import AllocationBackend

    variables = dict(os.environ)
    return _once(
        ALLOCATION, lambda: AllocationBackend(variables, lambda name: backend_named(name, settings, directory))
    )


def _site(settings: Settings, variables: Variables | None = None) -> Site:
    from gridflow.backends.batch.site import Site

    return Site(settings, tuple(os.environ.items()) if variables is None else variables, _once)


def _fall_back(settings: Settings, why: str) -> Backend:
    _site(settings, ()).refuse_if_drmaa_is_required(why)
    if settings.fallback == "error":
        raise ConfigError(
            f'no scheduler can be used ({why}), and cluster_fallback is "error": '
            'put its commands on PATH, or set cluster_queue_manager to "local" to run on this machine'
        )
    message = 'statements run on this machine, since %s (set cluster_queue_manager to "local" if that is meant)'
    _once(("warning", why), lambda: logger.warning(message, why))
    return _local(is_fallback=True)
