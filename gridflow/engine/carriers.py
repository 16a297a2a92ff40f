"""Starts the background process that carries detached jobs, `gridflow.carrier`."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys

from gridflow import process
from gridflow.node.shell import ATTEMPT_VARIABLE
from gridflow.store.detached import Detached
from gridflow.store.files import read_text, replace_file
from gridflow.store.folder import StateFolder
from gridflow.store.liveness import describe_process


def _umask() -> int:
    """A thread cannot ask for it without changing it."""
    found = re.search(r"^Umask:\s*(\d+)", read_text("/proc/self/status") or "", re.M)
    return int(found[1], 8) if found else 0o022


def login() -> str:
    """Equal for processes whose jobs one carrier can run as they would themselves."""
    facts = (os.uname().nodename, sys.executable, __file__, _umask(), os.getegid(), read_text("/proc/self/cgroup"))
    return hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()


def origin() -> dict[str, object]:
    """What a carrier must know of the process that has detached the work."""
    return {"login": login(), "umask": _umask(), "host": os.uname().nodename}


def log_of(folder: StateFolder) -> str:
    return f"{folder.detached}/carrier.log"


def start_now(detached: Detached) -> subprocess.Popen[bytes]:
    return _start(detached, [], subprocess.DEVNULL, detached.about["umask"])


def start_after(driver: str, detached: Detached) -> None:
    """The carrier starts when this process has gone, in whatever way. Until then it is only a shell that waits."""
    prefix = ["/bin/sh", "-c", 'read -r _; exec "$@"', "gridflow"]
    if shell := process.start_waiting_shell(driver, lambda pipe: _start(detached, prefix, pipe, -1, driver)):
        replace_file(f"{detached.folder.home(driver)}/carrier.json", describe_process(shell.pid, 0))


def _start(detached: Detached, prefix: list[str], stdin: int, mask: int, *more: str) -> subprocess.Popen[bytes]:
    folder = detached.folder
    # The program's own folder may hold a module with the name of one that gridflow needs.
    path = [*map(os.path.abspath, sys.path[1:]), os.path.dirname(os.path.dirname(process.__file__))]
    # With that variable, whoever ends the statement that this program may be would end the carrier too.
    variables = {name: value for name, value in os.environ.items() if name != ATTEMPT_VARIABLE}
    with open(log_of(folder), "ab") as log, process.spawning:
        return subprocess.Popen(
            [*prefix, sys.executable, "-m", "gridflow.carrier", folder.path, folder.directory, detached.key, *more],
            stdin=stdin,
            stdout=log,
            stderr=log,
            cwd="/",
            env=variables | {"PYTHONPATH": os.pathsep.join(path), "PYTHONSAFEPATH": "1"},
            start_new_session=True,
            umask=mask,
        )
