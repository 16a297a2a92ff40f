"""The paths of a rule, with their wildcards. The rule file and the model both start from these."""

from __future__ import annotations

import re
from functools import cache

from scripts.rule_oracle.workflow import BY_SAMPLE, Read, Rule, Workflow

FINDINGS = "in/findings.toml"
ANCIENT = "in/ancient.txt"
GENOME = "in/genome.fa"
LITTER = "litter"

_STEMS = {
    "none": "all",
    "sample": "{sample}",
    "group": "{group}_{sample}",
    "pair": "{pair_id}",
    "value": "{value}",
    "scatter": "s{piece}",
    "lane": "{sample}_{lane}",
    "row": "{sample}_r{row}",
}
# No two kinds share a path, so a path tells which tag makes it.
_ENDINGS = {
    "file": (".txt",),
    "two": (".1.txt", ".2.txt"),
    "marker": (".done.txt",),
    "glob": (".part*.txt",),
    "folder": (".d",),
    "transform": (".whole.txt",),
    "findings": (".note.txt", ".toml"),
}


def outputs(rule: Rule) -> list[str]:
    return [f"{rule.folder}/{_STEMS[rule.fan]}{ending}" for ending in _ENDINGS[rule.makes]]


def extras(rule: Rule) -> list[str]:
    """What it writes beside its outputs. A reader of its folder meets these too."""
    return [f"{rule.folder}/{_STEMS[rule.fan]}.{rule.makes}.side"] if rule.temporary == "extra" else []


def protected(rule: Rule) -> list[str]:
    return outputs(rule)[:1] if rule.is_protected else []


def temporary(rule: Rule) -> list[str]:
    chosen = {"no": [], "all": outputs(rule), "first": outputs(rule)[:1], "extra": extras(rule)}[rule.temporary]
    return [path for path in chosen if path not in protected(rule)]


def benchmark(rule: Rule) -> str:
    return f"benchmarks/{tag(rule)}.tsv"


def tag(rule: Rule) -> str:
    """What a job calls itself in the events. It follows the outputs, and so outlasts a rule's name."""
    return f"{rule.folder.removeprefix('out/')}-{rule.makes}-{_STEMS[rule.fan]}"


def read_paths(workflow: Workflow, rule: Rule, read: Read) -> list[str]:
    """The cell that may be empty comes first, so that an entry follows it."""
    return ["{mate}", "{reads}"] if read.form == "cells" else [read_path(workflow, rule, read)]


def read_path(workflow: Workflow, rule: Rule, read: Read) -> str:
    if (producer := workflow.rule(read.of)) is None:
        plain = "in/{sample}.txt" if rule.fan in BY_SAMPLE else "in/one.txt"
        return {"plain": plain, "folder": "data", "config": GENOME}.get(read.form, "data/*.txt")
    if read.form in ("glob", "literal"):
        return f"{producer.folder}/{'*.d/' if producer.makes == 'folder' else ''}*.txt"
    if read.form == "folder":
        return producer.folder
    return outputs(producer)[0] + ("/part1.txt" if read.form == "inside" else "")


def covers(path: str, file: str) -> bool:
    """Whether a path, which may be a glob or a folder, stands for this file."""
    return bool(_pattern(path).match(file))


def is_set_aside(file: str) -> bool:
    return ".oxo-kept" in file or ".oxo-failed" in file


@cache
def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(re.escape(path).replace(r"\*", "[^/]*") + "(/|$)")
