"""An attempt and a submission as their driver holds them. Only the engine's thread changes these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gridflow.backends.base import Backend
from gridflow.engine.loop import Alarm
from gridflow.job import Job
from gridflow.model import Attempt, Request, Result, Task
from gridflow.model.lifecycle import AttemptState, Evidence
from gridflow.model.resources import Resources
from gridflow.model.verdict import Terms
from gridflow.store.journal import AttemptRecord
from gridflow.store.submission import Submission

if TYPE_CHECKING:
    from gridflow.engine.packs.allocations import Allocation, AllocationGroup

_WAITING, _NO_TERMS = AttemptState(), Terms()


@dataclass(slots=True, eq=False)
class LiveAttempt:
    task: Task
    job: Job
    backend: Backend
    queued: float
    resources: Resources
    key: str = ""
    earlier: tuple[Attempt, ...] = ()
    retries_used: int = 0
    barren_packs: int = 0
    """How many packs in a row have held the task without starting any statement at all."""
    rank: int | None = None
    after: Sequence[Job] = ()
    """The jobs that must complete first."""
    supersedes: str | None = None
    """The failed attempt whose record stays open until this one is in the journal."""
    state: AttemptState = _WAITING
    """Only `Engine.tell` changes it."""
    terms: Terms = _NO_TERMS
    backlog: list[Evidence] | None = None
    """While its files are being read or its submission sent, other evidence waits here."""
    alarm: Alarm | None = None
    submission: LiveSubmission = field(init=False)
    record: AttemptRecord = field(init=False)
    """Both are set when it stops `WAITING`."""

    @property
    def is_wanted(self) -> bool:
        return self.state.cancel is None and not self.job.done()

    @property
    def open_refs(self) -> list[str]:
        """The records by which another driver could go on with the task."""
        return list(filter(None, (self.record.ref if hasattr(self, "record") else None, self.supersedes)))

    @property
    def results_before(self) -> list[Result]:
        """Those of the jobs `after`, once they have all completed."""
        return [job._outcome for job in self.after if job._outcome]

    @property
    def element(self) -> tuple[Submission, int]:
        """The submission whose job runs it, and the element. A pack's first stands for one that is not known."""
        stored, position = self.submission.stored, self.record.position
        if allocation := self.submission.running.get(position):
            return allocation.asker, allocation.element
        return stored, 0 if stored.packed else position

    @property
    def element_id(self) -> str:
        asker, element = self.element
        return self.backend.element_id(asker, str(asker.job), element)

    def successor(self) -> LiveAttempt:
        inherited = (self.key, self.earlier, self.retries_used, self.barren_packs, self.rank, self.after)
        return LiveAttempt(self.task, self.job, self.backend, self.queued, self.resources, *inherited)


@dataclass(slots=True, eq=False)
class LiveSubmission:
    stored: Submission
    request: Request
    backend: Backend
    is_adopted: bool = False
    """Other drivers may then be watching other statements of it."""
    attempts: dict[int, LiveAttempt] = field(default_factory=dict)
    accepted: float | None = None
    """When its id became known. A listing that was asked for before then says nothing of it."""
    is_in_doubt: bool = False
    """It may yet reach the scheduler, though it has been given up."""
    group: AllocationGroup | None = None
    """Of a pack."""
    running: dict[int, Allocation] = field(default_factory=dict)
    """Of a pack, by position: where each statement that has started, and has not ended, is."""
    has_started: bool = False
    unfit: set[str] = field(default_factory=set)
    """The workers that have said that they have no room for its statements."""

    @property
    def unstarted(self) -> int:
        return len(self.attempts) - len(self.running)

    def element_id(self, element: int) -> str:
        assert self.stored.job is not None
        return self.backend.element_id(self.stored, self.stored.job, element)
