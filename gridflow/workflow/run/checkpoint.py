"""The checkpoint: a header, then one line for each change to an instance. docs/rule-files.md gives the format."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from gridflow.errors import ConfigError
from gridflow.model.rereading import reread
from gridflow.store.files import remove_file

FORMAT = 1
FILE_NAME = "checkpoint.jsonl"
WAITING, SKIPPED, INCOMPLETE, BLOCKED = "waiting", "skipped", "incomplete", "blocked"

InstanceRecord = dict[str, Any]

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass(slots=True)
class Checkpoint:
    header: InstanceRecord = field(default_factory=dict)
    records: dict[str, InstanceRecord] = field(default_factory=dict)
    """By instance. Those of earlier runs stay, for the instances that the last run left out."""

    def update(self, change: InstanceRecord) -> None:
        """A change without a name is one to the header, and a `None` removes its key."""
        record = self.records.setdefault(change["name"], {}) if "name" in change else self.header
        for key, value in change.items():
            if value is None:
                record.pop(key, None)
            else:
                record[key] = value

    def open_attempts(self) -> dict[str, InstanceRecord]:
        return {name: record for name, record in self.records.items() if "attempt" in record}


def read_checkpoint(folder: str) -> Checkpoint:
    return reread(_read, os.path.join(folder, FILE_NAME), None)


def read_header(folder: str) -> InstanceRecord:
    """As the run began: how it ended is on a later line."""
    return reread(_read, os.path.join(folder, FILE_NAME), 0).header


def _read(path: str, most_changes: int | None) -> Checkpoint:
    checkpoint = Checkpoint()
    try:
        with open(path, "rb") as file:
            checkpoint.header = _header(file.readline(), path)
            # A line without its end was being written when the run died, or still is.
            for number, line in enumerate((line for line in islice(file, most_changes) if line.endswith(b"\n")), 2):
                checkpoint.update(_change(line, path, number))
    except (FileNotFoundError, NotADirectoryError):
        pass
    return checkpoint


def _header(line: bytes, path: str) -> InstanceRecord:
    header = _change(line, path, 1)
    if header.get("format") != FORMAT:
        raise ConfigError(
            f"{path} has format {header.get('format')}, and this gridflow reads {FORMAT}: upgrade gridflow"
        )
    return header


def _change(line: bytes, path: str, number: int) -> InstanceRecord:
    try:
        if isinstance(change := json.loads(line.decode()), dict):
            return change
    except ValueError:
        pass
    raise ConfigError(
        f"{path} is damaged at line {number}: remove that line and all after it, "
        "or remove the file and run with --rerun"
    )


class CheckpointWriter:
    """Rewrites the checkpoint once, with one line for each instance, and from then on only appends."""

    def __init__(self, folder: str, checkpoint: Checkpoint, confirm: Callable[[], None]) -> None:
        self._confirm = confirm
        self._checkpoint = checkpoint
        self._lines: list[str] = []
        self._is_synced = True
        path = os.path.join(folder, FILE_NAME)
        checkpoint.header = {"format": FORMAT, **checkpoint.header}
        draft = f"{path}.{os.urandom(6).hex()}.draft"
        # Private from the first moment: the options hold config values, and a cause may quote a statement.
        self._file = open(draft, "x", encoding="ascii", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        try:
            self._lines = [f"{_encode(one)}\n" for one in (checkpoint.header, *checkpoint.records.values())]
            self.sync()
            confirm()
            os.replace(draft, path)
        except OSError:
            remove_file(draft)
            raise

    def add(self, **change: Any) -> None:
        self._checkpoint.update(change)
        self._lines.append(f"{_encode(change)}\n")

    def flush(self) -> None:
        """Make the changes survive this process."""
        if self._lines:
            self._confirm()
            lines, self._lines = self._lines, []
            self._is_synced = False
            self._file.write("".join(lines))
            self._file.flush()

    def sync(self) -> None:
        """Make the changes survive this machine, and show them to others."""
        self.flush()
        if not self._is_synced:
            os.fsync(self._file.fileno())
            self._is_synced = True

    def close(self) -> None:
        with self._file:
            self.sync()
