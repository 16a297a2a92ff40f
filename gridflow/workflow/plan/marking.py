"""The paths of `temp_output`, `protected_output`, `ancient` and `benchmark`, for each instance."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gridflow.workflow.plan.model import Instance, Marks
from gridflow.workflow.plan.paths import index_of
from gridflow.workflow.read.problems import Location
from gridflow.workflow.read.schema import Rule
from gridflow.workflow.read.templates import PathTemplate
from gridflow.workflow.read.text import Glob, path_key


@dataclass(frozen=True, slots=True)
class Marking:
    temporary: list[PathTemplate]
    protected: list[PathTemplate]
    ancient: list[PathTemplate]
    benchmark: list[PathTemplate]
    rule: Rule
    location: Location
    directory: str

    @classmethod
    def of(
        cls, rule: Rule, parse: Callable[[Iterable[str], str], list[PathTemplate]], location: Location, directory: str
    ) -> Marking | None:
        keys = {key: getattr(rule, key) for key in ("temp_output", "protected_output", "ancient")}
        keys["benchmark"] = [rule.benchmark] if rule.benchmark and rule.has_command else []
        temporary, protected, ancient, benchmark = (parse(paths, key) for key, paths in keys.items())
        return cls(temporary, protected, ancient, benchmark, rule, location, directory) if any(keys.values()) else None

    def mark(self, instance: Instance, is_chunk: bool) -> None:
        """The marks of a transform's outputs are for its combine step, if it has one."""
        wildcards, transform = instance.wildcards, self.rule.transform
        ancient = (
            self._ancient(instance) if self.ancient and not (transform and transform.combine and not is_chunk) else ()
        )
        if is_chunk:
            instance.marks = Marks(ancient=ancient)
            return
        if transform:
            wildcards = {transform.split.by: "combine", **wildcards}
        temporary = tuple([template.fill_output(wildcards) for template in self.temporary])
        protected = tuple([template.fill_output(wildcards) for template in self.protected])
        benchmark = self.benchmark[0].fill_output(wildcards) if self.benchmark else None
        declared = set(map(self._key, instance.results))
        marked = {self._key(path): path for path in (*temporary, *protected, *filter(None, [benchmark]))}
        extras = tuple([path for key, path in marked.items() if key not in declared])
        instance.marks = Marks(temporary, protected, ancient, benchmark, extras)
        if benchmark and (self._key(benchmark) in declared or benchmark == instance.log or type(benchmark) is Glob):
            self.location.error(
                "benchmark", f'"{benchmark}" is an output, the log or a glob: give it a path of its own'
            )
        for path in temporary if protected or instance.manifest else ():
            if self._key(path) in map(self._key, (*protected, instance.manifest or ".")):
                self.location.error(
                    "temp_output", f'"{path}" is protected or a manifest, so it has to stay: remove it here'
                )

    def _ancient(self, instance: Instance) -> tuple[str, ...]:
        """As the instance spells them. An index that its command names is linked later, and matched as written."""
        paths = [path for template in self.ancient for path in template.gather(instance.wildcards)]
        if any(type(path) is Glob for path in paths) or not set(paths) <= set(instance.inputs):
            index = index_of(paths, self.directory)
            found = [path for path in instance.inputs if any(index.covering(self._key(path)))]
            inputs = index_of(instance.inputs, self.directory)
            for path in paths:
                if self._key(path) not in inputs.by_key and any(inputs.covering(self._key(path))):
                    self.location.warn(
                        "ancient", f'"{path}" is ignored, since it is only a part of an input: name that input'
                    )
            paths += found
        return tuple(paths)

    def _key(self, path: str) -> str:
        return path_key(path, self.directory)
