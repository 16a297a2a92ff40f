"""The examples of docs/drmaa.md print what the page says."""

import sys

import pytest

from tests.backends.helpers import output
from tests.manual import examples

EXAMPLES = list(zip(examples("docs/drmaa.md", "python"), examples("docs/drmaa.md", "text"), strict=True))


@pytest.mark.parametrize(("code", "printed"), EXAMPLES, ids=["selection", "preflight"])
def test_example(code, printed, use_testbed):
    use_testbed("slurm")
    use_testbed("sge")
    assert output(sys.executable, "-c", code) == printed
