"""From a rule file and the command line to a checked plan."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from gridflow.errors import ConfigError
from gridflow.model.resources import MIB, format_memory, parse_memory
from gridflow.workflow.plan.conditions import Exists
from gridflow.workflow.plan.contracts import check_contracts
from gridflow.workflow.plan.expansion import Expansion, Knowledge, expand
from gridflow.workflow.plan.links import Linker
from gridflow.workflow.plan.marking import match_ancient
from gridflow.workflow.plan.model import Barrier, Findings, Instance, Node, Plan, Step
from gridflow.workflow.plan.paths import PathIndex, may_overlap
from gridflow.workflow.plan.pools import pools_of
from gridflow.workflow.plan.questions import ask_questions, open_checkpoint
from gridflow.workflow.plan.site import Site, find_site
from gridflow.workflow.plan.targets import find_forced, leave_out_references, narrow_to_targets
from gridflow.workflow.read import limits
from gridflow.workflow.read.document import load
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import OF_RULES, OF_WILDCARDS, Location, Problems, Unplannable
from gridflow.workflow.read.samples import Cohort, choose, find_cohort, grow, wants_ready, with_all_samples
from gridflow.workflow.read.templates import Pieces
from gridflow.workflow.read.text import Folders, matches, path_key
from gridflow.workflow.read.workflow import Workflow


def make_plan(options: Options, problems: Problems, source_test: Callable[[Site], Exists]) -> Plan | None:
    """The plan, before anything is found at run time; or `None`, if there are errors among the problems."""
    with _reporting(options, problems):
        plan = _Planner(load(options, problems), options, source_test).plan(Findings())
        return None if problems.of_level("error") else plan
    return None


@contextlib.contextmanager
def _reporting(options: Options, problems: Problems) -> Iterator[None]:
    try:
        with no_garbage_collection():
            yield
    except Unplannable:
        pass
    except ConfigError as error:
        Location(problems, options.file).error(None, error)


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A plan is millions of objects that all stay, and the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


class _Planner:
    """Reads the rule file and the sheets once, so that an edit during a run does not reach the plan as it grows."""

    def __init__(self, workflow: Workflow, options: Options, source_test: Callable[[Site], Exists]) -> None:
        self._workflow, self._options = workflow, options
        self._site = find_site(workflow, options)
        self._is_source = functools.cache(source_test(self._site))
        self._declared = find_cohort(workflow, options)
        self._has_checkpoint = workflow.can_grow

    def plan(self, findings: Findings) -> Plan:
        workflow, options = self._workflow, self._options
        knowledge = Knowledge(findings, self._is_source, self._has_checkpoint)
        everyone = self._grown(self._declared, findings)
        if self._has_checkpoint and not open_checkpoint(self._trial(everyone, knowledge).in_order(), findings):
            knowledge = replace(knowledge, may_grow=False)
        cohort = self._chosen(everyone, knowledge)
        active, disabled = expand(workflow, self._site, cohort, knowledge)
        linker = Linker(active, disabled, options.directory)
        plan = Plan(
            name=workflow.header.name,
            site=self._site,
            problems=workflow.location.problems,
            nodes=linker.in_order(),
            outputs=linker.outputs,
            by_name=linker.instances,
            findings=findings,
            replan=self._replan,
            whole_cohort=functools.cache(lambda: self._whole_cohort(knowledge)),
            own_files=self._own_files(active, linker),
            pools=pools_of(workflow, options),
            behind_links=linker.behind_links,
            switched_off=[
                *(instance for one in active for instance in one.skipped if instance.name not in linker.instances),
                *(instance for one in disabled for instance in one.instances),
            ],
            growing={
                one.rule.name
                for one in (*active, *disabled)
                if one.may_grow or (one.applies and one.open_glob and one.size)
            },
        )
        ask_questions(plan, active, linker, self._is_source)
        _check_commands((expansion for expansion in active if expansion.is_sound), plan.held)
        plan.skipped.update((one, f"its condition is false: {one.step.rule.when}") for one in plan.switched_off)
        match_ancient((instance for one in active if one.rule.ancient for instance in one.instances), options.directory)
        _warn_of_shared_logs(plan)
        check_contracts(workflow, plan)
        narrow_to_targets(plan, workflow, active)
        plan.forced = find_forced(plan, workflow)
        if options.skip_ref_build:
            leave_out_references(plan)
        absent = _absent_sources(linker, options.directory, set(plan.nodes) - plan.held)
        if options.samples and absent and cohort != everyone:
            _leave_out_other_samples(plan, absent, self._trial(everyone, knowledge))
        _report_absent(plan, _surely_absent(absent, workflow))
        _warn_of_disk(plan)
        workflow.config.warn_of_unused_overrides()
        return plan

    def _replan(self, findings: Findings) -> Plan:
        problems = self._workflow.location.problems
        with _reporting(self._options, problems):
            plan = self.plan(findings)
        problems.raise_errors()
        return plan

    def _grown(self, cohort: Cohort, findings: Findings) -> Cohort:
        return grow(cohort, list(filter(None, findings.manifests.values())), self._workflow)

    def _chosen(self, everyone: Cohort, knowledge: Knowledge) -> Cohort:
        options, location = self._options, self._workflow.location
        cohort = choose(everyone, options, location.muted() if knowledge.may_grow else location)
        if not wants_ready(options):
            return cohort
        absent = _absent_sources(self._trial(cohort, knowledge), options.directory)
        return cohort.without(dict(instance.wildcards) for instance, _ in absent if not instance.step.rule.optional)

    def _whole_cohort(self, knowledge: Knowledge) -> tuple[dict[str, Instance], PathIndex[Instance]]:
        if self._options.samples:
            workflow = replace(self._workflow, location=self._workflow.location.muted())
            everyone = find_cohort(workflow, with_all_samples(self._options))
            with contextlib.suppress(Unplannable):
                if not workflow.location.lacks("sheet"):
                    whole = self._trial(self._grown(everyone, knowledge.findings), knowledge)
                    return whole.instances, whole.outputs
        return {}, PathIndex(self._directory)

    def _trial(self, cohort: Cohort, knowledge: Knowledge) -> Linker:
        """The real expansion reports whatever is wrong."""
        rules = [replace(source, location=source.location.muted()) for source in self._workflow.rules]
        return Linker(*expand(replace(self._workflow, rules=rules), self._site, cohort, knowledge), self._directory)

    def _own_files(self, active: Sequence[Expansion], linker: Linker) -> set[str]:
        files = {self._options.file, *self._workflow.sheets, *(one.location.file for one in self._workflow.rules)}
        paths = [*map(os.path.abspath, files), *(path for one in active for path in one.step.scripts)]
        return {path_key(path, self._directory) for path in paths}.difference(linker.outputs.by_key)

    @property
    def _directory(self) -> str:
        return self._options.directory


def _check_commands(rules: Iterable[Expansion], held: set[Instance]) -> None:
    characters = 0
    for expansion in rules:
        failed: set[str] = set()
        for instance in expansion.instances:
            for key, pieces in ((expansion.key, None), *instance.step.hooks.items()):
                try:
                    characters += len(instance.command(pieces))
                except ConfigError as error:
                    if instance not in held:
                        expansion.location.error(key, error)
                        if key not in failed:
                            failed.add(key)
                            _check_each(instance, key, instance.step.command if pieces is None else pieces)
            if characters > limits.COMMAND_CHARACTERS:
                size = limits.COMMAND_CHARACTERS // 2**30
                raise expansion.location.fatal(None, f"the commands pass the limit of {size} GiB in all: shorten them")


def _check_each(instance: Instance, key: str, pieces: Pieces) -> None:
    """Filling a whole command stops at its first bad placeholder."""
    for piece in pieces:
        try:
            instance.command([piece])
        except ConfigError as error:
            instance.step.location.error(key, error)


def _absent_sources(linker: Linker, directory: str, among: set[Node] | None = None) -> list[tuple[Instance, str]]:
    sources = [(instance, path) for instance, path in linker.sources if among is None or instance in among]
    folders: Folders = {}
    absent = {path for path in {path for _, path in sources} if not matches(path, directory, folders)}
    return [(instance, path) for instance, path in sources if path in absent]


def _leave_out_other_samples(plan: Plan, absent: list[tuple[Instance, str]], whole: Linker) -> None:
    """A rule that reads what only the other samples make has to wait for a run of all the samples."""
    is_left_out = functools.cache(
        lambda path: any(maker.name not in plan.by_name for maker in whole.outputs.overlapping(path))
    )
    left: set[Node] = {instance for instance, path in absent if is_left_out(path)}
    for node in plan.nodes:
        if node in left or not left.isdisjoint(node.needs):
            left.add(node)
            if not isinstance(node, Barrier):
                plan.skipped[node] = "it needs samples that --samples leaves out"
    plan.nodes = [node for node in plan.nodes if node not in left]
    plan.questions = {node: one for node, one in plan.questions.items() if node not in left or one is node}


def _surely_absent(absent: list[tuple[Instance, str]], workflow: Workflow) -> list[tuple[Instance, str]]:
    """Less what a rule might make, but for a mistake that has been reported."""
    patterns = ["**"] if workflow.location.lacks(*OF_RULES) else []
    for source in workflow.rules if absent and workflow.location.problems.of_level("error") else ():
        if source.location.lacks("output"):
            patterns.append("**")
        elif source.location.lacks(*OF_WILDCARDS):
            outputs = source.rule.output.values() if isinstance(source.rule.output, dict) else source.rule.output
            patterns += [re.sub(r"\{config\..*?\}.*", "**", path) for path in outputs]
    patterns = [re.sub(r"\{.*?\}", "*", pattern) for pattern in patterns]
    return [(instance, path) for instance, path in absent if not any(may_overlap(one, path) for one in patterns)]


def _report_absent(plan: Plan, absent: list[tuple[Instance, str]]) -> None:
    by_cause: dict[tuple[Step, Step | None], dict[str, None]] = {}
    for instance, path in absent:
        # A path that still holds a wildcard has been reported as that.
        if instance not in plan.skipped and not instance.step.rule.optional and "{" not in path:
            maker = next(plan.unmade.overlapping(path), None)
            by_cause.setdefault((instance.step, maker.step if maker else None), {})[path] = None
    for (step, skipped), paths in by_cause.items():
        shown, them = list(paths)[: max(3, len(step.rule.input))], "it" if len(paths) == 1 else "them"
        message = ", ".join(f'"{path}"' for path in shown)
        message += f" and {len(paths) - len(shown):,} more" if len(paths) > len(shown) else ""
        message += " does not exist" if len(paths) == 1 else " do not exist"
        if skipped:
            advice = "to skip this rule too, give it the same when, or optional = true"
            step.location.warn(
                "input", f'{message}, since "{skipped.rule.name}" is skipped. The command runs without {them}: {advice}'
            )
            continue
        message += f" in {plan.directory}, and no rule makes {them}: check the path"
        if step.rule.depends_on or step.condition:
            # A rule that is named in depends_on may make files that it does not declare.
            step.location.warn("input", f"{message}. If it is still missing at its turn, the instance fails")
        else:
            step.location.missing("input", message)


def _warn_of_shared_logs(plan: Plan) -> None:
    """A command that writes its log itself may well add to a common one."""
    first: dict[str, Instance] = {}
    for instance in (one for one in plan.by_name.values() if one.log and not one.log.startswith("/dev/")):
        other = first.setdefault(str(instance.log), instance)
        if other is not instance and not re.search(
            rf">>\s*['\"]?({{log|{re.escape(str(instance.log))})", instance.step.rule.shell or ""
        ):
            instance.step.location.warn(
                "log", f'"{other.name}" writes to "{instance.log}" too: give each a log of its own'
            )


def _warn_of_disk(plan: Plan) -> None:
    for step in plan.steps:
        if (disk := step.rule.resources.disk) and os.path.isdir(plan.directory):
            free = shutil.disk_usage(plan.directory).free // MIB
            if (parse_memory(disk) or 0) > free:
                step.location.warn(
                    "resources.disk", f"the rule wants {disk} of disk, and {format_memory(free)} is free"
                )
