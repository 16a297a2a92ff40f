"""The example of docs/drmaa.md prints what the page says."""

import sys

from tests.backends.helpers import output
from tests.manual import examples


def test_the_result_names_the_way_that_its_job_took(use_testbed):
    [code], [printed] = (examples("docs/drmaa.md", language) for language in ("python", "text"))
    use_testbed("sge")
    assert output(sys.executable, "-c", code) == printed
