"""A generated workflow. Every value is a valid one, and every default is the simplest choice."""

from __future__ import annotations

from typing import Literal

from scripts.oracle.history import Part

Setting = Literal[
    "config", "list", "argument", "profile", "include", "params", "envvars", "prelude", "pre_exec", "script", "venv",
    "modules", "threads", "memory", "metadata", "resources",
]  # fmt: skip
Use = Literal[Setting, "samples_list", "pairs_list"]
Fan = Literal["none", "sample", "group", "pair", "value", "scatter", "lane", "row"]
Makes = Literal["file", "two", "marker", "glob", "folder", "transform", "findings"]
Form = Literal["plain", "inside", "glob", "literal", "folder", "expand", "gather", "after", "hidden", "cells", "config"]
When = Literal["always", "config", "file", "made", "twin", "wildcard", "metadata"]
Temporary = Literal["no", "all", "first", "extra"]
Isolation = Literal["none", "scratch", "minimal", "shallow", "full"]

BY_ROW = ("lane", "row")
BY_SAMPLE = ("sample", "group", *BY_ROW)


class Read(Part):
    of: int | None = None
    """The key of an earlier rule. Without one, it reads sources."""
    form: Form = "plain"
    """`inside` names a member of a folder, and `literal` writes its glob in the command. `after` is only a
    `depends_on`; with `hidden`, the command also reads that rule's file. `cells` are two columns of the sheet, of
    which one may be empty. With `config`, only the command names a reference, and a reference has its
    source from `reference_dir`. A form that cannot apply becomes
    another."""


class Rule(Part):
    key: int
    fan: Fan = "none"
    reads: tuple[Read, ...] = ()
    makes: Makes = "file"
    """`findings` is a checkpoint rule."""
    writes: Literal["anew", "append", "if-absent"] = "anew"
    keeps: Literal["all", "count"] = "all"
    """With `count`, only the number of input lines reaches the output, so a changed input can give the same bytes."""
    uses: tuple[Use, ...] = ()
    when: When = "always"
    """`made` asks for the file of the first rule that it reads. A `twin` is two rules that take turns."""
    is_on: bool = True
    """A condition on a wildcard or on metadata holds for the other instances when this is false."""
    temporary: Temporary = "no"
    """`all` is `temporary = true`. The others are a `temp_output`: the first output, or a file that is no output."""
    is_protected: bool = False
    """Its first output is."""
    is_erratic: bool = False
    """Each of its jobs writes other bytes."""
    is_reference: bool = False
    isolation: Isolation = "none"
    checksum: Literal["md5", "sha256"] | None = None
    has_benchmark: bool = False
    has_ancient_input: bool = False
    has_auto_memory: bool = False
    has_base: bool = False
    """It takes its settings through `extends`."""
    is_strict: bool = True
    is_lenient: bool = False
    """Its command passes over an input that is not there."""
    is_indexed: bool = False
    """Its command takes each input by position."""
    is_sequenced: bool = False
    """An execution group stands for its `depends_on`."""
    split: Literal["n", "values", "glob"] = "n"
    aggregates: bool = False
    cleans_up: bool = False
    is_optional: bool = False
    is_required: bool = True
    is_target: bool = False
    is_included: bool = False
    is_dropped: bool = False
    has_names: bool = False
    has_log: bool = False
    retries: int = 0
    pack: int | Literal["auto"] | None = None
    edits: int = 0
    renames: int = 0
    moves: int = 0

    @property
    def name(self) -> str:
        return f"r{self.key}{'x' * self.renames}"

    @property
    def full_name(self) -> str:
        """As `-t` and `depends_on` give it. Of twins it names the one whose turn it is."""
        return self.prefix + self.name + (("a" if self.is_on else "b") if self.when == "twin" else "")

    @property
    def splits_files(self) -> bool:
        return self.makes == "transform" and self.split == "glob"

    @property
    def prefix(self) -> str:
        return "lib::" if self.is_included else ""

    @property
    def folder(self) -> str:
        return f"out/p{self.key}{'x' * self.moves}"


class Workflow(Part):
    rules: tuple[Rule, ...] = ()
    listing: Literal["inline", "sheet", "pattern"] = "inline"
    """Where samples and pairs are given."""
    samples: tuple[str, ...] = ("S1", "S2")
    second_group: tuple[str, ...] = ()
    lanes: tuple[str, ...] = ()
    """The rows of the sheet, such as `S1_L2`. A sample that has none here has the lane L1."""
    mated: tuple[str, ...] = ()
    """The samples whose rows fill the column `mate`."""
    barred: tuple[str, ...] = ()
    """Samples that are listed, and that a constraint leaves out."""
    pairs: tuple[str, ...] = ("P1",)
    control: str = "N1"
    values: tuple[str, ...] = ("a", "b")
    """Of `[[values]]`, and of every scatter and split."""
    found_samples: tuple[str, ...] = ()
    found_pairs: tuple[str, ...] = ()
    changed: tuple[Setting, ...] = ()
    """A setting is here once for each time that it was changed."""
    limit: Literal["none", "jobs", "threads", "group"] = "none"
    has_repository: bool = False
    """The included rules come from git."""
    has_long_tables: bool = False
    """Inline tables span lines, as TOML 1.1 allows."""

    def rule(self, key: int | None) -> Rule | None:
        return next((rule for rule in self.rules if rule.key == key), None)

    def with_rule(self, new: Rule) -> Workflow:
        return self.but(rules=tuple(new if rule.key == new.key else rule for rule in self.rules))

    def value(self, setting: Setting) -> str:
        """Values differ in length, on which the number of files in a glob or folder output depends."""
        count = self.changed.count(setting)
        amounts = {"threads": f"{count % 2 + 1}", "resources": f"{2 - count % 2}", "memory": f"{count + 1}00M"}
        return amounts.get(setting, setting + "x" * count)

    def rows(self, sample: str) -> list[dict[str, str]]:
        """Its cells in the sheet."""
        lanes = [name.partition("_")[2] for name in self.lanes if name.startswith(f"{sample}_")] or ["L1"]
        depth = "100" if (int(sample[1:]) + self.changed.count("metadata")) % 2 else "9"
        mate = "in/{}m.txt" if sample in self.mated else ""
        return [{"depth": depth, "lane": lane, "reads": f"in/{lane}.txt", "mate": mate.format(lane)} for lane in lanes]

    @property
    def has_rows(self) -> bool:
        """A sample that a checkpoint finds has no row in the sheet."""
        return self.listing == "sheet" and not self.has_checkpoint

    @property
    def groups(self) -> dict[str, list[str]]:
        if self.listing == "pattern":
            return {"auto-discovered": sorted(self.samples)}
        first = [sample for sample in self.samples if sample not in self.second_group]
        second = [sample for sample in self.samples if sample in self.second_group]
        return {name: members for name, members in (("g1", first), ("g2", second)) if members}

    @property
    def has_pairs(self) -> bool:
        """Pairs are listed only if a rule uses them, since their samples join `config.samples_list`."""
        return any(rule.fan == "pair" or "pairs_list" in rule.uses for rule in self.rules)

    @property
    def has_checkpoint(self) -> bool:
        return any(rule.makes == "findings" and not rule.is_dropped for rule in self.rules)
