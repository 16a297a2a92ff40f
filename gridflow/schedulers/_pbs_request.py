"""The `-l` options of Torque and PBS Pro: gridflow's own, joined with those among a user's extra options."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from gridflow.model.resources import Resources, format_clock
from gridflow.model.settings import Settings
from gridflow.schedulers._extras import read_options, values
from gridflow.schedulers.base import Option

MEMORY_RESOURCES = ("mem", "vmem", "pmem", "pvmem")

_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def extra_options(resources: Resources) -> list[Option]:
    return read_options(resources.extra, "-[lLqApN]")


def requested(extra: list[Option]) -> dict[str, str]:
    """The values of the resources that the `-l` options name."""
    items = (item.strip().partition("=") for value in values(extra, "-l") for item in _ITEM.findall(value))
    return {name: value for name, _, value in items}


def extended(extra: list[Option], resource: str, parts: Mapping[str, str]) -> list[Option]:
    """The options, with those parts that a resource such as `select` does not mention put into its first chunk."""

    def extend(item: re.Match[str]) -> str:
        name, _, value = item[0].partition("=")
        return f"{name}={with_parts(value, parts)}" if name.strip() == resource else item[0]

    return [(flag, *(_ITEM.sub(extend, value) if flag == "-l" else value for value in rest)) for flag, *rest in extra]


def with_parts(chunks: str, parts: Mapping[str, str]) -> str:
    """Such as `1:ppn=2:gpus=1+n7`, from `1:ppn=2+n7`. The script runs in the first chunk."""
    first, plus, rest = chunks.partition("+")
    mentioned = re.findall(r"([\w-]+)=", chunks)
    return ":".join([first, *pairs({k: v for k, v in parts.items() if k not in mentioned})]) + plus + rest


def pairs(amounts: Mapping[str, str]) -> list[str]:
    return [f"{name}={amount}" for name, amount in amounts.items()]


def memory_resources(settings: Settings) -> list[str]:
    # A config file that is shared with a Grid Engine site names resources, such as mem_free, that PBS would refuse.
    return [name for name in settings.memory_resource if name in MEMORY_RESOURCES] or ["mem"]


def limits(resources: Resources, settings: Settings, given: Mapping[str, str]) -> dict[str, str]:
    """Memory, in each resource that the site counts it in, and time; less what the user's options give."""
    if cpus := re.search(r"\b(?:ppn|ncpus|procs)=([1-9]\d*)", " ".join(pairs(given))):
        resources = replace(resources, threads=int(cpus[1]))
    amounts = {}
    for name in memory_resources(settings):
        is_per_slot = name.startswith("p") if settings.memory_per_slot is None else settings.memory_per_slot
        if resources.memory is not None:
            amounts[name] = f"{math.ceil(resources.memory / (resources.threads if is_per_slot else 1))}mb"
    if resources.walltime:
        amounts["walltime"] = format_clock(resources.walltime)
    return {name: amount for name, amount in amounts.items() if name not in given}
