"""The checkpoint: a header, then one line for each change to an instance. docs/state.md gives the format."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from gridflow.errors import ConfigError
from gridflow.model.rereading import reread
from gridflow.store.files import remove_file
from gridflow.workflow.read.text import GLOB_PART, as_glob
from gridflow.workflow.run.stamps import Stamp

FORMAT = 2
FILE_NAME = "checkpoint.jsonl"
WAITING, SKIPPED, INCOMPLETE, BLOCKED = "waiting", "skipped", "incomplete", "blocked"

InstanceRecord = dict[str, Any]

# The decoder shares the keys of all that it reads in one call, which saves a third of the memory.
_BYTES_AT_ONCE = 2**20
_FILES_ON_ONE_LINE = 1000
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass(slots=True)
class Checkpoint:
    header: InstanceRecord = field(default_factory=dict)
    records: dict[str, InstanceRecord] = field(default_factory=dict)
    """By instance. Those of earlier runs stay, for the instances that the last run left out."""
    files: dict[str, Stamp] = field(default_factory=dict)
    """By `path_key`, each file that an instance has read or made."""
    spare_lines: int = 0
    """About how many lines a rewrite would save."""

    def update(self, change: InstanceRecord) -> None:
        """A change without a name is one to the header, and a `None` removes its key."""
        if (name := change.get("name")) is None and "files" in change:
            self._update_files(change["files"])
            return
        if name is None:
            record = self.header
        elif name in self.records:
            record = self.records[name]
            self.spare_lines += 1
        else:
            record = self.records[name] = change
            _share_texts(record)
            if None not in record.values():
                return
            change = dict(change)
        for key, value in change.items():
            if value is None:
                record.pop(key, None)
            else:
                record[key] = value

    def _update_files(self, files: Mapping[str, list[Any] | None]) -> None:
        for key, fields in files.items():
            if fields is None:
                self.files.pop(key, None)
            else:
                fields[6] = fields[6] and sys.intern(fields[6])
                self.files[key] = Stamp._make(fields)

    def open_attempts(self) -> dict[str, InstanceRecord]:
        return {name: record for name, record in self.records.items() if "attempt" in record}


def recorded_outputs(record: InstanceRecord, field: str = "outputs") -> list[str]:
    """A record does not say whether a `*` is part of a name, and a glob matches that too."""
    return [as_glob(key) if GLOB_PART.search(key) else key for key in record.get(field, ())]


def run_number(done: InstanceRecord) -> int | None:
    """What `depends_on` goes by. A job that only brings back temporary files keeps that of the job which it repeats."""
    number: int | None = done.get("repeats", done.get("serial"))
    return number


def _share_texts(record: InstanceRecord) -> None:
    for key in ("rule", "run", "state", "ran"):
        if text := record.get(key):
            record[key] = sys.intern(text)
    if (done := record.get("done")) and "text" in done:
        done["definition"], done["text"] = sys.intern(done["definition"]), sys.intern(done["text"])


def read_checkpoint(folder: str) -> Checkpoint:
    return reread(_read, os.path.join(folder, FILE_NAME), True)


def read_header(folder: str) -> InstanceRecord:
    """As the run began: how it ended is on a later line."""
    return reread(_read, os.path.join(folder, FILE_NAME), False).header


def _read(path: str, is_whole: bool) -> Checkpoint:
    checkpoint = Checkpoint()
    try:
        with open(path, "rb") as file:
            checkpoint.header = _header(file.readline(), path)
            number = 2
            while is_whole and (lines := file.readlines(_BYTES_AT_ONCE)):
                # A line without its end was being written when the run died, or still is.
                if not (is_whole := lines[-1].endswith(b"\n")):
                    lines.pop()
                _apply(lines, checkpoint, path, number)
                number += len(lines)
    except (FileNotFoundError, NotADirectoryError):
        pass
    return checkpoint


def _apply(lines: list[bytes], checkpoint: Checkpoint, path: str, first: int) -> None:
    try:
        changes = json.loads(b"[%b]" % b",".join(lines))
    except ValueError:
        changes = []
    if len(changes) != len(lines):
        changes = [_change(line, path, number) for number, line in enumerate(lines, first)]
    for number, change in enumerate(changes, first):
        try:
            checkpoint.update(change)
        except (AttributeError, TypeError, IndexError):
            raise _damaged(path, number) from None


def _header(line: bytes, path: str) -> InstanceRecord:
    header = _change(line, path, 1)
    if header.get("format") not in (1, FORMAT):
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
    raise _damaged(path, number)


def _damaged(path: str, number: int) -> ConfigError:
    return ConfigError(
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
        checkpoint.header = {**checkpoint.header, "format": FORMAT}
        checkpoint.spare_lines = 0
        draft = f"{path}.{os.urandom(6).hex()}.draft"
        # Private from the first moment: the options hold config values, and a cause may quote a statement.
        self._file = open(draft, "x", encoding="ascii", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        try:
            self._file.write(f"{_encode(checkpoint.header)}\n")
            self._file.writelines(_file_lines(checkpoint.files))
            self._file.writelines(f"{_encode(record)}\n" for record in checkpoint.records.values())
            self._file.flush()
            os.fsync(self._file.fileno())
            confirm()
            os.replace(draft, path)
        except OSError:
            remove_file(draft)
            raise

    def add(self, **change: Any) -> None:
        self._lines.append(f"{_encode(change)}\n")
        self._checkpoint.update(change)

    def add_files(self, files: Mapping[str, Stamp | None]) -> None:
        self._lines += _file_lines(files)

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


def _file_lines(files: Mapping[str, Stamp | None]) -> Iterator[str]:
    items = iter(files.items())
    while some := dict(islice(items, _FILES_ON_ONE_LINE)):
        yield f'{{"files":{_encode(some)}}}\n'
