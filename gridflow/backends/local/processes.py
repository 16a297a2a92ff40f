"""Finds and ends the processes of local statements, including those of a driver that has died."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from gridflow.node.offer import START_WORKER
from gridflow.node.shell import ATTEMPT_VARIABLE
from gridflow.node.worker.limits import SHORTAGES

if TYPE_CHECKING:
    import psutil

_GRACE_SECONDS = 4.0


def processes_by_attempt() -> dict[str, list[psutil.Process]]:
    import psutil

    found: dict[str, list[psutil.Process]] = {}
    for process in psutil.process_iter():
        try:
            if ref := process.environ().get(ATTEMPT_VARIABLE):
                found.setdefault(ref, []).append(process)
        except (psutil.Error, OSError) as error:
            # A process that is missed for want of a descriptor would be taken for dead.
            if isinstance(error, OSError) and error.errno in SHORTAGES:
                raise
    return found


def claims_of(refs: Collection[str]) -> set[str]:
    """The paths of the claims of these running attempts, which the first release's recorders have as an argument."""
    import psutil

    paths: set[str] = set()
    for ref, processes in _marked(refs).items():
        tail = f"/work/{ref.replace('.', '/')}"
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                paths.update(word for word in process.cmdline()[:7] if word.startswith("/") and word.endswith(tail))
    return paths


def homes_of(refs: Collection[str]) -> dict[str, str]:
    """For each of these running attempts, the folder of its driver, in which its worker has its results open."""
    import psutil

    homes: dict[str, str] = {}
    for ref, processes in _marked(refs).items():
        inside = f"/work/{ref.partition('.')[0]}/results/"
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                files = parent.open_files() if (parent := process.parent()) and is_worker(parent.pid) else []
                homes.update((ref, file.path.rpartition(inside)[0]) for file in files if inside in file.path)
    return homes


def is_worker(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return START_WORKER in psutil.Process(pid).cmdline()
    return False


def _marked(refs: Collection[str]) -> dict[str, list[psutil.Process]]:
    """A submission's token stands for all of its attempts."""
    return {ref: found for ref, found in processes_by_attempt().items() if ref in refs or ref.split(".")[0] in refs}


def end_attempts(refs: Collection[str]) -> bool:
    """TERM to every process of these attempts, and KILL to those that outlast a short grace.

    False if the processes could not be listed.
    """
    try:
        import psutil

        _signal_and_wait(_trees(refs), psutil.Process.terminate)
        # Twice, for what a dying process starts in the meantime.
        for _ in range(2):
            _signal_and_wait(_trees(refs), psutil.Process.kill)
    except OSError:
        return False
    return True


def _is_alive(process: psutil.Process) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _trees(refs: Collection[str]) -> set[psutil.Process]:
    import psutil

    marked = [process for processes in _marked(refs).values() for process in processes]
    trees = set(marked)
    for process in marked:
        # A process can clear its environment, but not its parentage.
        with contextlib.suppress(psutil.Error):
            if process.parent() not in trees:
                trees.update(process.children(recursive=True))
    return trees


def _depth(process: psutil.Process) -> int:
    import psutil

    with contextlib.suppress(psutil.Error):
        return len(process.parents())
    return 0


def _signal_and_wait(processes: set[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    import psutil

    # Parents first: a shell whose child dies before it does goes on to its next line.
    for process in sorted(processes, key=_depth):
        with contextlib.suppress(psutil.Error):
            send(process)
    deadline = time.monotonic() + _GRACE_SECONDS
    while (processes := set(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.01)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
