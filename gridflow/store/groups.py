"""What the files say of a dead driver's allocations. Several drivers may have adopted parts of their work."""

from __future__ import annotations

import time

from gridflow.model.claim import parse_claim
from gridflow.store.files import is_folder
from gridflow.store.journal import read_journal
from gridflow.store.submission import Submission

Element = tuple[Submission, int]
"""An allocation: the submission that asked for it, and its element."""


def packs_beside(pack: Submission) -> list[Submission]:
    """All that its driver ever offered to the same allocations, with itself."""
    known = {record.submission.token: record.submission for record in read_journal(pack.home).values() if pack.group}
    return list(({token: one for token, one in known.items() if one.group == pack.group} | {pack.token: pack}).values())


def unneeded_allocations(pack: Submission) -> list[Element]:
    """Those that have nothing left but statements which are asked to stop, and those that have not started.

    The latter are given up here, so that they cannot start before they are cancelled.
    """
    every, began = packs_beside(pack), time.monotonic()
    unfinished = [one for one in every if is_folder(one.work)]
    # Only once no new claim can come does a reading of the claims stay true.
    if any(len(one.taken_positions()) < one.size for one in unfinished):
        return []
    stopped: dict[tuple[str, int], Element] = {}
    needed: set[tuple[str, int]] = set()
    for one in unfinished:
        for position in range(one.size):
            text = one.claim_text(position, began)
            if text is not None and (claim := parse_claim(text)) and not (claim.exit and claim.exit.is_conclusive):
                if claim.element is None:
                    return []
                asker = one.asker_of(claim)
                if one.is_asked_to_stop(position):
                    stopped[asker.token, claim.element] = asker, claim.element
                else:
                    needed.add((asker.token, claim.element))
    elements = ((one, element) for one in every if one.job for element in range(one.elements))
    spares = [(one, element) for one, element in elements if one.give_up_allocation(element)]
    return [*(element for name, element in sorted(stopped.items()) if name not in needed), *spares]
