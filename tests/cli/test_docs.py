"""The examples of the pages on these commands, and on environments, run as they stand."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from gridflow.cli import main
from gridflow.config import load_settings
from gridflow.environments import KINDS
from tests.manual import ROOT, examples

DOCS = ROOT / "docs"


def example(page, language):
    (block,) = examples(f"docs/{page}.md", language)
    return block


def run_example(page):
    subprocess.run(["bash", "-eo", "pipefail", "-c", example(page, "sh")], check=True)


def test_exec():
    run_example("exec")
    assert gzip.decompress(Path("numbers.gz").read_bytes()).endswith(b"\n1000\n")
    assert Path("counts.txt").read_text() == "10 part10.txt\n20 part20.txt\n30 part30.txt\n"


def test_report():
    run_example("report")
    (group,) = json.loads(Path("report.json").read_text())["groups"]
    assert group["name"] == "sort"
    assert all(f"`{key}`" in (DOCS / "report.md").read_text() for key in group)
    assert "Timeline" in Path("report.html").read_text()


def test_doctor():
    run_example("doctor")
    assert json.loads(Path("doctor.json").read_text())["ok"]


def test_environments():
    subprocess.run([sys.executable, "-c", example("environments", "python")], check=True)
    Path("gridflow.yml").write_text(example("environments", "yaml"))
    assert load_settings().container_binds == ("/data/ref:/data/ref:ro", "/scratch")
    assert all(f"`{kind}`" in (DOCS / "environments.md").read_text() for kind in KINDS)


@pytest.mark.parametrize("command", ["exec", "report", "doctor"])
def test_the_help_has_an_example_and_the_page_has_every_flag(command):
    shown = CliRunner().invoke(main, [command, "--help"]).stdout
    assert re.search(rf"Examples?:\n +gridflow {command} ", shown)
    page = (DOCS / f"{command}.md").read_text()
    assert [flag for flag in set(re.findall(r"--[a-z-]+", shown)) - {"--help"} if flag not in page] == []
