"""Attempts that wait for room, grouped by request and ordered by aged priority."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from dataclasses import dataclass, field

from gridflow.engine.attempt import LiveAttempt
from gridflow.model import Request
from gridflow.model.resources import Resources


@dataclass(slots=True, eq=False)
class Group:
    """Attempts that can share an array."""

    request: Request
    resources: Resources
    first_arrival: float
    last_arrival: float
    attempts: deque[LiveAttempt] = field(default_factory=deque)


class WaitingLine:
    """A point of priority is worth having waited through one more submission, so nothing waits for ever."""

    def __init__(self) -> None:
        self._groups: dict[tuple[Request, Resources], Group] = {}
        self._heap: list[tuple[tuple[int, int], int, Group]] = []
        self._order = itertools.count()
        self._submissions = 0
        self._latest: Group | None = None
        self._found_full: dict[tuple[object, ...], int] = {}
        """By queue, account and options: the number of the last submission that a limit on queued jobs refused."""

    def add(self, attempt: LiveAttempt, now: float) -> None:
        request, group = attempt.task.request, self._latest
        if attempt.rank is None:
            attempt.rank = self._submissions - request.priority
        # Hashing a request reads the whole environment, so the usual case avoids it.
        if not (group and group.attempts and group.request is request and group.resources is attempt.resources):
            group = self._groups.setdefault((request, attempt.resources), Group(request, attempt.resources, now, now))
            if not group.attempts:
                heapq.heappush(self._heap, (self._turn(group, attempt.rank), next(self._order), group))
        group.attempts.append(attempt)
        group.last_arrival = now
        self._latest = group

    def first(self) -> Group | None:
        while self._heap:
            group = self._heap[0][2]
            while group.attempts and not group.attempts[0].is_wanted:
                group.attempts.popleft()
            if group.attempts:
                return group
            self._drop_first()
        return None

    def take(self, most: int) -> list[LiveAttempt]:
        """From the group that `first` gave."""
        group = self._heap[0][2]
        taken: list[LiveAttempt] = []
        while group.attempts and len(taken) < most:
            if (attempt := group.attempts.popleft()).is_wanted:
                taken.append(attempt)
        self._submissions += 1
        if group.attempts:
            heapq.heapreplace(self._heap, (self._turn(group, group.attempts[0].rank or 0), self._heap[0][1], group))
        else:
            self._drop_first()
        return taken

    def let_others_pass(self, resources: Resources) -> None:
        """The limit may be that of one queue, account or QOS, so requests for another have the next try."""
        self._found_full[_destination(resources)] = self._submissions
        self._reorder()

    def note_accepted(self, resources: Resources) -> None:
        if self._found_full.pop(_destination(resources), None) is not None:
            self._reorder()

    def _reorder(self) -> None:
        self._heap = [(self._turn(group, rank), order, group) for (_, rank), order, group in self._heap]
        heapq.heapify(self._heap)

    def _turn(self, group: Group, rank: int) -> tuple[int, int]:
        return self._found_full.get(_destination(group.resources), 0), rank

    def _drop_first(self) -> None:
        group = heapq.heappop(self._heap)[2]
        del self._groups[group.request, group.resources]


def _destination(resources: Resources) -> tuple[object, ...]:
    return resources.queue, resources.account, resources.extra
