"""What an allocation asks for when its statements run side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gridflow.backends.base import AllocationSize
from gridflow.backends.batch.preflight import shortfalls
from gridflow.model.resources import Resources
from gridflow.model.settings import WHOLE_NODE, Settings
from gridflow.schedulers.base import Queue, Scheduler

# For the number of allocations, where the scheduler does not say. Those that are not needed are cancelled.
_USUAL_NODE = 16


def allocation_size(
    scheduler: Scheduler, need: Resources, settings: Settings, queues: Sequence[Queue]
) -> AllocationSize:
    """Of threads, memory and GPUs, what is not set is enough for as many such statements as the rest can hold.

    Raises `ConfigError`.
    """
    if not settings.shares_allocations:
        return AllocationSize(need)
    if scheduler.uses_pe_queue and settings.pe_queue and need.queue == settings.queue:
        need = replace(need, queue=settings.pe_queue)
    node = _smallest_node(need, queues)
    memory = settings.pack_memory and max(settings.pack_memory, need.memory or 0)
    if settings.pack_threads == WHOLE_NODE:
        gpus = need.gpus and (node.gpus or need.gpus)
        asked = scheduler.whole_node(replace(need, memory=memory, gpus=gpus), node.threads)
        threads = node.threads or max(_USUAL_NODE, need.threads)
        if asked.threads > need.threads and need.memory and not memory:
            # A scheduler that is asked for the node's CPUs gives no more memory than it is asked for.
            asked = replace(asked, memory=_capped(need.memory * (threads // need.threads), node.memory, need.memory))
        return AllocationSize(asked, replace(asked, threads=threads, memory=asked.memory or node.memory))
    if isinstance(settings.pack_threads, int):
        threads = max(settings.pack_threads, need.threads)
    else:
        fitting = (memory or 0) // (need.memory or memory or 1)
        threads = _capped(need.threads * fitting, node.threads, need.threads)
    slots = threads // need.threads
    memory = memory or (need.memory and _capped(need.memory * slots, node.memory, need.memory))
    asked = replace(need, threads=threads, memory=memory, gpus=_capped(need.gpus * slots, node.gpus, need.gpus))
    return AllocationSize(asked, asked)


def _smallest_node(need: Resources, queues: Sequence[Queue]) -> Queue:
    named = [queue for queue in queues if queue.name in (need.queue or "").split(",")]
    usable = named if need.queue else [queue for queue in queues if queue.is_default] or queues
    fitting = (queue for queue in usable if not shortfalls(replace(need, walltime=None), queue))
    return min(fitting, key=lambda queue: (queue.threads or float("inf"), queue.memory or 0), default=Queue(""))


def _capped(amount: int, most: int | None, least: int) -> int:
    return max(least, min(amount, most or amount))
