"""What a chaos run leaves to be judged: the statements' own logs, gridflow's records and the harness's deeds."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from gridflow.model import State
from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_records
from scripts.chaos_run.notebook import Answer


@dataclass
class Run:
    """One execution of a statement, in its own words."""

    name: str
    start: float
    job: str
    index: str = ""
    overlapped: bool = False
    end: float | None = None
    status: int | None = None
    attempt: str = ""
    """Its `$GRIDFLOW_ATTEMPT`. A retry may have the same job, and a requeued job has the same attempt."""


@dataclass(frozen=True)
class Try:
    """One attempt, in gridflow's words."""

    name: str
    state: State
    is_packed: bool = False
    start: float | None = None


@dataclass(frozen=True)
class Blow:
    """A cancel, a requeue or the killing of a worker. Without an index it struck the whole job."""

    time: float
    job: str
    index: str = ""


@dataclass(frozen=True)
class Handover:
    """The driver was killed in a call whose results were all there, so it may have been handed them."""

    time: float
    numbers: tuple[int, ...]


@dataclass
class Evidence:
    size: int
    answers: dict[int, Answer] = field(default_factory=dict)
    runs: dict[int, list[Run]] = field(default_factory=dict)
    tries: dict[int, list[Try]] = field(default_factory=dict)
    cancels: list[Blow] = field(default_factory=list)
    requeues: list[Blow] = field(default_factory=list)
    kills: list[Blow] = field(default_factory=list)
    handovers: list[Handover] = field(default_factory=list)
    left_in_queue: list[str] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)

    @property
    def blows(self) -> list[Blow]:
        return self.cancels + self.requeues + self.kills


def read_runs(folder: Path) -> dict[int, list[Run]]:
    """Each statement's runs, in the order of their starts."""
    return {int(log.name): _parse_runs(log.read_text()) for log in (folder / "runs").iterdir()}


def read_tries(folder: Path) -> dict[int, list[Try]]:
    """Each statement's attempts, in the order of their submission."""
    tries = defaultdict(list)
    records = read_records(StateFolder(str(folder), Settings()))
    for record in sorted(records, key=lambda record: record.submitted or float("inf")):
        number = int(re.findall(r"\d+", record.statement)[0])
        tries[number].append(Try(record.ref, record.state, record.packed, record.usage.start_time))
    return dict(tries)


def _parse_runs(log: str) -> list[Run]:
    runs = {}
    for line in log.splitlines():
        match line.split():
            case ["start", name, time, company, attempt, job, *index]:
                runs[name] = Run(name, float(time), job, "".join(index), company == "overlap", attempt=attempt)
            case ["end", name, time, status]:
                runs[name].end, runs[name].status = float(time), int(status)
            case _:
                raise ValueError(f"a statement logged {line!r}")
    return list(runs.values())
