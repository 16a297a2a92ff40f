"""Holds ready instances back: for resource groups, for the budget, and so that temporary files do not pile up."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction

from gridflow.workflow.plan.model import Instance, Plan, Step
from gridflow.workflow.plan.readers import Readers

_TEMPORARY = "instances with temporary files"
_IN_AN_AUTO_PACK = 100
# Places on a cluster are filled a tenth at a time, so that instances still go as arrays.
_FULL = Fraction(9, 10)


class Gate:
    """The engine takes tasks in the order of their coming, so it would start every sample before it finished one."""

    def __init__(self, plan: Plan, readers: Readers, in_flight: Iterable[Instance]) -> None:
        self._plan, self._readers = plan, readers
        places = plan.site.places if readers.paths else 0
        self._sizes: Mapping[str, int] = {**plan.pools, _TEMPORARY: places * _IN_AN_AUTO_PACK}
        self._used: Counter[str] = Counter()
        self._waiting: dict[Step, list[tuple[tuple[int, int, int], Instance]]] = defaultdict(list)
        self._arrivals = itertools.count()
        self._ranks = self._rank() if readers.paths else {}
        self._is_filling = True
        for instance in in_flight:
            self.enter(instance)

    def holds(self, instance: Instance) -> bool:
        """If so, `admit` gives it back in its turn."""
        if not (instance.step.shares or self._makes_temporary(instance)):
            return False
        turn = (-instance.step.rule.priority, self._ranks.get(instance, 0), next(self._arrivals))
        heapq.heappush(self._waiting[instance.step], (turn, instance))
        return True

    def begin_round(self) -> None:
        self._is_filling = self._plan.site.is_local or self._used[_TEMPORARY] <= self._sizes[_TEMPORARY] * _FULL

    def admit(self) -> Instance | None:
        heads = [line[0] for line in self._waiting.values() if line and self._has_room(line[0][1])]
        return heapq.heappop(self._waiting[min(heads)[1].step])[1] if heads else None

    def enter(self, instance: Instance) -> None:
        if shares := self._shares(instance):
            self._used.update(shares)

    def leave(self, instance: Instance) -> None:
        if shares := self._shares(instance):
            self._used.subtract(shares)

    def _has_room(self, instance: Instance) -> bool:
        shares = self._shares(instance) if self._makes_temporary(instance) else instance.step.shares
        if _TEMPORARY in shares and not self._is_filling:
            return False
        return all(self._used[pool] + amount <= self._sizes[pool] for pool, amount in shares.items())

    def _shares(self, instance: Instance) -> Mapping[str, int]:
        if not (self._makes_temporary(instance) or instance in self._readers.of_reader):
            return instance.step.shares
        pack = None if instance.step.request.local else instance.step.request.pack
        together = _IN_AN_AUTO_PACK if pack == "auto" else pack or 1
        return {**instance.step.shares, _TEMPORARY: _IN_AN_AUTO_PACK // together}

    def _makes_temporary(self, instance: Instance) -> bool:
        return instance in self._readers.paths and not instance.step.makes_chunks

    def _rank(self) -> dict[Instance, int]:
        """All that leads to one reader goes together, and before what leads to the next."""
        ranks: dict[Instance, int] = {}
        places = {node: place for place, node in enumerate(self._plan.nodes)}
        of_reading: dict[object, int] = {}
        for instance in reversed(self._plan.instances):
            readings = self._readers.of_maker.get(instance, ())
            for reading in (one for one in readings if one not in of_reading):
                of_reading[reading] = min(ranks.get(reader, len(places)) for reader in reading.readers)
            ranks[instance] = min(map(of_reading.__getitem__, readings), default=places[instance])
        return ranks
