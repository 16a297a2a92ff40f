"""From any workflow to one that the format allows. Changes and shrinking can then alter any field on its own."""

from __future__ import annotations

from scripts.rule_oracle.workflow import BY_ROW, BY_SAMPLE, Form, Read, Rule, Use, Workflow


def tame(workflow: Workflow) -> Workflow:
    rules: dict[int, Rule] = {}
    gathered: set[int | None] = set()
    for rule in workflow.rules:
        rule = _tame_by_sheet(_tame_rule(rule, is_first=not rules), workflow)
        reads = {read.of if read.of in rules else None: read.form for read in rule.reads}
        forms = {of: _form(form, rule, rules.get(of), of in gathered, workflow) for of, form in reads.items()}
        gathered |= {of for of, form in forms.items() if form == "gather"}
        rule = rule.but(reads=tuple(Read(of=of, form=form) for of, form in forms.items()))
        rules[rule.key] = _tame_by_reads(rule, rules)
    whole = workflow.but(rules=tuple(rules.values()))
    allowed = tuple(sample for sample in workflow.samples if sample not in workflow.barred) or ("S1",)
    return whole.but(
        rules=tuple(
            rule.but(uses=tuple(use for use in rule.uses if _can_use(whole, rule, use))) for rule in whole.rules
        ),
        samples=allowed,
        barred=tuple(sample for sample in workflow.samples if sample not in allowed),
        pairs=workflow.pairs or ("P1",),
        values=workflow.values or ("a",),
    )


def _tame_rule(rule: Rule, is_first: bool) -> Rule:
    if rule.makes == "findings":
        plain = Rule(key=rule.key, makes="findings", is_dropped=rule.is_dropped, edits=rule.edits, renames=rule.renames)
        return plain.but(pack=rule.pack) if is_first else _tame_rule(rule.but(makes="file"), is_first)
    if rule.is_reference and is_first:
        kept = {field: getattr(rule, field) for field in ("writes", "keeps", "is_dropped", "edits", "renames", "moves")}
        return Rule(key=rule.key, is_reference=True, reads=rule.reads[:1] or (Read(),), **kept)
    rule = rule.but(is_reference=False, is_erratic=rule.is_erratic and rule.makes not in ("marker", "transform"))
    if rule.is_protected and rule.temporary == "first":
        rule = rule.but(temporary="no")
    if rule.makes == "transform":
        # Under `scratch`, the relative path of a split's file leads nowhere.
        rule = rule.but(isolation="minimal") if rule.splits_files and rule.isolation == "scratch" else rule
        temporary = "no" if rule.temporary == "extra" else rule.temporary
        rule = rule.but(temporary=temporary, has_benchmark=False, has_ancient_input=False, is_sequenced=False)
        when = "config" if rule.when == "twin" else rule.when
        return rule.but(fan="none", has_names=False, has_log=False, is_optional=False, when=when)
    return rule.but(split="n", aggregates=False, cleans_up=False)


def _tame_by_sheet(rule: Rule, workflow: Workflow) -> Rule:
    if rule.fan in BY_ROW and not workflow.has_rows:
        rule = rule.but(fan="sample")
    if rule.when == "metadata" and not workflow.has_rows:
        rule = rule.but(when="wildcard")
    return rule.but(when="config") if rule.when in ("wildcard", "metadata") and rule.fan not in BY_SAMPLE else rule


def _form(form: Form, rule: Rule, producer: Rule | None, is_gathered: bool, workflow: Workflow) -> Form:
    if rule.splits_files:
        return "glob"
    if form == "literal" and rule.isolation == "scratch":
        form = "glob"
    if rule.is_reference:
        return form if form == "config" else "plain"
    if producer is None:
        if form == "cells" and workflow.has_rows and rule.fan in BY_SAMPLE:
            return form
        return form if form in ("glob", "literal", "folder") else "plain"
    # Names in another file, and those of a transform's parts, are left out of the tables that refer to rules.
    has_plain_names = not (rule.is_included or producer.is_dropped or "transform" in (rule.makes, producer.makes))
    is_always_there = producer.when in ("always", "twin") and not producer.is_optional
    # The samples of pairs are in the list of samples, and have no instance of a rule that fans out by sample.
    is_listed = producer.fan in ("pair", "scatter") or (producer.fan == "sample" and not workflow.has_pairs)
    is_matched = producer.fan in ("none", rule.fan) or (producer.fan in ("sample", *BY_ROW) and rule.fan in BY_SAMPLE)
    sees_undeclared = rule.isolation not in ("scratch", "minimal")
    is_allowed = {
        "plain": is_matched,
        "inside": is_matched and producer.makes == "folder",
        "expand": is_listed and rule.fan == "none" and rule.makes != "transform",
        "gather": (producer.fan, rule.fan) == ("scatter", "none")
        and has_plain_names
        and not (is_gathered or producer.is_included or rule.is_dropped or rule.when == "twin"),
        "after": has_plain_names,
        "hidden": has_plain_names
        and is_always_there
        and sees_undeclared
        and (producer.fan, producer.makes) == ("none", "file"),
        "cells": False,
        "config": producer.is_reference and sees_undeclared and not producer.is_dropped,
    }
    fallbacks: dict[Form, Form] = {"inside": "plain", "gather": "expand", "expand": "plain", "hidden": "after"}
    fallbacks |= {"cells": "plain", "config": "plain"}
    while not is_allowed.get(form, True):
        form = fallbacks.get(form, "glob")
    return form


def _tame_by_reads(rule: Rule, earlier: dict[int, Rule]) -> Rule:
    if rule.splits_files:
        rule = rule.but(reads=rule.reads[:1] or (Read(form="glob"),))
    asked = earlier.get(rule.reads[0].of) if rule.reads else None
    if rule.when == "made" and not (asked and (asked.fan, asked.makes) == ("none", "file")):
        rule = rule.but(when="file")
    return rule.but(has_names=False) if any(read.form in ("expand", "gather") for read in rule.reads) else rule


def _can_use(workflow: Workflow, rule: Rule, use: Use) -> bool:
    return {
        "metadata": (workflow.listing == "inline" or workflow.has_rows) and rule.fan in BY_SAMPLE,
        "resources": "threads" not in rule.uses,
        "memory": not rule.has_auto_memory,
        "script": rule.makes in ("file", "two") and not rule.is_included,
        "pre_exec": rule.makes != "transform",
        "venv": not rule.is_included,
        "modules": "venv" not in rule.uses,
        "include": rule.is_included,
    }.get(use, True)
