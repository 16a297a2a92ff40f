"""The stored calls of Python functions, and their values."""

from __future__ import annotations

from collections.abc import Sequence

from gridflow.model import Result
from gridflow.store.folder import StateFolder


def pass_values(folder: StateFolder, call: str, results: Sequence[Result]) -> None:
    """Before each submission of a call that came after other jobs: give it their values, in their order."""


def keep(folder: StateFolder, call: str) -> None:
    """The call is being detached: its files and its value must outlive this process, and its collection."""


def remove_call(folder: StateFolder, call: str) -> None:
    """A detached call has ended. Its value stays."""


def remove_value(folder: StateFolder, result: Result) -> None:
    """A detached call's result is being pruned."""
