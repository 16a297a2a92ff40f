"""What the engine asks of a backend. Every method but the id helpers may block: the engine calls it off its loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from gridflow import process
from gridflow.model import Request, Status, Task
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers.base import Inquiry, Queue
from gridflow.store.submission import Submission

Report = Callable[[Mapping[int, Status]], None]
"""Tells the engine, from any thread and without waiting for a poll, of the statements at these positions.

By the time of a final status with `is_proof`, the output is in `submission.log(position)` plus `.out` and `.err`.
"""


@dataclass(frozen=True, slots=True)
class Receipt:
    job: str
    executor: str
    """The name of the public class for the path that the job took."""


@dataclass(frozen=True, slots=True)
class Listing:
    statuses: Mapping[str, Status]
    """By element id. An element that is absent is no longer known to the scheduler."""
    age: float = 0.0
    """How long before the call the question was put: a job submitted since then is absent without having ended."""


@dataclass(frozen=True, slots=True)
class AllocationSize:
    """Of one of a pack's allocations."""

    asked: Resources
    """Its request, but for its time."""
    room: Resources | None = None
    """What it is expected to share out. `None` if it runs one statement at a time."""

    def slots_for(self, need: Resources) -> int:
        if self.room is None:
            return 1
        pairs = ((self.room.threads, need.threads), (self.room.memory, need.memory), (self.room.gpus, need.gpus))
        return min(whole // each for whole, each in pairs if each and whole is not None)


class Backend(ABC):
    name: str
    """The `cluster_queue_manager` whose jobs this backend watches."""
    executor: str
    accounting_name: str = "accounting"
    max_elements: int | None = None
    """The most elements that one submission may have: 1 for a scheduler without arrays."""
    job_variables: tuple[str, ...] = ()
    """Prefixes of the variables that the scheduler sets inside a job, which adoption ignores."""

    fixed_allocations = 0
    """For a backend that cannot have more or fewer allocations than this."""

    has_workers: ClassVar[bool] = False
    """Whether a worker runs its statements even when they are not packed."""
    outlives_host: ClassVar[bool] = True
    """Whether jobs survive a crash of the driver's host, so that their record must."""
    opens_logs: ClassVar[bool] = True
    """Whether the scheduler opens a log in `submission.logs` before it starts a job."""
    shares_disk: ClassVar[bool] = True
    """Whether the driver is sure to see the files that jobs make."""
    note_interval: ClassVar[float] = 0.01
    """How soon after any news it is worth looking for the notes that its jobs leave in the inbox."""
    gather_time: ClassVar[float] = 0.03
    """How long to wait for more tasks that could join an array."""

    def prepare(self, request: Request) -> Request:
        """Check a request in the caller's thread, and complete it. Raises `ConfigError`."""
        return request

    @abstractmethod
    def submit(self, submission: Submission, request: Request, tasks: Sequence[Task], report: Report) -> Receipt:
        """Submit `submission.elements` elements that ask for `submission.resources`. Raises a `BackendError`."""

    def offer(self, submission: Submission, request: Request, tasks: Sequence[Task]) -> None:
        """Write a pack that asks for no allocation, for the workers of those that its group has."""
        raise NotImplementedError(f"{self.name} runs no packs")

    def allocation_for(self, request: Request) -> AllocationSize:
        """For a request that `prepare` has passed. Does not block."""
        return AllocationSize(request.resources)

    def group_key(self, request: Request) -> Hashable:
        """Equal for the requests whose statements may run in each other's allocations. Does not block."""
        size = self.allocation_for(request)
        kind = replace(size.asked, walltime=bool(request.resources.walltime))
        if size.room:
            kind = replace(kind, threads=1, memory=None, gpus=bool(kind.gpus))
        return self, kind, request.pack, request.settings, request.variables, process.resource_limits()

    def linger(self, settings: Settings) -> float:
        return settings.pack_linger

    @abstractmethod
    def element_id(self, submission: Submission, job: str, position: int) -> str:
        """The id of one element. Anything after a `;` says where to ask for it, and is not shown to users."""

    @abstractmethod
    def poll(self, jobs: Mapping[str, Submission]) -> Listing:
        """One question for all these jobs, which another driver may have submitted. Raises `Unanswered`."""

    @abstractmethod
    def cancel(self, ids: Sequence[str]) -> None:
        """Stop whole jobs or single elements; those that have ended are no error. Raises `Unanswered`."""

    @abstractmethod
    def find(self, submission: Submission) -> str | None:
        """The id of a submission that may or may not have arrived. Raises `Unanswered`."""

    def withdraw(self, submission: Submission, position: int) -> bool:
        """Try to make sure, without the scheduler, that a statement never starts. False if it has, or still may."""
        return submission.withdraw(position)

    def account(self, inquiries: Sequence[Inquiry]) -> Mapping[str, Status] | None:
        """How the elements of jobs that are no longer listed ended; `None` if no account is kept.

        Raises `Unanswered`.
        """
        return None

    def explain(self, submission: Submission, element: int, status: Status) -> Status:
        """Sharpen an ending with what only this backend can read."""
        return status

    def release(self, submission: Submission, job: str) -> None:  # noqa: B027
        """Remove what the backend keeps of a job, once the journal holds how all of its statements ended."""

    def queues(self) -> Sequence[Queue]:
        """The queues as `prepare` last saw them. Does not block."""
        return ()

    def latency_wait(self, settings: Settings) -> float:
        """How long a file that a job wrote can take to show here. Does not block."""
        return settings.latency_wait

    def top_up_wait(self, settings: Settings) -> float:
        """How long a queue that is nearly full is left before more is sent. Does not block."""
        return settings.poll_interval

    def limits_address_space(self, request: Request) -> bool:
        return request.settings.memory_ulimit
