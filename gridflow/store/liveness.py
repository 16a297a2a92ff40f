"""Whether a driver is alive. No answer here compares the clocks of two hosts."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

from gridflow.store.files import read_text, replace_file
from gridflow.store.folder import FORMAT, StateFolder

BEATS_PER_TIMEOUT = 15


def describe_this_process(timeout: float) -> str:
    pid = os.getpid()
    identity = {"host": os.uname().nodename, "boot": _boot(), "pid": pid, "start": _start(pid)}
    return json.dumps({"format": FORMAT, **identity, "timeout": timeout})


def process_is_alive(identity: Mapping[str, Any]) -> bool | None:
    """Of a process as `describe_this_process` gave it. `None` if it is on another host."""
    if identity.get("boot") and identity["boot"] == _boot():
        return bool(_start(identity["pid"]) == identity["start"])
    return None


def is_alive(folder: StateFolder, driver: str) -> bool | None:
    """`None` if only watching its counter can tell."""
    if (verdict := process_is_alive(_identity(folder, driver))) is not None:
        return verdict
    beat = _beat(folder, driver)
    return False if beat is not None and beat == read_text(f"{folder.home(driver)}/last-beat") else None


def dead_among(folder: StateFolder, drivers: Iterable[str]) -> list[str]:
    """Blocks until each driver on another host has beaten its counter, or has let its timeout pass."""
    verdicts = {driver: is_alive(folder, driver) for driver in drivers}
    watched = {driver: _beat(folder, driver) for driver, verdict in verdicts.items() if verdict is None}
    timeouts = {driver: _identity(folder, driver).get("timeout", folder.settings.driver_timeout) for driver in watched}
    began = time.monotonic()
    while watched:
        time.sleep(min(timeouts.values()) / BEATS_PER_TIMEOUT / 4)
        for driver, beat in list(watched.items()):
            if beat is None or _beat(folder, driver) != beat:
                del watched[driver]
            elif time.monotonic() - began > timeouts[driver]:
                del watched[driver]
                verdicts[driver] = False
                with contextlib.suppress(OSError):
                    replace_file(f"{folder.home(driver)}/last-beat", beat)
    return [driver for driver, verdict in verdicts.items() if verdict is False]


def _identity(folder: StateFolder, driver: str) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(f"{folder.home(driver)}/driver.json") or ""))
    except ValueError:
        return {}


def _beat(folder: StateFolder, driver: str) -> str | None:
    return read_text(f"{folder.open}/{driver}")


def _boot() -> str | None:
    """Where a process id has its meaning: one boot of one host, and one container on it."""
    boot = read_text("/proc/sys/kernel/random/boot_id")
    return boot and f"{boot.strip()} {os.uname().nodename} {os.readlink('/proc/self/ns/pid')}"


def _start(pid: int) -> str | None:
    """Ticks since boot, which unlike a date do not move when the clock is set."""
    try:
        fields = (read_text(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
    except (ProcessLookupError, PermissionError):
        return None
    return fields[19] if fields and fields[0] not in "ZX" else None
