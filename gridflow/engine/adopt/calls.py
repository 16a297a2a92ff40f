"""Which of a dead driver's calls a new call takes the place of. Nothing tells what a function writes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from gridflow.model import Task
from gridflow.store.journal import AttemptRecord

_MOST_NAMES = 16
_is_file_name = re.compile(r"/|\.(?!py$)[A-Za-z]\w*$").search


def describe_call(task: Task) -> list[str]:
    """The function, the digest of its source, and its `file_names`."""
    return [*task.function, *(file_names(task.inputs) if task.inputs else ())]


def file_names(arguments: Iterable[str]) -> list[str]:
    """Those that look like the names of files, which the function may write."""
    names = (name for name in arguments if _is_file_name(name) and not name.endswith(".py"))
    return list(itertools.islice(names, _MOST_NAMES))


class EarlierCalls:
    def __init__(self) -> None:
        self._by_source: dict[tuple[str | None, str], dict[str, list[str]]] = {}
        self._by_name: dict[tuple[str | None, str, str], dict[str, list[str]]] = {}
        """By the call's key, since all attempts at one call have its names."""

    def add(self, records: Iterable[AttemptRecord]) -> None:
        """Closed ones too, which show that a file is shared."""
        for record in records:
            if (script := record.submission.script) is not None and (described := record.inputs.get("function")):
                function, source, *names = described
                self._by_source.setdefault((script, function), {}).setdefault(source, []).append(record.ref)
                for name in names:
                    self._by_name.setdefault((script, function, name), {}).setdefault(record.key, []).append(record.ref)

    def replaced_by(self, task: Task, script: str, said: dict[str, set[str]]) -> Iterator[tuple[str, str]]:
        """Each ref, with the reason, for a task that adopts nothing. `said` spares the next task of a map the same."""
        function, source, *names = describe_call(task)
        seen = said.setdefault(function, set())
        sources = self._by_source.get((script, function), {})
        for other in sources.keys() - {source} - seen:
            seen.add(other)
            yield from ((ref, "the module of its function has changed") for ref in sources[other])
        for name in names:
            if len(calls := self._by_name.get((script, function, name), {})) == 1:
                yield from ((ref, f"{function} is being called anew with {name}") for ref in next(iter(calls.values())))
