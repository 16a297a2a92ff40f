"""What `gridflow clean` removes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from enum import Enum

from gridflow.store.folder import StateFolder
from gridflow.store.records import progress
from gridflow.workflow.plan.isolation import SCRATCH
from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.read.text import Folders, matches, parents, path_key
from gridflow.workflow.run.attempts import find_jobs
from gridflow.workflow.run.freshness import Freshness
from gridflow.workflow.run.leftovers import FAILED_SUFFIX
from gridflow.workflow.run.lock import hold
from gridflow.workflow.run.outputs import remove
from gridflow.workflow.run.survey import survey
from gridflow.workflow.run.walk import walk

_NOT_MADE = "a person has supplied or changed it, or its job used up an input"
_PROTECTED = "it is protected"

Choice = tuple[list[str], dict[str, str]]
"""The paths to remove; and those that stay, each with the reason."""


class Cleaning(Enum):
    OUTPUTS = "outputs"
    ORPHANS = "orphans"
    LEFTOVERS = "leftovers"


def find_removable(plan: Plan, kind: Cleaning) -> Choice:
    return _choose(survey(plan), kind)


def remove_all(plan: Plan, kind: Cleaning) -> Choice:
    """The choice is made again under the lock, since a run may have come between."""
    folder = StateFolder(plan.directory, plan.site.settings)
    folder.create()
    with hold(folder, lambda: None) as lock:
        freshness = survey(plan)
        attempts = freshness.checkpoint.open_attempts()
        jobs = find_jobs(folder, attempts, only_open=True).values()
        # The outputs of a job that has ended are still the next run's to adopt.
        is_safe = kind is Cleaning.LEFTOVERS and all(progress(job)[0].is_final for job in jobs)
        if attempts and not is_safe and set(os.listdir(folder.open)) - {lock.driver.name}:
            raise BlockingIOError("jobs of an interrupted run may be writing here: stop them with `gridflow cancel`")
        paths, kept = _choose(freshness, kind)
        for path in paths:
            remove(os.path.join(plan.directory, path), lock.confirm)
    return paths, kept


def _choose(freshness: Freshness, kind: Cleaning) -> Choice:
    plan, directory = freshness.plan, freshness.plan.directory
    kept: dict[str, str] = {}
    if kind is Cleaning.LEFTOVERS:
        candidates, protected = list(_leftovers(freshness, kept)), plan.own_files
    else:
        sources = set(_sources(plan))
        protected = sources.union(folder for key in sources for folder in parents(key))
        candidates = list(_outputs(freshness, kind, protected, kept))
    real_directory = os.path.realpath(directory)
    paths = []
    for key in dict.fromkeys(candidates):
        folder = os.path.realpath(os.path.dirname(os.path.join(directory, key)))
        # A leftover is known to be a job's own file, wherever it lies.
        is_inside = kind is Cleaning.LEFTOVERS or f"{folder}/".startswith(f"{real_directory.rstrip('/')}/")
        if key in (".", "..") or not is_inside:
            kept[key] = "it is not inside the working directory"
        elif key in protected:
            kept[key] = "it is, or holds, an input"
        else:
            paths.append(key)
    return paths, kept


def _leftovers(freshness: Freshness, kept: dict[str, str]) -> Iterator[str]:
    leftovers, stamps = freshness.leftovers, freshness.stamps
    going: set[str] = set()
    for key in sorted(key for key in leftovers.files if not leftovers.is_left_out(key)):
        if leftovers.may_be_found(key):
            kept[key] = "a rule that has yet to run may find that it is needed"
        elif freshness.protection.covers(key):
            kept[key] = _PROTECTED
        elif stamps.is_as_made(key):
            going.add(key)
            yield key
        else:
            kept[key] = _NOT_MADE
    for key in sorted(leftovers.folders, reverse=True):
        # One that only held outputs may be a person's, if it is a link or lies outside.
        is_persons = os.path.islink(stamps.path(key)) or (key not in stamps.known and key.startswith(("/", "..")))
        is_needed = is_persons or leftovers.is_left_out(key) or leftovers.may_be_found(key)
        if not is_needed and all(f"{key}/{name}" in going for name in os.listdir(stamps.path(key))):
            going.add(key)
            yield key


def _outputs(freshness: Freshness, kind: Cleaning, protected: set[str], kept: dict[str, str]) -> Iterator[str]:
    plan = freshness.plan
    folders: Folders = {}
    for instance in plan.instances:
        for output in instance.products:
            yield from (path_key(path, plan.directory) for path in matches(output + FAILED_SUFFIX, plan.directory))
            if kind is Cleaning.ORPHANS and not instance.step.makes_chunks:
                continue
            for key in (path_key(path, plan.directory) for path in matches(output, plan.directory, folders)):
                is_judged = key not in protected and key not in (".", "..") and freshness.checkpoint.header
                # Where gridflow has never run it cannot tell whose a file is, and goes by the user's word.
                parts = _made_part(freshness, instance, key, kept) if is_judged else [key]
                yield from (one for part in parts for one in _unprotected(freshness, part, kept))
    if os.path.isdir(os.path.join(plan.directory, SCRATCH)):
        yield SCRATCH


def _unprotected(freshness: Freshness, root: str, kept: dict[str, str]) -> list[str]:
    files = _files_at(freshness, root) if freshness.protection.is_used else []
    protected = {key: _PROTECTED for key in files if freshness.protection.covers(key)}
    kept |= protected
    return [key for key in files if key not in protected] if protected else [root]


def _files_at(freshness: Freshness, root: str) -> list[str]:
    if os.path.isdir(path := freshness.stamps.path(root)) and not os.path.islink(path):
        return [key for key, is_folder in walk(root, freshness.plan.directory, through_links=False) if not is_folder]
    return [root]


def _made_part(freshness: Freshness, instance: Instance, root: str, kept: dict[str, str]) -> list[str]:
    stamps, files = freshness.stamps, _files_at(freshness, root)
    # What an attempt has left unrecorded is its own, since a person's files were set aside before it.
    attempt = freshness.checkpoint.records.get(instance.name, {}).get("attempt")
    others = set(attempt.get("others", attempt.get("foreign", ()))) if attempt else set(files)
    persons = {key: _NOT_MADE for key in files if key in others and not stamps.is_as_made(key)}
    kept |= persons
    return [key for key in files if key not in persons] if persons else [root]


def _sources(plan: Plan) -> Iterator[str]:
    """The files that are read and that no rule makes. A rule does not make its own input, whatever folder holds it."""
    directory = plan.directory
    yield path_key(os.path.abspath(plan.site.options.file), directory)
    folders: Folders = {}
    readers: dict[str, list[Instance]] = {}
    for instance in (*plan.instances, *plan.skipped):
        yield from {path_key(path, directory) for path in instance.step.scripts}.difference(plan.outputs.by_key)
        for path in instance.inputs:
            readers.setdefault(path, []).append(instance)
    for path, instances in readers.items():
        for key in (path_key(found, directory) for found in matches(path, directory, folders)):
            maker = next(filter(None, map(plan.outputs.by_key.get, parents(key))), None)
            if key not in plan.outputs.by_key and (maker is None or maker in instances):
                yield key
