"""A rule file with its includes and its profile, merged into one workflow."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass, field, replace
from typing import Any

from gridflow.errors import did_you_mean
from gridflow.workflow.read import idle_keys, limits
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Location, Problems
from gridflow.workflow.read.schema import Defaults, Document, Header, Include, Pair, Profile, Rule, SampleGroup, Values
from gridflow.workflow.read.tables import check, check_all, read_toml
from gridflow.workflow.read.values import Config


@dataclass(slots=True)
class RuleSource:
    """A rule, with where it was written and the defaults that apply there."""

    rule: Rule
    location: Location
    defaults: Defaults
    is_whole: bool = True
    """False if a bad key had to be left out, so that further complaints would only be its echoes."""


@dataclass(slots=True)
class Workflow:
    location: Location
    header: Header
    config: Config
    cluster: list[tuple[dict[str, Any], Location]] = field(default_factory=list)
    """The [cluster] blocks that apply, the strongest last."""
    env_groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    groups: list[SampleGroup] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    values: list[Values] = field(default_factory=list)
    rules: list[RuleSource] = field(default_factory=list)
    includes: int = 0
    sheets: set[str] = field(default_factory=set)

    @property
    def can_grow(self) -> bool:
        return any(source.rule.checkpoint for source in self.rules)


def load(options: Options, problems: Problems) -> Workflow:
    location = Location(problems, options.file)
    document = _read(location)
    header = check(Header, document.workflow, location, "workflow.") or Header(name="unnamed")
    idle_keys.check_header(header, location)
    workflow = Workflow(location, header, Config(location, options.directory))
    layers: list[tuple[Profile, Location]] = [(document, location)]
    if options.profile is not None:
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
        workflow.config.fill(layer.config, at)
        defaults = _filled(defaults, layer.defaults, at)
    workflow.rules = _gather(workflow, document, location, defaults, [os.path.realpath(options.file)])
    workflow.config.settle(options.overrides, options.withheld)
    _check_names(workflow)
    if not (document.rules or document.include or location.problems.of_level("error")):
        location.error("rules", "there is nothing to run: add a [[rules]] table with a name and a shell command")
    return workflow


def _read(location: Location) -> Document:
    return check(Document, read_toml(location), location) or Document()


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
    return weaker.model_copy(update=defaults.model_dump(exclude_none=True))


def _gather(
    workflow: Workflow, document: Document, location: Location, defaults: Defaults, chain: list[str]
) -> list[RuleSource]:
    """Add a file's samples and values to the workflow, and return its rules and those that it includes."""
    workflow.groups += check_all(SampleGroup, document.sample_groups, location, "sample_groups")
    workflow.pairs += check_all(Pair, document.pairs, location, "pairs")
    workflow.values += check_all(Values, document.values, location, "values")
    for name, spec in document.env_groups.items():
        if workflow.env_groups.get(name, spec) != spec:
            location.warn(
                f"env_groups.{name}", "is ignored, since an earlier file has a group of this name: rename one"
            )
    workflow.env_groups = document.env_groups | workflow.env_groups
    sources = []
    for include in check_all(Include, document.include, location, "include"):
        sources += _include(workflow, include, location, defaults, chain)
    for index, raw in enumerate(document.rules):
        at = Location(location.problems, location.file, str(raw.get("name") or f"number {index + 1}"))
        if rule := check(Rule, raw, at):
            idle_keys.check_rule(rule, at)
            sources.append(RuleSource(rule, at, defaults, raw.keys() <= rule.model_fields_set))
    return sources


def _include(
    workflow: Workflow, include: Include, host: Location, defaults: Defaults, chain: list[str]
) -> list[RuleSource]:
    location = replace(host, file=os.path.normpath(os.path.join(os.path.dirname(host.file), include.path)))
    chain = [*chain, os.path.realpath(location.file)]
    workflow.includes += 1
    if chain[-1] in chain[:-1]:
        loop = " -> ".join(map(os.path.basename, chain))
        raise host.fatal("include", f"the includes form a loop ({loop}): remove one of them")
    if len(chain) > limits.NESTING or workflow.includes > limits.INCLUDES:
        raise host.fatal("include", f"the limit is {limits.INCLUDES} includes, nested {limits.NESTING} deep")
    if not os.path.isfile(location.file):
        raise host.fatal("include", f'"{include.path}" does not exist: give its path from the file that includes it')
    document = _read(location)
    idle_keys.check_included(document, location)
    workflow.config.fill(include.params, host)
    workflow.config.fill(document.config, location)
    sources = _gather(workflow, document, location, _filled(defaults, document.defaults, location), chain)
    if include.namespace:
        _put_in_namespace(sources, include.namespace)
    return sources


def _put_in_namespace(sources: list[RuleSource], namespace: str) -> None:
    renamed = {source.rule.name: f"{namespace}::{source.rule.name}" for source in sources}
    for source in sources:
        rule = source.rule
        rule.name = renamed[rule.name]
        rule.depends_on = [renamed.get(name, name) for name in rule.depends_on]
        if rule.scatter and rule.scatter.gather:
            rule.scatter.gather = renamed.get(rule.scatter.gather, rule.scatter.gather)
        source.location = replace(source.location, rule=rule.name)


def _check_names(workflow: Workflow) -> None:
    unique: dict[str, RuleSource] = {}
    for source in workflow.rules:
        if unique.setdefault(source.rule.name, source) is not source:
            source.location.error("name", "two rules have this name: rename one, or give its include a namespace")
    workflow.rules = list(unique.values())
    for source in workflow.rules:
        gather = source.rule.scatter and source.rule.scatter.gather
        if gather and gather not in unique:
            source.location.error("scatter.gather", f'there is no rule "{gather}"{did_you_mean(gather, unique)}')
