"""From a seed to a history. A new feature joins by a field in workflow.py and a draw here."""

from __future__ import annotations

import copy
import random
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from scripts.rule_oracle import paths
from scripts.rule_oracle.changes import Definition
from scripts.rule_oracle.history import (
    Change,
    Chore,
    Force,
    HandChange,
    History,
    ListChange,
    Mishap,
    Round,
    RuleChange,
    SettingChange,
    Slurm,
    Source,
    SourceChange,
)
from scripts.rule_oracle.model import Model
from scripts.rule_oracle.workflow import BY_ROW, BY_SAMPLE, Form, Read, Rule, Setting, Use, Workflow

T = TypeVar("T")

_FANS = {"none": 7, "sample": 6, "group": 1, "pair": 1.5, "value": 1, "scatter": 2}
_ROW_FANS = {"lane": 7, "row": 5}
_MAKES = {"file": 8, "two": 1.5, "marker": 0.7, "glob": 2.5, "folder": 2.5, "transform": 2}
_FORMS = {
    "plain": 5, "inside": 1, "glob": 4, "literal": 1, "folder": 2, "expand": 2, "gather": 2,
    "after": 0.5, "hidden": 1.5,
}  # fmt: skip
_WHENS = {"always": 14, "config": 1.5, "file": 1, "made": 1, "twin": 2, "wildcard": 1, "metadata": 1}


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def weighed(self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]

    def option(self, part: Any, field: str) -> Any:
        return self.choice(get_args(part.model_fields[field].annotation))


def make_history(seed: int, number: int) -> History:
    dice = Dice(f"{seed} {number}")
    while not _can_succeed(definition := Definition(workflow := _workflow(dice))):
        pass
    rounds = [_round(dice, definition, is_first=True)]
    rounds += [_round(dice, definition, is_first=False) for _ in range(dice.randint(1, 3))]
    return History(workflow=workflow, rounds=tuple(rounds))


def on_slurm(history: History, seed: int, number: int) -> History:
    """It has dice of its own, so the history is otherwise the one that its number gives without Slurm."""
    dice = Dice(f"{seed} {number} slurm")
    rules = tuple(rule.but(pack=dice.weighed({"auto": 6, 2: 2, None: 2})) for rule in history.workflow.rules)
    slurm = Slurm(pack_threads=dice.weighed({None: 4, 3: 4, "node": 1}), lingers=dice.chance(0.75))
    return history.but(workflow=history.workflow.but(rules=rules), slurm=slurm)


def _can_succeed(definition: Definition) -> bool:
    return Model(definition.workflow, definition.readable).wanted() is not None


def _workflow(dice: Dice) -> Workflow:
    rules = [Rule(key=0, makes="findings")] if dice.chance(0.15) else []
    if not rules and dice.chance(0.12):
        rules.append(Rule(key=0, is_reference=True, reads=(Read(form=dice.choice(("plain", "config"))),)))
    listing = dice.weighed({"inline": 3, "sheet": 4, "pattern": 2})
    # Temporary files meet each other, in chains and with several readers, only where they are common.
    temporary = dice.choice((0, 0.25, 0.75))
    is_shared = dice.chance(0.12)
    for _ in range(4 if is_shared else dice.randint(2, 4)):
        rules.append(_rule(dice, rules, listing == "sheet", temporary))
    if is_shared:
        rules[-4:] = _sharing(dice, *rules[-4:])
    return Workflow(
        rules=tuple(rules),
        listing=listing,
        lanes=dice.choice(((), ("S1_L1",), ("S1_L1", "S1_L2"), ("S1_L2", "S1_L1", "S2_L2"))),
        mated=("S1",) if dice.chance(0.6) else (),
        barred=("S2",) if dice.chance(0.06) else (),
        limit=dice.option(Workflow, "limit") if dice.chance(0.2) else "none",
        has_repository=dice.chance(0.3),
        has_long_tables=dice.chance(0.2),
        second_group=("S2",) if dice.chance(0.25) else (),
        pairs=("P1", "P2")[: dice.randint(1, 2)],
        found_samples=("F1",) if dice.chance(0.7) else (),
        found_pairs=("Q1",) if dice.chance(0.5) else (),
    )


def _sharing(dice: Dice, maker: Rule, other: Rule, early: Rule, late: Rule) -> list[Rule]:
    """Two readers of one temporary file. `late` may turn out to need it only after `early` was found current."""
    shared = [Read(of=maker.key, form=_form(dice, maker, has_sheet=False)) for _ in range(2)]
    return [
        maker.but(temporary=dice.choice(("all", "first")), is_erratic=dice.chance(0.8), is_protected=False),
        other.but(reads=(Read(form=dice.choice(("plain", "glob"))),)),
        early.but(reads=(shared[0],)),
        late.but(reads=(shared[1], Read(of=other.key))),
    ]


def _rule(dice: Dice, earlier: list[Rule], has_sheet: bool, temporary: float) -> Rule:
    """`temporary` is the chance that it has temporary files."""
    producers = [rule for rule in earlier if rule.makes != "findings" or dice.chance(0.2)]
    read = [producers[-1] if dice.chance(0.7) else dice.choice(producers)] if producers else [None]
    read += [dice.choice([None, *producers])] if dice.chance(0.25) else []
    reads = tuple(Read(of=producer and producer.key, form=_form(dice, producer, has_sheet)) for producer in read)
    fan = dice.weighed(_FANS | ({} if producers else {"none": 3}) | (_ROW_FANS if has_sheet else {}))
    if read[0] and reads[0].form in ("plain", "inside") and dice.chance(0.7):
        fan = "sample" if read[0].fan in BY_ROW and dice.chance(0.5) else read[0].fan
    if read[0] and reads[0].form in ("expand", "gather"):
        fan = "none"
    return Rule(
        key=len(earlier),
        fan=fan,
        reads=reads,
        makes=dice.weighed(_MAKES),
        writes=dice.option(Rule, "writes"),
        keeps="count" if dice.chance(0.25) else "all",
        uses=tuple(dice.sample(get_args(Use), dice.randint(0, 3))),
        when=(when := dice.weighed(_WHENS)),
        is_on=when == "always" or dice.chance(0.8),
        split=dice.option(Rule, "split"),
        aggregates=dice.chance(0.4),
        cleans_up=dice.chance(0.5),
        is_optional=dice.chance(0.15),
        is_required=dice.chance(0.85),
        is_target=dice.chance(0.04),
        is_included=dice.chance(0.12),
        is_dropped=dice.chance(0.05),
        has_names=dice.chance(0.2),
        has_log=dice.chance(0.15),
        retries=int(dice.chance(0.15)),
        temporary=dice.weighed({"all": 5, "first": 2.5, "extra": 1})
        if (is_temporary := dice.chance(temporary))
        else "no",
        is_erratic=dice.chance(0.3 if is_temporary else 0.03),
        is_protected=dice.chance(0.1),
        isolation=dice.option(Rule, "isolation") if dice.chance(0.2) else "none",
        checksum=dice.choice(("md5", "sha256")) if dice.chance(0.1) else None,
        has_benchmark=dice.chance(0.08),
        has_ancient_input=dice.chance(0.08),
        has_auto_memory=dice.chance(0.08),
        has_base=dice.chance(0.08),
        is_strict=dice.chance(0.9),
        is_lenient=dice.chance(0.7 if any(each and each.when != "always" for each in read) else 0.05),
        is_indexed=dice.chance(0.3),
        is_sequenced=dice.chance(0.3),
    )


def _form(dice: Dice, producer: Rule | None, has_sheet: bool) -> Form:
    if producer is None:
        return dice.weighed(_FORMS | {"cells": 20 * has_sheet})
    return dice.weighed(
        _FORMS | {"config": 30 * producer.is_reference} | ({"plain": 15} if producer.fan in BY_ROW else {})
    )


def _round(dice: Dice, definition: Definition, is_first: bool) -> Round:
    keys = [rule.key for rule in definition.workflow.rules]
    if is_first:
        supply = HandChange(output=dice.choice(("supply", "supply", "supply old")), rule=dice.choice(keys))
        changes: list[Change] = [supply] if dice.chance(0.15) else []
    else:
        changes = [_apply_a_change(dice, definition) for _ in range(dice.randint(1, 3))]
    # A job can only meet a mishap if it runs, and the first round runs them all.
    mishap = Mishap(kind=dice.weighed({"fail": 4, "stumble": 2, "kill": 1, "kill and fail": 1}))
    return Round(
        changes=tuple(changes),
        target=dice.choice(keys) if dice.chance(0.1) else None,
        first_samples=dice.randint(1, 2) if dice.chance(0.08) else None,
        mishap=mishap.but(rule=dice.choice(keys), pick=dice.randrange(3)) if dice.chance(0.25) else None,
        force=Force(rule=dice.choice(keys), pick=dice.choice((None, 0, 1)))
        if not is_first and dice.chance(0.15)
        else None,
        touches=dice.chance(0.3),
        keeps_going=dice.chance(0.3),
        is_repeated=dice.chance(0.15),
        stays_here=dice.chance(0.25),
    )


def _apply_a_change(dice: Dice, definition: Definition) -> Change:
    """Few changes may break the workflow, since a run that cannot start shows little."""
    while True:
        change, trial = _change(dice, definition), copy.deepcopy(definition)
        trial.apply(change)
        if _can_succeed(trial) or dice.chance(0.2):
            definition.apply(change)
            return change


def _change(dice: Dice, definition: Definition) -> Change:
    """Mostly of something that the workflow depends on."""
    workflow, pick = definition.workflow, dice.randrange(6)
    rule = dice.choice(workflow.rules)
    uses = [use for each in workflow.rules for use in each.uses]
    if (feeders := _feeders(workflow)) and dice.chance(0.3):
        return RuleChange(alter="command", rule=dice.choice(feeders))
    match dice.weighed({"rule": 4, "list": 5, "setting": 2.5, "source": 4, "hand": 4, "chore": 3.5}):
        case "rule":
            is_switch = rule.when in ("config", "file", "twin", "wildcard", "metadata") and dice.chance(0.7)
            if rule.temporary != "no" and dice.chance(0.2):
                return RuleChange(alter="temporary", rule=rule.key)
            return RuleChange(
                alter="switch" if is_switch else dice.option(RuleChange, "alter"), rule=rule.key, pick=pick
            )
        case "list":
            return ListChange(names=dice.weighed(_lists(workflow)), how=dice.option(ListChange, "how"), pick=pick)
        case "setting":
            settings = [use for use in uses if use in get_args(Setting)] * 3
            settings += ["metadata"] * 3 * any(each.when == "metadata" for each in workflow.rules)
            return SettingChange(
                setting=dice.choice([*settings, "control", "listing", dice.choice(("spelling", "repository"))])
            )
        case "source":
            read = {file for instance in Model(workflow, definition.readable).instances for file in instance.read}
            read |= {paths.ANCIENT for each in workflow.rules if each.has_ancient_input}
            is_listed = any(paths.covers("data", file) for file in read)
            weights = {
                path: 0.1 + (path in read or (is_listed and path.startswith(("data", "in/linked"))))
                for path in get_args(Source)
            }
            return SourceChange(source=dice.weighed(weights), how=dice.option(SourceChange, "how"))
        case "hand" if rule.temporary != "no" and dice.chance(0.4):
            return HandChange(output="delete", rule=rule.key, pick=pick)
        case "hand":
            is_member = rule.makes in ("glob", "folder") and dice.chance(0.25)
            output = "add member" if is_member else dice.choice(("edit", "delete", dice.option(HandChange, "output")))
            return HandChange(output=output, rule=rule.key, pick=pick)
    return Chore(chore=dice.weighed({"undo": 5, "clean leftovers": 1.5, "purge cluster": 1.5, "touch": 2}))


def _feeders(workflow: Workflow) -> list[int]:
    """The rules that are read beside a temporary file. A change to one has that file made again in mid-run."""
    temporary = {rule.key for rule in workflow.rules if rule.temporary != "no"}
    read = ({each.of for each in rule.reads} - {None} for rule in workflow.rules)
    return [key for keys in read if keys & temporary for key in sorted(keys - temporary)]


def _lists(workflow: Workflow) -> dict[str, float]:
    marks = {mark for rule in workflow.rules for mark in (rule.fan, rule.makes, *rule.uses)}
    samples = 0.1 + bool(marks & {*BY_SAMPLE, "samples_list"})
    pairs = 0.1 + bool(marks & {"pair", "pairs_list"})
    found = 2 * workflow.has_checkpoint
    has_cells = any(read.form == "cells" for rule in workflow.rules for read in rule.reads)
    return {
        "lanes": 2.5 * (has_cells or bool(marks & {*BY_ROW})),
        "mated": 0.7 * has_cells,
        "barred": samples / 5,
        "samples": samples,
        "second_group": samples / 4,
        "pairs": pairs,
        "values": 0.1 + bool(marks & {"value", "scatter", "transform"}),
        "found_samples": found * samples,
        "found_pairs": found * pairs,
    }
