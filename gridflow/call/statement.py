"""From a statement as it is written to the text that bash runs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from gridflow.errors import ConfigError, did_you_mean

_PERCENT = re.compile(r"%(?:%|\((?P<name>[^()]*)\)(?P<format>[-#0 +]*\d*(?:\.\d*)?[hlL]?[diouxXeEfFgGcrsa]|q)|)")
_QUOTE_OR_COMMENT = re.compile(r"""\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s;&|(])(#[^\n]*)""", re.S)
_CODE_LINE = re.compile(r"\n[ \t\r]*[^\s#]")
# No statement can hold a NUL, so it can stand in for the tabs and newlines of quoted values while lines are joined.
_HIDDEN = {"\t": "\0t", "\n": "\0n"}


class MissingKey(ConfigError, KeyError):
    """A placeholder has no value."""

    __str__ = ConfigError.__str__


class BadPlaceholder(ConfigError, TypeError):
    """A `%` starts no placeholder, or a value does not suit its format."""


def interpolate(template: str, context: Mapping[str, Any]) -> str:
    """One pass of Python's `%`, with `%(name)q` added. The result is for `join_lines`."""

    def replace(match: re.Match[str]) -> str:
        name, spec = match.groups()
        if name is None:
            if match[0] == "%%":
                return "%"
            stray = template[match.start() : match.start() + 12]
            raise BadPlaceholder(
                f"{stray!r} in {_excerpt(template)} is no placeholder: "
                "use %% for a percent sign, %(name)s for a value, or verbatim=True"
            )
        try:
            value = context[name]
        except KeyError:
            nearest = did_you_mean(name, map(str, context))
            raise MissingKey(
                f"%({name}){spec} in {_excerpt(template)} has no value: "
                f"{name!r} is not a keyword, a local variable of the caller or a parameter{nearest}"
            ) from None
        return _quoted(value) if spec == "q" else _formatted(name, spec, value)

    return _PERCENT.sub(replace, template) if "%" in template else template


def join_lines(text: str) -> str:
    """As cgat-core: each newline and each run of tabs becomes a space, and one final semicolon goes."""
    if "\t" in text:
        text = re.sub("\t+", " ", text)
    text = text.replace("\r\n", " ").replace("\n", " ").strip().removesuffix(";")
    if "\0" in text:
        for character, stand_in in _HIDDEN.items():
            text = text.replace(stand_in, character)
    return text


def swallowing_comment(text: str) -> str | None:
    """The first comment, if joining the lines would make later commands a part of it."""
    if "#" in text and "\n" in text:
        for match in _QUOTE_OR_COMMENT.finditer(text):
            if match[1]:
                return match[1].strip() if _CODE_LINE.search(text, match.end()) else None
    return None


def checked(text: object) -> str:
    if not isinstance(text, str):
        raise BadPlaceholder(f"a statement is a string, not {type(text).__name__}: {text!r:.200}")
    if "\0" in text:
        raise ConfigError(f"{_excerpt(text)} holds a NUL character, which bash cannot take")
    return text


def leaves(value: Any) -> Iterator[Any]:
    """The value, or the items of a list at any depth."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=str)
    else:
        yield value


def _quoted(value: Any) -> str:
    text = " ".join(shlex.quote(checked(str(item))) for item in leaves(value))
    for character, stand_in in _HIDDEN.items():
        text = text.replace(character, stand_in)
    return text


def _formatted(name: str, spec: str, value: Any) -> str:
    try:
        text = f"%{spec}" % (value,)
    except (TypeError, ValueError, OverflowError) as error:
        raise BadPlaceholder(f"%({name}){spec} cannot show {value!r:.200} ({error}): use %({name})s") from None
    return checked(text)


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:200]} ...")
