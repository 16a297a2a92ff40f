"""The examples of docs/drmaa.md print what the page says."""

import re
import sys
from pathlib import Path

import pytest

from tests.scheduling.helpers import output

PAGE = Path(__file__).parents[2] / "docs/drmaa.md"
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE.read_text(), re.S)


@pytest.mark.parametrize(("code", "printed"), EXAMPLES, ids=["selection", "preflight"])
def test_example(code, printed, use_testbed):
    use_testbed("slurm")
    use_testbed("sge")
    assert output(sys.executable, "-c", code) == printed
