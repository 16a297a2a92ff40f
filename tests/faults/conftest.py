import os
import shlex
import shutil
from pathlib import Path

import pytest

import gridflow
from tests.testbed import until


@pytest.fixture(autouse=True)
def short_waits(isolated, monkeypatch):
    for key, value in {"ACCOUNTING_INTERVAL": "1s", "LATENCY_WAIT": "2s", "WALLTIME": "8m"}.items():
        monkeypatch.setenv(f"GRIDFLOW_CLUSTER_{key}", value)


class Shim:
    """A script that stands before a command on the PATH. In it, `real` runs the command and $CALL counts from 1."""

    def __init__(self, folder, name, body):
        self._log = folder / f"{name}.calls"
        self._switch = folder / f"{name}.off"
        self._log.touch()
        log, switch, real = (shlex.quote(str(path)) for path in (self._log, self._switch, shutil.which(name)))
        header = f'real() {{ {real} "$@"; }}\necho "${{*//$\'\\n\'/ }}" >> {log}\nCALL=$(wc -l < {log})'
        (folder / name).write_text(f'#!/bin/bash\n{header}\n[[ -e {switch} ]] && exec {real} "$@"\n{body}\n')
        (folder / name).chmod(0o755)

    @property
    def calls(self):
        return self._log.read_text().splitlines()

    def await_calls(self, count):
        total = len(self.calls) + count
        until(lambda: len(self.calls) >= total)

    def heal(self):
        self._switch.touch()

    def fail_again(self):
        self._switch.unlink()


@pytest.fixture
def shim(site, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("shims")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    shims = []

    def make(name, body='real "$@"'):
        shims.append(Shim(folder, name, body))
        return shims[-1]

    yield make
    for made in shims:
        made.heal()


@pytest.fixture
def submit(site):
    """`gridflow.submit`, with whatever a failing test leaves behind cancelled."""
    jobs = []

    def submit(statement, **options):
        jobs.append(gridflow.submit(statement, **options))
        return jobs[-1]

    yield submit
    for job in jobs:
        job.cancel()


@pytest.fixture
def start(submit):
    """Start a statement that runs until the file `go` exists. Each run adds its process id to `starts`."""

    def start(before="true", after="true", **options):
        job = submit(f"{before}; echo $$ >> starts; until [ -e go ]; do sleep 0.1; done; {after}", **options)
        until(lambda: job.done() or (job.id and Path("starts").exists() and Path("starts").read_text()))
        assert not job.done(), job.exception()
        return job

    return start
