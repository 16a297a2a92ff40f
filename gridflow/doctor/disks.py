"""Whether the disks of the working directory and the state folder are fit for jobs."""

from __future__ import annotations

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator

from gridflow.doctor.findings import Finding, note, ok
from gridflow.store.disks import file_system, is_on_network

_ROUNDS = 5
# A statement takes about ten such rounds, and a healthy file server needs a few milliseconds for each.
_SLOW_SECONDS = 0.1


def describe_disk(path: str) -> str:
    return f"{file_system(path) or 'unknown file system'}, {shutil.disk_usage(path).free / 1024**3:,.1f}G free"


def check_speed(folder: str) -> Iterator[Finding]:
    seconds = statistics.median(_time_one_file(folder) for _ in range(_ROUNDS))
    took = f"{seconds * 1000:,.1f} ms to write and remove a small file"
    if seconds > _SLOW_SECONDS:
        advice = "Each statement will wait for it: set cluster_state_dir to a faster disk that the nodes share."
        yield note("disk speed", f"the state folder's disk is slow: {took}\n{advice}")
    else:
        yield ok("disk speed", took)


def check_sharing(directory: str, state_folder: str) -> Iterator[Finding]:
    """For a scheduler whose nodes must see both."""
    for name, path in (("state folder", state_folder), ("working directory", directory)):
        if not is_on_network(path):
            yield note(
                "shared disk",
                f"the {name} is on this host's own disk ({file_system(path) or 'of an unknown kind'}), "
                "so it is not shared unless this host exports it\n`gridflow doctor --submit` asks a node.",
            )
            return
    yield ok("shared disk", f"the state folder is on {file_system(state_folder)}")


def _time_one_file(folder: str) -> float:
    began = time.perf_counter()
    with tempfile.NamedTemporaryFile(prefix=".gridflow-doctor-", dir=folder, buffering=0) as file:
        file.write(b"gridflow")
        os.fsync(file.fileno())
    return time.perf_counter() - began
