import glob

import pytest

from gridflow.store.files import remove_file


@pytest.fixture(autouse=True)
def end_lingering(isolated, tmp_path):
    """The test's own process is the driver, and it goes on to the next test."""
    yield
    for flag in glob.glob(f"{glob.escape(str(tmp_path))}/.gridflow/drivers/*/offers/*/linger"):
        remove_file(flag)
