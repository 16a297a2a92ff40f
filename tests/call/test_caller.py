import sys

import pytest

from gridflow.call import describe_caller

pytestmark = pytest.mark.usefixtures("fresh_config")


def called():
    return describe_caller(sys._getframe(1))


def test_a_comprehension_is_part_of_its_function():
    job_memory, sample = "2G", "outer"
    [[(name, variables)]] = [[called() for sample in group] for group in [["inner"]]]
    assert name == f"{__name__}.test_a_comprehension_is_part_of_its_function"
    assert (variables["job_memory"], variables["sample"], sample) == (job_memory, "inner", "outer")
