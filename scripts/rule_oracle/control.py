"""The folder, outside the project, through which `inside/bin/work` takes orders and tells what it did."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Events(NamedTuple):
    started: set[str]
    failed: set[str]
    """The instances with a job whose last try failed."""
    failed_jobs: set[str]
    """Those jobs. A transform has several."""
    killed_driver: bool
    missed: set[str]
    """The inputs that a command did not find."""
    together: list[set[str]]
    """The jobs that were running when each one started."""


class Control:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True)
        (folder / "events").touch()
        self._orders: list[Path] = []
        self._lines_read = 0
        self.luck: dict[str, str] = {}
        """By tag, the number that the latest job of an erratic rule drew."""

    def order(self, orders: Iterable[tuple[str, str]]) -> None:
        """Each is `fail`, `stumble` or `kill`, and a tag; or `linger` and `all`. They replace the earlier ones."""
        for file in self._orders:
            file.unlink(missing_ok=True)
        self._orders = [self.folder / f"{order}.{tag}" for order, tag in orders]
        for file in self._orders:
            file.touch()

    def new_events(self) -> Events:
        lines = (self.folder / "events").read_text().splitlines()[self._lines_read :]
        self._lines_read += len(lines)
        events = [line.split() for line in lines]
        self.luck.update(text.split("=") for event, text in events if event == "drew")
        running: set[str] = set()
        together = []
        for event, tag in events:
            if event == "started":
                together.append(running := running | {tag})
            elif event in ("ended", "failed"):
                running = running - {tag}
        last = {tag: event for event, tag in events}
        failed = {tag for tag, event in last.items() if event == "failed"}
        return Events(
            started={tag for event, tag in events if event == "started"},
            failed={tag.partition("+")[0] for tag in failed},
            failed_jobs=failed,
            killed_driver=any(event == "killed" for event, _ in events),
            missed={path for event, path in events if event == "missed"},
            together=together,
        )
