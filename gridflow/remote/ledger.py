"""What this side remembers of a run's files, which tells whose change a difference is."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gridflow.remote.entries import FILE, FOLDER, SECOND, Entry
from gridflow.remote.paths import CONFLICT_SUFFIX, folders_above

NO_ROOM, LEADS_OUT, NOT_YET, UNACCOUNTED = "no_room", "leads_out", "not_yet", "unaccounted"
REASONS = {
    NO_ROOM: "the disk here has no room",
    LEADS_OUT: "it leads out of the run's folder, or clashes with a file here",
    NOT_YET: "it was made there after the last fetch",
    UNACCOUNTED: "no checkpoint accounts for it",
}


class Synced(NamedTuple):
    """A path as it was when both sides last agreed."""

    here: Entry
    there: Entry
    digest: str = ""
    by_hand: bool = False
    """A person put it here, so that no run can make it again."""


class NotFetched(NamedTuple):
    there: Entry
    reason: str
    job: str
    """The job that made it, as `Outputs.job` names it. After another one, the file is no result any more."""


@dataclass
class Ledger:
    synced: dict[str, Synced] = field(default_factory=dict)
    not_fetched: dict[str, NotFetched] = field(default_factory=dict)
    sending: set[str] = field(default_factory=set)
    """The paths of a push that has not ended. What the cluster has there may be half of a file."""
    conflict_copies: set[str] = field(default_factory=set)
    jobs: dict[str, str] = field(default_factory=dict)
    """The last job of each instance, by the checkpoint that both sides had."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"sending": sorted(self.sending), "conflict_copies": sorted(self.conflict_copies)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Ledger:
        return cls(
            {
                path: Synced(Entry(*here), Entry(*there), *rest)
                for path, (here, there, *rest) in saved["synced"].items()
            },
            {path: NotFetched(Entry(*there), *rest) for path, (there, *rest) in saved["not_fetched"].items()},
            set(saved["sending"]),
            set(saved["conflict_copies"]),
            dict(saved["jobs"]),
        )

    @classmethod
    def from_version_1(cls, stamps: dict[str, list[int]], folder: Path) -> Ledger:
        """It had only files, each with its size and time here. A ctime of 0 stands for the one that it lacks."""
        ledger = cls()
        for path, (size, modified) in stamps.items():
            # That version cut times to whole seconds on the way, so a finer one was not fetched.
            there = Entry(FILE, size, modified - modified % SECOND)
            ledger.synced[path] = Synced(Entry(FILE, size, modified), there, by_hand=modified != there.modified)
            ledger.synced.update(dict.fromkeys(folders_above(path), Synced(Entry(FOLDER), Entry(FOLDER))))
        copies = (path + CONFLICT_SUFFIX for path in stamps if path + CONFLICT_SUFFIX not in stamps)
        ledger.conflict_copies = {path for path in copies if os.path.isfile(folder / path)}
        return ledger
