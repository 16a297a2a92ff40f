"""From any workflow to one that the format allows. Changes and shrinking can then alter any field on its own."""

from __future__ import annotations

from scripts.rule_oracle.workflow import Form, Read, Rule, Use, Workflow


def tame(workflow: Workflow) -> Workflow:
    rules: dict[int, Rule] = {}
    gathered: set[int | None] = set()
    for rule in workflow.rules:
        rule = _tame_rule(rule, is_first=not rules)
        reads = {read.of if read.of in rules else None: read.form for read in rule.reads}
        forms = {of: _form(form, rule, rules.get(of), of in gathered, workflow.has_pairs) for of, form in reads.items()}
        gathered |= {of for of, form in forms.items() if form == "gather"}
        rule = rule.but(reads=tuple(Read(of=of, form=form) for of, form in forms.items()))
        rules[rule.key] = _tame_by_reads(rule, rules)
    whole = workflow.but(rules=tuple(rules.values()))
    return whole.but(
        rules=tuple(
            rule.but(uses=tuple(use for use in rule.uses if _can_use(whole, rule, use))) for rule in whole.rules
        ),
        samples=workflow.samples or ("S1",),
        pairs=workflow.pairs or ("P1",),
        values=workflow.values or ("a",),
    )


def _tame_rule(rule: Rule, is_first: bool) -> Rule:
    if rule.makes == "findings":
        plain = Rule(key=rule.key, makes="findings", is_dropped=rule.is_dropped, edits=rule.edits, renames=rule.renames)
        return plain.but(pack=rule.pack) if is_first else rule.but(makes="file")
    if rule.makes == "transform":
        when = "config" if rule.when == "twin" else rule.when
        return rule.but(fan="none", has_names=False, has_log=False, is_optional=False, when=when)
    return rule.but(split="n", aggregates=False, cleans_up=False)


def _form(form: Form, rule: Rule, producer: Rule | None, is_gathered: bool, has_pairs: bool) -> Form:
    if rule.makes == "transform" and rule.split == "glob":
        return "glob"
    if producer is None:
        return form if form in ("glob", "literal", "folder") else "plain"
    # Names in another file, and those of a transform's parts, are left out of the tables that refer to rules.
    has_plain_names = not (rule.is_included or producer.is_dropped or "transform" in (rule.makes, producer.makes))
    is_always_there = producer.when in ("always", "twin") and not producer.is_optional
    # The samples of pairs are in the list of samples, and have no instance of a rule that fans out by sample.
    is_listed = producer.fan in ("pair", "scatter") or (producer.fan == "sample" and not has_pairs)
    is_allowed = {
        "plain": producer.fan in ("none", rule.fan),
        "inside": producer.fan in ("none", rule.fan) and producer.makes == "folder",
        "expand": is_listed and rule.fan == "none" and rule.makes != "transform",
        "gather": (producer.fan, rule.fan) == ("scatter", "none")
        and has_plain_names
        and not (is_gathered or producer.is_included or rule.is_dropped or rule.when == "twin"),
        "after": has_plain_names,
        "hidden": has_plain_names and is_always_there and (producer.fan, producer.makes) == ("none", "file"),
    }
    fallbacks: dict[Form, Form] = {"inside": "plain", "gather": "expand", "expand": "plain", "hidden": "after"}
    while not is_allowed.get(form, True):
        form = fallbacks.get(form, "glob")
    return form


def _tame_by_reads(rule: Rule, earlier: dict[int, Rule]) -> Rule:
    if rule.makes == "transform" and rule.split == "glob":
        rule = rule.but(reads=rule.reads[:1] or (Read(form="glob"),))
    asked = earlier.get(rule.reads[0].of) if rule.reads else None
    if rule.when == "made" and not (asked and (asked.fan, asked.makes) == ("none", "file")):
        rule = rule.but(when="file")
    return rule.but(has_names=False) if any(read.form in ("expand", "gather") for read in rule.reads) else rule


def _can_use(workflow: Workflow, rule: Rule, use: Use) -> bool:
    # A sample that a checkpoint finds has no row in the sheet.
    has_metadata = workflow.listing == "inline" or (workflow.listing == "sheet" and not workflow.has_checkpoint)
    return {
        "metadata": has_metadata and rule.fan in ("sample", "group"),
        "script": rule.makes in ("file", "two") and not rule.is_included,
        "pre_exec": rule.makes != "transform",
        "venv": not rule.is_included,
        "modules": "venv" not in rule.uses,
        "include": rule.is_included,
    }.get(use, True)
