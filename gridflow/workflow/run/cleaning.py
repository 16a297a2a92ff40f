"""What `gridflow clean` may remove."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.read.text import Folders, matches, parents, path_key
from gridflow.workflow.run.outputs import FAILED_SUFFIX


def removable(plan: Plan, only_leftovers: bool) -> tuple[list[str], dict[str, str]]:
    """The paths to remove; and the outputs that stay, each with the reason."""
    directory = plan.directory
    sources = set(_sources(plan))
    protected = sources.union(folder for key in sources for folder in parents(key))
    real_directory = os.path.realpath(directory)
    paths, kept = [], {}
    for key in dict.fromkeys(path_key(path, directory) for path in _candidates(plan, only_leftovers)):
        folder = os.path.realpath(os.path.dirname(os.path.join(directory, key)))
        if key in (".", "..") or not f"{folder}/".startswith(f"{real_directory.rstrip('/')}/"):
            kept[key] = "it is not inside the working directory"
        elif key in protected:
            kept[key] = "it is, or holds, an input"
        else:
            paths.append(key)
    return paths, kept


def _candidates(plan: Plan, only_leftovers: bool) -> Iterator[str]:
    folders: Folders = {}
    for instance in plan.instances:
        for output in instance.outputs:
            yield from matches(output + FAILED_SUFFIX, plan.directory)
            if instance.step.is_temporary or not only_leftovers:
                yield from matches(output, plan.directory, folders)


def _sources(plan: Plan) -> Iterator[str]:
    """The files that are read and that no rule makes. A rule does not make its own input, whatever folder holds it."""
    directory = plan.directory
    yield path_key(os.path.abspath(plan.site.options.file), directory)
    folders: Folders = {}
    readers: dict[str, list[Instance]] = {}
    for instance in (*plan.instances, *plan.skipped):
        yield from {path_key(path, directory) for path in instance.step.scripts}.difference(plan.producers)
        for path in instance.inputs:
            readers.setdefault(path, []).append(instance)
    for path, instances in readers.items():
        for key in (path_key(found, directory) for found in matches(path, directory, folders)):
            maker = next(filter(None, map(plan.producers.get, parents(key))), None)
            if key not in plan.producers and (maker is None or maker in instances):
                yield key
