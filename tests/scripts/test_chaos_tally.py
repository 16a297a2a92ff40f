"""The tally catches each fault that it claims to count, and only those."""

import pytest

from gridflow.model import State
from scripts.chaos_run.evidence import Blow, Evidence, Handover, Run, Try
from scripts.chaos_run.notebook import Answer
from scripts.chaos_run.tally import CRASHES, FALSE_SUCCESS, LEFT, LOST, NO_REASON, TWICE_AT_ONCE, make_tally


def good(name="b", start=100, job="8", **fields):
    return Run(name, start, job, "1", end=start + 1, status=0, attempt=f"{name}.0", **fields)


def cut_short(job="7"):
    return Run("a", 10, job, "1", attempt="a.0")


def failing(name="b", start=100):
    return Run(name, start, "8", "1", end=start + 1, status=3, attempt=f"{name}.0")


def packed(state, start=None):
    return [Try("b.0", State(state), is_packed=True, start=start)]


def tally_of(runs, state="completed", tries=(), **deeds):
    answers = {0: Answer(0, state, "8_1", "b", attempt="b.0")} if state else {}
    return make_tally(Evidence(1, answers, {0: runs}, {0: list(tries)}, **deeds))


def faults(*arguments, **keywords):
    tally = tally_of(*arguments, **keywords)
    found = {heading: len(cases) for heading, cases in tally.faults.items() if cases}
    assert tally.is_clean == (not found)
    return found


def test_one_good_run_is_clean():
    assert faults([good()]) == {}


@pytest.mark.parametrize("runs", [[], [Run("b", 1, "8")], [failing()], [good(name="another")]])
def test_success_needs_a_good_end_of_the_very_run_whose_output_came_back(runs):
    assert faults(runs) == {FALSE_SUCCESS: 1}


def test_no_result_is_lost():
    assert faults([good()], state=None) == {LOST: 1}


@pytest.mark.parametrize("state", ["lost", "failed", "cancelled"])
@pytest.mark.parametrize("runs", [[], [good()], [failing("a")]])
def test_a_failure_that_nothing_caused_is_lost(runs, state):
    assert faults(runs, state, [Try("b.0", State(state))], cancels=[Blow(5, "8", "2"), Blow(5, "80")]) == {LOST: 1}


def test_failures_with_a_cause_are_not_lost():
    assert faults([failing()], "failed") == {}
    assert faults([], "cancelled", [Try("b.0", State.CANCELLED)], cancels=[Blow(5, "8", "1")]) == {}
    assert faults([], "lost", [Try("b.0", State.LOST)], cancels=[Blow(5, "8")]) == {}


@pytest.mark.parametrize("deed", ["cancels", "requeues", "kills"])
def test_a_dead_allocation_explains_only_what_was_running_in_it(deed):
    blow, running = {deed: [Blow(120, "8", "1")]}, Run("b", 100, "8", "1", attempt="b.0")

    assert faults([running], "lost", packed("lost", 100), **blow) == {}
    assert faults([], "lost", packed("lost", 119.9), **blow) == {}
    assert faults([good()], "lost", packed("lost", 100), **blow) == {LOST: 1}
    assert faults([], "lost", packed("lost"), **blow) == {LOST: 1}
    assert faults([], "lost", packed("lost", 50), **blow) == {LOST: 1}
    assert faults([good(start=200)], "lost", packed("lost", 200), **blow) == {LOST: 1}


def test_overlap_counts_even_with_a_reason_to_run_again():
    reason = {"tries": [Try("a.0", State.LOST)], "kills": [Blow(11, "7", "1")]}

    assert faults([cut_short(), good(overlapped=True)], **reason) == {TWICE_AT_ONCE: 1}


@pytest.mark.parametrize(
    ("first", "reason", "name"),
    [
        (cut_short(), {"tries": [Try("a.0", State.LOST)], "kills": [Blow(11, "7")]}, "attempt recorded as lost"),
        (failing("a", 10), {"tries": [Try("a.0", State.FAILED)]}, "attempt recorded as failed"),
        (cut_short("8"), {"requeues": [Blow(11, "8", "1")]}, "requeued by the harness"),
        (good("a", 10, "7"), {"handovers": [Handover(12, (0, 5))]}, "handed over just before a kill"),
    ],
)
def test_a_reason_explains_one_more_run_and_no_second(first, reason, name):
    tally = tally_of([first, good()], **reason)
    assert tally.is_clean
    assert tally.reasons == {name: 1}
    assert faults([first, first, good()], **reason) == {NO_REASON: 1}


@pytest.mark.parametrize(
    "no_reason",
    [
        {},
        {"tries": [Try("a.0", State.COMPLETED), Try("b.0", State.COMPLETED)]},
        {"tries": [Try("a.0", State.RUNNING)]},
        {"tries": [Try("z.0", State.FAILED)], "cancels": [Blow(10.5, "7", "1")]},
        {"tries": [Try("a.0", State.LOST)]},
        {"tries": [Try("a.0", State.LOST)], "kills": [Blow(50, "7", "1")]},
        {"kills": [Blow(10.5, "7", "1")]},
        {"cancels": [Blow(10.5, "7", "1")]},
        {"requeues": [Blow(10.5, "7", "2")]},
        {"requeues": [Blow(50, "7", "1")]},
        {"handovers": [Handover(12, (1, 2))]},
        {"handovers": [Handover(5, (0,))]},
        {"handovers": [Handover(200, (0,))]},
    ],
)
def test_a_second_run_without_a_reason_of_its_own(no_reason):
    assert faults([good("a", 10, "7"), good()], **no_reason) == {NO_REASON: 1}


def test_one_attempt_does_not_run_twice_without_a_requeue():
    runs = [failing(start=10), good()]

    assert faults(runs, tries=[Try("b.0", State.FAILED)]) == {NO_REASON: 1}


def test_leftover_jobs_and_crashes_count():
    assert faults([good()], left_in_queue=["9_1", "9_2"], crashes=["life 2"]) == {LEFT: 2, CRASHES: 1}
