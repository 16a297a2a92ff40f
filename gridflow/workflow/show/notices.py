"""What a run and a dry run say of files that are not as a clean run would have them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from gridflow.workflow.plan.paths import index_of
from gridflow.workflow.run.freshness import Freshness, describe_obstacle
from gridflow.workflow.run.leftovers import named

_MOST_SHOWN = 10


def notices(freshness: Freshness) -> Iterator[str]:
    plan, leftovers, to_run = freshness.plan, freshness.leftovers, freshness.forecast.to_run
    standing = (key for key, name in freshness.progress.edited.items() if plan.by_name.get(name) not in to_run)
    if edited := list(standing):
        yield f"kept as edited by a person: {named(edited)}. Remove such a file to have it made again"
    if supplied := freshness.progress.supplied:
        yield f"taken as done, since their outputs are there: {named(supplied)}"
    if leftovers.of_twins:
        read = index_of((path for instance in plan.instances for path in instance.inputs), plan.directory)
        if reached := [key for key in leftovers.of_twins if any(read.covering(key))]:
            yield f"made by another rule file, and read here as sources: {named(reached)}"
    replaced = {key for key in leftovers.files if any(map(to_run.__contains__, plan.outputs.covering(key)))}
    if plan.is_final and (left := [key for key in leftovers.files if key not in replaced]):
        if gone := [key for key in left if not leftovers.is_left_out(key)]:
            yield f"leftovers, which no rule reads: {named(gone)}. `gridflow clean --leftovers` lists them"
        if len(gone) < len(left):
            yield "--samples leaves out some samples, so their files are left out of globs too"


def obstacles(freshness: Freshness) -> Iterator[str]:
    """Instances that share a folder are in the way of the same files, which are named once."""
    readers: dict[tuple[str, ...], str] = {}
    for instance, keys in freshness.forecast.in_the_way.items():
        readers.setdefault(tuple(keys), instance.name)
    yield from (describe_obstacle(name, list(keys)) for keys, name in islice(readers.items(), _MOST_SHOWN))
    yield from (protected := freshness.forecast.protected)[:_MOST_SHOWN]
    if len(protected) > _MOST_SHOWN:
        yield f"and so would {len(protected) - _MOST_SHOWN:,} more instances"
