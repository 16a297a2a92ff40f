"""Settings that a rule takes from elsewhere: from the rule that it `extends`, and from a profile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gridflow.errors import did_you_mean
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import OF_RULES, Location, Undefined, no_such_rule
from gridflow.workflow.read.schema import Rule, RuleResources
from gridflow.workflow.read.tables import check
from gridflow.workflow.read.workflow import RuleSource

_INHERITED = ("retries", "retry_delay", "log", "strict")
_PASSED_ON = {*_INHERITED, *RuleResources.model_fields, "resources", "params"}


def extend(sources: Sequence[RuleSource]) -> None:
    as_written = {source.rule.name: source.rule.model_copy() for source in sources}
    unread = {source.rule.name: source.location.unread & _PASSED_ON for source in sources}
    bases = {source.rule.extends for source in sources}
    for source in sources:
        chain = [source.rule.name]
        while name := as_written[chain[-1]].extends:
            if name in chain or len(chain) > limits.NESTING:
                loop = " -> ".join([*chain, name])
                source.location.error(
                    "extends", f"forms a loop, or nests deeper than {limits.NESTING} ({loop}): end it"
                )
                break
            if name not in as_written:
                if len(chain) == 1:
                    source.location.error("extends", no_such_rule(name, as_written))
                break
            _inherit(source.rule, as_written[name])
            source.location = replace(source.location, unread=source.location.unread | unread[name])
            chain.append(name)
        if source.rule.name in bases and not source.rule.has_command:
            # It was for the rules that extend this one, and may hold their wildcards.
            source.rule.log = None


def override_resources(sources: Sequence[RuleSource], tables: Mapping[str, dict[str, Any]], profile: Location) -> None:
    rules = {source.rule.name: source.rule for source in sources}
    for name, table in tables.items():
        if name not in rules:
            message = f"is ignored, since there is no such rule{did_you_mean(name, rules)}"
            profile.warn(f"resources.{name}", Undefined(message, *OF_RULES))
        elif stronger := check(RuleResources, table, profile, f"resources.{name}."):
            _set_resources(rules[name], _merged(_resources_of(rules[name]), stronger))


def _inherit(rule: Rule, base: Rule) -> None:
    _set_resources(rule, _merged(_resources_of(base), _resources_of(rule)))
    rule.params = base.params | rule.params
    if rule.environment is None and not rule.env_group:
        rule.environment, rule.env_group = base.environment, base.env_group
    for key in base.model_fields_set.intersection(_INHERITED) - rule.model_fields_set:
        setattr(rule, key, getattr(base, key))


def _resources_of(rule: Rule) -> RuleResources:
    """With the two that can stand in the rule itself."""
    return rule.resources.model_copy(update={key: own for key in ("threads", "memory") if (own := getattr(rule, key))})


def _set_resources(rule: Rule, resources: RuleResources) -> None:
    rule.resources, rule.threads, rule.memory = resources, None, None


def _merged(weaker: RuleResources, stronger: RuleResources) -> RuleResources:
    update = {key: getattr(stronger, key) for key in stronger.model_fields_set}
    if weaker.gpu_spec and "gpu" in update and "gpu_spec" not in update:
        update["gpu_spec"] = weaker.gpu_spec.model_copy(update={"count": stronger.gpu})
    return weaker.model_copy(update=update)
