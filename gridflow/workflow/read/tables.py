"""Reading a user's file, and checking its tables against the schema."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import tomli
from pydantic import AliasChoices, ValidationError

from gridflow.errors import did_you_mean
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import Location, Unplannable
from gridflow.workflow.read.schema import Rule, RuleResources, Table

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

T = TypeVar("T", bound=Table)

_MOST_SYNTAX_ERRORS = 10
_RULE_HEADING = re.compile(r"^[ \t]*\[\[rules\]\]", re.MULTILINE)
_FIXES = {
    "missing": "is required: add it",
    "dict_type": "use a table, such as { key = value }",
    "model_type": "use a table, such as { key = value }",
    "list_type": 'use a list, such as ["a", "b"]; a list of tables is written with double brackets, as [[rules]] is',
}


def read_text(location: Location) -> str:
    try:
        if os.path.getsize(location.file) > limits.FILE_BYTES:
            raise location.fatal(None, f"is larger than the limit of {limits.FILE_BYTES // 2**20} MiB")
        with open(location.file, encoding="utf-8-sig") as file:
            return file.read(limits.FILE_BYTES)
    except OSError as error:
        raise location.fatal(None, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise location.fatal(f"line {line}", "is not UTF-8 text: save the file as plain text in UTF-8") from None


def read_toml(location: Location) -> dict[str, Any]:
    text = read_text(location)
    try:
        # The standard library reads TOML 1.1 only from Python 3.15.
        return tomli.loads(text)
    except ValueError as error:
        for fault in itertools.islice(_syntax_errors(error), _MOST_SYNTAX_ERRORS):
            _report_syntax(text, fault, location)
        raise Unplannable from None
    except RecursionError:
        raise location.fatal(None, "nests its lists or tables too deeply") from None


def _syntax_errors(error: ValueError) -> Iterator[ValueError]:
    """The parser stops at a mistake. The next [[rules]] is a place where it can begin again."""
    while True:
        yield error
        if not (isinstance(error, tomli.TOMLDecodeError) and (rule := _RULE_HEADING.search(error.doc, error.pos))):
            return
        try:
            tomli.loads("\n" * error.doc.count("\n", 0, rule.start()) + error.doc[rule.start() :])
            return
        except RecursionError:
            return
        except ValueError as later:
            error = later


def _report_syntax(text: str, error: ValueError, location: Location) -> None:
    if not isinstance(error, tomli.TOMLDecodeError):
        location.error(None, f"is not valid TOML: {error}")
        return
    line = text.split("\n")[error.lineno - 1]
    may_hold_secret = "sensitive" in text and ("sensitive" in line or "default" in line)
    # Shown with escapes, since the cause is often a no-break space or a curly quote.
    shown = "" if may_hold_secret or error.pos == len(error.doc) else f": {line[:200]!a}"
    hint = "; write a command with backslashes between ''' and '''" if "\\" in str(error) else ""
    location.error(f"line {error.lineno}", f"is not valid TOML: {error}{shown}{hint}")


def check(model: type[T], raw: Mapping[str, Any], location: Location, prefix: str = "") -> T | None:
    """Report each bad key, and return the table without those; `None` if it cannot do without them."""
    _report_unknown(model, raw, location, prefix)
    try:
        return model.model_validate(raw)
    except ValidationError as failure:
        errors = failure.errors()
    for error in errors:
        location.error(prefix + _key(error["loc"]), _explain(error))
    bad = {error["loc"][0] for error in errors}
    try:
        return model.model_validate({key: value for key, value in raw.items() if key not in bad})
    except ValidationError:
        return None


def check_all(model: type[T], tables: Iterable[Mapping[str, Any]], location: Location, name: str) -> list[T]:
    checked = [check(model, raw, location, f"{name}[{index}].") for index, raw in enumerate(tables)]
    if not all(checked):
        location.problems.unread.add(name)
    return [table for table in checked if table]


def _key(location: Iterable[int | str]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location if part != "[key]")[1:]


def _explain(error: ErrorDetails) -> str:
    if (cause := error.get("ctx", {}).get("error")) is None:
        return _FIXES.get(error["type"], error["msg"])
    shown = repr(error["input"])[:100]
    return f"{shown} will not do: {cause}" if str(cause).startswith("use ") else str(cause)


def _report_unknown(model: type[Table], raw: Mapping[str, Any], location: Location, prefix: str) -> None:
    known = _known_keys(model)
    for key, value in raw.items():
        if key in model.unsupported:
            if value:
                location.error(
                    prefix + key, "gridflow does not support this key, which would change what runs: remove it"
                )
        elif key in model.ignored:
            if value:
                location.warn(prefix + key, f"is ignored: {model.ignored[key]}")
        elif key not in known:
            is_misplaced = model is Rule and key in RuleResources.model_fields
            hint = "; it belongs under [rules.resources]" if is_misplaced else did_you_mean(key.lower(), known)
            location.warn(prefix + key, f"unknown key, which is ignored{hint}")
        elif inner := known[key]:
            for table in value if isinstance(value, list) else [value]:
                if isinstance(table, dict):
                    _report_unknown(inner, table, location, f"{prefix}{key}.")


@functools.cache
def _known_keys(model: type[Table]) -> dict[str, type[Table] | None]:
    """Each key, with the model of the table that it holds."""
    known: dict[str, type[Table] | None] = dict.fromkeys(model.descriptive)
    for name, field in model.model_fields.items():
        types = (field.annotation, *get_args(field.annotation))
        known[name] = next((kind for kind in types if kind in Table.__subclasses__()), None)
        if isinstance(field.validation_alias, AliasChoices):
            known.update(dict.fromkeys(map(str, field.validation_alias.choices)))
    return known
