"""Ruffus decides by file times whether to call a task at all, and a half-written output is newer than its input."""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from gridflow import process
from gridflow.config import load_settings
from gridflow.model import State
from gridflow.store.folder import StateFolder
from gridflow.store.records import progress
from gridflow.store.unfinished import Mark, Marks

_LOOK_EVERY = 1.0


def distrust_unfinished_outputs() -> None:
    """Have ruffus call a task whose output an earlier run left unfinished: its statement then adopts or runs again."""
    ruffus: Any = sys.modules.get("ruffus.task")
    original: Any = getattr(ruffus, "needs_update_check_modify_time", None)
    if original is None or isinstance(original, _NeedsUpdate):
        return
    check = ruffus.needs_update_check_modify_time = _NeedsUpdate(original, ruffus.get_strings_in_flattened_sequence)
    for task in ruffus.node._all_nodes:
        if getattr(task, "needs_update_func", None) is original:
            task.needs_update_func = check


class _NeedsUpdate:
    def __init__(self, original: Callable[..., tuple[bool, str]], flatten: Callable[[Any], Iterable[str]]) -> None:
        functools.update_wrapper(self, original)
        self._original, self._flatten = original, flatten
        self._marks: dict[str, tuple[Marks, float]] = {}

    def __call__(self, *parameters: Any, **options: Any) -> tuple[bool, str]:
        is_needed, reason = self._original(*parameters, **options)
        if not is_needed and (marks := self._look()).by_path:
            outputs = map(os.path.realpath, self._flatten(parameters[1]))
            if mark := next(
                (one for one in marks.by_path.find(outputs, os.getcwd()) if _is_unfinished(marks, one)), None
            ):
                return True, f"An earlier run left {mark.path} unfinished"
        return is_needed, reason

    def _look(self) -> Marks:
        directory = os.getcwd()
        marks, looked = self._marks.get(directory) or (
            Marks(StateFolder(directory, load_settings()), process.FAMILY),
            0,
        )
        if not looked or time.monotonic() - looked > _LOOK_EVERY:
            marks.look()
            self._marks[directory] = marks, time.monotonic()
        return marks


def _is_unfinished(marks: Marks, mark: Mark) -> bool:
    if mark.stamp is not None or marks.is_sealed(mark):
        return mark.is_half_written
    record = marks.writer(mark)[1]
    if record is None or record.closed is not None:
        return False
    # Even a job that completed may have read an input that has changed since, which adoption finds out.
    return record.submission.script == process.main_file or progress(record)[0] is not State.COMPLETED
