"""What the first release's python.md and executors.md name still works, as do its commands' flags."""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import SITES
from tests.manual import examples
from tests.programs import on
from tests.store.earlier_release import first_release, source

PROGRAMS = Path(__file__).with_name("user_programs.py")
PAGES = ("docs/python.md", "docs/executors.md")

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def use(tmp_path, monkeypatch):
    """Runs a program on the first release, which shows that it asks for nothing new, and then on today's code."""

    def run(*arguments):
        for folder, release in (("first", first_release), ("today", contextlib.nullcontext)):
            (tmp_path / folder).mkdir()
            monkeypatch.chdir(tmp_path / folder)
            with release():
                python(PROGRAMS, *arguments)

    return run


def test_the_programs_use_every_name_and_all_are_run():
    text = "".join(re.sub(r"(?s)```.*?```", "", (source() / page).read_text()) for page in PAGES)
    names = {name for span in re.findall(r"`(.+?)`", text) for name in re.findall(r"\b[A-Za-z_]\w+", span)}
    code = PROGRAMS.read_text()
    # No names, and settings that a call spells with cluster_ in front.
    others = {"bash", "eu", "schedulers", "cluster_", "cluster_kubernetes_"}
    code += code.replace("cluster_", " ")
    assert len(names) > 100 and names - set(re.findall(r"\w+", code)) == others
    programs = set(re.findall(r"^def (\w+)", code, re.MULTILINE)) - {"said", "raised", "wait_for"}
    assert programs <= set(re.findall(r'"(\w+)"', Path(__file__).read_text()))


@on("local", "slurm")
@pytest.mark.parametrize(
    "name", ["statements", "files_and_environments", "options_as_locals", "options_as_settings", "jobs", "errors"]
)
def test_calls(site, use, name):
    use(name)


@on("local", "slurm")
def test_results(site, use):
    use("results", site.executor)


@pytest.mark.parametrize(
    ("site", "name"),
    [
        ("local", "other_functions"),
        ("local", "this_machine"),
        ("local", "own_executor"),
        ("local", "absent_scheduler"),
        ("slurm", "requests_to_slurm"),
        ("slurm", "priorities"),
        ("sge-drmaa", "drmaa_session"),
        ("kubernetes", "kubernetes_executor"),
    ],
    indirect=["site"],
)
def test_what_needs_one_site(site, use, name):
    use(name)


@on(*(name for name in SITES if name not in ("plugin", "slurm-drmaa", "slurm24", "htcondor")))
def test_executors(site, use):
    use("built_in_executor", site.executor)


@on("local", "slurm")
def test_the_examples_of_python_md(site):
    code = examples(source() / PAGES[0], "python")
    assert len(code) == 3
    python("-c", "\n".join(code))
    assert subprocess.check_output(["zcat", "packed/numbers.gz"]) == Path("my numbers.txt").read_bytes()


@pytest.mark.parametrize(("site", "number"), [("slurm", 0), ("local", 1), ("local", 2)], indirect=["site"])
def test_the_examples_of_executors_md(site, number):
    code = examples(source() / PAGES[1], "python")[number]
    assert python("-c", code) == code.rpartition("  # ")[2]


EXPORTS = """
import gridflow, json
print(json.dumps([f"{m.__name__}.{n}" for m in (gridflow, gridflow.executors) for n in m.__all__ if getattr(m, n)]))
"""
FLAGS = """
import click, json
from gridflow.cli import main

def walk(command, path):
    context = click.Context(command)
    yield path
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{path} {flag}" for flag in option.opts + option.secondary_opts)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), f"{path} {name}")

print(json.dumps(list(walk(main, "gridflow"))))
"""


@pytest.mark.parametrize(
    ("code", "sample"),
    [(EXPORTS, "gridflow.executors.LSFExecutor"), (FLAGS, "gridflow cluster submit --dry-run")],
    ids=["exports", "flags"],
)
def test_nothing_is_gone(code, sample):
    with first_release():
        released = set(json.loads(python("-c", code)))
    assert sample in released and not released - set(json.loads(python("-c", code)))
