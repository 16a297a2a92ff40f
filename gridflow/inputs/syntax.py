"""Bash text as a tree. What is not understood here raises `CannotTell`."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

from gridflow.inputs.uses import CannotTell

_LONGEST = 200_000
_DEEPEST = 40

_BLANK = re.compile(r"(?:[ \t]+|\\\n|#[^\n]*)*")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&?|&(?!>)|[;()\n]|\Z")
_REDIRECT = re.compile(r"(\d*)(<<<|<<-?|&>>?|>>|>\||[<>]&|<>|[<>](?!\())")
_PLAIN = re.compile(r"[^ \t\n|&;()<>\\'\"`$*?\[{~]+(?=[ \t\n|&;)]|[<>](?!\()|\Z)")
_RESERVED = re.compile(
    r"(?:if|then|elif|else|fi|for|while|until|do|done|case|esac|function|select|coproc|time|[{}!]|\[\[)"
    r"(?=[ \t\n;&|()<>]|\Z)"
)
_BARE = re.compile(r"[^ \t\n|&;()<>\\'\"`$]+")
_QUOTED = re.compile(r'[^\\"`$]+')
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.A)
_CLOSERS = frozenset(("", ")", ";;", ";&", ";;&", "then", "elif", "else", "fi", "do", "done", "esac", "}"))


class Part:
    """A stretch of a word. `text` is the text itself, or what stands between the brackets of an expansion."""

    __slots__ = ("body", "is_quoted", "kind", "text")

    def __init__(
        self,
        kind: Literal["text", "variable", "arithmetic", "command", "process"],
        text: str,
        is_quoted: bool,
        body: Node | None = None,
    ) -> None:
        self.kind, self.text, self.is_quoted, self.body = kind, text, is_quoted, body


Word: TypeAlias = str | list[Part]
"""A string needs no expansion."""


class Node:
    """A command. `kind` is `simple`, or the operator or keyword that joins the `children`."""

    __slots__ = ("children", "kind", "redirects", "words")

    def __init__(self, kind: str, children: list[Node] | None = None, words: list[Word] | None = None) -> None:
        self.kind, self.children, self.words = kind, children or [], words or []
        self.redirects: list[tuple[str, str, Word]] = []
        """Descriptor, operator and target."""


def parse(text: str) -> Node:
    if len(text) > _LONGEST:
        raise CannotTell(f"is longer than {_LONGEST:,} characters")
    return _Parser(text).sequence("")


def parse_text(text: str) -> list[Part]:
    """Text that is expanded as a here-document is."""
    return _Parser(text).quoted("")


def first_text(node: Node) -> str:
    first = node.words[0] if node.words else ""
    return first if isinstance(first, str) else first[0].text


def _unreadable() -> CannotTell:
    return CannotTell("uses syntax that gridflow does not follow")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at, self._depth = text, 0, 0
        self._documents: list[tuple[str, bool, bool, list[Part]]] = []

    def sequence(self, closer: str | None = None) -> Node:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise CannotTell(f"is nested more than {_DEEPEST} deep")
        commands = []
        while self._peek_past_lines() not in _CLOSERS:
            command = self._chain()
            if (separator := self._peek()) in (";", "&"):
                self._at += 1
            commands.append(Node("&", [command]) if separator == "&" else command)
        if closer is not None:
            self._take(closer)
        self._depth -= 1
        return commands[0] if len(commands) == 1 else Node(";", commands)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _peek(self) -> str | None:
        """The next operator or reserved word; empty at the end."""
        self._match(_BLANK)
        found = _OPERATOR.match(self._text, self._at) or _RESERVED.match(self._text, self._at)
        return found[0] if found else None

    def _peek_past_lines(self) -> str | None:
        while (token := self._peek()) == "\n":
            self._at += 1
            while self._documents:
                self._document(*self._documents.pop(0))
        return token

    def _take(self, token: str) -> None:
        if self._peek_past_lines() != token:
            raise _unreadable()
        self._at += len(token)

    def _chain(self) -> Node:
        chain = self._pipeline()
        while (token := self._peek()) in ("&&", "||"):
            self._at += 2
            if chain.kind != token:
                chain = Node(token, [chain])
            chain.children.append(self._pipeline())
        return chain

    def _pipeline(self) -> Node:
        commands = [self._command()]
        while (token := self._peek()) in ("|", "|&"):
            self._take(token)
            commands.append(self._command())
        return commands[0] if len(commands) == 1 else Node("|", commands)

    def _command(self) -> Node:
        while (token := self._peek_past_lines()) in ("!", "time"):
            self._take(token)
        if token is None:
            node = Node("simple")
            while True:
                self._redirects(node)
                if _OPERATOR.match(self._text, self._at):
                    break
                node.words.append(self._word())
            if self._text.startswith("(", self._at):
                raise CannotTell("defines a function or an array")
            return node
        if self._text.startswith("((", self._at):
            node = Node("simple", words=[":", [self._arithmetic()]])
        else:
            self._at += len(token)
            node = self._compound(token)
        self._redirects(node)
        return node

    def _compound(self, token: str) -> Node:
        if token in ("(", "{"):
            return Node(token, [self.sequence(")" if token == "(" else "}")])
        if token in ("while", "until"):
            return Node("while", [self.sequence("do"), self.sequence("done")])
        if token == "if":
            children = [self.sequence("then"), self.sequence()]
            while (branch := self._peek()) in ("elif", "else"):
                self._take(branch)
                children += [self.sequence("then"), self.sequence()] if branch == "elif" else [self.sequence()]
            self._take("fi")
            return Node("if", children)
        if token == "for":
            return self._for()
        if token == "case":
            return self._case()
        if token == "[[":
            return Node("simple", words=["test", *self._words_until("]]")])
        raise _unreadable()

    def _for(self) -> Node:
        self._peek()
        words: list[Word] = []
        if is_counted := self._text.startswith("((", self._at):
            words = [":", [self._arithmetic()]]
        while not is_counted and self._peek() not in (";", "\n"):
            words.append(self._word())
        if self._peek() == ";":
            self._at += 1
        self._take("do")
        if is_counted:
            return Node("while", [Node("simple", words=words), self.sequence("done")])
        if words[1:2] != ["in"]:
            raise _unreadable()
        return Node("for", [self.sequence("done")], [words[0], *words[2:]])

    def _case(self) -> Node:
        node = Node("case", words=self._words_until("in"))
        while self._peek_past_lines() != "esac":
            while self._peek() != ")":
                if self._peek() in ("(", "|"):
                    self._at += 1
                else:
                    node.words.append(self._word())
            self._at += 1
            node.children.append(self.sequence())
            if self._peek() != "esac":
                self._take(";;")
        self._take("esac")
        return node

    def _words_until(self, last: str) -> list[Word]:
        words: list[Word] = []
        while words[-1:] != [last]:
            self._peek()
            if self._text.startswith(tuple("&|()<>\n"), self._at):
                self._at += 1
            else:
                words.append(self._word())
        return words[:-1]

    def _redirects(self, node: Node) -> None:
        while self._match(_BLANK) and (found := self._match(_REDIRECT)):
            self._match(_BLANK)
            start, target = self._at, self._word()
            if found[2] in ("<<", "<<-"):
                source, target = self._text[start : self._at], []
                end = re.sub(r"""['"\\]""", "", source)
                self._documents.append((end, found[2] == "<<-", end == source, target))
            node.redirects.append((found[1], found[2], target))

    def _document(self, end: str, is_indented: bool, is_expanded: bool, parts: list[Part]) -> None:
        last = re.compile(("^\t*" if is_indented else "^") + re.escape(end) + r"(\n|\Z)|\Z", re.M)
        found = last.search(self._text, self._at)
        assert found
        body, self._at = self._text[self._at : found.start()], found.end()
        parts += parse_text(body) if is_expanded else [Part("text", body, True)]

    def _word(self) -> Word:
        if found := self._match(_PLAIN):
            return found[0]
        parts = []
        while True:
            ahead = self._text[self._at : self._at + 2]
            if found := self._match(_BARE):
                parts.append(Part("text", found[0], False))
            elif ahead.startswith("'"):
                parts.append(Part("text", self._enclosed(r"'([^']*)'"), True))
            elif ahead == "$'":
                text = self._enclosed(r"\$'((?:\\.|[^'\\])*)'")
                if re.search(r"\\[^tn]", text):
                    raise _unreadable()
                parts.append(Part("text", text.replace("\\t", "\t").replace("\\n", "\n"), True))
            elif ahead.startswith(('"', '$"')):
                self._at += ahead.index('"') + 1
                parts += self.quoted('"')
            elif ahead.startswith("\\"):
                self._at += len(ahead)
                parts.append(Part("text", ahead[1:].strip("\n"), True))
            elif ahead.startswith(("$", "`")):
                parts.append(self._expansion(False))
            elif ahead in ("<(", ">("):
                self._at += 2
                parts.append(Part("process", "", True, self.sequence(")")))
            elif parts:
                return parts
            else:
                raise _unreadable()

    def quoted(self, closer: str) -> list[Part]:
        parts = [Part("text", "", True)]
        while (ahead := self._text[self._at : self._at + 2])[:1] != closer:
            if not ahead:
                raise _unreadable()
            if found := self._match(_QUOTED):
                parts.append(Part("text", found[0], True))
            elif ahead[0] in "$`":
                parts.append(self._expansion(True))
            else:
                is_escape = ahead in ("\\\\", "\\$", "\\`", "\\\n", f"\\{closer}") and len(ahead) == 2
                parts.append(Part("text", ahead[1].strip("\n") if is_escape else ahead[0], True))
                self._at += 1 + is_escape
        self._at += len(closer)
        return parts

    def _expansion(self, is_quoted: bool) -> Part:
        if self._text.startswith("`", self._at):
            text = re.sub(r"\\([\\`$])", r"\1", self._enclosed(r"`((?:\\.|[^`\\])*)`"))
            return Part("command", "", is_quoted, parse(text))
        self._at += 1
        if self._text.startswith("((", self._at):
            return self._arithmetic()
        if self._text.startswith("(", self._at):
            self._at += 1
            return Part("command", "", is_quoted, self.sequence(")"))
        if self._text.startswith("{", self._at):
            return Part("variable", self._balanced("{", "}")[1:-1], is_quoted)
        if self._text.startswith("[", self._at):
            raise _unreadable()
        found = self._match(_NAME)
        return Part("variable", found[0], is_quoted) if found else Part("text", "$", True)

    def _arithmetic(self) -> Part:
        text = self._balanced("(", ")")
        # Bash takes ((a); (b)) for nested subshells.
        if _Parser(text[1:])._balanced("(", ")") != text[1:-1]:
            raise _unreadable()
        return Part("arithmetic", text[2:-2], True)

    def _enclosed(self, pattern: str) -> str:
        if not (found := self._match(re.compile(pattern, re.S))):
            raise _unreadable()
        return found[1]

    def _balanced(self, opener: str, closer: str) -> str:
        depth, start = 0, self._at
        for found in re.compile(f"[{opener}{closer}]").finditer(self._text, start):
            depth += 1 if found[0] == opener else -1
            if not depth:
                self._at = found.end()
                return self._text[start : self._at]
        raise _unreadable()
