"""Keeps a group's statements moving when its allocations die, run out of time, or turn out to be too few."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.loop import Alarm, Trouble
from gridflow.engine.packs.allocations import Allocation, AllocationGroup
from gridflow.engine.packs.results import News, read_news
from gridflow.engine.submit.batching import LOWER_PACK_TIME
from gridflow.model import State, Status
from gridflow.model.lifecycle import Listed, Note, Phase, TakeBack
from gridflow.model.verdict import Ending
from gridflow.node.worker.allocation import LEFT, NO_PYTHON, UNFIT
from gridflow.store.files import fresh_listing

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

_MOST_BARREN_PACKS = 3
_BALANCE_EVERY = 1.0
# Notes bring the news. In case one is lost, every worker's file is read at this many polls.
_POLLS_BETWEEN_READINGS = 12
# Word of a start can be this late, so a shorter silence shows no slow statement.
_LEAST_STALL, _LEAST_STALL_ON_NETWORK = 1.0, 15.0
_LONG_STATEMENT = 60.0
_FITS_NO_NODE = "no node of this job has the threads, memory and GPUs that it asks for"


class _Files(NamedTuple):
    """Of one pack."""

    is_on_offer: bool
    taken: set[int]
    news: News


_Taken = dict[LiveSubmission, _Files]


class Review:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop, self._groups = engine, engine.loop, engine.groups
        self._alarm = Alarm(self._loop, self._balance_all)

    def watch(self) -> None:
        self._alarm.set(_BALANCE_EVERY)

    def seconds_each(self, group: AllocationGroup, kind: str) -> float | None:
        stalled, known = group.stalled_for(self._loop.now(), kind), self._engine.history.mean_wall(kind)
        least = _LEAST_STALL_ON_NETWORK if self._engine.driver.is_on_network else _LEAST_STALL
        return max(stalled, known or 0) if stalled > least else known

    def on_note(self, subject: str, worker: str) -> None:
        """`subject` is the token of a pack that has news, or what has become of the worker."""
        if pack := self._engine.submissions.get(subject):
            self._engine.results.hear(pack, [worker])
        elif pack := self._engine.submissions.get(subject.removeprefix(UNFIT)):
            pack.unfit.add(worker)
        if not (found := self._groups.allocation_named(worker)):
            return
        group, allocation = found
        allocation.has_started = True
        allocation.is_spent |= subject.startswith(UNFIT) and not group.backend.fixed_allocations
        if subject in (LEFT, NO_PYTHON):
            allocation.is_gone = group.has_lost_any = True
            if subject == NO_PYTHON and group.is_own and not group.backend.fixed_allocations:
                self._groups.without_python.add(self._groups.all[group])
                waiting = [attempt for pack in group.packs for attempt in _unstarted(pack)]
                self._engine.submitter(group.backend).unpack(waiting, "a node has no Python 3.9 or later")
            self._engine.submitter(group.backend).wake()
            self._balance(group)

    def on_listing(self, group: AllocationGroup, listed: Mapping[str, Status], asked: float) -> None:
        covered = [one for one in group.allocations.values() if one.accepted <= asked]
        group.polls += 1
        is_due = not group.is_own or group.polls % _POLLS_BETWEEN_READINGS == 0
        for one in covered:
            was_running, one.status = one.is_running, listed.get(one.id)
            one.has_started |= one.status is not None and one.status.state is State.RUNNING
            if not one.is_gone and (not one.status or one.status.state.is_final or one.status.stuck):
                one.is_gone = group.has_lost_any = is_due = True
            is_due |= was_running and not one.is_running
        if stuck := [one.id for one in covered if one.status and one.status.stuck]:
            self._engine.canceller.remove(group.backend, stuck)
        self._engine.submitter(group.backend).wake()
        packs = [pack for pack in group.packs if is_due and (pack.accepted is not None or pack.is_adopted)]
        self._loop.in_background(partial(_read_taken, packs), partial(self._on_taken, group, set(covered)))

    def _on_taken(self, group: AllocationGroup, covered: set[Allocation], read: _Taken | Trouble) -> None:
        """The files were read after the scheduler had been asked."""
        if isinstance(read, Exception):
            group.polls = -1
            return
        engine = self._engine
        for files in read.values():
            engine.results.deliver(files.news)
        is_live = bool(group.live())
        for pack in list(group.packs):
            for position, allocation in list(pack.running.items()):
                if allocation in covered and (attempt := pack.attempts.get(position)):
                    engine.tell(attempt, Listed(allocation.status))
            if pack in read:
                for attempt in filter(None, map(pack.attempts.get, read[pack].taken - pack.running.keys())):
                    engine.tell(attempt, Note() if is_live else TakeBack())
                for attempt in _stranded(group, pack, read[pack]):
                    engine.tell(attempt, TakeBack())
        if group.packs and group.is_own and not group.unstarted:
            self._groups.cancel_spares(group)
        self._balance(group)
        if group in self._groups.all:
            self._groups.remove_ended_jobs(group)

    def _balance_all(self) -> None:
        for group in list(self._groups.all):
            if group.unstarted:
                self._balance(group)
                self.watch()

    def _balance(self, group: AllocationGroup) -> None:
        live, may_grow = group.live(), True
        for pack in [one for one in reversed(group.packs) if one.unstarted and one.accepted is not None]:
            if group.backend.fixed_allocations and live and all(one.worker in pack.unfit for one in live):
                refusal = Ending(State.FAILED, _FITS_NO_NODE, may_retry=False)
                for attempt in list(_unstarted(pack)):
                    self._engine.tell(attempt, TakeBack(refusal))
            elif not (
                able := [one for one in live if not group.is_own or one.could_run(pack.request) or _may_take(one, pack)]
            ):
                self._take_back_all(group, pack)
            elif may_grow and all(one.is_running for one in live) and (count := self._surplus(group, pack, len(able))):
                may_grow = pack.request.pack != "auto"
                for attempt in list(_unstarted(pack))[-count:]:
                    self._engine.tell(attempt, TakeBack())

    def _take_back_all(self, group: AllocationGroup, pack: LiveSubmission) -> None:
        own = [one for one in group.allocations.values() if one.asker.token == pack.stored.token]
        last = next((one.status for one in own if one.status), None)
        is_barren = bool(own) and not (pack.has_started or pack.is_adopted or any(one.count for one in own))
        # Slurm ends a job that cannot finish by its deadline before it starts.
        if is_barren and last and (last.stuck or last.state is State.TIMEOUT):
            self._engine.submitter(group.backend).unpack(list(_unstarted(pack)), last.detail, LOWER_PACK_TIME)
            return
        for attempt in list(_unstarted(pack)):
            attempt.barren_packs = attempt.barren_packs + 1 if is_barren else attempt.barren_packs * (not own)
            self._engine.tell(attempt, _after_last_allocation(attempt, last))

    def _surplus(self, group: AllocationGroup, pack: LiveSubmission, able: int) -> int:
        """How many of the pack's unstarted statements would be better off with further allocations."""
        request, settings = pack.request, pack.request.settings
        if group.backend.fixed_allocations or self._engine.jobs_in_queue(group.backend) >= settings.max_submitted:
            return 0
        if request.pack != "auto":
            # The allocations that have left had done their share, so what remains waits for slow statements.
            has_no_share = group.has_lost_any or not pack.stored.elements
            return pack.unstarted * (has_no_share and group.stalled_for(self._loop.now()) > settings.poll_interval)
        if group.last_start is None:
            return 0
        lacking = group.shortfall(request, 0, partial(self.seconds_each, group))
        is_worth_it = lacking > able / 4 or (self.seconds_each(group, request.history_name) or 0) > _LONG_STATEMENT
        if not group.is_own:
            return math.ceil(pack.unstarted * lacking / (lacking + able)) * is_worth_it
        # A few are enough to ask for the allocations, which then take from the whole group.
        slots = group.backend.allocation_for(request).slots_for(request.resources)
        return min(pack.unstarted, lacking * max(1, slots)) * is_worth_it


def _may_take(allocation: Allocation, pack: LiveSubmission) -> bool:
    """One that has declined another pack may have time for this."""
    return allocation.is_spent and allocation.worker not in pack.unfit and allocation in pack.running.values()


def _read_taken(packs: list[LiveSubmission]) -> _Taken:
    # In this order, so that a statement which moves from an offer to a block is not missed in both.
    offered = " ".join(fresh_listing(packs[0].stored.offers)) if packs and packs[0].stored.group else ""
    return {
        pack: _Files(pack.stored.token in offered, pack.stored.taken_positions(), read_news(pack, ())) for pack in packs
    }


def _stranded(group: AllocationGroup, pack: LiveSubmission, files: _Files) -> list[LiveAttempt]:
    """The unstarted statements that are in the block of a worker that has died, or that nobody has or is offered."""
    results, held, lost = pack.stored.results, set[int](), set[int]()
    for worker in results.workers():
        holder = group.allocations.get(worker)
        (held if holder and holder.is_running else lost).update(results.held_by(worker))
    # A worker may be killed before it has recorded its block.
    if pack.stored.group and not files.is_on_offer and any(one.has_started for one in group.allocations.values()):
        lost = set(pack.attempts)
    lost -= held | files.taken
    return [one for one in _unstarted(pack) if one.record.position in lost]


def _unstarted(pack: LiveSubmission) -> Iterator[LiveAttempt]:
    return (one for one in pack.attempts.values() if one.state.phase is Phase.QUEUED and one.state.claim is None)


def _after_last_allocation(attempt: LiveAttempt, last: Status | None) -> TakeBack:
    if attempt.barren_packs < _MOST_BARREN_PACKS:
        return TakeBack()
    said = f" ({last.detail})" if last and last.detail else ""
    logs = f"{attempt.submission.stored.scheduler_log_prefix}*"
    cause = f"{_MOST_BARREN_PACKS} packs in a row ended without starting a statement{said}: see {logs}"
    return TakeBack(Ending(State.LOST, cause))
