import pytest

from tests.engine.programs import Program, go


@pytest.fixture(autouse=True)
def roomy_and_quick(isolated, monkeypatch):
    settings = {"MAX_THREADS": "8", "POLL_INTERVAL": "0.5s", "ACCOUNTING_INTERVAL": "1s", "RETRY_DELAY": "0"}
    for key, value in settings.items():
        monkeypatch.setenv(f"GRIDFLOW_CLUSTER_{key}", value)
    yield
    go()


@pytest.fixture
def program():
    programs = []

    def start(code, **variables):
        programs.append(Program(code, **variables))
        return programs[-1]

    yield start
    for one in programs:
        one.process.kill()
        one.process.wait()
