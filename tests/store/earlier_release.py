"""The first release, taken from git, for tests of what it stored and documented."""

import atexit
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.testbed import missing

COMMIT = "c00e679"


@functools.cache
def source():
    """A folder with its package and its docs."""
    command = ["git", "archive", COMMIT, "gridflow", "docs"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        missing(f"the commit {COMMIT} is not here")
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive.stdout, check=True)
    probe = [sys.executable, "-c", "import gridflow; print(gridflow.__file__)"]
    imported = subprocess.check_output(probe, cwd="/", env=os.environ | {"PYTHONPATH": folder.name}, text=True)
    assert imported.startswith(folder.name), "today's package hides the first release"
    return Path(folder.name)


@contextlib.contextmanager
def first_release():
    """The processes that are started meanwhile run its code."""
    with mock.patch.dict(os.environ, PYTHONPATH=str(source())):
        # It would warn of a setting that it does not know.
        os.environ.pop("GRIDFLOW_CLUSTER_PACK_LINGER", None)
        yield


def start_earlier(*arguments, **options):
    with first_release():
        return subprocess.Popen([sys.executable, "-m", "gridflow", *arguments], **options)


def run_earlier(*arguments, **options):
    assert start_earlier(*arguments, **options).wait() == 0
