"""What the files of a pack of the first release say of its allocations."""

import os
from pathlib import Path

import pytest

from gridflow.model.claim import WITHDRAWN
from gridflow.model.resources import Resources
from gridflow.store.groups import unneeded_allocations
from gridflow.store.submission import Submission

RUNS_IN_0, RUNS_IN_1 = "7 0\nrun host=a\n", "7 1\nrun host=a\n"


@pytest.mark.parametrize(
    ("other_claim", "stopped"),
    [
        (None, []),
        ("", []),
        (RUNS_IN_0, []),
        (RUNS_IN_0 + "exit status=143 conclusive=0\n", []),
        (RUNS_IN_0 + "exit status=0 conclusive=1\n", [0]),
        (RUNS_IN_1, [0]),
        (WITHDRAWN, [0]),
    ],
)
def test_an_allocation_is_not_given_up_while_it_may_have_a_wanted_statement(other_claim, stopped, tmp_path):
    pack = Submission(str(tmp_path), "0" * 12, "slurm", "a", Resources(), 2, 2, True)
    os.makedirs(pack.work)
    Path(pack.claim_path(0)).write_text(RUNS_IN_0)
    pack.ask_to_stop(0)
    if other_claim is not None:
        Path(pack.claim_path(1)).write_text(other_claim)

    assert [element for _, element in unneeded_allocations(pack)] == stopped
