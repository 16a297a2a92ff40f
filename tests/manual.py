"""The manual's examples, as text."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page):
    """The language and the text of each fenced block in a page, such as `README.md` or `docs/python.md`."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def examples(page, language):
    return [text for its_language, text in blocks(page) if its_language == language]
