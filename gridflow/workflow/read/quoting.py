"""How the shell reads each gap in a command: as code, inside which quotes, or in a here-document."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple


class Quoting(Enum):
    NONE = ""
    SINGLE = "'"
    DOUBLE = '"'
    ESCAPES = "$'"
    COMMENT = "#"
    DOCUMENT = "<<"
    LITERAL_DOCUMENT = "<<'"


class Gap(NamedTuple):
    quoting: Quoting
    command: str
    """The first words of the simple command that it stands in."""


_EVERYWHERE = r"\0|\\[^\0]|\$\(|`"
_TOKENS = {'"': re.compile(f'{_EVERYWHERE}|"'), "<<": re.compile(_EVERYWHERE)}
_CODE_TOKENS = re.compile(
    rf"""{_EVERYWHERE}|(?P<text>'[^']*'|\$'(?:\\.|[^'\\])*'|(?<![^\s;&|(])#[^\n]*)|<<<"""
    r"""|<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>\w[\w.-]*)['"]?|["()\n;|&]""",
    re.S,
)
_COMMAND_CHARACTERS = 300


def gaps_between(parts: Sequence[str]) -> list[Gap]:
    return list(_scan("\0".join(parts), "", None))


def _scan(text: str, outermost: str, reader: str | None) -> Iterator[Gap]:
    """`reader` is the command that is given the text, if that is a here-document."""
    opened = [(outermost, 0)]
    documents: list[tuple[re.Match[str], str]] = []
    position = start = 0
    while match := _TOKENS.get(inside := opened[-1][0], _CODE_TOKENS).search(text, position):
        token, position = match[0], match.end()
        command = reader or text[start : min(match.start(), start + _COMMAND_CHARACTERS)]
        if token == "\0":
            yield Gap(Quoting(inside) if inside in _TOKENS else Quoting.NONE, command)
        elif match.lastgroup == "text":
            yield from [Gap(Quoting(token[:2] if token[0] == "$" else token[0]), command)] * token.count("\0")
        elif match.lastgroup == "end":
            documents.append((match, command))
        elif token == inside or (token, inside) == (")", "("):
            start = opened.pop()[1]
        elif token in ('"', "`", "(", "$("):
            opened.append((token[-1], start))
            start = start if token == '"' else position
        elif token in ("\n", ";", "|", "&"):
            while token == "\n" and documents:
                opening, command = documents.pop(0)
                # Without an end, the << was a shift in arithmetic.
                if end := re.compile(rf"^\t*{re.escape(opening['end'])}$", re.M).search(text, position):
                    body, position = text[position : end.start()], end.end()
                    if opening["quote"]:
                        yield from [Gap(Quoting.LITERAL_DOCUMENT, command)] * body.count("\0")
                    else:
                        yield from _scan(body, "<<", command)
            start = position
