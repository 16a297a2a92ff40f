from pathlib import Path

import pytest

from gridflow import config
from gridflow.config import sources


@pytest.fixture(autouse=True)
def fresh_config(isolated, monkeypatch, tmp_path):
    """No variable chooses the scheduler, and the site's files are under ./etc."""
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    monkeypatch.setattr(sources, "SITE_PLACES", tuple(f"{tmp_path}{place}" for place in sources.SITE_PLACES))
    config.reset()
    yield
    config.reset()


@pytest.fixture
def write():
    def write(name, text):
        path = Path(name).expanduser().absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
