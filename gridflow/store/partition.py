"""Gives a working directory its share of a state folder in which an earlier release mixed the records of several."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
from typing import Any

from gridflow.model.rereading import reread
from gridflow.store.files import fresh_listing, read_text, replace_file

_CHECKPOINT = "checkpoint.jsonl"


def take_share(root: str, part: str, directory: str, moves_along: bool) -> str:
    """Returns `root` if all its records are this directory's, or else `part`. Making `part` records the decision."""
    try:
        drivers = {name: _directories(f"{root}/drivers/{name}") for name in reread(fresh_listing, f"{root}/drivers")}
        header, *changes = _lines(f"{root}/{_CHECKPOINT}") or [{}]
    except PermissionError:
        return part
    claims = filter(os.path.isfile, glob.glob(f"{glob.escape(root)}/gridflow-{'[0-9a-f]' * 16}"))
    owners = {read_text(claim) or "" for claim in claims}.union(*drivers.values())
    last_run = {os.path.realpath(os.path.normpath(f"{root}/{header['directory']}"))} if "directory" in header else set()
    if owners and os.path.islink(root):
        # The checkpoint's `..` leads to whichever directory has a link to this folder.
        last_run &= owners
    owners |= last_run
    # The directory has been moved, with this folder in it, if the directories that it names are gone.
    if owners == {directory} or (moves_along and not any(map(os.path.isdir, owners - {directory}))):
        with contextlib.suppress(OSError):
            replace_file(part, directory)
        return root
    if directory not in owners:
        return part
    draft = f"{part}.{os.urandom(6).hex()}.draft"
    os.mkdir(draft, 0o700)
    try:
        _link_drivers(root, draft, {name: directory in its for name, its in drivers.items()})
        shutil.copyfile(f"{root}/FORMAT", f"{draft}/FORMAT")
        if directory in last_run:
            header["directory"] = os.path.relpath(directory, part)
        elif header:
            header, changes = {"format": header.get("format")}, [change for change in changes if "name" in change]
        if header:
            # An instance's log lies with the driver that ran it, which tells whose instance it was.
            logs = {change["name"]: change["log"] or "" for change in changes if "log" in change}
            for name in dict.fromkeys(change["name"] for change in changes if "name" in change):
                driver = logs.get(name, "").rpartition("drivers/")[2].partition("/")[0]
                if directory not in drivers.get(driver, last_run):
                    changes.append({"name": name, "state": "incomplete", "done": None, "attempt": None})
            with open(f"{draft}/{_CHECKPOINT}", "w") as checkpoint:
                checkpoint.writelines(f"{json.dumps(line)}\n" for line in (header, *changes))
        os.rename(draft, part)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not os.path.isdir(part):
            raise
    return part


def _link_drivers(root: str, part: str, is_ours: dict[str, bool]) -> None:
    """They cannot be moved, since their jobs write to them."""
    for kind in ("drivers", "open"):
        os.mkdir(f"{part}/{kind}")
        for name in filter(is_ours.get, reread(fresh_listing, f"{root}/{kind}")):
            os.symlink(f"../../{kind}/{name}", f"{part}/{kind}/{name}")
            os.chmod(f"{root}/drivers/{name}", 0o700)
    # History outlives its driver, and only improves guesses.
    for path in glob.glob("history/*/*.json", root_dir=root):
        if is_ours.get(os.path.basename(path).removesuffix(".json"), True):
            os.makedirs(os.path.dirname(f"{part}/{path}"), exist_ok=True)
            shutil.copyfile(f"{root}/{path}", f"{part}/{path}")


def _directories(home: str) -> set[str]:
    named = {event["directory"] for event in _lines(f"{home}/journal.jsonl") if event.get("event") == "intent"}
    return set(map(os.path.realpath, named))


def _lines(path: str) -> list[dict[str, Any]]:
    found = []
    for line in (read_text(path) or "").split("\n"):
        with contextlib.suppress(ValueError):
            found.append(json.loads(line))
    return [one for one in found if isinstance(one, dict)]
