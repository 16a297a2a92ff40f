"""What `gridflow clean` may remove."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gridflow.workflow.model import Plan
from gridflow.workflow.outputs import FAILED_SUFFIX
from gridflow.workflow.text import matches, parents, path_key


def removable(plan: Plan, only_leftovers: bool) -> tuple[list[str], dict[str, str]]:
    """The paths to remove; and the outputs that stay, each with the reason."""
    directory = plan.directory
    sources = {key for key in _read_paths(plan) if not any(made in plan.producers for made in (key, *parents(key)))}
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
    for instance in plan.instances:
        for output in instance.outputs:
            yield from matches(output + FAILED_SUFFIX, plan.directory)
            if instance.step.is_temporary or not only_leftovers:
                yield from matches(output, plan.directory)


def _read_paths(plan: Plan) -> Iterator[str]:
    yield path_key(os.path.abspath(plan.site.options.file), plan.directory)
    inputs = {path for one in (*plan.instances, *plan.skipped) for path in (*one.inputs, *one.step.scripts)}
    for path in inputs:
        yield from (path_key(found, plan.directory) for found in matches(path, plan.directory))
