"""Removes what a submission no longer needs. These block, so the engine calls them in the background."""

from __future__ import annotations

import contextlib
import os

from gridflow.engine.packs import cancel_spares
from gridflow.engine.parts import LiveSubmission
from gridflow.errors import BackendError
from gridflow.store.driver import Driver
from gridflow.store.files import remove_file
from gridflow.store.prune import tokens_in_use


def after_last_statement(driver: Driver, submission: LiveSubmission) -> None:
    # Until the journal holds the endings, the claims are the only record of them.
    driver.journal.flush()
    if submission.sent.packed and submission.sent.job is not None:
        with contextlib.suppress(BackendError):
            cancel_spares(submission)
    if not submission.is_adopted:
        _remove(submission)


def after_adoption(driver: Driver, submissions: list[LiveSubmission]) -> None:
    """An adopted array may have been shared out among several drivers, so the last of them removes its files."""
    driver.journal.flush()
    in_use = tokens_in_use(driver.folder)
    for submission in submissions:
        if submission.sent.token not in in_use:
            _remove(submission)


def _remove(submission: LiveSubmission) -> None:
    batch = submission.sent
    if submission.sent.job is not None:
        with contextlib.suppress(BackendError):
            submission.backend.release(batch, submission.sent.job)
    batch.remove_work()
    with contextlib.suppress(OSError):
        with os.scandir(batch.logs) as logs:
            for log in logs:
                if not log.stat().st_size:
                    remove_file(log.path)
        # Grid Engine holds a job for ever if it cannot open its log, so one that may still start keeps the folder.
        if not submission.backend.uses_wrapper or (submission.sent.job is None and not submission.is_in_doubt):
            os.rmdir(batch.logs)
