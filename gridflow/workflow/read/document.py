"""A rule file with its includes and its profile, merged into one workflow."""

from __future__ import annotations

import glob
import os
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

from gridflow.errors import ConfigError
from gridflow.workflow.read import idle_keys, inheritance, limits, references
from gridflow.workflow.read.checkouts import check_out
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Location, Problems, no_such_rule
from gridflow.workflow.read.schema import (
    Constraints,
    Defaults,
    Document,
    ExecutionGroup,
    Header,
    Include,
    Layer,
    Pair,
    Profile,
    Reference,
    ResourceBudget,
    ResourceGroup,
    Rule,
    RuleResources,
    SampleGroup,
    Values,
)
from gridflow.workflow.read.tables import check, check_all, read_toml
from gridflow.workflow.read.values import Config
from gridflow.workflow.read.workflow import Module, RuleSource, Workflow

N = TypeVar("N", Header, Rule)

_FIELDS = {"named_input": "input", "named_output": "output"}
_SOURCES_OF_SAMPLES = frozenset({"sample_pattern", "sample_groups_file", "pairs_pattern", "pairs_file"})


def load(options: Options, problems: Problems) -> Workflow:
    location = Location(problems, options.file)
    document = _read(location)
    header = _named(Header, document.workflow, location, "unnamed", "workflow.")
    if not header.model_fields_set.issuperset(_SOURCES_OF_SAMPLES.intersection(document.workflow)):
        problems.unread.add("sheet")
    idle_keys.check_header(header, location)
    workflow = Workflow(location, header, Config(location, options.directory))
    workflow.budget = check(ResourceBudget, document.resource_budget, location, "resource_budget.")
    layers: list[tuple[Layer, Location]] = [(document, location)]
    profile, profile_location = Profile(), location
    if options.profile is not None:
        with problems.going_on_without("profile"):
            profile_location = Location(problems, _find_profile(options, location))
            profile = check(Profile, read_toml(profile_location), profile_location) or Profile()
        idle_keys.check_other_header(profile.workflow, profile_location)
        layers.append((profile, profile_location))
        workflow.cluster = [(layer.cluster, at) for layer, at in layers if layer.cluster is not None]
        if header.profile_mode == "override":
            layers.reverse()
    elif document.cluster:
        location.warn("cluster", "is ignored without a profile: pass --profile NAME, where profiles/NAME.toml exists")
    defaults = Defaults()
    for layer, at in layers:
        _fill_config(workflow, layer, at)
        defaults = _filled(defaults, layer.defaults, at)
    if options.no_strict:
        defaults.strict = False
    workflow.rules = _gather(workflow, document, location, defaults, [os.path.realpath(options.file)])
    workflow.config.settle(options.overrides, options.withheld)
    _check_names(workflow)
    inheritance.extend(workflow.rules)
    references.add_rules(workflow, defaults, bool(document.reference_dir))
    inheritance.override_resources(workflow.rules, profile.resources, profile_location)
    _order_groups(workflow)
    if not (document.rules or document.include or workflow.rules or location.problems.of_level("error")):
        location.error("rules", "there is nothing to run: add a [[rules]] table with a name and a shell command")
    return workflow


def _read(location: Location) -> Document:
    raw = read_toml(location)
    document = check(Document, raw, location) or Document()
    location.problems.unread.update(raw.keys() - document.model_fields_set)
    return document


def _named(model: type[N], raw: dict[str, Any], location: Location, stand_in: str, prefix: str = "") -> N:
    """A table whose name is missing or bad gets a stand-in, so that the rest of it counts."""
    table = check(model, raw, location, prefix) or check(model, raw | {"name": stand_in}, location.muted())
    return table or model(name=stand_in)


def _fill_config(workflow: Workflow, layer: Layer, location: Location) -> None:
    if isinstance(layer, Document) and layer.reference_dir:
        workflow.config.fill({"reference_dir": layer.reference_dir}, location)
    workflow.config.fill(layer.config, location)


def _find_profile(options: Options, location: Location) -> str:
    folder = os.path.join(os.path.dirname(options.file), "profiles")
    for extension in ("toml", "oxoflow"):
        if os.path.isfile(path := os.path.join(folder, f"{options.profile}.{extension}")):
            return path
    names = sorted({os.path.splitext(name)[0] for name in glob.glob("*.*", root_dir=folder)})
    known = f"; the profiles there are {', '.join(names)}" if names else ""
    raise location.fatal(
        "--profile", f'there is no profile "{options.profile}": write {folder}/{options.profile}.toml{known}'
    )


def _filled(defaults: Defaults, raw: dict[str, Any], location: Location) -> Defaults:
    weaker = check(Defaults, raw, location, "defaults.") or Defaults()
    location.problems.unread.update(f"defaults.{key}" for key in raw.keys() - weaker.model_fields_set)
    return weaker.model_copy(update=defaults.model_dump(exclude_none=True))


def _gather(
    workflow: Workflow, document: Document, location: Location, defaults: Defaults, chain: list[str]
) -> list[RuleSource]:
    """Add a file's other tables to the workflow, and return its rules and those that it includes."""
    workflow.groups += check_all(SampleGroup, document.sample_groups, location, "sample_groups")
    workflow.pairs += check_all(Pair, document.pairs, location, "pairs")
    workflow.values += check_all(Values, document.values, location, "values")
    workflow.references += [
        (table, location, defaults) for table in check_all(Reference, document.references, location, "references")
    ]
    constraints = check(Constraints, {"wildcard_constraints": document.wildcard_constraints}, location) or Constraints()
    _add_new(workflow.constraints, constraints.wildcard_constraints, "wildcard_constraints", location)
    _add_new(workflow.env_groups, document.env_groups, "env_groups", location)
    _add_new(workflow.resource_groups, _resource_groups(document, location), "resource_groups", location)
    workflow.execution_groups += [
        (table, location) for table in check_all(ExecutionGroup, document.execution_group, location, "execution_group")
    ]
    sources = []
    for include in check_all(Include, document.include, location, "include"):
        with location.problems.going_on_without("include"):
            sources += _include(workflow, include, location, defaults, chain)
    return sources + [_rule(raw, f"number {index}", location, defaults) for index, raw in enumerate(document.rules, 1)]


def _rule(raw: dict[str, Any], stand_in: str, file: Location, defaults: Defaults) -> RuleSource:
    location = replace(file, rule=str(raw.get("name") or stand_in))
    unread = set()
    if isinstance(table := raw.get("resources"), dict):
        # On their own, so that a bad one does not take the others with it.
        resources = check(RuleResources, table, location, "resources.") or RuleResources()
        raw, unread = raw | {"resources": resources}, table.keys() - resources.model_fields_set
    rule = _named(Rule, raw, location, stand_in)
    unread |= {_FIELDS.get(key, key) for key in raw} - rule.model_fields_set
    return RuleSource(rule, replace(location, unread=frozenset(unread)), defaults, frozenset(raw))


def _add_new(known: dict[str, Any], table: dict[str, Any], title: str, location: Location) -> None:
    for name, value in table.items():
        if known.setdefault(name, value) != value:
            location.warn(f"{title}.{name}", "is ignored, since an earlier file has this name too: rename one")


def _resource_groups(document: Document, location: Location) -> dict[str, int]:
    sizes = {}
    for name, raw in document.resource_groups.items():
        if group := check(ResourceGroup, raw, location, f"resource_groups.{name}."):
            sizes[name] = group.max
            if group.wait != "queue":
                location.warn(f"resource_groups.{name}.wait", "is ignored: an instance always waits for its turn")
        else:
            location.problems.unread.add(f"resource_groups.{name}")
    return sizes


def _include(
    workflow: Workflow, include: Include, host: Location, defaults: Defaults, chain: list[str]
) -> list[RuleSource]:
    folder, origin = _folder_of(include, host)
    location = replace(host, file=os.path.normpath(os.path.join(folder, include.path)))
    chain = [*chain, os.path.realpath(location.file)]
    workflow.includes += 1
    if chain[-1] in chain[:-1]:
        loop = " -> ".join(map(os.path.basename, chain))
        raise host.fatal("include", f"the includes form a loop ({loop}): remove one of them")
    if len(chain) > limits.NESTING or workflow.includes > limits.INCLUDES:
        at = host if workflow.includes <= limits.INCLUDES else workflow.location
        raise at.fatal("include", f"the limit is {limits.INCLUDES} includes, nested {limits.NESTING} deep")
    if not os.path.isfile(location.file):
        start = "the top of its repository" if include.repo else "the file that includes it"
        raise host.fatal("include", f'"{include.path}" does not exist: give its path from {start}')
    document = _read(location)
    idle_keys.check_included(document, location)
    _warn_of_shared_values(workflow, include, document, host)
    workflow.config.fill(include.params, host)
    _fill_config(workflow, document, location)
    groups_before = len(workflow.execution_groups)
    sources = _gather(workflow, document, location, _filled(defaults, document.defaults, location), chain)
    if include.namespace:
        _put_in_namespace(sources, [group for group, _ in workflow.execution_groups[groups_before:]], include.namespace)
    for source in sources if origin else ():
        if not source.origin:
            source.origin, source.folders = origin, (os.path.dirname(source.location.file), folder)
    name = include.name or os.path.splitext(os.path.basename(include.path))[0]
    workflow.modules.append(Module(name, include, host, [source.rule for source in sources]))
    return sources


def _warn_of_shared_values(workflow: Workflow, include: Include, document: Document, host: Location) -> None:
    """All files share one [config], whatever their namespaces."""
    for key, value in (document.config | include.params).items():
        is_hosts = key in workflow.config.values and key not in workflow.included_values
        if not is_hosts and workflow.included_values.setdefault(key, (value, host.file))[0] != value:
            earlier = workflow.included_values[key][1]
            # An include's params are meant to win over the files that it includes in turn.
            if earlier == host.file:
                message = f'the {key} of "{include.path}" is ignored, since an earlier include sets it too'
                host.warn("include", f"{message}: set it in [config], or rename one")


def _folder_of(include: Include, host: Location) -> tuple[str, str | None]:
    """Where the include's path starts; and for a repository, its address and commit."""
    if not (include.repo or include.ref):
        return os.path.dirname(host.file), None
    if not (include.repo and include.ref):
        raise host.fatal("include", "repo and ref go together: name the repository, and a tag, branch or commit in it")
    if os.path.isabs(include.path) or os.path.normpath(include.path).startswith(".."):
        raise host.fatal("include", f'"{include.path}" leads out of the repository: give its path from the top')
    try:
        return check_out(include.repo, include.ref, os.path.dirname(host.file))
    except ConfigError as error:
        raise host.fatal("include", error) from None


def _put_in_namespace(sources: list[RuleSource], groups: list[ExecutionGroup], namespace: str) -> None:
    renamed = {source.rule.name: f"{namespace}::{source.rule.name}" for source in sources}
    for group in groups:
        group.rules = [renamed.get(name, name) for name in group.rules]
    for source in sources:
        rule = source.rule
        rule.name, rule.extends = renamed[rule.name], renamed.get(rule.extends, rule.extends)
        rule.depends_on = [renamed.get(name, name) for name in rule.depends_on]
        if rule.scatter and rule.scatter.gather:
            rule.scatter.gather = renamed.get(rule.scatter.gather, rule.scatter.gather)
        source.location = replace(source.location, rule=rule.name)


def _check_names(workflow: Workflow) -> None:
    unique: dict[str, RuleSource] = {}
    for number, source in enumerate(workflow.rules, 1):
        if (first := unique.setdefault(source.rule.name, source)) is not source:
            source.location.error("name", "two rules have this name: rename one, or give its include a namespace")
            if source.rule != first.rule:
                # It may have mistakes of its own, and make what other rules read.
                source.rule.name += f" (number {number})"
                unique[source.rule.name] = source
    workflow.rules = list(unique.values())
    for source in workflow.rules:
        gather = source.rule.scatter and source.rule.scatter.gather
        if gather and gather not in unique:
            source.location.error("scatter.gather", no_such_rule(gather, unique))
    bases = {source.rule.extends for source in workflow.rules}
    for source in workflow.rules:
        is_template = source.rule.name in bases and not source.rule.has_command
        # Its log is for the rules that extend it.
        rule = source.rule.model_copy(update={"log": None}) if is_template else source.rule
        idle_keys.check_rule(rule, source.written, source.location)


def _order_groups(workflow: Workflow) -> None:
    rules = {source.rule.name: source.rule for source in workflow.rules}
    for group, location in workflow.execution_groups:
        for name in (name for name in group.rules if name not in rules):
            location.error(f"execution_group.{group.name}", no_such_rule(name, rules))
        known = filter(rules.__contains__, group.rules)
        for earlier, later in pairwise(known) if group.mode == "sequential" else ():
            rules[later].depends_on = [*rules[later].depends_on, earlier]
