"""Follows a statement as bash would, without running it, and notes the paths that it meets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from gridflow.inputs import programs
from gridflow.inputs.disk import Disk, absolute, escaped
from gridflow.inputs.syntax import Node, Part, Word, first_text, parse
from gridflow.inputs.uses import (
    ALTERS,
    APPENDS,
    EARLY,
    LOOKS,
    NAMES,
    NUMBER,
    OUTPUT,
    PRODUCT,
    READS,
    REMOVES,
    REPLACES,
    SCRATCH,
    UNKNOWN,
    CannotTell,
    Uses,
    is_known,
)
from gridflow.inputs.variables import SEARCH_PATHS, environment
from gridflow.inputs.words import Expander, Glob, State
from gridflow.model import Task

_MOST_DIRECTORIES = 8
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[.*\])?(\+?)=", re.A)
_NO_FILE = re.compile(r"/(?:(?:var/)?tmp|dev/shm)?$|/(?:proc|sys|dev(?!/shm/))(?:/|$)").match
_NO_INPUTS = SEARCH_PATHS | {"TMPDIR", "HOME", "IFS"}
_DECLARERS = ("export", "declare", "typeset", "local", "readonly")


def follow(task: Task, disk: Disk) -> Uses:
    shell = _Shell(task, disk)
    try:
        for path in task.inputs:
            shell.note(path, READS)
        shell.run(parse(task.statement))
    except CannotTell as error:
        shell.doubt(str(error))
    except RecursionError:
        shell.doubt("is nested too deeply")
    paths = shell.uses.paths
    for path in shell.outputs:
        if not path.startswith("/dev/"):
            paths[path] = paths.get(path, 0) | REPLACES | EARLY | PRODUCT
    return shell.uses


class _Shell(Expander):
    def __init__(self, task: Task, disk: Disk) -> None:
        directory = absolute("/", task.request.directory)
        super().__init__(directory, environment(task.request))
        self.uses = Uses()
        self.outputs = dict.fromkeys(absolute(directory, path) for path in task.outputs)
        self._disk = disk
        self._exported: set[str] = set()
        self._echoed: dict[str, list[str]] = {}
        """By file: the words that were printed into it, which a later command may take for paths."""
        self._is_optional = False
        self._may_have_left = False
        self._is_piped = False

    def doubt(self, reason: str) -> None:
        self.uses.doubt = self.uses.doubt or reason

    # Commands

    def run(self, node: Node) -> None:
        self.count(1)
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
            before = self.state
            fresh = before.fresh
            for child in children:
                self._subshell(child, is_piped=child is not children[-1])
                fresh, self.state = fresh | self.state.fresh, before
            self.state = State(before.directories, before.variables, fresh if kind == "|" else before.fresh)
        elif kind == "&&":
            self.run(children[0])
            is_test = children[0].words[:1] in (["test"], ["grep"], ["cmp"]) or first_text(children[0]) == "["
            self._maybe(children[1:], is_optional=is_test)
        elif kind == "||":
            self.run(children[0])
            self._maybe(children[1:])
        elif kind == "for":
            self._for(str(words[0]), self._expanded(self.fields(words[1:])), children[0])
        elif kind == "while":
            # The second round sees what the first has changed, and the third what follows from that.
            directories = self.state.directories
            for _ in range(3):
                self._maybe(children)
            if self.state.directories != directories:
                self.doubt("changes directory in a loop")
        else:
            for word in words:
                self.text(word)
            for child in children:
                self._maybe([child])

    def _maybe(self, nodes: list[Node], is_optional: bool = True) -> None:
        """Commands of which bash runs the first few, or none."""
        was_optional, merged = self._is_optional, self.state
        self._is_optional |= is_optional
        for node in nodes:
            self.run(node)
            merged = merged.either(self.state)
        self._is_optional, self.state = was_optional, merged

    def _subshell(self, node: Node, is_piped: bool = False) -> None:
        before, was_piped = self.state, self._is_piped
        self._is_piped |= is_piped
        self.run(node)
        self.state, self._is_piped = State(before.directories, before.variables, self.state.fresh), was_piped

    def substitute(self, node: Node, is_piped: bool) -> None:
        was_piped, self._is_piped = self._is_piped, False
        self._subshell(node, is_piped)
        self._is_piped = was_piped

    def _for(self, name: str, values: list[str], body: Node) -> None:
        if not all(map(is_known, values)):
            self.assign(name, UNKNOWN)
            self._compound("while", [body], [])
            return
        for value in values:
            self.assign(name, value)
            if self._may_have_left or _can_leave(body):
                self._maybe(body.children if body.kind == ";" else [body])
            else:
                self.run(body)

    def _simple(self, node: Node) -> None:
        words, before, given = node.words, self.state, {}
        while words and (assignment := self._assignment(words[0])):
            given[assignment[0]], words = assignment[1], words[1:]
            self.assign(*assignment)
        if words:
            self.state = State(before.directories, before.variables, self.state.fresh)
        if words and words[0] in _DECLARERS:
            self._declare(words)
            words = []
        arguments = self.fields(words)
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
        if arguments[0].rpartition("/")[2] in (*programs.CHANGERS, "cd", "pushd") or isinstance(arguments[0], Glob):
            arguments = self._expanded(arguments)
        if arguments[0] in ("echo", "printf"):
            self._mention(word for word in arguments if isinstance(word, Glob))
            for target in targets:
                self._echoed.setdefault(target, []).extend(arguments[1:])
            if self._is_piped and not targets:
                self._mention(arguments[1:])
        if not self._builtin(arguments[0], arguments[1:]):
            self._program(arguments[0], arguments[1:], given)
            self._mention(value for name, value in given.items() if name not in _NO_INPUTS)

    def _builtin(self, name: str, arguments: list[str]) -> bool:
        if name in ("cd", "pushd", "popd"):
            self._change_directory(name, [word for word in arguments if word not in ("--", "-L")])
        elif name in ("read", "mapfile", "readarray", "getopts", "unset", "let") or (
            name == "printf" and arguments[:1] == ["-v"]
        ):
            for variable in re.findall(r"[A-Za-z_]\w*", " ".join(arguments)):
                self.assign(variable, UNKNOWN)
        elif name == "shift" or (name == "set" and self.value("1") != UNKNOWN and not _sets_options(arguments)):
            for position in [key for key in self.state.variables if key.isdigit()]:
                self.assign(position, UNKNOWN)
        elif name == "trap" and arguments:
            self._maybe([parse(arguments[0])])
        else:
            self._may_have_left |= name == "exit" and arguments in ([], ["0"]) and self._is_optional
            return False
        return True

    def _program(self, command: str, arguments: list[str], given: dict[str, str]) -> None:
        name = command.rpartition("/")[2]
        if "/" in command or not is_known(command):
            if any(path in self._echoed for path in self._resolved(command)):
                self.doubt("runs commands that it makes itself")
            self.note(command, READS)
            # The user's own ./sort need not be like the system's.
            if not command.startswith(("/usr/", "/bin/")) and name not in programs.SHELLS:
                name = command
        elif name not in programs.NO_FILES and name not in programs.KNOWN:
            search_path = given.get("PATH") or self.value("PATH") or ""
            if is_known(search_path + self.state.directories[0]):
                self.uses.programs += ((name, search_path, self.state.directories[0]),)
        if reason := programs.why_opaque(name, arguments):
            self.doubt(reason)
        if name in programs.NO_FILES:
            return
        if name not in programs.KNOWN or name == "find":
            arguments = self._nested_shell([name, *arguments], given)
        has_folders = programs.takes_folders(name, arguments)
        for word, use in programs.uses_of(name, arguments):
            if name in programs.COPIERS and use & REPLACES and any(map(self._may_be_folder, self._resolved(word))):
                self.note(word, ALTERS)
            elif use == NAMES:
                self._mention([word], has_folders)
            elif has_folders or word.strip("./"):
                self.note(word, use)
        if name in ("source", "."):
            if not arguments or self._is_made_here(arguments[0]):
                self.doubt("runs commands that it makes itself")
            self.has_sourced = True
            self.state = State(self.state.directories, {}, self.state.fresh)

    def _is_made_here(self, script: str) -> bool:
        paths = self._resolved(script)
        return script.startswith("/dev/") or any(path in self._echoed or path in self.state.fresh for path in paths)

    def _may_be_folder(self, path: str) -> bool:
        return bool(self.uses.paths.get(path, 0) & ALTERS) or self._disk.is_folder(path)

    def _nested_shell(self, words: list[str], given: dict[str, str]) -> list[str]:
        """Follows `bash -c TEXT`, also behind another program. Returns the arguments that are left."""
        start = next((at for at, word in enumerate(words) if word.rpartition("/")[2] in programs.SHELLS), None)
        if start is None:
            return words[1:]
        at = next((at for at in range(start + 1, len(words)) if re.fullmatch(r"-[a-z]*c[a-z]*", words[at])), None)
        scripts = [word for word in words[start + 1 : at] if not word.startswith(("-", "+")) and word != "pipefail"]
        if scripts or at is None or at + 1 == len(words):
            if not start and (not scripts or "-s" in words or self._is_made_here(scripts[0])):
                self.doubt("runs commands that it makes itself")
            elif not start:
                self.note(scripts[0], READS)
            return words[1:]
        text, *positional = words[at + 1 :]
        before = self.state
        variables = {
            name: value
            for name, value in before.variables.items()
            if name in self._exported or name in self.environment
        }
        variables |= given
        if not any(isinstance(word, Glob) for word in positional):
            variables |= {str(number): value for number, value in enumerate(positional)}
        exported, self._exported = self._exported, self._exported | given.keys()
        self.state = State(before.directories, variables, before.fresh)
        if UNKNOWN in text:
            self.doubt("runs commands that it makes itself")
        self.run(parse(text))
        # Another program may run it in another place, or not at all.
        self.state = before if start else State(before.directories, before.variables, self.state.fresh)
        self._exported = exported
        return words[1:start] + positional[1:]

    def _change_directory(self, name: str, arguments: list[str]) -> None:
        before = self.state
        target = arguments[0] if arguments else self.value("HOME") or UNKNOWN
        if name == "popd" or target == "-":
            target = self.value("OLDPWD" if name == "cd" else " pushed") or UNKNOWN
        if len(arguments) > 1 or target.startswith(("-", "+")) or self.environment.get("CDPATH"):
            target = UNKNOWN
        reached = [os.path.normpath(os.path.join(directory, target)) for directory in before.directories]
        if not is_known(target):
            reached = [UNKNOWN]
        for path in filter(is_known, reached[:]):
            if not (path.startswith(SCRATCH) or path in self.uses.paths or self._disk.is_folder(path)):
                # The statement goes on where it was, unless the folder has been made by then.
                self.note(path, NAMES)
                reached += before.directories
        here = self.value("PWD") or UNKNOWN
        pushed = {} if name == "cd" else {" pushed": here if name == "pushd" else UNKNOWN}
        self.state = State(tuple(dict.fromkeys(reached)), before.variables | pushed | {"OLDPWD": here}, before.fresh)
        if len(self.state.directories) > _MOST_DIRECTORIES:
            raise CannotTell("changes directory in too many ways")

    def _redirect(self, node: Node) -> list[str]:
        """Returns the files that take standard output."""
        targets = []
        for descriptor, operator, word in node.redirects:
            if operator.startswith("<<"):
                text = self.text(word)
                if first_text(node) != "cat" or self._is_piped:
                    self._mention([text])
                    if reason := programs.why_opaque("a program", [text]):
                        self.doubt(reason)
                else:
                    self._mention([text.replace(UNKNOWN, " ").replace(NUMBER, " ")], False)
                continue
            for path in self._expanded(self.fields([word])):
                if operator.endswith("&") and re.fullmatch(r"\d*-?", path):
                    continue
                if operator.startswith("<"):
                    self.note(path, READS if operator == "<" else NAMES)
                    continue
                is_stdout = descriptor in ("", "1")
                use, of_stdout = (ALTERS, APPENDS) if operator.endswith(">>") else (REPLACES, PRODUCT)
                self.note(path, use | of_stdout * is_stdout)
                targets += self._resolved(path) if is_stdout else []
        return targets

    # Variables

    def _assignment(self, word: Word) -> tuple[str, str] | None:
        first = word if isinstance(word, str) else word[0].text if word[0].kind == "text" else ""
        if not (found := _ASSIGNMENT.match(first)) or (not isinstance(word, str) and word[0].is_quoted):
            return None
        rest = first[found.end() :]
        value = self.text(rest if isinstance(word, str) else [Part("text", rest, False), *word[1:]])
        return found[1], UNKNOWN if found[2] else ((self.value(found[1]) or "") if found[3] else "") + value

    def assign(self, name: str, value: str) -> None:
        super().assign(name, value)
        if name in ("GLOBIGNORE", "CDPATH"):
            self.doubt(f"sets {name}")
        if (name in self._exported or name in self.environment) and name not in _NO_INPUTS:
            self._mention([value])

    def _declare(self, words: list[Word]) -> None:
        for word in words[1:]:
            name, value = self._assignment(word) or (self.text(word), None)
            if not name.isidentifier() or name == "IFS":
                self.doubt(f"uses {words[0]} in a way that gridflow does not follow")
            elif words[0] == "export":
                self._exported.add(name)
            self.assign(name, (self.value(name) or "") if value is None else value)

    # Paths

    def _mention(self, words: Iterable[str], has_folders: bool = True) -> None:
        """Words that a program is handed, of which any part may be a path."""
        for word in words:
            if not is_known(word):
                self._guess(word.rpartition("=")[2])
                continue
            if isinstance(word, Glob):
                self.note(word, NAMES)
                if not re.search("^-|[=,:@]", word):
                    continue
            found = programs.pieces(word)
            for name in programs.variables_in(word):
                value = self.value(name) if name in self.environment or name in self._exported else None
                if value and is_known(value) and name not in SEARCH_PATHS:
                    whole = re.sub(rf"\$(\{{{name}\}}|{name}\b)", value.replace("\\", r"\\"), word)
                    found += programs.pieces(whole) if whole != word else [value]
            self.count(len(found))
            for piece in found:
                if len(piece) > 4096 or "\n" in piece or not (has_folders or piece.strip("./")):
                    continue
                path = (self.value("HOME") or "") + piece[1:] if piece.startswith("~/") else str(piece)
                is_pattern = has_folders and programs.is_pattern(piece, word)
                self.note(Glob(path, path) if is_pattern else path, NAMES)

    def _guess(self, word: str) -> None:
        self.doubt("names a path that is known only when it runs")
        if len(word.strip(f"{UNKNOWN}{NUMBER}./")) > 1:
            pattern = re.sub(f"[{UNKNOWN}{NUMBER}]+", "*", escaped(word))
            places = filter(is_known, self.state.directories)
            self.uses.guesses += tuple(os.path.join(escaped(place), pattern) for place in places)

    def _expanded(self, words: list[str]) -> list[str]:
        expanded: list[str] = []
        for word in words:
            if isinstance(word, Glob) and self._note_glob(word, NAMES):
                matches = [path for place in self.state.directories for path in self._matches(place, word.pattern)]
                expanded += matches or [str(word)]
            else:
                expanded.append(word)
        self.count(len(expanded))
        return expanded

    def _matches(self, directory: str, pattern: str) -> list[str]:
        """Among the files that exist, and those that the statement has made by now."""
        whole, start = absolute(escaped(directory), pattern), "" if pattern.startswith("/") else f"{directory}/"
        self.count(len(self.uses.paths) // 20)
        made = (
            path.removeprefix(start)
            for path, use in self.uses.paths.items()
            if use & (REPLACES | OUTPUT) and path.count("/") == whole.count("/") and fnmatchcase(path, whole)
        )
        return sorted({*self._disk.matches(directory, pattern), *made})

    def _note_glob(self, glob: Glob, use: int) -> bool:
        if not is_known(glob + "".join(self.state.directories)) or "[:" in glob or "\\" in glob:
            self.doubt("has a glob that gridflow cannot expand")
            return False
        for directory in self.state.directories:
            if not _NO_FILE(pattern := os.path.join(escaped(directory), glob.pattern)):
                self.uses.globs[pattern] = self.uses.globs.get(pattern, 0) | use
        return True

    def _resolved(self, word: str) -> list[str]:
        directories = ("/",) if word.startswith("/") else self.state.directories
        return [absolute(directory, word) for directory in directories if is_known(directory + word)]

    def note(self, word: str, use: int) -> None:
        if isinstance(word, Glob):
            if self._note_glob(word, use & LOOKS or NAMES) and not use & LOOKS:
                for match in self._expanded([word]):
                    self.note(match, NAMES)
                    self.note(match, use)
            return
        places, paths = 1 if word.startswith("/") else len(self.state.directories), self._resolved(word)
        if use & LOOKS and len(paths) < places and not word.startswith(SCRATCH):
            self._guess(word)
        if use & REMOVES and len(paths) < places:
            self.uses.paths = {path: other & ~PRODUCT for path, other in self.uses.paths.items()}
        for path in paths if word else ():
            state = self.state
            if use & LOOKS:
                self._mention(self._echoed.pop(path, ()))
            if _NO_FILE(path):
                continue
            if use & LOOKS:
                self.uses.look(path, use, state.fresh, path in self.outputs)
                continue
            self.count(len(self.uses.paths) // 200)
            self.uses.write(path, use, places == 1 and not self._is_optional and not self._may_have_left)
            if use & (REPLACES | REMOVES) and places == 1:
                self.state = State(state.directories, state.variables, state.fresh | {path})


def _sets_options(arguments: list[str]) -> bool:
    return all(re.fullmatch(r"[-+]\w+|pipefail", word) for word in arguments)


def _can_leave(node: Node) -> bool:
    return first_text(node) in ("break", "continue") or any(map(_can_leave, node.children))
