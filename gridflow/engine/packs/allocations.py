"""A driver's allocations, in groups that can run each other's statements. Only the engine's thread changes these."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gridflow.backends.base import AllocationSize, Backend
from gridflow.engine.submit import batching
from gridflow.model import Request, State, Status
from gridflow.model.claim import Claim
from gridflow.node.worker.allocation import TIME_TO_SPARE
from gridflow.store.submission import Submission

if TYPE_CHECKING:
    from gridflow.engine.attempt import LiveSubmission

# A wait that is shorter than this is not worth a further allocation.
_PATIENCE = 2.0


@dataclass(slots=True, eq=False)
class Allocation:
    asker: Submission
    """The submission whose job it is an element of."""
    element: int
    size: AllocationSize | None
    """`None` for one that another driver asked for."""
    accepted: float
    status: Status | None = None
    has_started: bool = False
    is_gone: bool = False
    is_spent: bool = False
    """It has declined a pack, as for want of time, so it is counted on for no other."""
    count: int = 0
    """The statements that it has been seen to start."""
    running: int = 0
    id: str = ""

    @property
    def worker(self) -> str:
        return f"{self.asker.token}-{self.element}"

    @property
    def is_running(self) -> bool:
        """One that has been requeued has started, and is pending again."""
        return self.has_started and not self.is_gone and not (self.status and self.status.state is State.PENDING)

    def could_run(self, request: Request) -> bool:
        need, seconds, size = request.resources, self.asker.resources.walltime, self.size
        is_usual = (need.walltime or 0) <= (self.asker.task_resources.walltime or 0)
        has_time = is_usual or not seconds or (need.walltime or 0) + TIME_TO_SPARE <= seconds
        return has_time and not self.is_spent and (size is None or size.slots_for(need) > 0)


@dataclass(slots=True, eq=False)
class AllocationGroup:
    name: str
    backend: Backend
    request: Request
    """That of its first pack."""
    is_own: bool = True
    """A dead driver's allocations are given no further statements."""
    allocations: dict[str, Allocation] = field(default_factory=dict)
    """By the name of the worker."""
    askers: dict[str, Submission] = field(default_factory=dict)
    packs: dict[LiveSubmission, None] = field(default_factory=dict)
    turns: int = 0
    last_start: float | None = None
    idle_since: float | None = None
    has_lost_any: bool = False
    polls: int = 0

    def add_job(self, asker: Submission, size: AllocationSize | None, now: float) -> None:
        if asker.token not in self.askers and asker.job is not None and asker.elements:
            self.askers[asker.token] = asker
            for element in range(asker.elements):
                one = Allocation(asker, element, size, now, id=self.backend.element_id(asker, asker.job, element))
                self.allocations[one.worker] = one

    def allocation_of(self, pack: Submission, claim: Claim, now: float) -> Allocation | None:
        """A worker may take a pack that was offered before its job was submitted."""
        worker = f"{claim.allocation[0] if claim.allocation else pack.token}-{claim.element}"
        if worker not in self.allocations:
            self.add_job(pack.asker_of(claim), None, now)
        return self.allocations.get(worker)

    def live(self) -> list[Allocation]:
        return [one for one in self.allocations.values() if not one.is_gone]

    def take_ended_jobs(self) -> Iterator[Submission]:
        needed = {one.asker.token for one in self.allocations.values() if one.running or not one.is_gone}
        if ended := self.askers.keys() - needed:
            self.allocations = {name: one for name, one in self.allocations.items() if one.asker.token in needed}
            yield from map(self.askers.pop, ended)

    @property
    def unstarted(self) -> int:
        return sum(pack.unstarted for pack in self.packs)

    def stalled_for(self, now: float, kind: str | None = None) -> float:
        """How long its statements, or those of one kind, have been running with no further one starting."""
        is_busy = any(pack.running and kind in (None, pack.request.history_name) for pack in self.packs)
        return now - self.last_start if is_busy and self.last_start is not None else 0.0

    def room_for(self, request: Request, size: AllocationSize) -> int:
        """Under `job_pack=K`: how many more statements its allocations could start without waiting for a slow one."""
        assert isinstance(request.pack, int)
        slots = size.slots_for(request.resources)
        free = (one for one in self.live() if one.running < slots and one.could_run(request))
        return max(0, sum(request.pack - one.count for one in free) - self.unstarted)

    def shortfall(self, request: Request, more: int, seconds_each: Callable[[str], float | None]) -> int:
        """Under `job_pack="auto"`: the allocations that it lacks, with so many more statements of this request."""
        counts = Counter({(request.history_name, self._slots(request)): more})
        for pack in self.packs:
            counts[pack.request.history_name, self._slots(pack.request)] += len(pack.attempts)
        live = [one for one in self.live() if one.could_run(request)]
        wanted = sum(batching.allocations_for(n, seconds_each(kind)) / slots for (kind, slots), n in counts.items())
        if any(one.has_started for one in live):
            # In allocations, were all the statements to run at once.
            width = sum(n / slots for (_, slots), n in counts.items())
            work = sum(n / slots * (seconds_each(kind) or 0) for (kind, slots), n in counts.items())
            if width <= len(live) or max(work / width, work / len(live) - work / width) <= _PATIENCE:
                return 0
        return max(math.ceil(wanted) - len(live), not live)

    def _slots(self, request: Request) -> int:
        return max(1, self.backend.allocation_for(request).slots_for(request.resources))
