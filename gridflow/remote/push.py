"""Makes the cluster's folder like this one, without destroying a file that only the cluster has."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gridflow.remote.entries import FILE, FOLDER, LINK, Entry, own_files
from gridflow.remote.ledger import Synced
from gridflow.remote.paths import CHECKPOINT, PROVENANCE, STATE, OutsideFolder, folders_above, is_state, link_inside
from gridflow.remote.sides import Sides, ThisSide, note


def sendable(side: ThisSide) -> dict[str, Entry]:
    """A conflict copy is for the person here: inside a folder that a rule reads, it would stop the run."""
    return {path: entry for path, entry in own_files(side.here).items() if path not in side.ledger.conflict_copies}


def push(sides: Sides, save: Callable[[], None]) -> list[str]:
    """`save` writes the ledger to disk. Returns notes for the user."""
    ledger, there = sides.ledger, sides.there
    ledger.conflict_copies &= sides.here.keys()
    here = sendable(sides) | _state_to_send(sides)
    gone = {path for path in (*sides.synced, *ledger.sending) if path not in here and not is_state(path)}
    wanted = {path for path in here if path not in there or path in ledger.sending or not sides.is_as_synced(path)}
    unaccounted = sides.unaccounted_outputs()
    wanted |= unaccounted & here.keys()
    wanted |= {folder for path in wanted for folder in folders_above(path) if _kind(there, folder) != FOLDER}

    moves = _moves(sides, here, wanted, unaccounted)
    # tar replaces a file with a file by itself, but would write through a link.
    replaced = {path for path in wanted if _kind(there, path) != here[path].kind}
    doomed = (gone - sides.changed_there) | replaced | (unaccounted - wanted)
    deleted = {path for path in doomed & there.keys() if moves.keys().isdisjoint(_line(path))}
    sides.remote.move(moves)
    ledger.sending |= wanted
    save()
    folders = {path for path in deleted if there[path].kind == FOLDER}
    sides.remote.delete(sorted(deleted - folders), list(folders))
    for path in gone:
        sides.synced.pop(path, None)
    if wanted:
        _send(sides, wanted)
    ledger.sending.clear()

    lost = [path for path in ledger.not_fetched if path not in there]
    for path in list(ledger.not_fetched):
        if path not in there or path in deleted or path in wanted or not moves.keys().isdisjoint(_line(path)):
            del ledger.not_fetched[path]
    links = (path for path, entry in here.items() if entry.kind == LINK)
    outward = [path for path in links if not Path(os.path.realpath(sides.folder / path)).is_relative_to(sides.folder)]
    return [
        *note("Sent as links, so what they point to must exist on the cluster too", outward),
        *note("Never fetched, and no longer on the cluster", lost),
        *note("Moved aside on the cluster, since the folder here has changed", moves.values()),
    ]


def _state_to_send(sides: Sides) -> dict[str, Entry]:
    """The checkpoint, without which stale outputs would pass as done, and the records that came from there.

    The provenance log goes too, since the cluster's copy will replace it.
    """
    always = (CHECKPOINT, PROVENANCE)
    state = {path: entry for path, entry in sides.here.items() if is_state(path)}
    files = [path for path in state if state[path].kind != FOLDER and (path in sides.synced or path in always)]
    return {path: state[path] for file in files if file != STATE for path in _line(file)}


def _moves(sides: Sides, here: dict[str, Entry], wanted: set[str], unaccounted: set[str]) -> dict[str, str]:
    """New names for the cluster's own files that are in the way."""
    moves: dict[str, str] = {}
    for path in sorted(sides.changed_there):
        if sides.there[path].kind == FOLDER or is_state(path):
            continue
        blocked = [one for one in folders_above(path) if one in wanted and here[one].kind != FOLDER]
        if blocked:
            moves[blocked[0]] = sides.kept_name(blocked[0], blocked[0])
        elif (path in wanted or path in unaccounted) and sides.there[path].kind == FILE:
            output = sides.ours.of(path)
            moves[path] = sides.kept_name(path, output.root if output else path)
    return moves


def _send(sides: Sides, wanted: set[str]) -> None:
    # The checkpoint goes last, so that it never lies beside outputs which are older than it.
    entries = {path: sides.here[path] for path in sorted(wanted, key=lambda path: (path == CHECKPOINT, path))}
    is_after_local_run = sides.is_edited(CHECKPOINT)
    digests, listing = sides.remote.send(sides.folder, {path: _as_sent(sides, path) for path in entries})
    for path, entry in entries.items():
        before, digest = sides.synced.get(path), digests.get(path, "")
        if before and (entry == before.here or (digest and digest == before.digest)):
            by_hand = before.by_hand
        else:
            by_hand = not (is_after_local_run and _is_from_local_run(sides, path))
        sides.synced[path] = Synced(entry, listing.entries.get(path, entry), digest, by_hand)
    if is_after_local_run:
        sides.ledger.jobs = sides.ours.jobs()


def _is_from_local_run(sides: Sides, path: str) -> bool:
    # A run writes its checkpoint last, so an output that has changed since then is an edit.
    is_older = os.lstat(sides.folder / path).st_ctime_ns <= sides.here[CHECKPOINT].changed
    return is_older and sides.ours.was_made_since(sides.ledger.jobs, path)


def _as_sent(sides: Sides, path: str) -> Entry:
    """A link to an absolute path inside the folder has to lead to the cluster's copy of that path."""
    entry = sides.here[path]
    if entry.target.startswith("/"):
        with suppress(OutsideFolder):
            return entry._replace(target=link_inside(path, entry.target, str(sides.folder)))
    return entry


def _kind(entries: dict[str, Entry], path: str) -> str | None:
    return entries[path].kind if path in entries else None


def _line(path: str) -> tuple[str, ...]:
    return path, *folders_above(path)
