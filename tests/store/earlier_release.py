"""The first release, taken from git, for tests of what it stored."""

import atexit
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

COMMIT = "c00e679"


@functools.cache
def _source():
    archive = subprocess.run(["git", "archive", COMMIT, "gridflow"], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"the commit {COMMIT} is not here")
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive.stdout, check=True)
    return folder.name


def start_earlier(*arguments, **options):
    variables = os.environ | {"PYTHONPATH": _source()}
    return subprocess.Popen([sys.executable, "-m", "gridflow", *arguments], env=variables, **options)


def run_earlier(*arguments, **options):
    assert start_earlier(*arguments, **options).wait() == 0
