"""Work that outlives the program which asked for it. docs/state.md describes its files.

One driver at a time owns it. Whoever finds the owner dead makes the next link of a series, which only one can.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from gridflow.errors import ConfigError
from gridflow.model import Result, State
from gridflow.store.driver import owned
from gridflow.store.files import (
    file_status,
    fresh_listing,
    is_first_to_create,
    make_folder,
    read_link,
    read_text,
    remove_file,
    replace_file,
)
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, Journals
from gridflow.store.liveness import is_alive, process_is_alive
from gridflow.store.requests import send_cancel_request
from gridflow.store.tasks import result_as_json, result_from_json

FORMAT = 1

_KEY = re.compile(r"(gf-[0-9a-f]{10})(?:\.([0-9]{1,9}))?")
_WORK = ".work"


class StoredResult(NamedTuple):
    result: Result
    is_error: bool
    changed: Sequence[str]
    """The paths that a host which has them in its cache must ask the disk's server about."""


class Detached:
    """One job, the statements of one `exec`, or the run of a rule file. Each of several has the key `KEY.N`."""

    def __init__(self, folder: StateFolder, key: str | None = None) -> None:
        self.folder = folder
        self.key = key or f"gf-{os.urandom(5).hex()}"
        self.home = f"{folder.detached}/{self.key}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Detached) and other.home == self.home

    def __hash__(self) -> int:
        return hash(self.home)

    def create(self, owner: str | None) -> None:
        """Nobody else sees it before `publish`."""
        for path in (self.folder.detached, self.home, f"{self.home}/ended"):
            make_folder(path)
        if owner:
            self.take([], owner)

    def publish(self, jobs: Sequence[Mapping[str, Any]], work: Mapping[str, Any], **facts: Any) -> None:
        """`work` is all that another driver needs to go on. It holds the caller's variables, and goes at the end."""
        about = {"time": time.time(), "settings": asdict(self.folder.settings), "jobs": jobs, "after": [], **facts}
        about["place"] = self.folder.path
        _write(self.home + _WORK, work)
        _write(f"{self.home}/about.json", about)

    @functools.cached_property
    def about(self) -> dict[str, Any]:
        if (about := _read(f"{self.home}/about.json")) is None:
            raise FileNotFoundError(f"the detached job {self.key} has been removed from {self.folder.path}")
        return about

    @property
    def is_published(self) -> bool:
        return file_status(f"{self.home}/about.json") is not None

    @property
    def is_run(self) -> bool:
        return bool(self.about.get("is_run"))

    @functools.cached_property
    def has_moved(self) -> bool:
        """Its tasks name the old directory, so to go on from a copy would run them there a second time."""
        if self.about["place"] == self.folder.path:
            return False
        old, new = file_status(self.about["place"]), file_status(self.folder.path)
        return not (old and new and os.path.samestat(old, new))

    def check_place(self) -> None:
        if self.has_moved:
            raise ConfigError(
                f"{self.key} had not ended when {self.about['place']} was moved or copied here, and cannot go on here: "
                f"wait for it there, or give it up with `gridflow cancel {self.key}`"
            )

    def give_up(self, indices: Iterable[int], cause: str) -> None:
        """For work that no driver has, or will have."""
        for index in set(indices) - self.ended():
            self.save_result(
                index, Result(self.about["jobs"][index]["statement"], None, "", State.CANCELLED, cause=cause), True
            )
        if len(self.ended()) == self.size:
            self.finish()

    @property
    def size(self) -> int:
        return len(self.about["jobs"])

    def job_key(self, index: int, size: int | None = None) -> str:
        return self.key if (size or self.size) == 1 else f"{self.key}.{index}"

    def those_before(self) -> list[tuple[Detached, int]]:
        """The jobs that it comes after. They may be another folder's."""
        known: dict[str, Detached] = {}
        before = []
        for key, path, directory in self.about["after"]:
            whole, _, index = key.partition(".")
            if whole not in known:
                is_here = path == self.about["place"]
                folder = self.folder if is_here else StateFolder(directory, self.folder.settings, path=path)
                known[whole] = Detached(folder, whole)
            before.append((known[whole], int(index or 0)))
        return before

    def work(self) -> dict[str, Any] | None:
        return _read(self.home + _WORK)

    def finish(self) -> None:
        remove_file(self.home + _WORK)

    def owners(self) -> list[str]:
        """The last is the present one."""
        count = sum(name.startswith("owner.") for name in fresh_listing(self.home))
        return [read_link(f"{self.home}/owner.{number}") or "" for number in range(count)]

    def take(self, former: Sequence[str], driver: str) -> bool:
        """`former` are the owners as they were when the last of them was found dead."""
        link = f"{self.home}/owner.{len(former)}"
        with contextlib.suppress(FileExistsError):
            os.symlink(driver, link)
        return read_link(link) == driver

    def is_carried(self, owners: Sequence[str]) -> bool | None:
        """`None` if the owner is on another host, and has not been found dead."""
        return bool(owners and file_status(self.folder.home(owners[-1]))) and is_alive(self.folder, owners[-1])

    def records(self, owners: Iterable[str], journals: Journals) -> dict[int, tuple[str, AttemptRecord]]:
        """By index, each job's attempt that is still open, with the driver that answers for it."""
        found: dict[int, tuple[str, AttemptRecord]] = {}
        for owner in dict.fromkeys(owners):
            ours = (r for r in journals.read(owner).values() if r.closed is None and r.detached.startswith(self.key))
            for record in owned(self.folder, owner, ours):
                index = int(record.detached.partition(".")[2] or 0)
                if index not in found or len(record.earlier) >= len(found[index][1].earlier):
                    found[index] = owner, record
        return found

    def ended(self) -> set[int]:
        return {int(name) for name in fresh_listing(f"{self.home}/ended") if name.isdigit()}

    def save_result(self, index: int, result: Result, is_error: bool, changed: Sequence[str] = ()) -> None:
        # The state folder may be moved, with the directory that holds it.
        result = replace(result, _log=result._log and result._log.removeprefix(f"{self.folder.path}/"))
        content = {"result": result_as_json(result), "is_error": is_error, "changed": changed}
        _write(f"{self.home}/ended/{index}", content)

    def result(self, index: int) -> StoredResult:
        if (content := _read(f"{self.home}/ended/{index}")) is None:
            raise FileNotFoundError(f"the result of {self.job_key(index)} is missing from {self.home}")
        result = result_from_json(content["result"])
        result = replace(result, _log=result._log and os.path.join(self.folder.path, result._log))
        return StoredResult(result, content["is_error"], content["changed"])

    def ask_to_cancel(self, indices: Sequence[int]) -> None:
        """The request is stored before the owner is told, and a new owner reads those after it has taken over."""
        _write(f"{self.home}/cancel.{os.urandom(6).hex()}", {"jobs": list(indices)})
        for owner in self.owners()[-1:]:
            with contextlib.suppress(FileNotFoundError):
                send_cancel_request(self.folder.home(owner), None if self.is_run else list(map(self.job_key, indices)))

    def to_cancel(self) -> set[int]:
        names = (name for name in fresh_listing(self.home) if re.fullmatch(r"cancel\.\w+", name))
        return {index for name in names for index in (_read(f"{self.home}/{name}") or {}).get("jobs", ())}

    def note(self, event: str) -> None:
        is_first_to_create(f"{self.home}/{event}")

    def has_noted(self, event: str) -> bool:
        return event in fresh_listing(self.home)

    def remove(self) -> None:
        remove_file(f"{self.home}/about.json")
        self.finish()
        shutil.rmtree(self.home, ignore_errors=True)


def split_key(folder: StateFolder, key: str) -> tuple[Detached, int | None] | None:
    """With the index of the one job that the key names, if it does."""
    match = _KEY.fullmatch(key)
    return match and (Detached(folder, match[1]), None if match[2] is None else int(match[2]))


def all_detached(folder: StateFolder) -> list[Detached]:
    """The oldest first."""
    found = (Detached(folder, name) for name in set(fresh_listing(folder.detached)) if _KEY.fullmatch(name))
    return sorted((one for one in found if one.is_published), key=lambda one: one.about["time"])


def is_detached(folder: StateFolder, record: AttemptRecord) -> bool:
    """For a dead driver's record. One that died before `detach` returned has left an ordinary orphan."""
    return bool(record.detached) and Detached(folder, record.detached.partition(".")[0]).is_published


def has_carrier_coming(folder: StateFolder, driver: str) -> bool:
    """For a moment after a program's end, the carrier that it has left has yet to take over."""
    text = read_text(f"{folder.home(driver)}/carrier.json")
    return bool(text and process_is_alive(json.loads(text)))


def unended_keys(folder: StateFolder) -> set[str]:
    return {name.removesuffix(_WORK) for name in fresh_listing(folder.detached) if name.endswith(_WORK)}


def _write(path: str, content: Mapping[str, Any]) -> None:
    replace_file(path, json.dumps({"format": FORMAT, **content}), is_precious=True)


def _read(path: str) -> dict[str, Any] | None:
    if (text := read_text(path)) is None:
        return None
    try:
        content = dict(json.loads(text))
    except (ValueError, TypeError):
        raise ConfigError(f"{path} is damaged: remove it, and submit that work again") from None
    if content.get("format") != FORMAT:
        raise ConfigError(f"{path} has format {content.get('format')}, and this gridflow reads {FORMAT}: upgrade it")
    return content
