"""The pages on rule files and the command line: their examples run, and they leave out no key or flag."""

import json
import re
import subprocess
from pathlib import Path

import click
import pytest

from gridflow.cli import main
from gridflow.workflow.read import limits, schema
from tests.manual import blocks
from tests.workflow.support import ROOT, gridflow, invoke, problems, status, write

RULE_FILES, COMMAND_LINE = ((ROOT / f"docs/{name}.md").read_text() for name in ("rule-files", "command-line"))
WITH_THEIR_OWN_PAGE = ("exec", "provenance", "report", "doctor", "serve", "users")


def follow(examples):
    """A block that starts with a path is that file, and any other TOML adds to the rule file."""
    for language, text in examples:
        if language == "sh":
            subprocess.run(["bash", "-eo", "pipefail", "-c", text], check=True)
        elif named := re.match(r"# (\S+)\n", text):
            write(named[1], text)
        else:
            write("main.oxoflow", f"{Path('main.oxoflow').read_text()}\n{text}")


def all_commands(group=main, prefix=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield (*prefix, name), command
        if name == "cluster":
            yield from all_commands(command, (name,))


def test_the_examples_of_rule_files():
    follow(blocks("docs/rule-files.md"))
    assert not problems(level="warning")
    gridflow("run")
    expected = {"table": "5050 5050", "joined/S2": "3 7 13 17 23 27", "squares": "square 0 1 4 9", "note": "long"}
    assert {name: " ".join(Path(f"{name}.txt").read_text().split()) for name in expected} == expected


@pytest.mark.parametrize("page", ["sample-sheets", "outputs", "references"])
def test_the_examples_of_a_page(page):
    follow(blocks(f"docs/{page}.md"))
    assert not problems(level="warning")


def test_the_example_of_provenance():
    follow([blocks("docs/rule-files.md")[0], *blocks("docs/provenance.md")])
    found, page = json.loads(Path("provenance.json").read_text()), (ROOT / "docs/provenance.md").read_text()
    keys = {*found, *found["file"], *found["steps"][0], *found["steps"][0]["inputs"][0]}
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_the_example_profile(site):
    follow(block for block in blocks("docs/rule-files.md") if re.match("# (?!lib/|found/)", block[1]))
    gridflow("run", "--profile", "slurm")
    assert Path("sums/S2.txt").read_text() == "5050\n"
    assert {job["executor"] for job in json.loads(invoke("jobs", "--json").stdout)["jobs"]} == {site.executor}


def test_the_examples_of_the_command_line():
    follow([blocks("docs/rule-files.md")[0], *blocks("docs/command-line.md")])
    plan, ended = (json.loads(Path(name).read_text()) for name in ("plan.json", "status.json"))
    assert ended == status()
    assert ended["counts"] == {"completed": 4}
    keys = {*plan, *plan["instances"][0], *ended, *ended["instances"][0]}
    assert [key for key in keys if f"`{key}`" not in COMMAND_LINE] == []
    assert Path("graph.mmd").read_text().startswith("flowchart")
    assert Path("cluster_scripts/submit.sh").exists()
    assert not list(Path().glob("*/S?.txt"))


def test_every_key_and_limit_is_described():
    tables = [*schema.Table.__subclasses__(), schema.Document, schema.Profile]
    keys = {key for table in tables for key in (*table.model_fields, *table.unsupported, *table.ignored)}
    assert [key for key in keys if not re.search(rf"[`\[]{key}[`\] ]|\b{key} = ", RULE_FILES)] == []
    counts = (limits.INSTANCES, limits.PATHS, limits.PLACEHOLDERS, limits.INCLUDES, limits.NESTING, limits.CHECKPOINTS)
    sizes = (f"{size // 2**20} MiB" for size in (limits.FILE_BYTES, limits.TEXT_CHARACTERS))
    stated = RULE_FILES.partition("## Limits")[2]
    assert all(f" {limit}" in stated for limit in (*(f"{count:,} " for count in counts), *sizes))


def test_every_command_has_an_example_and_is_described():
    for words, command in all_commands():
        assert re.search(rf"Examples?:\n +gridflow {' '.join(words)}\b", invoke(*words, "--help").stdout)
        assert f"`{' '.join(words)}" in COMMAND_LINE
        if words[0] not in WITH_THEIR_OWN_PAGE:
            flags = (flag for param in command.params if isinstance(param, click.Option) for flag in param.opts)
            assert [flag for flag in flags if not re.search(rf"[` ]{flag}[` ]", COMMAND_LINE)] == []
