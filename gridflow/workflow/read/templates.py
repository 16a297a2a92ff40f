"""Placeholders. Only known names are replaced, so the braces of awk, bash and JSON stay as they are."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

from gridflow.errors import ConfigError, did_you_mean
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import Location, Undefined
from gridflow.workflow.read.secrets import MASK, Secret
from gridflow.workflow.read.text import GLOB_PART, Glob, UnsafeName, plain, quote
from gridflow.workflow.read.values import Config

T = TypeVar("T")
Wildcards = Mapping[str, str]
Files = Mapping[str, Sequence[str]]

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)(?:\[([0-9]{1,9})\])?(:q)?\}")


class Placeholder(NamedTuple):
    """A placeholder whose value depends on the instance."""

    spelling: str
    name: str
    position: int | None = None
    quoted: bool = False
    is_file: bool = False
    follows_dollar: bool = False


@dataclass(frozen=True, slots=True)
class Quoted:
    pieces: Pieces


class Several(str):
    """In the place of a sample's value, for a column that differs between its rows."""

    rows: Sequence[Wildcards]


class Entries(tuple[str, ...]):
    """An instance's inputs, where an entry of the rule's list stands for no path or for several."""

    counts: Sequence[int]

    def at(self, position: int) -> Sequence[str]:
        """The paths of `expand_inputs` and of a gather follow the rule's own entries, each as one."""
        if position < len(self.counts):
            return self[(start := sum(self.counts[:position])) : start + self.counts[position]]
        return self[(start := sum(self.counts) + position - len(self.counts)) : start + 1]


Pieces = list["str | Placeholder | Quoted | Secret"]


class Parser:
    """Splits a rule's texts into pieces, putting in the values of [config] and of the rule's params."""

    def __init__(self, config: Config, params: Mapping[str, str | list[str]], for_commands: bool = False) -> None:
        """Only a command can get a sensitive value without showing it."""
        self.secrets_unquoted: set[Secret] = set()
        self._for_commands = for_commands
        self.config_used: dict[str, str | list[str]] = {}
        self._config = config
        self._params = params
        self._characters = self._placeholders = 0
        self._undefined: list[Undefined] | None = None

    @contextlib.contextmanager
    def reporting(self, location: Location, key: str) -> Iterator[list[Undefined]]:
        """Meanwhile a value that is not set is reported and stays as it is written, so that it hides no other."""
        undefined: list[Undefined] = []
        self._undefined = undefined
        try:
            yield undefined
        finally:
            self._undefined = None
            for error in undefined:
                location.error(key, error)

    def parse(self, text: str) -> Pieces:
        pieces = self.parse_value(text)
        if not self._for_commands:
            for key in self._config.secrets.keys() & self.config_used.keys():
                self._config.warn_if_sensitive(key, "a path")
        return pieces

    def parse_paths(self, text: str) -> list[Pieces]:
        """One path; or several, if the text is nothing but a config value that is a list."""
        whole = _PLACEHOLDER.fullmatch(text)
        is_config = whole and whole[1].startswith("config.") and whole[2] is None
        value = self._config.get(whole[1].removeprefix("config.")) if whole and is_config else None
        if whole and is_config:
            self._config.warn_if_sensitive(whole[1].removeprefix("config."), "a path")
        return [self.parse(item) for item in (value if isinstance(value, list) else [text])]

    def parse_value(self, text: str) -> Pieces:
        """For a text that is not recorded, and so may hold a sensitive value."""
        self._characters = self._placeholders = 0
        return self._parse(text, ())

    def constant(self, text: str) -> str:
        """A text that may hold config values, but nothing that differs between instances."""
        pieces = self.parse_value(text)
        if placeholder := next(placeholders(pieces), None):
            raise ConfigError(f"{placeholder.spelling} cannot be used here, where only {{config.x}} can")
        return render(pieces, {}, {})

    def _parse(self, text: str, chain: tuple[str, ...]) -> Pieces:
        self._characters += len(text)
        if self._characters > limits.TEXT_CHARACTERS or self._placeholders > limits.PLACEHOLDERS:
            size = limits.TEXT_CHARACTERS // 2**20
            raise ConfigError(f"grows past the limit of {size} MiB or {limits.PLACEHOLDERS:,} placeholders")
        pieces: Pieces = []
        end = 0
        for match in _PLACEHOLDER.finditer(text):
            self._placeholders += 1
            before, end = text[end : match.start()], match.end()
            position = None if match[2] is None else int(match[2])
            placeholder = Placeholder(
                match[0], match[1].removeprefix("values."), position, bool(match[3]), False, before[-1:] == "$"
            )
            pieces.append(before)
            pieces += self._splice(placeholder, chain) if match[1].startswith(("config.", "params.")) else [placeholder]
        pieces.append(text[end:])
        return [piece for piece in pieces if piece]

    def _splice(self, placeholder: Placeholder, chain: tuple[str, ...]) -> Pieces:
        table, _, key = placeholder.name.partition(".")
        if table == "config" and key in self._config.injected:
            names = self._config.names(key)
            if placeholder.quoted:
                return [shlex.quote(",".join(names))]
            return [",".join([plain(name, placeholder.spelling) for name in names])]
        if placeholder.name in chain or len(chain) >= limits.NESTING:
            loop = " -> ".join((*chain, placeholder.name))
            raise ConfigError(
                f"values refer to themselves, or nest deeper than {limits.NESTING} ({loop}): end the chain"
            )
        pieces: Pieces = []
        try:
            items = self._look_up(table, key)
        except Undefined as error:
            if self._undefined is None:
                raise
            self._undefined.append(error)
            return [placeholder.spelling]
        if table == "config" and self._for_commands and key in self._config.secrets:
            self.config_used |= self._config.referred.get(key, {})
            for secret in _pick(self._config.secrets[key], placeholder):
                pieces += [" ", secret if secret.value else "''" * placeholder.quoted]
                if not placeholder.quoted:
                    self.secrets_unquoted.add(secret)
            return pieces[1:]
        for item in _pick(items, placeholder):
            inner = self._parse(item, (*chain, placeholder.name))
            pieces += [" ", Quoted(inner)] if placeholder.quoted else [" ", *inner]
        return pieces[1:]

    def _look_up(self, table: str, key: str) -> list[str]:
        if table == "config":
            value = self.config_used[key] = self._config.require(key)
        elif key in self._params:
            value = self._params[key]
        else:
            hint = did_you_mean(key, self._params)
            raise Undefined(f"params.{key} is not set: add it to the rule's params{hint}", "params")
        return value if isinstance(value, list) else [value]


def placeholders(pieces: Pieces) -> Iterator[Placeholder]:
    for piece in pieces:
        if isinstance(piece, Placeholder):
            yield piece
        elif isinstance(piece, Quoted):
            yield from placeholders(piece.pieces)


def render(
    pieces: Pieces,
    wildcards: Wildcards,
    files: Files,
    spell: Callable[[Secret], str] = lambda secret: MASK,
    is_quoted: bool = False,
) -> str:
    parts = []
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(piece)
        elif isinstance(piece, Quoted):
            parts.append(shlex.quote(render(piece.pieces, wildcards, files, spell, is_quoted=True)))
        elif isinstance(piece, Secret):
            parts.append(spell(piece))
        elif piece.is_file:
            paths = _pick(files[piece.name], piece)
            if not (piece.quoted or is_quoted):
                for path in paths:
                    plain(path, piece.spelling)
            parts.append(" ".join(map(quote, paths) if piece.quoted else paths))
        else:
            value = _wildcard(wildcards, piece.name)
            if piece.quoted:
                value = shlex.quote(value)
            elif type(value) is UnsafeName and not is_quoted:
                plain(value, piece.spelling)
            parts.append(value)
    return "".join(parts)


def _pick(items: Sequence[T], placeholder: Placeholder) -> Sequence[T]:
    if placeholder.position is None:
        return items
    if type(items) is Entries and (
        (paths := items.at(placeholder.position)) or placeholder.position < len(items.counts)
    ):
        return cast(Sequence[T], paths)
    if type(items) is Entries or placeholder.position >= len(items):
        raise ConfigError(f"{placeholder.spelling} is past the end: there are {len(items)}, and the first is [0]")
    return items[placeholder.position : placeholder.position + 1]


def _wildcard(wildcards: Wildcards, name: str) -> str:
    try:
        value = wildcards[name]
    except KeyError:
        owner = wildcards.get("pair_id") or wildcards.get("sample")
        raise ConfigError(f'"{owner}" has no value for {{{name}}}: add it to its metadata') from None
    if type(value) is Several:
        raise ConfigError(
            f'the rows of "{wildcards["sample"]}" differ in {{{name}}}: '
            "to run once for each row, put {row} into the outputs; to gather the rows, use it only in inputs"
        )
    return value


def rows_of(wildcards: Wildcards, names: Collection[str]) -> Sequence[Wildcards]:
    """The wildcards for each of the sample's rows if those differ in one of the names, and otherwise just these."""
    for name in names:
        if type(value := wildcards.get(name)) is Several:
            differing = [key for key, other in wildcards.items() if type(other) is Several]
            return [{**wildcards, **{key: row.get(key, "") for key in differing}} for row in value.rows]
    return [wildcards]


class PathTemplate:
    def __init__(self, pieces: Pieces, known: Collection[str]) -> None:
        self.unbound = [placeholder.name for placeholder in placeholders(pieces) if placeholder.name not in known]
        self.names = [placeholder.name for placeholder in placeholders(pieces) if placeholder.name in known]
        self._format = os.path.expanduser(self._format_of(pieces, known))
        self._is_glob = bool(GLOB_PART.search(self._format))

    @property
    def last_name(self) -> str | None:
        """The wildcard that is the whole last part of a path with a folder."""
        return self.names[-1] if self.names and self._format.endswith("/%s") else None

    @property
    def may_be_empty(self) -> bool:
        return not self._format.replace("%s", "")

    def fill(self, wildcards: Wildcards) -> str:
        values = tuple([_wildcard(wildcards, name) for name in self.names])
        path = self._format % values
        if self._is_glob:
            path = Glob(path)
            path.pattern = self._format % tuple(map(glob.escape, values))
        return path

    def gather(self, wildcards: Wildcards) -> list[str]:
        """Its paths for each of a sample's rows, less the empty ones."""
        return list(dict.fromkeys(filter(None, map(self.fill, rows_of(wildcards, self.names)))))

    def fill_output(self, wildcards: Wildcards) -> str:
        if not (path := self.fill(wildcards)):
            raise ConfigError("a path is empty: give a value to the placeholder that it consists of")
        for name in self.names:
            value = wildcards[name]
            if type(value) is UnsafeName and value and _reach(path) != _reach(self.fill({**wildcards, name: "x"})):
                raise ConfigError(f'"{value}" would lead the path "{path}" out of its folder: rename it')
        return path

    def _format_of(self, pieces: Pieces, known: Collection[str]) -> str:
        parts = []
        for piece in pieces:
            if isinstance(piece, Quoted):
                parts.append(self._format_of(piece.pieces, known))
            elif isinstance(piece, Placeholder):
                parts.append("%s" if piece.name in known else piece.spelling)
            elif isinstance(piece, str):
                parts.append(piece.replace("%", "%%"))
        return "".join(parts)


def _reach(path: str) -> tuple[bool, int]:
    return os.path.isabs(path), sum(part in (".", "..") for part in path.split("/"))
