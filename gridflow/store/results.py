"""The records that workers append to their own files, as the claims of single statements."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from gridflow.errors import ConfigError
from gridflow.model.rereading import reread
from gridflow.store.files import fresh_listing

FORMAT = "gridflow-results 1"


class WorkerFacts(NamedTuple):
    job: str
    element: int
    token: str
    """Of the submission that asked for its allocation."""
    elements: int
    host: str
    pid: int


class _File:
    def __init__(self) -> None:
        self.offset = 0
        self.facts: WorkerFacts | None = None
        self.head = ""
        self.held = range(0)


class Results:
    """Those of one submission. Each read takes only what is new. Any thread may use it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: dict[str, _File] = {}
        self._claims: dict[int, dict[str, str]] = {}
        """By position and worker. A worker may record a start, and then find that the statement is not its own."""
        self._ended: set[int] = set()
        self._changed: set[int] = set()
        self._read_at = float("-inf")
        self._lock = threading.Lock()

    def read(self, workers: Iterable[str] | None = None, since: float | None = None) -> None:
        """The files of these workers, or all. Nothing is read if all were after `since`, on the monotonic clock."""
        with self._lock:
            if since is not None and self._read_at > since:
                return
            began = time.monotonic()
            for worker in fresh_listing(self._folder) if workers is None else workers:
                if not worker.startswith("."):
                    reread(self._read_file, worker)
            if workers is None:
                self._read_at = began

    def claim_text(self, position: int, since: float | None = None) -> str | None:
        """As it is now, or as it was at some time after `since`."""
        if position not in self._ended:
            with self._lock:
                owners = list(self._claims.get(position, ()))
            self.read(owners or None, since)
        return self.known_text(position)

    def known_text(self, position: int) -> str | None:
        with self._lock:
            return next(reversed(self._claims.get(position, {}).values()), None)

    def take_changed(self) -> set[int]:
        with self._lock:
            changed, self._changed = self._changed, set()
        return changed

    def started(self) -> set[int]:
        with self._lock:
            return set(self._claims)

    def held_by(self, worker: str) -> list[int]:
        """The statements of its block that it has yet to start."""
        with self._lock:
            held = self._files[worker].held if worker in self._files else ()
            return [position for position in held if position not in self._claims]

    def workers(self) -> dict[str, WorkerFacts]:
        with self._lock:
            return {worker: file.facts for worker, file in self._files.items() if file.facts}

    def _read_file(self, worker: str) -> None:
        file = self._files.setdefault(worker, _File())
        try:
            with open(f"{self._folder}/{worker}", "rb", buffering=0) as opened:
                opened.seek(file.offset)
                # On NFS, what is still being written can read as zeros.
                data = opened.read().partition(b"\0")[0]
        except (FileNotFoundError, NotADirectoryError):
            return
        whole = data.rfind(b"\n") + 1
        for line in os.fsdecode(data[:whole]).split("\n"):
            if line.endswith(";"):
                self._add(worker, file, line[:-1])
        file.offset += whole

    def _add(self, worker: str, file: _File, record: str) -> None:
        first, _, rest = record.partition(" ")
        if first == "block":
            file.held = range(*map(int, rest.split()))
        elif not first.isdecimal():
            if not record.startswith(f"{FORMAT} "):
                raise ConfigError(f"{self._folder} has a format that this gridflow does not read: upgrade gridflow")
            job, element, token, elements, host, pid = rest.split()[1:]
            file.facts = WorkerFacts(job, int(element), token, int(elements), host, int(pid))
            file.head = f"{job} {element}\nallocation token={token} elements={elements}\n"
        elif file.facts:
            claims = self._claims.setdefault(position := int(first), {})
            self._changed.add(position)
            if rest == "withdrawn":
                if position in self._ended:
                    return
                claims.pop(worker, None)
                if not claims:
                    del self._claims[position]
                return
            line = f"{rest} host={file.facts.host}\n" if rest.startswith("run ") else f"{rest}\n"
            claims[worker] = claims.get(worker, file.head) + line
            if " conclusive=1" in rest:
                self._ended.add(position)
