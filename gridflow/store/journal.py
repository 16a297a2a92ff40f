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
from gridflow.resources import Resources
from gridflow.store.batch import Batch


@dataclass(slots=True)
class Sent:
    """What the entries of one batch have in common."""

    batch: Batch
    kind: str
    directory: str
    resources: Resources
    """What each statement asks for. A pack's allocations ask for more time."""
    virtual_memory: bool
    time: float
    job: str | None = None
    executor: str = ""
    waiting_for: str = ""


@dataclass(slots=True)
class Entry:
    """One attempt at one statement."""

    sent: Sent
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
        return self.sent.batch.ref(self.position)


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

    def intend(self, entries: Sequence[Entry]) -> None:
        sent = entries[0].sent
        self.add(
            "intent",
            batch=asdict(sent.batch) | {"home": os.path.basename(sent.batch.home)},
            kind=sent.kind,
            directory=sent.directory,
            resources=asdict(sent.resources),
            virtual_memory=sent.virtual_memory,
            time=sent.time,
            tasks=[_task_fields(entry) for entry in entries],
        )

    def submitted(self, sent: Sent, entries: Iterable[Entry] = ()) -> None:
        ids = {entry.position: entry.job_id for entry in entries if entry.job_id}
        token = sent.batch.token
        self.add("submitted", token=token, job=sent.job, executor=sent.executor, waiting_for=sent.waiting_for, ids=ids)

    def update(self, entry: Entry) -> None:
        usage = {name: value for name in Usage.__slots__ if (value := getattr(entry.usage, name)) is not None}
        self.add("status", ref=entry.ref, job_id=entry.job_id, state=entry.state, cause=entry.cause, usage=usage)

    def close(self, refs: Sequence[str]) -> None:
        self.add("closed", refs=refs, time=time.time())


def read_entries(home: str) -> dict[str, Entry]:
    """A driver's entries by ref, as its journal last described them."""
    batches: dict[str, Sent] = {}
    entries: dict[str, Entry] = {}
    for event in _events(f"{home}/journal.jsonl"):
        match event.get("event"):
            case "intent":
                sent = batches.setdefault(event["batch"]["token"], _sent(event, os.path.dirname(home)))
                entries.update((entry.ref, entry) for entry in (_entry(sent, task) for task in event["tasks"]))
            case "submitted" if event["token"] in batches:
                sent = batches[event["token"]]
                sent.job, sent.executor, sent.waiting_for = event["job"], event["executor"], event["waiting_for"]
                for position, job_id in event["ids"].items():
                    if entry := entries.get(sent.batch.ref(position)):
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


def _task_fields(entry: Entry) -> dict[str, Any]:
    always = {name: getattr(entry, name) for name in ("position", "key", "label", "statement", "family", "queued")}
    if_any = {name: getattr(entry, name) for name in ("retries_used", "inputs", "outputs", "taken_from")}
    if_any["earlier"] = [asdict(attempt) for attempt in entry.earlier]
    return always | {name: value for name, value in if_any.items() if value}


def _entry(sent: Sent, task: dict[str, Any]) -> Entry:
    earlier = tuple(
        Attempt(**attempt | {"resources": _resources(attempt["resources"]), "state": State(attempt["state"])})
        for attempt in task.pop("earlier", ())
    )
    return Entry(sent, earlier=earlier, **task)


def _sent(event: dict[str, Any], drivers: str) -> Sent:
    fields = event["batch"]
    batch = Batch(**fields | {"home": f"{drivers}/{fields['home']}", "resources": _resources(fields["resources"])})
    resources = _resources(event["resources"])
    return Sent(batch, event["kind"], event["directory"], resources, event["virtual_memory"], event["time"])


def _resources(fields: dict[str, Any]) -> Resources:
    return replace(Resources(**fields), extra=tuple(fields["extra"]))
