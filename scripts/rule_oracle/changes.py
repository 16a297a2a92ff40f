"""What each change does to a workflow or to its sources, apart from any disk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, get_args

from scripts.rule_oracle.history import Change, Chore, ListChange, RuleChange, SettingChange, SourceChange
from scripts.rule_oracle.model import Files
from scripts.rule_oracle.paths import ANCIENT, GENOME
from scripts.rule_oracle.tame import tame
from scripts.rule_oracle.workflow import Fan, Isolation, Workflow

T = TypeVar("T")

LINK = "data/link.txt"
NAMES = {
    "samples": ("S1", "S2", "S3", "S4"),
    "second_group": ("S2", "S1", "S3"),
    "pairs": ("P1", "P2", "P3"),
    "values": ("a", "b", "c", "d"),
    "found_samples": ("F1", "F2", "F3"),
    "found_pairs": ("Q1", "Q2"),
    "lanes": ("S1_L1", "S1_L2", "S1_L3", "S2_L2", "S2_L1"),
    "mated": ("S1", "S2"),
    "barred": ("S2", "S1"),
}
_FIRST_SOURCES = (
    *(f"in/{name}.txt" for name in ("one", "linked1", "linked2", *NAMES["samples"], *NAMES["found_samples"])),
    *(f"in/L{number}{mate}.txt" for number in (1, 2, 3) for mate in ("", "m")),
    ANCIENT,
    GENOME,
    "data/a.txt",
    "data/b.txt",
)


def pick(choices: Sequence[T], number: int) -> T:
    return choices[number % len(choices)]


class Definition:
    """All that a person has written, other than outputs."""

    def __init__(self, workflow: Workflow) -> None:
        self._versions = [workflow]
        self.workflow = tame(workflow)
        self.sources: Files = {path: f"0 {path}\n" for path in _FIRST_SOURCES}
        self.linked = "in/linked1.txt"

    @property
    def readable(self) -> Files:
        return self.sources | {LINK: self.sources[self.linked]}

    def apply(self, change: Change) -> None:
        latest = self._versions[-1]
        match change:
            case SourceChange():
                self._change_source(change)
            case Chore(chore="undo") if len(self._versions) > 1:
                self._versions.pop()
            case RuleChange():
                self._versions.append(_change_rule(latest, change))
            case ListChange():
                self._versions.append(_change_list(latest, change))
            case SettingChange():
                self._versions.append(_change_setting(latest, change))
        self.workflow = tame(self._versions[-1])

    def _change_source(self, change: SourceChange) -> None:
        path = change.source
        text = self.sources.get(path, first := f"0 {path}\n")
        match change.how:
            case "content" | "older file":
                self.sources[path] = text.replace("\n", "x\n", 1)
            case "more lines":
                self.sources[path] = f"{text}more\n"
            case "time kept":
                self.sources[path] = f"{(int(text[0]) + 1) % 10}{text[1:]}"
            case "put back":
                self.sources[path] = first
            case "link to it" if path in self.sources and path != ANCIENT:
                self.linked = "in/linked2.txt" if path == self.linked else path
            # Without its ancient input an instance stays current, and a clean run fails.
            case "remove" | "rename" if path in self.sources and path not in (self.linked, ANCIENT):
                del self.sources[path]
                self.sources |= {"data/renamed.txt": text} if change.how == "rename" else {}


def _change_rule(workflow: Workflow, change: RuleChange) -> Workflow:
    if (rule := workflow.rule(change.rule)) is None:
        return workflow
    fields = {
        "command": {"edits": rule.edits + 1},
        "name": {"renames": rule.renames + 1},
        "folder": {"moves": rule.moves + 1},
        "switch": {"is_on": not rule.is_on},
        "drop": {"is_dropped": not rule.is_dropped},
        "fan": {"fan": pick(get_args(Fan), change.pick)},
        "makes": {"makes": pick(("file", "two", "glob", "folder"), change.pick)},
        "reads": {"reads": rule.reads[:-1]},
        "include": {"is_included": not rule.is_included},
        "temporary": {"temporary": pick(("all", "first"), change.pick) if rule.temporary == "no" else "no"},
        "protect": {"is_protected": not rule.is_protected},
        "isolation": {"isolation": pick(get_args(Isolation), change.pick)},
    }
    return workflow.with_rule(rule.but(**fields[change.alter]))


def _change_list(workflow: Workflow, change: ListChange) -> Workflow:
    names = list(getattr(workflow, change.names))
    unused = [name for name in NAMES[change.names] if name not in names]
    if change.how in ("drop", "rename") and names:
        names.remove(pick(names, change.pick))
    if change.how in ("add", "rename") and unused:
        names.append(pick(unused, change.pick))
    return workflow.but(**{change.names: tuple(reversed(names) if change.how == "reverse" else names)})


def _change_setting(workflow: Workflow, change: SettingChange) -> Workflow:
    if change.setting == "control":
        return workflow.but(control=f"{workflow.control}x")
    if change.setting == "spelling":
        return workflow.but(has_long_tables=not workflow.has_long_tables)
    if change.setting == "repository":
        return workflow.but(has_repository=not workflow.has_repository)
    if change.setting == "listing":
        return workflow.but(listing={"inline": "sheet", "sheet": "pattern", "pattern": "inline"}[workflow.listing])
    return workflow.but(changed=(*workflow.changed, change.setting))
