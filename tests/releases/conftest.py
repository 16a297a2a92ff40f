import subprocess
import sys

import pytest

from tests.testbed import until


class Driver:
    """A Python process, whose two streams go to one file."""

    def __init__(self, arguments, log):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen([sys.executable, *arguments], stdout=file, stderr=file)

    @property
    def output(self):
        return self._log.read_text()

    def reach(self, condition):
        until(lambda: self.process.poll() is not None or condition())
        assert condition(), self.output

    def kill(self):
        self.process.kill()
        self.process.wait()

    def finish(self, status=0):
        assert self.process.wait(timeout=240) == status, self.output


@pytest.fixture
def start(roomy_and_quick, tmp_path_factory):
    drivers = []

    def start(*arguments):
        drivers.append(Driver(arguments, tmp_path_factory.mktemp("driver") / "log"))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill()
