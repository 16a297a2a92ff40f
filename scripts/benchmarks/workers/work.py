"""How a worker gets its statements and options, and hands back its own figures."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STATEMENTS = "statements.txt"
FIGURES = "figures.json"
OUTPUTS = "out"


def statements() -> list[str]:
    with open(STATEMENTS) as lines:
        return lines.read().splitlines()


def options() -> Any:
    return json.loads(sys.argv[1])


def report(**figures: float) -> None:
    with open(FIGURES, "w") as file:
        json.dump(figures, file)


@contextmanager
def timed() -> Iterator[None]:
    began = time.time()
    yield
    returned = time.time()
    report(trip=returned - began, returned=returned)
