"""A statement gets each signal that its job gets, once.

A scheduler signals either all of a job's processes or only its shell. That shell reports its signals to the worker as
real-time signals. One that the worker has also had itself has reached the statements too.
"""

from __future__ import annotations

import os
import signal

_WAIT_FOR_OTHER = 0.3


class Signals:
    def __init__(self, caught: list[str], warnings: list[str], parent: int = 0) -> None:
        """`parent` is the job's shell, if there is one."""
        self.final = ""
        """The name of the signal that ends the job."""
        self._numbers = [int(getattr(signal, f"SIG{name}")) for name in caught]
        self._names, self._warnings, self._parent = dict(zip(self._numbers, caught)), warnings, parent
        self._is_final_new = self._is_resumed = False
        self._direct: list[int] = []
        self._reported: list[int] = []
        self._since: float | None = None
        self.descriptor, wake = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGCONT, self._on_resumed)
        for place, number in enumerate(self._numbers):
            # Under nohup, the statement is to inherit that.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_direct)
            if parent:
                signal.signal(signal.SIGRTMIN + 1 + place, self._on_reported)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    @property
    def has_unsettled(self) -> bool:
        return bool(self._direct or self._reported)

    def drain(self) -> None:
        os.read(self.descriptor, 4096)

    def take_resumed(self) -> bool:
        was_resumed, self._is_resumed = self._is_resumed, False
        return was_resumed

    def take_final(self) -> bool:
        if self._parent and os.getppid() != self._parent:
            # The scheduler's KILL can miss processes, so the worker finishes what that has begun.
            self._parent = 0
            self._note(signal.SIGKILL, self._reported)
        is_new, self._is_final_new = self._is_final_new, False
        return is_new

    def take_settled(self, now: float) -> list[tuple[int, bool, bool]]:
        """Each signal, whether it is only a warning, and whether it has reached every process of the job."""
        if not self.has_unsettled:
            return []
        self._since = now if self._since is None else self._since
        settled = []
        for number in list(self._reported):
            if number in self._direct:
                self._direct.remove(number)
                self._reported.remove(number)
                settled.append((number, True))
        if now - self._since >= _WAIT_FOR_OTHER:
            for lone in (self._direct, self._reported):
                while lone:
                    settled.append((lone.pop(0), False))
        if not self.has_unsettled:
            self._since = None
        return [(number, self._names.get(number) in self._warnings, to_all) for number, to_all in settled]

    def _on_direct(self, number: int, _: object) -> None:
        self._note(number, self._direct)

    def _on_reported(self, number: int, _: object) -> None:
        self._note(self._numbers[number - signal.SIGRTMIN - 1], self._reported)

    def _on_resumed(self, *_: object) -> None:
        self._is_resumed = True

    def _note(self, number: int, heard: list[int]) -> None:
        heard.append(number)
        if (name := self._names.get(number, "KILL")) not in self._warnings and not self.final:
            self.final, self._is_final_new = name, True
