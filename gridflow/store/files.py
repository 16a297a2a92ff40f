"""File operations that hold on a disk which other hosts write to."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from collections.abc import Callable
from typing import TypeVar

from gridflow.model.rereading import reread

T = TypeVar("T")


def replace_file(path: str | os.PathLike[str], text: str, *, is_precious: bool = False) -> None:
    """Readers see the old content or the new, and a full disk leaves the old. A precious file is private and synced."""
    draft = f"{os.fspath(path)}.{os.urandom(6).hex()}.draft"
    opener = functools.partial(os.open, mode=0o600 if is_precious else 0o666)
    try:
        with open(draft, "x", encoding="utf-8", errors="surrogateescape", opener=opener) as file:
            file.write(text)
            if is_precious:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        remove_file(draft)
        raise


def remove_file(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def is_first_to_create(path: str) -> bool:
    try:
        with open(path, "x"):
            return True
    except OSError:
        return False


def read_text(path: str) -> str | None:
    return _if_present(_read, path)


def read_link(path: str) -> str | None:
    return _if_present(os.readlink, path)


def file_status(path: str) -> os.stat_result | None:
    """Unlike `os.path.exists`, this does not take a failed read for a missing file."""
    return _if_present(os.stat, path)


def is_folder(path: str) -> bool:
    found = file_status(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def make_folder(path: str) -> None:
    try:
        os.makedirs(path, mode=0o700)
    except FileExistsError:
        if not is_folder(path):
            raise


def listing(folder: str) -> list[str]:
    """One call to an NFS server, which can miss a change that came within the same tick of its clock as the last."""
    return _if_present(os.listdir, folder) or []


def fresh_listing(folder: str) -> list[str]:
    """For gridflow's own folders: changing one makes NFS drop its cached listing."""
    with contextlib.suppress(OSError):
        os.utime(folder)
    return listing(folder)


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="surrogateescape")


def _if_present(read: Callable[[str], T], path: str) -> T | None:
    try:
        return reread(read, path)
    except (FileNotFoundError, NotADirectoryError):
        return None
