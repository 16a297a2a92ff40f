"""Telling whether an instance's inputs are what they were."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from gridflow.workflow.plan.model import Instance, Plan, digest
from gridflow.workflow.read.text import Folders, Glob, matches, path_key

LARGEST_HASHED = 64 * 2**20

Stamp = list[Any] | str | None
"""A file's size, times and perhaps SHA-256; a digest of a folder's or a glob's listing; `None` for nothing."""


class Stamper:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._directory = plan.directory
        self._hashes: dict[tuple[object, ...], str] = {}
        self._listings: dict[str, str] = {}
        self._folders: Folders = {}

    def forget_listings(self) -> None:
        self._listings.clear()
        self._folders.clear()

    def stamps(self, instance: Instance) -> dict[str, Stamp]:
        return {path: self._stamp(path) for path in (*instance.inputs, *instance.step.scripts)}

    def changed(self, instance: Instance, stamps: Mapping[str, Stamp]) -> str | None:
        """The first input that differs from its stamp. One that was only touched is stamped again, in place."""
        for path in (*instance.inputs, *instance.step.scripts):
            old = stamps.get(path)
            new = self._stamp(path, old)
            if isinstance(old, list) and isinstance(new, list):
                if (new[3:] != old[3:]) if len(old) > 3 else (new[:2] != old[:2]):
                    return path
                old[:] = new
            elif new != old and not (new is None and self._is_temporary(path)):
                return path
        return None

    def newest(self, path: str) -> int:
        """The last modification time among the files that a path stands for."""
        return max((status.st_mtime_ns for _, status in self._walk(path)), default=0)

    def _is_temporary(self, path: str) -> bool:
        producer = self._plan.producers.get(path_key(path, self._directory))
        return producer is not None and producer.step.is_temporary

    def _stamp(self, path: str, old: Stamp = None) -> Stamp:
        if type(path) is Glob:
            return self._listing(path)
        try:
            status = os.stat(os.path.join(self._directory, path))
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return self._listing(path) if stat.S_ISDIR(status.st_mode) else "special"
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if isinstance(old, list) and old[:3] == stamp:
            return old
        if status.st_size > LARGEST_HASHED:
            return stamp
        if (key := (path, *stamp)) not in self._hashes:
            try:
                with open(os.path.join(self._directory, path), "rb", buffering=0) as file:
                    self._hashes[key] = hashlib.sha256(file.read()).hexdigest()
            except OSError:
                return stamp
        return [*stamp, self._hashes[key]]

    def _listing(self, path: str) -> str:
        """What rules make there is left out: the links between instances account for it."""
        if path not in self._listings:
            made = self._plan.producers
            files = ((name, status) for name, status in self._walk(path) if path_key(name, self._directory) not in made)
            entries = sorted(f"{name} {status.st_size} {status.st_mtime_ns}" for name, status in files)
            self._listings[path] = digest("\0".join(entries))
        return self._listings[path]

    def _walk(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        pending = matches(path, self._directory, self._folders)
        for name in pending:
            full_path = os.path.join(self._directory, name)
            try:
                status = os.stat(full_path)
                if not stat.S_ISDIR(status.st_mode):
                    yield name, status
                elif name == path or not os.path.islink(full_path):
                    pending += [os.path.join(name, entry) for entry in os.listdir(full_path) if entry[0] != "."]
            except OSError:
                continue
