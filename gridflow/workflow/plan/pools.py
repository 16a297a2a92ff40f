"""Resource groups and the budget: amounts that the jobs in flight share."""

from __future__ import annotations

from gridflow.errors import did_you_mean
from gridflow.model import Request
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Undefined
from gridflow.workflow.read.workflow import RuleSource, Workflow


def pools_of(workflow: Workflow, options: Options) -> dict[str, int]:
    groups = {f"resource_groups.{name}": size for name, size in workflow.resource_groups.items()}
    return groups | {f"resource_budget.{key}": size for key, size in _budget(workflow, options).items()}


def shares_of(workflow: Workflow, source: RuleSource, request: Request, options: Options) -> dict[str, int]:
    shares, sizes, location = {}, workflow.resource_groups, source.location
    for name, amount in source.rule.resources.groups.items():
        if name not in sizes:
            message = f'there is no "{name}": add it to [resource_groups]{did_you_mean(name, sizes)}'
            parts = ("include", "resource_groups", f"resource_groups.{name}")
            location.error("resources.groups", Undefined(message, *parts))
        elif amount > sizes[name]:
            location.error("resources.groups", f'{amount} is more than all of "{name}", {sizes[name]}: raise its max')
        elif amount:
            shares[f"resource_groups.{name}"] = amount
    asked = request.resources
    amounts = {
        "max_jobs": 1,
        "max_threads": asked.threads * asked.tasks,
        "max_memory": (asked.memory or 0) * asked.tasks,
    }
    for key, size in _budget(workflow, options).items():
        if amounts[key] > size and source.rule.has_command:
            location.warn("resources", f"are more than resource_budget.{key}, so such an instance runs alone")
        if amounts[key]:
            shares[f"resource_budget.{key}"] = min(amounts[key], size)
    return shares


def _budget(workflow: Workflow, options: Options) -> dict[str, int]:
    """Less the limits that the command line sets itself."""
    limits = {key: getattr(workflow.budget, key, None) for key in ("max_jobs", "max_threads", "max_memory")}
    given = {*options.settings, *["cluster_max_jobs"] * bool(options.jobs)}
    return {key: size for key, size in limits.items() if size and f"cluster_{key}" not in given}
