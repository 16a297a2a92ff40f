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

VERSION = 2


@dataclass
class Memory:
    remote_folder: str
    started: int = 0
    """The last attempt that is known to have begun. It is never begun again, whatever the other side has lost."""
    ended: int = 0
    arguments: list[str] = field(default_factory=list)
    """The `fingerprint` of the attempt after `ended`, from the moment that it may have begun."""
    files: Ledger = field(default_factory=Ledger)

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
        if (version := saved.pop("version")) == 1:
            files = Ledger.from_version_1(saved.pop("synced"), file.parent.parent)
            return Memory(**saved, files=files)
        if version <= VERSION:
            return Memory(**saved | {"files": Ledger.from_json(saved["files"])})
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ConfigError(f"{file} is damaged; delete it to start afresh.") from None
    raise ConfigError(f"{file} was written by a newer gridflow; upgrade to go on with this run.")


def remember(file: Path, memory: Memory) -> None:
    file.parent.mkdir(exist_ok=True)
    with replacing(file) as new:
        new.write(json.dumps({"version": VERSION, **vars(memory), "files": memory.files.to_json()}).encode())
        new.flush()
        os.fsync(new.fileno())
