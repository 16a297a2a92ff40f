"""What a call's modules say, for adoption; and where the node is to look for them."""

from __future__ import annotations

import functools
import hashlib
import os
import site
import sys
from collections.abc import Iterable


def digest_of_modules(names: Iterable[str]) -> tuple[bytes, list[str]]:
    """Also gives the files among them that are the user's own, and that the node reads when the job starts."""
    digest, own = hashlib.sha256(), []
    for name in sorted(names):
        path = getattr(sys.modules.get(name), "__file__", None)
        if not isinstance(path, str):
            continue
        if _is_installed(path):
            digest.update(_installed_stamp(path))
            continue
        try:
            found = os.stat(path)
            digest.update(_content_digest(path, found.st_size, found.st_ctime_ns))
        except OSError:
            # Such as a module in a zip file, or a program on standard input.
            digest.update(b"" if path.startswith("<") else os.urandom(8))
        own += [path] * (name not in ("__main__", "__mp_main__"))
    return digest.digest(), own


def import_folders(is_same_python: bool) -> list[str]:
    """Another Python has its own packages, and gets only the folders of the user's code."""
    folders = [_absolute(entry) for entry in sys.path if isinstance(entry, str)]
    return folders if is_same_python else [folder for folder in folders if not _is_installed(f"{folder}/")]


def _absolute(entry: str) -> str:
    """An entry that is no path belongs to an import hook."""
    return os.path.abspath(entry) if not entry.startswith("/") and os.path.exists(entry or ".") else entry


def _is_installed(path: str) -> bool:
    return path.startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    standard = os.path.dirname(os.__file__)
    archive = f"{os.path.dirname(standard)}/python{sys.version_info.major}{sys.version_info.minor}.zip"
    return tuple(f"{folder}/" for folder in (standard, archive, *site.getsitepackages(), site.getusersitepackages()))


@functools.cache
def _installed_stamp(path: str) -> bytes:
    """An upgrade writes each file anew, and some are too large to read."""
    try:
        found = os.stat(path)
    except OSError:
        return b""
    return f"{found.st_size} {found.st_mtime_ns}".encode()


@functools.lru_cache(maxsize=256)
def _content_digest(path: str, *version: int) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
