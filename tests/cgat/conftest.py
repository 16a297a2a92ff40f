"""Pipelines for the real cgat-core, each in a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.programs import PATIENCE


class Pipeline:
    """`pipeline.py`, under `gridflow cgat` or, with `plain=True`, under Python."""

    def __init__(self):
        self.processes = []

    def write(self, code):
        Path("pipeline.py").write_text(textwrap.dedent(code))

    def start(self, *arguments, plain=False):
        argv = [sys.executable, *([] if plain else ["-m", "gridflow", "cgat"]), "pipeline.py", *arguments]
        with open("log", "w") as log:
            self.processes.append(subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True))
        return self.processes[-1]

    def run(self, *arguments, plain=False, status=0):
        assert self.start(*arguments, plain=plain).wait(PATIENCE) == status, self.log
        return self.log

    @property
    def log(self):
        return Path("log").read_text()


@pytest.fixture
def pipeline(isolated):
    Path("pipeline.yml").write_text("cluster: {memory_default: 300M}")
    yield (pipeline := Pipeline())
    for process in pipeline.processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
