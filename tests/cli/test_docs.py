"""The manual and `--help` leave out no command, flag or key of JSON. tests/test_manual.py runs the examples."""

import json
import re
from pathlib import Path

import click
import pytest

from gridflow.cli import main
from tests.manual import ROOT, follow
from tests.workflow.support import gridflow, invoke, rule, workflow

COMMAND_LINE = (ROOT / "docs/command-line.md").read_text()
WITH_THEIR_OWN_PAGE = ("provenance", "report", "serve", "users")


def all_commands(group=main, prefix=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield (*prefix, name), command
        if name == "cluster":
            yield from all_commands(command, (name,))


def keys_in(*objects):
    return {key for one in objects for key in one}


def lacking(keys, text):
    return sorted(key for key in keys if f"`{key}`" not in text)


@pytest.mark.parametrize(("words", "command"), list(all_commands()), ids=lambda one: getattr(one, "name", ""))
def test_a_command_has_an_example_and_each_flag_is_described(words, command):
    assert re.search(rf"Examples?:\n +gridflow {' '.join(words)}\b", invoke(*words, "--help").stdout)
    assert f"`{' '.join(words)}" in COMMAND_LINE
    options = [param for param in command.params if isinstance(param, click.Option)]
    for option in options if words[0] not in WITH_THEIR_OWN_PAGE else ():
        assert option.help and any(re.search(rf"[` ]{flag}[` ]", COMMAND_LINE) for flag in option.opts), option.opts


def test_the_keys_of_json_for_a_rule_file():
    workflow(rule("a", "seq 3 > a", output=["a"], typo=1), rule("b", "cp a b", input=["a"], output=["b"]))
    gridflow("run")
    for arguments, find_objects in (
        (["validate"], lambda found: found["problems"]),
        (["dry-run"], lambda found: found["instances"]),
        (["graph"], lambda found: []),
        (["provenance", "b"], lambda found: [found["file"], *found["steps"], *found["steps"][0]["inputs"]]),
    ):
        found = json.loads(invoke(*arguments, "--json").stdout)
        assert lacking(keys_in(found, *find_objects(found)), invoke(arguments[0], "--help").stdout) == []
    found = json.loads(invoke("status", "--json").stdout)
    assert lacking(keys_in(found, *found["instances"]), COMMAND_LINE) == []


def test_the_keys_of_the_doctor():
    found = json.loads(gridflow("doctor", "--json").stdout)
    assert lacking(keys_in(found, *found["findings"]), invoke("doctor", "--help").stdout) == []


def test_the_keys_of_the_report():
    follow("docs/report.md")
    found = json.loads(Path("report.json").read_text())
    (group,) = found["groups"]
    assert group["name"] == "sort"
    assert lacking(keys_in(found, group, group["memory"]), (ROOT / "docs/report.md").read_text()) == []
    assert "Timeline" in Path("report.html").read_text()
