"""The generated histories hold what they claim to."""

from typing import get_args

import pytest

from scripts.oracle.forms import FORMS
from scripts.oracle.generate import make_history
from scripts.oracle.history import Change, Edit, History, Life, Program, Stage, Step, Style, changes_for, tame
from scripts.oracle.processes import Site
from scripts.oracle.project import Project, target
from scripts.oracle.trial import REFERENCE, reference

HISTORIES = [make_history(1, number) for number in range(400)]


def test_a_history_follows_its_seed():
    assert make_history(1, 7) == HISTORIES[7] != make_history(2, 7)


def test_a_printed_history_replays_as_itself():
    assert [tame(History.model_validate_json(str(history))) for history in HISTORIES] == HISTORIES


def test_every_form_style_blow_and_edit_is_generated():
    stages = [stage for history in HISTORIES for stage in history.program.stages]
    lives = [life for history in HISTORIES for life in history.lives]

    assert {step.form for stage in stages for step in stage.steps} == set(FORMS)
    assert {stage.style for stage in stages} == set(get_args(Style))
    assert {life.blow for life in lives} == set(get_args(Life.model_fields["blow"].annotation))
    assert {edit.change for life in lives for edit in life.edits} == set(get_args(Change))


@pytest.mark.parametrize("change", get_args(Change))
def test_an_edit_alters_the_output_of_every_form_that_it_is_made_to(change, tmp_path):
    """One that did not would let a stale result pass."""
    steps = tuple(Step(name=f"s{number}", form=form) for number, form in enumerate(FORMS))
    whole = Program(kind="rules" if change == "config" else "script", stages=(Stage(steps=steps),))
    program = tame(History(program=whole)).program
    edited = [name for name, step in program.steps.items() if change in changes_for(program, step)]
    site, project = Site(REFERENCE, tmp_path), Project(tmp_path / "edited", program)

    before = reference(site, project, tmp_path / "before").files
    for name in edited:
        project.edit(Edit(step=name, change=change))
    after = reference(site, project, tmp_path / "after").files

    assert edited and [name for name in edited if before[target(name)] == after[target(name)]] == []
