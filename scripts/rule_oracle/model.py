"""What one run in a fresh folder makes, worked out with no gridflow and no memory of earlier runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal

from scripts.rule_oracle import paths, render
from scripts.rule_oracle.workflow import Read, Rule, Workflow

Files = dict[str, str]


@dataclass
class Instance:
    rule: Rule
    wildcards: dict[str, str]
    state: Literal["completed", "skipped", "failed", "blocked", "unknown"] = "completed"
    """`unknown` lacks an input. What follows from that is left to a real clean run."""
    needs: list[Instance] = field(default_factory=list, repr=False)
    read: Files = field(default_factory=dict)
    made: Files = field(default_factory=dict)
    """What its command writes."""
    files: Files = field(default_factory=dict)
    """The same, with what a person has changed."""

    def fill(self, text: str) -> str:
        return text.format_map(self.wildcards)

    @property
    def tag(self) -> str:
        return self.fill(paths.tag(self.rule))

    @property
    def outputs(self) -> list[str]:
        return [self.fill(path) for path in paths.outputs(self.rule)]

    def owns(self, file: str) -> bool:
        return any(paths.covers(output, file) for output in self.outputs)


class Model:
    def __init__(
        self,
        workflow: Workflow,
        sources: Files,
        failed: Collection[str] = (),
        by_hand: Callable[[Instance], Files] = lambda instance: {},
    ) -> None:
        """`failed` has the tags of jobs that fail. `by_hand` gives a person's files that count for an instance."""
        self.workflow, self.files = workflow, dict(sources)
        self.instances: list[Instance] = []
        found = workflow.has_checkpoint
        groups = workflow.groups
        groups[[*groups][-1]] += workflow.found_samples if found else ()
        self._members = [(group, sample) for group, members in groups.items() for sample in members]
        self._pairs = workflow.pairs + (workflow.found_pairs if found else ()) if workflow.has_pairs else ()
        for rule in workflow.rules:
            for wildcards in () if rule.is_dropped else self._fan(rule):
                self.instances.append(instance := Instance(rule, wildcards))
                self._run(instance, instance.tag in failed)
                if instance.state == "completed":
                    instance.files = instance.made | by_hand(instance)
                    self.files |= instance.files

    def wanted(self, target: Rule | None = None) -> list[Instance] | None:
        """The instances that a run concerns, or None if the model cannot tell what that run does."""
        targets = (
            [target] if target else [rule for rule in self.workflow.rules if rule.is_target and not rule.is_dropped]
        )
        keys = {rule.key for rule in targets}
        chosen = [instance for instance in self.instances if instance.rule.key in keys or not keys]
        is_idle = not chosen or (keys and any(instance.state == "skipped" for instance in chosen))
        if is_idle or any(instance.state == "unknown" for instance in self.instances):
            return None
        found = {instance.tag: instance for instance in chosen}
        for instance in chosen:
            # Nothing is made for the sake of an instance that does not run.
            new = [need for need in instance.needs if need.tag not in found and instance.state != "skipped"]
            found |= {need.tag: need for need in new}
            chosen += new
        return list(found.values())

    def _fan(self, rule: Rule) -> list[dict[str, str]]:
        if rule.fan in ("sample", "group"):
            return [{"group": group, "sample": sample} for group, sample in self._members]
        if rule.fan == "pair":
            return [
                {"pair_id": pair, "experiment": f"T{pair}", "control": self.workflow.control} for pair in self._pairs
            ]
        if rule.fan == "none":
            return [{}]
        return [{"value" if rule.fan == "value" else "piece": value} for value in self.workflow.values]

    def _run(self, instance: Instance, fails: bool) -> None:
        rule, inputs, is_absent = instance.rule, [], False
        # gridflow puts gathered and then expanded inputs after the declared ones.
        for read in sorted(rule.reads, key=lambda read: {"gather": 1, "expand": 2, "hidden": 3}.get(read.form, 0)):
            producers = [other for other in self.instances if other.rule.key == read.of]
            wanted = list(self._paths(instance, read, producers))
            is_whole = read.form in ("glob", "literal", "folder", "after")
            instance.needs += [p for p in producers if is_whole or any(w.startswith(p.outputs[0]) for w in wanted)]
            for path in wanted:
                inputs += (matches := sorted(file for file in self.files if paths.covers(path, file)))
                is_absent |= not matches
        is_blocked = any(need.state in ("failed", "blocked") for need in instance.needs)
        if not self._is_on(rule):
            instance.state = "unknown" if rule.when == "made" and is_blocked else "skipped"
        elif is_blocked:
            instance.state = "blocked"
        elif is_absent:
            is_plain = all(read.form == "plain" for read in rule.reads)
            instance.state = "skipped" if rule.is_optional and is_plain else "unknown"
        elif fails:
            instance.state = "failed"
        else:
            instance.read = {file: self.files[file] for file in inputs}
            instance.made = self._write(instance)

    def _paths(self, instance: Instance, read: Read, producers: list[Instance]) -> Iterator[str]:
        if read.form in ("expand", "gather"):
            for producer in producers:
                yield from producer.outputs if read.form == "gather" else producer.outputs[:1]
            if not producers:
                yield "nothing"
        elif read.form != "after":
            yield instance.fill(paths.read_path(self.workflow, instance.rule, read))

    def _is_on(self, rule: Rule) -> bool:
        if rule.when == "made":
            return paths.outputs(self.workflow.rule(rule.reads[0].of))[0] in self.files
        return rule.is_on or rule.when in ("always", "twin")

    def header(self, instance: Instance) -> str:
        paired = [name for pair in self._pairs for name in (f"T{pair}", self.workflow.control)]
        known = {
            "list": f"a {self.workflow.value('list')}",
            "samples_list": ",".join(dict.fromkeys([*(sample for _, sample in self._members), *paired])),
            "pairs_list": ",".join(self._pairs),
        }
        text = render.header(instance.rule)
        for use in set(instance.rule.uses) & render.WORDS.keys():
            text = text.replace(render.WORDS[use], known.get(use) or self.workflow.value(use))
        return instance.fill(text) + (f" {self.workflow.value('pre_exec')}" if "pre_exec" in instance.rule.uses else "")

    def _write(self, instance: Instance) -> Files:
        rule, header, (first, *others) = instance.rule, self.header(instance), instance.outputs
        if rule.makes == "transform":
            chunks = "".join(_work(rule, f"{header} {piece}", _show(read)) for piece, read in self._pieces(instance))
            return {first: chunks if rule.aggregates else _work(rule, header, chunks)}
        text = _work(rule, header, _show(instance.read))
        if rule.makes in ("glob", "folder"):
            pattern = first if rule.makes == "glob" else f"{first}/part*.txt"
            parts = [text, "second\n", "third\n"][: (len(text) - 1) % 3 + 1]
            return {pattern.replace("*", str(number)): part for number, part in enumerate(parts, 1)}
        if "script" in rule.uses:
            text += f"{self.workflow.value('script')}\n"
        second = render.findings(self.workflow) if rule.makes == "findings" else f"{header}\n"
        return {first: "" if rule.makes == "marker" else text} | dict.fromkeys(others, second)

    def _pieces(self, instance: Instance) -> list[tuple[str, Files]]:
        if instance.rule.split == "glob":
            return [(file, {file: text}) for file, text in instance.read.items()]
        values = self.workflow.values
        return [(str(piece), instance.read) for piece in (range(len(values)) if instance.rule.split == "n" else values)]


def _show(files: Files) -> str:
    return "".join(f"< {file}\n{text}" for file, text in files.items())


def _work(rule: Rule, header: str, piped: str) -> str:
    return f"{header}\n{piped}" if rule.keeps == "all" else f"{header} {len(piped.splitlines())} lines\n"
