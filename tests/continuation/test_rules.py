"""A rule's outputs stay from one attempt to the next, and never from one version of its work to another."""

from pathlib import Path

import pytest

from tests.continuation.helpers import legs, saver
from tests.programs import await_ids, go, on, records
from tests.testbed import until
from tests.workflow.conftest import start  # noqa: F401
from tests.workflow.support import gridflow, rule, workflow, write

RUN = ("run", "main.oxoflow")


def training(needed=2, continuations=2, checkpoint="model/state", output="model"):
    if not Path("data").exists():
        write("data", "1")
    resources = {"time_limit": "10m", "warn_before": "599s", "continuations": continuations}
    shell = f"mkdir -p model; cat {{input}} >> model/seen; {saver(needed, checkpoint)}"
    workflow(rule("train", shell, input=["data"], output=[output], resources=resources))


def seen():
    return Path("model/seen").read_text()


@on("local", "slurm")
@pytest.mark.parametrize("output", ["model", "model/*"])
def test_its_files_stay_and_a_new_run_starts_clean(site, output):
    training(needed=1, output=output)
    gridflow(*RUN)
    gridflow(*RUN)
    assert (legs(), seen()) == ([0, 1], "11")
    write("data", "2")
    gridflow(*RUN)
    assert (legs(), seen()) == ([0, 1, 0, 1], "22")


def test_when_no_continuation_is_left_the_files_are_set_aside():
    training(needed=9, continuations=1)
    done = gridflow(*RUN, status=1)
    assert "model is kept as" in done.stdout + done.stderr
    assert not Path("model").exists()
    assert [path.read_text() for path in Path().glob("model.*/state")] == ["xx"]

    training(needed=1)
    gridflow(*RUN)
    assert legs() == [0, 1, 0, 1]


def crash_in_the_second_attempt(start, monkeypatch):  # noqa: F811
    training()
    monkeypatch.setenv("HOLD_AT", "1")
    first = start(*RUN)
    until(Path("held").exists)
    await_ids(2)
    first.kill()


def edit_and_undo():
    write("data", "2")
    write("data", "1")


@pytest.mark.parametrize(
    ("change", "arguments", "expected"),
    [
        (lambda: None, (), ([0, 1, 2], "111")),
        (lambda: write("data", "2"), (), ([0, 1, 0, 1, 2], "222")),
        (edit_and_undo, (), ([0, 1, 0, 1, 2], "111")),
        (lambda: training(needed=1), (), ([0, 1, 0, 1], "11")),
        (lambda: None, ("--rerun",), ([0, 1, 0, 1, 2], "111")),
    ],
    ids=["nothing", "input", "undone", "command", "rerun"],
)
def test_after_a_crash_it_goes_on_only_if_nothing_has_changed(start, monkeypatch, change, arguments, expected):  # noqa: F811
    crash_in_the_second_attempt(start, monkeypatch)
    go()
    until(lambda: [record.state for record in records()] == ["timeout", "timeout"])
    change()
    gridflow(*RUN, *arguments)
    assert (legs(), seen()) == expected


@on("slurm")
def test_a_running_attempt_is_adopted(site, start, monkeypatch):  # noqa: F811
    crash_in_the_second_attempt(start, monkeypatch)
    second = start(*RUN)
    assert any("adopted" in line for line in second.stdout)
    go()
    assert (second.wait(), legs(), seen()) == (0, [0, 1, 2], "111")


def test_the_checks_refuse_a_warning_that_the_run_would(cli):
    workflow(rule("train", "true", output=["model"], resources={"time_limit": "1m", "warn_before": "2m"}))
    refusal = cli("validate", status=2)
    assert "leaves no time to work" in refusal.stdout and "train" in refusal.stdout
    assert "needs a fixed limit" in cli("exec", "--dry-run", "--warn-before", "5m", "true", status=2).stderr
