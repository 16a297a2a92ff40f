"""The generated histories of rule files hold what they claim to."""

from typing import get_args

import pytest

from scripts.rule_oracle.changes import Definition
from scripts.rule_oracle.generate import make_history
from scripts.rule_oracle.history import Chore, HandChange, History, ListChange, RuleChange, SettingChange, SourceChange
from scripts.rule_oracle.model import Model
from scripts.rule_oracle.tame import tame
from scripts.rule_oracle.workflow import Fan, Form, Isolation, Makes, Rule, Setting, Temporary, Use, When, Workflow

HISTORIES = [make_history(1, number) for number in range(400)]


def test_a_history_follows_its_seed():
    assert make_history(1, 7) == HISTORIES[7] != make_history(2, 7)


def test_a_printed_history_replays_as_itself():
    assert [History.model_validate_json(str(history)) for history in HISTORIES] == HISTORIES


def test_every_feature_is_generated_and_outlasts_taming():
    rules = [rule for history in HISTORIES for rule in tame(history.workflow).rules]

    assert {rule.fan for rule in rules} == set(get_args(Fan))
    assert {rule.makes for rule in rules} == set(get_args(Makes))
    assert {rule.when for rule in rules} == set(get_args(When))
    assert {rule.temporary for rule in rules} == set(get_args(Temporary))
    assert {rule.isolation for rule in rules} == set(get_args(Isolation))
    switches = [name for name, field in Rule.model_fields.items() if field.annotation is bool]
    assert [name for name in switches if len({getattr(rule, name) for rule in rules}) < 2] == []
    assert {use for rule in rules for use in rule.uses} == set(get_args(Use))
    assert {read.form for rule in rules for read in rule.reads} == set(get_args(Form))


@pytest.mark.parametrize(
    ("kind", "field"),
    [(RuleChange, "alter"), (ListChange, "names"), (SourceChange, "how"), (HandChange, "output"), (Chore, "chore")],
)
def test_every_change_is_generated(kind, field):
    changes = [change for history in HISTORIES for round_ in history.rounds for change in round_.changes]

    drawn = {getattr(change, field) for change in changes if isinstance(change, kind)}

    assert drawn == set(get_args(kind.model_fields[field].annotation))


@pytest.mark.parametrize("setting", get_args(Setting))
def test_a_changed_setting_alters_the_output_of_a_rule_that_uses_it(setting):
    """One that did not would let a stale result pass."""
    rule = Rule(key=0, fan="sample", uses=(setting,), is_included=setting == "include")
    definition = Definition(Workflow(rules=(rule,)))
    before = Model(definition.workflow, definition.readable).files

    definition.apply(SettingChange(setting=setting))

    assert Model(definition.workflow, definition.readable).files != before
