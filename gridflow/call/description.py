"""How a call is shown in results, errors and `gridflow jobs`. None of the user's code runs for it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any

from gridflow.job import Job

_MOST_ITEMS, _LONGEST_ITEM, _LONGEST = 6, 40, 200
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", dict: "{}"}


def name_of(function: Any) -> tuple[str, str]:
    """Its module, and its own name."""
    while isinstance(function, functools.partial):
        function = function.func
    named = function if isinstance(getattr(function, "__name__", None), str) else type(function)
    return str(getattr(named, "__module__", None) or "builtins"), "_".join(named.__name__.strip("<>").split())


def describe(name: str, arguments: Sequence[object], keywords: Mapping[str, object]) -> str:
    items = [*map(_shown, arguments[:_MOST_ITEMS]), *["..."] * (len(arguments) > _MOST_ITEMS)]
    items += (f"{key}={_shown(value)}" for key, value in keywords.items())
    return f"{name}({_cut(', '.join(items), _LONGEST)})"


def _shown(thing: Any, depth: int = 0) -> str:
    kind = type(thing)
    if thing is None or kind in (bool, float, complex, range) or (kind is int and thing.bit_length() < 128):
        return repr(thing)
    if kind is str or isinstance(thing, PurePath):
        return repr(_cut(str(thing), _LONGEST_ITEM))
    if kind in _BRACKETS and depth < 2:
        items = [
            f"{_shown(one, 2)}: {_shown(thing[one], depth + 1)}" if kind is dict else _shown(one, depth + 1)
            for one in islice(thing, _MOST_ITEMS)
        ]
        return ", ".join([*items, *["..."] * (len(thing) > _MOST_ITEMS)]).join(_BRACKETS[kind])
    if kind.__module__ == "numpy" and getattr(thing, "shape", None) == ():
        return _cut(str(thing), _LONGEST_ITEM)
    return f"<job {thing._label}>" if isinstance(thing, Job) else f"<{kind.__name__}>"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
