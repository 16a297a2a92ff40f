"""The expansions that need only text: braces, and the operators of `${...}`."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from gridflow.inputs.syntax import CannotTell, Part
from gridflow.inputs.uses import NUMBER, UNKNOWN

MOST_WORDS = 10_000


def is_known(text: str) -> bool:
    return UNKNOWN not in text and NUMBER not in text


def without_braces(word: list[Part]) -> list[list[Part]]:
    if not any("{" in part.text and _is_bare(part) for part in word):
        return [word]
    split: list[Part] = []
    for part in word:
        texts = re.findall(r"[{},]|[^{},]+", part.text) if _is_bare(part) else ()
        split += [Part("text", text, False) for text in texts] or [part]
    done, todo = [], [split]
    while todo:
        parts = todo.pop()
        if choices := _first_braces(parts):
            todo += reversed(choices)
        else:
            done.append(parts)
        if len(done) + len(todo) > MOST_WORDS:
            raise _too_many()
    return done


def with_operator(value: str, operator: str, operand: str) -> str:
    """`${name%operand}` and its kin, for a variable that is set."""
    if not is_known(value + operand) or re.search(r"""[\\'"^]|\[:""", operand):
        return UNKNOWN
    cuts = range(len(value) + 1)
    if operator in ("#", "##"):
        ends = [cut for cut in cuts if fnmatchcase(value[:cut], operand)] or [0]
        return value[ends[0 if operator == "#" else -1] :]
    if operator in ("%", "%%"):
        starts = [cut for cut in cuts if fnmatchcase(value[cut:], operand)] or [len(value)]
        return value[: starts[-1 if operator == "%" else 0]]
    old, _, new = operand.partition("/")
    if operator in ("/", "//") and old and not re.search(r"[*?[&~]|^[#%]", operand):
        return value.replace(old, new, 1 if operator == "/" else -1)
    return UNKNOWN


def _is_bare(part: Part) -> bool:
    return part.kind == "text" and not part.is_quoted


def _too_many() -> CannotTell:
    return CannotTell(f"expands to more than {MOST_WORDS:,} words")


def _first_braces(parts: list[Part]) -> list[list[Part]]:
    marks = [part.text if _is_bare(part) else "" for part in parts]
    for start in (index for index, mark in enumerate(marks) if mark == "{"):
        depth, cuts = 0, [start]
        for index in range(start, len(marks)):
            depth += (marks[index] == "{") - (marks[index] == "}")
            if depth == 1 and marks[index] == ",":
                cuts.append(index)
            if depth:
                continue
            if len(cuts) > 1:
                choices = [parts[left + 1 : right] for left, right in zip(cuts, [*cuts[1:], index], strict=True)]
            else:
                choices = [[Part("text", text, False)] for text in _range(marks[start + 1]) if index == start + 2]
            if choices:
                return [parts[:start] + choice + parts[index + 1 :] for choice in choices]
            break
    return []


def _range(text: str) -> list[str]:
    if not (found := re.fullmatch(r"(?:(-?\d+)\.\.(-?\d+)|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d+))?", text, re.A)):
        return []
    if len(text) > 60:
        raise _too_many()
    first, last = (int(found[1]), int(found[2])) if found[1] else (ord(found[3]), ord(found[4]))
    step, sign = int(found[5] or 1) or 1, 1 if last >= first else -1
    if abs(last - first) // step > MOST_WORDS:
        raise _too_many()
    numbers = range(first, last + sign, step * sign)
    if not found[1]:
        return [chr(number) for number in numbers]
    is_padded = any(re.match(r"-?0\d", end) for end in (found[1], found[2]))
    return [str(number).zfill(max(len(found[1]), len(found[2])) if is_padded else 0) for number in numbers]
