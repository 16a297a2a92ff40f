"""Whom a run's lock names: a driver, or a run of the first release, which had a heartbeat of its own."""

from __future__ import annotations

import errno
import json
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gridflow.model.rereading import reread
from gridflow.model.settings import Settings
from gridflow.store import liveness
from gridflow.store.disks import refresh
from gridflow.store.files import file_status, fresh_listing, read_link, read_text, remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.requests import send_cancel_request

# For a look that cannot wait to see a beat, and whose answer is only shown.
_CLOCK_MARGIN = 300
_WATCH_EVERY = 0.25


@dataclass(frozen=True, slots=True)
class DriverHolder:
    key: str
    """The link's target: the driver's counter."""
    folder: StateFolder = field(compare=False)

    @property
    def name(self) -> str:
        return os.path.basename(self.key)

    @property
    def identity(self) -> Mapping[str, Any]:
        return liveness.identity_of(self.folder, self.name)

    def is_alive(self) -> bool | None:
        """Does not wait. `None` if only watching it can tell."""
        verdict = liveness.is_alive(self.folder, self.name)
        # A driver is open from before it takes a lock until after it has released it.
        return False if verdict is None and self.name not in fresh_listing(self.folder.open) else verdict

    def is_dead(self) -> bool:
        """Blocks while it watches a driver on another host."""
        return self.is_alive() is False or bool(liveness.dead_among(self.folder, [self.name]))

    def last_beat(self) -> float:
        counter = file_status(f"{self.folder.open}/{self.name}")
        return counter.st_mtime if counter else 0.0

    def ask_to_cancel(self) -> None:
        send_cancel_request(self.folder.home(self.name), None)


@dataclass(frozen=True, slots=True)
class FirstReleaseHolder:
    """Its lock is a hard link to a claim file, which it touches twice a second."""

    key: str
    """The lock's text: the path of the claim file."""
    folder: StateFolder = field(compare=False)
    path: str = field(compare=False)

    @property
    def identity(self) -> Mapping[str, Any]:
        claim, _, process = (read_text(f"{self.folder.path}/run.owner") or "").rpartition("\n")
        return dict(json.loads(process)) if process and claim == self.key else {}

    def is_alive(self) -> bool | None:
        return liveness.process_is_alive(self.identity)

    def is_dead(self) -> bool:
        if (is_alive := self.is_alive()) is not None:
            return not is_alive
        beat, deadline = self.last_beat(), time.monotonic() + self.folder.settings.driver_timeout
        while time.monotonic() < deadline:
            time.sleep(_WATCH_EVERY)
            has_beaten = self.last_beat() != beat
            if read_holder(self.path, self.folder.settings) != self:
                return True
            if has_beaten:
                return False
        return True

    def last_beat(self) -> float:
        try:
            # Only opening a file makes NFS ask the server for its time.
            with reread(open, self.path) as lock:
                return os.fstat(lock.fileno()).st_mtime
        except FileNotFoundError:
            return 0.0

    def ask_to_cancel(self) -> None:
        with open(f"{self.folder.path}/run.cancel", "w") as request:
            request.write(self.key)

    def remove_claim(self) -> None:
        if (name := os.path.basename(self.key)).startswith("run.lock|"):
            remove_file(f"{self.folder.path}/{name}")


Holder = DriverHolder | FirstReleaseHolder


def read_holder(path: str, settings: Settings) -> Holder | None:
    place = os.path.realpath(os.path.dirname(path))
    refresh(place)
    try:
        target = read_link(path)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        claim = read_text(path)
        return None if claim is None else FirstReleaseHolder(claim, StateFolder(place, settings, path=place), path)
    if target is None:
        return None
    state = os.path.normpath(os.path.join(place, target, "../.."))
    return DriverHolder(target, StateFolder(state, settings, path=state))


def seems_alive(holder: Holder) -> bool:
    is_alive = holder.is_alive()
    return time.time() - holder.last_beat() < _CLOCK_MARGIN if is_alive is None else is_alive


def process_of(holder: Holder) -> str:
    identity = holder.identity
    return f"process {identity.get('pid', '?')} on {identity.get('host', 'an unknown host')}"
