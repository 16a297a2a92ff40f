"""What a checkpoint says of the paths of a run's folder: whose outputs they are, and which job made them."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Container, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gridflow.errors import ConfigError
from gridflow.remote.paths import KEPT_SUFFIX, folders_above, is_state
from gridflow.workflow.run.checkpoint import InstanceRecord, read_checkpoint

_WILDCARD = re.compile(r"[*?[]")


class Output(NamedTuple):
    root: str
    """The declared path, or the glob's match, that is or holds a path."""
    instances: list[str]


class Outputs:
    def __init__(self, state_folder: Path, folder: Path) -> None:
        self._folder = folder
        self._real_folder = cache(self._resolve)
        self._records: dict[str, InstanceRecord] = {}
        self._paths: dict[str, list[str]] = {}
        self._globs: dict[str, list[tuple[list[str], str]]] = {}
        """By the text before their first wildcard, so that a path is not tried against every instance."""
        self._jobs: dict[str, tuple[str, str, str]] = {}
        self._files: Mapping[str, Any] = {}
        self._has_completed = False
        try:
            checkpoint = read_checkpoint(str(state_folder))
            self._records, self._has_completed = checkpoint.records, checkpoint.header.get("state") == "completed"
            self._files = getattr(checkpoint, "files", {})
            for name, record in self._records.items():
                self._add(name, record)
        except (ConfigError, TypeError, ValueError, AttributeError, RecursionError):
            # It then knows no instance, and on the word of such a checkpoint nothing is deleted.
            self._records, self._paths, self._globs, self._jobs = {}, {}, {}, {}

    def of(self, path: str) -> Output | None:
        """The innermost output, since one rule's folder may hold the files of another."""
        if is_state(path) or KEPT_SUFFIX in path:
            return None
        for root in (path, *folders_above(path)):
            if instances := self._paths.get(root) or list(self._matching(root)):
                return Output(root, instances)
        return None

    def job(self, path: str) -> str:
        """A text that changes when an instance that makes the path runs."""
        output = self.of(path)
        return " ".join(map(self._job, output.instances)) if output else ""

    def jobs(self) -> dict[str, str]:
        return {name: self._job(name) for name in self._jobs}

    def was_made_since(self, jobs: Mapping[str, str], path: str) -> bool:
        """Whether the path is the work of a job that is not among `jobs`."""
        if not (output := self.of(path)) or (path in self._files and self._files[path].owner is None):
            return False
        return any(self._job(name) != jobs.get(name, "") for name in output.instances)

    def has_run_since(self, earlier: Outputs, name: str) -> bool:
        """Whether the instance's old outputs were given up: it started a job, lost its result, or was forgotten."""
        if not self.knows(name):
            return earlier.knows(name)
        # A run that completes takes away the outputs of the instances that it leaves blocked.
        if self._has_completed and self._records[name].get("state") == "blocked":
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
        return path in self._paths

    def spent_chunks(self, earlier: Outputs, present: Container[str]) -> set[str]:
        """The instances whose chunks `transform.cleanup` removed: all of one transform, once they were combined."""
        spent: set[str] = set()
        for name, record in self._records.items():
            if name.endswith("_combine") and self.is_completed(name):
                needs = [need for need in record.get("needs", ()) if isinstance(need, str) and need in self._records]
                chunks = [need for need in needs if self._records[need].get("rule", "") in record.get("rule", "")]
                is_gone = not any(path in present for one in chunks for path in self._declared(self._records[one]))
                if is_gone and self.has_run_since(earlier, name):
                    spent.update(chunks)
        return spent

    def _job(self, name: str) -> str:
        ran, serial, job_id = self._jobs[name]
        return ran or serial or job_id

    def _add(self, name: str, record: InstanceRecord) -> None:
        parts = (record.get("ran"), record.get("done", {}).get("serial"), record.get("job_id"))
        ran, serial, job_id = ("" if part is None else str(part) for part in parts)
        self._jobs[name] = ran, serial, job_id
        for path in self._declared(record):
            # The checkpoint does not say whether a `[` is a wildcard or part of a name.
            self._paths.setdefault(path, []).append(name)
            if found := _WILDCARD.search(path):
                self._globs.setdefault(path[: found.start()], []).append((path.split("/"), name))

    def _declared(self, record: InstanceRecord) -> Iterator[str]:
        for path in record.get("outputs", ()):
            parent, name = posixpath.split(path)
            yield posixpath.join(self._real_folder(parent), name)

    def _resolve(self, parent: str) -> str:
        """An output may be declared through a link to another part of the folder, where a listing finds it."""
        real = Path(os.path.realpath(self._folder / parent))
        return real.relative_to(self._folder).as_posix() if self._folder in real.parents else parent

    def _matching(self, path: str) -> Iterator[str]:
        for length in range(len(path) + 1) if self._globs else ():
            for pattern, name in self._globs.get(path[:length], ()):
                if _matches(pattern, path.split("/")):
                    yield name


def _matches(pattern: list[str], names: list[str]) -> bool:
    if not pattern or not names:
        return not pattern and not names
    is_hidden = names[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        goes_deeper = not is_hidden and (_matches(pattern, names[1:]) or _matches(pattern[1:], names[1:]))
        return goes_deeper or _matches(pattern[1:], names)
    return not is_hidden and fnmatch.fnmatchcase(names[0], pattern[0]) and _matches(pattern[1:], names[1:])
