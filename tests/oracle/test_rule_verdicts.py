"""The oracle for rule files against a gridflow that is made to misbehave in known ways."""

import shutil

import pytest

from scripts.rig.testbed import CHECKOUT
from scripts.rule_oracle.commands import Gridflow, Reply
from scripts.rule_oracle.history import Force, HandChange, History, Round, RuleChange, SourceChange
from scripts.rule_oracle.player import Player
from scripts.rule_oracle.workflow import Read, Rule, Workflow

WORKFLOW = Workflow(rules=(Rule(key=0, reads=(Read(),)), Rule(key=1, reads=(Read(of=0),))))
NEW_INPUT = SourceChange(source="in/one.txt")


def behaves(call, arguments, folder):
    return call(arguments)


def trusts_old_files(call, arguments, folder):
    return Reply(0, {}, "") if (folder / "out").exists() else call(arguments)


def runs_everything(call, arguments, folder):
    return call([*arguments, "--rerun"] if arguments[0] in ("run", "dry-run") else arguments)


def starts_afresh(call, arguments, folder):
    if arguments[0] == "run":
        shutil.rmtree(folder / "out", ignore_errors=True)
    return call(arguments)


def announces_nothing(call, arguments, folder):
    return Reply(0, {"instances": []}, "") if arguments[0] == "dry-run" else call(arguments)


def overlooks(word):
    """It runs a rule file or a command line without that key or flag."""

    def manner(call, arguments, folder):
        text = (file := folder / "main.oxoflow").read_text()
        file.write_text("".join(line for line in text.splitlines(keepends=True) if not line.startswith(word)))
        reply = call(arguments[: arguments.index(word)] if word in arguments else arguments)
        file.write_text(text)
        return reply

    return manner


def faults_of(manner, history, tmp_path):
    class Misbehaving(Gridflow):
        def call(self, arguments, folder, *rest):
            return manner(lambda changed: Gridflow.call(self, changed, folder, *rest), arguments, folder)

    (tmp_path / "worker").mkdir()
    gridflow = Misbehaving(CHECKOUT, tmp_path / "worker")
    try:
        return [fault.kind for fault in Player(gridflow, tmp_path / "played", history).play()]
    finally:
        gridflow.close()


@pytest.mark.parametrize(
    ("manner", "change", "faults"),
    [
        (behaves, NEW_INPUT, []),
        (trusts_old_files, NEW_INPUT, ["wrong file"]),
        (runs_everything, NEW_INPUT, ["a second run did something"]),
        (runs_everything, RuleChange(alter="command", rule=1), ["needless run"]),
        (starts_afresh, HandChange(output="edit"), ["a person's file was lost"]),
        (starts_afresh, RuleChange(alter="drop", rule=1), ["deleted unasked"]),
        (announces_nothing, NEW_INPUT, ["dry-run was wrong"]),
    ],
)
def test_a_known_fault_gets_its_name(manner, change, faults, tmp_path):
    history = History(workflow=WORKFLOW, rounds=(Round(), Round(changes=(change,))))

    assert faults_of(manner, history, tmp_path) == faults


@pytest.mark.parametrize(
    ("word", "fields", "last", "fault"),
    [
        ("temporary", {"temporary": "all"}, Round(), "the clean run differs from the model"),
        ("protected_output", {"is_protected": True}, Round(changes=(NEW_INPUT,)), "a protected file was lost"),
        ("--force", {}, Round(force=Force()), "--force did nothing"),
    ],
)
def test_an_overlooked_key_or_flag_is_noticed(word, fields, last, fault, tmp_path):
    history = History(workflow=WORKFLOW.with_rule(WORKFLOW.rules[0].but(**fields)), rounds=(Round(), last))

    assert faults_of(overlooks(word), history, tmp_path) == [fault]
