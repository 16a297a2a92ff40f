"""A workflow as it has been read: the tables of a rule file, its includes and its profile."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gridflow.workflow.read.problems import Location
from gridflow.workflow.read.schema import (
    Defaults,
    ExecutionGroup,
    Header,
    Include,
    Pair,
    Reference,
    ResourceBudget,
    Rule,
    SampleGroup,
    Values,
)
from gridflow.workflow.read.values import Config


class Index(NamedTuple):
    """What sets a rule that builds a reference apart from others."""

    starts: list[str]
    """A command names what it builds with any path that goes on from one of these."""
    paths: list[str]
    """Or with just one of these, from which other files go on too: its folder, or the source beside it."""
    reads: list[str]
    """The files that its command names, beside its source."""
    is_derived: bool


@dataclass(slots=True)
class RuleSource:
    """A rule, with where it was written and the defaults that apply there."""

    rule: Rule
    location: Location
    defaults: Defaults
    written: frozenset[str] = frozenset()
    """Its keys, as the file spells them."""
    index: Index | None = None
    origin: str | None = None
    """For a rule from a repository, that one's address and commit."""
    folders: tuple[str, ...] = ()
    """For such a rule, where its scripts and environments lie."""


class Module(NamedTuple):
    name: str
    include: Include
    host: Location
    rules: list[Rule]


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
    references: list[tuple[Reference, Location, Defaults]] = field(default_factory=list)
    execution_groups: list[tuple[ExecutionGroup, Location]] = field(default_factory=list)
    resource_groups: dict[str, int] = field(default_factory=dict)
    budget: ResourceBudget | None = None
    constraints: dict[str, str] = field(default_factory=dict)
    """By wildcard, the regular expression that its values must match."""
    modules: list[Module] = field(default_factory=list)
    included_values: dict[str, tuple[Any, str]] = field(default_factory=dict)
    """The config values that includes have set, each with the file that has the include."""
    includes: int = 0
    sheets: set[str] = field(default_factory=set)

    @property
    def can_grow(self) -> bool:
        return any(source.rule.checkpoint for source in self.rules)
