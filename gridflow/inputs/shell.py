"""Follows a statement as bash would, without running it, and notes the paths that it meets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from gridflow.inputs import programs
from gridflow.inputs.disk import Disk, absolute, escaped, is_glob
from gridflow.inputs.programs import PRODUCT
from gridflow.inputs.syntax import CannotTell, Node, Part, Word, parse, parse_text
from gridflow.inputs.uses import (
    ALTERS,
    LOOKS,
    NAMES,
    NUMBER,
    OUTPUT,
    READS,
    REMOVES,
    REPLACES,
    SCRATCH,
    UNKNOWN,
    Uses,
)
from gridflow.inputs.words import MOST_WORDS, is_known, with_operator, without_braces
from gridflow.model import Task

_MOST_DIRECTORIES = 8
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[.*\])?(\+?)=", re.A)
_PARAMETER = re.compile(r"([A-Za-z_]\w*|\d+|[@*#?$!-])(:?[-=?+]|##?|%%?|//?|)(.*)", re.A | re.S)
_NUMERIC = re.compile(r"[#?$!]|S?RANDOM|SECONDS|BASHPID|PPID|E?UID|NSLOTS|\w+_NUM_THREADS|SLURM_\w*(CPUS|TASK|ID)\w*")
_SET_ON_NODE = re.compile(r"_|HOST(NAME)?|OLDPWD|REPLY|OPTARG|BASH\w*|(SLURM|SGE|PBS|LSB|JOB)_\w+|GRIDFLOW_ATTEMPT")
_NO_FILE = re.compile(r"/(?:(?:var/)?tmp|dev/shm)?$|/(?:proc|sys|dev(?!/shm/))(?:/|$)").match
_DECLARERS = ("export", "declare", "typeset", "local", "readonly")


def follow(task: Task, environment: Mapping[str, str], disk: Disk) -> Uses:
    shell = _Shell(task, environment, disk)
    for path in task.inputs:
        shell.note(path, READS)
    try:
        shell.run(parse(task.statement))
    except CannotTell as error:
        shell.doubt(str(error))
    except RecursionError:
        shell.doubt("is nested too deeply")
    uses = shell.uses
    for path in shell.outputs:
        uses.paths[path] = uses.paths.get(path, 0) | REPLACES
        uses.products[path] = None
    return uses


class _State:
    """What holds at one point of a statement, whichever way bash came there. It is never changed in place."""

    __slots__ = ("directories", "fresh", "variables")

    def __init__(self, directories: tuple[str, ...], variables: dict[str, str], fresh: frozenset[str]) -> None:
        self.directories = directories
        self.variables = variables
        self.fresh = fresh
        """Files whose old contents are gone."""

    def either(self, other: _State) -> _State:
        mine, theirs = self.variables, other.variables
        variables = {name: mine[name] if mine.get(name) == theirs.get(name) else UNKNOWN for name in mine | theirs}
        for name in mine.keys() & theirs.keys():
            if mine[name] != theirs[name] and (mine[name] + theirs[name]).replace(NUMBER, "0").isdigit():
                variables[name] = NUMBER
        directories = tuple(dict.fromkeys(self.directories + other.directories))
        return _State(directories, variables, self.fresh & other.fresh)


class _Shell:
    def __init__(self, task: Task, environment: Mapping[str, str], disk: Disk) -> None:
        directory = absolute("/", task.request.directory)
        self.uses = Uses()
        self.outputs = dict.fromkeys(absolute(directory, path) for path in task.outputs)
        self._environment, self._disk = environment, disk
        self._state = _State((directory,), {}, frozenset())
        self._exported: set[str] = set()
        self._echoed: dict[str, list[str]] = {}
        """By file: the words that were printed into it, which a later command may take for paths."""
        self._words = 0
        self._is_optional = False
        self._may_have_left = False
        self._is_piped = False
        self._has_sourced = False

    def doubt(self, reason: str) -> None:
        self.uses.doubt = self.uses.doubt or reason

    # Commands

    def run(self, node: Node) -> None:
        self._count(1)
        if node.kind == "simple":
            self._simple(node)
            return
        was_piped = self._is_piped
        self._is_piped |= bool(self._redirect(node))
        self._compound(node.kind, node.children, node.words)
        self._is_piped = was_piped

    def _compound(self, kind: str, children: list[Node], words: list[Word]) -> None:
        if kind in (";", "{"):
            for child in children:
                self.run(child)
        elif kind == "(":
            self._subshell(children[0])
        elif kind in ("|", "&"):
            before = self._state
            fresh = before.fresh
            for child in children:
                self._subshell(child, is_piped=child is not children[-1])
                fresh, self._state = fresh | self._state.fresh, before
            self._state = _State(before.directories, before.variables, fresh if kind == "|" else before.fresh)
        elif kind == "&&":
            self.run(children[0])
            is_test = children[0].words[:1] in (["test"], ["grep"], ["cmp"]) or _first_text(children[0]) == "["
            self._maybe(children[1:], is_optional=is_test)
        elif kind == "||":
            self.run(children[0])
            self._maybe(children[1:])
        elif kind == "for":
            self._for(str(words[0]), self._fields(words[1:]), children[0])
        elif kind == "while":
            # The second round sees what the first has changed, and the third what follows from that.
            directories = self._state.directories
            for _ in range(3):
                self._maybe(children)
            if self._state.directories != directories:
                self.doubt("changes directory in a loop")
        else:
            for word in words:
                self._text(word)
            for child in children:
                self._maybe([child])

    def _maybe(self, nodes: list[Node], is_optional: bool = True) -> None:
        """Commands of which bash runs the first few, or none."""
        was_optional, merged = self._is_optional, self._state
        self._is_optional |= is_optional
        for node in nodes:
            self.run(node)
            merged = merged.either(self._state)
        self._is_optional, self._state = was_optional, merged

    def _subshell(self, node: Node, is_piped: bool = False) -> None:
        before, was_piped = self._state, self._is_piped
        self._is_piped |= is_piped
        self.run(node)
        self._state, self._is_piped = _State(before.directories, before.variables, self._state.fresh), was_piped

    def _for(self, name: str, values: list[str], body: Node) -> None:
        if not all(map(is_known, values)):
            self._assign(name, NUMBER if set(values) == {NUMBER} else UNKNOWN)
            self._compound("while", [body], [])
            return
        for value in values:
            self._assign(name, value)
            if self._may_have_left or _can_leave(body):
                self._maybe(body.children if body.kind == ";" else [body])
            else:
                self.run(body)

    def _simple(self, node: Node) -> None:
        words, before, given = node.words, self._state, {}
        while words and (assignment := self._assignment(words[0])):
            given[assignment[0]], words = assignment[1], words[1:]
            self._assign(*assignment)
        if words:
            self._state = _State(before.directories, before.variables, self._state.fresh)
        if words and words[0] in _DECLARERS:
            self._declare(words)
            words = []
        arguments = self._fields(words)
        targets = self._redirect(node)
        while arguments and os.path.basename(arguments[0]) in programs.WRAPPERS:
            rest = arguments[1:]
            while rest and (found := re.match(r"([A-Za-z_]\w*)=|[\d.]+[smhd]?$|-[npv]?\d*$|-[oe][L0]$", rest[0])):
                word = rest.pop(0)
                given.update({found[1]: word[found.end() :]} if found[1] else {})
            if not rest or rest[0].startswith("-"):
                break
            arguments = rest
        if not arguments:
            if "IFS" in given:
                self.doubt("changes how bash splits words")
            return
        if arguments[0] in ("echo", "printf"):
            for target in targets:
                self._echoed.setdefault(target, []).extend(arguments[1:])
            if self._is_piped and not targets:
                self._mention(arguments[1:])
        if arguments[0] != "read":
            self._mention(value for name, value in given.items() if not name.endswith(("PATH", "TMPDIR")))
        if not self._builtin(arguments[0], arguments[1:]):
            self._program(arguments[0], arguments[1:], given)

    def _builtin(self, name: str, arguments: list[str]) -> bool:
        if name in ("cd", "pushd", "popd"):
            self._change_directory(name, [word for word in arguments if word not in ("--", "-L")])
        elif name in ("read", "mapfile", "readarray", "getopts", "unset", "let") or (
            name == "printf" and arguments[:1] == ["-v"]
        ):
            for variable in re.findall(r"[A-Za-z_]\w*", " ".join(arguments)):
                self._assign(variable, UNKNOWN)
        elif name == "shift" or (name == "set" and any(word == "--" or "." in word for word in arguments)):
            for position in [key for key in self._state.variables if key.isdigit()]:
                self._assign(position, UNKNOWN)
        elif name == "trap" and arguments:
            self._maybe([parse(arguments[0])])
        else:
            self._may_have_left |= name == "exit" and arguments in ([], ["0"]) and self._is_optional
            return False
        return True

    def _program(self, command: str, arguments: list[str], given: dict[str, str]) -> None:
        name = command.rpartition("/")[2]
        if "/" in command or not is_known(command):
            self.note(command, READS)
            # The user's own ./sort need not be like the system's.
            if not command.startswith(("/usr/", "/bin/")) and name not in programs.SHELLS:
                name = command
        elif name not in programs.NO_FILES and name not in programs.KNOWN:
            search_path = given.get("PATH") or self._value("PATH") or ""
            if is_known(search_path) and (path := self._disk.program(name, search_path, self._state.directories[0])):
                self.note(path, READS)
        if reason := programs.why_opaque(name, arguments):
            self.doubt(reason)
        if name in programs.NO_FILES:
            return
        if name not in programs.KNOWN or name == "find":
            arguments = self._nested_shell([name, *arguments], given)
        has_folders = programs.takes_folders(name, arguments)
        for word, use in programs.uses_of(name, arguments):
            if use == NAMES:
                self._mention([word], has_folders)
            elif has_folders or word.strip("./"):
                self.note(word, use)
        if name in ("source", "."):
            if not arguments or arguments[0].startswith("/dev/"):
                self.doubt("runs commands that it makes itself")
            self._has_sourced = True
            self._state = _State(self._state.directories, {}, self._state.fresh)

    def _nested_shell(self, words: list[str], given: dict[str, str]) -> list[str]:
        """Follows `bash -c TEXT`, also behind another program. Returns the arguments that are left."""
        start = next((at for at, word in enumerate(words) if word.rpartition("/")[2] in programs.SHELLS), None)
        if start is None:
            return words[1:]
        at = next((at for at in range(start + 1, len(words)) if re.fullmatch(r"-[a-z]*c[a-z]*", words[at])), None)
        scripts = [word for word in words[start + 1 : at] if not word.startswith(("-", "+")) and word != "pipefail"]
        if scripts or at is None or at + 1 == len(words):
            if not start and (not scripts or "-s" in words or scripts[0].startswith("/dev/")):
                self.doubt("runs commands that it makes itself")
            elif not start:
                self.note(scripts[0], READS)
            return words[1:]
        text, *positional = words[at + 1 :]
        before = self._state
        variables = {
            name: value
            for name, value in before.variables.items()
            if name in self._exported or name in self._environment
        }
        variables |= given | {str(number): value for number, value in enumerate(positional)}
        exported, self._exported = self._exported, self._exported | given.keys()
        self._state = _State(before.directories, variables, before.fresh)
        if UNKNOWN in text:
            self.doubt("runs commands that it makes itself")
        self.run(parse(text))
        self._state, self._exported = before, exported
        return words[1:start] + positional[1:]

    def _change_directory(self, name: str, arguments: list[str]) -> None:
        before = self._state
        target = arguments[0] if arguments else self._value("HOME") or UNKNOWN
        if name == "popd" or target == "-":
            target = self._value("OLDPWD" if name == "cd" else " pushed") or UNKNOWN
        if len(arguments) > 1 or target.startswith(("-", "+")) or self._environment.get("CDPATH"):
            target = UNKNOWN
        reached = [os.path.normpath(os.path.join(directory, target)) for directory in before.directories]
        if not is_known(target):
            reached = [UNKNOWN]
        for path in filter(is_known, reached[:]):
            if not (path.startswith(SCRATCH) or path in self.uses.paths or self._disk.is_folder(path)):
                # The statement goes on where it was, unless the folder has been made by then.
                self.note(path, NAMES)
                reached += before.directories
        here = self._value("PWD") or UNKNOWN
        pushed = {} if name == "cd" else {" pushed": here if name == "pushd" else UNKNOWN}
        self._state = _State(tuple(dict.fromkeys(reached)), before.variables | pushed | {"OLDPWD": here}, before.fresh)
        if len(self._state.directories) > _MOST_DIRECTORIES:
            raise CannotTell("changes directory in too many ways")

    def _redirect(self, node: Node) -> list[str]:
        """Returns the files that take standard output."""
        targets = []
        for descriptor, operator, word in node.redirects:
            if operator.startswith("<<"):
                text = self._text(word)
                if _first_text(node) != "cat" or self._is_piped:
                    self._mention([text])
                    if reason := programs.why_opaque("a program", [text]):
                        self.doubt(reason)
                else:
                    self._mention([text.replace(UNKNOWN, " ").replace(NUMBER, " ")], False)
                continue
            for path in self._fields([word]):
                if operator.endswith("&") and re.fullmatch(r"\d*-?", path):
                    continue
                if operator.startswith("<"):
                    self.note(path, READS if operator == "<" else NAMES)
                    continue
                is_stdout = descriptor in ("", "1")
                self.note(path, ALTERS if operator.endswith(">>") else REPLACES | (PRODUCT if is_stdout else 0))
                targets += self._resolved(path) if is_stdout else []
        return targets

    # Variables

    def _assignment(self, word: Word) -> tuple[str, str] | None:
        first = word if isinstance(word, str) else word[0].text if word[0].kind == "text" else ""
        if not (found := _ASSIGNMENT.match(first)) or (not isinstance(word, str) and word[0].is_quoted):
            return None
        rest = first[found.end() :]
        value = self._text(rest if isinstance(word, str) else [Part("text", rest, False), *word[1:]])
        return found[1], UNKNOWN if found[2] else ((self._value(found[1]) or "") if found[3] else "") + value

    def _assign(self, name: str, value: str) -> None:
        state = self._state
        self._state = _State(state.directories, state.variables | {name: value}, state.fresh)
        if name in ("GLOBIGNORE", "CDPATH"):
            self.doubt(f"sets {name}")
        if (name in self._exported or name in self._environment) and not name.endswith(("PATH", "TMPDIR")):
            self._mention([value.replace(UNKNOWN, "")] if name not in self._exported else [value])

    def _declare(self, words: list[Word]) -> None:
        for word in words[1:]:
            name, value = self._assignment(word) or (self._text(word), None)
            if not name.isidentifier() or name == "IFS":
                self.doubt(f"uses {words[0]} in a way that gridflow does not follow")
            elif words[0] == "export":
                self._exported.add(name)
            self._assign(name, (self._value(name) or "") if value is None else value)

    def _value(self, name: str) -> str | None:
        state = self._state
        if name == "PWD":
            return state.directories[0] if len(state.directories) == 1 else UNKNOWN
        if name in state.variables:
            return state.variables[name]
        if name == "TMPDIR":
            return SCRATCH
        if _NUMERIC.fullmatch(name):
            return NUMBER
        if (self._has_sourced and name not in ("HOME", "USER")) or _SET_ON_NODE.fullmatch(name) or name in "@*-":
            return UNKNOWN
        return self._environment.get(name)

    def _parameter(self, text: str) -> str:
        found = _PARAMETER.fullmatch(text)
        operand = self._text(parse_text(found[3] if found else text))
        if not found or (found[3] and not found[2]) or (found[1] in "#!" and found[2]):
            return NUMBER if text.startswith("#") else UNKNOWN
        name, operator, value = found[1], found[2], self._value(found[1])
        if operator[-1:] not in ("-", "=", "+"):
            # Under `set -u`, a variable that the caller lacks must be one that the node sets.
            if value is None:
                return UNKNOWN
            return value if operator in ("", "?", ":?") else with_operator(value, operator, operand)
        if value == UNKNOWN or re.search(r"""['"\\~]""", found[3]):
            operand = value = UNKNOWN
        is_set = bool(value) or (value is not None and ":" not in operator)
        if operator.endswith("+"):
            return operand if is_set else ""
        if operator.endswith("=") and not is_set:
            self._assign(name, operand)
        return (value or "") if is_set else operand

    # Words

    def _text(self, word: Word) -> str:
        """A word that is neither split nor matched against files."""
        return word if isinstance(word, str) else "".join(map(self._expand, self._with_home(word)))

    def _with_home(self, word: list[Part]) -> list[Part]:
        first = word[0] if word else None
        if not first or first.kind != "text" or first.is_quoted or "~" not in first.text:
            return word
        if not (found := re.fullmatch(r"(\w+=|)~([^/]*)(.*)", first.text, re.S)):
            return word
        home = os.path.expanduser(f"~{found[2]}") if found[2].isalnum() else UNKNOWN
        home = home if found[2] else self._value("HOME") or UNKNOWN
        return [Part("text", found[1] + home, True), Part("text", found[3], False), *word[1:]]

    def _expand(self, part: Part) -> str:
        if part.kind == "text":
            return part.text
        if part.kind == "variable":
            return self._parameter(part.text)
        if part.body is None:
            self._text(parse_text(part.text))
            for found in re.finditer(r"(\w+)\s*(?:\+\+|--|[-+*/%|&^]?=(?!=))|(?:\+\+|--)(\w+)", part.text):
                self._assign(found[1] or found[2], NUMBER)
            return NUMBER
        was_piped, self._is_piped = self._is_piped, part.kind == "process"
        self._subshell(part.body)
        self._is_piped = was_piped
        return "/dev/fd/63" if part.kind == "process" else self._printed(part.body)

    def _printed(self, node: Node) -> str:
        """What `$(...)` gives, for the few commands where that is plain."""
        last = node.children[-1] if node.kind == "|" else node
        name = _first_text(last) if last.kind == "simple" else ""
        if name in ("nproc", "seq") or (name == "wc" and all(str(word).startswith("-") for word in last.words[1:])):
            return NUMBER
        if name == "mktemp":
            return SCRATCH
        if name not in ("pwd", "basename", "dirname") or any(_has_command(word) for word in last.words):
            return UNKNOWN
        arguments = self._fields(last.words[1:])
        if name == "pwd":
            return UNKNOWN if arguments else self._value("PWD") or UNKNOWN
        if not 0 < len(arguments) <= 1 + (name == "basename") or not is_known("".join(arguments)):
            return UNKNOWN
        if arguments[0].startswith("-"):
            return UNKNOWN
        folder, base = os.path.split(arguments[0].rstrip("/") or "/")
        return (folder or ".") if name == "dirname" else base.removesuffix("".join(arguments[1:])) or base

    def _fields(self, words: list[Word]) -> list[str]:
        fields: list[str] = []
        for word in words:
            if isinstance(word, str):
                fields.append(word)
                continue
            for parts in without_braces(word):
                for text, pattern in self._split(self._with_home(parts)):
                    fields += (pattern and self._glob(pattern, READS)) or [text]
        self._count(len(fields))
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

    def _glob(self, pattern: str, use: int) -> list[str]:
        if not is_known(pattern + "".join(self._state.directories)) or "[:" in pattern or "\\" in pattern:
            self.doubt("has a glob that gridflow cannot expand")
            return []
        pattern, matches = pattern.replace("[^", "[!"), []
        for directory in self._state.directories:
            whole = os.path.join(escaped(directory), pattern)
            if not _NO_FILE(whole):
                self.uses.globs[whole] = self.uses.globs.get(whole, 0) | use
                matches += self._disk.matches(directory, pattern)
        return matches

    def _count(self, words: int) -> None:
        self._words += words
        if self._words > 2 * MOST_WORDS:
            raise CannotTell(f"expands to more than {MOST_WORDS:,} words")

    # Paths

    def _mention(self, words: Iterable[str], has_folders: bool = True) -> None:
        """Words that a program is handed, of which any part may be a path."""
        for word in words:
            if not is_known(word.replace(NUMBER, "") if re.fullmatch(r"(-[-\w@]+=?)?\x01\w?", word) else word):
                self.doubt("names a path that is known only when it runs")
                continue
            found = programs.pieces(word.replace(NUMBER, "")) if NUMBER not in word else []
            if len(found) > 1:
                # A program's text can name a variable, as in os.environ["SAMPLE"] or system("cat $SAMPLE").
                for name in re.findall(r"""(?:\$\{?|(?i:env)\w*(?:\.get)?[\[({]\s*['"]?)([A-Za-z_]\w*)""", word):
                    value = self._value(name) if name in self._environment or name in self._exported else None
                    if value and is_known(value) and not name.endswith("PATH"):
                        whole = re.sub(rf"\$(\{{{name}\}}|{name}\b)", value.replace("\\", r"\\"), word)
                        found += programs.pieces(whole) if whole != word else [value]
            self._count(len(found))
            for piece in found:
                if len(piece) > 4096 or "\n" in piece or not (has_folders or piece.strip("./")):
                    continue
                if piece.startswith("~/"):
                    piece = (self._value("HOME") or "") + piece[1:]
                is_pattern = "*" in piece or "?" in piece
                if is_pattern and has_folders and (re.search(r"\w/|[*?]\.\w|\w\w\*", piece) or f"'{piece}'" in word):
                    for path in self._glob(piece, NAMES) if "[:" not in piece and "\\" not in piece else ():
                        self.note(path, NAMES)
                self.note(piece, NAMES)

    def _resolved(self, word: str) -> list[str]:
        directories = ("/",) if word.startswith("/") else self._state.directories
        return [absolute(directory, word) for directory in directories if is_known(directory + word)]

    def note(self, word: str, use: int) -> None:
        if not word or word == NUMBER or word.startswith(SCRATCH):
            return
        paths, uses, state = self._resolved(word), self.uses, self._state
        if use & LOOKS and len(paths) < (1 if word.startswith("/") else len(state.directories)):
            self.doubt("names a path that is known only when it runs")
        is_one = len(state.directories) == 1 or word.startswith("/")
        is_sure = is_one and not self._is_optional and not self._may_have_left
        for path in paths:
            if _NO_FILE(path):
                continue
            before, now = uses.paths.get(path, 0), use & ~PRODUCT
            if use & PRODUCT and is_sure and not path.startswith("/dev/"):
                uses.products[path] = None
            if now & LOOKS:
                self._mention(self._echoed.pop(path, ()))
                if path in state.fresh or before & OUTPUT:
                    continue
                if path in self.outputs and now == NAMES and not before & LOOKS:
                    now = OUTPUT
                elif before & NAMES and not before & READS:
                    now = NAMES
            elif now == OUTPUT and before & LOOKS:
                now = REPLACES if is_sure else ALTERS
            elif now == REMOVES:
                for product in [one for one in uses.products if f"{one}/".startswith(f"{path}/")]:
                    del uses.products[product]
            elif now == REPLACES:
                if is_one and not self._disk.is_folder(path):
                    self._state = _State(state.directories, state.variables, state.fresh | {path})
                    now = REPLACES if is_sure else ALTERS
                else:
                    now = ALTERS
            uses.paths[path] = before | now


def _first_text(node: Node) -> str:
    first = node.words[0] if node.words else ""
    return first if isinstance(first, str) else first[0].text


def _has_command(word: Word) -> bool:
    return not isinstance(word, str) and any(part.body for part in word)


def _can_leave(node: Node) -> bool:
    return _first_text(node) in ("break", "continue") or any(map(_can_leave, node.children))
