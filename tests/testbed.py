"""The real schedulers and services that scripts/testbed has started, if `TESTBED_DIR` names its folder."""

import contextlib
import fcntl
import os
import shlex
import time
from pathlib import Path

import pytest

FOLDER = Path(os.environ["TESTBED_DIR"]) if os.environ.get("TESTBED_DIR") else None

_SLURM_OF_GUEST = os.environ.get("NFS_GUEST") and os.environ["SLURM_CONF"]
_SIGNS = {
    "slurm": "slurm/slurmd.pid",
    "slurm24": "slurm24/env",
    "htcondor": "htcondor/env",
    "sge": "sge/qmaster/qmaster.pid",
    "nfs": "nfs/whole-xstate.so",
    "k8s": "k8s/kubeconfig",
    "sshd": "sshd/ssh_config",
    "tools": "tools/busybox.sif",
}
_PREFIXES = {"slurm": "SLURM_", "sge": ("SGE_", "DRMAA_"), "k8s": "KUBECONFIG", "sshd": (), "tools": "APPTAINER_"}


def missing(reason):
    """Skip the test, unless the run is one that promises the whole testbed."""
    if os.environ.get("TESTBED_REQUIRED"):
        pytest.fail(f"{reason}, though TESTBED_REQUIRED is set")
    pytest.skip(reason)


def require(part):
    if FOLDER is None or not (FOLDER / _SIGNS[part]).exists():
        missing(f"the testbed's {part} is not running")


def variables(part):
    """The variables that point the clients at one part of the testbed."""
    if part == "slurm" and _SLURM_OF_GUEST:
        return {"SLURM_CONF": _SLURM_OF_GUEST}
    require(part)
    if part not in _PREFIXES:
        # These parts have clients of their own, which only their own tests may find.
        words = shlex.split((FOLDER / part / "env").read_text())[1:]
        return dict(word.replace("$PATH", os.environ["PATH"]).split("=", 1) for word in words)
    words = shlex.split((FOLDER / "env").read_text(), comments=True)
    found = dict(word.split("=", 1) for word in words if word.startswith(_PREFIXES[part]))
    if part == "tools":
        found["PATH"] = f"{os.environ['PATH']}:{FOLDER}/conda/tools/bin"
    return found


@contextlib.contextmanager
def turn(part, is_alone):
    """Tests share a part, but one that is to be alone waits for the others and keeps new ones out."""
    if _SLURM_OF_GUEST:
        yield
        return
    with open(FOLDER / f"{part}.turnstile", "w") as turnstile, open(FOLDER / f"{part}.in-use", "w") as in_use:
        fcntl.flock(turnstile, fcntl.LOCK_EX)
        fcntl.flock(in_use, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        fcntl.flock(turnstile, fcntl.LOCK_UN)
        yield
        # A forked worker may still hold the open file.
        fcntl.flock(in_use, fcntl.LOCK_UN)


def until(condition, seconds=120):
    """Wait for a condition and return its value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
