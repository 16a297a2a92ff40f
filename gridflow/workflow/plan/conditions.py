"""A rule's `when`: parsed by recursive descent, and never run as code."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Callable
from typing import Any

from gridflow.errors import ConfigError
from gridflow.workflow.read import limits
from gridflow.workflow.read.values import as_number

Exists = Callable[[str], bool]
_Term = Callable[[Exists], str]

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|&&|\|\||[=!<>]=|[\w.+-]+|\S""")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_EXAMPLE = """config.mode == "WGS" && !file_exists("skip.txt")"""


class Condition:
    """`setting` gives the text of a config key, and `path` fills the placeholders of a file's path."""

    def __init__(self, text: str, setting: Callable[[str], str], path: Callable[[str], str]) -> None:
        self.text = text
        self.paths: list[str] = []
        """The files that it asks about."""
        self._setting = setting
        self._path = path
        self._tokens = deque(_TOKEN.findall(text))
        self._term = self._any(0)
        if self._tokens:
            raise self._unexpected()

    def holds(self, exists: Exists) -> bool:
        return _is_true(self._term(exists))

    def _any(self, depth: int) -> _Term:
        return self._chain("||", any, lambda: self._chain("&&", all, lambda: self._negation(depth)))

    def _chain(self, joint: str, combine: Callable[[Any], bool], parse: Callable[[], _Term]) -> _Term:
        terms = [parse()]
        while self._take(joint):
            terms.append(parse())
        if len(terms) == 1:
            return terms[0]
        return lambda exists: _spell(combine(_is_true(term(exists)) for term in terms))

    def _negation(self, depth: int) -> _Term:
        if depth > limits.NESTING:
            raise ConfigError(f"nests deeper than the limit of {limits.NESTING}")
        if self._take("!"):
            term = self._negation(depth + 1)
            return lambda exists: _spell(not _is_true(term(exists)))
        left = self._operand(depth)
        if not self._tokens or self._tokens[0] not in _COMPARISONS:
            return left
        sign, right = self._tokens.popleft(), self._operand(depth)
        return lambda exists: _spell(_compare(left(exists), sign, right(exists)))

    def _operand(self, depth: int) -> _Term:
        if self._take("("):
            term = self._any(depth + 1)
            self._expect(")")
            return term
        if self._take("file_exists"):
            self._expect("(")
            self.paths.append(path := self._path(self._value()))
            self._expect(")")
            return lambda exists: _spell(exists(path))
        value = self._value()
        return lambda exists: value

    def _value(self) -> str:
        token: str = self._tokens[0] if self._tokens else ""
        if token.startswith("config."):
            value = self._setting(token.removeprefix("config."))
        elif len(token) > 1 and token[0] in "\"'":
            value = token[1:-1]
        elif token.lower() in ("true", "false") or as_number(token) is not None:
            value = token
        else:
            raise self._unexpected()
        self._tokens.popleft()
        return value

    def _take(self, token: str) -> bool:
        if is_next := bool(self._tokens) and self._tokens[0] == token:
            self._tokens.popleft()
        return is_next

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected()

    def _unexpected(self) -> ConfigError:
        where = f"at {self._tokens[0]!r}" if self._tokens else "at its end"
        return ConfigError(f"cannot read {self.text[:200]!r} {where}: write a condition such as {_EXAMPLE}")


def _is_true(value: str) -> bool:
    return value.lower() not in ("", "false") and as_number(value) != 0


def _spell(truth: bool) -> str:
    return "true" if truth else "false"


def _compare(left: str, sign: str, right: str) -> bool:
    numbers = as_number(left), as_number(right)
    if None not in numbers:
        return _COMPARISONS[sign](*numbers)
    if sign in ("==", "!="):
        spellings = {left.lower(), right.lower()}
        if spellings & {"true", "false"} and spellings <= {"true", "false", "1", "0", ""}:
            return _COMPARISONS[sign](_is_true(left), _is_true(right))
        return _COMPARISONS[sign](left, right)
    if "" in (left, right):
        return False
    raise ConfigError(f'"{left}" {sign} "{right}" needs two numbers: compare text with == or !=')
