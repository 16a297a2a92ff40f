"""Config values that are declared `sensitive`, and how a text is rid of them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

MASK = "***"
SHORTEST_MASKED = 4
"""A shorter text occurs by chance, so masking it would spoil logs and give it away."""


@dataclass(frozen=True, slots=True)
class Secret:
    """A sensitive value, or one item of such a list."""

    key: str
    variable: str
    """Carries the value to the job."""
    value: str = field(repr=False)


def masked_parts(values: Iterable[str]) -> list[str]:
    """Logs are masked line by line. The longest comes first, as it may hold another."""
    lines = {line for value in values for line in value.split("\n") if len(line) >= SHORTEST_MASKED}
    return sorted(lines, key=len, reverse=True)


def masked(text: str, values: Iterable[str]) -> str:
    """Also where a message has shown a value with Python's escapes."""
    parts = masked_parts(form for value in values for form in (value, repr(value)[1:-1]))
    return re.sub("|".join(map(re.escape, parts)), MASK, text) if parts else text
