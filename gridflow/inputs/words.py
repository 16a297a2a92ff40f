"""From words to the arguments that bash would make of them: braces, `~`, variables, substitutions and splitting."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from fnmatch import fnmatchcase

from gridflow.inputs.disk import escaped, is_glob
from gridflow.inputs.syntax import Node, Part, Word, first_text, parse_text
from gridflow.inputs.uses import NUMBER, SCRATCH, UNKNOWN, CannotTell, is_known

MOST_WORDS = 10_000
_LONGEST_VALUE = 4096

_PARAMETER = re.compile(r"([A-Za-z_]\w*|\d+|[@*#?$!-])(:?[-=?+]|##?|%%?|//?|)(.*)", re.A | re.S)
_NUMERIC = re.compile(
    r"[#?$!]|S?RANDOM|SECONDS|BASHPID|PPID|E?UID|NSLOTS|GRIDFLOW_RANK|\w+_NUM_THREADS|SLURM_\w*(CPUS|TASK|ID)\w*"
)
_SET_ON_NODE = re.compile(
    r"[_@*-]|\d+|HOST(NAME)?|OLDPWD|REPLY|OPTARG|BASH\w*|(SLURM|SGE|PBS|LSB|JOB)_\w+|GRIDFLOW_ATTEMPT"
)


class Glob(str):
    """An argument that stands for the files that match it. Most need never be expanded."""

    pattern: str

    def __new__(cls, text: str, pattern: str) -> Glob:
        glob = super().__new__(cls, text)
        glob.pattern = pattern.replace("[^", "[!")
        return glob


class State:
    """What holds at one point of a statement, whichever way bash came there. It is never changed in place."""

    __slots__ = ("directories", "fresh", "variables")

    def __init__(self, directories: tuple[str, ...], variables: dict[str, str], fresh: frozenset[str]) -> None:
        self.directories = directories
        self.variables = variables
        self.fresh = fresh
        """Files whose old contents are gone."""

    def either(self, other: State) -> State:
        mine, theirs = self.variables, other.variables
        variables = {name: mine[name] if mine.get(name) == theirs.get(name) else UNKNOWN for name in mine | theirs}
        for name in mine.keys() & theirs.keys():
            if mine[name] != theirs[name] and (mine[name] + theirs[name]).replace(NUMBER, "0").isdigit():
                variables[name] = NUMBER
        directories = tuple(dict.fromkeys(self.directories + other.directories))
        return State(directories, variables, self.fresh & other.fresh)


class Expander(ABC):
    def __init__(self, directory: str, environment: Mapping[str, str]) -> None:
        self.state = State((directory,), {}, frozenset())
        self.environment = environment
        self.has_sourced = False
        """A sourced file may have set any variable."""
        self._words = 0

    @abstractmethod
    def substitute(self, node: Node, is_piped: bool) -> None:
        """Follow a command that stands inside a word."""

    def count(self, words: int) -> None:
        """Bounds the work, whatever loops and braces multiply to."""
        self._words += words
        if self._words > 3 * MOST_WORDS:
            raise _too_many()

    def assign(self, name: str, value: str) -> None:
        state = self.state
        self.count(len(value) // 100 + len(state.variables) // 100)
        self.state = State(state.directories, state.variables | {name: value}, state.fresh)

    def value(self, name: str) -> str | None:
        state = self.state
        if name == "PWD":
            return state.directories[0] if len(state.directories) == 1 else UNKNOWN
        if name in state.variables:
            return state.variables[name]
        if name == "TMPDIR":
            return SCRATCH
        if name == "GRIDFLOW_LAUNCH":
            # It only starts the program that follows.
            return ""
        if _NUMERIC.fullmatch(name):
            return NUMBER
        if (self.has_sourced and name not in ("HOME", "USER")) or _SET_ON_NODE.fullmatch(name):
            return UNKNOWN
        return self.environment.get(name)

    def _parameter(self, text: str) -> str:
        found = _PARAMETER.fullmatch(text)
        operand = self.text(parse_text(found[3] if found else text))
        if not found or (found[3] and not found[2]) or (found[1] in "#!" and found[2]):
            return NUMBER if text.startswith("#") else UNKNOWN
        name, operator, value = found[1], found[2], self.value(found[1])
        if operator[-1:] not in ("-", "=", "+"):
            # Under `set -u`, a variable that the caller lacks must be one that the node sets.
            if value is None:
                return UNKNOWN
            return value if operator in ("", "?", ":?") else _with_operator(value, operator, operand)
        if value == UNKNOWN or re.search(r"""['"\\~]""", found[3]):
            operand = value = UNKNOWN
        is_set = bool(value) or (value is not None and ":" not in operator)
        if operator.endswith("+"):
            return operand if is_set else ""
        if operator.endswith("=") and not is_set:
            self.assign(name, operand)
        return (value or "") if is_set else operand

    def text(self, word: Word) -> str:
        """A word that is neither split nor matched against files."""
        return word if isinstance(word, str) else "".join(map(self._expand, self._with_home(word)))

    def _with_home(self, word: list[Part]) -> list[Part]:
        first = word[0] if word else None
        if not first or first.kind != "text" or first.is_quoted or "~" not in first.text:
            return word
        if not (found := re.fullmatch(r"(\w+=|)~([^/]*)(.*)", first.text, re.S)):
            return word
        home = os.path.expanduser(f"~{found[2]}") if found[2].isalnum() else UNKNOWN
        home = home if found[2] else self.value("HOME") or UNKNOWN
        return [Part("text", found[1] + home, True), Part("text", found[3], False), *word[1:]]

    def _expand(self, part: Part) -> str:
        if part.kind == "text":
            return part.text
        if part.kind == "variable":
            return self._parameter(part.text)
        if part.body is None:
            self.text(parse_text(part.text))
            for found in re.finditer(r"(\w+)\s*(?:\+\+|--|[-+*/%|&^]?=(?!=))|(?:\+\+|--)(\w+)", part.text):
                self.assign(found[1] or found[2], NUMBER)
            return NUMBER
        self.substitute(part.body, is_piped=part.kind == "process")
        return "/dev/fd/63" if part.kind == "process" else self._printed(part.body)

    def _printed(self, node: Node) -> str:
        """What `$(...)` gives, for the few commands where that is plain."""
        last = node.children[-1] if node.kind == "|" else node
        name = first_text(last) if last.kind == "simple" else ""
        if name == "nproc" or (name == "wc" and all(str(word).startswith("-") for word in last.words[1:])):
            return NUMBER
        if name == "mktemp":
            return SCRATCH
        if name not in ("pwd", "seq", "basename", "dirname") or any(_has_command(word) for word in last.words):
            return UNKNOWN
        arguments = self.fields(last.words[1:])
        if name == "pwd":
            return UNKNOWN if arguments else self.value("PWD") or UNKNOWN
        if name == "seq":
            is_plain = re.fullmatch(r"(?:[1-9]\d{0,8}|0)(?: [1-9]\d{0,8})?", " ".join(arguments), re.A)
            low, high = map(int, ["1", *arguments][-2:]) if is_plain else (0, MOST_WORDS)
            return "\n".join(map(str, range(low, high + 1))) if high - low < MOST_WORDS else UNKNOWN
        if not 0 < len(arguments) <= 1 + (name == "basename") or not is_known("".join(arguments)):
            return UNKNOWN
        if arguments[0].startswith("-") or any(isinstance(word, Glob) for word in arguments):
            return UNKNOWN
        folder, base = os.path.split(arguments[0].rstrip("/") or "/")
        return (folder or ".") if name == "dirname" else base.removesuffix("".join(arguments[1:])) or base

    def fields(self, words: list[Word]) -> list[str]:
        fields: list[str] = []
        for word in words:
            if isinstance(word, str):
                fields.append(word)
                continue
            for parts in _without_braces(word):
                for text, pattern in self._split(self._with_home(parts)):
                    fields.append(Glob(text, pattern) if pattern else text)
        self.count(len(fields))
        return fields

    def _split(self, parts: list[Part]) -> list[tuple[str, str]]:
        """Each field, with its pattern if it is a glob."""
        fields: list[list[tuple[str, bool]]] = [[]]
        for part in parts:
            text = self._expand(part)
            first, *others = [text] if part.is_quoted or part.kind == "text" else re.split(r"[ \t\n]+", text)
            fields[-1] += [(first, part.is_quoted)] if first or part.is_quoted else []
            fields += [[(other, False)] if other else [] for other in others]
        return [
            (
                "".join(text for text, _ in field),
                "".join(escaped(text) if is_quoted else text for text, is_quoted in field)
                if is_glob("".join("x" if is_quoted else text for text, is_quoted in field))
                else "",
            )
            for field in fields
            if field
        ]


def _has_command(word: Word) -> bool:
    return not isinstance(word, str) and any(part.body for part in word)


def _without_braces(word: list[Part]) -> list[list[Part]]:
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


def _with_operator(value: str, operator: str, operand: str) -> str:
    """`${name%operand}` and its kin, for a variable that is set."""
    if len(value) > _LONGEST_VALUE or not is_known(value + operand) or re.search(r"""[\\'"^]|\[:""", operand):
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
