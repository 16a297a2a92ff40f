"""What a run expects to do, and what it has done so far."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from gridflow.workflow.plan.model import Instance, Node


class Skip(NamedTuple):
    reason: str
    leaves_leftovers: bool
    is_by_condition: bool = False


@dataclass(slots=True)
class Forecast:
    to_run: dict[Node, str] = field(default_factory=dict)
    """In the plan's order, each with the reason."""
    unsure: set[Node] = field(default_factory=set)
    """Those of them that run only if their inputs change, their condition holds, or their files are needed."""
    skipped: dict[Instance, str] = field(default_factory=dict)
    in_the_way: dict[Instance, list[str]] = field(default_factory=dict)
    """The leftovers that stop the run."""
    protected: list[str] = field(default_factory=list)
    """A message for each instance that a protected file stops."""


@dataclass(slots=True)
class Progress:
    """By the instances' names. It outlasts each of the plans that the run grows through."""

    settled: set[str] = field(default_factory=set)
    """Those that are not judged again."""
    skipped: dict[str, Skip] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)
    """Those that were not current at their turn."""
    ran: set[str] = field(default_factory=set)
    """The same, with those that have been given another turn."""
    made_otherwise: set[str] = field(default_factory=set)
    """Those whose files were made again out of turn, and did not come out the same."""
    doubted: set[str] = field(default_factory=set)
    """Those that had been judged by such files."""
    accepted: list[Instance] = field(default_factory=list)
    """Those whose record was made without a job, so that their files have no digests yet."""
    supplied: list[str] = field(default_factory=list)
    """Those of them whose outputs were found on the disk."""
    touched: list[Instance] = field(default_factory=list)
    """Those of them that `--touch` vouched for."""
    edited: dict[str, str] = field(default_factory=dict)
    """The outputs that a person has changed, each with its instance."""
    has_news: bool = False
    """Whether a record has changed before the run's first writing of the checkpoint."""

    def reopen(self, name: str) -> None:
        """Give an instance another turn."""
        self.settled.discard(name)
        self.started.discard(name)
        self.skipped.pop(name, None)
