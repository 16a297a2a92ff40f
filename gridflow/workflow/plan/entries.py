"""An instance's inputs, from the entries of its rule's `input` and `expand_inputs`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gridflow.errors import ConfigError
from gridflow.workflow.plan.fanout import Axes
from gridflow.workflow.plan.model import Instance
from gridflow.workflow.read.templates import PathTemplate, Wildcards, rows_of
from gridflow.workflow.read.workflow import RuleSource


class Listed(NamedTuple):
    """One table of `expand_inputs`."""

    template: PathTemplate
    variables: Mapping[str, Sequence[str]]
    columns: Sequence[str]
    """The wildcards that come from the sheet's rows of each listed sample."""


class InputEntries:
    def __init__(self, templates: list[PathTemplate], lists: list[Listed], axes: Axes, source: RuleSource) -> None:
        self.templates, self._lists, self._axes, self._source = templates, lists, axes, source
        self._is_plain = not any(
            one.may_be_empty or one.last_name or not axes.differing.isdisjoint(one.names) for one in templates
        )

    @property
    def count(self) -> int:
        return len(self.templates) + sum(math.prod(map(len, one.variables.values())) for one in self._lists)

    def fill(self, instance: Instance) -> None:
        if self._is_plain:
            instance.inputs = tuple([template.fill(instance.wildcards) for template in self.templates])
            return
        entries = [self._gathered(template, instance.wildcards) for template in self.templates]
        instance.inputs = tuple(itertools.chain.from_iterable(entries))
        if any(len(paths) != 1 for paths in entries):
            instance.counts = tuple(map(len, entries))
        if not (instance.inputs or self._source.rule.optional) and any(one.names for one in self.templates):
            advice = "fill its cells, or skip it with when or optional = true"
            self._warn(f'every input of "{instance.name}" is empty, so it runs without any: {advice}')

    def add_listed(self, instances: Sequence[Instance]) -> None:
        for listed, instance in itertools.product(self._lists, instances):
            rows = itertools.product(*listed.variables.values())
            try:
                paths = (self._listed(listed, dict(zip(listed.variables, row, strict=True)), instance) for row in rows)
                instance.inputs += tuple(itertools.chain.from_iterable(paths))
            except ConfigError as error:
                self._source.location.error("expand_inputs", error)

    def _listed(self, listed: Listed, values: Wildcards, instance: Instance) -> list[str]:
        wildcards = {**instance.wildcards, **values}
        if listed.columns:
            own = self._axes.by_sample.get(values["sample"], {})
            wildcards = {key: value for key, value in wildcards.items() if key not in listed.columns}
            wildcards |= {key: own[key] for key in listed.columns if key in own}
        return listed.template.gather(wildcards)

    def _gathered(self, template: PathTemplate, wildcards: Wildcards) -> list[str]:
        paths, rows = template.gather(wildcards), rows_of(wildcards, template.names)
        owner = wildcards.get("pair_id") or wildcards.get("sample")
        if paths and len(rows) > 1 and not all(map(template.fill, rows)):
            self._warn(
                f'only some rows of "{owner}" have {{{template.names[0]}}}, so its files may not pair up with others: '
                "put {row} into the outputs to run once for each row"
            )
        if (name := template.last_name) and not all(row[name] for row in rows):
            self._warn(
                f'"{owner}" has an empty {{{name}}}, so this input is a whole folder: '
                "to leave it out, write the whole path into the sheet"
            )
        return paths

    def _warn(self, message: str) -> None:
        self._source.location.warn("input", message)
