"""A generated workflow. Every value is a valid one, and every default is the simplest choice."""

from __future__ import annotations

from typing import Literal

from scripts.oracle.history import Part

Setting = Literal[
    "config", "list", "argument", "profile", "include", "params", "envvars", "prelude", "pre_exec", "script", "venv",
    "modules", "threads", "memory", "metadata",
]  # fmt: skip
Use = Literal[Setting, "samples_list", "pairs_list"]
Fan = Literal["none", "sample", "group", "pair", "value", "scatter"]
Makes = Literal["file", "two", "marker", "glob", "folder", "transform", "findings"]
Form = Literal["plain", "inside", "glob", "literal", "folder", "expand", "gather", "after", "hidden"]
When = Literal["always", "config", "file", "made", "twin"]


class Read(Part):
    of: int | None = None
    """The key of an earlier rule. Without one, it reads sources."""
    form: Form = "plain"
    """`inside` names a member of a folder, and `literal` writes its glob in the command. `after` is only a
    `depends_on`; with `hidden`, the command also reads that rule's file. A form that cannot apply becomes another."""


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
    pairs: tuple[str, ...] = ("P1",)
    control: str = "N1"
    values: tuple[str, ...] = ("a", "b")
    """Of `[[values]]`, and of every scatter and split."""
    found_samples: tuple[str, ...] = ()
    found_pairs: tuple[str, ...] = ()
    changed: tuple[Setting, ...] = ()
    """A setting is here once for each time that it was changed."""

    def rule(self, key: int | None) -> Rule | None:
        return next((rule for rule in self.rules if rule.key == key), None)

    def with_rule(self, new: Rule) -> Workflow:
        return self.but(rules=tuple(new if rule.key == new.key else rule for rule in self.rules))

    def value(self, setting: Setting) -> str:
        """Values differ in length, on which the number of files in a glob or folder output depends."""
        count = self.changed.count(setting)
        return {"threads": f"{count % 2 + 1}", "memory": f"{count + 1}00M"}.get(setting, setting + "x" * count)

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
