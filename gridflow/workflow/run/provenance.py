"""The provenance log: how each job ran, kept after its journal is pruned. docs/provenance.md gives the format."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

from gridflow import __version__
from gridflow.errors import ConfigError
from gridflow.model import Result
from gridflow.workflow.plan.model import Instance, Step, digest, instances_of
from gridflow.workflow.read.text import path_key
from gridflow.workflow.run.checkpoint import InstanceRecord
from gridflow.workflow.run.freshness import Freshness
from gridflow.workflow.run.stamps import Stamp

FORMAT = 1
FILE_NAME = "provenance.jsonl"

Line = dict[str, Any]

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=str).encode


class ProvenanceWriter:
    """Only appends. What many jobs share has a line of its own, so the log grows with the jobs and not their links."""

    def __init__(self, folder: str, confirm: Callable[[], None]) -> None:
        self._path, self._confirm = os.path.join(folder, FILE_NAME), confirm
        self._file: IO[bytes] | None = None
        self._lines: list[str] = []
        self._steps: dict[Step, str] = {}
        self._written: set[str] = set()

    def add_job(self, instance: Instance, done: InstanceRecord, result: Result, freshness: Freshness) -> None:
        directory, inputs = freshness.plan.directory, {}
        for path, version in zip((*instance.inputs, *instance.watched), done.get("inputs", ()), strict=False):
            inputs[path_key(path, directory)] = version
            is_new_listing = isinstance(version, str) and version not in self._written
            # After a change during the job, the files that it began with are no longer known.
            if is_new_listing and freshness.inputs.version(instance.step, path, may_read=False) == version:
                self._add_shared(version, files=freshness.inputs.listing(instance.step, path).versions)
        if (after := done.get("after")) and after not in self._written:
            names = (one.name for need in instance.step.after for one in instances_of(need))
            records = (
                freshness.checkpoint.records.get(name, {}) for name in names if name not in freshness.progress.skipped
            )
            self._add_shared(after, jobs={one["name"]: one["done"]["serial"] for one in records if "done" in one})
        facts = {key: getattr(result, key) for key in ("job_id", "executor", "hostname", "start_time", "end_time")}
        self._add(
            instance=instance.name,
            serial=done["serial"],
            step=self._step(instance.step),
            command=instance.command(),
            inputs=inputs,
            after=after,
            outputs=_versions(instance, done, freshness),
            **facts,
        )

    def add_touched(self, instance: Instance, freshness: Freshness) -> None:
        done = freshness.checkpoint.records[instance.name]["done"]
        self._add(touched=instance.name, time=time.time(), outputs=_versions(instance, done, freshness))

    def add_retired(self, stamps: Iterable[Stamp]) -> None:
        self._add(retired={stamp.version: [stamp.size, stamp.modified, stamp.digest] for stamp in stamps})

    def flush(self) -> None:
        if self._lines:
            self._confirm()
            lines, self._lines = self._lines, []
            self._file = self._file or self._open()
            self._file.write("".join(lines).encode())
            self._file.flush()

    def close(self) -> None:
        with self._file or contextlib.nullcontext():
            self.flush()

    def _open(self) -> IO[bytes]:
        file = open(self._path, "ab", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        # The line end closes what a run that died has left unfinished.
        file.write(b"\n" if file.tell() else f"{_encode({'format': FORMAT})}\n".encode())
        return file

    def _step(self, step: Step) -> str:
        if step not in self._steps:
            facts = {"rule": step.rule.name, "gridflow": __version__, **step.methods}
            self._steps[step] = digest(_encode(facts))
            self._add_shared(self._steps[step], **facts)
        return self._steps[step]

    def _add_shared(self, name: str, **facts: object) -> None:
        if name not in self._written:
            self._written.add(name)
            self._add(id=name, **facts)

    def _add(self, **line: object) -> None:
        self._lines.append(_encode({key: value for key, value in line.items() if value is not None}) + "\n")


def _versions(instance: Instance, done: InstanceRecord, freshness: Freshness) -> dict[str, int]:
    keys = (*(path_key(path, freshness.plan.directory) for path in instance.products), *done.get("members", ()))
    return {key: stamp.version for key in keys if (stamp := freshness.stamps.known.get(key))}


@dataclass(slots=True)
class ProvenanceLog:
    jobs: list[Line] = field(default_factory=list)
    """In the order of their ending."""
    touches: list[Line] = field(default_factory=list)
    shared: dict[str, Line] = field(default_factory=dict)
    retired: dict[int, list[Any]] = field(default_factory=dict)
    """By version, the size, the time and the digest of files that have been replaced since."""


def read_provenance(folder: str) -> ProvenanceLog:
    log, path = ProvenanceLog(), os.path.join(folder, FILE_NAME)
    for line in _lines(path):
        if line.get("format", FORMAT) != FORMAT:
            raise ConfigError(f"{path} has format {line['format']}, and this gridflow reads {FORMAT}: upgrade gridflow")
        if "instance" in line:
            log.jobs.append(line)
        elif "touched" in line:
            log.touches.append(line)
        elif "id" in line:
            log.shared[line.pop("id")] = line
        log.retired.update((int(version), facts) for version, facts in line.get("retired", {}).items())
    return log


def _lines(path: str) -> Iterator[Line]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        for text in file:
            with contextlib.suppress(ValueError):
                if isinstance(line := json.loads(text), dict):
                    yield line
