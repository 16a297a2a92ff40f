"""Installs scheduler plug-ins for the tests. `gridflow-tiny` is one, in a package of its own."""

import os
import subprocess
import sys
from pathlib import Path

TINY = Path(__file__).parent / "gridflow-tiny"


def install(project, target):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", target]
    done = subprocess.run([sys.executable, "-m", "pip", "install", *options, project], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return target


def activate(target, monkeypatch):
    """Make what is installed there visible to this process and to those that it starts."""
    monkeypatch.syspath_prepend(target)
    monkeypatch.setenv("PYTHONPATH", str(target), prepend=":")
    monkeypatch.setenv("PATH", f"{target}/bin:{os.environ['PATH']}")
