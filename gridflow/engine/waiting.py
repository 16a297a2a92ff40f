"""Tickets that wait for room, grouped by request and ordered by aged priority."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from dataclasses import dataclass, field

from gridflow.engine.parts import Ticket
from gridflow.model import Request
from gridflow.model.resources import Resources


@dataclass(slots=True, eq=False)
class Group:
    """Tickets that can share an array."""

    request: Request
    resources: Resources
    first_arrival: float
    last_arrival: float
    tickets: deque[Ticket] = field(default_factory=deque)


class WaitingLine:
    """A point of priority is worth having waited through one more submission, so nothing waits for ever."""

    def __init__(self) -> None:
        self._groups: dict[tuple[Request, Resources], Group] = {}
        self._heap: list[tuple[int, int, Group]] = []
        self._order = itertools.count()
        self._submissions = 0
        self._latest: Group | None = None

    def add(self, ticket: Ticket, now: float) -> None:
        request, group = ticket.task.request, self._latest
        if ticket.rank is None:
            ticket.rank = self._submissions - request.priority
        # Hashing a request reads the whole environment, so the usual case avoids it.
        if not (group and group.tickets and group.request is request and group.resources is ticket.resources):
            group = self._groups.setdefault((request, ticket.resources), Group(request, ticket.resources, now, now))
            if not group.tickets:
                heapq.heappush(self._heap, (ticket.rank, next(self._order), group))
        group.tickets.append(ticket)
        group.last_arrival = now
        self._latest = group

    def first(self) -> Group | None:
        while self._heap:
            group = self._heap[0][2]
            while group.tickets and not group.tickets[0].is_wanted:
                group.tickets.popleft()
            if group.tickets:
                return group
            self._drop_first()
        return None

    def take(self, most: int) -> list[Ticket]:
        """From the group that `first` gave."""
        group = self._heap[0][2]
        taken: list[Ticket] = []
        while group.tickets and len(taken) < most:
            if (ticket := group.tickets.popleft()).is_wanted:
                taken.append(ticket)
        self._submissions += 1
        if group.tickets:
            heapq.heapreplace(self._heap, (group.tickets[0].rank or 0, self._heap[0][1], group))
        else:
            self._drop_first()
        return taken

    def _drop_first(self) -> None:
        group = heapq.heappop(self._heap)[2]
        del self._groups[group.request, group.resources]
