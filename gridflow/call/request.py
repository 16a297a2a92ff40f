"""A call's options, as a request."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import Any, Final, Literal

from gridflow.call.context import Context
from gridflow.config.variables import interned
from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.resources import Resources, format_walltime, parse_memory, parse_walltime
from gridflow.model.settings import (
    OTHER_BACKENDS,
    Settings,
    arguments,
    count,
    flag,
    is_unset,
    positive,
    queue_name,
    text,
    whole,
    word,
)
from gridflow.schedulers import registry


class Default(Enum):
    SITE = "site"


SITE_DEFAULT: Final = Default.SITE

_MEMORY_OPTIONS = ("job_memory", "job_total_memory")


def resources_for(
    settings: Settings,
    *,
    threads: int = 1,
    memory: int | Default | None = SITE_DEFAULT,
    walltime: int | None = None,
    gpus: int = 0,
    gpu_model: str | None = None,
    gpu_memory: int | None = None,
    queue: str | None = None,
    account: str | None = None,
    extra: Iterable[str] | None = None,
    tasks: int | None = None,
    nodes: int | None = None,
) -> Resources:
    """A request with the site's defaults in its gaps. `memory` is MiB for each task, or `None` for no request."""
    if tasks and nodes and nodes > tasks:
        raise ConfigError(f"{tasks} task{'s' * (tasks > 1)} cannot spread over {nodes} nodes: ask for fewer nodes")
    tasks = tasks or nodes or 1
    if isinstance(memory, Default):
        # The default stands in for job_memory, which counts per thread.
        memory = settings.memory_default and settings.memory_default * threads
    site_queue = settings.pe_queue if threads * tasks > 1 and _has_pe_queue(settings) else settings.queue
    return Resources(
        threads=threads,
        memory=memory,
        walltime=walltime or settings.walltime,
        gpus=gpus,
        gpu_model=gpu_model if gpus else None,
        gpu_memory=gpu_memory if gpus else None,
        queue=queue_name(queue) if queue else site_queue,
        account=account or settings.account,
        extra=settings.options if extra is None else tuple(extra),
        tasks=tasks,
        nodes=nodes if tasks > 1 else None,
    )


def _has_pe_queue(settings: Settings) -> bool:
    name = settings.queue_manager
    if not settings.pe_queue or name is None or name in OTHER_BACKENDS:
        return bool(settings.pe_queue)
    return registry.named(name)[0].uses_pe_queue


def make_request(context: Context, directory: str, caller: str, image: str | None) -> Request:
    settings = context.config.settings_with(context.call_settings())
    memory_key = _memory_key(context)
    name = context.option("job_name", _name)
    request = interned(
        Request(
            directory=directory,
            variables=context.config.variables,
            resources=_resources(context, settings, memory_key),
            settings=settings,
            name=name,
            kind=name or caller,
            local=_is_local(context),
            pipefail=not is_on(context, "ignore_pipe_errors"),
            ignore_errors=is_on(context, "ignore_errors"),
            priority=context.option("job_priority", whole) or 0,
            retries=context.option("job_retries", count) or 0,
            warn_before=context.option("job_warn_before", parse_walltime),
            continuations=context.option("job_continuations", count) or 0,
            reattach=context.option("job_reattach", _switch) is not False,
            pack=context.option("job_pack", _pack),
            auto_memory=memory_key is not None and _is_auto(context.options[memory_key]),
            auto_time=_is_auto(context.options.get("job_time")),
            image=image,
        )
    )
    return check_warning(request)


def check_warning(request: Request, *, is_complete: bool = False) -> Request:
    """Until its backend has completed a request, an extra option may yet give it another limit."""
    if not request.warn_before or (request.resources.extra and not is_complete):
        return request
    warning, limit = format_walltime(request.warn_before), request.resources.walltime
    if request.auto_time or not limit:
        raise ConfigError(f'a warning {warning} before the time limit needs a fixed limit: give one, such as "4h"')
    if request.warn_before >= limit:
        raise ConfigError(
            f"a warning {warning} before a time limit of {format_walltime(limit)} leaves no time to work: "
            "warn later, or allow more time"
        )
    return request


def is_on(context: Context, key: str) -> bool:
    return bool(context.option(key, _switch))


def _is_local(context: Context) -> bool:
    # In cgat-core `to_cluster = None` means local too.
    is_kept_here = "to_cluster" in context.options and not is_on(context, "to_cluster")
    return is_kept_here or is_on(context, "without_cluster") or is_on(context, "testing")


def _resources(context: Context, settings: Settings, memory_key: str | None) -> Resources:
    threads = context.option("job_threads", positive) or 1
    memory: int | Default | None = SITE_DEFAULT
    if memory_key and not _is_auto(context.options[memory_key]):
        memory = context.option(memory_key, parse_memory)
        if memory and memory_key == "job_memory":
            memory *= threads
    gpus, gpu_model = context.option("job_gpus", count), context.option("job_gpu_model", word)
    # As in cgat-core, an empty job_options replaces the site's options too.
    has_options = context.options.get("job_options") is not None
    return resources_for(
        settings,
        threads=threads,
        memory=memory,
        walltime=None if _is_auto(context.options.get("job_time")) else context.option("job_time", parse_walltime),
        gpus=int(gpu_model is not None) if gpus is None else gpus,
        gpu_model=gpu_model,
        queue=context.option("job_queue", text),
        account=context.option("job_account", text),
        extra=(context.option("job_options", arguments) or ()) if has_options else None,
        tasks=context.option("job_tasks", positive),
        nodes=context.option("job_nodes", positive),
    )


def _memory_key(context: Context) -> str | None:
    """Which of the two memory options applies. One that the call gives outranks one in a file."""
    options = context.options
    # cgat-core's own functions pass False for "the default".
    given = [key for key in _MEMORY_OPTIONS if not is_unset(options.get(key)) and options[key] is not False]
    given = [key for key in given if key in context.own] or given
    if len(given) > 1:
        raise ConfigError(
            f"job_memory = {options['job_memory']!r} and job_total_memory = {options['job_total_memory']!r} "
            "are both given: keep job_memory, which is per thread, or job_total_memory, which is per job"
        )
    return given[0] if given else None


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"


def _switch(value: Any) -> bool:
    return flag(value) if isinstance(value, str) else bool(value)


def _name(value: Any) -> str:
    """Any text will do: each scheduler makes a name of it that it accepts."""
    return " ".join(str(value).replace("\0", " ").split())


def _pack(value: Any) -> int | Literal["auto"] | None:
    if _is_auto(value):
        return "auto"
    try:
        return None if value is False else positive(value)
    except ConfigError:
        raise ConfigError('use "auto" or the number of statements for one allocation, such as 50') from None
