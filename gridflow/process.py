"""What gridflow needs to know of the process that it runs in. `import gridflow` loads this, so it stays light."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen

FAMILY = os.urandom(4).hex()
"""Shared by a pipeline and the workers that it forks."""

spawning = threading.RLock()
"""Held around `Popen`. A fork in the middle of it would copy its pipes, which would then never reach their end."""

is_short_of_threads = False
"""Set while local statements need every process and thread that the user's limit leaves."""

FIRST_PID = os.getpid()
"""The pipeline's own, in the workers that it forks too."""


def start_thread(work: Callable[[], object], *, daemon: bool = True) -> bool:
    """False if no thread can be had: Python 3.12 starts none once the main thread has ended."""
    try:
        threading.Thread(target=work, name="gridflow", daemon=daemon).start()
    except RuntimeError:
        return False
    return True


def run_in_thread(work: Callable[[], object], *, daemon: bool = True) -> None:
    if not start_thread(work, daemon=daemon):
        work()


_waiting_shells: dict[str, tuple[Popen[bytes], int]] = {}
"""Each with the pipe whose end it waits for."""


def start_waiting_shell(purpose: str, start: Callable[[int], Popen[bytes]]) -> Popen[bytes] | None:
    """`start` is given a pipe that ends when this process has gone, in whatever way. `None` if one still waits."""
    with spawning:
        shell, old_pipe = _waiting_shells.get(purpose, (None, None))
        if shell and shell.poll() is None:
            return None
        reading, writing = os.pipe()
        try:
            shell = start(reading)
        except OSError:
            os.close(writing)
            raise
        finally:
            os.close(reading)
        _waiting_shells[purpose] = shell, writing
    if old_pipe is not None:
        os.close(old_pipe)
    return shell


def _let_shells_go() -> None:
    """A forked worker that kept a pipe would keep its shell waiting."""
    while _waiting_shells:
        os.close(_waiting_shells.popitem()[1][1])


def resource_limits() -> tuple[tuple[int, int], ...]:
    """Those that a job or a child would be given now."""
    import resource

    return tuple(resource.getrlimit(kind) for name, kind in vars(resource).items() if name.startswith("RLIMIT_"))


def is_at_prompt() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(sys, "ps1") or bool(ipython and ipython.get_ipython())


def is_worker() -> bool:
    """Whether another process made this one from itself, and may end it without its exit handlers."""
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != FIRST_PID or bool(multiprocessing and multiprocessing.parent_process())


def _find_main_file() -> str:
    # A worker that multiprocessing spawns knows the program under this other name.
    path = getattr(sys.modules.get("__mp_main__") or sys.modules.get("__main__"), "__file__", None)
    return "" if not isinstance(path, str) or path.startswith("<") or is_at_prompt() else os.path.realpath(path)


main_file = _find_main_file()
"""The program's resolved path. A prompt, `python -c` and gridflow's own command have none."""

os.register_at_fork(after_in_child=_let_shells_go)
os.register_at_fork(before=spawning.acquire, after_in_parent=spawning.release, after_in_child=spawning.release)
