import subprocess
from pathlib import Path

import pytest

from tests.workflow.support import COMMAND


@pytest.fixture
def start():
    """Starts gridflow in the background. Its jobs wait for the file `go`, which is made when the test ends."""
    started = []

    def begin(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen([*COMMAND, *arguments], **(options or pipes)))
        return started[-1]

    yield begin
    Path("go").touch()
    for process in started:
        process.kill()
        process.communicate()
