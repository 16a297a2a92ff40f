"""The generated histories hold what they claim to."""

from typing import get_args

import pytest

from scripts.oracle.forms import FORMS
from scripts.oracle.generate import make_history
from scripts.oracle.history import Change, Edit, History, Life, Program, Stage, Step, Style, changes_for, tame
from scripts.oracle.processes import Site
from scripts.oracle.project import Project, target
from scripts.oracle.trial import REFERENCE, reference

HISTORIES = [make_history(1, number) for number in range(700)]
OF_CALLS = ["argument", "source"]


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


def features(history):
    program = history.program
    found = {
        "job_after": any(step.follows and name not in program.functions for name, step in program.steps.items()),
        "functions": program.functions,
        "continuations": program.continuations,
        "tasks": any(step.tasks > 1 for step in program.steps.values()),
        "detached": history.detached,
        "packs": program.pack == "auto" or program.pack_threads or not program.lingers,
    }
    return {name for name, is_there in found.items() if is_there}


@pytest.mark.parametrize("kind", ["job_after", "functions", "continuations", "tasks", "detached"])
def test_a_short_run_has_each_kind_and_a_chosen_kind_is_in_every_history(kind):
    assert any(kind in features(history) for history in HISTORIES[:10])
    assert all(kind in features(make_history(1, number, [kind])) for number in range(100))


def test_packs_come_in_each_shape_and_lose_their_workers():
    histories = [make_history(1, number, ["packs"]) for number in range(100)]
    programs, lives = [one.program for one in histories], [life for one in histories for life in one.lives]
    shapes = {(one.pack == "auto", bool(one.pack_threads), one.lingers) for one in programs}

    assert all(one.pack for one in (*programs, HISTORIES[9].program)) and len(shapes) == 8
    assert {stage.style for one in programs for stage in one.stages} >= {"chain", "list", "burst", "calls", "map"}
    assert any(one.pack_threads and len({step.threads for step in one.steps.values()}) > 1 for one in programs)
    assert {life.jobs for life in lives} == set(get_args(Life.model_fields["jobs"].annotation))
    assert any(life.kills_worker for life in lives) and any(one.last.kills_worker for one in histories)


def test_scripts_pipelines_and_rule_files_ask_nothing_that_the_first_releases_lack():
    assert not any(features(make_history(1, number, ["script", "ruffus", "rules"])) for number in range(100))


@pytest.mark.parametrize("place", ["module", "main"])
@pytest.mark.parametrize("change", OF_CALLS)
def test_an_edit_alters_the_value_of_a_function_and_of_those_that_take_its_job(change, place, tmp_path):
    ways = get_args(Step.model_fields["passing"].annotation)
    takers = (Step(name=f"s{number}", follows=("s0",), passing=way) for number, way in enumerate(ways, 1))
    stage = Stage(style="calls", steps=(Step(name="s0"), *takers))
    program = tame(History(program=Program(stages=(stage,), functions_in=place))).program
    site, project = Site(REFERENCE, tmp_path), Project(tmp_path / "edited", program)

    before = reference(site, project, tmp_path / "before").printed.splitlines()
    project.edit(Edit(step="s0", change=change))
    after = reference(site, project, tmp_path / "after").printed.splitlines()

    assert len(before) == len(after) == len(program.steps) and not set(before) & set(after)


@pytest.mark.parametrize("change", [change for change in get_args(Change) if change not in OF_CALLS])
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
