"""A call with a large argument takes longer to store than a burst waits for its next task, so storing counts too."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator

LONGEST_FOR_CALLS = 5.0

_threads: set[int] = set()
_last_end = float("-inf")


@contextlib.contextmanager
def storing_a_call() -> Iterator[None]:
    global _last_end
    _threads.add(thread := threading.get_ident())
    try:
        yield
    finally:
        _last_end = time.monotonic()
        _threads.discard(thread)


def seconds_since_storing() -> float:
    return 0.0 if _threads else time.monotonic() - _last_end


os.register_at_fork(after_in_child=_threads.clear)
