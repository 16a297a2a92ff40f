"""The paths of a run's folder, and keeping inside it."""

from __future__ import annotations

import os
import posixpath
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gridflow.workflow.run import checkpoint, provenance

STATE = ".gridflow"
LAUNCH = ".gridflow-launch"
BOOKKEEPING = (STATE, LAUNCH, ".exit-code")
NOT_SENT = (LAUNCH, ".exit-code", ".git")
CHECKPOINT = f"{STATE}/{checkpoint.FILE_NAME}"
PROVENANCE = f"{STATE}/{provenance.FILE_NAME}"
CONFLICT_SUFFIX = ".remote"
_MAX_PATH_BYTES = 2048
_MAX_NAME_BYTES = 255


class OutsideFolder(ValueError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path[:200]!r} is not a path inside the run's folder.")


def plain(path: str) -> str:
    """`path` without `.` parts. One that is absolute, has `..` or cannot name a file is refused."""
    names = os.fsencode(path).split(b"/")
    is_too_long = sum(map(len, names)) + len(names) > _MAX_PATH_BYTES or max(map(len, names)) > _MAX_NAME_BYTES
    if path.startswith("/") or b".." in names or "\0" in path or is_too_long:
        raise OutsideFolder(path)
    return posixpath.normpath(path)


def is_state(path: str) -> bool:
    return path.partition("/")[0] == STATE


def folders_above(path: str) -> Iterator[str]:
    """Innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def readable(folder: Path, path: str) -> Path:
    """Where `path` leads once links are followed, if that is in `folder`."""
    found = Path(os.path.realpath(folder / plain(path)))
    if not found.is_relative_to(os.path.realpath(folder)):
        raise OutsideFolder(path)
    return found


def writable(folder: Path, path: str) -> Path:
    """The place for a new file, with its folders made. Nothing is ever written through a link."""
    place = Path(os.path.realpath(folder), plain(path))
    if plain(path) == "." or Path(os.path.realpath(place.parent)) != place.parent:
        raise OutsideFolder(path)
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


@contextmanager
def replacing(place: Path) -> Iterator[IO[bytes]]:
    """A file that takes the name `place` only once it is whole."""
    partial = place.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        with open(partial, "xb") as file:
            yield file
        partial.replace(place)
    finally:
        partial.unlink(missing_ok=True)


def link_inside(path: str, target: str, origin: str) -> str:
    """What the link at `path` should hold here, given that it holds `target` in the folder `origin`.

    The result has `..` only at its start, so no other link can bend it out of the folder.
    """
    parent = posixpath.dirname(posixpath.join(origin, path))
    destination = posixpath.normpath(posixpath.join(parent, target))
    if posixpath.commonpath([origin, destination]) != origin:
        raise OutsideFolder(target)
    return posixpath.relpath(destination, parent)
