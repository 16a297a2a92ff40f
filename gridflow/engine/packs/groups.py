"""Which group a pack joins, and how long a group's allocations are kept once it has no pack."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

from gridflow.backends.base import Backend
from gridflow.engine import cleanup
from gridflow.engine.attempt import LiveSubmission
from gridflow.engine.packs.allocations import Allocation, AllocationGroup
from gridflow.model import Request, State
from gridflow.node.offer import end_lingering
from gridflow.store.submission import Submission

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

_WAIT_BEFORE_DISMISSAL = 1.0
# A worker's time to linger starts before its driver has heard of its last statement.
_SURELY_GONE_AFTER = 2.0


class Groups:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop = engine, engine.loop
        self.all: dict[AllocationGroup, Hashable] = {}
        self._open: dict[Hashable, AllocationGroup] = {}
        """Those that may be given further packs."""
        self.without_python: set[Hashable] = set()

    def group_for(self, backend: Backend, request: Request) -> AllocationGroup | None:
        """`None` if its nodes have been found to have no Python."""
        if (key := backend.group_key(request)) in self.without_python:
            return None
        self.remove_expired()
        if key not in self._open:
            self._open[key] = AllocationGroup(os.urandom(4).hex(), backend, request)
            self.all[self._open[key]] = key
        return self._open[key]

    def adopt(self, pack: LiveSubmission) -> None:
        stored = pack.stored
        key = stored.home, stored.group or stored.token
        if key not in self._open:
            self._open[key] = AllocationGroup(stored.group, pack.backend, pack.request, is_own=False)
            self.all[self._open[key]] = key
        self.join(self._open[key], pack)
        for asker in stored.askers():
            self._open[key].add_job(asker, None, self._loop.now())

    def join(self, group: AllocationGroup, pack: LiveSubmission) -> None:
        pack.group, group.packs[pack], group.idle_since = group, None, None

    def leave(self, pack: LiveSubmission) -> None:
        assert pack.group
        del (group := pack.group).packs[pack]
        if group.packs:
            return
        group.idle_since, group.has_lost_any = self._loop.now(), False
        if group.is_own:
            self.cancel_spares(group)
        if group.is_own and self._open.get(self.all[group]) is group and group.live():
            self._loop.later(self.until_expiry() or 0, self.remove_expired)
        else:
            self._remove(group)

    def close(self, group: AllocationGroup) -> None:
        """Its allocations are being cancelled."""
        if self._open.get(self.all[group]) is group:
            del self._open[self.all[group]]

    def of(self, backend: Backend) -> list[AllocationGroup]:
        """Those that have packs."""
        return [group for group in self.all if group.backend is backend and group.packs]

    def allocation_named(self, worker: str) -> tuple[AllocationGroup, Allocation] | None:
        return next(((group, group.allocations[worker]) for group in self.all if worker in group.allocations), None)

    def cancel_spares(self, group: AllocationGroup) -> None:
        """For a group with no statement left to start."""

        def on_answer(given_up: list[Allocation] | Exception) -> None:
            for one in set(spares) - set(spares if isinstance(given_up, Exception) else given_up):
                one.is_gone, one.has_started = False, True

        if spares := [one for one in group.live() if not (one.has_started or group.backend.fixed_allocations)]:
            for one in spares:
                one.is_gone = True
            self._loop.in_background(partial(cleanup.cancel_spares, group.backend, spares), on_answer)

    def remove_ended_jobs(self, group: AllocationGroup) -> None:
        for asker in group.take_ended_jobs() if group.is_own else ():
            self._loop.in_background(partial(cleanup.after_job, self._engine.driver, group.backend, asker))

    def make_way(self, submission: LiveSubmission) -> None:
        """Allocations that only linger must not keep the driver's other jobs waiting, or pass its limit on jobs."""

        def dismiss_if_waiting() -> None:
            attempts = submission.attempts.values()
            if submission.unstarted if submission.group else any(a.state.shown is State.PENDING for a in attempts):
                self._dismiss(submission)

        if others := [group for group in self.all if group.is_own and group is not submission.group]:
            lingering = sum(len(group.live()) for group in others if not group.packs)
            if self._engine.jobs_in_queue(submission.backend) + lingering > submission.request.settings.max_submitted:
                self._dismiss(submission)
            else:
                self._loop.later(_WAIT_BEFORE_DISMISSAL, dismiss_if_waiting)

    def idle_jobs(self) -> list[tuple[Backend, str, list[Submission]]]:
        """For the program's exit, in its own thread."""
        idle = (group for group in list(self.all) if group.is_own and not group.packs)
        return [(group.backend, self._offers(group), list(group.askers.values())) for group in idle]

    def _dismiss(self, waiting: LiveSubmission) -> None:
        for group in list(self.all):
            if group.is_own and group is not waiting.group and group.backend.name == waiting.backend.name:
                if group.packs:
                    self._loop.in_background(partial(end_lingering, self._offers(group)))
                else:
                    self._remove(group)

    def until_expiry(self) -> float | None:
        """The seconds until the last idle group's allocations have surely left."""
        ends = [end for end in map(self._expiry, self.all) if end < math.inf]
        return max(0.0, max(ends) - self._loop.now()) if ends else None

    def remove_expired(self) -> None:
        for group in [one for one in self.all if self._expiry(one) <= self._loop.now()]:
            self._remove(group)

    def _expiry(self, group: AllocationGroup) -> float:
        since = math.inf if group.idle_since is None else group.idle_since
        return since + group.backend.linger(group.request.settings) + _SURELY_GONE_AFTER

    def _remove(self, group: AllocationGroup) -> None:
        self.close(group)
        del self.all[group]
        if group.is_own:
            work = (self._engine.driver, group.backend, self._offers(group), list(group.askers.values()))
            self._loop.in_background(partial(cleanup.after_group, *work))

    def _offers(self, group: AllocationGroup) -> str:
        return f"{self._engine.driver.home}/offers/{group.name}"
