"""A history: a workflow, and rounds of changes that each end in a run. A change that cannot apply does nothing."""

from __future__ import annotations

from typing import Literal

from scripts.oracle.history import Part
from scripts.rule_oracle.workflow import Setting, Workflow

Listed = Literal[
    "samples", "second_group", "pairs", "values", "found_samples", "found_pairs", "lanes", "mated", "barred"
]
Source = Literal[
    "in/one.txt", "in/S1.txt", "in/S2.txt", "data/a.txt", "data/c.txt", "in/linked1.txt", "in/L1.txt", "in/ancient.txt",
    "in/genome.fa",
]  # fmt: skip


class RuleChange(Part):
    alter: Literal[
        "command",
        "name",
        "folder",
        "switch",
        "drop",
        "fan",
        "makes",
        "reads",
        "include",
        "temporary",
        "protect",
        "isolation",
    ]
    """`drop` also adds a rule that is dropped. `reads` takes away the last read."""
    rule: int = 0
    pick: int = 0


class ListChange(Part):
    names: Listed
    how: Literal["add", "drop", "rename", "reverse"] = "drop"
    pick: int = 0


class SettingChange(Part):
    setting: Literal[Setting, "control", "listing", "spelling", "repository"]


class SourceChange(Part):
    source: Source
    how: Literal[
        "content", "more lines", "touch", "older file", "time kept", "remove", "put back", "rename", "link to it"
    ] = "content"


class HandChange(Part):
    output: Literal["delete", "delete all", "edit", "edit, time kept", "touch", "add member", "supply", "supply old"]
    rule: int = 0
    pick: int = 0
    """Chooses among the rule's files or instances."""


class Chore(Part):
    chore: Literal["undo", "clean leftovers", "purge cluster", "touch"]
    """`undo` takes back the latest change to the workflow. `touch` is `run --touch`."""


Change = RuleChange | ListChange | SettingChange | SourceChange | HandChange | Chore


class Mishap(Part):
    """Befalls one instance if its job starts. A job that stumbles fails only once."""

    kind: Literal["fail", "stumble", "kill", "kill and fail"] = "fail"
    rule: int = 0
    pick: int = 0


class Force(Part):
    rule: int = 0
    pick: int | None = None
    """Chooses one instance, which `--force` then names by its output."""


class Round(Part):
    changes: tuple[Change, ...] = ()
    target: int | None = None
    first_samples: int | None = None
    """`--samples` names so many of the samples."""
    mishap: Mishap | None = None
    force: Force | None = None
    touches: bool = False
    """A stop for a protected file is answered with `--touch`, and not by moving the file away."""
    keeps_going: bool = False
    is_repeated: bool = False
    stays_here: bool = False
    """The run is local even when the history is played remotely or on Slurm."""

    @property
    def is_plain(self) -> bool:
        return self.target is None and self.first_samples is None and self.mishap is None


class Slurm(Part):
    pack_threads: int | Literal["node"] | None = None
    lingers: bool = True


class History(Part):
    workflow: Workflow
    rounds: tuple[Round, ...] = ()
    is_remote: bool = False
    """It is played a second time, with `--remote`."""
    slurm: Slurm | None = None
    """It is played once more, with its jobs on Slurm."""

    @property
    def ever_temporary(self) -> set[int]:
        changes = (change for round_ in self.rounds for change in round_.changes if isinstance(change, RuleChange))
        switched = {change.rule for change in changes if change.alter == "temporary"}
        return switched | {rule.key for rule in self.workflow.rules if rule.temporary != "no"}

    @property
    def all_rounds(self) -> tuple[Round, ...]:
        """Every history ends in a whole, undisturbed run, which is repeated."""
        ends_plainly = self.rounds and self.rounds[-1].is_plain
        *earlier, last = self.rounds if ends_plainly else (*self.rounds, Round())
        return (*earlier, last.but(is_repeated=True))
