"""The values that pass between the caller, the engine and the backends."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from gridflow.model.rereading import reread
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings

Variables = tuple[tuple[str, str], ...]

TAIL_BYTES = 4096
SECRET_PREFIX = "GRIDFLOW_SECRET_"
"""Of the variables that carry a rule file's sensitive values, which must reach containers and pods too."""


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    NODE_FAILURE = "node_failure"
    LOST = "lost"

    @property
    def is_final(self) -> bool:
        return self is not State.PENDING and self is not State.RUNNING


@dataclass(frozen=True, slots=True)
class Request:
    """How statements are to be run. Tasks with equal requests can share an array job."""

    directory: str
    variables: Variables
    """The caller's environment as it was at the call."""
    resources: Resources = field(default_factory=Resources)
    settings: Settings = field(default_factory=Settings)
    name: str | None = None
    """The job's name at the scheduler. Without one, a job takes the label of its first task."""
    kind: str = "gridflow"
    """What history and reports count the tasks under: the rule, the explicit job name or the calling function."""
    local: bool = False
    pipefail: bool = True
    ignore_errors: bool = False
    priority: int = 0
    retries: int = 0
    warn_before: int | None = None
    """Seconds before the time limit."""
    continuations: int = 0
    reattach: bool = True
    pack: int | Literal["auto"] | None = None
    auto_memory: bool = False
    auto_time: bool = False
    require_outputs: bool = False
    """Whether a task that exits 0 without making all of its outputs has failed."""
    image: str | None = None
    """The container image, for a backend that starts containers itself."""
    script: str | None = None
    """Whose tasks these are, for adoption. By default they belong to the program's main file."""
    revision: str = ""
    """Of a rule: tells its command from those that it had before."""

    @property
    def history_name(self) -> str:
        return history_name(self.kind, self.revision)


def history_name(kind: str, revision: str) -> str:
    """Each command of a rule has a history of its own."""
    return f"{kind}\n{revision}" if revision else kind


class WarmCall(NamedTuple):
    """What a worker needs to make a function's call in an interpreter that stays for the next."""

    interpreter: str
    """Bash that starts one, inside the software environment."""
    data: tuple[bytes, ...] | None
    """The pieces of a small call, which has no file until something else needs it."""
    file_names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Task:
    statement: str
    """The user's text, as results and errors show it."""
    command: str
    """What bash runs: the statement inside its software environment."""
    request: Request
    label: str = "gridflow"
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Paths, absolute or from the request's directory. Their folders are made before the task starts."""
    identity: str | None = None
    """What a later run must ask for to adopt the task's job. By default that is the command."""
    watched: tuple[str, ...] = ()
    """Folders and glob patterns whose files the caller judges itself before it asks for an adoption."""
    call: str | None = None
    """For a Python function, the path of its stored call. The statement is then only a description."""
    function: tuple[str, ...] = ()
    """For a Python function, its full name and a digest of its module's source."""
    warm_call: WarmCall | None = None
    input_bytes: int | None = None
    """How much it reads, where that is known. "auto" memory and time go by it."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What was measured of one run. Times are seconds, or seconds since the epoch; memory is bytes."""

    exit_status: int | None = None
    hostname: str | None = None
    start_time: float | None = None
    end_time: float | None = None
    wall_t: float | None = None
    cpu_t: float | None = None
    max_rss: int | None = None
    max_vmem: int | None = None

    def filled_from(self, other: Usage) -> Usage:
        mine = (getattr(self, name) for name in self.__slots__)
        theirs = (getattr(other, name) for name in self.__slots__)
        return Usage(*(b if a is None else a for a, b in zip(mine, theirs, strict=True)))


NO_USAGE = Usage()


@dataclass(frozen=True, slots=True)
class Status:
    """What is known of one job, or of one element of an array."""

    state: State
    detail: str = ""
    """The scheduler's own words: why the job waits, or what ended it."""
    usage: Usage = NO_USAGE
    stuck: bool = False
    """The job is queued but can never start."""
    elsewhere: bool = False
    """The job is, or may be, alive on a host that the listing does not cover."""
    is_proof: bool = False
    """The backend saw this ending itself, so no record of the statement's own is needed."""
    value: bytes | None = None
    """With such proof: what a function returned, if that came with it."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a statement: what it asked for, and how it ended."""

    job_id: str | None
    resources: Resources
    state: State
    exit_status: int | None = None
    cause: str = ""


@dataclass(frozen=True, slots=True)
class Result:
    """How a statement ended. A figure that was not measured is `None`."""

    statement: str
    job_id: str | None
    executor: str
    state: State
    exit_status: int | None = None
    hostname: str | None = None
    submission_time: float | None = None
    start_time: float | None = None
    end_time: float | None = None
    wall_t: float | None = None
    cpu_t: float | None = None
    max_rss: int | None = None
    attempts: tuple[Attempt, ...] = ()
    cause: str = ""
    _log: str | None = field(default=None, repr=False)

    @property
    def _ref(self) -> str | None:
        """The name of the last attempt, as `$GRIDFLOW_ATTEMPT` gave it."""
        return self._log and ".".join(self._log.split("/")[-2:])

    @property
    def stdout_path(self) -> str | None:
        return self._log and f"{self._log}.out"

    @property
    def stderr_path(self) -> str | None:
        return self._log and f"{self._log}.err"

    @property
    def stdout(self) -> str:
        return read_log(self.stdout_path)

    @property
    def stderr(self) -> str:
        return read_log(self.stderr_path)


def read_log(path: str | None, last_bytes: int | None = None) -> str:
    """A log's text, or only its end. Empty logs are not kept, so a missing one reads as empty."""
    return "" if path is None else reread(_read_end, path, last_bytes)


def _read_end(path: str, last_bytes: int | None) -> str:
    try:
        with open(path, "rb") as log:
            if last_bytes is not None:
                log.seek(max(0, os.fstat(log.fileno()).st_size - last_bytes))
            return log.read(last_bytes).decode(errors="replace")
    except FileNotFoundError:
        return ""


def shown(job_id: str) -> str:
    """An id without the part that says where to ask for it."""
    return job_id.partition(";")[0]
