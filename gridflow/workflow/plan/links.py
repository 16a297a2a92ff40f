"""Which instance waits for which: by equal paths, by globs, by folders and by `depends_on`."""

from __future__ import annotations

import fnmatch
import functools
import graphlib
import re
from collections.abc import Iterable, Iterator, Sequence

from gridflow.errors import did_you_mean
from gridflow.workflow.plan.expansion import Expansion
from gridflow.workflow.plan.model import Barrier, Instance, Node, Step
from gridflow.workflow.read.text import GLOB_PART, Glob, parents, path_key, starting_with


class Linker:
    def __init__(self, active: Sequence[Expansion], disabled: Sequence[Expansion], directory: str) -> None:
        self.producers: dict[str, Instance] = {}
        self.instances: dict[str, Instance] = {}
        self.sources: list[tuple[Instance, str]] = []
        """The inputs that no rule makes."""
        self._active = {expansion.rule.name: expansion for expansion in active}
        self._disabled = {expansion.rule.name: expansion for expansion in disabled}
        self._directory = directory
        self._rule_barriers: dict[str, Barrier] = {}
        self._path_barriers: dict[tuple[str, Step], Barrier | None] = {}
        self._glob_outputs: dict[str, list[tuple[str, Instance]]] = {}
        """By the text before the first wildcard, so that a path is not tried against those of every sample."""
        for expansion in active:
            expansion.instances = [instance for instance in expansion.instances if self._register(instance)]
        for expansion in active:
            self._link(expansion)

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
        keys = [path_key(path, self._directory) for path in instance.outputs]
        location = instance.step.location
        if keys and (other := self.producers.get(keys[0])) and _is_same_work(instance, other):
            return False
        if (other := self.instances.setdefault(instance.name, instance)) is not instance:
            location.error("name", f'"{instance.name}" also names an instance of "{other.step.rule.name}": rename one')
            return False
        for key, path in zip(keys, instance.outputs, strict=True):
            if (other := self.producers.setdefault(key, instance)) is not instance:
                fix = "put the rule's wildcards into the path" if other.step is instance.step else "change one of them"
                location.error("output", f'"{path}" is an output of both "{other.name}" and "{instance.name}": {fix}')
            if type(path) is Glob:
                pattern = path_key(path.pattern, self._directory)
                self._glob_outputs.setdefault(GLOB_PART.split(pattern)[0], []).append((pattern, instance))
        return True

    def _link(self, expansion: Expansion) -> None:
        shared = list(self._named_needs(expansion, set()))
        if condition := expansion.step.condition:
            shared += filter(None, (self.producers.get(path_key(path, self._directory)) for path in condition.paths))
        for instance in expansion.instances:
            needs = list(shared)
            for path in instance.inputs:
                need = self._maker(instance, path)
                if need is instance:
                    expansion.location.error("output", f'"{path}" is also an input of the rule: write to another path')
                elif need is None:
                    self.sources.append((instance, path))
                else:
                    needs.append(need)
            instance.needs = tuple(needs if len(needs) < 2 else dict.fromkeys(needs))

    def _named_needs(self, expansion: Expansion, seen: set[str]) -> Iterator[Node]:
        for name in expansion.rule.depends_on:
            if name in self._active:
                if name not in self._rule_barriers:
                    self._rule_barriers[name] = Barrier(tuple(self._active[name].instances))
                yield self._rule_barriers[name]
            elif name in self._disabled:
                # A rule that is switched off does not block, but what it would have waited for still comes first.
                if name not in seen:
                    seen.add(name)
                    yield from self._named_needs(self._disabled[name], seen)
            elif name in self.instances:
                yield self.instances[name]
            else:
                hint = did_you_mean(name, [*self._active, *self._disabled])
                expansion.location.error("depends_on", f'there is no rule "{name}"{hint}')

    def _maker(self, instance: Instance, path: str) -> Node | None:
        key = path_key(path, self._directory)
        if producer := self.producers.get(key):
            return producer
        for folder in parents(key):
            if (producer := self.producers.get(folder)) and producer is not instance:
                return producer
        if type(path) is Glob or key in self._folders:
            if (key, instance.step) not in self._path_barriers:
                found = (
                    self._matching(path_key(path.pattern, self._directory)) if type(path) is Glob else self._within(key)
                )
                makers = tuple(dict.fromkeys(maker for maker in found if maker.step is not instance.step))
                self._path_barriers[key, instance.step] = Barrier(makers) if makers else None
            return self._path_barriers[key, instance.step]
        for length in range(len(key) + 1) if self._glob_outputs else ():
            for pattern, maker in self._glob_outputs.get(key[:length], ()):
                if _regex(pattern).fullmatch(key):
                    return maker
        return None

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {folder for key in self.producers for folder in parents(key)}

    @functools.cached_property
    def _sorted_outputs(self) -> list[str]:
        return sorted(self.producers)

    def _within(self, folder: str) -> Iterator[Instance]:
        return (self.producers[key] for key in starting_with(f"{folder}/", self._sorted_outputs))

    def _matching(self, pattern: str) -> Iterator[Instance]:
        expression = _regex(pattern)
        for key in starting_with(GLOB_PART.split(pattern)[0], self._sorted_outputs):
            if expression.fullmatch(key) or any(map(expression.fullmatch, parents(key))):
                yield self.producers[key]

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


@functools.lru_cache(maxsize=4096)
def _regex(pattern: str) -> re.Pattern[str]:
    """Matches the paths that a glob would, were they on the disk."""
    wildcards = {"*": "[^/]*", "**": ".*", "?": "[^/]"}
    parts = GLOB_PART.split(pattern)
    expression = "".join(
        wildcards.get(part[:2]) or fnmatch.translate(part)[:-2] if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    return re.compile(expression.replace(".*/", "(?:.*/)?"))
