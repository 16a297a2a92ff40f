"""The driver's side of the worker that runs all of this process's local statements."""

from __future__ import annotations

import contextlib
import errno
import logging
import marshal
import os
import select
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from gridflow import node, process
from gridflow.backends.base import Report
from gridflow.backends.local import claims
from gridflow.backends.local.machine import Need, amount
from gridflow.backends.local.processes import end_attempts
from gridflow.config.notices import warn_once
from gridflow.errors import Refused
from gridflow.model import State, Status
from gridflow.model.claim import parse_claim
from gridflow.model.verdict import WORKER_KILLED
from gridflow.node.offer import MARSHAL_VERSION, OTHER_PYTHONS, START_WORKER
from gridflow.node.worker import limits
from gridflow.node.worker.local import SHORTAGE, SPARE_PROCESSES, Local
from gridflow.node.worker.processes import read
from gridflow.schedulers.base import PASSED_SIGNALS
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

SAY_WAITING_EVERY = 60.0

_RUNNING = Status(State.RUNNING)
_MOST_FRUITLESS_WORKERS = 3
_LONGEST_WAIT_FOR_STOP = 15.0


@dataclass(slots=True, eq=False)
class Offered:
    """One submission."""

    submission: Submission
    about: dict[str, Any]
    report: Report
    need: Need
    label: str
    running: dict[int, str] = field(default_factory=dict)
    """By position: its claim so far."""
    ended: dict[int, Status] = field(default_factory=dict)
    stopped: set[int] = field(default_factory=set)

    @property
    def is_over(self) -> bool:
        return len(self.ended) == self.submission.size

    def status(self, position: int, waiting: Status) -> Status:
        return self.ended.get(position) or (_RUNNING if position in self.running else waiting)

    def fail_the_rest(self, cause: str) -> None:
        left = set(range(self.submission.size)) - self.ended.keys()
        self.ended |= (failures := dict.fromkeys(left, claims.final(State.FAILED, cause)))
        self.report(failures)


class _WorkerProcess:
    def __init__(self) -> None:
        """Raises `OSError`."""
        self.state = _process_state()
        self._received = b""
        bash = shutil.which("bash", path=os.defpath) or shutil.which("bash") or "bash"
        python = next(filter(None, map(shutil.which, (sys.executable, *OTHER_PYTHONS))), sys.executable)
        argv = [python, "-I", "-S", "-c", START_WORKER, node.__path__[0], "local", " ".join(PASSED_SIGNALS), bash]
        with process.spawning:
            # A session of its own keeps the statements running if the terminal, or the driver, goes.
            self.process = subprocess.Popen(
                argv,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
            _processes.append(self)
        assert self.process.stdin and self.process.stdout
        self._requests, self._copies = self.process.stdin, self.process.stdout

    def send(self, token: str, about: dict[str, Any] | None, stopped: Collection[int]) -> None:
        data = marshal.dumps((token, about, list(stopped)), MARSHAL_VERSION)
        left = memoryview(len(data).to_bytes(4, "big") + data)
        # If it has gone, its other pipe will say so.
        with contextlib.suppress(BrokenPipeError, ValueError):
            while left:
                left = left[self._requests.write(left) :]

    def wait(self, seconds: float) -> bool:
        """Whether it has something to say."""
        poll = select.poll()
        try:
            poll.register(self._copies, select.POLLIN)
        except ValueError:
            return False
        return bool(poll.poll(1000 * seconds))

    def receive(self) -> list[str] | None:
        """`None` if it has gone."""
        if not (piece := self._copies.read(1 << 20)):
            return None
        whole, _, self._received = (self._received + piece).rpartition(b"\n")
        return os.fsdecode(whole).splitlines()

    def close(self) -> None:
        self._requests.close()
        self._copies.close()


_processes: list[_WorkerProcess] = []
"""They are kept until they have been reaped."""


def _leave_to_parent() -> None:
    """A worker learns of its driver's end from its pipe, so a forked process must not hold that open."""
    for one in _processes:
        one.close()


os.register_at_fork(after_in_child=_leave_to_parent)


class Pool:
    """A thread listens to the worker for as long as statements are unfinished. Without one, each poll does."""

    def __init__(self) -> None:
        self.offered: dict[str, Offered] = {}
        self._lock = threading.RLock()
        self._worker: _WorkerProcess | None = None
        self._is_listening = False
        self._fruitless = 0
        self._said = time.monotonic()

    def add(self, offered: Offered) -> None:
        process.is_short_of_threads = limits.free_processes() < SPARE_PROCESSES
        with self._lock:
            if not self._has_work:
                self._said = time.monotonic()
                # A statement has the limits and the user that the program has now.
                if self._worker and (self._worker.process.poll() is not None or self._worker.state != _process_state()):
                    self._worker.close()
                    self._worker = None
            self.offered[offered.submission.token] = offered
            try:
                self._worker = self._worker or _start_worker()
            except Refused as error:
                offered.fail_the_rest(str(error))
                return
            self._worker.send(offered.submission.token, offered.about, ())
            if not (self._is_listening or process.is_short_of_threads):
                self._is_listening = process.start_thread(self._listen)

    def stop(self, chosen: dict[Offered, list[int]]) -> None:
        """Returns when their processes have gone."""
        started = []
        with self._lock:
            for offered, positions in chosen.items():
                offered.stopped.update(positions)
                if self._worker:
                    self._worker.send(offered.submission.token, None, positions)
        for offered, positions in chosen.items():
            with contextlib.suppress(OSError):
                offered.submission.results.read()
            started += [
                (offered, n) for n in (offered.submission.results.started() | offered.running.keys()) & {*positions}
            ]
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_STOP
        while any(n not in offered.ended for offered, n in started) and time.monotonic() < deadline:
            time.sleep(0.005)
            self.hear()

    def forget(self, token: str) -> None:
        with self._lock:
            offered = self.offered.pop(token)
            if self._worker and not offered.is_over:
                self._worker.send(token, None, range(offered.submission.size))

    def hear(self) -> None:
        """Take in what the worker has said. Does not wait for more."""
        with self._lock:
            while self._worker and self._worker.wait(0):
                if (lines := self._worker.receive()) is None:
                    self._on_death()
                else:
                    self._take_in(lines)
            process.is_short_of_threads &= self._has_work

    def say_what_waits(self) -> None:
        with self._lock:
            every = list(self.offered.values())
            counts = {one: one.submission.size - len({*one.ended, *one.running, *one.stopped}) for one in every}
            if time.monotonic() - self._said < SAY_WAITING_EVERY or not any(counts.values()):
                return
            self._said, first = time.monotonic(), next(filter(counts.get, every))
            needs = [one.need for one in every for _ in one.running]
        in_use = amount(sum(need.threads for need in needs), sum(need.memory for need in needs))
        behind = f"; {others} more behind it" if (others := sum(counts.values()) - 1) else ""
        logger.warning("%s is waiting for %s on this machine (%s in use%s)", first.label, first.need, in_use, behind)

    @property
    def _has_work(self) -> bool:
        return not all(offered.is_over for offered in self.offered.values())

    def _listen(self) -> None:
        while True:
            with self._lock:
                if not (worker := self._worker) or not self._has_work or process.is_short_of_threads:
                    self._is_listening = False
                    return
            if worker.wait(1.0):
                self.hear()

    def _take_in(self, lines: list[str]) -> None:
        news: dict[Offered, dict[int, Status]] = {}
        for line in lines:
            if line == SHORTAGE:
                process.is_short_of_threads = limits.free_processes() < SPARE_PROCESSES
                warn_once(
                    __name__, "local statements wait their turn, since the limit on processes or open files is near"
                )
                continue
            token, number, record = line.split(" ", 2)
            if (offered := self.offered.get(token)) and (status := self._add_record(offered, int(number), record)):
                news.setdefault(offered, {})[int(number)] = status
        for offered, statuses in news.items():
            offered.report(statuses)

    def _add_record(self, offered: Offered, position: int, record: str) -> Status | None:
        self._fruitless = 0
        text = offered.running.pop(position, None) or f"local {position}\nrun host={os.uname().nodename}\n"
        if record == "withdrawn":
            offered.ended[position] = claims.final(State.CANCELLED, "it was cancelled before it started")
        elif record.startswith("exit status="):
            offered.ended[position] = claims.ending(offered.submission, position, parse_claim(f"{text}{record}\n"))
        elif record.startswith("run "):
            offered.running[position] = f"{text[:-1]}{record[3:]}\n"
            return _RUNNING
        else:
            offered.running[position] = f"{text}{record}\n"
        return offered.ended.get(position)

    def _on_death(self) -> None:
        """It has been killed, or it has left just as it was given more."""
        assert self._worker
        self._worker.close()
        self._worker, self._fruitless = None, self._fruitless + 1
        unfinished = [offered for offered in self.offered.values() if not offered.is_over]
        refusal = "it could not be started: its worker keeps ending" * (self._fruitless > _MOST_FRUITLESS_WORKERS)
        for offered in unfinished:
            offered.report(_settle(offered))
        try:
            if not refusal and self._has_work:
                self._worker = _start_worker()
        except Refused as error:
            refusal = str(error)
        for offered in unfinished:
            if self._worker and not offered.is_over:
                self._worker.send(
                    offered.submission.token, offered.about | {"begun": set(offered.ended)}, offered.stopped
                )
            else:
                offered.fail_the_rest(refusal)


def _settle(offered: Offered) -> dict[int, Status]:
    """The endings of what a dead worker has started. Its file is ahead of its pipe."""
    submission, statuses = offered.submission, {}
    try:
        submission.results.read()
        started = submission.results.started() | offered.running.keys()
    except OSError:
        started = set(range(submission.size))
    for position in started - offered.ended.keys():
        claim = parse_claim(submission.results.known_text(position) or "")
        if claim and claim.exit:
            statuses[position] = claims.ending(submission, position, claim)
        else:
            statuses[position] = claims.final(State.LOST, WORKER_KILLED)
    # Nothing is left to record them, and a retry must not run beside them.
    if statuses:
        end_attempts({submission.ref(position) for position, one in statuses.items() if one.state is State.LOST})
    offered.running.clear()
    offered.ended |= statuses
    return statuses


def _start_worker() -> _WorkerProcess:
    _processes[:] = [one for one in _processes if one.process.poll() is None]
    deadline = time.monotonic() + Local.patience
    while True:
        try:
            return _WorkerProcess()
        except OSError as error:
            is_shortage = error.errno in limits.SHORTAGES
            if not is_shortage or time.monotonic() > deadline:
                advice = f": {limits.advice(error.errno)}" * is_shortage
                raise Refused(f"it could not be started: {error}{advice}") from None
            process.is_short_of_threads |= error.errno == errno.EAGAIN
        time.sleep(0.1)


def _process_state() -> tuple[object, ...]:
    """What a child inherits, and a program may change."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    identity = os.geteuid(), os.getegid(), os.getgroups(), os.getpriority(os.PRIO_PROCESS, 0)
    return identity, affinity, read("/proc/self/cgroup"), process.resource_limits()
