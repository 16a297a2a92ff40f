"""The manual's examples, and how a reader follows them.

A fenced block says after its language what a reader does with it:

    sh, python          It is run. With `status=N` it must exit with N, and with `site=NAME` it runs only there.
    ANY file=PATH       It is saved under that name, for a later block or for gridflow to find.
    text                It is what the block before it printed. In a line, `...` stands for any text.
    ANY test=PATH       It needs more than that, and the test or script at PATH runs it.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]
# Both come from PATH, so that a page can be followed on a fresh install too.
RUNNERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": ["python", "-c"]}


class Block(NamedTuple):
    language: str
    marks: dict
    text: str


def marked_blocks(page):
    """Each fenced block in a page, such as `README.md` or `docs/python.md`."""
    found = re.findall(r"^```(\w*)([^\n]*)\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [Block(language, dict(mark.split("=") for mark in marks.split()), text) for language, marks, text in found]


def blocks(page):
    return [(block.language, block.text) for block in marked_blocks(page)]


def examples(page, language):
    return [text for its_language, text in blocks(page) if its_language == language]


def left_to(test, page):
    """The text of each block that the page leaves to that test or script."""
    name = str((ROOT / test).relative_to(ROOT))
    return [block.text for block in marked_blocks(page) if block.marks.get("test") == name]


def follow(page, site="local"):
    """Does what the page shows, in its order and in the current folder. Returns what each block printed."""
    printed, is_left_out = [], False
    for language, marks, text in marked_blocks(page):
        if language == "text" and not marks:
            if not is_left_out:
                assert_shown(text, printed[-1])
        elif is_left_out := "test" in marks or marks.get("site", site) != site:
            continue
        elif "file" in marks:
            (path := Path(marks["file"]).expanduser()).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        else:
            done = subprocess.run(
                [*RUNNERS[language], text], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            printed.append(output := done.stdout.decode())
            assert done.returncode == int(marks.get("status", 0)), f"{text}\n{output}"
            assert language == "python" or "status" in marks or "Traceback" not in output, output
    return printed


def assert_shown(shown, output):
    for line in shown.splitlines():
        pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))
        assert re.search(pattern, output), f"The manual shows {line!r}, but the output is:\n{output}"
