"""Jobs that another process has detached. They are followed on the disk, and get a new carrier if theirs is dead."""

from __future__ import annotations

import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import InvalidStateError
from contextlib import suppress
from typing import Any

from gridflow import process
from gridflow.backends import selection
from gridflow.backends.base import Backend
from gridflow.engine import carriers
from gridflow.errors import ConfigError, JobError, did_you_mean
from gridflow.job import Job, job_error
from gridflow.model import Result, State, Task, read_log, shown
from gridflow.store.detached import Detached, all_detached, has_carrier_coming, split_key
from gridflow.store.disks import is_on_network, refresh_paths
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, Journals
from gridflow.store.liveness import dead_among
from gridflow.store.records import progress, read_owned, why_unsubmitted
from gridflow.store.tasks import tasks_from_json

logger = logging.getLogger(__name__)

COLLECTED = "collected"

_PAUSE, _PAUSE_ON_NETWORK = 0.1, 1.0
# A program that has just ended has a carrier on its way.
_CARRIER_START = 1.0
_LONGEST_BACK_OFF = 30.0

Choice = tuple[Detached, Sequence[int]]


def find(folder: StateFolder, wanted: str) -> list[Choice]:
    """By key, by the scheduler's id of any attempt or of its array, or by name: the latest that has the name."""
    folder.check_format()
    if (split := split_key(folder, wanted)) and split[0].is_published:
        detached, index = split
        if index is None or index < detached.size:
            return [(detached, range(detached.size) if index is None else [index])]
    if not (everything := all_detached(folder)):
        return []
    chosen: dict[Detached, set[int]] = {}
    latest_plain = 0.0
    for _, record in read_owned(folder):
        if record.label == wanted and not record.detached:
            latest_plain = max(latest_plain, record.queued)
        if wanted in _ids_of(record) and (split := split_key(folder, record.detached)) and split[0] in everything:
            chosen.setdefault(split[0], set()).add(split[1] or 0)
    for detached in reversed(everything) if not chosen else ():
        if detached.about["time"] < latest_plain:
            break
        if named := [index for index, job in enumerate(detached.about["jobs"]) if job["label"] == wanted]:
            return [(detached, named)]
    return [(detached, sorted(indices)) for detached, indices in chosen.items()]


def jobs_named(folder: StateFolder, wanted: str, *, with_values: bool = False) -> list[Job]:
    chosen = find(folder, wanted)
    followed = [job for detached, indices in chosen for job in follow(detached, indices, with_values=with_values)]
    return followed or ended_jobs(folder, wanted, with_values=with_values)


def ended_jobs(folder: StateFolder, wanted: str, *, with_values: bool = False) -> list[Job]:
    """A job that was not detached can be had only once it has ended: nothing else knows how to go on with it."""
    records = sorted((record for _, record in read_owned(folder)), key=lambda record: record.submission.time)
    by_name = [record for record in records if record.label == wanted and not record.detached]
    by_name = [record for record in by_name if record.submission.token == by_name[-1].submission.token]
    if not (matching := [record for record in records if wanted in _ids_of(record)] or by_name):
        names = {job["label"] for detached in all_detached(folder) for job in detached.about["jobs"]}
        raise ConfigError(
            f"no job of {folder.directory} has the key, id or name {wanted!r} (`gridflow jobs` lists them)"
            + did_you_mean(wanted, names)
        )
    if with_values and any("call" in record.inputs for record in matching):
        raise ConfigError(f"job {wanted} is a function's, and was not detached, so its value has not been kept")
    latest = {(record.family, record.key): record for record in records}
    return [_ended_job(latest[record.family, record.key], wanted) for record in matching]


def follow(detached: Detached, indices: Iterable[int], *, with_values: bool = False) -> list[Job]:
    """Those that have ended are done on return. `with_values` has a function's job read its value."""
    follower = _follower_of(detached.folder)
    jobs = {}
    for index in indices:
        described = detached.about["jobs"][index]
        job = jobs[index] = _function_job(follower) if with_values and described.get("is_function") else Job(follower)
        job._key, job._label, job._uncollected = detached.job_key(index), described["label"], detached.key
    follower.add(detached, jobs)
    return list(jobs.values())


def tasks_to_carry(detached: Detached, work: Mapping[str, Any]) -> dict[int, tuple[Task, Backend]]:
    """Raises `ConfigError` if this host cannot go on with them."""
    detached.check_place()
    tasks, backends = tasks_from_json(work), {}
    for request in {id(task.request): task.request for task in tasks}.values():
        host = detached.about["host"]
        if request.local and host != os.uname().nodename:
            raise ConfigError(f"{detached.key} runs on {host} itself, and its driver has died: wait for it there")
        backends[id(request)] = backend = selection.choose(request)
        if backend.name != work["backend"]:
            raise ConfigError(
                f"{detached.key} runs on {work['backend']}, which this host does not reach, and its driver has died: "
                f"wait for it on a host such as {host}"
            )
    return {index: (task, backends[id(task.request)]) for index, task in zip(work["indices"], tasks, strict=True)}


class Follower:
    """Stands in for the engine, to the jobs of one state folder that other processes drive."""

    def __init__(self, folder: StateFolder) -> None:
        self.place = folder.path, folder.directory
        self._folder, self._journals = folder, Journals(folder)
        self._lock = threading.RLock()
        self._jobs: dict[Job, tuple[Detached, int]] = {}
        self._reasons: dict[Job, str] = {}
        self._pause = _PAUSE_ON_NETWORK if is_on_network(folder.path) else _PAUSE
        self._threads: set[Callable[[], None]] = set()

    def add(self, detached: Detached, jobs: Mapping[int, Job]) -> None:
        self._end(detached, {job: index for index, job in jobs.items()})
        with self._lock:
            self._jobs.update((job, (detached, index)) for index, job in jobs.items() if job._outcome is None)
            for work in {self._follow, self._guard} - self._threads if self._jobs else ():
                if not process.start_thread(work):
                    raise JobError(f"no thread can be started to follow {detached.key}")
                self._threads.add(work)

    def cancel(self, jobs: Sequence[Job]) -> None:
        for detached, indices in self._by_detached(jobs).items():
            detached.ask_to_cancel(list(indices.values()))

    def collect(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job._outcome and job._uncollected:
                key, job._uncollected = job._uncollected, None
                if key == job._key:
                    Detached(self._folder, key).note(COLLECTED)

    def detach(self, jobs: Sequence[Job]) -> str:
        return jobs[0]._key or ""

    def reason(self, job: Job) -> str:
        return self._reasons.get(job, "")

    def look(self, job: Job) -> None:
        if not (place := self._jobs.get(job)):
            return
        detached, index = place
        # A disk that stumbles leaves the job as it was last seen.
        with suppress(OSError):
            _, record = detached.records(detached.owners(), self._journals).get(index, (None, None))
            state, cause, _ = progress(record) if record else (State.PENDING, why_unsubmitted(detached), None)
            # Whether an attempt that has ended is the last is for its driver to say.
            if state.is_final:
                state, cause = State.RUNNING if state is State.COMPLETED else State.PENDING, f"an attempt is {state}"
            with self._lock:
                if job in self._jobs:
                    job._job_state, self._reasons[job] = state, cause
                    if record and record.submission.job:
                        job._id, job._log = _ids_of(record)[0], record.submission.log(record.position)

    def _by_detached(self, jobs: Iterable[Job]) -> dict[Detached, dict[Job, int]]:
        groups: dict[Detached, dict[Job, int]] = {}
        with self._lock:
            for job in jobs:
                if place := self._jobs.get(job):
                    groups.setdefault(place[0], {})[job] = place[1]
        return groups

    def _follow(self) -> None:
        failing_since: dict[Detached, float] = {}
        while groups := self._followed(self._follow):
            began = time.monotonic()
            for detached, jobs in groups.items():
                try:
                    self._end(detached, jobs)
                    failing_since.pop(detached, None)
                except Exception as error:
                    is_passing = isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
                    waited = began - failing_since.setdefault(detached, began)
                    if not is_passing or waited > self._folder.settings.outage_wait:
                        self._give_up(detached, error)
            # Looking takes no more than a fifth of the time, however many there are.
            time.sleep(max(self._pause, min(4 * (time.monotonic() - began), 10.0)))

    def _end(self, detached: Detached, jobs: Mapping[Job, int]) -> None:
        ended = detached.ended()
        for job, index in jobs.items():
            if index in ended:
                result, is_error, changed = detached.result(index)
                refresh_paths(changed, self._folder.directory)
                job._fetch(result)
                error = job_error([result]) if is_error else None
                with self._lock:
                    self._jobs.pop(job, None)
                    self._reasons.pop(job, None)
                job._end(result, error)

    def _guard(self) -> None:
        """In a thread of its own, since to tell whether a driver on another host is dead takes a while."""
        pause = _CARRIER_START
        while followed := self._followed(self._guard):
            time.sleep(pause)
            began, has_replaced = time.monotonic(), False
            with suppress(OSError):
                owners = {detached: detached.owners() for detached in followed}
                if distant := {its[-1] for detached, its in owners.items() if detached.is_carried(its) is None}:
                    dead_among(self._folder, distant)
                for detached in followed:
                    has_replaced |= self._replace_if_dead(detached)
            pause = min(2 * pause, _LONGEST_BACK_OFF) if has_replaced else _CARRIER_START
            pause = max(pause, min(4 * (time.monotonic() - began), _LONGEST_BACK_OFF))

    def _replace_if_dead(self, detached: Detached) -> bool:
        try:
            if not detached.is_published:
                raise ConfigError(f"the detached job {detached.key} has been removed from {self._folder.path}")
            if detached.has_moved and detached.work() is not None:
                detached.check_place()
            if detached.is_carried(owners := detached.owners()) is not False or (work := detached.work()) is None:
                return False
            if not detached.is_run:
                tasks_to_carry(detached, work)
        except ConfigError as error:
            self._give_up(detached, error)
            return False
        if owners and not has_carrier_coming(self._folder, owners[-1]):
            logger.warning("the driver of %s has died, so a new one takes over", detached.key)
        carrier, deadline = carriers.start_now(detached), time.monotonic() + _LONGEST_BACK_OFF
        # It takes the others of its login too, which then need none.
        while detached.owners() == owners and carrier.poll() is None and time.monotonic() < deadline:
            time.sleep(self._pause)
        process.start_thread(lambda: self._await_carrier(detached, carrier))
        return True

    def _followed(self, work: Callable[[], None]) -> dict[Detached, dict[Job, int]]:
        """The thread that does this work must end if there are none."""
        with self._lock:
            if not (groups := self._by_detached(self._jobs)):
                self._threads.remove(work)
            return groups

    def _await_carrier(self, detached: Detached, carrier: subprocess.Popen[bytes]) -> None:
        """One that was killed is replaced. One that gave up would only do so again."""
        if carrier.wait() > 0:
            words = read_log(carriers.log_of(self._folder), 2000).strip().rpartition("\n")[2]
            self._give_up(detached, JobError(f"no driver could take {detached.key} over: {words}"))

    def _give_up(self, detached: Detached, error: Exception) -> None:
        with self._lock:
            jobs = self._by_detached(self._jobs).get(detached, {})
            for job in jobs:
                del self._jobs[job]
        for job in jobs:
            job._watcher = None
            with suppress(InvalidStateError):
                job.set_exception(error)


_followers: dict[str, Follower] = {}

os.register_at_fork(after_in_child=_followers.clear)


def _follower_of(folder: StateFolder) -> Follower:
    return _followers.get(folder.path) or _followers.setdefault(folder.path, Follower(folder))


def _function_job(follower: Follower) -> Job:
    from gridflow.call.function_job import FunctionJob

    return FunctionJob(follower)


def _ids_of(record: AttemptRecord) -> list[str]:
    return list(filter(None, (record.job_id, shown(record.submission.job or ""))))


def _ended_job(record: AttemptRecord, wanted: str) -> Job:
    submission, usage = record.submission, record.usage
    if not record.state.is_final or (record.closed is None and record.state is not State.COMPLETED):
        raise ConfigError(
            f"job {wanted} was not detached, so only its own program can see it to its end: "
            "wait for that, or run it again if it has died"
        )
    figures = {name: getattr(usage, name) for name in usage.__slots__ if name != "max_vmem"}
    result = Result(
        record.statement,
        record.job_id,
        submission.executor,
        record.state,
        submission_time=submission.time,
        attempts=(*record.earlier, record.as_attempt()),
        cause=record.cause,
        _log=submission.log(record.position),
        **figures,
    )
    job = Job()
    job._label = record.label
    job._end(result, None if result.state is State.COMPLETED else job_error([result]))
    return job
