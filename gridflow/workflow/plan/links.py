"""Which instance waits for which: by equal paths, by globs, by folders and by `depends_on`."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Sequence

from gridflow.workflow.plan.aliases import Aliases
from gridflow.workflow.plan.expansion import Expansion
from gridflow.workflow.plan.indexes import link_indexes
from gridflow.workflow.plan.model import (
    Barrier,
    Instance,
    Node,
    OpenSplit,
    Step,
    comes_after,
    instances_of,
    steps_before,
)
from gridflow.workflow.plan.paths import PathIndex
from gridflow.workflow.read.problems import OF_WILDCARDS, no_such_rule
from gridflow.workflow.read.text import Glob, matches, parents, path_key


class Linker:
    def __init__(self, active: Sequence[Expansion], disabled: Sequence[Expansion], directory: str) -> None:
        self.outputs: PathIndex[Instance] = PathIndex(directory)
        self.instances: dict[str, Instance] = {}
        self.sources: list[tuple[Instance, str]] = []
        """The inputs that no rule makes."""
        self.splits: dict[Barrier, OpenSplit] = {}
        """By what has to be done before the glob is read."""
        self.behind_links: set[str] = set()
        """The outputs that an input leads to through a link."""
        self._skipped = {instance.name for expansion in active for instance in expansion.skipped}
        self._active = {expansion.rule.name: expansion for expansion in active}
        self._disabled = {expansion.rule.name: expansion for expansion in disabled}
        self._growing = [one for one in active if one.open_glob or one.may_grow]
        self._directory = directory
        self._rule_barriers: dict[str, Barrier] = {}
        self._path_barriers: dict[tuple[str, Step], Barrier | None] = {}
        self._others: list[tuple[Step, Barrier, list[Instance]]] = []
        for expansion in active:
            expansion.instances = [instance for instance in expansion.instances if self._register(instance)]
        examples = (instance for expansion in active for instance in expansion.instances[-1:])
        self._aliases = Aliases((path for instance in examples for path in instance.products), self.outputs, directory)
        for expansion in active:
            self._link(expansion)
        self._add_others()
        link_indexes(active)
        for expansion in active:
            if expansion.open_glob:
                self._link_split(expansion, expansion.open_glob)

    def in_order(self) -> list[Node]:
        """Every node after all that it needs, and otherwise as the rule file has them."""
        ordered: dict[Node, None] = {}
        instances = self.instances.values()
        for instance in instances:
            if all(map(ordered.__contains__, instance.needs)):
                ordered[instance] = None
            elif not _place_after_needs(instance, ordered):
                self._report_cycle()
                return list(instances)
        return list(ordered)

    def _register(self, instance: Instance) -> bool:
        outputs, location = instance.products, instance.step.location
        other = self.outputs.by_key.get(path_key(outputs[0], self._directory)) if outputs else None
        if other and _is_same_work(instance, other):
            return False
        if (other := self.instances.setdefault(instance.name, instance)) is not instance:
            if other.step is instance.step and other.outputs == instance.outputs and instance.step.uses_columns:
                location.error(
                    "output", f'two rows of the sheet would both be "{instance.name}": put {{row}} into the path'
                )
                return False
            location.error("name", f'"{instance.name}" also names an instance of "{other.step.rule.name}": rename one')
            return False
        for path in outputs:
            if (other := self.outputs.add(path, instance)) is not instance:
                if other.step is instance.step and "{" in path and not self._active[other.step.rule.name].is_sound:
                    # The placeholder that should have told the two apart has been reported.
                    continue
                fix = "put the rule's wildcards into the path" if other.step is instance.step else "change one of them"
                location.error("output", f'"{path}" is an output of both "{other.name}" and "{instance.name}": {fix}')
        return True

    def _link(self, expansion: Expansion) -> None:
        step = expansion.step
        after = tuple(self._named_needs(expansion, set()))
        shared = list(after)
        asked: dict[str, Barrier | None] = {}
        if expansion.open_glob and (barrier := self._makers(step, expansion.open_glob)):
            shared.append(barrier)
        for one in {step, *(instance.step for instance in expansion.instances)}:
            one.after = after
            one.unordered.add(one)
        for instance in expansion.instances:
            needs = list(shared)
            for path in step.condition.paths(instance.wildcards) if step.condition and expansion.is_sound else ():
                if path not in asked:
                    asked[path] = self._barrier(step, [], self.outputs.covering(path_key(path or ".", self._directory)))
                needs += filter(None, [asked[path]])
            for path in instance.inputs:
                need = self._maker(instance, path)
                if need is instance:
                    expansion.location.error("output", f'"{path}" is also an input of the rule: write to another path')
                elif need is not None:
                    needs.append(need)
                elif alias := self._output_behind(instance, path):
                    instance.watched += (alias,)
                    self.behind_links.add(alias)
                else:
                    self.sources.append((instance, path))
            for path in instance.watched:
                if (need := self._maker(instance, path)) and getattr(need, "step", None) is not step:
                    needs.append(need)
            instance.needs = tuple(needs if len(needs) < 2 else dict.fromkeys(needs))

    def _output_behind(self, instance: Instance, path: str) -> str | None:
        for alias in self._aliases.of(path):
            if (need := self._maker(instance, alias)) and getattr(need, "step", None) is not instance.step:
                return alias
        return None

    def _link_split(self, expansion: Expansion, glob: Glob) -> None:
        step = expansion.step
        stand_ins = [instance for instance in expansion.instances if instance.step is step]
        makers = self._makers(step, glob)
        needs: Iterable[Node] = [*step.after, *([makers] if makers else [])]
        if not needs and not matches(glob, self._directory):
            # Then only a rule before it can make the files, without saying so.
            needs = (need for instance in stand_ins for need in instance.needs)
        barrier = Barrier(tuple(dict.fromkeys(one for need in needs for one in instances_of(need))))
        for instance in stand_ins:
            instance.needs += (barrier,)
        if stand_ins:
            self.splits[barrier] = OpenSplit(step, glob, stand_ins)

    def _named_needs(self, expansion: Expansion, seen: set[str]) -> Iterator[Node]:
        for name in expansion.rule.depends_on:
            if name in self._active:
                if name not in self._rule_barriers:
                    self._rule_barriers[name] = Barrier(tuple(self._active[name].instances))
                expansion.lists_cohort |= self._active[name].may_grow
                yield self._rule_barriers[name]
            elif name in self._disabled:
                # A rule that is switched off does not block, but what it would have waited for still comes first.
                expansion.lists_cohort |= self._disabled[name].may_grow
                if name not in seen:
                    seen.add(name)
                    yield from self._named_needs(self._disabled[name], seen)
                    expansion.lists_cohort |= self._disabled[name].lists_cohort
            elif name in self.instances:
                yield self.instances[name]
            elif name in self._skipped:
                continue
            elif rule := next((one for one in self._growing if name.startswith(f"{one.rule.name}_")), None):
                expansion.lists_cohort = True
                yield Barrier(tuple(rule.instances if rule.open_glob else ()))
            else:
                rules = {**self._active, **self._disabled}
                # It may name an instance that a rule lacks only through another mistake.
                if not any(
                    name.startswith(f"{key}_") and one.location.lacks(*OF_WILDCARDS) for key, one in rules.items()
                ):
                    expansion.location.error("depends_on", no_such_rule(name, rules))

    def _maker(self, instance: Instance, path: str) -> Node | None:
        key, outputs = path_key(path, self._directory), self.outputs
        if (producer := outputs.by_key.get(key)) is instance:
            return instance
        if type(path) is Glob or key in outputs.folders:
            return self._makers(instance.step, path)
        return producer or next((maker for maker in outputs.covering(key) if maker is not instance), None)

    def _makers(self, step: Step, path: str) -> Barrier | None:
        """For a glob or a folder. It waits for the one that declares it or holds it, or else for all that it holds."""
        key, outputs = path_key(path, self._directory), self.outputs
        if (key, step) not in self._path_barriers:
            holder = next(filter(None, map(outputs.by_key.get, (key, *parents(key)))), None)
            inner = outputs.matching(path) if type(path) is Glob else outputs.within(key)
            sure = [holder] if holder and holder.step is not step else [one for one in inner if one.step is not step]
            self._path_barriers[key, step] = self._barrier(step, sure, outputs.overlapping(path))
        return self._path_barriers[key, step]

    def _barrier(self, step: Step, sure: list[Instance], possible: Iterable[Instance]) -> Barrier | None:
        needs = dict.fromkeys(sure)
        others = [maker for maker in dict.fromkeys(possible) if maker.step is not step and maker not in needs]
        barrier = Barrier(tuple(needs))
        if others:
            self._others.append((step, barrier, others))
        return barrier if needs or others else None

    def _add_others(self) -> None:
        """A rule also waits for those that only may write what it reads, unless they come after it."""
        if not self._others:
            return
        before = steps_before(self.instances.values())
        for step, barrier, others in self._others:
            for maker in dict.fromkeys(one.step for one in others):
                if maker not in before[step] and maker not in step.unordered:
                    (step.unordered if comes_after(maker, step, before) else before[step]).add(maker)
            barrier.needs += tuple([one for one in others if one.step not in step.unordered])

    def _report_cycle(self) -> None:
        graph: dict[Node, Iterable[Node]] = {instance: instance.needs for instance in self.instances.values()}
        graph.update((need, need.needs) for instance in self.instances.values() for need in instance.needs)
        while True:
            try:
                graphlib.TopologicalSorter(graph).prepare()
                return
            except graphlib.CycleError as error:
                cycle = [node for node in error.args[1][:-1] if isinstance(node, Instance)]
            names = [instance.name for instance in (*cycle[:20], cycle[0])]
            key = "depends_on" if cycle[0].step.rule.depends_on else "input"
            message = f"the rules form a cycle ({' -> '.join(names)}): remove one of these inputs or depends_on"
            cycle[0].step.location.error(key, message)
            steps = {instance.step for instance in cycle}
            graph = {node: needs for node, needs in graph.items() if getattr(node, "step", None) not in steps}


def _place_after_needs(start: Instance, ordered: dict[Node, None]) -> bool:
    """Add a node and all that it needs, depth first. False if that leads back to a node on the way."""
    path: dict[Node, Iterator[Node]] = {} if start in ordered else {start: iter(start.needs)}
    while path:
        node = next(reversed(path))
        need = next((need for need in path[node] if need not in ordered), None)
        if need is None:
            ordered[path.popitem()[0]] = None
        elif need in path:
            return False
        else:
            path[need] = iter(need.needs)
    return True


def _is_same_work(one: Instance, other: Instance) -> bool:
    """Two pairs that share a control, or a sample in two groups, ask for the same thing twice."""
    return (
        one.step is other.step
        and (one.inputs, one.outputs) == (other.inputs, other.outputs)
        and all(one.wildcards.get(name) == other.wildcards.get(name) for name in one.step.wildcards)
    )
