"""Ctrl-C cancels the jobs in flight, whichever thread waits for them and whoever else handles the signal.

Nothing is installed at import or at a prompt, where Ctrl-C means only the current call.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol
from weakref import WeakSet

from gridflow import process
from gridflow.model.lifecycle import Cancel

CANCEL = Cancel("it was cancelled by Ctrl-C", is_hurried=True)

_LONGEST_CANCELLING = 30.0
_SIGNALS_APART = 0.2
_LONGEST_UNWINDING = 3.0


class Listener(Protocol):
    @property
    def is_busy(self) -> bool: ...

    @property
    def has_jobs(self) -> bool: ...

    def on_interrupt(self) -> None: ...


listeners: list[Listener] = []
count = 0
"""How often Ctrl-C has cancelled everything."""

_pipe: int | None = None
_entrance = -1
_is_over = False
_unwinding_until = 0.0
_interrupted: WeakSet[threading.Thread] = WeakSet()


class _Chain:
    """Lets the handler that was there decide: Ctrl-C counts if it raises."""

    def __init__(self, previous: Callable[[int, FrameType | None], Any]) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.previous(number, frame)
            if _is_cgat(self.previous):
                # It ignores the signal in a pool's workers, which would then wait for their jobs.
                raise KeyboardInterrupt
        except BaseException:
            _interrupt(self.previous)
            raise


def watch() -> None:
    """Before jobs are launched. Keeps a pool's workers from going on to the rest of its items after Ctrl-C."""
    global _pipe, _entrance, _unwinding_until
    if process.is_at_prompt():
        return
    # `signal.getsignal` tries to turn the handler into an enum, which is a tenth of the cost of a `submit`.
    handler, thread = _signal.getsignal(signal.SIGINT), threading.current_thread()
    check()
    if _is_over or (thread is not threading.main_thread() and _will_main_leave(thread in _interrupted)):
        raise KeyboardInterrupt
    _interrupted.discard(thread)
    if not callable(handler):
        return
    if thread is threading.main_thread():
        _unwinding_until = 0.0
        if not isinstance(handler, _Chain):
            signal.signal(signal.SIGINT, _Chain(handler))
        if process.is_worker() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _terminate_after_cancelling)
    elif _pipe is None:
        # Only the main thread may set a handler, but any may have the signal write to a pipe on its way there.
        _pipe, _entrance = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _tap()


def _tap() -> None:
    faulthandler.unregister(signal.SIGINT)
    faulthandler.register(signal.SIGINT, _entrance, all_threads=False, chain=True)
    signal.siginterrupt(signal.SIGINT, True)


def stop_watching() -> None:
    """A worker that kept the handler could miss SIGTERM as it began to wait for work, and its pool would never end."""
    if threading.current_thread() is threading.main_thread() and not any(one.has_jobs for one in listeners):
        _restore()


def raise_in_thread() -> None:
    """For a call whose jobs Ctrl-C has cancelled."""
    _interrupted.add(threading.current_thread())
    raise KeyboardInterrupt


def check() -> None:
    """For the interrupts that no handler of gridflow's has seen."""
    if _pipe is not None:
        with contextlib.suppress(BlockingIOError):
            os.read(_pipe, 1 << 20)
            signal.siginterrupt(signal.SIGINT, True)
            if (handler := signal.getsignal(signal.SIGINT)) is signal.default_int_handler or _is_cgat(handler):
                _interrupt(handler)
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not (_is_over or process.is_at_prompt()):
        _interrupt(None)


def _interrupt(handler: object) -> None:
    global count, _is_over, _unwinding_until
    _unwinding_until = time.monotonic() + _LONGEST_UNWINDING
    count += 1
    _is_over = _is_over or handler is None or _is_cgat(handler)
    for listener in listeners:
        listener.on_interrupt()


def _is_cgat(handler: object) -> bool:
    """Its handler always ends the pipeline."""
    return str(getattr(handler, "__module__", "")).startswith("cgatcore.")


def _will_main_leave(was_interrupted: bool) -> bool:
    """A pool's thread can reach its next item before the main thread has shown what it makes of Ctrl-C."""
    while not (_is_over or _is_main_leaving(was_interrupted)):
        if time.monotonic() >= _unwinding_until:
            return False
        time.sleep(0.01)
    return True


def _is_main_leaving(was_interrupted: bool) -> bool:
    """Whether the main thread only waits for the others to end, after Ctrl-C."""
    if not count:
        return False
    main = threading.main_thread().ident or 0
    handled: Any = sys._current_exceptions().get(main)
    handled = handled[1] if isinstance(handled, tuple) else handled
    frame, names = sys._current_frames().get(main), set()
    while frame:
        if frame.f_globals.get("__name__") == "threading":
            names.add(frame.f_code.co_name)
        frame = frame.f_back
    is_joining = "join" in names and isinstance(handled, KeyboardInterrupt | SystemExit)
    return is_joining or (was_interrupted and "_shutdown" in names)


def _terminate_after_cancelling(number: int, frame: FrameType | None) -> None:
    """A pool answers Ctrl-C by terminating its workers, which have yet to tell the scheduler."""
    global _is_over
    _is_over = True
    # The two signals come so close together that this handler can run inside Ctrl-C's, or just before it.
    is_inside = any(one.f_code is _Chain.__call__.__code__ for one, _ in traceback.walk_stack(frame))
    try:
        if not (count or is_inside):
            time.sleep(_SIGNALS_APART)
    finally:
        signal.signal(number, signal.SIG_DFL)
        if count or is_inside:
            # What this handler has interrupted may hold a lock that the engine needs.
            process.run_in_thread(_terminate_at_rest)
        else:
            signal.raise_signal(number)


def _terminate_at_rest() -> None:
    deadline = time.monotonic() + _LONGEST_CANCELLING
    while any(one.is_busy for one in listeners) and time.monotonic() < deadline:
        time.sleep(0.01)
    signal.raise_signal(signal.SIGTERM)


def _restore() -> None:
    if isinstance(handler := signal.getsignal(signal.SIGINT), _Chain):
        signal.signal(signal.SIGINT, handler.previous)
        if _pipe is not None:
            # Setting a handler has taken the pipe off the signal's way.
            _tap()
    if signal.getsignal(signal.SIGTERM) is _terminate_after_cancelling:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _forget_after_fork() -> None:
    global _pipe, count, _unwinding_until
    listeners.clear()
    _restore()
    if _is_cgat(signal.getsignal(signal.SIGTERM)):
        # It ignores the signal in a worker, and ruffus waits for ever for a worker that it cannot terminate.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if _pipe is not None:
        faulthandler.unregister(signal.SIGINT)
        # That has put back a handler which the program may since have replaced.
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT) or signal.SIG_DFL)
    _pipe, count, _unwinding_until = None, 0, 0.0


os.register_at_fork(after_in_child=_forget_after_fork)
