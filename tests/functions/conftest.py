from pathlib import Path

import pytest

import gridflow
from tests.manual import ROOT
from tests.programs import go


@pytest.fixture(autouse=True)
def subjects_for_programs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def pool(roomy_and_quick):
    with gridflow.JobPoolExecutor() as pool:
        yield pool
        go()


@pytest.fixture
def stored():
    """The files of calls and values."""
    return lambda: sorted(path for path in Path(".gridflow/gridflow-calls").glob("*/*"))
