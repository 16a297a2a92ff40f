"""Pipelines that run in processes of their own, and statements that wait to be let go."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_records
from tests.testbed import until

PATIENCE = 240
AWAIT_GATE = Path(__file__).with_name("await-gate")


def on(*sites):
    return pytest.mark.parametrize("site", sites, indirect=True)


def gated(name, gate="go"):
    """Notes each of its starts, and runs until the gate exists."""
    return f"echo {name} $$ >> starts; {AWAIT_GATE} until-{gate}; echo {name}"


def quick(name):
    return f"echo {name} $$ >> starts; echo {name}"


def _start_lines():
    return [line.split() for line in Path("starts").read_text().splitlines()] if Path("starts").exists() else []


def started():
    return sorted(name for name, _ in _start_lines())


def await_starts(count):
    until(lambda: len(started()) >= count)


def still_running():
    names = []
    for name, pid in _start_lines():
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                names.append(name)
    return sorted(names)


def go(gate="go"):
    Path(gate).touch()


def suspend(pid):
    """Returns once the process stands still: until one thread has had a core to take SIGSTOP, the others run on."""
    os.kill(pid, signal.SIGSTOP)
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


def folder():
    return StateFolder(".", Settings())


def records():
    return list(read_records(folder()))


def await_ids(count):
    until(lambda: sum(bool(record.array_id) for record in records()) >= count)


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "gridflow", *arguments], capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


class Program:
    """In its code, `show(results)` prints what `finish` returns.

    All programs of one `script` are the same script to gridflow. With `script=None` the code runs under `python -c`.
    """

    _HEAD = (
        "import json, os, gridflow\n"
        "def show(results): print(json.dumps([[r.job_id, r.state, r.stdout.strip()] for r in results]), flush=True)\n"
    )

    def __init__(self, code, script="pipeline.py", **variables):
        self._errors = Path(f"stderr.{os.urandom(4).hex()}").absolute()
        main_file = Path.home() / (script or "")
        if script and not main_file.exists():
            main_file.write_text("import sys\nexec(sys.argv.pop())\n")
        argv = [sys.executable, main_file if script else "-c", self._HEAD + textwrap.dedent(code)]
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=errors, env=os.environ | variables)

    @property
    def stderr(self):
        return self._errors.read_text()

    def await_words(self, words):
        until(lambda: self.process.poll() is not None or words in self.stderr)
        assert words in self.stderr

    def kill(self, number=9):
        self.process.send_signal(number)
        self.process.communicate(timeout=PATIENCE)

    def finish(self, status=0):
        printed, _ = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == status, self.stderr
        return [tuple(row) for line in printed.splitlines() for row in json.loads(line)]

    def outputs(self):
        return [stdout for _, _, stdout in self.finish()]
