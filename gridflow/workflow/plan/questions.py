"""What only a run can tell: the samples that a checkpoint rule finds, and the files of a split's glob."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from gridflow.workflow.plan.conditions import Exists
from gridflow.workflow.plan.expansion import Expansion
from gridflow.workflow.plan.links import Linker
from gridflow.workflow.plan.model import Findings, Instance, Node, OpenSplit, Plan, with_ancestors
from gridflow.workflow.read import limits
from gridflow.workflow.read.text import Glob, path_key


def open_checkpoint(nodes: Iterable[Node], findings: Findings) -> Instance | None:
    """They are read in the plan's order, so that the result does not depend on which job ends first."""
    checkpoints = (node for node in nodes if isinstance(node, Instance) and node.manifest)
    return next((instance for instance in checkpoints if instance.name not in findings.manifests), None)


def ask_questions(plan: Plan, active: Sequence[Expansion], linker: Linker, is_source: Exists) -> None:
    if not any(one.rule.checkpoint or one.open_glob for one in active):
        return
    checkpoints = [instance for instance in plan.instances if instance.manifest]
    if len(checkpoints) > limits.CHECKPOINTS:
        message = f"the limit is {limits.CHECKPOINTS} instances of such rules: let fewer of them find the samples"
        checkpoints[-1].step.location.error("checkpoint", message)
    if checkpoint := open_checkpoint(checkpoints, plan.findings):
        before = with_ancestors({checkpoint}, plan.nodes)
        plan.questions[checkpoint] = checkpoint
        for expansion in active:
            is_open = expansion.lists_cohort or expansion.open_glob
            later = (instance for instance in expansion.instances if instance not in before)
            plan.held.update(one for one in later if is_open or not _has_fixed_inputs(one, plan, is_source))
    for barrier, split in linker.splits.items():
        if not plan.held.issuperset(split.stand_ins):
            plan.questions[barrier] = split
        plan.held.update(split.stand_ins)
    for expansion in active:
        if expansion.open_glob and not plan.held.isdisjoint(expansion.instances):
            # The chunks that a combine reads are not known either.
            plan.held.update(expansion.instances)


def needed_for(plan: Plan, wanted: set[Node], may_be_found: bool) -> set[Node]:
    """The questions whose answers can add to the targets, or to what they need."""
    is_held = not wanted.isdisjoint(plan.held)
    return {
        node for node, one in plan.questions.items() if may_be_found or (is_held and not isinstance(one, OpenSplit))
    }


def _has_fixed_inputs(instance: Instance, plan: Plan, is_source: Exists) -> bool:
    """Whether no instance that is yet to be found can make one of them, or write into one."""
    for path in instance.inputs:
        key = path_key(path, plan.directory)
        if type(path) is Glob or os.path.isdir(os.path.join(plan.directory, key)):
            return False
        if key not in plan.outputs.by_key and not is_source(path):
            return False
    return True
