"""Looking in the background: it goes on without the loop, and never keeps the loop from resting."""

import itertools
import threading

import pytest

from gridflow.engine.loop import Loop
from gridflow.errors import Replaced
from tests.programs import PATIENCE


@pytest.fixture
def verdicts():
    return []


@pytest.fixture
def loop(verdicts):
    def confirm():
        if verdicts:
            raise verdicts[0]

    yield (loop := Loop(confirm))
    loop.end_threads()


def test_only_what_is_found_wakes_the_loop(loop):
    looks, answers = iter([None, None, None, "news"]), []
    loop.keep_looking(lambda: next(looks), lambda: 0, answers.append)
    loop.turn(PATIENCE)
    assert (answers, loop.slow_calls) == (["news"], 0)


def test_the_next_turn_ends_the_looking(loop):
    looked, answers = threading.Event(), []
    loop.keep_looking(looked.set, lambda: 1000 * PATIENCE, answers.append)
    assert looked.wait(PATIENCE)
    loop.turn(0)
    loop.turn(PATIENCE)
    assert (answers, loop.slow_calls) == ([None], 0)


def test_a_driver_that_was_replaced_during_a_pause_looks_no_more(loop, verdicts):
    looks = itertools.count()

    def pause():
        verdicts.append(Replaced("taken over"))
        return 0

    loop.keep_looking(lambda: next(looks), pause, print)
    with pytest.raises(Replaced):
        loop.turn(PATIENCE)
    assert next(looks) == 1
