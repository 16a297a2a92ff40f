"""The options of Grid Engine's `qsub` that ask for resources: gridflow's own, joined with a user's extra options."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

from gridflow.errors import ConfigError
from gridflow.model.resources import Resources, format_clock
from gridflow.model.settings import Settings
from gridflow.schedulers._extras import not_given, padded_tasks, values
from gridflow.schedulers.base import Option, group_arguments, tasks_per_node

PER_SLOT = "/slot"
"""Ends the name in `gpu_resource` once the site has said that it multiplies that resource by the slots."""

_SHORTCUTS = {"q": "qname", "mf": "mem_free", "vf": "virtual_free"}


def options(resources: Resources, settings: Settings) -> list[Option]:
    """All but the name, with the extra options last."""
    extra = group_arguments(resources.extra)
    given = requested(extra)
    own: list[Option] = []
    if not values(extra, "-pe") and slots(resources) > 1:
        if not settings.parallel_environment:
            raise ConfigError(
                f"{slots(resources)} threads need a parallel environment on Grid Engine: "
                'set cluster_parallel_environment to one that `qconf -spl` lists, such as "smp"'
            )
        # Without a reservation, jobs of one slot overtake it for ever.
        own += [("-pe", settings.parallel_environment, str(slots(resources))), *not_given([("-R", "y")], extra)]
    own += [("-l", f"{name}={amount}") for name, amount in _limits(resources, settings) if name not in given]
    # A second -q would add to the first, not replace it.
    if resources.queue and "qname" not in given and not values(hard(extra), "-q"):
        own.append(("-q", resources.queue))
    if resources.account:
        own += not_given([("-A", resources.account)], extra)
    if settings.priority:
        own += not_given([("-p", str(settings.priority))], extra)
    return own + extra


def hard(options: Iterable[Option]) -> Iterator[Option]:
    """The options but those between -soft and -hard, which are only wishes."""
    is_soft = False
    for option in options:
        is_soft = option[0] == "-soft" or (is_soft and option[0] != "-hard")
        if not is_soft:
            yield option


def requested(options: Iterable[Option]) -> dict[str, str]:
    """The values of the resources that the options insist on."""
    items = (item.partition("=") for text in values(hard(options), "-l") for item in text.replace(",", " ").split())
    return {_SHORTCUTS.get(name, name): value for name, _, value in items}


def slots(resources: Resources) -> int:
    """The fewest slots that the job can get."""
    ranges = [option[-1] for option in group_arguments(resources.extra) if option[0] == "-pe"]
    if not ranges:
        return resources.threads * padded_tasks(resources)
    fewest = re.match(r"[1-9]\d*", ranges[-1])
    return int(fewest[0]) if fewest else 1


def slots_per_host(resources: Resources) -> int:
    return slots(resources) // (resources.nodes or 1)


def gpu_resource(settings: Settings) -> str:
    return (settings.gpu_resource or "gpu").removesuffix(PER_SLOT)


def _limits(resources: Resources, settings: Settings) -> Iterator[tuple[str, str]]:
    if resources.memory:
        # Grid Engine multiplies memory by the slot count.
        shares = 1 if settings.memory_per_slot is False else slots_per_host(resources)
        # Without a number of nodes, one host may get all the tasks.
        memory = resources.memory * (tasks_per_node(resources) if resources.nodes else resources.tasks)
        for resource in settings.memory_resource or ("h_vmem",):
            yield resource, f"{math.ceil(memory / shares)}M"
    if resources.walltime:
        yield "h_rt", format_clock(resources.walltime)
    if resources.gpus:
        shares = slots_per_host(resources) if (settings.gpu_resource or "").endswith(PER_SLOT) else 1
        # Rounded down, since three times 0.3334 would not fit on a host with one GPU.
        yield gpu_resource(settings), f"{resources.gpus * 10**4 // shares / 10**4:g}"
