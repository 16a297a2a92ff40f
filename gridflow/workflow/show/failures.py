"""What a run says of failed instances: each of the first in full, and at the end all of them by cause."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator

from gridflow.job import describe_failure
from gridflow.model import TAIL_BYTES, Result, State, read_log
from gridflow.workflow.plan.isolation import scratch_folder
from gridflow.workflow.plan.model import Instance
from gridflow.workflow.run.leftovers import named

_IN_FULL = 20
_CAUSES_SHOWN = 20
_LINES_OF_A_LOG = 20
_BROKEN_PIPE = 141


class Failures:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._count = 0
        self._by_cause: dict[str, tuple[str, list[str]]] = {}
        """By what its failures have in common: their text, with `*` if they differ in it, and their instances."""

    def of_job(self, instance: Instance, result: Result, log: str | None) -> None:
        """`log` is the rule's, if the job has written it."""
        own = _tail(os.path.join(instance.step.request.directory, log)) if log else []
        lines = _tail(result.stderr_path) if result.stderr_path else []
        is_exit = result.state is State.FAILED and result.exit_status
        cause = f"exit status {result.exit_status}" if is_exit else result.cause or str(result.state)
        self._add(instance, cause, next(filter(str.strip, reversed([*own, *lines])), "") if is_exit else "")
        if self._count > _IN_FULL:
            return
        note = "" if instance.step.rule.required else " (its rule is not required)"
        self._say(f"{instance.name} failed{note}: {describe_failure(result)}")
        if log:
            self._say("\n    ".join([f"  end of {log}:", *own]))
        for hint in _hints(instance, result, [*own, *lines]):
            self._say(f"  {hint}")

    def without_job(self, instance: Instance, cause: str) -> None:
        self._add(instance, "", cause)
        self._say(f"{instance.name} failed: {cause}")

    def summarise(self) -> None:
        if self._count < 2:
            return
        groups = sorted(self._by_cause.values(), key=lambda group: -len(group[1]))
        self._say(f"{self._count:,} failures, by cause:")
        for example, names in groups[:_CAUSES_SHOWN]:
            self._say(f"  {len(names):,} x {example}\n    {named(names)}")
        if len(groups) > _CAUSES_SHOWN:
            self._say(f"  and {len(groups) - _CAUSES_SHOWN:,} more causes: `gridflow status` lists every instance")

    def _add(self, instance: Instance, cause: str, line: str) -> None:
        self._count += 1
        line = line.strip()[:200]
        general = cause if cause.startswith("exit status") else _general(cause, instance)
        text, key = (": ".join(filter(None, parts)) for parts in ((cause, line), (general, _general(line, instance))))
        shown, names = self._by_cause.get(key, (text, []))
        names.append(instance.name)
        self._by_cause[key] = text if shown == text else key, names


def _tail(path: str) -> list[str]:
    with contextlib.suppress(OSError):
        return read_log(path, TAIL_BYTES).splitlines()[-_LINES_OF_A_LOG:]
    return []


def _general(text: str, instance: Instance) -> str:
    """Without what differs between two instances that fail in one way: their files, their names and numbers."""
    own = {*instance.inputs[:100], *instance.outputs, instance.name, *instance.wildcards.values()}
    words = "|".join(map(re.escape, sorted(filter(None, own), key=len, reverse=True)))
    return re.sub(r"\d+", "*", re.sub(rf"(?<![^\W_])({words})(?![^\W_])", "*", text))


def _hints(instance: Instance, result: Result, lines: list[str]) -> Iterator[str]:
    step = instance.step
    if step.is_strict and result.exit_status == _BROKEN_PIPE:
        yield (
            "Status 141 means that a program wrote to a pipe after its reader, such as `head`, had ended. "
            "If that is meant, give the rule strict = false"
        )
    elif step.is_strict and any(line.endswith((": unbound variable", ": parameter not set")) for line in lines[-3:]):
        yield "If the variable may be unset, write ${NAME-}, or give the rule strict = false"
    if step.isolation and os.path.isdir(os.path.join(step.request.directory, folder := scratch_folder(instance.name))):
        yield f"Its working folder is kept: {folder}"
