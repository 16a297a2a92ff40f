"""All that lies under a path."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gridflow.model.rereading import if_readable
from gridflow.workflow.plan.isolation import SCRATCH

# gridflow's own records, and what version control and file servers keep beside a user's files.
_NO_DATA = (".gridflow", ".gridflow-launch", SCRATCH, ".exit-code", ".git", ".snapshot", ".DS_Store")


def walk(root: str, directory: str, through_links: bool) -> Iterator[tuple[str, bool]]:
    """The key of each entry below a folder, and whether it is one that is walked too. A folder comes before its own."""
    pending: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while pending:
        folder, links = pending.pop()
        for entry in if_readable(_entries, os.path.join(directory, folder)) or ():
            if entry.name in _NO_DATA or entry.name.startswith(".nfs0"):
                continue
            key, is_folder = entry.name if folder == "." else f"{folder}/{entry.name}", _is_folder(entry, through_links)
            if is_folder and entry.is_symlink():
                here, target = os.path.realpath(os.path.dirname(entry.path)), os.path.realpath(entry.path)
                # A link to a folder that holds it would lead round in a circle.
                if not any(f"{place}/".startswith(f"{target.rstrip('/')}/") for place in (*links, here)):
                    pending.append((key, (*links, here)))
            elif is_folder:
                pending.append((key, links))
            yield key, is_folder


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return list(entries)


def _is_folder(entry: os.DirEntry[str], through_links: bool) -> bool:
    return os.path.isdir(entry.path) if through_links and entry.is_symlink() else entry.is_dir(follow_symlinks=False)
