"""The manual's links lead somewhere, and the examples of the pages on the engine run."""

import re
import subprocess
import sys

import pytest

from tests.manual import ROOT, examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    assert page.name in PAGES[0].read_text() or page == PAGES[0]


@pytest.mark.parametrize("site", ["local", "slurm"], indirect=True)
@pytest.mark.parametrize("page", ["python", "packing", "detached"])
def test_python_examples(site, page):
    code = "\n".join(examples(f"docs/{page}.md", "python"))

    assert "assert" in code and subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_commands_on_detached_jobs():
    done = subprocess.run(["bash", "-e", "-c", *examples("docs/detached.md", "sh")], capture_output=True, text=True)

    assert done.returncode == 0 and done.stdout.endswith("\n1000\n")


def test_the_commands_on_jobs():
    done = subprocess.run(["bash", "-e", "-c", *examples("docs/state.md", "sh")], capture_output=True, text=True)

    assert done.returncode == 0 and done.stdout.endswith("hello\nNothing to cancel.\n")
