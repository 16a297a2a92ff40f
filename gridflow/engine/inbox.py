"""The fast clock: lists the notes that jobs leave when a claim has news, and the requests of `gridflow cancel`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from gridflow.engine.loop import Alarm
from gridflow.engine.parts import Board, Outcomes
from gridflow.store.files import fresh_listing, remove_file
from gridflow.store.requests import is_cancel_request, take_cancel_request

_SHORTEST, _PROMPT, _LONGEST = 0.01, 0.1, 1.0


class Inbox:
    def __init__(self, board: Board, outcomes: Outcomes, on_cancel: Callable[[list[str] | None], None]) -> None:
        self._board = board
        self._outcomes = outcomes
        self._on_cancel = on_cancel
        self._own = f"{board.driver.home}/inbox"
        self._alarm = Alarm(board.loop, self._look)
        self._last_news = board.loop.now()

    def expect_news(self) -> None:
        self._last_news = self._board.loop.now()
        self._alarm.set(_SHORTEST)

    def _look(self) -> None:
        submissions = self._board.submissions.values()
        folders = {submission.sent.inbox for submission in submissions if submission.backend.uses_wrapper}
        for folder in folders | {self._own}:
            # A disk that stumbles is looked at again in a moment.
            with contextlib.suppress(OSError):
                for name in fresh_listing(folder):
                    self._read(folder, name)
        if self._board.tickets:
            self._alarm.set(self._interval() if folders else 2 * _PROMPT)

    def _read(self, folder: str, name: str) -> None:
        if flight := self._board.flight(name):
            # Removed first, so that a note which is left meanwhile is not lost.
            remove_file(f"{folder}/{name}")
            self._last_news = self._board.loop.now()
            self._outcomes.take_claim(flight, flight.submission.sent.claim(flight.position))
        elif folder == self._own and is_cancel_request(name):
            self._on_cancel(take_cancel_request(f"{folder}/{name}"))
        elif folder == self._own and not name.endswith(".draft"):
            remove_file(f"{folder}/{name}")

    def _interval(self) -> float:
        """Prompt for a minute after any news; after ten quiet minutes, once a second."""
        quiet = self._board.loop.now() - self._last_news
        return max(_SHORTEST, min(quiet / 10, _PROMPT), min(quiet / 600, _LONGEST))
