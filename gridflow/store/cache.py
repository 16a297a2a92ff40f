"""Answers that the processes of one host share, so that forty workers ask the scheduler no more often than one."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import socket
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gridflow.store.disks import is_on_network
from gridflow.store.files import replace_file

_VERSION = 1
_KEEP_SECONDS = 3600
_LONGEST_PAUSE = 0.1


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any
    asked: float
    """When the question was put, by `time.monotonic`, which all the processes of a host read alike."""
    answered: float


class SharedAnswers:
    """Sharing is only a courtesy: if the folder is missing, full or unreadable, each process asks for itself."""

    def __init__(self, folder: str, patience: float) -> None:
        """`patience` is the longest that a process can take to get an answer."""
        self._folder = folder
        self._is_on_network = is_on_network(folder)
        self._patience = patience

    def get(self, question: Sequence[str], max_age: float, ask: Callable[[], Any]) -> Answer:
        """An answer that came less than `max_age` ago, or else a new one from `ask`, which returns JSON values."""
        digest = hashlib.sha256(json.dumps([_VERSION, _this_host(), os.getuid(), *question]).encode()).hexdigest()
        path = f"{(self._is_on_network and _folder_on_this_host()) or self._folder}/{digest[:24]}"
        oldest = time.monotonic() - max_age
        pause = 0.005
        while (answer := _read(path, oldest)) is None:
            try:
                _take_ticket(f"{path}.ticket")
            except FileExistsError:
                if time.monotonic() > oldest + max_age + self._patience or _is_abandoned(f"{path}.ticket"):
                    return self._renew(path, oldest, ask)
                time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
            except OSError:
                return _timed(ask)
            else:
                return self._renew(path, oldest, ask)
        return answer

    def _renew(self, path: str, oldest: float, ask: Callable[[], Any]) -> Answer:
        try:
            # The last holder of the ticket may have answered just before it was taken.
            if answer := _read(path, oldest):
                return answer
            answer = _timed(ask)
            with contextlib.suppress(OSError):
                stored = {
                    "version": _VERSION,
                    "value": answer.value,
                    "asked": answer.asked,
                    "answered": answer.answered,
                }
                replace_file(path, json.dumps(stored))
                _prune(os.path.dirname(path), os.stat(path).st_mtime)
            return answer
        finally:
            with contextlib.suppress(OSError):
                os.unlink(f"{path}.ticket")


def _prune(folder: str, now: float) -> None:
    """`now` is by the clock of the disk, like the times that it is compared with."""
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.stat(follow_symlinks=False).st_mtime < now - _KEEP_SECONDS:
                    os.unlink(entry.path)


def _folder_on_this_host() -> str | None:
    """Only one host's processes share an answer, so a file server need not hear of it."""
    path = f"/tmp/gridflow-answers-{os.getuid()}"
    with contextlib.suppress(OSError):
        os.makedirs(path, 0o700, exist_ok=True)
        # Anybody could have made it first.
        found = os.lstat(path)
        if found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700:
            return path
    return None


@functools.cache
def _this_host() -> str:
    """Names the processes whose clock and process ids can be compared with ours."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{socket.gethostname()} {boot.read()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _timed(ask: Callable[[], Any]) -> Answer:
    asked = time.monotonic()
    return Answer(ask(), asked, time.monotonic())


def _read(path: str, oldest: float) -> Answer | None:
    try:
        with open(path, encoding="utf-8") as file:
            stored = json.load(file)
        answer = Answer(stored["value"], float(stored["asked"]), float(stored["answered"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return answer if oldest < answer.answered <= time.monotonic() else None


def _take_ticket(path: str) -> None:
    # Making a link is exclusive and atomic, on NFS too, and the link names its holder from the first moment.
    os.symlink(str(os.getpid()), path)


def _is_abandoned(ticket: str) -> bool:
    """Whether the ticket's holder had died, and this process has taken it over."""
    try:
        os.kill(int(os.readlink(ticket)), 0)
    except ProcessLookupError:
        with contextlib.suppress(OSError):
            os.unlink(ticket)
            _take_ticket(ticket)
            return True
    except (OSError, ValueError):
        pass
    return False
