"""Whose fault it is when the memory that statements share runs out."""

from __future__ import annotations

from .processes import MemoryGroup, Strays
from .room import Room
from .run import Run

MEMORY, NEIGHBOUR = "memory", "neighbour"

_KILLED = 137


class MemoryWatch:
    """A cgroup counts its kills, but does not say whose they were. A shell may take no notice, as in `cat <(...)`."""

    def __init__(self, room: Room, group: MemoryGroup, strays: Strays) -> None:
        self._room, self._group, self._strays = room, group, strays
        self.kills = group.count_kills()
        self._victims: list[int] = []
        """For each statement that died of SIGKILL after a kill, the count at its start."""
        self._blamed_at = 0
        """The count when a statement was last found over its request."""

    def note_sample(self, run: Run) -> bool:
        """Whether it has just been seen over its request."""
        was_over = run.is_over_memory
        share = self._room.share_of(run.statements, self._room.memory or self._group.limit)
        # A peak that was reached and left between two samples is all that is known of a process that has been killed.
        is_hit = self.kills > run.kills_before and not run.pid
        if not was_over and run.rss > 1024 * share:
            run.is_over_memory = is_hit or (bool(run.pid) and run.memory_needed() > 1024 * share)
        return run.is_over_memory and not was_over

    def to_stop(self, runs: list[Run]) -> list[Run]:
        """After a kill, all that are over their request. Before one, the furthest over, to spare its neighbours."""
        kills, self.kills = self.kills, self._group.count_kills()
        if self.kills > kills:
            for run in runs:
                run.sample(self._strays)
                self.note_sample(run)
                run.is_crowded |= len(runs) > 1
            if over := [run for run in runs if run.is_over_memory]:
                self._blamed_at = self.kills
            return over
        limit = 1024 * self._room.memory
        if not limit or sum(run.rss_now for run in runs) <= limit or any(run.ended_for == MEMORY for run in runs):
            return []
        if sum(run.memory_needed() for run in runs) <= limit:
            return []
        excess = {
            run: run.memory_needed() - 1024 * self._room.share_of(run.statements, self._room.memory) for run in runs
        }
        return [run for run in [max(runs, key=excess.__getitem__)] if excess[run] > 0 and run.is_over_memory]

    def verdict(self, run: Run) -> str:
        """For a run whose shell has ended: what it is to be put down to, if anything."""
        if self.kills == run.kills_before:
            return ""
        if self.kills - run.kills_before <= sum(start >= run.kills_before for start in self._victims):
            return ""
        if run.status == _KILLED:
            self._victims.append(run.kills_before)
        is_only_suspect = run.status == _KILLED and self._blamed_at <= run.kills_before and not self._room.threads
        return MEMORY if run.is_over_memory or not run.is_crowded or is_only_suspect else NEIGHBOUR
