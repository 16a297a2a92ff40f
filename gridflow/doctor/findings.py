"""What a check finds."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gridflow.errors import BackendError, ConfigError


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["ok", "note", "problem"]
    """Jobs run in spite of a note, but not of a problem."""
    topic: str
    text: str


ok = functools.partial(Finding, "ok")
note = functools.partial(Finding, "note")
problem = functools.partial(Finding, "problem")


def guarded(topic: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    """The findings, and as the last of them any error that ends the check."""
    try:
        yield from findings
    except (ConfigError, BackendError, OSError) as error:
        yield problem(topic, str(error))
    except Exception as error:  # A site that gridflow has never met is where its own bugs show.
        place = traceback.extract_tb(error.__traceback__)[-1]
        yield problem(topic, f"{error!r} in {place.name} ({place.filename}, line {place.lineno}); please report this")
