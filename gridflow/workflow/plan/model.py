"""A planned workflow: the steps that rules become, and their instances."""

from __future__ import annotations

import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gridflow.environments import Environment, Files
from gridflow.model import Request, Task
from gridflow.workflow.plan.conditions import Condition
from gridflow.workflow.plan.hiding import marked, with_masked_logs, with_values
from gridflow.workflow.plan.isolation import Isolation
from gridflow.workflow.plan.paths import PathIndex
from gridflow.workflow.plan.site import Site
from gridflow.workflow.read.manifests import Manifest
from gridflow.workflow.read.problems import Location, Problems
from gridflow.workflow.read.schema import Rule
from gridflow.workflow.read.secrets import MASK, Secret
from gridflow.workflow.read.templates import Entries, Pieces, Wildcards, render
from gridflow.workflow.read.text import GLOB_PART, Glob, quote


@dataclass(slots=True, eq=False)
class Step:
    """What the instances of a rule share. A transform has two steps: its map and its combine."""

    rule: Rule
    location: Location
    request: Request
    environment: Environment | None
    command: Pieces
    hooks: Mapping[str, Pieces]
    definition: str
    """A digest of the text as it is written, and of the environment."""
    text: str
    """A digest of the command, with all put in that its instances share."""
    config: Mapping[str, str]
    """A digest of each config value that the command uses."""
    wildcards: Sequence[str]
    """Those that the command uses."""
    outside_paths: Sequence[str] = ()
    """Absolute paths among the config values, which a container has to see."""
    scripts: Sequence[str] = ()
    writes_log: bool = False
    secrets: Mapping[str, Secret] = field(default_factory=dict)
    """The whole workflow's, by variable: a command may print a file into which another has written one."""
    is_strict: bool = True
    isolation: Isolation | None = None
    shares: Mapping[str, int] = field(default_factory=dict)
    """What each instance takes of the plan's `pools` while it has a job."""
    methods: Mapping[str, object] = field(default_factory=dict)
    """The config, the params and the environment that it runs with, for people."""
    is_temporary: bool = False
    """Whether all its outputs are temporary, provided that something reads them."""
    makes_chunks: bool = False
    """Whether its outputs are chunks that go after a run that succeeds."""
    builds_reference: bool = False
    program: str | None = None
    """For a derived index that no rule names: the program without which it is not tried again."""
    uses_columns: bool = False
    """Whether its outputs name a column of the sheet, so that its instances' names depend on other rows."""
    varying_inputs: Sequence[int] = ()
    """The positions in the rule's `input` that have wildcards."""
    splits: Glob | None = None
    """The glob of whose files each instance takes one."""
    condition: Condition | None = None
    """A `when` that asks about files which the run may yet make."""
    names_cohort: bool = False
    """Whether the command holds a list of samples or pairs."""
    after: tuple[Node, ...] = ()
    """What `depends_on` names."""
    unordered: set[Step] = field(default_factory=set)
    """Those whose files its inputs can stand for, and that do not come before it. It is one of them."""


class Marks(NamedTuple):
    """The paths that a rule sets apart."""

    temporary: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    ancient: tuple[str, ...] = ()
    benchmark: str | None = None
    extras: tuple[str, ...] = ()
    """Those of the files that it writes which are not in {output}. The command need not leave them."""


NO_MARKS = Marks()


@dataclass(slots=True, eq=False)
class Instance:
    name: str
    step: Step
    wildcards: Wildcards
    outputs: tuple[str, ...]
    log: str | None = None
    inputs: tuple[str, ...] = ()
    watched: tuple[str, ...] = ()
    """Files that it reads, and that are not in {input}: its script, its split's file, an index, a link's target."""
    manifest: str | None = None
    needs: tuple[Node, ...] = ()
    counts: tuple[int, ...] = ()
    """How many inputs each entry of the rule's list stands for, unless each is one."""
    marks: Marks = NO_MARKS

    @property
    def results(self) -> tuple[str, ...]:
        """What its command has to leave: its outputs, with the manifest of a checkpoint rule."""
        return (*self.outputs, self.manifest) if self.manifest and self.manifest not in self.outputs else self.outputs

    @property
    def products(self) -> tuple[str, ...]:
        """All that it may write."""
        return self.outputs if self.marks is NO_MARKS and not self.manifest else self.results + self.marks.extras

    @property
    def varying_inputs(self) -> Sequence[str]:
        """Those that are its own, unlike a genome that all samples share; or all, if it has none such."""
        entries = self._entries(self.inputs)
        return [path for position in self.step.varying_inputs for path in entries.at(position)] or self.inputs

    def command(self, pieces: Pieces | None = None, spell: Callable[[Secret], str] = lambda secret: MASK) -> str:
        """To be shown. What runs is in `task` and `hook_task`."""
        files = {"input": self.inputs, "output": self.outputs, "log": (self.log or "",)}
        if self.step.isolation:
            files = self.step.isolation.spelled(files)
        if self.counts:
            files["input"] = self._entries(files["input"])
        return render(self.step.command if pieces is None else pieces, self.wildcards, files, spell)

    def own_log(self) -> str | None:
        """The rule's log, if the command writes it itself."""
        return self.log if self.log and (self.step.writes_log or self.log in self.command()) else None

    def fingerprint(self) -> str:
        """A digest of what the instance puts into its step's command."""
        values = [self.wildcards[name] for name in self.step.wildcards]
        if self.counts or self.marks.extras:
            # To protect a file is no reason to make it again.
            values += [
                *map(str, self.counts),
                *(path for path in self.marks.extras if path not in self.marks.protected),
            ]
        return digest("\0".join([*self.inputs, "", *self.results, "", *values]))

    def task(self, preamble: str = "", setting: str = "") -> Task:
        """`preamble` runs before the environment is entered, and `setting` inside it."""
        step = self.step
        statement, command = self._texts(step.command)
        command = setting + command
        if step.isolation:
            linked = self.watched if step.isolation.mode == "scratch" else (*self.inputs, *self.watched)
            command = step.isolation.wrap(command, self.name, linked, self.products, self.log)
        inputs, outputs = plain_paths(self.inputs), plain_paths(self.results)
        globs, identity = [path for path in self.inputs if type(path) is Glob], None
        if step.environment:
            read, written = (*inputs, *step.outside_paths), (*outputs, self.log) if self.log else outputs
            identity = preamble + self._masking(step.environment.identity(command, step.request, Files(read, written)))
            # A container mounts an output's folder. A glob's is the last one before its first wildcard.
            written += plain_paths(self.marks.extras)
            written += tuple(f"{GLOB_PART.split(path.pattern)[0]}_" for path in self.products if type(path) is Glob)
            files = Files((*read, *plain_paths(self.watched)), written, [quote(path) for path in globs])
            command = step.environment.wrap(command, step.request, files)
        command = preamble + self._masking(command)
        watched = inputs + tuple([path.pattern for path in globs])
        return Task(statement, command, step.request, self.name, inputs, outputs, identity, watched)

    def hook_task(self, key: str, request: Request) -> Task:
        statement, command = self._texts(self.step.hooks[key])
        return Task(statement, self._masking(command), request, f"{self.name}:{key}")

    def _texts(self, pieces: Pieces) -> tuple[str, str]:
        """What the journal keeps, and what bash runs."""
        lenient = "" if self.step.is_strict else "set +u; "
        if not self.step.secrets:
            return (text := self.command(pieces)), lenient + text
        # Adoption looks at the files that a statement names, and would take the mask for a glob.
        statement = self.command(pieces, lambda secret: f"{{config.{secret.key}}}")
        return statement, lenient + with_values(self.command(pieces, marked), self.step.secrets)

    def _entries(self, paths: Sequence[str]) -> Entries:
        entries = Entries(paths)
        entries.counts = self.counts
        return entries

    def _masking(self, command: str) -> str:
        log = None if self.log in self.outputs else self.log
        return with_masked_logs(command, self.step.secrets, log) if self.step.secrets else command

    def depends_on(self) -> list[str]:
        names = [one.name for need in self.needs for one in instances_of(need)]
        return names if len(self.needs) < 2 else list(dict.fromkeys(names))


@dataclass(slots=True, eq=False)
class Barrier:
    """Many instances that many others wait for. Through it they need N + M links instead of N * M."""

    needs: tuple[Instance, ...]


Node = Instance | Barrier


@dataclass(frozen=True, slots=True)
class Findings:
    """What a run has learnt that the rule file could not say."""

    manifests: Mapping[str, Manifest | None] = field(default_factory=dict)
    """By the instance of a checkpoint rule, in the order of their finding. One that was skipped has none."""
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By rule, the files that its `split.glob` matched."""


@dataclass(frozen=True, slots=True)
class OpenSplit:
    """A `split.glob` whose files are not known yet."""

    step: Step
    glob: Glob
    stand_ins: list[Instance]
    """They have the glob in the place of a file, and never run."""


@dataclass
class Plan:
    name: str
    site: Site
    problems: Problems
    nodes: list[Node]
    """Each after all that it needs."""
    outputs: PathIndex[Instance]
    """For the whole workflow, whatever the targets."""
    by_name: dict[str, Instance]
    """Likewise."""
    findings: Findings
    replan: Callable[[Findings], Plan]
    whole_cohort: Callable[[], tuple[dict[str, Instance], PathIndex[Instance]]]
    """By name and by output, the instances that there are if `--samples` leaves out nothing."""
    own_files: set[str]
    """By `path_key`, the rule files, sheets and scripts."""
    pools: Mapping[str, int] = field(default_factory=dict)
    """The size of each resource group and budget."""
    behind_links: set[str] = field(default_factory=set)
    """The outputs that an instance reads through a link."""
    named: set[Instance] = field(default_factory=set)
    """Those that `--target` names."""
    forced: set[Instance] = field(default_factory=set)
    switched_off: Sequence[Instance] = ()
    """Those whose condition is false, whatever the targets."""
    skipped: dict[Instance, str] = field(default_factory=dict)
    """Those that are left out, each with the reason."""
    questions: dict[Node, OpenSplit | Instance] = field(default_factory=dict)
    """The splits and the checkpoint rule that can be read once a node is done. The plan is then made again."""
    held: set[Instance] = field(default_factory=set)
    """Those that an answer can change, and that must not start before it."""
    growing: set[str] = field(default_factory=set)
    """The rules that may yet get more instances, even outside the targets."""

    @property
    def is_final(self) -> bool:
        return not self.growing

    @functools.cached_property
    def logs(self) -> PathIndex[Instance]:
        logs: PathIndex[Instance] = PathIndex(self.directory)
        for instance in self.by_name.values():
            if instance.log:
                logs.add(instance.log, instance)
        return logs

    @functools.cached_property
    def unmade(self) -> PathIndex[Instance]:
        """The outputs of those that are switched off."""
        unmade: PathIndex[Instance] = PathIndex(self.directory)
        for instance in self.switched_off:
            for path in instance.outputs:
                unmade.add(path, instance)
        return unmade

    @property
    def directory(self) -> str:
        return self.site.options.directory

    @property
    def instances(self) -> list[Instance]:
        return [node for node in self.nodes if isinstance(node, Instance)]

    @property
    def steps(self) -> list[Step]:
        return list(dict.fromkeys(instance.step for instance in self.instances))


def instances_of(node: Node) -> tuple[Instance, ...]:
    return node.needs if isinstance(node, Barrier) else (node,)


def with_ancestors(wanted: set[Node], nodes: Sequence[Node]) -> set[Node]:
    for node in reversed(nodes):
        if node in wanted:
            wanted.update(node.needs)
    return wanted


def steps_before(instances: Iterable[Instance]) -> dict[Step, set[Step]]:
    before: dict[Step, set[Step]] = defaultdict(set)
    for step, need in {(instance.step, need) for instance in instances for need in instance.needs}:
        before[step].update(one.step for one in instances_of(need))
    return before


def comes_after(step: Step, other: Step, before: Mapping[Step, set[Step]]) -> bool:
    seen, pending = {step}, [step]
    while pending:
        pending += (found := before.get(pending.pop(), set()) - seen)
        seen |= found
    return other in seen


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=12).hexdigest()


def plain_paths(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple([path.rstrip("/") or path for path in paths if type(path) is not Glob])
