import pytest

from gridflow import selection
from tests.scheduling.helpers import Commands


@pytest.fixture(autouse=True)
def fresh_choices():
    selection.reset()
    yield
    selection.close_session()
    selection.reset()


@pytest.fixture
def commands(tmp_path_factory, monkeypatch):
    return Commands(tmp_path_factory.mktemp("commands"), monkeypatch)
