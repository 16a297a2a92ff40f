"""Keeps the state folder from growing without bound."""

from __future__ import annotations

import contextlib
import os
import shutil
import time

from gridflow.store.driver import owned
from gridflow.store.files import fresh_listing, remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.journal import read_entries
from gridflow.store.liveness import is_alive
from gridflow.store.records import progress, read_owned

_DAY = 86400
_AT_MOST_EVERY = 3600
# An orphan that has not reported its end is taken to be in the queue for this long.
_LONGEST_JOB = 90 * _DAY
_HISTORY_KEPT = 365 * _DAY


def prune(folder: StateFolder) -> None:
    stamp = f"{folder.path}/pruned"
    if _age(stamp) < min(_AT_MOST_EVERY, folder.settings.keep_finished):
        return
    with open(stamp, "w"):
        os.utime(stamp)
    for driver in fresh_listing(folder.open):
        if _is_spent(folder, driver):
            remove_file(f"{folder.open}/{driver}")
    _remove_old_drivers(folder)
    for kind in fresh_listing(folder.history):
        if _age(f"{folder.history}/{kind}") > _HISTORY_KEPT:
            shutil.rmtree(f"{folder.history}/{kind}", ignore_errors=True)


def tokens_in_use(folder: StateFolder) -> set[str]:
    """The submissions whose claims some driver, or its heir, has yet to read."""
    # Twice, since an entry that is adopted during one reading can be missed in both journals.
    readings = (entry for _ in range(2) for _, entry in read_owned(folder, only_open=True))
    return {entry.submission.token for entry in readings if not entry.state.is_final}


def _is_spent(folder: StateFolder, driver: str) -> bool:
    """Whether a driver is gone and has left nothing that could still be adopted."""
    silence = _age(f"{folder.open}/{driver}")
    if silence < folder.settings.reattach_expiry or is_alive(folder, driver):
        return False
    left = [e for e in owned(folder, driver, read_entries(folder.home(driver)).values()) if e.closed is None]
    oldest_usable = time.time() - folder.settings.reattach_expiry
    endings = map(progress, left)
    has_expired = all(state.is_final and (usage.end_time or 0) < oldest_usable for state, _, usage in endings)
    return has_expired or silence > _LONGEST_JOB


def _remove_old_drivers(folder: StateFolder) -> None:
    still_open = set(fresh_listing(folder.open))
    old = [
        driver
        for driver in fresh_listing(folder.drivers)
        if driver not in still_open and _idle_time(folder.home(driver)) > folder.settings.keep_finished
    ]
    if not old:
        return
    # An adopted job keeps its logs, and the proof of its adoption, in the folder of the driver that died.
    needed = {
        name
        for _, entry in read_owned(folder, only_open=True)
        for name in (os.path.basename(entry.submission.home), entry.taken_from)
    }
    for driver in old:
        if driver not in needed and not is_alive(folder, driver):
            shutil.rmtree(folder.home(driver), ignore_errors=True)


def _idle_time(home: str) -> float:
    # The folder itself counts, since a driver that is just starting has nothing in it yet.
    return min(_age(f"{home}/{part}") for part in ("", "journal.jsonl", "driver.json", "work"))


def _age(path: str) -> float:
    with contextlib.suppress(OSError):
        return time.time() - os.path.getmtime(path)
    return float("inf")
