"""The lock that keeps two runs out of one folder, and the way to ask its holder to cancel."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gridflow.store.files import read_text, replace_file
from gridflow.store.folder import StateFolder
from gridflow.store.liveness import describe_this_process, process_is_alive

if TYPE_CHECKING:
    from flufl.lock import Lock

_LOCK = "run.lock"
_OWNER = "run.owner"
_CANCEL = "run.cancel"
_BEAT = 0.5
# The library stamps the lock this far ahead. No lock is broken for its age, since the clocks of two hosts may differ.
_LIFETIME = 1
# For a look that cannot wait to see a beat, and whose answer is only shown.
_CLOCK_MARGIN = 300


@dataclass(frozen=True, slots=True)
class Holder:
    claim: str
    beat: float
    owner: Mapping[str, Any] = field(compare=False)
    """The process, as it described itself. Empty for a moment after it has taken the lock."""

    def is_alive_here(self) -> bool | None:
        """`None` for a process of another host."""
        return process_is_alive(self.owner)

    def __str__(self) -> str:
        return f"process {self.owner.get('pid', '?')} on {self.owner.get('host', 'an unknown host')}"


def is_running(folder: str) -> bool:
    """Whether a run seems to hold the folder. Does not wait."""
    if (holder := _holder(folder)) is None:
        return False
    is_alive = holder.is_alive_here()
    return time.time() - holder.beat < _CLOCK_MARGIN if is_alive is None else is_alive


def request_cancel(folder: StateFolder, wait: float) -> bool:
    """Ask the folder's run to cancel, and wait for it to end. False if no run is alive."""
    holder = _holder(folder.path)
    if holder is None or not _is_alive(folder.path, holder, folder.settings.driver_timeout):
        return False
    with open(os.path.join(folder.path, _CANCEL), "w") as request:
        request.write(holder.claim)
    deadline = time.monotonic() + wait
    while (now := _holder(folder.path)) and now.claim == holder.claim and now.is_alive_here() is not False:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the run ({holder}) was asked to cancel, but has not ended")
        time.sleep(0.1)
    return True


@contextlib.contextmanager
def hold(folder: str, silence: float, on_cancel: Callable[[], None], on_loss: Callable[[], None]) -> Iterator[None]:
    """Be the folder's only run. The callbacks come from another thread."""
    lock = _acquire(folder, silence)
    stopped = threading.Event()
    beater = threading.Thread(target=_beat, args=(folder, lock, stopped, on_cancel, on_loss), daemon=True)
    try:
        replace_file(os.path.join(folder, _OWNER), f"{lock.claimfile}\n{describe_this_process(silence)}")
        # The file is there from the start, since NFS remembers for a while that one was not.
        with open(os.path.join(folder, _CANCEL), "a"):
            beater.start()
        yield
    finally:
        stopped.set()
        lock.unlock(unconditionally=True)


def _beat(
    folder: str, lock: Lock, stopped: threading.Event, on_cancel: Callable[[], None], on_loss: Callable[[], None]
) -> None:
    while not stopped.wait(_BEAT):
        # A disk that does not answer for a moment is no reason to give up days of work.
        with contextlib.suppress(OSError):
            if (holder := _holder(folder)) is None or holder.claim != lock.claimfile:
                if not stopped.is_set():
                    on_loss()
                return
            lock.refresh(unconditionally=True)
            with open(os.path.join(folder, _CANCEL)) as request:
                if request.read() == lock.claimfile:
                    on_cancel()


def _acquire(folder: str, silence: float) -> Lock:
    from flufl.lock import Lock, TimeOutError

    lock = Lock(os.path.join(folder, _LOCK), lifetime=_LIFETIME)
    while True:
        if (holder := _holder(folder)) is None:
            with contextlib.suppress(TimeOutError):
                lock.lock(timeout=0)
                return lock
        elif _is_alive(folder, holder, silence):
            raise BlockingIOError(
                f"another run is already using {os.path.dirname(folder)} ({holder} holds the lock): "
                "wait for it, or stop it with `gridflow cancel`"
            )
        else:
            _break(folder, holder)


def _holder(folder: str) -> Holder | None:
    try:
        with open(os.path.join(folder, _LOCK)) as lock:
            claim, beat = lock.read(), os.fstat(lock.fileno()).st_mtime
    except FileNotFoundError:
        return None
    owned, _, owner = (read_text(os.path.join(folder, _OWNER)) or "").rpartition("\n")
    return Holder(claim, beat, json.loads(owner) if owner and owned == claim else {})


def _is_alive(folder: str, holder: Holder, silence: float) -> bool:
    """A run on another host is dead only once its lock has been seen to stand still."""
    if (is_alive := holder.is_alive_here()) is not None:
        return is_alive
    deadline = time.monotonic() + silence
    while time.monotonic() < deadline:
        time.sleep(_BEAT / 2)
        if (now := _holder(folder)) != holder:
            return now is not None and now.claim == holder.claim
    return False


def _break(folder: str, holder: Holder) -> None:
    """Of two runs that find the same dead lock, the one that removes its claim goes first."""
    name = os.path.basename(holder.claim)
    try:
        os.unlink(os.path.join(folder, name if name.startswith(f"{_LOCK}|") else f"{_LOCK}|"))
    except FileNotFoundError:
        time.sleep(_BEAT)
    if (now := _holder(folder)) and now.claim == holder.claim:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, _LOCK))
