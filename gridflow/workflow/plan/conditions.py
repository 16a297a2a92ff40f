"""A rule's `when`: parsed by recursive descent, and never run as code."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Callable
from typing import Any

from gridflow.errors import ConfigError
from gridflow.workflow.read import limits
from gridflow.workflow.read.templates import Pieces, Wildcards, placeholders, render, rows_of
from gridflow.workflow.read.values import as_number

Exists = Callable[[str], bool]
_Term = Callable[[Exists, Wildcards], str]

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|\{[^{}\s]+\}|&&|\|\||[=!<>]=|[\w.+-]+|\S""")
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
    """`setting` gives the text of a config key, and `parse` finds the placeholders of a text."""

    def __init__(self, text: str, setting: Callable[[str], str], parse: Callable[[str], Pieces]) -> None:
        self.text = text
        self.names: dict[str, None] = {}
        """The wildcards that it uses."""
        self.templates: list[Pieces] = []
        """The files that it asks about."""
        self.doubts: set[str] = set()
        """The comparisons so far whose answer may come from a slip in a sheet."""
        self._setting = setting
        self._parse = parse
        self._tokens = deque(_TOKEN.findall(text))
        self._term = self._any(0)
        if self._tokens:
            raise self._unexpected()

    def holds(self, exists: Exists, wildcards: Wildcards) -> bool:
        answers = {_is_true(self._term(exists, row)) for row in rows_of(wildcards, self.names)}
        if len(answers) > 1:
            raise ConfigError(
                f'holds for only some rows of "{wildcards["sample"]}": '
                "put {row} into the outputs to ask it for each row, or make those rows two samples"
            )
        return answers.pop()

    def paths(self, wildcards: Wildcards) -> list[str]:
        return [_filled(pieces, row) for pieces in self.templates for row in rows_of(wildcards, self.names)]

    def _any(self, depth: int) -> _Term:
        return self._chain("||", any, lambda: self._chain("&&", all, lambda: self._negation(depth)))

    def _chain(self, joint: str, combine: Callable[[Any], bool], parse: Callable[[], _Term]) -> _Term:
        terms = [parse()]
        while self._take(joint):
            terms.append(parse())
        if len(terms) == 1:
            return terms[0]
        return lambda *facts: _spell(combine(_is_true(term(*facts)) for term in terms))

    def _negation(self, depth: int) -> _Term:
        if depth > limits.NESTING:
            raise ConfigError(f"nests deeper than the limit of {limits.NESTING}")
        if self._take("!"):
            term = self._negation(depth + 1)
            return lambda *facts: _spell(not _is_true(term(*facts)))
        first = self._next()
        left = self._operand(depth)
        if not self._tokens or self._tokens[0] not in _COMPARISONS:
            return left
        sign, second = self._tokens.popleft(), self._next()
        right = self._operand(depth)
        # The samples 01 and 1 are two.
        are_names = sign in ("==", "!=") and "{" in first + second and {first[0], second[0]} <= set("\"'{")
        return lambda *facts: _spell(self._compare(left(*facts), sign, right(*facts), are_names))

    def _compare(self, left: str, sign: str, right: str, are_names: bool) -> bool:
        answer = _compare(left, sign, right, are_names)
        if are_names and answer == (sign == "!=") and left.casefold() == right.casefold():
            self.doubts.add(f'"{left}" is not "{right}": spell them alike if they are one')
        if sign not in ("==", "!=") and "" in (left, right):
            self.doubts.add(f'an empty value makes {sign} false, whatever the other is: fill it in, or test for == ""')
        return answer

    def _operand(self, depth: int) -> _Term:
        if self._take("("):
            term = self._any(depth + 1)
            self._expect(")")
            return term
        if self._take("file_exists"):
            self._expect("(")
            self.templates.append(path := self._value())
            self._expect(")")
            return lambda exists, wildcards: _spell(exists(_filled(path, wildcards)))
        value = self._value()
        return lambda exists, wildcards: _filled(value, wildcards)

    def _value(self) -> Pieces:
        token, value = self._next(), Pieces()
        if token.startswith("config."):
            value.append(self._setting(token.removeprefix("config.")))
        elif len(token) > 1 and token[0] in "\"'{":
            value = self._parse(token if token[0] == "{" else token[1:-1])
        elif token.lower() in ("true", "false") or as_number(token) is not None:
            value.append(token)
        else:
            raise self._unexpected()
        self._tokens.popleft()
        self.names.update((placeholder.name, None) for placeholder in placeholders(value))
        return value

    def _next(self) -> str:
        return self._tokens[0] if self._tokens else ""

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


def _filled(pieces: Pieces, wildcards: Wildcards) -> str:
    """A value is only compared, so it needs no check for the shell."""
    return render(pieces, wildcards, {}, is_quoted=True)


def _is_true(value: str) -> bool:
    return value.lower() not in ("", "false") and as_number(value) != 0


def _spell(truth: bool) -> str:
    return "true" if truth else "false"


def _compare(left: str, sign: str, right: str, are_names: bool) -> bool:
    if not are_names and None not in (numbers := (as_number(left), as_number(right))):
        return _COMPARISONS[sign](*numbers)
    if sign in ("==", "!="):
        spellings = {left.lower(), right.lower()}
        if spellings & {"true", "false"} and spellings <= {"true", "false", "1", "0", ""}:
            return _COMPARISONS[sign](_is_true(left), _is_true(right))
        return _COMPARISONS[sign](left, right)
    if "" in (left, right):
        return False
    raise ConfigError(f'"{left}" {sign} "{right}" needs two numbers: compare text with == or !=')
