"""From a failing history to a small one that fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from scripts.oracle.history import History, Part, tame


def shrink(history: History, still_fails: Callable[[History], bool], most_tries: int = 120) -> History:
    tried = {history}
    while len(tried) <= most_tries:
        simpler = (each for each in map(tame, simpler_forms(history)) if each not in tried and each.program.steps)
        if (candidate := next(simpler, None)) is None:
            break
        tried.add(candidate)
        if still_fails(candidate):
            history = candidate
    return history


def simpler_forms(value: Any) -> Iterator[Any]:
    """The value with one item left out, or one field at its default. The larger cuts come first."""
    if isinstance(value, tuple):
        for index in reversed(range(len(value))):
            yield value[:index] + value[index + 1 :]
        for index, item in enumerate(value):
            yield from ((*value[:index], each, *value[index + 1 :]) for each in simpler_forms(item))
    elif isinstance(value, Part):
        for name, field in type(value).model_fields.items():
            if not field.is_required() and getattr(value, name) != field.default:
                yield value.but(**{name: field.default})
        for name, inner in value:
            yield from (value.but(**{name: each}) for each in simpler_forms(inner))
