"""The function that called `run` or `submit`."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

# Before Python 3.12, each of these runs in a frame of its own.
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")


def describe_caller(frame: FrameType | None) -> tuple[str, dict[str, Any]]:
    """Its name, as `module.function`, and its local variables."""
    # A greenlet that starts in `run` itself has no caller.
    if frame is None:
        return "gridflow", {}
    variables = dict(frame.f_locals)
    while frame.f_code.co_name in _COMPREHENSIONS and frame.f_back:
        frame = frame.f_back
        variables = {**frame.f_locals, **variables}
    # Every task keeps the name.
    return sys.intern(f"{frame.f_globals.get('__name__', '')}.{frame.f_code.co_name}"), variables
