"""Refuses a request that no queue could ever start. Whatever is not known for certain is left to the scheduler."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from gridflow.config.notices import warn_once
from gridflow.errors import ConfigError, ImpossibleRequest
from gridflow.model.resources import Resources, format_memory, format_walltime
from gridflow.schedulers.base import Queue, Scheduler, as_one_task, group_arguments, has_option, tasks_per_node

_NAMES_SHOWN = 5


def check_options(scheduler: Scheduler, resources: Resources) -> None:
    """Refuse an extra option that would leave the job unwatched, or run its statement twice or on no input."""
    if resources.tasks > 1:
        scheduler.check_tasks(resources)
    for option in map(" ".join, group_arguments(resources.extra)):
        if scheduler.reserved_options and scheduler.reserved_options.fullmatch(option):
            raise ConfigError(
                f'the option "{option}" changes how {scheduler.submit_command} submits, which gridflow must decide: '
                "leave it out (a list of statements becomes an array by itself, and a statement can read a file with <)"
            )
        if scheduler.wrapper_options.match(option):
            advice = "it runs in the caller's directory and has logs of its own, so use cd or > in it"
            warn_once(__name__, f'the option "{option}" does not reach the statement: {advice}')


def is_knowable(scheduler: Scheduler, resources: Resources) -> bool:
    """Whether the request's own fields say all that the job asks of a queue."""
    return not has_option(resources.extra, scheduler.placing_options or "")


def check(scheduler: Scheduler, resources: Resources, queues: Sequence[Queue]) -> None:
    """Raise `ImpossibleRequest` if none of the queues that the job may go to has a node for it."""
    if resources.queue:
        names = set(resources.queue.split(","))
        candidates = [queue for queue in queues if queue.name in names]
        # It may be a pattern, a routing queue or a hidden one. If it is a mistake, the scheduler says so.
        if names != {queue.name for queue in candidates}:
            return
    else:
        # A site's filter may pick the queue by the request. If none does, the scheduler says so.
        candidates = list(queues)
    if not candidates or (scheduler.spans_queues and not _lacks(resources, candidates)):
        return
    kinds: dict[str, list[Queue]] = {}
    for queue in queues:
        kinds.setdefault(queue.name, []).append(queue)
    lacking = {name: _lacks(resources, its_kinds) for name, its_kinds in kinds.items()}
    if not all(lacking[queue.name] for queue in candidates):
        return
    nearest = min(candidates, key=lambda queue: _distance(resources, queue))
    fitting = [name for name in kinds if not lacking[name]]
    if fitting:
        advice = (
            f"It would fit in {' or '.join(f'{name!r}' for name in fitting[:_NAMES_SHOWN])}: name that as its queue."
        )
    else:
        advice = "No queue would fit it: ask for less."
    raise ImpossibleRequest(
        f"{scheduler.title} job submission failed: the job can never start in queue {nearest.name!r}: "
        f"it asks for {', and for '.join(lacking[nearest.name])}. {advice} "
        "(cluster_preflight: false turns this check off.)"
    )


def _lacks(resources: Resources, kinds: Sequence[Queue]) -> list[str]:
    """What the job asks for, and these kinds of node together do not have."""
    nearest = min(kinds, key=lambda queue: _distance(resources, queue))
    if (lacking := shortfalls(resources, nearest)) or resources.tasks == 1:
        return lacking
    # Unless the tasks divide evenly, some nodes may be smaller than the fullest.
    least = tasks_per_node(resources) if resources.tasks % (resources.nodes or 1) == 0 else 1
    rooms = [(queue.nodes or math.inf, room) for queue in kinds if (room := _room(resources, queue)) >= least]
    if (nodes := sum(count for count, _ in rooms)) < (resources.nodes or 1):
        which = "" if len(rooms) == len(kinds) else " with room for their share"
        return [f"{resources.nodes} nodes where the queue has {nodes}{which}"]
    if (tasks := sum(count * room for count, room in rooms)) < resources.tasks:
        return [f"{resources.tasks} tasks where all its nodes together have room for {tasks}"]
    return []


def _room(resources: Resources, queue: Queue) -> float:
    """The tasks that one node of this kind can hold."""
    if shortfalls(replace(resources, tasks=1, nodes=None), queue):
        return 0
    amounts = ((queue.threads, resources.threads), (queue.memory, resources.memory))
    return min((whole // each for whole, each in amounts if whole and each), default=math.inf)


def _distance(resources: Resources, queue: Queue) -> tuple[int, ...]:
    """A scheduler lists its kinds of node in an order that changes with their load, so that must not decide."""
    gpus = min(queue.gpus or 0, resources.gpus)
    return len(shortfalls(resources, queue)), -gpus, -(queue.memory or 0), -(queue.threads or 0)


def shortfalls(resources: Resources, queue: Queue) -> list[str]:
    """Each thing that the job asks for and that this kind of node lacks."""
    lacking, tasks = [], tasks_per_node(resources)
    resources, share = as_one_task(resources, tasks), f" for {tasks} tasks on one node," * (tasks > 1)
    model = resources.gpu_model if resources.gpus else None
    if resources.walltime and queue.walltime is not None and resources.walltime > queue.walltime:
        lacking.append(f"{format_walltime(resources.walltime)} where the limit is {format_walltime(queue.walltime)}")
    if resources.memory and queue.memory is not None and resources.memory > queue.memory:
        asked, there = format_memory(resources.memory), format_memory(queue.memory)
        lacking.append(f"{asked} of memory{share} where a node has {there}")
    if queue.threads is not None and resources.threads > queue.threads:
        lacking.append(f"{resources.threads} threads{share} where a node has {queue.threads}")
    if queue.gpus is not None and resources.gpus > queue.gpus:
        lacking.append(f"{resources.gpus} GPU{'s' * (resources.gpus > 1)} where a node has {queue.gpus or 'none'}")
    elif model and queue.gpu_models is not None and model.lower() not in map(str.lower, queue.gpu_models):
        lacking.append(f"the GPU model {model} where a node has {', '.join(queue.gpu_models) or 'no named model'}")
    return lacking
