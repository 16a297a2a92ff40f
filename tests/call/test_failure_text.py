"""The first line of what a failed job raises."""

import pytest

from gridflow.job import describe_failure
from gridflow.model import Result, State


@pytest.mark.parametrize(
    ("state", "cause", "said"),
    [
        (State.FAILED, "FAILED", "FAILED (exit status 137)"),
        (State.OUT_OF_MEMORY, "OUT_OF_MEMORY (exceeded 1G)", "OUT_OF_MEMORY (exceeded 1G; exit status 137)"),
        (State.CANCELLED, "CANCELLED by 0", "CANCELLED (CANCELLED by 0; exit status 137)"),
    ],
)
def test_a_failure_does_not_repeat_the_state_as_its_cause(state, cause, said):
    result = Result("true", "7", "", state, exit_status=137, cause=cause)
    assert describe_failure(result).splitlines()[0] == f"Job 7 failed with status: {said}"
