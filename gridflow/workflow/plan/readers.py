"""Which outputs are temporary, and which instances read them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gridflow.workflow.plan.model import Instance, Node, Plan, Step, instances_of
from gridflow.workflow.plan.paths import PathIndex
from gridflow.workflow.read.text import Glob, path_key


@dataclass(slots=True, eq=False)
class Reading:
    """One input, or one name in `depends_on`. Through it N readers of M makers need N + M links."""

    makers: tuple[Instance, ...]
    readers: list[Instance] = field(default_factory=list)


class Readers:
    """The temporary files of one instance stay and go together, since a reader often names only one of them."""

    def __init__(self, plan: Plan) -> None:
        self.paths: dict[Instance, tuple[str, ...]] = {}
        """The temporary outputs, by their maker."""
        self.of_reader: dict[Instance, list[Reading]] = {}
        self.of_maker: dict[Instance, list[Reading]] = defaultdict(list)
        self._plan, self._directory = plan, plan.directory
        self.index: PathIndex[Instance] = PathIndex(plan.directory)
        self._readings: dict[tuple[Step, str] | Node, Reading] = {}
        # To remove what a link leads to would break the link.
        linked = {maker for path in plan.behind_links for maker in plan.outputs.overlapping(path)}
        for instance in plan.by_name.values():
            if _has_temporary(instance) and instance not in linked and (paths := self._paths_of(instance)):
                self.paths[instance] = paths
                for path in paths:
                    self.index.add(path, instance)
        for instance in plan.by_name.values() if self.paths else ():
            if instance.step.command and instance.needs:
                self._add_reader(instance)
        if plan.is_final:
            self._keep_unread()

    def makers(self, reader: Instance) -> Iterator[Instance]:
        return (maker for reading in self.of_reader.get(reader, ()) for maker in reading.makers)

    def readers(self, maker: Instance) -> Iterator[Instance]:
        return (reader for reading in self.of_maker.get(maker, ()) for reader in reading.readers)

    def _paths_of(self, instance: Instance) -> tuple[str, ...]:
        if instance.step.makes_chunks:
            return instance.outputs
        if not instance.step.is_temporary:
            return instance.marks.temporary
        staying = {self._key(path) for path in (*instance.marks.protected, instance.manifest) if path}
        return (*(path for path in instance.outputs if self._key(path) not in staying), *instance.marks.temporary)

    def _add_reader(self, reader: Instance) -> None:
        step = reader.step
        asked = step.condition.paths(reader.wildcards) if step.condition else ()
        found = [self._of_path(step, path) for path in (*reader.inputs, *reader.watched, *filter(None, asked))]
        found += map(self._of_need, step.after)
        if readings := [reading for reading in dict.fromkeys(found) if reading.makers]:
            self.of_reader[reader] = readings
            for reading in readings:
                reading.readers.append(reader)

    def _of_path(self, step: Step, path: str) -> Reading:
        if not (reading := self._readings.get((step, path))):
            makers: Iterable[Instance] = self.index.overlapping(path)
            if type(path) is Glob or self._key(path) in self._plan.outputs.folders:
                makers = (maker for maker in makers if maker.step not in step.unordered)
            elif self._key(path) not in self._plan.outputs.by_key:
                # A rule can read a source that lies in its own output folder.
                makers = (maker for maker in makers if maker.step is not step)
            reading = self._readings[step, path] = self._new(makers)
        return reading

    def _of_need(self, need: Node) -> Reading:
        """What `depends_on` names may be read without a word. A rule with no command stands for what it gathers."""
        if not (reading := self._readings.get(need)):
            named, seen = list(instances_of(need)), {need}
            for instance in named:
                gathered = () if instance.step.command else [one for one in instance.needs if one not in seen]
                seen.update(gathered)
                named += (one for node in gathered for one in instances_of(node))
            makers = (one for one in named if one in self.paths and not one.step.makes_chunks)
            reading = self._readings[need] = self._new(makers)
        return reading

    def _new(self, makers: Iterable[Instance]) -> Reading:
        reading = Reading(tuple(dict.fromkeys(makers)))
        for maker in reading.makers:
            self.of_maker[maker].append(reading)
        return reading

    def _keep_unread(self) -> None:
        for maker in [one for one in self.paths if one.step.is_temporary and one not in self.of_maker]:
            if maker.marks.temporary:
                self.paths[maker] = maker.marks.temporary
            else:
                del self.paths[maker]

    def _key(self, path: str) -> str:
        return path_key(path, self._directory)


def _has_temporary(instance: Instance) -> bool:
    return instance.step.is_temporary or instance.step.makes_chunks or bool(instance.marks.temporary)
