"""What makes a task the same as one that a dead driver submitted, and whether its inputs are still the same."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from itertools import islice

from gridflow.model import FileStamps, Task

_MOST_WORDS = 200
_WORD = re.compile(
    r"""(?P<written>(?:>|\btee\s+(?:-a\s+)?|(?<!\S)(?:-o|-O|--(?:out|log)[\w-]*)[\s=])\s*)?"""
    r"""(?:'(?P<single>[^']*)'|"(?P<double>[^"]*)"|(?P<bare>[^\s'"<>|&;()=,]+))"""
)


class Occurrences:
    """Numbers the times that one driver is asked for the same command in the same directory."""

    def __init__(self) -> None:
        self._counts: dict[bytes, int] = {}

    def key(self, task: Task) -> str:
        text = f"{task.request.directory}\0{task.identity or task.command}"
        digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()
        number = self._counts[digest] = self._counts.get(digest, 0) + 1
        return f"{digest.hex()}.{number}"


def input_stamps(task: Task, known: FileStamps) -> FileStamps:
    """The declared inputs, and the existing files that the statement names without plainly writing to them."""
    words, written = [], set(task.outputs)
    # A task whose outputs are all declared has declared its inputs too.
    for match in () if task.request.require_outputs else islice(_WORD.finditer(task.statement), _MOST_WORDS):
        word = match["single"] or match["double"] or match["bare"] or "-"
        if match["written"]:
            written.add(word)
        elif not word.startswith("-") and "$" not in word:
            words.append(word)
    stamps = {}
    for path in (*task.inputs, *words):
        if path not in known:
            known[path] = _stamp(os.path.join(task.request.directory, path))
        if known[path] and path not in written:
            stamps[path] = known[path]
    return stamps


def changed_input(directory: str, stamps: FileStamps) -> str | None:
    """A file that is gone has not changed: many statements consume their input, as gzip does."""
    return next((path for path, old in stamps.items() if _stamp(os.path.join(directory, path)) not in ([], old)), None)


def _stamp(path: str) -> list[int]:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return []
    return [found.st_size, found.st_mtime_ns] if stat.S_ISREG(found.st_mode) else []
