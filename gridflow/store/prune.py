"""Keeps the state folder from growing without bound."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Iterator

from gridflow.model import State
from gridflow.store import calls
from gridflow.store.detached import Detached, all_detached, unended_keys
from gridflow.store.driver import owned
from gridflow.store.files import file_status, fresh_listing, remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, read_journal
from gridflow.store.liveness import close_dead, is_alive
from gridflow.store.records import progress, read_owned
from gridflow.store.unfinished import Marks, seal, stopping_path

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
            close_dead(folder, driver)
    _seal_what_is_left(folder)
    _remove_old_detached(folder)
    calls.prune(folder, lambda: _calls_in_use(folder))
    _remove_old_drivers(folder)
    for kind in fresh_listing(folder.history):
        if _age(f"{folder.history}/{kind}") > _HISTORY_KEPT:
            shutil.rmtree(f"{folder.history}/{kind}", ignore_errors=True)


def tokens_in_use(folder: StateFolder) -> set[str]:
    """The submissions whose claims some driver, or its heir, has yet to read."""
    return {record.submission.token for record in _open_records(folder) if not record.state.is_final}


def _calls_in_use(folder: StateFolder) -> set[str]:
    return {str(record.inputs.get("call")) for record in _open_records(folder) if record.closed is None}


def _open_records(folder: StateFolder) -> Iterator[AttemptRecord]:
    # Twice, since a record that is adopted during one reading can be missed in both journals.
    return (record for _ in range(2) for _, record in read_owned(folder, only_open=True))


def _is_spent(folder: StateFolder, driver: str) -> bool:
    """Whether a driver is gone and has left nothing that could still be adopted."""
    silence = _age(f"{folder.open}/{driver}")
    if silence < folder.settings.reattach_expiry or is_alive(folder, driver):
        return False
    left = [e for e in owned(folder, driver, read_journal(folder.home(driver)).values()) if e.closed is None]
    keys = {record.detached.partition(".")[0] for record in left if record.detached}
    if keys and not keys.isdisjoint(unended_keys(folder)):
        return False
    oldest_usable = time.time() - folder.settings.reattach_expiry
    endings = map(progress, left)
    has_expired = all(state.is_final and (usage.end_time or 0) < oldest_usable for state, _, usage in endings)
    return has_expired or silence > _LONGEST_JOB


def _seal_what_is_left(folder: StateFolder) -> None:
    """A seal outlives the journal and the claim that tell why it was made."""
    marks = Marks(folder, family="")
    marks.look()
    for driver in marks.stopping:
        if not file_status(folder.home(driver)):
            remove_file(stopping_path(folder, driver))
    announced = {mark: f"{folder.unfinished}/{mark.origin}.{mark.ref.partition('.')[0]}" for mark in marks}
    old = {mark: path for mark, path in announced.items() if mark.stamp is None and _age(path) > _DAY}
    in_use = {record.submission.token for _, record in read_owned(folder, only_open=True)} if old else set()
    spent = {mark: path for mark, path in old.items() if mark.ref.partition(".")[0] not in in_use}
    for mark in spent:
        record = marks.writer(mark)[1]
        if record and record.closed is None:
            state, _, usage = progress(record)
            if state is not State.COMPLETED and usage.start_time is not None:
                seal(folder, record)
    for path in set(spent.values()):
        remove_file(path)


def _remove_old_detached(folder: StateFolder) -> None:
    everything, unended = all_detached(folder), unended_keys(folder)
    needed = {earlier for one in everything if one.key in unended for earlier, _ in one.those_before()}
    for one in everything:
        if one.key not in unended and one not in needed and _age(f"{one.home}/ended") > folder.settings.keep_finished:
            for index in one.ended():
                if one.about["jobs"][index].get("is_function"):
                    calls.remove_value(folder, one.result(index).result)
            one.remove()
    # A program may have died while it was detaching.
    for key in {name.partition(".")[0] for name in fresh_listing(folder.detached) if name.startswith("gf-")}:
        if not (one := Detached(folder, key)).is_published and _age(one.home) > _DAY:
            one.remove()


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
        for _, record in read_owned(folder, only_open=True)
        for name in (os.path.basename(record.submission.home), record.taken_from)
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
