"""The report's figures. One that was not measured is `None`, and counts towards nothing."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gridflow.model import State
from gridflow.model.resources import MIB, format_memory, format_walltime
from gridflow.store.history import suggest_memory, suggest_time
from gridflow.store.records import AttemptSummary

GIB = 1024 * MIB
_HOUR = 3600
# A job that keeps this share of its threads busy on average is likely to use them all at its peak.
_WELL_USED = 0.75
# CPU time and wall time come from different clocks, so one busy core can read as a little more.
_CORE_TOLERANCE = 0.15
_WHOLE_GB_FROM = 4096

Figure = Callable[[AttemptSummary], float | None]


@dataclass(frozen=True, slots=True)
class Spread:
    min: float
    median: float
    max: float


@dataclass(frozen=True, slots=True)
class Comparison:
    """One resource, in threads, bytes or seconds."""

    asked: Spread | None
    used: Spread | None
    suggested: int | None


@dataclass(frozen=True, slots=True)
class Hours:
    reserved: float
    wasted: float


@dataclass(frozen=True, slots=True)
class Tally:
    statements: int
    attempts: int
    retries: int
    states: dict[str, int]
    """Attempts by how they ended."""
    queue_wait: Spread | None
    core_hours: Hours | None
    gb_hours: Hours | None


@dataclass(frozen=True, slots=True)
class Group:
    """The attempts of one rule, job name or calling function."""

    name: str
    records: Sequence[AttemptSummary]
    tally: Tally
    threads: Comparison
    memory: Comparison
    time: Comparison
    earlier: Sequence[AttemptSummary]
    """Those of a command that the rule no longer has. They count towards no figure."""

    @property
    def cancel_causes(self) -> dict[str, int]:
        """The commonest first."""
        return dict(Counter(one.cause for one in _ended(self.records, State.CANCELLED) if one.cause).most_common())

    @property
    def request(self) -> dict[str, int | str]:
        """What to write instead, in the spellings that every parser reads."""
        request: dict[str, int | str] = {}
        if self.threads.suggested:
            request["threads"] = self.threads.suggested
        if self.memory.suggested:
            request["memory"] = format_memory(self.memory.suggested // MIB)
        if self.time.suggested:
            request["time"] = format_walltime(self.time.suggested)
        return request

    @property
    def is_virtual_memory(self) -> bool:
        return any(record.virtual_memory for record in self.records)

    def as_data(self) -> dict[str, Any]:
        return {
            "name": self.name,
            **asdict(self.tally),
            "threads": asdict(self.threads),
            "memory": {**asdict(self.memory), "virtual": self.is_virtual_memory},
            "time": asdict(self.time),
            "request": self.request,
            "earlier_attempts": len(self.earlier),
            "cancel_causes": self.cancel_causes,
        }


@dataclass(frozen=True, slots=True)
class Report:
    directory: str
    total: Tally
    groups: Sequence[Group]
    """Those that wasted most come first."""


def summarise(
    directory: str, records: Iterable[AttemptSummary], revisions: Mapping[str, Sequence[str]] | None = None
) -> Report:
    """`revisions` holds, by rule, those of its present command."""
    by_name: defaultdict[str, list[AttemptSummary]] = defaultdict(list)
    for record in records:
        by_name[record.kind].append(record)
    groups = sorted((_group(name, found, (revisions or {}).get(name)) for name, found in by_name.items()), key=_rank)
    return Report(directory, _tally([record for group in groups for record in group.records]), groups)


def asked_threads(record: AttemptSummary) -> int:
    return record.resources.threads


def asked_memory(record: AttemptSummary) -> int | None:
    return record.resources.memory and record.resources.memory * MIB


def asked_time(record: AttemptSummary) -> int | None:
    return record.resources.walltime


def used_threads(record: AttemptSummary) -> float | None:
    """The average number of busy cores."""
    cpu, wall = _cpu_time(record), record.usage.wall_t
    # The clocks tick too coarsely to divide by a fraction of a second.
    return None if cpu is None or wall is None else cpu / max(wall, 1.0)


def used_memory(record: AttemptSummary) -> int | None:
    return record.peak_memory if record.resources.tasks == 1 else None


def _cpu_time(record: AttemptSummary) -> float | None:
    """Only what runs below the job's shell is measured, which of several tasks may be all, some or none."""
    return record.usage.cpu_t if record.resources.tasks == 1 else None


def used_time(record: AttemptSummary) -> float | None:
    return record.usage.wall_t


def _queue_wait(record: AttemptSummary) -> float | None:
    if record.submitted is None or record.usage.start_time is None:
        return None
    # The two times come from the clocks of two hosts.
    return max(0.0, record.usage.start_time - record.submitted)


def _group(name: str, attempts: Sequence[AttemptSummary], present: Sequence[str] | None) -> Group:
    records: list[AttemptSummary] = []
    earlier: list[AttemptSummary] = []
    for attempt in attempts:
        (records if present is None or attempt.revision in present else earlier).append(attempt)
    completed = _ended(records, State.COMPLETED)
    cores, peak, wall = (_spread(completed, figure) for figure in (used_threads, used_memory, used_time))
    # What a job of one task used says nothing of the same kind's jobs of several.
    is_measured = all(record.resources.tasks == 1 for record in records)
    threads = _suggested_threads(completed, cores) if is_measured else None
    if is_measured:
        enough = suggest_memory(int(peak.max)) if peak else None
    else:
        enough = max(_limits(records, State.COMPLETED, "memory"), default=None)
    mib = _above_limits(enough, _limits(records, State.OUT_OF_MEMORY, "memory"))
    seconds = _above_limits(_suggested_time(completed, threads), _limits(records, State.TIMEOUT, "walltime"))
    return Group(
        name,
        records,
        _tally(records),
        Comparison(_spread(records, asked_threads), cores, threads),
        Comparison(_spread(records, asked_memory), peak, mib and _round_size(mib) * MIB),
        Comparison(_spread(records, asked_time), wall, seconds),
        earlier,
    )


def _suggested_threads(completed: Sequence[AttemptSummary], cores: Spread | None) -> int | None:
    if cores is None:
        return None
    asked = max(map(asked_threads, completed))
    busy = max(1, math.ceil(cores.max - _CORE_TOLERANCE))
    return asked if _WELL_USED * asked <= busy <= asked else busy


def _suggested_time(completed: Sequence[AttemptSummary], threads: int | None) -> int | None:
    def with_those_threads(record: AttemptSummary) -> float | None:
        wall, cpu = record.usage.wall_t, _cpu_time(record)
        # Work that ran side by side may now have to take turns.
        is_narrower = threads is not None and threads < record.resources.threads
        return wall + cpu / threads if wall is not None and cpu and threads and is_narrower else wall

    longest = _spread(completed, with_those_threads)
    return None if longest is None else suggest_time(longest.max)


def _round_size(mib: int) -> int:
    return mib if mib < _WHOLE_GB_FROM else math.ceil(mib / 1024) * 1024


def _limits(records: Sequence[AttemptSummary], state: State, resource: str) -> list[int]:
    return [limit for record in _ended(records, state) if (limit := getattr(record.resources, resource))]


def _above_limits(suggestion: int | None, limits_hit: Sequence[int]) -> int | None:
    """A job that was killed at its limit shows only that it needs more."""
    highest = max(limits_hit, default=0)
    return 2 * highest if highest and (suggestion or 0) <= highest else suggestion


def _tally(records: Sequence[AttemptSummary]) -> Tally:
    retries = sum(record.attempt > 1 for record in records)
    states = Counter(record.state for record in records)
    return Tally(
        statements=len(records) - retries,
        attempts=len(records),
        retries=retries,
        states={str(state): states[state] for state in State if state in states},
        queue_wait=_spread(records, _queue_wait),
        core_hours=_hours(records, asked_threads, _busy_cores, 1),
        gb_hours=_hours(records, asked_memory, used_memory, GIB),
    )


def _busy_cores(record: AttemptSummary) -> float | None:
    cpu, wall = _cpu_time(record), record.usage.wall_t
    return cpu / wall if cpu is not None and wall else None


def _hours(records: Sequence[AttemptSummary], asked: Figure, used: Figure, unit: int) -> Hours | None:
    """All that an attempt held is wasted if it did not complete."""
    reserved, wasted = [], []
    for record in records:
        held, wall = asked(record), record.usage.wall_t
        needed = used(record) if record.state is State.COMPLETED else 0
        if record.state.is_final and held and wall is not None and needed is not None:
            reserved.append(held * record.resources.tasks * wall)
            wasted.append(max(0, held - needed) * record.resources.tasks * wall)
    return Hours(sum(reserved) / unit / _HOUR, sum(wasted) / unit / _HOUR) if reserved else None


def _spread(records: Iterable[AttemptSummary], figure: Figure) -> Spread | None:
    values = sorted(value for value in map(figure, records) if value is not None)
    return Spread(values[0], statistics.median(values), values[-1]) if values else None


def _ended(records: Sequence[AttemptSummary], state: State) -> list[AttemptSummary]:
    return [record for record in records if record.state is state]


def _rank(group: Group) -> tuple[float, str]:
    # A node has some 4 GB for each core, so that much memory is as scarce as a core.
    cores, memory = (hours.wasted if hours else 0 for hours in (group.tally.core_hours, group.tally.gb_hours))
    return -(cores + memory / 4), group.name
