"""What this side must remember of a run, and the file that holds it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gridflow.errors import ConfigError
from gridflow.remote.ledger import Ledger
from gridflow.remote.paths import LAUNCH, replacing

VERSION = 3


@dataclass
class Memory:
    remote_folder: str
    started: int = 0
    """The last attempt that is known to have begun. It is never begun again, whatever the other side has lost."""
    ended: int = 0
    arguments: list[str] = field(default_factory=list)
    """The `fingerprint` of the attempt after `ended`, from the moment that it may have begun."""
    files: Ledger = field(default_factory=Ledger)
    claimed: int = 0
    """The last attempt that this side may have begun or cancelled. A later one there is someone else's."""
    marks: list[str] = field(default_factory=list)
    """The random word that this side last left in the remote folder; several, while it is unsure which arrived."""
    home: str = ""
    inode: int = 0
    """Of the folder that holds the record. A move keeps it, and a copy cannot. Versions 1 and 2 have none."""
    notice: str = ""
    """Why the remote folder is a new one, until a run in it has ended."""

    def leave_for(self, remote_folder: str, notice: str) -> None:
        """What is known of the files here stays, so the new folder is filled like one that was purged."""
        self.remote_folder, self.notice = remote_folder, notice
        self.started = self.ended = self.claimed
        self.arguments, self.marks = [], []
        self.files.not_fetched.clear()
        self.files.sending.clear()

    def fingerprint(self, arguments: Sequence[str]) -> list[str]:
        """Stands for the arguments, since any KEY=VALUE among them may be sensitive."""
        return [hashlib.sha256(ascii([self.remote_folder, *arguments]).encode()).hexdigest()]

    def was_started_with(self, arguments: Sequence[str]) -> bool:
        # The first release kept the arguments themselves.
        return self.arguments in (self.fingerprint(arguments), list(arguments))


def memory_file(folder: Path, connection_id: str | None) -> Path:
    return folder / LAUNCH / (f"on-{connection_id}.json" if connection_id else "here.json")


def recall(file: Path) -> Memory | None:
    if not file.exists():
        return None
    try:
        saved = json.loads(file.read_bytes())
        if (version := saved.pop("version")) in (1, 2):
            saved["claimed"] = max(saved["started"], saved["ended"] + bool(saved["arguments"]))
        if version == 1:
            files = Ledger.from_version_1(saved.pop("synced"), file.parent.parent)
            return Memory(**saved, files=files)
        if version <= VERSION:
            return Memory(**saved | {"files": Ledger.from_json(saved["files"])})
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ConfigError(f"{file} is damaged; delete it to start afresh.") from None
    raise ConfigError(f"{file} was written by a newer gridflow; upgrade to go on with this run.")


def is_copy(file: Path, memory: Memory) -> bool:
    """Whether the record in `file` was written in another folder than the one that now holds it.

    A move to another disk counts as a copy: nothing shows that the original is gone, and a new folder loses nothing.
    """
    if memory.inode and memory.inode != file.parent.stat().st_ino:
        return True
    # A snapshot keeps the inode, and an old record has none. Its home gave the remote folder its name.
    home = memory.home or file.parent.parent.parent / memory.remote_folder.rpartition("/")[2].rpartition("-")[0]
    original = Path(home, LAUNCH, file.name)
    try:
        if original.parent.samefile(file.parent) or memory.inode not in (0, original.parent.stat().st_ino):
            return False
        other = recall(original)
    except (OSError, ConfigError):
        return False
    return other is not None and other.remote_folder == memory.remote_folder


def remember(file: Path, memory: Memory) -> None:
    file.parent.mkdir(exist_ok=True)
    with replacing(file) as new:
        new.write(json.dumps({"version": VERSION, **vars(memory), "files": memory.files.to_json()}).encode())
        new.flush()
        os.fsync(new.fileno())
