"""What a checkpoint says of the paths of a run's folder: whose outputs they are, and which job made them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Container, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gridflow.errors import ConfigError
from gridflow.remote.paths import folders_above, is_state
from gridflow.workflow.plan.paths import PathIndex
from gridflow.workflow.run.checkpoint import InstanceRecord, read_checkpoint, recorded_outputs
from gridflow.workflow.run.leftovers import KEPT_SUFFIX
from gridflow.workflow.run.stamps import Stamp

_UPGRADED = "format 1"
"""The `ran` that an upgrade gives every record. No job has started for that."""


class Output(NamedTuple):
    root: str
    """The declared path, or the glob's match, that is or holds a path."""
    instances: list[str]


class Outputs:
    def __init__(self, state_folder: Path, folder: Path) -> None:
        self._folder = folder
        self._real_folder = cache(self._resolve)
        self._records: dict[str, InstanceRecord] = {}
        self._makers: PathIndex[list[str]] = PathIndex(str(folder))
        self._jobs: dict[str, tuple[str, str, str]] = {}
        self._files: Mapping[str, Stamp] = {}
        self._removed: set[str] = set()
        self._has_completed = False
        try:
            checkpoint = read_checkpoint(str(state_folder))
            self._records, self._has_completed = checkpoint.records, checkpoint.header.get("state") == "completed"
            self._files = checkpoint.files
            for name, record in self._records.items():
                self._add(name, record)
        except (ConfigError, TypeError, ValueError, AttributeError, IndexError, RecursionError):
            # It then knows no instance, and on the word of such a checkpoint nothing is deleted.
            self._records, self._jobs, self._makers, self._removed = {}, {}, PathIndex(str(folder)), set()

    def of(self, path: str) -> Output | None:
        """The innermost output, since one rule's folder may hold the files of another."""
        if is_state(path) or KEPT_SUFFIX in path:
            return None
        # The index tells who covers a path but not from where: that is the folder above which they no longer do.
        root, covering = path, list(self._makers.covering(path))
        for parent in (*folders_above(path), "") if covering else ():
            above = len(list(self._makers.covering(parent))) if parent else 0
            if own := covering[: len(covering) - above]:
                return Output(root, self._makers.by_key.get(root) or [name for names in own for name in names])
            root = parent
        return None

    def job(self, path: str) -> str:
        """A text that changes when an instance that makes the path runs."""
        output = self.of(path)
        return " ".join(map(self._job, output.instances)) if output else ""

    def jobs(self) -> dict[str, str]:
        return {name: self._job(name) for name in self._jobs}

    def was_made_since(self, jobs: Mapping[str, str], path: str) -> bool:
        """Whether the path is the work of a job that is not among `jobs`."""
        if not (output := self.of(path)) or self._is_persons(path):
            return False
        return any(self._job(name) != jobs.get(name, "") for name in output.instances)

    def has_run_since(self, earlier: Outputs, name: str) -> bool:
        """Whether the instance's old outputs were given up: it started a job, lost its result, or was forgotten."""
        if not self.knows(name):
            return earlier.knows(name)
        # A run that completes takes away the outputs of the instances that it leaves blocked.
        if self._has_completed and self._records[name].get("state") == "blocked":
            return True
        # What was fetched while its job was open may be half written, and that job's failure takes it away.
        if "attempt" in earlier._records.get(name, ()) and "attempt" not in self._records[name]:
            return True
        ran, serial, job_id = self._jobs[name]
        if not (before := earlier._jobs.get(name)):
            return bool(ran or job_id)
        is_done, was_done = ("done" in one._records[name] for one in (self, earlier))
        if ran:
            return ran != before[0] or (was_done and not is_done)
        # A checkpoint of the first release has no `ran`, and forgets the job id of an instance that merely waits.
        return serial != before[1] or job_id not in ("", before[2])

    def knows(self, name: str) -> bool:
        return name in self._records

    def is_completed(self, name: str) -> bool:
        return self._records.get(name, {}).get("state") == "completed"

    def names(self, path: str) -> bool:
        """Whether an output is this very path, and not a glob that may match nothing."""
        return path in self._makers.by_key

    def spent_chunks(self, earlier: Outputs, present: Container[str]) -> set[str]:
        """The instances whose chunks `transform.cleanup` removed: all of one transform, once they were combined."""
        spent: set[str] = set()
        temporary = {name for name, record in self._records.items() if record.get("temporary")}
        for name, record in self._records.items() if temporary else ():
            chunks = [need for need in record.get("needs", ()) if isinstance(need, str) and need in temporary]
            if chunks and self.is_completed(name) and self.has_run_since(earlier, name):
                paths = (path for one in chunks for path in self._declared(self._records[one]))
                if not any(path in present for path in paths):
                    spent.update(chunks)
        return spent

    def has_removed(self, path: str) -> bool:
        """Whether the path was a temporary file, which the run removed once it had been read."""
        return path in self._removed

    def _is_persons(self, path: str) -> bool:
        """Whether a person supplied the file, or has edited it."""
        if not (stamp := self._files.get(path)):
            return False
        return stamp.made is None or (isinstance(stamp.made, int) and stamp.made != stamp.version)

    def _job(self, name: str) -> str:
        ran, serial, job_id = self._jobs[name]
        return ran or serial or job_id

    def _add(self, name: str, record: InstanceRecord) -> None:
        parts = (record.get("ran"), record.get("done", {}).get("serial"), record.get("job_id"))
        ran, serial, job_id = ("" if part is None else str(part) for part in parts)
        self._jobs[name] = "" if ran == _UPGRADED else ran, serial, job_id
        for path in self._declared(record):
            self._makers.add(path, []).append(name)
        self._removed.update(self._declared(record, "removed"))

    def _declared(self, record: InstanceRecord, field: str = "outputs") -> list[str]:
        parts = map(posixpath.split, record.get(field, ()))
        paths = [posixpath.join(self._real_folder(parent), name) for parent, name in parts]
        return recorded_outputs({"outputs": paths})

    def _resolve(self, parent: str) -> str:
        """An output may be declared through a link to another part of the folder, where a listing finds it."""
        real = Path(os.path.realpath(self._folder / parent))
        return real.relative_to(self._folder).as_posix() if self._folder in real.parents else parent
