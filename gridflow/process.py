"""What gridflow needs to know of the process that it runs in. `import gridflow` loads this, so it stays light."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from weakref import WeakSet

FAMILY = os.urandom(4).hex()
"""Shared by a pipeline and the workers that it forks."""

on_interrupt: list[Callable[[], None]] = []
"""Called from the signal handler, so they may only post a message."""

spawning = threading.RLock()
"""Held around `Popen`. A fork in the middle of it would copy its pipes, which would then never reach their end."""

_interrupted: WeakSet[threading.Thread] = WeakSet()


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


def catch_interrupts() -> None:
    """Python tells only the main thread of Ctrl-C, though others may be waiting for jobs.

    A program's own handler is left alone, and so is a prompt, where Ctrl-C means only the current call.
    """
    is_prompt = hasattr(sys, "ps1") or "IPython" in sys.modules
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and not is_prompt and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def raise_if_interrupted() -> None:
    """Keeps the workers of a thread pool from going on to submit the rest of its items after Ctrl-C."""
    if _interrupted and threading.current_thread() in _interrupted:
        raise KeyboardInterrupt


def _interrupt(number: int, frame: FrameType | None) -> None:
    if on_interrupt:
        _interrupted.update(thread for thread in threading.enumerate() if thread is not threading.main_thread())
    for cancel_everything in on_interrupt:
        cancel_everything()
    signal.default_int_handler(number, frame)


os.register_at_fork(after_in_child=_interrupted.clear)
os.register_at_fork(before=spawning.acquire, after_in_parent=spawning.release, after_in_child=spawning.release)
