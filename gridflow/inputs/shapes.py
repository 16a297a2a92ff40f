"""Statements that differ only in their numbers are followed once, since a large call is mostly made of such."""

from __future__ import annotations

import re
from dataclasses import replace

from gridflow.inputs.disk import Disk, Entry
from gridflow.inputs.shell import follow
from gridflow.inputs.uses import Uses
from gridflow.model import Request, Task

_MOST_SHAPES = 256
_LONGEST = 5_000
_split = re.compile(r"([0-9]+)").split
# Here a number can mean something to bash or to gridflow, or a path depends on the links in it.
_is_delicate = re.compile(r"\.\.|\$\{|basename|seq|exit").search
_is_meaningful = re.compile(r"(?:\$\w*|[<>]&|\b(?:md|sha|base|bz|bzip|bunzip|files))\Z").search
_STAND_IN = "9081726354{:04}"


class _Template:
    """A statement's uses, with a place for each of its numbers."""

    def __init__(self, uses: Uses, fixed: dict[int, str]) -> None:
        self.fixed = list(fixed.items())
        self._uses = uses
        text = "\0".join([*uses.paths, *uses.globs]).replace("{", "{{").replace("}", "}}")
        self._format = re.sub(_STAND_IN.replace("{:04}", r"(\d{4})"), r"{\1}", text).format
        self._of_paths, self._of_globs = list(uses.paths.values()), list(uses.globs.values())

    def fill(self, numbers: list[str]) -> Uses | None:
        for index, number in self.fixed:
            if numbers[index] != number:
                return None
        names, uses = self._format(*numbers).split("\0"), Uses()
        uses.paths = dict(zip(names, self._of_paths, strict=False))
        if self._of_globs:
            uses.globs = dict(zip(names[len(self._of_paths) :], self._of_globs, strict=True))
        uses.programs, uses.doubt, uses.guesses = self._uses.programs, self._uses.doubt, self._uses.guesses
        # Two words may have become one path.
        return uses if len(uses.paths) == len(self._of_paths) and len(uses.globs) == len(self._of_globs) else None


class _NoDisk(Disk):
    """Notes whether a statement's uses depend on what is on the disk."""

    was_asked = False

    def entry(self, path: str) -> Entry | None:
        self.was_asked = True
        return None

    def matches(self, directory: str, pattern: str) -> list[str]:
        self.was_asked = True
        return []


class _Shape:
    def __init__(self, request: Request, numbers: list[str]) -> None:
        self.request, self.first = request, numbers
        self.varying: set[int] | None = set()
        """Which numbers have been seen to differ; `None` if no template can serve."""
        self.template: _Template | None = None


_shapes: dict[tuple[object, ...], _Shape] = {}


def uses_of(task: Task, disk: Disk | None = None) -> Uses:
    request, text = task.request, task.statement
    if task.inputs or task.outputs:
        text = "\0".join((text, *task.inputs, *task.outputs))
    if len(text) > _LONGEST:
        return follow(task, disk or Disk())
    parts = _split(text)
    numbers = parts[1::2]
    # Equal numbers share a stand-in, so that a file that is named twice is still one file.
    key = (id(request.variables), request.directory, len(task.inputs), *parts[::2], *map(numbers.index, numbers))
    shape = _shapes.get(key)
    if shape and shape.template and (uses := shape.template.fill(numbers)):
        return uses
    if shape is None:
        if len(_shapes) >= _MOST_SHAPES:
            _shapes.clear()
        # The shape keeps its request alive, and so keeps the id in its key from being used again.
        _shapes[key] = _Shape(request, numbers)
    else:
        _learn(shape, task, parts)
    return follow(task, disk or Disk())


def _learn(shape: _Shape, task: Task, parts: list[str]) -> None:
    numbers, known = parts[1::2], shape.varying
    if known is None:
        return
    varying = known | {index for index, number in enumerate(numbers) if number != shape.first[index]}
    if shape.template and varying == known:
        return
    shape.varying, shape.template, masked = None, None, parts[:]
    for index in varying:
        before, after = "".join(parts[: 2 * index + 1]), parts[2 * index + 2]
        if _is_meaningful(before) or re.match(r"[<>]|\w*=|sum", after):
            return
        masked[2 * index + 1] = _STAND_IN.format(numbers.index(numbers[index]))
    statement, *paths = "".join(masked).split("\0")
    inputs, outputs, disk = tuple(paths[: len(task.inputs)]), tuple(paths[len(task.inputs) :]), _NoDisk()
    mark = _STAND_IN.partition("{")[0]
    if _is_delicate("".join(parts)) or mark in "".join(parts) + task.request.directory:
        return
    uses = follow(replace(task, statement=statement, inputs=inputs, outputs=outputs), disk)
    if not disk.was_asked and mark not in repr((uses.programs, uses.doubt, uses.guesses)):
        fixed = {index: number for index, number in enumerate(numbers) if index not in varying}
        shape.varying, shape.template = varying, _Template(uses, fixed)
