"""A pod's one log, parted again into stdout and stderr. pod.sh writes the marks."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

_SUFFIXES = {b"1": ".out", b"2": ".err"}


def save_log(chunks: Iterable[bytes], token: str, log: str) -> None:
    """Write `log` plus `.out` and `.err`, in bounded memory. An empty one is not kept."""
    written = {}
    with contextlib.ExitStack() as stack:
        for suffix, text in _split(chunks, token):
            if text and suffix not in written:
                written[suffix] = stack.enter_context(open(log + suffix, "wb"))
            if text:
                written[suffix].write(text)
    # An earlier pod of a requeued statement may have left one.
    for suffix in set(_SUFFIXES.values()) - set(written):
        with contextlib.suppress(FileNotFoundError):
            os.remove(log + suffix)


def _split(chunks: Iterable[bytes], token: str) -> Iterator[tuple[str, bytes]]:
    opening = f"\x1b]gridflow-{token};".encode()
    mark = re.compile(re.escape(opening) + rb"([12])\x07")
    longest_part_of_mark = len(opening) + 1
    suffix, rest = ".out", b""
    for chunk in chunks:
        *parts, rest = mark.split(rest + chunk)
        for text, stream in zip(parts[::2], parts[1::2], strict=True):
            yield suffix, text
            suffix = _SUFFIXES[stream]
        yield suffix, rest[:-longest_part_of_mark]
        rest = rest[-longest_part_of_mark:]
    yield suffix, rest
