"""What one run in a fresh folder makes, worked out with no gridflow and no memory of earlier runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from scripts.rule_oracle import paths, render
from scripts.rule_oracle.workflow import BY_ROW, BY_SAMPLE, Read, Rule, Workflow

Files = dict[str, str]


@dataclass(eq=False)
class Instance:
    rule: Rule
    wildcards: dict[str, str]
    rows: list[dict[str, str]] = field(default_factory=lambda: [{}])
    """The cells of its row, or of each row of its sample."""
    state: Literal["completed", "skipped", "failed", "blocked", "unknown"] = "completed"
    """`unknown` lacks an input. What follows from that is left to a real clean run."""
    needs: list[Instance] = field(default_factory=list, repr=False)
    is_off: bool = False
    """Its condition is false."""
    sought: list[str] = field(default_factory=list)
    """The paths that it reads or asks about."""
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

    @property
    def products(self) -> list[str]:
        return self.outputs + [self.fill(path) for path in paths.extras(self.rule)]

    @property
    def named(self) -> list[Instance]:
        """Those of its needs that `depends_on` names."""
        keys = {read.of for read in self.rule.reads if read.form in ("after", "hidden")}
        return [need for need in self.needs if need.rule.key in keys]

    def gather(self, path: str) -> list[str]:
        """What an input stands for: a path for each row, less the empty ones."""
        return [*filter(None, dict.fromkeys(path.format_map(self.wildcards | row) for row in self.rows))]

    def owns(self, file: str) -> bool:
        return any(paths.covers(output, file) for output in self.products)

    def is_temporary(self, file: str) -> bool:
        return any(paths.covers(self.fill(path), file) for path in paths.temporary(self.rule))

    def protects(self, file: str) -> bool:
        return any(paths.covers(self.fill(path), file) for path in paths.protected(self.rule))


class Model:
    def __init__(
        self,
        workflow: Workflow,
        sources: Files,
        failed: Collection[str] = (),
        by_hand: Callable[[Instance], Files] = lambda instance: instance.made,
        luck: Mapping[str, str] | None = None,
    ) -> None:
        """`failed` has the tags of jobs that fail. `by_hand` gives an instance's files as a person has left them.

        `luck` has, by tag, the number that the latest job of an erratic rule drew.
        """
        self.workflow, self.files, self._luck = workflow, dict(sources), luck or {}
        self.instances: list[Instance] = []
        found = workflow.has_checkpoint
        groups = workflow.groups
        groups[[*groups][-1]] += workflow.found_samples if found else ()
        self._members = [(group, sample) for group, members in groups.items() for sample in members]
        self._pairs = workflow.pairs + (workflow.found_pairs if found else ()) if workflow.has_pairs else ()
        for rule in workflow.rules:
            for instance in () if rule.is_dropped else self._instances(rule):
                self.instances.append(instance)
                self._run(instance, instance.tag in failed)
                if instance.state == "completed":
                    instance.files = by_hand(instance)
                    self.files |= instance.files

    def wanted(self, target: Rule | None = None) -> list[Instance] | None:
        """The instances that a run concerns, or None if the model cannot tell what that run does."""
        targets = (
            [target] if target else [rule for rule in self.workflow.rules if rule.is_target and not rule.is_dropped]
        )
        keys = {rule.key for rule in targets}
        chosen = [instance for instance in self.instances if instance.rule.key in keys or not keys]
        is_idle = not chosen or (keys and any(instance.state == "skipped" for instance in chosen))
        is_idle = is_idle or all(instance.rule.is_reference for instance in self.instances)
        if is_idle or any(instance.state == "unknown" for instance in self.instances):
            return None
        found = {instance.tag: instance for instance in chosen}
        for instance in chosen:
            # Nothing is made for the sake of an instance that does not run.
            new = [need for need in instance.needs if need.tag not in found and instance.state != "skipped"]
            found |= {need.tag: need for need in new}
            chosen += new
        return list(found.values())

    def _instances(self, rule: Rule) -> Iterator[Instance]:
        if rule.fan not in BY_SAMPLE:
            yield from (Instance(rule, wildcards) for wildcards in self._fan(rule))
            return
        for group, sample in self._members:
            wildcards = {"group": group, "sample": sample}
            rows = [cells | {"row": str(number)} for number, cells in enumerate(self.workflow.rows(sample), 1)]
            if rule.fan in BY_ROW:
                yield from (Instance(rule, wildcards | {rule.fan: row[rule.fan]}, [row]) for row in rows)
            else:
                yield Instance(rule, wildcards, rows)

    def _fan(self, rule: Rule) -> list[dict[str, str]]:
        if rule.fan == "pair":
            return [
                {"pair_id": pair, "experiment": f"T{pair}", "control": self.workflow.control} for pair in self._pairs
            ]
        if rule.fan == "none":
            return [{}]
        return [{"value" if rule.fan == "value" else "piece": value} for value in self.workflow.values]

    def _run(self, instance: Instance, fails: bool) -> None:
        rule, inputs, is_absent = instance.rule, [], False
        can_do_without = rule.is_lenient and not (rule.is_optional or rule.splits_files)
        # gridflow puts gathered and then expanded inputs after the declared ones.
        places = {"gather": 1, "expand": 2, "hidden": 3, "config": 3}
        for read in sorted(rule.reads, key=lambda read: places.get(read.form, 0)):
            producers = [other for other in self.instances if other.rule.key == read.of]
            wanted = list(self._paths(instance, read, producers))
            is_whole = read.form in ("glob", "literal", "folder", "after")
            instance.needs += [p for p in producers if is_whole or any(w.startswith(p.outputs[0]) for w in wanted)]
            instance.sought += wanted
            for path in wanted:
                inputs += (matches := sorted(file for file in self.files if paths.covers(path, file)))
                makers = [p for p in producers if is_whole or any(map(path.startswith, p.outputs))]
                is_spared = can_do_without and makers and all(p.is_off for p in makers)
                is_absent |= not (matches or is_spared)
        instance.sought += paths.outputs(self.workflow.rule(rule.reads[0].of)) if rule.when == "made" else []
        instance.needs += [other for other in self.instances if other.rule.is_reference and other is not instance]
        is_blocked = any(need.state in ("failed", "blocked") for need in instance.needs)
        if not self._is_on(instance):
            instance.is_off = True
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
            instance.made = self._write(instance) | {instance.fill(path): "side\n" for path in paths.extras(rule)}

    def _paths(self, instance: Instance, read: Read, producers: list[Instance]) -> Iterator[str]:
        if read.form in ("expand", "gather"):
            for producer in producers:
                yield from producer.outputs if read.form == "gather" else producer.outputs[:1]
            if not producers:
                yield "nothing"
        elif read.form != "after":
            for path in paths.read_paths(self.workflow, instance.rule, read):
                yield from instance.gather(path)

    def _is_on(self, instance: Instance) -> bool:
        rule = instance.rule
        if rule.when == "wildcard":
            return (instance.wildcards["sample"] != "S2") == rule.is_on
        if rule.when == "metadata":
            return (int(instance.rows[0]["depth"]) > 30) == rule.is_on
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
        text += self._luck.get(instance.tag, "0" * 8) if instance.rule.is_erratic else ""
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
