"""From rules to instances: forward from the declared lists, not backward from targets."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from gridflow.errors import ConfigError
from gridflow.workflow.plan.conditions import Exists
from gridflow.workflow.plan.decisions import Decision
from gridflow.workflow.plan.entries import InputEntries, Listed
from gridflow.workflow.plan.fanout import Axes, combinations, own_axis, split_glob
from gridflow.workflow.plan.marking import Marking
from gridflow.workflow.plan.model import Findings, Instance, Step
from gridflow.workflow.plan.site import Site
from gridflow.workflow.plan.steps import FILE_NAMES, RESOURCE_NAMES, StepBuilder
from gridflow.workflow.plan.unfilled import how_to_bind, mistaken
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import OF_WILDCARDS, Undefined
from gridflow.workflow.read.samples import PAIR_FIELDS, ROW, SAMPLE_FIELDS, Cohort
from gridflow.workflow.read.schema import ExpandInput
from gridflow.workflow.read.templates import Parser, PathTemplate, Pieces, Wildcards, placeholders
from gridflow.workflow.read.text import as_glob, file_name
from gridflow.workflow.read.workflow import RuleSource, Workflow

CHUNKS = ".oxo-flow/chunks"


@dataclass(frozen=True, slots=True)
class Knowledge:
    """What an expansion has to go by, beside the rule file."""

    findings: Findings
    is_source: Exists
    """Whether a file is there that no job of this rule file has made."""
    may_grow: bool
    """Whether a checkpoint rule may yet find samples or pairs."""


class Expansion:
    """One rule on its way to its instances. Its size is known before any of them is made."""

    def __init__(self, workflow: Workflow, site: Site, source: RuleSource, axes: Axes, knowledge: Knowledge) -> None:
        lists_read = workflow.config.lists_read
        self._decision = decision = Decision(workflow, source, site.options.directory, knowledge.is_source)
        self.applies = decision.applies
        if not self.applies:
            source = replace(source, location=source.location.muted())
        self.rule, self.location, self.index = source.rule, source.location, source.index
        self.instances: list[Instance] = []
        self.skipped: list[Instance] = []
        """Those for which the condition is false, though it may hold for others."""
        self.is_sound = not self.location.lacks("input", "output", "expand_inputs", "scatter", "transform")
        """False once a mistake has been reported of which the commands would only show echoes."""
        self._knows_wildcards = True
        self._unbound: set[str] = set()
        self._config = workflow.config
        self._parser = Parser(workflow.config, self.rule.params)
        inputs, outputs = self._parse(self.rule.input, "input"), self._parse(self.rule.output, "output")
        combine = self.rule.transform and self.rule.transform.combine
        builder = StepBuilder(workflow, site, source)
        combining = StepBuilder(workflow, site, source, combine) if combine else None
        self.texts = [*inputs, builder.pieces, combining.pieces if combining else []]
        """What its commands may name a file in."""
        in_outputs = [placeholder.name for pieces in outputs for placeholder in placeholders(pieces)]
        used = {*in_outputs, *decision.names, *(one.name for pieces in self.texts for one in placeholders(pieces))}
        files = knowledge.findings.splits.get(self.rule.name)
        self._splits_files = split_glob(workflow, source)
        self.open_glob = self._splits_files if files is None else None
        self._own = own_axis(workflow, source, files, knowledge.may_grow)
        own = self._own.names if self._own else frozenset()
        self.axes = axes.used_by(used - own, [name for name in in_outputs if name not in own])
        shared = frozenset().union(*(axis.names for axis in self.axes))
        self._known = shared | own
        self.fans_over_cohort = any(not axis.names.isdisjoint(("sample", "pair_id")) for axis in self.axes)
        if workflow.can_grow and not all(axis.rows for axis in self.axes):
            # Only the samples or pairs that are found can say which metadata there is.
            self._knows_wildcards = self.is_sound = False
        entries = self._templates(inputs, "input", self._known)
        self._outputs = self._templates(outputs, "output", self._known)
        self._logs = self._path_templates([self.rule.log] if self.rule.log else [], "log")
        lists = [found for table in self.rule.expand_inputs if (found := self._input_list(table, axes))]
        self._inputs = InputEntries(entries, lists, axes, source)
        self._manifests = self._manifest_templates()
        scripts = self._parse([builder.script_template] if builder.script_template else [], "script")
        self._scripts = [path for pieces in scripts if not (path := PathTemplate(pieces, self._known)).unbound]
        self._marking = Marking.of(self.rule, self._path_templates, self.location, site.options.directory)
        if self._knows_wildcards:
            self._check_condition(shared if self.rule.transform else self._known)
        self.key = builder.key
        self.step = self._finish(builder, self._known, axes)
        self._combine = self._finish(combining, shared, axes) if combining else None
        self._watched = (*self.step.scripts, *(self.index.reads if self.index else ()))
        self.step.splits = self._splits_files
        self.step.makes_chunks = bool(self.rule.transform and self.rule.transform.cleanup and combine)
        self.step.varying_inputs = [position for position, one in enumerate(self._inputs.templates) if one.names]
        (self._combine or self.step).is_temporary = self.rule.temporary
        self.lists_cohort = workflow.config.lists_read > lists_read
        """Whether more samples or pairs would change its instances, and not only add to them."""
        self.may_grow = knowledge.may_grow and (self.lists_cohort or self.fans_over_cohort)
        if self._knows_wildcards:
            self._check_command(builder, combining, axes.names)

    @property
    def size(self) -> int:
        each = len(self._own.rows) + bool(self._combine) if self._own else 1
        return each * math.prod(len(axis.rows) for axis in self.axes)

    @property
    def paths(self) -> int:
        return self.size * (self._inputs.count + len(self._outputs))

    def expand(self, chunk_owners: dict[str, str]) -> None:
        axes = [*self.axes, self._own] if self._own and not self.rule.transform else self.axes
        asks_each = self.applies and self.is_sound and bool(self._decision.names)
        for suffix, wildcards in combinations(axes):
            name = self.rule.name + suffix
            applies = not asks_each or self._decision.applies_to(wildcards)
            try:
                if self.rule.transform:
                    made = self._transform(name, wildcards, chunk_owners)
                else:
                    outputs = tuple([template.fill_output(wildcards) for template in self._outputs])
                    made = [self._instance(name, wildcards, outputs, applies)]
            except ConfigError as error:
                if applies:
                    self.location.error("input or output", error)
                made = [] if applies else [Instance(name, self.step, wildcards, ())]
            for instance in made if self._marking and applies else ():
                self._mark(instance)
            (self.instances if applies else self.skipped).extend(made)

    def gather(self, scattered: Expansion) -> None:
        """Take a scatter's outputs as inputs: all of them, or those of the same sample if both fan out over it."""
        keys = [key for axis in self.axes for key in axis.keys if any(key in other.keys for other in scattered.axes)]
        self.lists_cohort |= scattered.lists_cohort or scattered.fans_over_cohort
        outputs: dict[tuple[str, ...], list[str]] = {}
        for instance in scattered.instances:
            outputs.setdefault(tuple([instance.wildcards[key] for key in keys]), []).extend(instance.outputs)
        for instance in self.instances:
            if instance.step is self.step:
                instance.inputs += tuple(outputs.get(tuple([instance.wildcards[key] for key in keys]), ()))

    def gathered_paths(self, scattered: Expansion) -> int:
        shared = {other.keys[0] for other in scattered.axes}
        repeats = math.prod(len(axis.rows) for axis in self.axes if axis.keys[0] not in shared)
        return repeats * scattered.size * len(scattered._outputs)

    def add_listed_inputs(self) -> None:
        self._inputs.add_listed([instance for instance in self.instances if instance.step is self.step])

    def _finish(self, builder: StepBuilder, known: frozenset[str], axes: Axes) -> Step:
        own = self._own.names if self._own else frozenset()
        implied = axes.implied - own
        uses_columns = any(name in axes.columns - own for template in self._outputs for name in template.names)
        if not uses_columns:
            # A command can be older than these wildcards, and mean something else by their names.
            known -= implied.difference(self._decision.names, *(one.names for one in self._inputs.templates))
        step = builder.finish(known, implied)
        step.condition, step.uses_columns = self._decision.deferred, uses_columns
        return step

    def _instance(self, name: str, wildcards: Wildcards, outputs: tuple[str, ...], applies: bool = True) -> Instance:
        log = self._logs[0].fill_output(wildcards) if self._logs else None
        watched = self._watched or tuple([template.fill(wildcards) for template in self._scripts])
        manifest = self._manifests[0].fill_output(wildcards) if self._manifests else None
        instance = Instance(name, self.step, wildcards, outputs, log, (), watched, manifest)
        if applies:
            self._inputs.fill(instance)
        return instance

    def _mark(self, instance: Instance) -> None:
        assert self._marking
        try:
            self._marking.mark(instance, is_chunk=self._combine is not None and instance.step is self.step)
        except ConfigError as error:
            self.location.error("input or output", error)

    def _check_condition(self, known: Collection[str]) -> None:
        for name in (name for name in self._decision.names if name not in known):
            self._report_unbound("when", name, known)

    def _report_unbound(self, key: str, name: str, known: Collection[str]) -> None:
        self.is_sound = False
        self._unbound.add(name)
        if self._knows_wildcards:
            message = f"the wildcard {{{name}}} is unbound: {how_to_bind(name, known)}"
            self.location.error(key, Undefined(message, *OF_WILDCARDS))

    def _path_templates(self, paths: Iterable[str], key: str) -> list[PathTemplate]:
        return self._templates(self._parse(paths, key), key, self._known)

    def _transform(self, name: str, wildcards: Wildcards, chunk_owners: dict[str, str]) -> list[Instance]:
        assert self._own
        (by,) = self._own.keys
        whole = {**wildcards, by: "combine"}
        outputs = [template.fill_output(whole) for template in self._outputs]
        extension = (os.path.basename(outputs[0]).partition(".")[2] if outputs else "") or "out"
        is_first = not self.axes and chunk_owners.setdefault(f"{by}.{extension}", name) == name
        folder = f"{CHUNKS}/{by}" if is_first else f"{CHUNKS}/{file_name(name)}/{by}"
        names_chunks = bool(self._outputs) and by in self._outputs[0].names
        instances = []
        for suffix, row in self._own.rows:
            values = {**wildcards, **row}
            chunk = (
                self._outputs[0].fill_output(values) if names_chunks else f"{folder}/{file_name(row[by])}.{extension}"
            )
            instances.append(instance := self._instance(name + suffix, values, (chunk,)))
            if self.open_glob:
                instance.inputs, instance.outputs = self._as_globs(instance.inputs), self._as_globs(instance.outputs)
            elif self._splits_files:
                instance.watched += (str(row[by]),)
        if self._combine:
            if not (results := tuple(outputs[names_chunks:])):
                raise ConfigError(f"the combine step has no output of its own: add one without {{{by}}}")
            log = self._logs[0].fill_output(whole) if self._logs else None
            chunks = tuple([instance.outputs[0] for instance in instances])
            instances.append(Instance(f"{name}_combine", self._combine, wildcards, results, log, chunks))
        return instances

    def _as_globs(self, paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple([as_glob(path) if str(self.open_glob) in path else path for path in paths])

    def _manifest_templates(self) -> list[PathTemplate]:
        rule, key = self.rule, "checkpoint_manifest"
        if not rule.checkpoint:
            if rule.checkpoint_manifest:
                self.location.warn(key, "is ignored, unless the rule has checkpoint = true")
            return []
        if self.fans_over_cohort or rule.transform:
            advice = "such a rule finds samples or pairs, so it cannot fan out over them or have a transform"
            self.location.error("checkpoint", f"{advice}: move that part to another rule")
        if not rule.checkpoint_manifest:
            self.location.error(key, "is required with checkpoint = true: name the TOML file that the rule writes")
            return []
        return self._path_templates([rule.checkpoint_manifest], key)

    def _parse(self, paths: Iterable[str] | Mapping[str, str], key: str) -> list[Pieces]:
        parsed: list[Pieces] = []
        with self._parser.reporting(self.location, key) as undefined:
            for path in paths.values() if isinstance(paths, Mapping) else paths:
                try:
                    parsed += (
                        [self._parser.parse(path)] if isinstance(paths, Mapping) else self._parser.parse_paths(path)
                    )
                except ConfigError as error:
                    self.location.error(key, error)
                    self.is_sound = False
        self.is_sound &= not undefined
        return parsed

    def _templates(self, paths: list[Pieces], key: str, known: Collection[str]) -> list[PathTemplate]:
        templates = [PathTemplate(pieces, known) for pieces in paths]
        for name in (name for template in templates for name in template.unbound):
            self._report_unbound(key, name, known)
        return templates

    def _input_list(self, table: ExpandInput, axes: Axes) -> Listed | None:
        try:
            pieces = self._parser.parse(table.pattern)
            variables = {name: self._listed(value) for name, value in table.variables.items()}
        except ConfigError as error:
            self.location.error("expand_inputs", error)
            self.is_sound = False
            return None
        used = {placeholder.name for placeholder in placeholders(pieces)}
        # A column that the rule's own sample has one value for stays that sample's.
        free = axes.columns.difference(variables, self._known - axes.differing - axes.implied)
        columns = sorted(used & free) if "sample" in variables.keys() & used else []
        (template,) = self._templates([pieces], "expand_inputs", self._known.union(variables, columns))
        return Listed(template, {name: values for name, values in variables.items() if name in used}, columns)

    def _listed(self, value: str | list[str]) -> list[str]:
        if isinstance(value, list):
            return value
        if value.startswith("[") and value.endswith("]"):
            return [item.strip(" \"'") for item in value[1:-1].split(",") if item.strip()]
        return self._config.items(value) if value.startswith("config.") else [value]

    def _check_command(self, builder: StepBuilder, combining: StepBuilder | None, wildcards: Collection[str]) -> None:
        if self.rule.output and not builder.has_command:
            note = "; extends passes on only settings" if self.rule.extends else ""
            message = f"nothing makes the rule's outputs: give it a shell command or a script{note}"
            self.location.error("shell", Undefined(message, "shell", "script", "pre_exec", "transform"))
        if self.rule.transform and self.rule.shell:
            self.location.warn("shell", "is ignored, since the transform's map and combine run instead")
        names = {*wildcards, *self._known, *self.rule.params, *FILE_NAMES, *RESOURCE_NAMES}
        for one in filter(None, (builder, combining)):
            for key, pieces in one.written.items() if one.unfilled else ():
                for placeholder in mistaken(pieces, one.unfilled, names):
                    if placeholder.name not in self._unbound:
                        advice = self._how_to_fill(placeholder.name, wildcards)
                        message = f"the wildcard {placeholder.spelling} is unbound, and stays as it is: {advice}"
                        self.location.warn(key, Undefined(message, *OF_WILDCARDS))

    def _how_to_fill(self, name: str, wildcards: Collection[str]) -> str:
        for table, values in (("params", self.rule.params), ("config", self._config.values)):
            if name in values:
                return f"write {{{table}.{name}}}"
        if name == ROW and "sample" in self._known:
            return "a command has it only if the rule's inputs or outputs use it"
        if name in (*self._known, *FILE_NAMES, *RESOURCE_NAMES):
            return "it has no such value in this command, so remove it or its [index]"
        if name in wildcards and name not in (*SAMPLE_FIELDS, *PAIR_FIELDS):
            return "only a rule that fans out over its samples or pairs has it, so use {sample} or {pair_id} too"
        return how_to_bind(name, {*self._known, *FILE_NAMES, *RESOURCE_NAMES})


def expand(
    workflow: Workflow, site: Site, cohort: Cohort, knowledge: Knowledge
) -> tuple[list[Expansion], list[Expansion]]:
    """The rules that apply, and those whose `when` is false."""
    workflow.config.injected = _groups_to_be_found(workflow) | cohort.lists()
    if (listed := workflow.config.injected.get("samples_list")) is not None and not site.options.samples:
        workflow.config.injected["samples_list"] = list(dict.fromkeys([*listed, *workflow.config.declared_samples()]))
    axes = Axes(workflow, cohort)
    for key in workflow.constraints.keys() - _wildcard_names(workflow, axes):
        message = "is ignored, since there is no such wildcard"
        workflow.location.warn(f"wildcard_constraints.{key}", Undefined(message, *OF_WILDCARDS))
    active: list[Expansion] = []
    disabled: list[Expansion] = []
    for source in workflow.rules:
        expansion = Expansion(workflow, site, source, axes, knowledge)
        (active if expansion.applies else disabled).append(expansion)
    rules = {expansion.rule.name: expansion for expansion in (*active, *disabled)}
    gathers = [(rules[name], one) for one in active if (name := one.rule.scatter and one.rule.scatter.gather) in rules]
    _check_size(workflow, list(rules.values()), sum(rule.gathered_paths(scattered) for rule, scattered in gathers))
    chunk_owners: dict[str, str] = {}
    for source in workflow.rules:
        rules[source.rule.name].expand(chunk_owners)
    for rule, scattered in gathers:
        rule.gather(scattered)
    for rule in active:
        rule.add_listed_inputs()
    return active, disabled


def _wildcard_names(workflow: Workflow, axes: Axes) -> set[str]:
    rules = [source.rule for source in workflow.rules]
    scattered = (rule.scatter.variable for rule in rules if rule.scatter)
    return {*axes.names, *scattered, *(rule.transform.split.by for rule in rules if rule.transform)}


def _groups_to_be_found(workflow: Workflow) -> dict[str, list[str]]:
    """A manifest can bring a new group, so the list of one that is not there is empty, and no mistake."""
    if not workflow.can_grow:
        return {}
    text = repr([workflow.config.values, [source.rule for source in workflow.rules]])
    return {key: [] for key in re.findall(r"config\.(samples_[\w-]+)", text) if key not in workflow.config.values}


def _check_size(workflow: Workflow, rules: list[Expansion], gathered: int) -> None:
    sizes = (
        ("instances", limits.INSTANCES, sum(rule.size for rule in rules), lambda rule: rule.size),
        ("paths", limits.PATHS, gathered + sum(rule.paths for rule in rules), lambda rule: rule.paths),
    )
    for unit, limit, total, size in sizes:
        if total > limit:
            largest = max(rules, key=size).rule.name
            message = f"the plan has {total:,} {unit}, and the limit is {limit:,}: run it in parts, or narrow its lists"
            raise replace(workflow.location, rule=largest).fatal(None, message)
