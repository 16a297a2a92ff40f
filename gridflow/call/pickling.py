"""From a function and its arguments to pickles, and to a digest that is the same from run to run.

A call is pickled twice. The survey is only digested: it puts sets in order, and stops at each large object. The real
pickler then dumps those objects one by one, and the call last. All its pickles share one memo, so objects that refer to
each other still do, while a large object is the same bytes in every call that has it, and is stored once.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import marshal
import os
import pickle
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, takewhile
from operator import is_
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from gridflow.job import Job
from gridflow.node.call import know_classes, value_of_job
from gridflow.store.calls import LARGE, Part

_PROTOCOL = 5
# The last version whose bytes do not depend on reference counts.
_MARSHAL_VERSION = 2
_MANY_ITEMS = 1000
_MOST_AHEAD = 32
_MOST_SURVEYED = 10_000
"""Objects in one argument. A survey is ten times as slow as a plain pickle."""
_MOST_PATHS = 2001
_MOST_PLAIN, _LONGEST_PLAIN = 32, 1024
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_SCALARS = frozenset((int, float, bool, type(None)))
_is_class_id = re.compile(r"[0-9a-f]{32}").fullmatch

Pieces = list[bytes | memoryview]


class Pickled(NamedTuple):
    parts: list[Part]
    digest: bytes
    jobs: list[Job]
    """Those among the arguments, by the number that stands for each."""
    classes: dict[str, type]
    """Those that go by value, and so are not the caller's own when they come back."""
    modules: set[str]
    """Those of its functions and classes."""
    paths: list[str]
    """The arguments that may be paths."""
    plain_arguments: bytes = b""
    """Arguments and keywords that are only numbers and short text, apart from `parts`, which then hold the function."""


@dataclass
class _Notes:
    classes: dict[str, type | None] = field(default_factory=dict)
    """`None` for a name that two have."""
    class_ids: list[bytes] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)

    @property
    def named(self) -> dict[str, type]:
        return {name: one for name, one in self.classes.items() if one is not None}

    def copy(self) -> _Notes:
        return _Notes(dict(self.classes), list(self.class_ids), set(self.modules))


class _Start(NamedTuple):
    """The real pickler as it was after some large objects."""

    objects: list[object]
    parts: list[Part]
    memo: pickle.Pickler
    notes: _Notes


class CallPickler:
    """Remembers enough of one call to spare the next some work. One thread at a time may use it."""

    def __init__(self) -> None:
        self._is_frozen = False
        self.forget()

    def forget(self) -> None:
        self._reducer = _Reducer()
        self._previous: list[object] = []
        self._start: _Start | None = None
        self._function: tuple[object, Pickled] | None = None

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """For calls between which none of the caller's code runs, so that no object can change."""
        self._is_frozen = True
        try:
            yield
        finally:
            self._is_frozen = False
            self.forget()

    def pickle(
        self,
        function: object,
        arguments: tuple[object, ...],
        keywords: Mapping[str, object],
        known_digest: Callable[[Pieces, int], bytes | None],
    ) -> Pickled:
        values = (*arguments, *keywords.values())
        if not _are_plain(values):
            return self._pickle(function, arguments, keywords, known_digest)
        # To pickle a function of the main program takes many times as long as all else that a short call costs.
        if not (self._function and self._function[0] is function):
            self._function = function, self._pickle(function, (), {}, known_digest)
        given: Any = arguments, dict(keywords)
        alone, plain = self._function[1], marshal.dumps(given, _MARSHAL_VERSION)
        if not self._is_frozen:
            self._function = None
        paths = list(dict.fromkeys([*alone.paths, *_paths_among(values, are_arguments=True)]))
        digest = hashlib.sha256(alone.digest + plain).digest()
        return Pickled(alone.parts, digest, alone.jobs, alone.classes, alone.modules, paths, plain)

    def _pickle(
        self,
        function: object,
        arguments: tuple[object, ...],
        keywords: Mapping[str, object],
        known_digest: Callable[[Pieces, int], bytes | None],
    ) -> Pickled:
        reducer = self._reducer if self._is_frozen else _Reducer()
        reducer.begin_call()
        survey = _Survey(reducer)
        survey.add((len(arguments), *keywords))
        for thing in (function, *arguments, *keywords.values()):
            survey.add(thing)
        digested, plain, sets = survey.ahead()
        ahead = [*digested, *plain, *sets]
        writer = _Writer(reducer, known_digest)
        # A job's value may have the caller's classes, so the node must know those first.
        first = [_Classes(survey.notes)] * bool(reducer.jobs and survey.notes.classes)
        self._write_ahead(writer, [*first, *ahead])
        writer.add(((function, arguments, keywords), _Classes(writer.notes)))
        digest = hashlib.sha256(survey.digest())
        digest.update(repr([survey.number_of(thing) for thing in digested]).encode())
        for part in writer.parts[: len(first) + len(digested)] if digested else ():
            digest.update(part.digest)
        for names in sets:
            digest.update(marshal.dumps((survey.number_of(names), sorted(names)), _MARSHAL_VERSION))
        paths = list(survey.paths)
        parts = [*_joined(writer.parts[:-1]), writer.parts[-1]]
        return Pickled(parts, digest.digest(), reducer.jobs, writer.notes.named, writer.notes.modules, paths)

    def _write_ahead(self, writer: _Writer, ahead: list[object]) -> None:
        lasting = ahead if self._is_frozen else list(takewhile(lambda one: type(one) in (bytes, str), ahead))
        repeated, self._previous = _in_common(lasting, self._previous), lasting
        start = self._start
        if start and _in_common(lasting, start.objects) == len(start.objects):
            writer.memo, writer.parts, writer.notes = start.memo.memo, list(start.parts), start.notes.copy()
        else:
            self._start = None
        for thing in ahead[len(writer.parts) :]:
            writer.add(thing)
            # The numbers of jobs are those of one call.
            if len(writer.parts) == repeated and not writer.reducer.jobs:
                holder = pickle.Pickler(io.BytesIO())
                holder.memo = writer.memo
                self._start = _Start(ahead[:repeated], list(writer.parts), holder, writer.notes.copy())


class _Reducer:
    """Takes each object apart once for both picklers: that may be costly, and what it makes may itself be large."""

    def __init__(self) -> None:
        self._cloudpickler = cloudpickle.Pickler(io.BytesIO(), _PROTOCOL)
        self._kept: dict[int, tuple[object, Any]] = {}
        self.begin_call()

    def begin_call(self) -> None:
        self._earlier, self._kept = self._kept, {}
        self.jobs: list[Job] = []
        self._numbers: dict[Job, int] = {}

    def reduce(self, thing: Any, keeps: bool) -> Any:
        if isinstance(thing, Job):
            if thing not in self._numbers:
                self._numbers[thing] = len(self.jobs)
                self.jobs.append(thing)
            return value_of_job, (self._numbers[thing],)
        if kept := self._kept.get(id(thing)) or self._earlier.get(id(thing)):
            self._kept[id(thing)] = kept
            reduced = kept[1]
        elif (reduced := self._anew(thing)) is not NotImplemented and keeps:
            if isinstance(reduced, tuple):
                reduced = tuple(list(one) if at in (3, 4) and one else one for at, one in enumerate(reduced))
            self._kept[id(thing)] = thing, reduced
        else:
            return reduced
        if isinstance(reduced, tuple):
            return tuple(iter(one) if at in (3, 4) and one is not None else one for at, one in enumerate(reduced))
        return reduced

    def _anew(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):
            # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(thing, _MARSHAL_VERSION),)
        if isinstance(thing, type | FunctionType):
            return self._cloudpickler.reducer_override(thing)
        special = self._cloudpickler.dispatch_table.get(type(thing))
        return special(thing) if special else thing.__reduce_ex__(_PROTOCOL)


class _Pickler(pickle.Pickler):
    keeps_reductions = False

    def __init__(self, reducer: _Reducer) -> None:
        self.reducer, self.notes = reducer, _Notes()
        self._file = _PiecesFile()
        super().__init__(self._file, _PROTOCOL)

    def pieces_of(self, thing: object) -> Pieces:
        self.dump(thing)
        pieces, self._file.pieces = self._file.pieces, []
        return pieces

    def reducer_override(self, thing: Any) -> Any:
        reduced = self.reducer.reduce(thing, self.keeps_reductions)
        if isinstance(thing, type | FunctionType | TypeVar | ModuleType):
            self._note(thing, reduced)
        elif isinstance(reduced, str):
            # It goes by name, as a function behind `functools.cache` does.
            self.notes.modules.add(str(getattr(thing, "__module__", type(thing).__module__)))
        return reduced

    def _note(self, thing: Any, reduced: Any) -> None:
        module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        if isinstance(module, str) and module != know_classes.__module__:
            self.notes.modules.add(module)
        if isinstance(thing, type | TypeVar) and isinstance(reduced, tuple):
            # cloudpickle gives each class that goes by value a random id.
            ids = [one.encode() for one in reduced[1] if isinstance(one, str) and _is_class_id(one)]
            self.notes.class_ids += ids
            if ids and isinstance(thing, type):
                name = f"{module}:{thing.__qualname__}"
                self.notes.classes[name] = thing if self.notes.classes.get(name, thing) is thing else None


class _PiecesFile:
    """A pickler hands over a large string of bytes, or an array's memory, as it is. Nothing is copied here."""

    def __init__(self) -> None:
        self.pieces: Pieces = []

    def write(self, piece: Any) -> None:
        self.pieces.append(piece if isinstance(piece, bytes) else pickle.PickleBuffer(piece).raw())


class _Classes:
    """Tells the node of the classes that have been noted by the time that it is pickled."""

    def __init__(self, notes: _Notes) -> None:
        self._notes = notes

    def __reduce__(self) -> Any:
        return know_classes, (self._notes.named,)


class _Writer(_Pickler):
    def __init__(self, reducer: _Reducer, known_digest: Callable[[Pieces, int], bytes | None]) -> None:
        super().__init__(reducer)
        self.parts: list[Part] = []
        self._known_digest = known_digest

    def add(self, thing: object) -> None:
        before = len(self.notes.class_ids)
        pieces = self.pieces_of(thing)
        size, ids = sum(map(len, pieces)), tuple(self.notes.class_ids[before:])
        digest = (size >= LARGE and self._known_digest(pieces, size)) or _digest(pieces, ids)
        self.parts.append(Part(pieces, size, digest, ids))


class _Survey(_Pickler):
    keeps_reductions = True

    def __init__(self, reducer: _Reducer) -> None:
        super().__init__(reducer)
        self.paths: dict[str, None] = {}
        self._pieces: Pieces = []
        self._numbered: dict[int, tuple[int, object]] = {}
        self._large: list[tuple[int, Any]] = []
        self._unfinished: list[tuple[int, object]] = []
        """The arguments of which it has left out more than `_large` holds."""
        self._bulky: list[tuple[int, object]] = []
        self._count, self._is_cut_short = 0, False

    def add(self, argument: object) -> None:
        self._count, self._is_cut_short = 0, False
        pieces = self.pieces_of(argument)
        self._pieces += pieces
        if isinstance(argument, str | bytes):
            self._note_path(argument)
        if self._is_cut_short or sum(map(len, pieces)) >= LARGE:
            self._number(argument)
            (self._unfinished if self._is_cut_short else self._bulky).append((sum(map(len, pieces)), argument))

    def digest(self) -> bytes:
        return _digest(self._pieces, self.notes.class_ids)

    def number_of(self, thing: object) -> int:
        return self._numbered[id(thing)][0]

    def ahead(self) -> tuple[list[object], list[object], list[set[str]]]:
        """What is dumped before the call: what only its pickle can identify, what the survey has, and sets of text.

        The largest come first, since a pickle's bytes depend on how many objects were dumped before it. For the same
        reason those in a random order come last.
        """
        large, unfinished, bulky = (
            [one for _, one in sorted(group, key=lambda pair: -pair[0])]
            for group in (self._large, self._unfinished, self._bulky)
        )
        sets: list[Any] = list(filter(_is_set_of_text, large))
        others = [one for one in large if not any(one is names for names in sets)]
        return [*others, *unfinished], bulky, sets

    def persistent_id(self, thing: Any) -> object:
        self._count += 1
        if self._count > _MOST_SURVEYED:
            self._is_cut_short = True
            return 0
        if (kind := type(thing)) in _SCALARS:
            return None
        if size := _size_if_large(thing):
            return self._leave_out(thing, size)
        if kind is set or kind is frozenset:
            if id(thing) in self._numbered:
                return (self.number_of(thing),)
            return self._number(thing), kind, tuple(_in_order(thing))
        if kind is CodeType:
            # A notebook's file names hold the id of its process.
            return "code", hashlib.sha256(marshal.dumps(_without_files(thing), _MARSHAL_VERSION)).digest()
        if (kind is str and ("/" in thing or "." in thing)) or isinstance(thing, os.PathLike):
            self._note_path(thing)
        return None

    def _leave_out(self, thing: Any, size: int) -> object:
        if id(thing) not in self._numbered:
            if len(self._large) >= _MOST_AHEAD:
                self._is_cut_short = True
                return 0
            self._large.append((size, thing))
            if type(thing) in (list, tuple) and (first := _as_path(thing[0])) and os.path.isfile(first):
                for item in thing[:_MOST_PATHS]:
                    self._note_path(item)
        return self._number(thing), type(thing).__name__

    def _number(self, thing: object) -> int:
        return self._numbered.setdefault(id(thing), (len(self._numbered), thing))[0]

    def _note_path(self, thing: object) -> None:
        if path := _as_path(thing):
            self.paths[path] = None


def _are_plain(things: tuple[Any, ...], depth: int = 0) -> bool:
    """Whether they are small, and cannot change, so that nothing depends on their being shared."""
    for thing in things:
        if (kind := type(thing)) in _SCALARS or (kind in (str, bytes) and len(thing) <= _LONGEST_PLAIN):
            continue
        if kind is not tuple or depth == 2 or not _are_plain(thing, depth + 1):
            return False
    return len(things) <= _MOST_PLAIN


def _paths_among(things: tuple[Any, ...], are_arguments: bool = False) -> Iterator[str]:
    """Those that a survey would note."""
    for thing in things:
        if type(thing) is tuple:
            yield from _paths_among(thing)
        elif type(thing) not in _SCALARS and (path := _as_path(thing)):
            yield from [path] * (are_arguments or (type(thing) is str and ("/" in path or "." in path)))


def _joined(parts: list[Part]) -> Iterator[Part]:
    """Many small parts, such as the columns of a table, can be worth sharing together."""
    for is_small, group in groupby(parts, key=lambda part: part.size < LARGE):
        if is_small:
            pieces, sizes, digests, ids = zip(*group, strict=True)
            yield Part([*chain(*pieces)], sum(sizes), hashlib.sha256(b"".join(digests)).digest(), (*chain(*ids),))
        else:
            yield from group


def _size_if_large(thing: Any) -> int:
    """Roughly in bytes, or 0."""
    if isinstance(thing, _CONTAINERS):
        return 16 * len(thing) if len(thing) >= _MANY_ITEMS else 0
    if type(thing) is pickle.PickleBuffer:
        size = memoryview(thing).nbytes
    else:
        size = len(thing) if type(thing) in (bytes, str, bytearray) else 0
    return size if size >= LARGE else 0


def _is_set_of_text(thing: Any) -> bool:
    return type(thing) in (set, frozenset) and set(map(type, thing)) == {str}


def _as_path(thing: object) -> str | None:
    if not isinstance(thing, str | bytes | os.PathLike) or isinstance(thing, type) or len(os.fspath(thing)) >= 1024:
        return None
    return path if (path := os.fsdecode(thing)).isprintable() else None


def paths_in(value: object) -> tuple[str, ...]:
    """What may be paths in a function's value, and in the plain containers inside it."""
    if type(value) in _SCALARS:
        return ()
    found, waiting = [], [value]
    for thing in waiting:
        if path := _as_path(thing):
            found.append(path)
        elif isinstance(thing, _CONTAINERS):
            waiting += islice(thing.values() if isinstance(thing, dict) else thing, max(0, _MOST_PATHS - len(waiting)))
    return tuple(found)


def _in_order(items: set[object] | frozenset[object]) -> list[object]:
    """Any order will do for the digest to be right. One that the next run repeats lets that run adopt the call."""
    try:
        return sorted(items, key=repr)
    except Exception:
        return list(items)


def _without_files(code: CodeType) -> CodeType:
    constants = tuple(_without_files(one) if isinstance(one, CodeType) else one for one in code.co_consts)
    return code.replace(co_filename="", co_consts=constants)


def _digest(pieces: Pieces, class_ids: Sequence[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        # A pickler cuts its output only between objects, and a piece this large is a single one.
        if isinstance(piece, bytes) and len(piece) < LARGE:
            for class_id in class_ids:
                piece = piece.replace(class_id, b"0" * len(class_id))
        digest.update(piece)
    return digest.digest()


def _in_common(these: list[object], those: list[object]) -> int:
    return len(list(takewhile(bool, map(is_, these, those))))
