"""Runs a wrapped statement as a job's wrapper would, without the engine."""

import contextlib
import os
import signal
import subprocess
import tempfile

from gridflow.environments import Files, parse_environment
from gridflow.model import Request
from gridflow.model.settings import Settings


def _ask(method, spec, statement="true", paths=(), outputs=(), globs=(), **request):
    request = Request(**{"directory": os.getcwd(), "variables": (), **request})
    return getattr(parse_environment(spec, "."), method)(statement, request, Files(paths, outputs, globs))


def wrapped(*arguments, **options):
    return _ask("wrap", *arguments, **options)


def identity(*arguments, **options):
    return _ask("identity", *arguments, **options)


def build(spec, **settings):
    parse_environment(spec, ".").build(Settings(**settings), os.getcwd())


@contextlib.contextmanager
def started(command, **streams):
    with tempfile.TemporaryDirectory() as scratch:
        with open(f"{scratch}/command", "w") as script:
            script.write(command)
        argv, variables = ["/bin/bash", "-eu", "-o", "pipefail", script.name], {**os.environ, "TMPDIR": scratch}
        with subprocess.Popen(
            argv, env=variables, stdin=subprocess.DEVNULL, start_new_session=True, **streams
        ) as shell:
            try:
                yield shell
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)


def bash(command):
    with started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as shell:
        streams = shell.communicate(timeout=240)
    return subprocess.CompletedProcess(command, shell.returncode, *streams)


def run_in(spec, statement, **options):
    return bash(wrapped(spec, statement, **options))
