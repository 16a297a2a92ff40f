"""The keys of a rule that change its shell work inside every kind of environment."""

from pathlib import Path

import pytest

from tests.workflow.support import gridflow, rule, words, workflow, write


@pytest.mark.parametrize("keys", [{"scratch": True}, {"shadow": "shallow"}], ids=["scratch", "shadow"])
def test_a_lenient_command_in_a_folder_of_its_own(real, keys):
    write("in/x", "read\n")
    command = "false | true; touch litter; echo $INSIDE$NEVER_SET | cat - {input} > {output}"
    workflow(rule("a", command, input=["in/x"], output=["out/o"], environment=real, strict=False, **keys))
    gridflow("run")
    assert (words("out/o"), Path("litter").exists()) == (["yes", "read"], False)
