"""A driver's journal: one JSON event on each line, only ever appended to."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gridflow.model import NO_USAGE, Attempt, FileStamps, State, Usage
from gridflow.model.resources import Resources
from gridflow.store.submission import Submission

_SHAPE = ("token", "backend", "name", "size", "elements", "packed")


@dataclass(slots=True)
class AttemptRecord:
    """One attempt at one statement."""

    submission: Submission
    position: int
    key: str
    """The task's identity: a digest of its command and directory, a dot, and its occurrence number."""
    label: str
    statement: str
    family: str
    queued: float
    """When, by the clock of `family`'s host, the caller asked for the statement."""
    retries_used: int = 0
    earlier: tuple[Attempt, ...] = ()
    inputs: FileStamps = field(default_factory=dict)
    outputs: Sequence[str] = ()
    taken_from: str | None = None
    """The driver that this one adopted the entry from."""
    job_id: str | None = None
    state: State = State.PENDING
    cause: str = ""
    usage: Usage = NO_USAGE
    closed: float | None = None
    """When the result was handed to a caller, or a later attempt took its place."""

    @property
    def ref(self) -> str:
        return self.submission.ref(self.position)


class Journal:
    """Any thread may add events. They reach the disk, in order, at the next `flush`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lines: list[str] = []
        self._lock = threading.Lock()

    def add(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, **fields}, separators=(",", ":"))
        with self._lock:
            self._lines.append(line)

    def flush(self, *, durably: bool = False) -> None:
        """Closing the file is what sends its data to an NFS server. After an error the events are kept."""
        with self._lock:
            if not self._lines and not durably:
                return
            try:
                with open(self._path, "ab") as file:
                    file.write("".join(f"{line}\n" for line in self._lines).encode())
                    if durably:
                        file.flush()
                        os.fsync(file.fileno())
            except OSError:
                # The empty line ends whatever was torn. An event that is written twice means the same as once.
                if self._lines[:1] != [""]:
                    self._lines.insert(0, "")
                raise
            self._lines.clear()

    def intend(self, entries: Sequence[AttemptRecord]) -> None:
        submission = entries[0].submission
        shape = {name: getattr(submission, name) for name in _SHAPE}
        self.add(
            "intent",
            batch=shape | {"home": os.path.basename(submission.home), "resources": asdict(submission.resources)},
            kind=submission.kind,
            directory=submission.directory,
            resources=asdict(submission.task_resources),
            virtual_memory=submission.virtual_memory,
            time=submission.time,
            tasks=[_task_fields(entry) for entry in entries],
        )

    def submitted(self, submission: Submission, entries: Iterable[AttemptRecord] = ()) -> None:
        ids = {entry.position: entry.job_id for entry in entries if entry.job_id}
        token = submission.token
        self.add(
            "submitted",
            token=token,
            job=submission.job,
            executor=submission.executor,
            waiting_for=submission.waiting_for,
            ids=ids,
        )

    def update(self, entry: AttemptRecord) -> None:
        usage = {name: value for name in Usage.__slots__ if (value := getattr(entry.usage, name)) is not None}
        self.add("status", ref=entry.ref, job_id=entry.job_id, state=entry.state, cause=entry.cause, usage=usage)

    def close(self, refs: Sequence[str]) -> None:
        self.add("closed", refs=refs, time=time.time())


def read_entries(home: str) -> dict[str, AttemptRecord]:
    """A driver's entries by ref, as its journal last described them."""
    submissions: dict[str, Submission] = {}
    entries: dict[str, AttemptRecord] = {}
    for event in _events(f"{home}/journal.jsonl"):
        match event.get("event"):
            case "intent":
                submission = submissions.setdefault(event["batch"]["token"], _submission(event, os.path.dirname(home)))
                entries.update((entry.ref, entry) for entry in (_entry(submission, task) for task in event["tasks"]))
            case "submitted" if event["token"] in submissions:
                submission = submissions[event["token"]]
                submission.job, submission.executor, submission.waiting_for = (
                    event["job"],
                    event["executor"],
                    event["waiting_for"],
                )
                for position, job_id in event["ids"].items():
                    if entry := entries.get(submission.ref(position)):
                        entry.job_id = job_id
            case "status" if entry := entries.get(event["ref"]):
                entry.job_id, entry.state, entry.cause = event["job_id"], State(event["state"]), event["cause"]
                entry.usage = Usage(**event["usage"])
            case "closed":
                for ref in entries.keys() & event["refs"]:
                    entries[ref].closed = event["time"]
    return entries


def _events(path: str) -> Iterator[dict[str, Any]]:
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            for line in file:
                try:
                    event = json.loads(line)
                except ValueError:
                    continue  # A write that a crash or a full disk cut short.
                if isinstance(event, dict):
                    yield event
    except (FileNotFoundError, NotADirectoryError):
        return


def _task_fields(entry: AttemptRecord) -> dict[str, Any]:
    always = {name: getattr(entry, name) for name in ("position", "key", "label", "statement", "family", "queued")}
    if_any = {name: getattr(entry, name) for name in ("retries_used", "inputs", "outputs", "taken_from")}
    if_any["earlier"] = [asdict(attempt) for attempt in entry.earlier]
    return always | {name: value for name, value in if_any.items() if value}


def _entry(submission: Submission, task: dict[str, Any]) -> AttemptRecord:
    earlier = tuple(
        Attempt(**attempt | {"resources": _resources(attempt["resources"]), "state": State(attempt["state"])})
        for attempt in task.pop("earlier", ())
    )
    return AttemptRecord(submission, earlier=earlier, **task)


def _submission(event: dict[str, Any], drivers: str) -> Submission:
    shape = event["batch"]
    return Submission(
        **shape | {"home": f"{drivers}/{shape['home']}", "resources": _resources(shape["resources"])},
        **{name: event[name] for name in ("kind", "directory", "virtual_memory", "time")},
        task_resources=_resources(event["resources"]),
    )


def _resources(fields: dict[str, Any]) -> Resources:
    return replace(Resources(**fields), extra=tuple(fields["extra"]))
