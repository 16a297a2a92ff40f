"""A shared disk fails a read now and then, and answers the next."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EMFILE, errno.ENFILE)
_PAUSES = (0.01, 0.1, 0.5, 2.0)


def reread(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    for pause in _PAUSES:
        try:
            return read(*args, **kwargs)
        except OSError as error:
            if not is_passing(error):
                raise
        time.sleep(pause)
    return read(*args, **kwargs)


def if_readable(read: Callable[[str], T], path: str) -> T | None:
    """`None` for a path that is missing, forbidden or impossible. A failed read does not pass for that."""
    try:
        return reread(read, path)
    except (OSError, ValueError) as error:
        if is_passing(error):
            raise
        return None


def is_passing(error: Exception) -> bool:
    """Whether the error says nothing of the file itself."""
    return isinstance(error, OSError) and error.errno in _PASSING
