"""The life of an attempt: `advance` turns its state and one piece of evidence into the next state, and what to do.

Nothing here reads a disk or a clock. `jobs`, `status` and the web call it too, on what they read from the disk.

Below each phase is the evidence that leads to another. Other evidence leaves the phase as it is. A test holds this list
to the code.

WAITING: It is in no submission yet.
    Attached -> SUBMITTING, ENDED
    Cancel, TakeBack -> ENDED
SUBMITTING: The id is not yet known.
    Accepted -> QUEUED, WITHDRAWING
    TakeBack -> WITHDRAWING, WITHDRAWN, ENDED
    Listed -> QUEUED, RUNNING, EXITED, LEFT, WITHDRAWING, ENDED
    Reading -> RUNNING, KILLED, EXITED, WITHDRAWING, WITHDRAWN, ENDED
    Unreadable -> ABANDONED
QUEUED: The scheduler has it.
    Listed -> RUNNING, EXITED, LEFT, WITHDRAWING, ENDED
    Reading -> RUNNING, KILLED, EXITED, WITHDRAWING, WITHDRAWN, ENDED
    Cancel, TakeBack -> WITHDRAWING
    Unreadable -> ABANDONED
RUNNING: Its claim or the backend says so.
    Reading -> KILLED, EXITED, WITHDRAWING, WITHDRAWN, ENDED
    Listed -> QUEUED, EXITED, LEFT, WITHDRAWING, ENDED
    Cancel, TakeBack -> WITHDRAWING
    Unreadable -> ABANDONED
KILLED: A signal ended it. The scheduler may requeue it.
    Reading -> RUNNING, EXITED, WITHDRAWING, ENDED
    Listed -> EXITED, LEFT, ENDED
    Cancel -> WITHDRAWING
    Unreadable -> ABANDONED
EXITED: Its exit is proven. Its outputs, or word that memory was the cause, are awaited.
    Reading, Listed -> ENDED
    Unreadable -> ABANDONED
LEFT: It left the queue without proof. Its claim and accounting are asked.
    Reading -> EXITED, WITHDRAWING, ENDED
    Listed -> QUEUED, RUNNING, KILLED, EXITED, WITHDRAWING, ENDED
    Cancel -> WITHDRAWING
    Unreadable -> ABANDONED
WITHDRAWING: The driver tries to take the claim, so that no job can.
    Reading -> WITHDRAWN, CANCELLING, RUNNING, KILLED, EXITED, LEFT, ENDED
    Listed -> ENDED
    Unreadable -> CANCELLING, ENDED, ABANDONED
CANCELLING: The scheduler is being told.
    CancelAnswered -> STOPPING, ENDED, ABANDONED
STOPPING: The job has yet to go.
    Reading, Listed -> ENDED
    Unreadable -> ENDED, ABANDONED
ENDED: It has its result. verdict.py words that.
WITHDRAWN: It never started, and never will. The task is sent again.
ABANDONED: Nothing can be learnt of it. The caller gets `lost`, and the record stays open for a later run.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from gridflow.model import State, Status
from gridflow.model.claim import Claim
from gridflow.model.verdict import Ending, Terms, by_exit, by_scheduler, explains_nothing, or_out_of_memory, usage_of

CANCELLED_FROM_OUTSIDE = "cancelled with gridflow cancel"
UNEXPLAINED = Status(State.LOST)
"""The verdict on a job that is no longer listed, until accounting has been asked."""

_SEND_AGAIN = Ending(State.PENDING)
_LOOK_FOR_OUTPUTS, _LOOK_FOR_EXIT, _LONGEST_PAUSE = 0.25, 1.0, 5.0


class Phase(Enum):
    WAITING = auto()
    SUBMITTING = auto()
    QUEUED = auto()
    RUNNING = auto()
    KILLED = auto()
    EXITED = auto()
    LEFT = auto()
    WITHDRAWING = auto()
    CANCELLING = auto()
    STOPPING = auto()
    ENDED = auto()
    WITHDRAWN = auto()
    ABANDONED = auto()


FINAL = (Phase.ENDED, Phase.WITHDRAWN, Phase.ABANDONED)


class Action(Enum):
    READ = auto()
    """Read the attempt's files. While it is `WITHDRAWING` or `STOPPING`, first try to take its claim."""
    ACCOUNT = auto()
    CANCEL = auto()


@dataclass(frozen=True, slots=True)
class Attached:
    """The attempt has its place in a submission."""

    is_adopted: bool = False
    ending: Ending | None = None
    """How an earlier driver saw it end."""


@dataclass(frozen=True, slots=True)
class Accepted:
    """The scheduler's id for the submission is known."""


@dataclass(frozen=True, slots=True)
class Note:
    """The attempt's files may have changed."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What the files said, after all earlier evidence had arrived."""

    claim: Claim | None = None
    is_withdrawn: bool = False
    is_stopped: bool = False
    missing: tuple[str, ...] = ()
    failed_allocation: bool = False
    verdict: Status | None = None
    """The scheduler's verdict, as its own log of the job explains it."""


@dataclass(frozen=True, slots=True)
class Unreadable:
    error: str


@dataclass(frozen=True, slots=True)
class Listed:
    """What a backend says of the job. `None` means that it is no longer listed."""

    status: Status | None


@dataclass(frozen=True, slots=True)
class Cancel:
    cause: str
    is_hurried: bool = False
    """After Ctrl-C it is enough that the scheduler has been told."""


@dataclass(frozen=True, slots=True)
class CancelAnswered:
    has_failed: bool = False


@dataclass(frozen=True, slots=True)
class TakeBack:
    """Unless a job has claimed the statement, it gets this ending, or by default is sent again."""

    ending: Ending = _SEND_AGAIN
    is_certain: bool = False
    """No scheduler has the job, so there is no claim to look for."""


Evidence = Attached | Accepted | Note | Reading | Unreadable | Listed | Cancel | CancelAnswered | TakeBack


class AttemptState(NamedTuple):
    phase: Phase = Phase.WAITING
    since: float = 0.0
    claim: Claim | None = None
    verdict: Status | None = None
    """The backend's word that the job is over."""
    cancel: Cancel | None = None
    ending: Ending | None = None
    """How it ended; before that, how it will end if it never starts."""
    is_withdrawn: bool = False
    """Its statement has not started, and now never will."""
    is_unwatched: bool = False
    """It was adopted, and has not been seen alive since."""
    unreadable_since: float | None = None

    @property
    def shown(self) -> State:
        """The phase in the words of `Job.state`."""
        if self.ending and self.phase in FINAL:
            return self.ending.state
        is_started = self.claim is not None and (self.claim.exit is None or self.has_proof)
        return State.RUNNING if self.phase in (Phase.RUNNING, Phase.EXITED) or is_started else State.PENDING

    @property
    def has_proof(self) -> bool:
        """Whether the statement is known to be over in a way that no requeue can undo."""
        if self.verdict and self.verdict.is_proof:
            return True
        return self.claim is not None and self.claim.exit is not None and self.claim.exit.is_conclusive


class Step(NamedTuple):
    state: AttemptState
    action: Action | None = None
    delay: float = 0.0


def advance(state: AttemptState, evidence: Evidence, terms: Terms, now: float) -> Step:
    phase = state.phase
    match evidence:
        case Cancel():
            return _on_cancel(state, evidence, now)
        case _ if phase in FINAL:
            pass
        case Listed(status):
            return _on_status(state, status, terms, now)
        case Note() if phase is not Phase.CANCELLING:
            return Step(state, Action.READ)
        case Reading():
            return _on_reading(state, evidence, terms, now)
        case Unreadable(error):
            return _on_unreadable(state, error, terms, now)
        case Attached(is_adopted, ending):
            state = _enter(state._replace(is_unwatched=is_adopted), Phase.SUBMITTING, now)
            return _end(state, ending) if ending else Step(state, Action.READ if is_adopted else None)
        case Accepted() if phase is Phase.SUBMITTING:
            return _withdraw(state, now) if state.cancel else Step(_enter(state, Phase.QUEUED, now))
        case TakeBack(ending, True) if phase in (Phase.WAITING, Phase.SUBMITTING):
            return _never_started(state, ending)
        case TakeBack(ending) if phase in (Phase.SUBMITTING, Phase.QUEUED, Phase.RUNNING):
            return _withdraw(state._replace(ending=ending), now)
        case CancelAnswered(has_failed) if phase is Phase.CANCELLING:
            return _on_cancel_answered(state, has_failed, terms, now)
    return Step(state)


def _on_cancel(state: AttemptState, cancel: Cancel, now: float) -> Step:
    if state.cancel:
        cancel = Cancel(state.cancel.cause, state.cancel.is_hurried or cancel.is_hurried)
    state = state._replace(cancel=cancel)
    if state.phase is Phase.WAITING:
        return _end(state, Ending(State.CANCELLED, cancel.cause))
    if state.phase in (Phase.QUEUED, Phase.RUNNING, Phase.KILLED, Phase.LEFT):
        # Taking the claim comes first: it needs no scheduler, and holds even if the cancellation is lost.
        return _withdraw(state, now)
    return Step(state, Action.READ if state.phase in (Phase.EXITED, Phase.STOPPING) else None)


def _on_status(state: AttemptState, status: Status | None, terms: Terms, now: float) -> Step:
    is_being_stopped = state.phase in (Phase.WITHDRAWING, Phase.CANCELLING, Phase.STOPPING)
    if status and not status.state.is_final and not status.stuck:
        if is_being_stopped or state.has_proof:
            return Step(state)
        if state.verdict or state.is_unwatched:
            state = state._replace(verdict=None, is_unwatched=False)
        if state.claim:
            return Step(_enter(state, Phase.KILLED if state.claim.exit else Phase.RUNNING, now))
        return Step(_enter(state, Phase.RUNNING if status.state is State.RUNNING else Phase.QUEUED, now))
    if status and (status.is_proof or not state.verdict or state.verdict is UNEXPLAINED):
        state = state._replace(verdict=status)
    elif not state.verdict:
        state = state._replace(verdict=UNEXPLAINED)
    if state.phase is Phase.CANCELLING:
        return Step(state)
    if status and status.is_proof and status.state is State.COMPLETED and not terms.requires_outputs:
        return _end(state, Ending(State.COMPLETED, usage=status.usage, value=status.value))
    if is_being_stopped:
        return Step(state, Action.READ)
    if state.has_proof:
        return Step(_enter(state, Phase.EXITED, now), Action.READ)
    if state.claim is None and state.verdict is not UNEXPLAINED:
        return _withdraw(state, now)
    return Step(_enter(state, Phase.LEFT, now), Action.READ)


def _on_reading(state: AttemptState, reading: Reading, terms: Terms, now: float) -> Step:
    # A worker records a start before it knows whether the statement has just been withdrawn.
    claim, verdict = None if reading.is_withdrawn else reading.claim or state.claim, reading.verdict or state.verdict
    cancel = state.cancel or (Cancel(CANCELLED_FROM_OUTSIDE) if reading.is_stopped else None)
    state = state._replace(claim=claim, cancel=cancel, is_withdrawn=reading.is_withdrawn, unreadable_since=None)
    if state.has_proof:
        return _conclude(_enter(state, Phase.EXITED, now), reading, terms, now)
    if state.phase is Phase.WITHDRAWING and state.ending:
        if claim is None:
            return _never_started(state, state.ending)
        if claim.job is None:
            died = Ending(State.LOST, "its job died while claiming it")
            return _wait(state, terms.latency_wait, _LOOK_FOR_EXIT, now) or _end(state, died)
        state = state._replace(ending=None)
    if cancel:
        return _go_on_cancelling(state, terms, now)
    if verdict is None and reading.is_withdrawn:
        return _never_started(state, _SEND_AGAIN)
    if verdict is None:
        return Step(_enter(state, Phase.KILLED if claim.exit else Phase.RUNNING, now) if claim else state)
    if verdict is UNEXPLAINED:
        return Step(_enter(state, Phase.LEFT, now), Action.ACCOUNT)
    if claim and not (claim.exit or claim.dying) and explains_nothing(verdict):
        state = _enter(state, Phase.LEFT, now)
        if step := _wait(state, terms.latency_wait, _LOOK_FOR_EXIT, now):
            return step
    return _end(state, or_out_of_memory(by_scheduler(verdict, claim, terms), reading.failed_allocation, terms))


def _conclude(state: AttemptState, reading: Reading, terms: Terms, now: float) -> Step:
    verdict, usage = reading.verdict or state.verdict, usage_of(state.claim, state.verdict, terms)
    if verdict and verdict.is_proof:
        ending = Ending(
            verdict.state, verdict.detail * (verdict.state is not State.COMPLETED), usage, value=verdict.value
        )
    else:
        assert state.claim and state.claim.exit
        ending = by_exit(state.claim.exit, verdict, usage, terms)
    if ending.state is State.COMPLETED and reading.missing:
        can_lag = not (state.is_unwatched or state.cancel)
        if step := _wait(state, terms.latency_wait * can_lag, _LOOK_FOR_OUTPUTS, now):
            return step
        if terms.requires_outputs:
            ending = Ending(State.FAILED, f"it exited 0 without making {', '.join(reading.missing)}", usage)
    # A statement can fail in the ordinary way because the kernel killed one of its processes; a retry must know.
    may_be_memory = ending.state is State.FAILED and not (verdict or terms.is_packed or state.cancel or reading.missing)
    if may_be_memory and (step := _wait(state, terms.memory_wait, terms.memory_wait, now)):
        return step
    if state.cancel and ending.state is not State.COMPLETED:
        return _cancelled(state, terms)
    return _end(state, or_out_of_memory(ending, reading.failed_allocation, terms))


def _go_on_cancelling(state: AttemptState, terms: Terms, now: float) -> Step:
    assert state.cancel
    if state.phase is Phase.WITHDRAWING:
        return Step(_enter(state, Phase.CANCELLING, now), Action.CANCEL)
    if state.phase is not Phase.STOPPING:
        return _withdraw(state, now)
    # What a job was writing can only be marked as half-written once it has stopped.
    is_enough = state.cancel.is_hurried and not terms.has_writes
    has_stopped = state.is_withdrawn or state.verdict or (state.claim and state.claim.exit)
    return _cancelled(state, terms) if is_enough or has_stopped else Step(state)


def _on_cancel_answered(state: AttemptState, has_failed: bool, terms: Terms, now: float) -> Step:
    if state.is_withdrawn:
        return _cancelled(state, terms)
    if has_failed and state.cancel and state.cancel.is_hurried:
        return _abandon(state, "the scheduler could not be told to cancel it")
    return Step(_enter(state, Phase.STOPPING, now), Action.READ)


def _on_unreadable(state: AttemptState, error: str, terms: Terms, now: float) -> Step:
    if state.phase is Phase.WITHDRAWING and state.ending and not state.ending.may_retry:
        return _end(state, state.ending)
    if state.cancel and not state.ending and state.phase in (Phase.WITHDRAWING, Phase.STOPPING):
        step = _go_on_cancelling(state, terms, now)
        if step.state.phase is not Phase.STOPPING:
            return step
    began = now if state.unreadable_since is None else state.unreadable_since
    if now - began > terms.outage_wait:
        return _abandon(state, f"its record cannot be read: {error}")
    pause = min(max(_LOOK_FOR_OUTPUTS, (now - began) / 2), _LONGEST_PAUSE)
    return Step(state._replace(unreadable_since=began), Action.READ, pause)


def _enter(state: AttemptState, phase: Phase, now: float) -> AttemptState:
    return state if state.phase is phase else state._replace(phase=phase, since=now)


def _withdraw(state: AttemptState, now: float) -> Step:
    return Step(_enter(state, Phase.WITHDRAWING, now), Action.READ)


def _wait(state: AttemptState, patience: float, pause: float, now: float) -> Step | None:
    left = state.since + patience - now
    return Step(state, Action.READ, min(left, pause)) if left > 0 else None


def _never_started(state: AttemptState, ending: Ending) -> Step:
    state = state._replace(is_withdrawn=True)
    return Step(state._replace(phase=Phase.WITHDRAWN)) if ending is _SEND_AGAIN else _end(state, ending)


def _cancelled(state: AttemptState, terms: Terms) -> Step:
    assert state.cancel
    return _end(state, Ending(State.CANCELLED, state.cancel.cause, usage_of(state.claim, state.verdict, terms)))


def _abandon(state: AttemptState, cause: str) -> Step:
    return Step(state._replace(phase=Phase.ABANDONED, ending=Ending(State.LOST, cause)))


def _end(state: AttemptState, ending: Ending) -> Step:
    return Step(state._replace(phase=Phase.ENDED, ending=ending))
