"""The paths of `temp_output`, `protected_output`, `ancient` and `benchmark`, for each instance."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gridflow.workflow.plan.model import Instance, Marks
from gridflow.workflow.plan.paths import PathIndex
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
        is_combine = transform and transform.combine and not is_chunk
        ancient = () if is_combine else tuple([path for one in self.ancient for path in one.gather(wildcards)])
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

    def _key(self, path: str) -> str:
        return path_key(path, self.directory)


def match_ancient(instances: Iterable[Instance], directory: str) -> None:
    """Spell them as the inputs do. That has to wait for the links, which add the indexes that a command names."""
    for instance in instances:
        paths, read = instance.marks.ancient, (*instance.inputs, *instance.watched)
        if paths and not set(paths).issubset(read):
            index: PathIndex[str] = PathIndex(directory)
            for path in paths:
                index.add(path, path)
            found = {path: list(index.covering(path_key(path, directory))) for path in read}
            instance.marks = instance.marks._replace(ancient=tuple([path for path in read if found[path]]))
            for path in set(paths).difference(*found.values()):
                instance.step.location.warn("ancient", f'"{path}" is ignored, since it is no input and holds none')
