"""Reads what workers have appended to their results, for many attempts at once."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from gridflow.engine.adopt.identity import changed_paths
from gridflow.engine.attempt import LiveAttempt, LiveSubmission
from gridflow.engine.loop import Trouble
from gridflow.model.claim import Claim, parse_claim
from gridflow.model.lifecycle import Note, Phase, Reading
from gridflow.store.disks import has_network_disks, refresh_paths

if TYPE_CHECKING:
    from gridflow.engine.core import Engine

News = list[tuple[LiveAttempt, Claim | None]]
"""With the claim where that says all: of a start, or of a success that leaves no file to look for."""

_READ_AGAIN_AFTER = 0.5


class ResultsReader:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop = engine, engine.loop
        self._unread: dict[LiveSubmission, set[str]] = {}
        """For each pack that is being read: the workers that have left a note since."""

    def hear(self, pack: LiveSubmission, workers: Iterable[str]) -> None:
        if pack in self._unread:
            self._unread[pack].update(workers)
        elif pack.attempts and (due := list(workers)):
            self._unread[pack] = set()
            self._loop.in_background(partial(read_news, pack, due), partial(self._on_news, pack, due))

    def deliver(self, news: News) -> None:
        engine = self._engine
        for attempt, claim in news:
            state = attempt.state
            # Any other reading must come after all the evidence that the attempt has had.
            is_news = claim and (claim.exit or (state.phase is Phase.QUEUED and attempt.backlog is None))
            if claim and is_news and attempt.submission.attempts.get(attempt.record.position) is attempt:
                engine.note_claim(attempt, claim)
                engine.tell(attempt, Reading(claim))
            else:
                engine.tell(attempt, Note())

    def _on_news(self, pack: LiveSubmission, workers: list[str], news: News | Trouble) -> None:
        more = self._unread.pop(pack)
        if isinstance(news, Exception):
            self._loop.later(_READ_AGAIN_AFTER, partial(self.hear, pack, more.union(workers)))
            return
        self.deliver(news)
        self.hear(pack, more)


def read_news(pack: LiveSubmission, workers: Iterable[str]) -> News:
    """Runs in the background."""
    results, news, paths = pack.stored.results, News(), dict[str, None]()
    results.read(workers)
    for position in sorted(results.take_changed()):
        if not (attempt := pack.attempts.get(position)):
            continue
        claim = parse_claim(text) if (text := results.known_text(position)) else None
        if claim and (ended := claim.exit):
            is_success = ended.is_conclusive and not (ended.status or ended.ended_for)
            if not is_success or attempt.task.outputs or attempt.terms.requires_outputs:
                claim = None
            elif has_network_disks():
                paths.update(dict.fromkeys(changed_paths(attempt.task)))
        news.append((attempt, claim))
    # So that the caller sees the files as the statements left them.
    refresh_paths(paths, pack.stored.directory)
    return news
