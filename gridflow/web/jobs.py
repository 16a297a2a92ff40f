"""The jobs of a watched folder at one moment: each with its attempts, and grouped by name and by driver."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from gridflow.model import State
from gridflow.store.listing import DriverState
from gridflow.store.records import AttemptSummary
from gridflow.web.refusals import NotFound

_NAMES = ("ref", "key", "job_id", "label")


@dataclass(frozen=True)
class Group:
    """The figures are the largest among its jobs' last attempts."""

    name: str
    counts: dict[str, int]
    attempts: int
    threads: int
    memory: int | None
    walltime: int | None
    cores_used: float | None
    peak_memory: int | None
    wall_t: float | None
    newest: AttemptSummary

    @property
    def has_unended(self) -> bool:
        return State.RUNNING in self.counts or State.PENDING in self.counts


@dataclass(frozen=True)
class Choice:
    name: str = ""
    state: str = ""
    driver: str = ""
    search: str = ""

    def among(self, records: Sequence[AttemptSummary]) -> Sequence[AttemptSummary]:
        for field, wanted in (("kind", self.name), ("state", self.state), ("driver", self.driver)):
            if wanted:
                value_of = attrgetter(field)
                records = [record for record in records if value_of(record) == wanted]
        for word in self.search.casefold().split():
            records = [
                record
                for record in records
                if word in record.label.casefold()
                or word in record.statement.casefold()
                or word in (record.job_id, record.array_id, record.key)
            ]
        return records


class Jobs:
    def __init__(self, attempts: list[AttemptSummary], drivers: Mapping[str, DriverState]) -> None:
        self.attempts = attempts
        """The oldest first."""
        self.drivers = drivers
        self._before: dict[int, AttemptSummary] = {}
        self._after: dict[int, AttemptSummary] = {}
        self._link_attempts()
        self._latest = {field: dict(zip(map(attrgetter(field), attempts), attempts, strict=True)) for field in _NAMES}
        last = [as_job(record) for record in reversed(attempts) if id(record) not in self._after]
        self.counts = _counts(last)
        self.by_name = _groups(last, attrgetter("kind"))
        self.by_driver = _groups(last, attrgetter("driver"))
        self.last_attempts = sorted(last, key=lambda r: (r.state is not State.RUNNING, r.state is not State.PENDING))
        """One for each job: those that run, those that wait, and then the newest."""

    def attempt(self, wanted: str) -> AttemptSummary:
        """The latest with this ref, else with this key, job id or name."""
        for field in _NAMES if wanted else ():
            if found := self._latest[field].get(wanted):
                return found
        raise NotFound(f"The folder has no job {wanted[:200]!r}.")

    def attempts_with(self, record: AttemptSummary) -> list[AttemptSummary]:
        """All of that job's, in order."""
        while id(record) in self._before:
            record = self._before[id(record)]
        found = [record]
        while id(found[-1]) in self._after:
            found.append(self._after[id(found[-1])])
        return found

    def killed_drivers(self) -> list[Group]:
        """Those that died before their end, unless their script has been started again."""
        latest = {group.newest.script: group for group in sorted(self.by_driver, key=_last_submission) if group.name}
        return [one for one in latest.values() if (it := self.drivers[one.name]).state == "dead" and it.is_open]

    def is_latest_of_its_name(self, record: AttemptSummary) -> bool:
        return record is self._latest["label"][record.label]

    def _link_attempts(self) -> None:
        latest: dict[str, AttemptSummary] = {}
        for record in self.attempts:
            if record.attempt > 1:
                before = latest.get(record.task) or latest.get(record.key)
                if before and before.attempt < record.attempt and id(before) not in self._after:
                    self._before[id(record)], self._after[id(before)] = before, record
            if record.task:
                latest[record.task] = record
            if record.key:
                latest[record.key] = record


def as_job(last: AttemptSummary) -> AttemptSummary:
    """A job's state is that of its last attempt, unless another is due."""
    if not last.awaits_retry:
        return last
    return replace(last, state=State.PENDING, cause=f"waiting for a retry, after it ended as {last.state}")


def cores_used(record: AttemptSummary) -> float | None:
    usage = record.usage
    return usage.cpu_t / usage.wall_t if usage.cpu_t is not None and usage.wall_t else None


def _last_submission(group: Group) -> float:
    return group.newest.submitted or 0


def _counts(records: Iterable[AttemptSummary]) -> dict[str, int]:
    return dict(Counter(map(attrgetter("state"), records)))


def _groups(newest_first: Sequence[AttemptSummary], name_of: Callable[[AttemptSummary], str]) -> list[Group]:
    """Those with work in flight come first."""
    members: defaultdict[str, list[AttemptSummary]] = defaultdict(list)
    for record in newest_first:
        members[name_of(record)].append(record)
    return sorted((_group(name, records) for name, records in members.items()), key=lambda one: not one.has_unended)


def _group(name: str, records: list[AttemptSummary]) -> Group:
    requests = {id(record.resources): record.resources for record in records}.values()
    return Group(
        name,
        _counts(records),
        attempts=sum(map(attrgetter("attempt"), records)),
        threads=max(request.threads * request.tasks for request in requests),
        memory=max(filter(None, (request.memory for request in requests)), default=None),
        walltime=max(filter(None, (request.walltime for request in requests)), default=None),
        cores_used=max(filter(None, map(cores_used, records)), default=None),
        peak_memory=max(filter(None, map(attrgetter("peak_memory"), records)), default=None),
        wall_t=max(filter(None, map(attrgetter("usage.wall_t"), records)), default=None),
        newest=records[0],
    )
