"""The manual's examples, as text."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page, language):
    """The fenced blocks of one language in a page, such as `README.md` or `docs/python.md`."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
