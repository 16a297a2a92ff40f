"""What a rule fans out over: values, samples or pairs, and the values of its scatter or its split."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gridflow.errors import ConfigError
from gridflow.workflow.plan.steps import FILE_NAMES, RESOURCE_NAMES
from gridflow.workflow.read import limits
from gridflow.workflow.read.samples import PAIR_FIELDS, ROW, SAMPLE_FIELDS, Cohort, Row, is_allowed
from gridflow.workflow.read.schema import Scatter, Split
from gridflow.workflow.read.templates import Parser, Several
from gridflow.workflow.read.text import Glob, as_data, as_glob
from gridflow.workflow.read.workflow import RuleSource, Workflow

_MEMBER = ("group", "sample")


@dataclass(frozen=True, slots=True)
class Axis:
    keys: tuple[str, ...]
    """The wildcards that tell its rows apart."""
    names: frozenset[str]
    """All the wildcards that its rows bind."""
    rows: Sequence[tuple[str, Row]]
    """Each with what it adds to an instance's name."""


class Axes:
    def __init__(self, workflow: Workflow, cohort: Cohort) -> None:
        self._values: dict[str, Axis] = {}
        for table in workflow.values:
            if table.name in (*self._values, *SAMPLE_FIELDS, *PAIR_FIELDS, *FILE_NAMES, *RESOURCE_NAMES):
                workflow.location.error("values", f'the name "{table.name}" is taken: choose another')
            elif not table.values:
                workflow.location.error("values", f'"{table.name}" has no values: give it at least one')
            else:
                self._values[table.name] = _axis_of(table.name, table.values, f"_{table.name}", workflow)
        self.implied = cohort.implied
        self.differing: set[str] = set()
        """The columns in which the rows of some sample differ."""
        self._rows = cohort.samples or []
        self._samples = self._pairs = None
        if cohort.samples is not None:
            self._samples = _cohort_axis(self._merged(cohort.samples), _MEMBER, (*SAMPLE_FIELDS, *self.implied))
        if cohort.pairs is not None:
            self._pairs = _cohort_axis(cohort.pairs, ("pair_id",), PAIR_FIELDS)
        self.names = frozenset(self._values).union(*(axis.names for axis in (self._samples, self._pairs) if axis))
        self.columns = self._samples.names.difference(SAMPLE_FIELDS, self._values) if self._samples else frozenset()

    @functools.cached_property
    def by_sample(self) -> dict[str, Row]:
        return {row["sample"]: row for _, row in reversed(self._samples.rows)} if self._samples else {}

    def used_by(self, names: Collection[str], in_outputs: Sequence[str]) -> list[Axis]:
        axes = [axis for name, axis in self._values.items() if name in names]
        if self._pairs and any(name in names for name in PAIR_FIELDS):
            return [*axes, self._pairs]
        if not self._samples:
            return axes
        columns = [name for name in in_outputs if name in self.columns]
        if keys := [name for name in columns if name in self.differing or (name == ROW and ROW in self.implied)]:
            return [*axes, _cohort_axis(self._rows, (*_MEMBER, *dict.fromkeys(keys)), self._samples.names)]
        return [*axes, self._samples] if columns or any(name in names for name in SAMPLE_FIELDS) else axes

    def _merged(self, rows: list[Row]) -> list[Row]:
        """One row for each sample."""
        merged = []
        for _, together in itertools.groupby(rows, operator.itemgetter(*_MEMBER)):
            first, *others = its_rows = list(together)
            if others:
                several = Several()
                several.rows = its_rows
                differing = {key for row in others for key, _ in first.items() ^ row.items()}
                self.differing |= differing
                first = first | dict.fromkeys(differing, several)
            merged.append(first)
        return merged


def split_glob(workflow: Workflow, source: RuleSource) -> Glob | None:
    """The glob that gives the values of the rule's split, if one does."""
    split = source.rule.transform and source.rule.transform.split
    if not split or not split.glob or split.values or split.values_from or split.n:
        return None
    try:
        return as_glob(Parser(workflow.config, {}).constant(split.glob))
    except ConfigError as error:
        source.location.error("transform.split", error)
        return as_glob(split.by)


def own_axis(workflow: Workflow, source: RuleSource, files: Sequence[str] | None, may_grow: bool) -> Axis | None:
    """The values of the rule's scatter or split. `files` are those of its glob, if they are known."""
    rule = source.rule
    if rule.scatter and rule.transform:
        source.location.error("scatter", "a rule has either a scatter or a transform: keep one")
    table = rule.transform.split if rule.transform else rule.scatter
    if table is None:
        return None
    key, name = ("transform.split", table.by) if isinstance(table, Split) else ("scatter", table.variable)
    try:
        if name in (*FILE_NAMES, *RESOURCE_NAMES):
            raise ConfigError(f'the name "{name}" is taken: choose another')
        if glob := split_glob(workflow, source):
            values = [glob.pattern] if files is None else list(map(as_data, files))
            if not values:
                source.location.missing(key, f'no file matches "{glob}": check the glob, and the rule that makes them')
        elif not (values := _own_values(workflow, table)) and not (may_grow and table.values_from):
            raise ConfigError('there is nothing to fan out over: give values = [...], or values_from = "config.x"')
    except ConfigError as error:
        source.location.error(key, error)
        values = [name]
    return _axis_of(name, values, "", None if split_glob(workflow, source) else workflow)


def combinations(axes: Sequence[Axis]) -> Iterator[tuple[str, Row]]:
    if len(axes) == 1:
        yield from axes[0].rows
        return
    for parts in itertools.product(*(axis.rows for axis in axes)):
        suffix, row = "", {}
        for addition, values in parts:
            suffix += addition
            row.update(values)
        yield suffix, row


def _own_values(workflow: Workflow, table: Scatter | Split) -> list[str]:
    if table.values:
        return table.values
    if table.values_from:
        return workflow.config.items(table.values_from)
    if isinstance(table, Split) and table.n:
        if table.n > limits.INSTANCES:
            raise ConfigError(f"n = {table.n} is above the limit of {limits.INSTANCES:,} instances")
        return [str(index) for index in range(table.n)]
    return []


def _axis_of(name: str, values: Sequence[str], prefix: str, constrained_by: Workflow | None) -> Axis:
    rows = [(f"{prefix}_{value}", {name: value}) for value in dict.fromkeys(values)]
    if constrained_by and name in constrained_by.constraints:
        rows = [(suffix, row) for suffix, row in rows if is_allowed(row, constrained_by)]
    return Axis((name,), frozenset([name]), rows)


def _cohort_axis(rows: list[Row], keys: tuple[str, ...], fields: Iterable[str]) -> Axis:
    named = [("".join([f"_{row.get(key, '')}" for key in keys]), row) for row in rows]
    return Axis(keys, frozenset(fields).union(*rows), named)
