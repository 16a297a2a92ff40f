"""A worker on its driver's machine. Statements come through one pipe, and a copy of the records goes through another.

When the driver has gone, the worker starts nothing more, and stays to record the statements that are running.
"""

from __future__ import annotations

import marshal
import os
import select

from . import limits
from .offers import Offer, Statements, offer_name
from .room import Room
from .run import CANNOT_START, Run
from .source import Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

SHORTAGE = "shortage"
SPARE_PROCESSES = 8
"""For the engine's threads, a scheduler's commands and the program itself."""

_GRACE = 4.0
_LINGER = 3.0
_BETWEEN_COPIES = 0.02
# For the shell and a pipeline, beside the threads that a statement asks for.
_PROCESSES_EACH = 8
_LEAST_PROCESSES = 2


class Local(Source):
    is_local = True

    def __init__(self, bash: str) -> None:
        self.bash, self.room, self.worker = bash, Room(), f"local-{os.getpid()}"
        self._requests, self._copies = os.dup(0), os.dup(1)
        self.descriptors = (self._requests,)
        os.set_blocking(self._copies, False)
        with open(os.devnull, "r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        self._received = bytearray()
        self._line: list[tuple[int, int, Offer]] = []
        self._statements: dict[str, Statements] = {}
        self._echo: list[str] = []
        self._unsent = b""
        self._started = self._offered = 0
        self._copied = float("-inf")
        self._is_due = self._is_leaving = self._has_said_shortage = False

    def hear(self, descriptor: int) -> bool:
        if not (piece := os.read(descriptor, 1 << 20)):
            self.leave()
            return False
        received = self._received
        received += piece
        while len(received) >= 4 and len(received) >= (end := 4 + int.from_bytes(received[:4], "big")):
            token, about, stopped = marshal.loads(received[4:end])
            del received[:end]
            if about and not self._is_leaving:
                self._add(about)
            if token in self._statements:
                self._statements[token].stopped.update(stopped)
        return True

    def offers(self, now: float) -> Iterator[Offer]:
        return (offer for *_, offer in self._line)

    def take(self, offer: Offer, now: float) -> int | None:
        position, offer.held = offer.held[0], offer.held[1:]
        if not offer.held:
            self._line = [one for one in self._line if one[2] is not offer]
        return None if position in offer.statements.about["begun"] else position

    def has_more(self, statements: Statements) -> bool:
        return any(offer.statements is statements for *_, offer in self._line)

    def has_processes(self, statements: Statements, running: int) -> bool:
        # A statement that has just begun has yet to start its processes, so they are reserved, not counted.
        wanted = (running + 1) * _PROCESSES_EACH + self.room.threads_in_use + statements.threads + SPARE_PROCESSES
        return limits.free_processes() >= (wanted if running else _LEAST_PROCESSES)

    def note_trouble(self, offer: Offer, position: int, error: OSError) -> None:
        if offer.statements.is_gone():
            offer.statements.note(f"{position} withdrawn")
        else:
            why = Run.cause(f"it could not be started: {error}")
            offer.statements.note(f"{position} exit status={CANNOT_START} conclusive=1{why}")

    def note_start(self) -> None:
        self._started += 1

    def note_shortage(self) -> None:
        if not self._has_said_shortage:
            self._has_said_shortage = True
            self._echo.append(f"{SHORTAGE}\n")

    def tell(self, statements: Statements, now: float, at_once: bool) -> None:
        statements.has_news = False
        self._is_due |= at_once
        if at_once and not (statements.running or self.has_more(statements)):
            self._statements.pop(statements.token, None)

    def flush(self, now: float, has_open: bool) -> None:
        """The driver may be suspended, so this never waits for it."""
        if self._echo and (self._is_due or now - self._copied >= _BETWEEN_COPIES):
            self._unsent += os.fsencode("".join(self._echo))
            self._echo.clear()
            self._is_due, self._copied = False, now
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self._copies, self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = b""

    def pause(self, now: float, is_full: bool) -> float:
        return _BETWEEN_COPIES if self._echo or self._unsent else 1.0

    def grace(self) -> float:
        return _GRACE

    def is_over(self, idle_seconds: float) -> bool:
        if self._is_leaving:
            return True
        is_busy = self._line or self._unsent or self._received
        return not is_busy and idle_seconds > _LINGER and not select.select(self.descriptors, [], [], 0)[0]

    def leave(self) -> None:
        self._is_leaving, self._line = True, []

    def _add(self, about: dict[str, Any]) -> None:
        token = about["token"]
        header = f"{token} {os.getpid()} {token} 0 {os.uname().nodename} {os.getpid()}"
        statements = self._statements[token] = Statements(about, self.worker, header)
        statements.echo = self._echo
        offer = Offer(offer_name(0, token, 0, len(about["statements"])), statements, is_shared=False)
        # A point of priority is worth having waited through one more start, so nothing waits for ever.
        self._offered += 1
        self._line.append((self._started - about["priority"], self._offered, offer))
        self._line.sort()
