"""Whether a driver is alive. No answer here compares the clocks of two hosts.

A driver on another host is dead once its counter has stood still for its timeout. It may only have been stopped, so
the judge and the driver both try to make the link `verdict.BEAT`, and whoever makes it is right.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

from gridflow.store.files import fresh_listing, read_link, read_text, remove_file, replace_file
from gridflow.store.folder import FORMAT, StateFolder

# Each beat costs an NFS server three calls, but a run on another host must wait for one to know that the driver lives.
BEATS_PER_TIMEOUT = 8
ALIVE, DEAD = "alive", "dead"

_CHECKS_PER_SECOND = 20


def describe_process(pid: int, timeout: float) -> str:
    identity = {"host": os.uname().nodename, "boot": _boot(), "pid": pid, "start": _start(pid)}
    return json.dumps({"format": FORMAT, **identity, "timeout": timeout})


def start_of(pid: int) -> float | None:
    """When a process began, in seconds since boot."""
    ticks = _start(pid)
    return None if ticks is None else int(ticks) / os.sysconf("SC_CLK_TCK")


def identity_of(folder: StateFolder, driver: str) -> dict[str, Any]:
    """As `describe_process` gave it; empty if the driver has left no trace."""
    try:
        return dict(json.loads(read_text(f"{folder.home(driver)}/driver.json") or ""))
    except ValueError:
        return {}


def process_is_alive(identity: Mapping[str, Any]) -> bool | None:
    """`None` if the process is on another host."""
    if identity.get("boot") and identity["boot"] == _boot():
        return bool(_start(identity["pid"]) == identity["start"])
    return None


def is_alive(folder: StateFolder, driver: str) -> bool | None:
    """Does not wait. `None` if only watching its counter can tell."""
    if (verdict := process_is_alive(identity_of(folder, driver))) is not None:
        return verdict
    last = read_text(f"{folder.home(driver)}/last-beat")
    return False if last is not None and _beat(folder, driver) in (last, None) else None


def dead_among(folder: StateFolder, drivers: Iterable[str]) -> set[str]:
    """Blocks until each driver on another host has beaten its counter, or has let its timeout pass."""
    verdicts = {driver: is_alive(folder, driver) for driver in drivers}
    watched = {driver: _beat(folder, driver) for driver, verdict in verdicts.items() if verdict is None}
    timeouts = {name: identity_of(folder, name).get("timeout", folder.settings.driver_timeout) for name in watched}
    began = time.monotonic()
    while watched:
        time.sleep(min(timeouts.values()) / BEATS_PER_TIMEOUT / 4)
        for driver, beat in list(watched.items()):
            if beat is None or _beat(folder, driver) != beat:
                del watched[driver]
            elif time.monotonic() - began > timeouts[driver]:
                del watched[driver]
                if give_verdict(folder.home(driver), beat, DEAD) == DEAD:
                    verdicts[driver] = False
                    _note_last_beat(folder, driver, beat)
    return {driver for driver, verdict in verdicts.items() if verdict is False}


def give_verdict(home: str, beat: str, verdict: str) -> str:
    """Returns the verdict that stands on the silence after this beat."""
    with contextlib.suppress(FileExistsError, FileNotFoundError):
        os.symlink(verdict, _verdict_path(home, beat))
    return verdict_on(home, beat) or verdict


def verdict_on(home: str, beat: str) -> str | None:
    return read_link(_verdict_path(home, beat))


def close_dead(folder: StateFolder, driver: str) -> None:
    """Take a dead driver off the list of those that may have orphans."""
    _note_last_beat(folder, driver, _beat(folder, driver) or "")
    remove_file(f"{folder.open}/{driver}")


class OtherDrivers:
    """The open drivers, as one driver keeps seeing them. A look reads few files, however many there are."""

    def __init__(self, folder: StateFolder, own: str) -> None:
        self._folder = folder
        self._own = own
        self.dead: set[str] = set()
        self.suspects: set[str] = set()
        """Those on other hosts whose counter has not lately been seen to move."""
        self._identities: dict[str, dict[str, Any]] = {}
        self._beats: dict[str, tuple[str | None, float]] = {}
        self.checked = float("-inf")
        """When all were last checked. The more there are, the less often that is."""

    def look(self) -> None:
        names, now = set(fresh_listing(self._folder.open)) - {self._own}, time.monotonic()
        is_due = now - self.checked > max(1.0, len(names) / _CHECKS_PER_SECOND)
        self.suspects &= names
        for name in names - self.dead:
            if is_new := not self._identities.get(name):
                self._identities[name] = identity_of(self._folder, name)
            identity = self._identities[name]
            if not identity.get("boot") or identity["boot"] != _boot():
                if is_new or is_due:
                    self._watch_counter(name, identity.get("timeout", self._folder.settings.driver_timeout), now)
            elif (is_new or is_due or not _exists(identity["pid"])) and not process_is_alive(identity):
                self.dead.add(name)
        if is_due:
            self.checked = now

    def judge(self, names: Iterable[str]) -> None:
        """Wait until it is known of these suspects whether they are dead."""
        if judged := self.suspects.intersection(names):
            self.dead |= dead_among(self._folder, judged)
            self.suspects -= judged
            self._beats.update((name, (_beat(self._folder, name), time.monotonic())) for name in judged)

    def _watch_counter(self, name: str, timeout: float, now: float) -> None:
        beat = _beat(self._folder, name)
        before, moved = self._beats.setdefault(name, (beat, float("-inf")))
        if beat != before:
            # It moved at some time since the last check, which may be long ago.
            self._beats[name] = (beat, moved := self.checked)
        if now - moved < timeout / 3:
            self.suspects.discard(name)
        elif beat is not None and beat == read_text(f"{self._folder.home(name)}/last-beat"):
            self.suspects.discard(name)
            self.dead.add(name)
        else:
            self.suspects.add(name)


def _verdict_path(home: str, beat: str) -> str:
    return f"{home}/verdict.{''.join(filter(str.isdigit, beat))}"


def _note_last_beat(folder: StateFolder, driver: str, beat: str) -> None:
    with contextlib.suppress(OSError):
        replace_file(f"{folder.home(driver)}/last-beat", beat)


def _beat(folder: StateFolder, driver: str) -> str | None:
    return read_text(f"{folder.open}/{driver}")


@functools.cache
def _boot() -> str | None:
    """Where a process id has its meaning: one boot of one host, and one container on it."""
    boot = read_text("/proc/sys/kernel/random/boot_id")
    return boot and f"{boot.strip()} {os.uname().nodename} {os.readlink('/proc/self/ns/pid')}"


def _exists(pid: int) -> bool:
    return os.access(f"/proc/{pid}", os.F_OK)


def _start(pid: int) -> str | None:
    """Ticks since boot, which unlike a date do not move when the clock is set."""
    try:
        fields = (read_text(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
    except (ProcessLookupError, PermissionError):
        return None
    return fields[19] if fields and fields[0] not in "ZX" else None


os.register_at_fork(after_in_child=_boot.cache_clear)
