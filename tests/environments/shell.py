"""Runs a wrapped statement as a job's wrapper would, without the engine."""

import os
import subprocess
import tempfile

from gridflow.environments import parse_environment
from gridflow.model import Request
from gridflow.model.settings import Settings


def wrapped(spec, statement="true", paths=(), outputs=(), **request):
    request = Request(**{"directory": os.getcwd(), "variables": (), **request})
    return parse_environment(spec, ".").wrap(statement, request, paths, outputs)


def build(spec, **settings):
    parse_environment(spec, ".").build(Settings(**settings), os.getcwd())


def bash(command):
    with tempfile.TemporaryDirectory() as scratch:
        with open(f"{scratch}/command", "w") as script:
            script.write(command)
        return subprocess.run(
            ["/bin/bash", "-eu", "-o", "pipefail", script.name],
            env={**os.environ, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


def run_in(spec, statement, **options):
    return bash(wrapped(spec, statement, **options))
