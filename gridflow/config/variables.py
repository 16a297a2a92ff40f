"""The caller's environment, as a value."""

from __future__ import annotations

import functools
import os
from typing import Any, TypeVar

from gridflow.model import Variables

T = TypeVar("T")

_last: tuple[Any, Variables] = (None, ())


@functools.lru_cache(maxsize=1024)
def _first_equal(value: Any) -> Any:
    return value


def interned(value: T) -> T:
    """The same object for equal values, so that a queue holds one copy and can compare by identity."""
    return _first_equal(value)  # type: ignore[no-any-return]


def current_variables() -> Variables:
    global _last
    # Comparing the undecoded entries takes a fiftieth of the time of reading os.environ.
    raw = getattr(os.environ, "_data", os.environ)
    seen, variables = _last
    if raw != seen:
        seen = dict(raw)
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in seen.items()}
        parent, tmp = os.path.split(decoded.get("TMPDIR", ""))
        # The private folder of a caller that is itself a statement goes when that ends, and its jobs may live on.
        if "GRIDFLOW_ATTEMPT" in decoded and tmp.startswith("gridflow."):
            decoded["TMPDIR"] = parent
        variables = interned(tuple(sorted(decoded.items())))
        _last = (seen, variables)
    return variables
