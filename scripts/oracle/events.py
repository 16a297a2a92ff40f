"""The log that a history's statements, drivers and harness share. A line's position in it is its time."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Event(NamedTuple):
    time: int
    kind: str
    life: int
    name: str = ""
    pid: int = 0
    detail: str = ""


@dataclass
class Run:
    """One start of a statement."""

    name: str
    life: int
    """The life that submitted it."""
    pid: int
    job: str
    start: int
    end: float = math.inf
    status: int | None = None
    is_held: bool = False
    overlaps: bool = False
    is_warned: bool = False
    """It stopped at its checkpoint, with the work not done."""


class Log:
    def __init__(self, path: Path) -> None:
        self.events: list[Event] = []
        self.runs: list[Run] = []
        self._path, self._size = path, 0
        path.touch()

    def note(self, kind: str, life: int, run: Run | None = None) -> int:
        """Returns the time of the note."""
        with open(self._path, "a") as file:
            file.write(f"{kind} {life} {run.name} {run.pid}\n" if run else f"{kind} {life}\n")
        self.refresh()
        return self.of(kind, life)[-1].time

    def refresh(self) -> None:
        if os.stat(self._path).st_size > self._size:
            whole, newline, _ = self._path.read_bytes()[self._size :].rpartition(b"\n")
            self._size += len(whole + newline)
            self.add(whole.decode().splitlines())

    def add(self, lines: Iterable[str]) -> None:
        for kind, life, name, pid, detail in ([*line.split(), "", "", ""][:5] for line in lines):
            self.events.append(event := Event(len(self.events), kind, int(life), name, int(pid or 0), detail))
            if kind == "start":
                self.runs.append(Run(name, event.life, event.pid, detail, event.time))
            elif kind in ("held", "overlap", "warned", "killed", "end"):
                run = next(run for run in reversed(self.runs) if run.pid == event.pid)
                run.is_held |= kind == "held"
                run.overlaps |= kind == "overlap"
                run.is_warned |= kind == "warned"
                if kind == "killed":
                    run.end = min(run.end, event.time)
                if kind == "end":
                    run.end, run.status = event.time, int(detail)

    def of(self, kind: str, life: int) -> list[Event]:
        return [event for event in self.events if event.kind == kind and event.life == life]

    def takes(self, life: int) -> dict[str, Event]:
        """By step, the note that came before the call that may have handed its result over."""
        return {name: event for event in self.of("take", life) for name in event.name.split(",")}
