"""What is to be measured, and what came of it."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Contender:
    """One way to do a measure's work."""

    name: str
    role: Literal["gridflow", "floor", "peer"]
    site: str
    command: tuple[str, ...]
    size: int = 1
    """The number of statements."""
    repeats: int = 3
    limit: float = 600
    """The seconds after which a trial is stopped."""
    statement: str = "echo {n} > out/{n}"
    files: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    first: tuple[str, ...] = ()
    """A command that runs in the same folder beforehand, and is not measured."""
    finishes: bool = True
    """Whether every statement must have made its output for the trial to count."""
    slots: int | None = None
    """How many slots Grid Engine's queue has for the length of the trial."""


@dataclass(frozen=True)
class Target:
    """A bound on a contender's median figure, or on its ratio to that of another."""

    text: str
    figure: str
    of: str
    relation: Literal["<", "<=", "==", ">="]
    bound: float
    over: str | None = None


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    figures: tuple[str, ...]
    """The columns of its table."""
    contenders: tuple[Contender, ...]
    targets: tuple[Target, ...]


@dataclass
class Trial:
    figures: dict[str, float] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)
    """How often each of the scheduler's commands was run."""
    problem: str = ""
    """Why the trial does not count."""


@dataclass
class Row:
    role: str
    trials: list[Trial] = field(default_factory=list)

    @property
    def problem(self) -> str:
        return next((trial.problem for trial in self.trials if trial.problem), "")

    def values(self, figure: str) -> list[float]:
        """Nothing if any trial failed: a median of the survivors would flatter. A command's name gives its calls."""
        if self.problem:
            return []
        measured = ({"sbatch": 0, **trial.calls, **trial.figures} for trial in self.trials)
        return [each[figure] for each in measured if figure in each]

    def median(self, figure: str) -> float | None:
        values = self.values(figure)
        return statistics.median(values) if values else None


@dataclass
class Outcome:
    """All that the page and the chart say of one measure."""

    title: str
    figures: list[str]
    targets: list[Target]
    command: str
    machine: str
    is_quick: bool
    seconds: float | None = None
    """How long the measuring took, once it has finished."""
    rows: dict[str, Row] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return self.seconds is not None and not self.is_quick

    def value(self, target: Target) -> float | None:
        medians = {name: row.median(target.figure) for name, row in self.rows.items()}
        above, below = medians.get(target.of), medians.get(target.over) if target.over else 1
        return above / below if above is not None and below else None

    def verdict(self, target: Target) -> str:
        if (value := self.value(target)) is None:
            return "not measured"
        bound = target.bound
        holds = {"<": value < bound, "<=": value <= bound, "==": value == bound, ">=": value >= bound}
        return "met" if holds[target.relation] else "missed"
