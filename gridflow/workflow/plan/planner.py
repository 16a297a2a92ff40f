"""From a rule file and the command line to a checked plan."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gridflow.errors import ConfigError, did_you_mean
from gridflow.model.resources import MIB, format_memory, parse_memory
from gridflow.workflow.plan.expansion import Expansion, expand
from gridflow.workflow.plan.links import Linker
from gridflow.workflow.plan.model import Barrier, Instance, Node, Plan, Step
from gridflow.workflow.plan.site import Site, find_site
from gridflow.workflow.read import limits
from gridflow.workflow.read.document import Workflow, load
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Location, Problems, Unplannable
from gridflow.workflow.read.samples import Cohort, choose, find_cohort, wants_ready
from gridflow.workflow.read.text import Folders, matches, path_key


def make_plan(options: Options, problems: Problems) -> Plan | None:
    """The plan; or `None`, if there are errors among the problems."""
    try:
        with _no_garbage_collection():
            plan = _plan(load(options, problems), options)
    except Unplannable:
        return None
    except ConfigError as error:
        Location(problems, options.file).error(None, error)
        return None
    return None if problems.of_level("error") else plan


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A plan is millions of objects that all stay, and the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def _plan(workflow: Workflow, options: Options) -> Plan:
    site = find_site(workflow, options)
    everyone = find_cohort(workflow, options)
    cohort = choose(everyone, options, workflow.location)
    if wants_ready(options):
        absent = _absent_sources(_linked(workflow, site, cohort), options.directory)
        cohort = cohort.without(dict(instance.wildcards) for instance, _ in absent if not instance.step.rule.optional)
    active, disabled = expand(workflow, site, cohort)
    linker = Linker(active, disabled, options.directory)
    plan = Plan(workflow.header.name, site, linker.in_order(), producers=linker.producers)
    _check_commands(expansion for expansion in active if expansion.is_sound)
    for expansion in disabled:
        plan.skipped.update(dict.fromkeys(expansion.instances, f"its condition is false: {expansion.rule.when}"))
    _narrow_to_targets(plan, options.targets, workflow.location)
    absent = _absent_sources(linker, options.directory, set(plan.nodes))
    if absent and cohort != everyone:
        _leave_out_other_samples(plan, absent, _linked(workflow, site, everyone))
    _report_absent(plan, absent)
    _warn_of_disk(plan)
    workflow.config.warn_of_unused_overrides()
    return plan


def _linked(workflow: Workflow, site: Site, cohort: Cohort) -> Linker:
    """A trial expansion. The real one reports whatever is wrong."""
    rules = workflow.rules
    workflow.rules = [replace(source, location=source.location.muted()) for source in rules]
    try:
        return Linker(*expand(workflow, site, cohort), site.options.directory)
    finally:
        workflow.rules = rules


def _check_commands(rules: Iterable[Expansion]) -> None:
    characters = 0
    for expansion in rules:
        for instance in expansion.instances:
            for key, pieces in ((expansion.key, None), *instance.step.hooks.items()):
                try:
                    characters += len(instance.command(pieces))
                except ConfigError as error:
                    expansion.location.error(key, error)
            if characters > limits.COMMAND_CHARACTERS:
                size = limits.COMMAND_CHARACTERS // 2**30
                raise expansion.location.fatal(None, f"the commands pass the limit of {size} GiB in all: shorten them")


def _narrow_to_targets(plan: Plan, targets: Sequence[str], location: Location) -> None:
    instances = [*plan.instances, *plan.skipped]
    wanted: set[Node] = set() if targets else {instance for instance in instances if instance.step.rule.target}
    for target in targets:
        found = [instance for instance in instances if target in (instance.name, instance.step.rule.name)]
        found = found or [instance for instance in instances if instance.name.startswith(target)]
        if not found and (producer := plan.producers.get(path_key(target, plan.directory))):
            found = [producer]
        if not found:
            hint = did_you_mean(target, {instance.step.rule.name for instance in instances})
            location.error("--target", f'no rule, instance or output is named "{target}"{hint}')
        wanted.update(found)
    if not wanted:
        return
    for node in reversed(plan.nodes):
        if node in wanted:
            wanted.update(node.needs)
    plan.nodes = [node for node in plan.nodes if node in wanted]
    plan.skipped = {instance: reason for instance, reason in plan.skipped.items() if instance in wanted}


def _absent_sources(linker: Linker, directory: str, among: set[Node] | None = None) -> list[tuple[Instance, str]]:
    sources = [(instance, path) for instance, path in linker.sources if among is None or instance in among]
    folders: Folders = {}
    absent = {path for path in {path for _, path in sources} if not matches(path, directory, folders)}
    return [(instance, path) for instance, path in sources if path in absent]


def _leave_out_other_samples(plan: Plan, absent: list[tuple[Instance, str]], whole: Linker) -> None:
    """A rule that lists every sample's file by name has to wait for a run of all the samples."""
    left: set[Node] = {instance for instance, path in absent if path_key(path, plan.directory) in whole.producers}
    for node in plan.nodes:
        if node in left or not left.isdisjoint(node.needs):
            left.add(node)
            if not isinstance(node, Barrier):
                plan.skipped[node] = "it needs samples that --samples leaves out"
    plan.nodes = [node for node in plan.nodes if node not in left]


def _report_absent(plan: Plan, absent: list[tuple[Instance, str]]) -> None:
    by_step: dict[Step, dict[str, None]] = {}
    for instance, path in absent:
        # A path that still holds a wildcard has been reported as that.
        if instance not in plan.skipped and not instance.step.rule.optional and "{" not in path:
            by_step.setdefault(instance.step, {})[path] = None
    switched_off = {path: instance for instance in plan.skipped for path in instance.outputs}
    for step, paths in by_step.items():
        shown = list(paths)[:3]
        message = ", ".join(f'"{path}"' for path in shown)
        message += f" and {len(paths) - len(shown):,} more" if len(paths) > len(shown) else ""
        message += " does not exist" if len(paths) == 1 else " do not exist"
        if maker := next((switched_off[path] for path in shown if path in switched_off), None):
            message += f', and "{maker.step.rule.name}" is skipped: give this rule the same when, or optional = true'
        else:
            message += f" in {plan.directory}, and no rule makes {'it' if len(paths) == 1 else 'them'}: check the path"
        # A rule that is named in depends_on may make files that it does not declare.
        (step.location.warn if step.rule.depends_on or step.condition else step.location.missing)("input", message)


def _warn_of_disk(plan: Plan) -> None:
    for step in plan.steps:
        if (disk := step.rule.resources.disk) and os.path.isdir(plan.directory):
            free = shutil.disk_usage(plan.directory).free // MIB
            if (parse_memory(disk) or 0) > free:
                step.location.warn(
                    "resources.disk", f"the rule wants {disk} of disk, and {format_memory(free)} is free"
                )
