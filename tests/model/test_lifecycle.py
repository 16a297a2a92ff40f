"""`advance`, on every state that any order of evidence can reach."""

import functools
import itertools
import re

from gridflow.model import State, Status, lifecycle
from gridflow.model.claim import Claim, Exit
from gridflow.model.lifecycle import (
    FINAL,
    Accepted,
    Attached,
    AttemptState,
    Cancel,
    CancelAnswered,
    Listed,
    Note,
    Phase,
    Reading,
    TakeBack,
    Unreadable,
    advance,
)
from gridflow.model.verdict import Ending, Terms

SUCCESS, PROVEN = Claim("1", 0, exit=Exit(0)), Status(State.COMPLETED, is_proof=True)
KILLED = Claim("1", 0, exit=Exit(0, is_conclusive=False, signal="TERM"))
REFUSED = Ending(State.FAILED, "refused", may_retry=False)
CLAIMS = [None, Claim(), Claim("1", 0), SUCCESS, KILLED, Claim("1", 0, exit=Exit(1))]
STATUSES = [None, PROVEN, *map(Status, (State.PENDING, State.RUNNING, State.COMPLETED, State.TIMEOUT))]
EVIDENCE = [
    *(Attached(), Attached(True), Attached(True, REFUSED), Accepted(), Note(), Unreadable("EIO")),
    *(Cancel("asked"), Cancel("asked", is_hurried=True), CancelAnswered(), CancelAnswered(has_failed=True)),
    *(TakeBack(), TakeBack(is_certain=True), TakeBack(REFUSED), TakeBack(REFUSED, is_certain=True)),
    *map(Listed, STATUSES),
    *map(Reading, CLAIMS),
    *(Reading(is_withdrawn=True), Reading(Claim("1", 0), is_stopped=True), Reading(SUCCESS, missing=("out",))),
]
TERMS = Terms(requires_outputs=True, has_writes=True, latency_wait=1, outage_wait=1)


def can_arrive(state, evidence):
    """The engine attaches once, reads no files before that or while it cancels, and a claim is never undone."""
    if isinstance(evidence, Cancel) or state.phase in FINAL:
        return True
    if state.phase is Phase.WAITING:
        return isinstance(evidence, Attached) or (evidence == TakeBack(REFUSED, is_certain=True))
    if isinstance(evidence, Reading | Unreadable) and state.phase is Phase.CANCELLING:
        return False
    if isinstance(evidence, Reading) and state.claim:
        return evidence.claim == state.claim if state.has_proof else evidence.claim is not None
    if isinstance(evidence, TakeBack) and evidence.is_certain:
        return state.claim is None
    return not isinstance(evidence, Attached)


@functools.cache
def steps():
    """Each piece of evidence comes at once, or after every patience has run out."""
    found, seen, todo = [], {AttemptState()}, [AttemptState()]
    while todo:
        state = todo.pop()
        for evidence, now, terms in itertools.product(EVIDENCE, (0, 10), (TERMS, Terms())):
            if can_arrive(state, evidence):
                after = advance(state, evidence, terms, now).state
                found.append((state, evidence, after))
                after = after._replace(since=0, unreadable_since=after.unreadable_since and 0)
                if after not in seen:
                    seen.add(after)
                    todo.append(after)
    return found


def test_the_listed_transitions_are_the_functions():
    rows = re.findall(r"^([A-Z]+): .*\n((?:    .*\n)*)", lifecycle.__doc__, re.MULTILINE)
    documented = {
        (phase, evidence, target)
        for phase, lines in rows
        for causes, targets in re.findall(r"    (.*) -> (.*)", lines)
        for evidence, target in itertools.product(causes.split(", "), targets.split(", "))
    }
    real = {(one.phase.name, type(e).__name__, two.phase.name) for one, e, two in steps() if one.phase is not two.phase}

    assert {phase for phase, _ in rows} == set(Phase.__members__)
    assert documented == real


def test_success_needs_a_conclusive_exit_of_zero():
    successes = [after for _, _, after in steps() if after.shown is State.COMPLETED]

    assert successes and all(state.claim == SUCCESS or state.verdict == PROVEN for state in successes)


def test_a_statement_that_a_job_has_claimed_is_never_sent_again():
    withdrawn = [after for _, _, after in steps() if after.phase is Phase.WITHDRAWN]

    assert withdrawn and all(state.claim is None for state in withdrawn)


def test_a_failed_read_is_no_ending():
    for before, evidence, after in steps():
        if isinstance(evidence, Unreadable) and after.phase is Phase.ENDED and before.phase is not Phase.ENDED:
            assert before.cancel or after.ending == REFUSED


def test_an_ending_stands():
    assert all((one.phase, one.ending) == (two.phase, two.ending) for one, _, two in steps() if one.phase in FINAL)
