"""The instances that the command line names: targets, modules and those to force."""

from __future__ import annotations

from collections.abc import Sequence

from gridflow.errors import did_you_mean
from gridflow.workflow.plan.expansion import Expansion
from gridflow.workflow.plan.model import Instance, Node, Plan, with_ancestors
from gridflow.workflow.plan.questions import needed_for
from gridflow.workflow.read.problems import OF_RULES, OF_SAMPLES, Undefined
from gridflow.workflow.read.text import path_key
from gridflow.workflow.read.workflow import Workflow


def narrow_to_targets(plan: Plan, workflow: Workflow, active: Sequence[Expansion]) -> None:
    instances = [*plan.instances, *plan.skipped]
    targets = [*plan.site.options.targets, *_rules_of_modules(workflow, plan.site.options.modules)]
    wanted: set[Node] = set() if targets else {instance for instance in instances if instance.step.rule.target}
    may_be_found = not targets and any(one.rule.target and one.may_grow for one in active)
    for target in targets:
        found = _named(target, instances) or [instance for instance in instances if instance.name.startswith(target)]
        found = found or _maker(target, plan)
        may_be_found |= not found or any(one.may_grow and one.rule.name.startswith(target) for one in active)
        if not found and plan.is_final and all(source.rule.name != target for source in workflow.rules):
            workflow.location.error("--target", _unknown(target, workflow))
        wanted.update(found)
        plan.named.update(found if target in plan.site.options.targets else ())
    if not (targets or wanted or any(one.rule.target for one in active)):
        return
    wanted |= needed_for(plan, with_ancestors(wanted, plan.nodes), may_be_found)
    with_ancestors(wanted, plan.nodes)
    plan.nodes = [node for node in plan.nodes if node in wanted]
    plan.questions = {node: question for node, question in plan.questions.items() if node in wanted}
    plan.skipped = {instance: reason for instance, reason in plan.skipped.items() if instance in wanted}


def find_forced(plan: Plan, workflow: Workflow) -> set[Instance]:
    """No prefix counts here, since each match may cost days."""
    forced: set[Instance] = set()
    for name in plan.site.options.force:
        found = _named(name, [*plan.by_name.values(), *plan.switched_off]) or _maker(name, plan)
        forced.update(planned := set(found).intersection(plan.nodes))
        if planned or not plan.is_final:
            continue
        if found or any(source.rule.name == name for source in workflow.rules):
            workflow.location.warn("--force", f'"{name}" does not run, since it is skipped or outside the targets')
        else:
            workflow.location.error("--force", _unknown(name, workflow))
    return forced


def leave_out_references(plan: Plan) -> None:
    builders = [instance for instance in plan.instances if instance.step.builds_reference]
    plan.nodes = [node for node in plan.nodes if node not in builders]
    for node in plan.nodes if builders else ():
        node.needs = tuple([need for need in node.needs if need not in builders])
    plan.skipped.update(dict.fromkeys(builders, "--skip-ref-build takes it as built"))


def _rules_of_modules(workflow: Workflow, names: Sequence[str]) -> list[str]:
    known = {module.name for module in workflow.modules}
    for name in sorted(set(names) - known):
        message = f'no include is named "{name}"{did_you_mean(name, known)}'
        workflow.location.error("--module", Undefined(message, *OF_RULES))
    return [rule.name for module in workflow.modules if module.name in names for rule in module.rules]


def _named(name: str, instances: Sequence[Instance]) -> list[Instance]:
    return [instance for instance in instances if name in (instance.name, instance.step.rule.name)]


def _maker(path: str, plan: Plan) -> list[Instance]:
    return list(plan.outputs.covering(path_key(path, plan.directory)))[:1]


def _unknown(name: str, workflow: Workflow) -> Undefined:
    hint = did_you_mean(name, [source.rule.name for source in workflow.rules])
    return Undefined(f'no rule, instance or output is named "{name}"{hint}', *OF_RULES, *OF_SAMPLES)
