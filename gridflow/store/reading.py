"""Reads what the disk says of one attempt, as evidence for `lifecycle.advance`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence

from gridflow.model import TAIL_BYTES, State, Status, read_log
from gridflow.model.claim import WITHDRAWN, parse_claim
from gridflow.model.lifecycle import AttemptState, Phase, Reading, advance
from gridflow.model.rereading import is_passing
from gridflow.model.verdict import Terms
from gridflow.store.disks import refresh
from gridflow.store.files import file_status
from gridflow.store.journal import AttemptRecord
from gridflow.store.submission import Submission

_FAILED_ALLOCATION = re.compile(
    r"MemoryError|bad_alloc|cannot allocate|unable to allocate|out of memory|memory exhausted|"
    r"(could not|failed to) (allocate|reserve enough space|map segment)|memory allocation .{0,40}fail",
    re.IGNORECASE,
)


def terms_of(submission: Submission) -> Terms:
    """With no patience: a driver adds its own."""
    resources = submission.task_resources
    address_space = resources.memory if submission.virtual_memory else None
    limit = submission.resources.walltime
    terms = Terms(submission.packed, limit, resources.walltime, address_space, submission.requires_outputs)
    return terms._replace(is_shared=True) if submission.is_shared else terms


def read_attempt(
    record: AttemptRecord,
    outputs: Sequence[str],
    verdict: Status | None = None,
    required: Callable[[], Iterable[str]] = tuple,
    on_end: Callable[[], object] = tuple,
    since: float | None = None,
) -> Reading:
    """`outputs` are all that the task declares; `required` gives more that a success needs. Raises `OSError`.

    `on_end` is called once the job is seen to be over, before any of its files is looked at. A reading of
    workers' results that began after `since`, on the monotonic clock, is new enough.
    """
    submission, position = record.submission, record.position
    # The backend's proof of a success leaves only the outputs in question.
    is_proven = verdict and verdict.is_proof and verdict.state is State.COMPLETED
    text = None if is_proven and submission.requires_outputs else submission.claim_text(position, since)
    claim = None if text is None else parse_claim(text)
    ended = claim.exit if claim else None
    if ended or verdict:
        on_end()
    has_exited_well = ended is not None and ended.is_conclusive and not ended.status and not ended.ended_for
    if is_proven or (has_exited_well and not (verdict and verdict.is_proof)):
        if not submission.requires_outputs:
            outputs = [
                path for path, mark in zip(outputs, ended.outputs_seen if ended else "", strict=False) if mark == "1"
            ]
        return Reading(
            claim, missing=missing(submission.directory, dict.fromkeys([*outputs, *required()])), verdict=verdict
        )
    log = f"{submission.log(position)}.err" if submission.virtual_memory and (ended or verdict) else None
    failed_allocation = bool(_FAILED_ALLOCATION.search(read_log(log, TAIL_BYTES)))
    return Reading(claim, text == WITHDRAWN, submission.is_asked_to_stop(position), (), failed_allocation, verdict)


def replay(record: AttemptRecord, since: float | None = None) -> AttemptState:
    """The state that a driver would find the attempt in, if the scheduler had nothing to add."""
    reading = read_attempt(record, record.outputs if record.submission.requires_outputs else (), since=since)
    phase = Phase.STOPPING if reading.is_stopped else Phase.RUNNING if record.state is State.RUNNING else Phase.QUEUED
    return advance(AttemptState(phase), reading, terms_of(record.submission), 0.0).state


def missing(directory: str, paths: Iterable[str]) -> tuple[str, ...]:
    def is_there(path: str) -> bool:
        try:
            if file_status(path):
                return True
            refresh(os.path.dirname(path.rstrip("/")))
            return file_status(path) is not None
        except (OSError, ValueError) as error:
            if is_passing(error):
                raise
            return False

    return tuple(path for path in paths if not is_there(os.path.join(directory, path)))
