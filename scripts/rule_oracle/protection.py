"""Which files `protected_output` keeps from every run and from `clean`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from scripts.oracle.judge import Fault
from scripts.rule_oracle import paths
from scripts.rule_oracle.commands import Reply
from scripts.rule_oracle.model import Files, Instance, Model

STOP = "would write over the protected"


class Protection:
    def __init__(self) -> None:
        self._recorded: set[str] = set()
        """The files that a successful run has seen protected. They stay so when their instance goes."""
        self._names: dict[str, set[object]] = {}
        """The instances under which each path may have been protected."""

    def guarded(self, model: Model, present: Files, finished: Collection[str]) -> Files:
        """What the next command must leave alone. `finished` has the tags whose latest job has completed."""
        for each in model.instances:
            for path in paths.protected(each.rule):
                self._names.setdefault(each.fill(path), set()).add(_name(each))
        released = {file for each in model.instances for file in present if each.owns(file) and not each.protects(file)}
        self._recorded = (self._recorded & present.keys()) - released
        done = [each for each in model.instances if each.tag in finished]
        return {
            file: text
            for file, text in present.items()
            if file in self._recorded or any(each.protects(file) for each in done)
        }

    def saw_result(self, wanted: Collection[Instance]) -> None:
        self._recorded |= {file for each in wanted for file in each.files if each.protects(file)}

    def release(self, files: Collection[str]) -> None:
        self._recorded.difference_update(files)

    def in_the_way(self, stop: Reply, model: Model, present: Files) -> list[str]:
        """The files that a stop names and has a right to name, with the other members of their outputs."""
        lines = (line.partition(STOP)[2].partition(", because")[0] for line in stop.message.splitlines())
        named = [word for line in lines for word in re.findall(r"out/[\w./-]*\w", line)]
        outputs = [
            path
            for each in model.instances
            if any(paths.covers(path := each.outputs[0], file) for file in named)
            # An earlier name of the instance keeps its protection.
            and (each.rule.is_protected or self._names.get(path, set()) - {_name(each)})
        ]
        return [file for file in present if any(paths.covers(path, file) for path in outputs)]


def check_untouched(guarded: Files, after: Files, model: Model, started: Collection[str] = ()) -> Iterator[Fault]:
    for file, text in guarded.items():
        if after.get(file) != text:
            yield Fault("a protected file was lost", f"{file} is changed or gone")
        elif any(each.tag in started and each.owns(file) for each in model.instances):
            yield Fault("a protected file was lost", f"{file} was made again")


def _name(instance: Instance) -> object:
    return instance.rule.full_name, instance.wildcards.get("group")
