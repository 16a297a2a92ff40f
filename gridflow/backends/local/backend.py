"""The local backend: its own statements go through the pool, and a dead driver's are watched by their claims."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gridflow.backends.base import Backend, Listing, Receipt, Report
from gridflow.backends.local import claims
from gridflow.backends.local.machine import Need, machine_memory
from gridflow.backends.local.pool import Offered, Pool
from gridflow.backends.local.processes import claims_of, end_attempts, homes_of, is_worker, processes_by_attempt
from gridflow.config.notices import warn_once
from gridflow.errors import ConfigError, ImpossibleRequest, Unanswered
from gridflow.model import Request, State, Status, Task
from gridflow.model.resources import Resources, format_memory
from gridflow.model.settings import Settings
from gridflow.node.launch import LAUNCH_VARIABLE, RANK_VARIABLE, launch_prelude, launch_variables
from gridflow.node.offer import describe, entries
from gridflow.node.shell import thread_variables, tmpdir_parts
from gridflow.node.warning import write_warning
from gridflow.node.worker.files import scratch_folder, scratch_parent
from gridflow.schedulers.base import on_one_node
from gridflow.store.files import read_text, replace_file
from gridflow.store.submission import Submission


@functools.cache
def _pool() -> Pool:
    return Pool()


os.register_at_fork(after_in_child=_pool.cache_clear)


class LocalBackend(Backend):
    name = "local"
    executor = "LocalExecutor"
    has_workers = True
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
        inherited = {name: value for name, value in request.variables if name not in (LAUNCH_VARIABLE, RANK_VARIABLE)}
        variables = inherited | launch_variables(request, None) | thread_variables(request.resources.threads)
        about, need = describe(submission, request, variables, write_warning(submission, request)), Need.of(request)
        parent = _scratch_parent(request, about["variables"])
        about |= {"tmp": [parent], "gpus": 0, "room": (need.all_threads, need.all_memory), "priority": request.priority}
        about |= {"statements": entries(submission, tasks, launch_prelude(request, None)), "begun": ()}
        # It only serves to tidy up after a worker that was killed.
        with contextlib.suppress(OSError):
            replace_file(f"{submission.work}/tmp-parent", parent)
        self._pool.add(Offered(submission, about, report, need, tasks[0].label))
        return Receipt(submission.token, self.executor)

    def element_id(self, submission: Submission, job: str, position: int) -> str:
        return submission.ref(position)

    def poll(self, jobs: Mapping[str, Submission]) -> Listing:
        self._pool.hear()
        self._pool.say_what_waits()
        statuses, own = {}, dict(self._pool.offered)
        # Processes first: one that ends after this has its claim written by the time that is read, or has its worker.
        with _answering():
            alive = set(processes_by_attempt()) if jobs.keys() - own.keys() else set()
        for token, submission in jobs.items():
            if offered := own.get(token):
                waiting = Status(State.PENDING, f"waiting for {offered.need}")
                statuses.update({submission.ref(n): offered.status(n, waiting) for n in range(submission.size)})
                continue
            taken, here = _taken_positions(submission), os.uname().nodename
            workers = {
                one.pid for one in submission.results.workers().values() if one.host == here and is_worker(one.pid)
            }
            for position in taken:
                try:
                    status = _adopted_status(submission, position, alive, workers)
                except OSError:
                    # The next poll reads it again.
                    status = Status(State.RUNNING)
                if status:
                    statuses[submission.ref(position)] = status
        return Listing(statuses)

    def cancel(self, ids: Sequence[str]) -> None:
        own: dict[Offered, list[int]] = {}
        foreign = set()
        for token, _, position in (one.partition(".") for one in ids):
            if offered := self._pool.offered.get(token):
                own.setdefault(offered, []).extend([int(position)] if position else range(offered.submission.size))
            else:
                foreign.add(f"{token}.{position}" if position else token)
        self._pool.stop(own)
        if not foreign:
            return
        # The reason comes before the signal, which a statement may answer by exiting 0.
        with _answering():
            for path in claims_of(foreign):
                claims.announce_end(path, "stop")
            for ref, home in homes_of(foreign).items():
                token, _, position = ref.partition(".")
                Submission(home, token, self.name, "", Resources(), 0, 0, has_workers=True).ask_to_stop(int(position))
        if not end_attempts(foreign):
            raise Unanswered("the processes of this machine cannot be listed")

    def find(self, submission: Submission) -> str | None:
        return submission.token if _taken_positions(submission) else None

    def release(self, submission: Submission, job: str) -> None:
        if offered := self._pool.offered.get(job):
            self._pool.forget(job)
            if all(status.state is not State.LOST for status in offered.ended.values()):
                return
        with contextlib.suppress(OSError):
            if parent := read_text(f"{submission.work}/tmp-parent"):
                for path in glob.glob(scratch_folder(glob.escape(parent), f"{submission.token}.*")):
                    shutil.rmtree(path, ignore_errors=True)


def _scratch_parent(request: Request, variables: dict[bytes, bytes]) -> str:
    """`cluster_tmpdir` may name a variable that only the cluster's nodes have."""
    with contextlib.suppress(OSError, ValueError):
        os.makedirs(parent := scratch_parent(tmpdir_parts(request), request.directory, variables), exist_ok=True)
        return parent
    return scratch_parent([], request.directory, variables)


@contextlib.contextmanager
def _answering() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unanswered(f"cannot look at local statements: {error}") from error


def _taken_positions(submission: Submission) -> set[int]:
    with _answering():
        return submission.taken_positions()


def _adopted_status(submission: Submission, position: int, alive: set[str], workers: set[int]) -> Status | None:
    """`None` for a statement that was withdrawn. A local worker has its process id for an element."""
    if not (claim := submission.claim(position)):
        return None
    ref, usage, walltime = submission.ref(position), claim.usage, submission.resources.walltime
    if not claim.exit and claim.element in workers:
        return Status(State.RUNNING)
    if not claim.exit and ref in alive:
        if not walltime or time.time() - (usage.start_time or time.time()) <= walltime:
            return Status(State.RUNNING)
        claims.announce_end(submission.claim_path(position), "time")
        if not end_attempts([ref]):
            return Status(State.RUNNING)
    is_here = usage.hostname in (None, os.uname().nodename)
    if not claim.exit and is_here and not submission.has_workers:
        claim = claims.close_if_ended_on_purpose(submission, position) or claim
    if claim.exit:
        return claims.ending(submission, position, claim)
    where = "" if is_here else f" on {usage.hostname}, which cannot be seen from here"
    return replace(claims.final(State.LOST, f"it left no record of its exit{where}", usage), elsewhere=not is_here)
