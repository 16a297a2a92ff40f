"""The engine's mutable state. Only its own thread touches these."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from gridflow.backends.base import Backend
from gridflow.engine.loop import Loop
from gridflow.job import Job
from gridflow.model import NO_USAGE, Attempt, Request, State, Status, Task, Usage
from gridflow.model.resources import Resources
from gridflow.store.claim import Claim
from gridflow.store.driver import Driver
from gridflow.store.history import History
from gridflow.store.journal import AttemptRecord
from gridflow.store.submission import Submission


@dataclass(slots=True, eq=False)
class Ticket:
    """A statement that a caller is waiting for."""

    task: Task
    job: Job
    backend: Backend
    queued: float
    resources: Resources
    """What its next attempt asks for."""
    key: str = ""
    attempts: tuple[Attempt, ...] = ()
    retries_used: int = 0
    barren_packs: int = 0
    """How many packs in a row have held it without starting any statement at all."""
    rank: int | None = None
    flight: Flight | None = None
    superseded: str | None = None
    """The failed attempt whose entry stays open until the next one is in the journal."""
    cancel_cause: str | None = None
    is_hurried: bool = False
    """After Ctrl-C it is enough that the scheduler has accepted the cancellation."""

    @property
    def is_wanted(self) -> bool:
        return self.cancel_cause is None and not self.job.done()


@dataclass(slots=True, eq=False)
class Flight:
    """A ticket's attempt, from the intent to submit it until it is known how it ended."""

    ticket: Ticket
    submission: LiveSubmission
    entry: AttemptRecord
    claim: Claim | None = None
    verdict: Status | None = None
    """How the scheduler, or a backend that sees for itself, says that the job ended."""
    gone_since: float | None = None
    exit_seen: float | None = None
    unexplained: str = ""
    """Why accounting was given up on."""
    may_have_ended_unwatched: bool = False
    """It was adopted, and has not been seen alive since."""
    is_timed: bool = False
    """A timer is set to reconsider it."""
    is_stop_sent: bool = False

    @property
    def position(self) -> int:
        return self.entry.position

    @property
    def element(self) -> int | None:
        if not self.submission.sent.packed:
            return self.position
        return self.claim.element if self.claim else None

    @property
    def has_proof(self) -> bool:
        """Whether the wrapper has recorded an exit that no requeue can undo."""
        return self.claim is not None and self.claim.exit is not None and self.claim.exit.is_conclusive

    @property
    def is_live(self) -> bool:
        return self.ticket.flight is self


@dataclass(slots=True, eq=False)
class LiveSubmission:
    sent: Submission
    request: Request
    backend: Backend
    is_adopted: bool = False
    """Other drivers may then be watching other statements of it."""
    flights: dict[int, Flight] = field(default_factory=dict)
    accepted: float | None = None
    """When its id became known. A listing that was asked for before then says nothing of it."""
    is_being_sent: bool = False
    has_early_news: bool = False
    early_reports: list[tuple[Flight, Status | None]] = field(default_factory=list)
    """A quick job can be heard from before the reply to its submission."""
    is_in_doubt: bool = False
    """It may yet reach the scheduler, though it has been given up."""
    live_elements: int = 0
    """Of a pack: the allocations that were last seen in the queue."""
    last_start: float | None = None
    """Of a pack: when one of its statements was last seen to start."""
    has_cancelled_spares: bool = False

    @property
    def batch(self) -> Submission:
        return self.sent

    @property
    def weight(self) -> int:
        """What it counts for under `max_submitted`."""
        return self.live_elements if self.batch.packed else len(self.flights)

    def element_id(self, element: int) -> str:
        assert self.sent.job is not None
        return self.backend.element_id(self.batch, self.sent.job, element)


@dataclass(frozen=True, slots=True)
class Ending:
    state: State
    cause: str = ""
    usage: Usage = NO_USAGE
    may_retry: bool = True


class Outcomes(Protocol):
    """Where the parts of the engine bring what they have found out."""

    def reconsider(self, flight: Flight) -> None: ...

    def accept(self, submission: LiveSubmission, job: str, executor: str) -> None: ...

    def take_claim(self, flight: Flight, claim: Claim | None) -> None: ...

    def take_status(self, flight: Flight, status: Status | None) -> None: ...

    def settle(self, flight: Flight, ending: Ending) -> None: ...

    def send_again(self, flights: Iterable[Flight]) -> None: ...

    def abandon(self, flight: Flight, cause: str) -> None: ...

    def retire_if_empty(self, submission: LiveSubmission) -> None: ...


@dataclass(slots=True)
class Board:
    """What all the parts of one engine share."""

    loop: Loop
    driver: Driver
    history: History
    tickets: dict[Job, Ticket] = field(default_factory=dict)
    """Those that have not ended."""
    submissions: dict[str, LiveSubmission] = field(default_factory=dict)
    """By token."""

    def of(self, backend: Backend) -> list[LiveSubmission]:
        return [submission for submission in self.submissions.values() if submission.backend is backend]

    def flight(self, ref: str) -> Flight | None:
        token, _, position = ref.partition(".")
        submission = self.submissions.get(token)
        return submission.flights.get(int(position)) if submission and position.isdecimal() else None
