"""A driver's journal: one JSON event on each line, only ever appended to."""

from __future__ import annotations

import binascii
import contextlib
import json
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gridflow.model import NO_USAGE, Attempt, State, Usage
from gridflow.model.rereading import reread
from gridflow.model.resources import Resources
from gridflow.store.folder import StateFolder
from gridflow.store.submission import Submission

_SHAPE = ("token", "backend", "name", "size", "elements", "packed")
_OF_WORKERS = ("has_workers", "group", "turn", "other_jobs", "is_shared")
_encode = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(slots=True)
class AttemptRecord:
    """One attempt at one statement."""

    submission: Submission
    position: int
    key: str
    """The task's identity: digests of its command and directory and of its variables, and its occurrence number."""
    label: str
    statement: str
    family: str
    queued: float
    """When, by the clock of `family`'s host, the caller asked for the statement."""
    retries_used: int = 0
    earlier: tuple[Attempt, ...] = ()
    inputs: dict[str, Any] = field(default_factory=dict)
    """A snapshot of what the statement names."""
    outputs: Sequence[str] = ()
    writes: dict[str, list[int] | None] = field(default_factory=dict)
    """The files that it makes, by real path, each with its stamp from before the submission if that tells anything."""
    taken_from: str | None = None
    """The driver that this one adopted the record from."""
    job_id: str | None = None
    state: State = State.PENDING
    cause: str = ""
    usage: Usage = NO_USAGE
    closed: float | None = None
    """When the result was handed to a caller, or a later attempt took its place."""
    detached: str = ""
    """The key of the detached job that this is an attempt at."""
    value: bytes | None = None
    """What a function returned, if that came with the record of its exit."""
    is_retried: bool = False
    """Its driver has decided on another attempt."""

    @property
    def ref(self) -> str:
        return self.submission.ref(self.position)

    def as_attempt(self) -> Attempt:
        return Attempt(self.job_id, self.submission.task_resources, self.state, self.usage.exit_status, self.cause)

    def real_outputs(self) -> Iterator[str]:
        """The declared outputs by real path. This reads the disk."""
        return (os.path.realpath(os.path.join(self.submission.directory, path)) for path in self.outputs)


class Journal:
    """Any thread may add events, without waiting for the disk. They reach it, in order, at the next `flush`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lines: list[str] = []
        self._writing = threading.Lock()

    @property
    def has_unwritten(self) -> bool:
        return bool(self._lines)

    def add(self, event: str, **fields: Any) -> None:
        self._lines.append(_encode({"event": event, **fields}))

    def flush(self, *, durably: bool = False) -> None:
        """Closing the file is what sends its data to an NFS server. After an error the events are kept."""
        with self._writing:
            if not (lines := self._lines[:]) and not durably:
                return
            try:
                with open(self._path, "ab", buffering=0) as file:
                    left = "\n".join([*lines, ""]).encode()
                    while left:
                        left = left[file.write(left) :]
                    if durably:
                        os.fsync(file.fileno())
            except OSError:
                # The empty line ends whatever was torn. An event that is written twice means the same as once.
                if lines[:1] != [""]:
                    self._lines.insert(0, "")
                raise
            del self._lines[: len(lines)]

    def intend(self, records: Sequence[AttemptRecord]) -> None:
        submission = records[0].submission
        self.detach({record.ref: record.detached for record in records if record.taken_from and record.detached})
        shape = {name: getattr(submission, name) for name in _SHAPE}
        self.add(
            "intent",
            batch=shape
            | {"home": os.path.basename(submission.home), "resources": _resource_fields(submission.resources)},
            kind=submission.kind,
            revision=submission.revision,
            directory=submission.directory,
            resources=_resource_fields(submission.task_resources),
            virtual_memory=submission.virtual_memory,
            time=submission.time,
            script=submission.script,
            requires_outputs=submission.requires_outputs,
            **{name: getattr(submission, name) for name in _OF_WORKERS if submission.has_workers},
            writes={record.position: record.writes for record in records if record.writes},
            tasks=[_task_fields(record) for record in records],
        )

    def submitted(self, submission: Submission, records: Iterable[AttemptRecord] = ()) -> None:
        ids = {record.position: record.job_id for record in records if record.job_id}
        token = submission.token
        self.add(
            "submitted",
            token=token,
            job=submission.job,
            executor=submission.executor,
            waiting_for=submission.waiting_for,
            ids=ids,
        )

    def update(self, record: AttemptRecord) -> None:
        usage = {name: value for name in Usage.__slots__ if (value := getattr(record.usage, name)) is not None}
        facts: dict[str, Any] = {
            "ref": record.ref,
            "job_id": record.job_id,
            "state": record.state,
            "cause": record.cause,
        }
        if record.value is not None:
            facts["value"] = binascii.b2a_base64(record.value, newline=False).decode()
        if record.is_retried:
            facts["retry"] = True
        self.add("status", **facts, usage=usage)

    def detach(self, keys: Mapping[str, str]) -> None:
        """By ref. This may come before the intent."""
        if keys:
            self.add("detached", keys=keys)

    def close(self, refs: Sequence[str]) -> None:
        self.add("closed", refs=refs, time=time.time())


class Journals:
    """Other drivers' journals, each read again only when it has grown."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._read: dict[str, tuple[int, dict[str, AttemptRecord]]] = {}

    def size(self, driver: str) -> int:
        # Opening the file is what makes NFS fetch its size.
        def measure() -> int:
            with open(f"{self._folder.home(driver)}/journal.jsonl", "rb", buffering=0) as file:
                return file.seek(0, os.SEEK_END)

        try:
            return reread(measure)
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def read(self, driver: str) -> dict[str, AttemptRecord]:
        if self._read.get(driver, (None,))[0] != (size := self.size(driver)):
            self._read[driver] = size, read_journal(self._folder.home(driver))
        return self._read[driver][1]


def read_journal(home: str) -> dict[str, AttemptRecord]:
    """A driver's records by ref, as its journal last described them."""
    reader = JournalReader(home)
    reader.read()
    return reader.records


class JournalReader:
    """Each read takes only what is new."""

    def __init__(self, home: str) -> None:
        self.records: dict[str, AttemptRecord] = {}
        self._home = home
        self._offset = 0
        self._submissions: dict[str, Submission] = {}
        self._detached: dict[str, str] = {}
        self._changed: dict[str, None] = {}
        self._changed_submissions: set[Submission] = set()

    def read(self) -> dict[str, None]:
        """Returns the refs of the records that may have changed, with the new ones in their order."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            reread(self._read_new)
        changed, self._changed = self._changed, {}
        while self._changed_submissions:
            submission = self._changed_submissions.pop()
            changed.update(dict.fromkeys(self.records.keys() & map(submission.ref, range(submission.size))))
        for ref in changed.keys() & self._detached.keys():
            self.records[ref].detached = self._detached[ref]
        return changed

    def _read_new(self) -> None:
        is_whole = True
        with open(f"{self._home}/journal.jsonl", "rb") as file:
            file.seek(self._offset)
            for line in file:
                try:
                    event = json.loads(line.decode("ascii", "replace"))
                except ValueError:
                    event = None  # A write that a crash or a full disk cut short.
                if isinstance(event, dict):
                    self._apply(event)
                # What is still being written has no end yet, and on NFS may read as zeros. It is read again.
                if is_whole := is_whole and line.endswith(b"\n") and (event is not None or b"\0" not in line):
                    self._offset += len(line)

    def _apply(self, event: dict[str, Any]) -> None:
        records, changed = self.records, self._changed
        match event.get("event"):
            case "intent":
                new = _submission(event, os.path.dirname(self._home))
                submission = self._submissions.setdefault(new.token, new)
                for task in event["tasks"]:
                    records[ref := submission.ref(task["position"])] = _record(submission, task, event.get("writes"))
                    changed[ref] = None
            case "submitted" if event["token"] in self._submissions:
                submission = self._submissions[event["token"]]
                submission.job, submission.executor = event["job"], event["executor"]
                submission.waiting_for = event["waiting_for"]
                for position, job_id in event["ids"].items():
                    if record := records.get(submission.ref(position)):
                        record.job_id = job_id
                self._changed_submissions.add(submission)
            case "status" if record := records.get(event["ref"]):
                record.job_id, record.state, record.cause = event["job_id"], State(event["state"]), event["cause"]
                record.usage, record.is_retried = Usage(**event["usage"]), "retry" in event
                record.value = binascii.a2b_base64(event["value"]) if "value" in event else None
                changed[event["ref"]] = None
            case "closed":
                for ref in records.keys() & event["refs"]:
                    records[ref].closed, changed[ref] = event["time"], None
            case "detached":
                self._detached.update(event["keys"])
                changed.update(dict.fromkeys(records.keys() & event["keys"]))


def _task_fields(record: AttemptRecord) -> dict[str, Any]:
    always = {name: getattr(record, name) for name in ("position", "key", "label", "statement", "family", "queued")}
    if_any = {name: getattr(record, name) for name in ("retries_used", "inputs", "outputs", "taken_from")}
    if_any["earlier"] = [attempt_fields(attempt) for attempt in record.earlier]
    return always | {name: value for name, value in if_any.items() if value}


def _record(submission: Submission, task: dict[str, Any], writes: dict[str, Any] | None) -> AttemptRecord:
    earlier = tuple(map(read_attempt_fields, task.pop("earlier", ())))
    record = AttemptRecord(submission, earlier=earlier, **task)
    if writes is not None:
        record.writes = writes.get(str(record.position), {})
    elif record.outputs:
        # The first release recorded only the declared outputs.
        record.writes = {os.path.normpath(os.path.join(submission.directory, path)): None for path in record.outputs}
    return record


def _submission(event: dict[str, Any], drivers: str) -> Submission:
    shape, of_workers = event["batch"], {name: event[name] for name in _OF_WORKERS if name in event}
    others = of_workers["other_jobs"] = tuple(map(tuple, of_workers.get("other_jobs", ())))
    return Submission(
        **of_workers,
        job=others[0][1] if others and not shape["elements"] else None,
        **shape | {"home": f"{drivers}/{shape['home']}", "resources": _resources(shape["resources"])},
        **{name: event[name] for name in ("kind", "directory", "virtual_memory", "time")},
        task_resources=_resources(event["resources"]),
        requires_outputs=event.get("requires_outputs", False),
        script=event.get("script"),
        revision=event.get("revision", ""),
    )


def attempt_fields(attempt: Attempt) -> dict[str, Any]:
    return asdict(attempt) | {"resources": _resource_fields(attempt.resources)}


def read_attempt_fields(fields: dict[str, Any]) -> Attempt:
    return replace(Attempt(**fields), resources=_resources(fields["resources"]), state=State(fields["state"]))


def _resource_fields(resources: Resources) -> dict[str, Any]:
    """The first release may share the folder, and knows only jobs of one task."""
    return {k: v for k, v in asdict(resources).items() if resources.tasks > 1 or k not in ("tasks", "nodes")}


def _resources(fields: dict[str, Any]) -> Resources:
    return replace(Resources(**fields), extra=tuple(fields["extra"]))
