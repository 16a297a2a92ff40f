"""A folder's jobs, as `gridflow jobs` and the pages list them. This asks no scheduler."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any, NamedTuple

from gridflow.model import State
from gridflow.store.detached import has_carrier_coming
from gridflow.store.files import fresh_listing
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, JournalReader
from gridflow.store.liveness import identity_of, is_alive
from gridflow.store.records import AttemptSummary, Circumstances, attempts_of, summarise, with_detached
from gridflow.store.submission import Submission

_DRIVER_WORDS = {True: "alive", False: "dead", None: "elsewhere"}


class DriverState(NamedTuple):
    state: str
    pid: int | None
    host: str | None
    is_open: bool
    """It has not taken its leave. If it is dead, it was killed or stopped early."""


class RecordReader:
    """Each read looks only at what can have changed since the last."""

    def __init__(self, folder: StateFolder) -> None:
        self.folder = folder
        self._drivers: dict[str, _DriverRecords] = {}

    def read(self) -> list[AttemptSummary]:
        """The oldest first."""
        folder, facts = self.folder, Circumstances(self.folder)
        names = sorted(fresh_listing(folder.drivers)) if folder.check_format() else []
        self._drivers = {name: self._drivers.get(name) or _DriverRecords(folder, name) for name in names}
        for driver in self._drivers.values():
            driver.read(facts)
        records = list(chain.from_iterable(driver.summaries.values() for driver in self._drivers.values()))
        return sorted(with_detached(folder, records), key=lambda record: record.submitted or math.inf)


class _DriverRecords:
    def __init__(self, folder: StateFolder, name: str) -> None:
        self.summaries: dict[str, AttemptSummary] = {}
        self._folder, self._name = folder, name
        self._journal = JournalReader(folder.home(name))
        self._open: dict[str, AttemptRecord] = {}
        """Those that may change, or pass to another driver, without a word in the journal."""
        self._outdated: set[str] = set()

    def read(self, facts: Circumstances) -> None:
        changed = self._journal.read()
        self._outdated.update(changed)
        self._open.update((ref, self._journal.records[ref]) for ref in changed)
        if not self._open:
            return
        own = set(map(id, attempts_of(self._folder, self._name, self._open.values())))
        touched = functools.cache(Submission.touched_positions)
        for ref, record in self._open.items():
            if id(record) not in own:
                self.summaries.pop(ref, None)
            elif ref in self._outdated or _may_differ(record, self.summaries.get(ref), touched):
                self.summaries[ref] = summarise(self._name, record, facts)
        self._open = {ref: record for ref, record in self._open.items() if record.closed is None}
        self._outdated.clear()


def _may_differ(record: AttemptRecord, known: AttemptSummary | None, touched: Callable[[Submission], set[int]]) -> bool:
    if known is None or known.key != record.detached or known.awaits_retry:
        return True
    if known.state is State.PENDING:
        return record.position in touched(record.submission)
    rests_on_outputs = record.submission.requires_outputs and record.outputs
    return not (record.state.is_final or (known.state is State.COMPLETED and not rests_on_outputs))


def all_records(folder: StateFolder) -> list[AttemptSummary]:
    return RecordReader(folder).read()


def matching(records: list[AttemptSummary], wanted: str) -> list[AttemptSummary]:
    """By a job's id, by the id of its array, by its key, or by name."""
    by_id = [r for r in records if wanted and wanted in (r.job_id, r.array_id, r.ref, r.key, r.key.partition(".")[0])]
    return by_id or [record for record in records if record.label == wanted]


def describe_drivers(folder: StateFolder, records: Sequence[AttemptSummary]) -> dict[str, DriverState]:
    carrying = {record.driver for record in records if record.key and not record.state.is_final}
    described, still_open = {}, set(fresh_listing(folder.open))
    for name in dict.fromkeys(record.driver for record in records):
        state, identity = _DRIVER_WORDS[bool(name) and is_alive(folder, name)], identity_of(folder, name)
        if state == "dead" and name in carrying and has_carrier_coming(folder, name):
            state = "starting"
        described[name] = DriverState(state, identity.get("pid"), identity.get("host"), name in still_open)
    return described


def as_data(record: AttemptSummary, driver: DriverState) -> dict[str, Any]:
    return {
        "job_id": record.job_id or record.array_id,
        "name": record.label,
        "state": record.state,
        "cause": record.cause,
        "statement": record.statement,
        "executor": record.executor or None,
        "attempt": record.attempt,
        "driver": driver.state,
        "driver_pid": driver.pid,
        "key": record.key or None,
        "ref": record.ref or record.key,
        "resources": asdict(record.resources),
        "submission_time": record.submitted,
        **asdict(record.usage),
        "stdout": f"{record.log}.out",
        "stderr": f"{record.log}.err",
    }
