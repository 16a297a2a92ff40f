"""What a session knows of jobs: the endings that it was told of, and the states that it has been asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence

from gridflow.backends.batch.drmaa.session import Session
from gridflow.model import State, Status
from gridflow.model.resources import Resources
from gridflow.schedulers.base import Scheduler

# Each is a request to the controller, so a long list is asked about in turns.
STATES_PER_POLL = 20

_UNASKED = Status(State.PENDING)
_WAITING = {
    "queued_active": "",
    "system_on_hold": "held",
    "user_on_hold": "held",
    "user_system_on_hold": "held",
    "undetermined": "undetermined",
}


class EndingCollector:
    """There is one for each session, since an ending is handed over only once."""

    def __init__(self, session: Session, scheduler: Scheduler) -> None:
        self.session = session
        self.scheduler = scheduler
        self._lock = threading.Lock()
        self._awaited: dict[str, tuple[str, Resources]] = {}
        self._endings: dict[str, Status] = {}
        self._states: dict[str, tuple[int, Status | None]] = {}
        """The turn at which each element was last asked about, and the answer; `None` once it has left the queue."""
        self._turn = 0

    def submit(self, timeout: float, resources: Resources, count: int, **template: object) -> str:
        scheduler = self.scheduler
        # The lock keeps an ending from being reaped before its job is awaited.
        with self._lock:
            job = scheduler.drmaa_job_id(self.session.call("submit", timeout, count=count, **template), count > 1)
            if scheduler.drmaa_reports_endings:
                elements = [job] if count == 1 else [scheduler.element_id(job, position) for position in range(count)]
                self._awaited.update({scheduler.drmaa_id(element): (element, resources) for element in elements})
        return job

    def reap(self, timeout: float) -> None:
        """Collect the endings that the library has been sent. This asks the controller nothing."""
        if not (self.scheduler.drmaa_reports_endings and self.session.is_open):
            return
        with self._lock:
            for library_id, usage in self.session.call("reap", timeout).items():
                if awaited := self._awaited.pop(library_id, None):
                    element, resources = awaited
                    if ending := self.scheduler.drmaa_ending(usage, resources):
                        self._endings[element] = ending

    def endings(self) -> Mapping[str, Status]:
        return self._endings.copy()

    def listing(self, elements: Sequence[str], timeout: float) -> dict[str, Status]:
        """For a host without the status command. An element counts as live until the library says otherwise."""
        with self._lock:
            known = {e: self._states.get(e, (0, _UNASKED)) for e in elements if e not in self._endings}
            live = {element: status for element, (_, status) in known.items() if status}
            due = sorted(live, key=lambda element: known[element][0])[:STATES_PER_POLL]
            words = self.session.call("states", timeout, ids=[self.scheduler.drmaa_id(element) for element in due])
            self._turn += 1
            for element, word in zip(due, words, strict=True):
                status = _status(word)
                self._states[element] = (self._turn, status)
                if status:
                    live[element] = status
                else:
                    del live[element]
            return live

    def forget(self, elements: Iterable[str]) -> None:
        for element in elements:
            self._awaited.pop(self.scheduler.drmaa_id(element), None)
            self._endings.pop(element, None)
            self._states.pop(element, None)


def _status(word: str | None) -> Status | None:
    # "done" is no proof of success: slurm-drmaa says it of any running job that has vanished.
    if word is None or word in ("done", "failed"):
        return None
    if word in _WAITING:
        return Status(State.PENDING, _WAITING[word])
    return Status(State.RUNNING, "" if word == "running" else word)
