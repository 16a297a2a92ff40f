"""How a user's extra options take the place of gridflow's own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.schedulers.base import Option, flatten, group_arguments, tasks_per_node


def read_options(arguments: Sequence[str], joined: str) -> list[Option]:
    """The options, with a blank put into those such as `-qlong`, whose flag the pattern `joined` matches."""
    return [
        (*match.groups(), *rest) if (match := re.fullmatch(f"({joined})(.+)", first, re.DOTALL)) else (first, *rest)
        for first, *rest in group_arguments(arguments)
    ]


def values(options: Iterable[Option], flag: str) -> list[str]:
    return [option[1] for option in options if option[0] == flag and len(option) > 1]


def take_in_limits(resources: Resources, options: Sequence[Option], name: str) -> Resources:
    """For a scheduler that takes `-q QUEUE`, and the time as `-l NAME=[[HH:]MM:]SS` among other resources."""
    walltime, kept = resources.walltime, []
    for option in options:
        items = option[1].split(",") if option[0] == "-l" and len(option) == 2 else []
        times = [item for item in items if re.fullmatch(rf"{name}=\d+(:\d+){{0,2}}", item)]
        if times:
            walltime = sum(int(part) * 60**power for power, part in enumerate(reversed(re.findall(r"\d+", times[-1]))))
        if not times or (others := [item for item in items if item not in times]):
            kept.append(("-l", ",".join(others)) if times else option)
    queue = [resources.queue, *values(options, "-q")][-1]
    return replace(resources, walltime=walltime or None, queue=queue, extra=tuple(flatten(kept)))


def refuse_rivals(options: Iterable[str], pattern: str, advice: str = "leave it out") -> None:
    """For a job of several tasks, whose memory and launcher would no longer fit what the scheduler gives it."""
    for option in options:
        if re.match(pattern, option):
            raise ConfigError(
                f'the option "{option}" asks for processors or nodes, which the job\'s tasks and nodes do too: {advice}'
            )


def require_nodes_for_gpus(resources: Resources, title: str) -> None:
    if resources.gpus and not resources.nodes:
        raise ConfigError(f"GPUs count for each node, so on {title} a job of several tasks needs a number of nodes too")


def padded_tasks(resources: Resources) -> int:
    """The tasks to make room for, with a scheduler that gives every node of a job the same."""
    return tasks_per_node(resources) * (resources.nodes or resources.tasks)


def not_given(own: Iterable[Option], extra: Iterable[Option]) -> list[Option]:
    """Those of gridflow's options that the user does not give too.

    To send both would not do: of two directives the first may count, and a DRMAA library may refuse the pair.
    """
    flags = {option[0] for option in extra}
    return [option for option in own if option[0] not in flags]
