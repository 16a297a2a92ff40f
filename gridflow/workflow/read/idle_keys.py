"""Warnings for keys that gridflow knows, but that have no effect where or as they are written."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from gridflow.workflow.read.problems import Location
from gridflow.workflow.read.schema import Document, Header, Rule, Scatter, Split

OXO_FLOW_VERSION = "0.14.1"
"""The release whose format gridflow reads."""

_SOURCES_OF_VALUES = ("values", "values_from", "n", "glob")


def _check_versions(least: object, format_version: object, location: Location) -> None:
    if least and _numbers(str(least)) > _numbers(OXO_FLOW_VERSION):
        location.warn(
            "workflow.min_version",
            f"gridflow reads the format of oxo-flow {OXO_FLOW_VERSION}, which is older: check the plan with dry-run",
        )
    if format_version and _numbers(str(format_version))[0] != 1:
        location.warn("workflow.format_version", 'gridflow reads the file as "1.0": check the plan with dry-run')


def check_header(header: Header, location: Location) -> None:
    _check_versions(header.min_version, header.format_version, location)
    for extension in header.interpreter_map:
        if not re.fullmatch(r"\.[^.]+", extension):
            location.warn(
                "workflow.interpreter_map",
                f'"{extension}" is ignored: write a script\'s last extension with its dot, such as ".py"',
            )


def check_other_header(table: object, location: Location) -> None:
    """The [workflow] of an included file or of a profile."""
    for key, value in table.items() if isinstance(table, dict) else ():
        if value and key not in ("name", "min_version", "format_version", *Header.descriptive):
            location.warn(f"workflow.{key}", "is ignored in this file: move it to the main rule file")


def check_included(document: Document, location: Location) -> None:
    check_other_header(document.workflow, location)
    _check_versions(document.workflow.get("min_version"), document.workflow.get("format_version"), location)
    if document.cluster:
        location.warn("cluster", "is ignored in an included file: move it to a profile")
    if document.resource_budget:
        location.warn("resource_budget", "is ignored in an included file: move it to the main rule file")


def check_rule(rule: Rule, written: Container[str], location: Location) -> None:
    for key, reason in _idle_in(rule):
        location.warn(key, f"is ignored, since {reason}")
    for key in ("input", "output"):
        if key in written and f"named_{key}" in written:
            location.warn(f"named_{key}", f"is ignored, since {key} is given too: put all paths into one table")


def _idle_in(rule: Rule) -> Iterator[tuple[str, str]]:
    if rule.interpreter and not rule.script:
        yield "interpreter", "the rule has no script: a shell command always runs in bash"
    if rule.env_group and rule.environment:
        yield "environment", "env_group is given too: keep one"
    if rule.scratch and rule.shadow:
        yield "shadow", "scratch is given too: keep one"
    if not rule.has_command:
        idle = (key for key in ("on_success", "on_failure", "log", "benchmark") if getattr(rule, key))
        yield from ((key, 'the rule has no command: give it shell = "true"') for key in idle)
    if rule.scatter:
        yield from _outranked(rule.scatter, "scatter")
    if not (transform := rule.transform):
        return
    yield from _outranked(transform.split, "transform.split")
    if not (combine := transform.combine):
        if transform.cleanup:
            yield "transform.cleanup", "without a combine step the chunks are the rule's results: remove it"
    elif combine.shell:
        idle = (key for key in ("aggregate", "method", "header") if key in combine.model_fields_set)
        reason = "the combine step has a shell command: keep one"
        yield from ((f"transform.combine.{key}", reason) for key in idle if getattr(combine, key))
    elif combine.header and combine.method != "concat":
        yield "transform.combine.header", 'only method = "concat" writes a header: remove it'


def _outranked(table: Scatter | Split, prefix: str) -> Iterator[tuple[str, str]]:
    given = [key for key in _SOURCES_OF_VALUES if key in type(table).model_fields and getattr(table, key)]
    return ((f"{prefix}.{key}", f"{given[0]} is given too: keep one") for key in given[1:])


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"[0-9]{1,9}", version)), 0, 0, 0][:3]
