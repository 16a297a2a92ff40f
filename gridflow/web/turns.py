"""One request at a time changes a run."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gridflow.web.refusals import Conflict


class Turns:
    def __init__(self) -> None:
        self._ended = threading.Condition()
        self._in_use: set[str] = set()
        self._interrupted: set[str] = set()

    @contextmanager
    def take(self, run_id: str, interrupts: bool = False) -> Iterator[None]:
        """One that `interrupts` waits for the request before it, which gives up at its next `check`."""
        with self._ended:
            if interrupts:
                self._interrupted.add(run_id)
                self._ended.wait_for(lambda: run_id not in self._in_use)
                self._interrupted.discard(run_id)
            if run_id in self._in_use:
                raise Conflict("Another request is changing this run; wait for it to end.")
            self._in_use.add(run_id)
        try:
            yield
        finally:
            with self._ended:
                self._in_use.discard(run_id)
                self._ended.notify_all()

    def check(self, run_id: str) -> None:
        if run_id in self._interrupted:
            raise Conflict("The draft is being discarded.")
