"""The local backend: its own statements go through the pool, and a dead driver's are watched by their claims."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gridflow.backends.base import Backend, Listing, Receipt, Report
from gridflow.backends.local import claims
from gridflow.backends.local.pool import Need, Pool, machine_memory
from gridflow.backends.local.processes import claims_of, end_attempts, processes_by_attempt
from gridflow.backends.local.scratch import Scratch
from gridflow.backends.local.statement import Launcher, LocalRun
from gridflow.config.notices import warn_once
from gridflow.errors import ConfigError, ImpossibleRequest, Unanswered
from gridflow.model import Request, State, Status, Task
from gridflow.model.resources import format_memory
from gridflow.model.settings import Settings
from gridflow.node.launch import LAUNCH_VARIABLE, RANK_VARIABLE, launch_prelude, launch_variables
from gridflow.schedulers.base import on_one_node
from gridflow.store.files import read_text, replace_file
from gridflow.store.submission import Submission


@functools.cache
def _pool() -> Pool:
    return Pool()


_runs: dict[str, list[LocalRun]] = {}

os.register_at_fork(after_in_child=_pool.cache_clear)
os.register_at_fork(after_in_child=_runs.clear)


class LocalBackend(Backend):
    name = "local"
    executor = "LocalExecutor"
    outlives_host = False
    opens_logs = False
    note_interval = 0.2
    gather_time = 0.0

    def __init__(self, is_fallback: bool = False) -> None:
        self._is_fallback = is_fallback
        self._pool = _pool()

    def prepare(self, request: Request) -> Request:
        if request.warn_before and sys.platform != "linux":
            raise ConfigError("a warning before the time limit needs Linux: leave it out, and save at intervals")
        if request.resources.tasks > 1:
            request = replace(request, resources=on_one_node(request.resources, "when it runs on this machine"))
        if (need := Need.of(request)).is_too_large:
            pool = f"{need.all_threads} threads and {format_memory(need.all_memory or machine_memory())}"
            if self._is_fallback:
                raise ImpossibleRequest(
                    f"no scheduler was found, and {need} is more than this machine's {pool}: "
                    'ask for less, or set cluster_queue_manager to "local" to run it here all the same'
                )
            warn_once(__name__, f"{need} is more than this machine's {pool}: such a statement runs alone")
        return request if request.pack is None else replace(request, pack=None)

    def latency_wait(self, settings: Settings) -> float:
        return 0.0

    def top_up_wait(self, settings: Settings) -> float:
        return 0.05

    def submit(self, submission: Submission, request: Request, tasks: Sequence[Task], report: Report) -> Receipt:
        if prelude := launch_prelude(request, None):
            tasks = [replace(task, command=prelude + task.command) for task in tasks]
        inherited = (pair for pair in request.variables if pair[0] not in (LAUNCH_VARIABLE, RANK_VARIABLE))
        variables = (*inherited, *launch_variables(request, None).items())
        launcher = Launcher.of(submission, replace(request, variables=variables), report)
        # It only serves to tidy up after a driver that died.
        with contextlib.suppress(OSError):
            replace_file(f"{submission.work}/tmp-parent", launcher.scratch.parent)
        runs = _runs[submission.token] = [LocalRun(launcher, position, task) for position, task in enumerate(tasks)]
        self._pool.add(list(runs), request.priority)
        return Receipt(submission.token, self.executor)

    def element_id(self, submission: Submission, job: str, position: int) -> str:
        return submission.ref(position)

    def poll(self, jobs: Mapping[str, Submission]) -> Listing:
        self._pool.start_what_fits()
        self._pool.say_what_waits()
        statuses = {}
        # Processes first: one that ends after this has written its claim by the time that is read.
        with _answering():
            alive = set(processes_by_attempt()) if jobs.keys() - _runs.keys() else set()
        for token, submission in jobs.items():
            if (runs := _runs.get(token)) is not None:
                waiting = Status(State.PENDING, f"waiting for {runs[0].need}")
                statuses.update({run.ref: waiting if run.status.state is State.PENDING else run.status for run in runs})
                continue
            for position in _taken_positions(submission):
                try:
                    status = _adopted_status(submission, position, alive)
                except OSError:
                    # The next poll reads it again.
                    status = Status(State.RUNNING)
                if status:
                    statuses[submission.ref(position)] = status
        return Listing(statuses)

    def cancel(self, ids: Sequence[str]) -> None:
        own, foreign = set(), set()
        # From the back, so that ending one run does not let a cancelled one start.
        for token, _, position in (one.partition(".") for one in reversed(ids)):
            if (runs := _runs.get(token)) is None:
                foreign.add(f"{token}.{position}" if position else token)
                continue
            chosen = [runs[int(position)]] if position else reversed(runs)
            own |= {run.ref for run in chosen if run.mark_ended("stop")}
        self._pool.start_what_fits()
        with _answering():
            for path in claims_of(foreign) if foreign else ():
                claims.announce_end(path, "stop")
        if (own or foreign) and not end_attempts(own | foreign):
            raise Unanswered("the processes of this machine cannot be listed")

    def find(self, submission: Submission) -> str | None:
        return submission.token if _taken_positions(submission) else None

    def hand_over(self, submission: Submission) -> None:
        for run in reversed(_runs.get(submission.token, ())):
            run.leave_unstarted()

    def release(self, submission: Submission, job: str) -> None:
        if runs := _runs.pop(job, None):
            runs[0].scratch.remove_spares()
            return
        with contextlib.suppress(OSError):
            if parent := read_text(f"{submission.work}/tmp-parent"):
                Scratch(parent, submission.token).remove_all()


@contextlib.contextmanager
def _answering() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unanswered(f"cannot look at local statements: {error}") from error


def _taken_positions(submission: Submission) -> set[int]:
    with _answering():
        return submission.taken_positions()


def _adopted_status(submission: Submission, position: int, alive: set[str]) -> Status | None:
    """`None` for a statement that was withdrawn."""
    if not (claim := submission.claim(position)):
        return None
    ref, usage, walltime = submission.ref(position), claim.usage, submission.resources.walltime
    if not claim.exit and ref in alive:
        if not walltime or time.time() - (usage.start_time or time.time()) <= walltime:
            return Status(State.RUNNING)
        claims.announce_end(submission.claim_path(position), "time")
        if not end_attempts([ref]):
            return Status(State.RUNNING)
    is_here = usage.hostname in (None, os.uname().nodename)
    if not claim.exit and is_here:
        claim = claims.close_if_ended_on_purpose(submission, position) or claim
    if claim.exit:
        return claims.ending(submission, position, claim.exit.ended_for, claim.usage)
    where = "" if is_here else f" on {usage.hostname}, which cannot be seen from here"
    return replace(claims.final(State.LOST, f"it left no record of its exit{where}", usage), elsewhere=not is_here)
