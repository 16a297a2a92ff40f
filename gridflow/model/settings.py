"""The `cluster_*` settings: each one's name, default and parser."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any, TypeVar

from gridflow.errors import ConfigError, did_you_mean
from gridflow.model.resources import parse_memory, parse_seconds, parse_walltime

T = TypeVar("T")

OTHER_BACKENDS = ("allocation", "kubernetes", "local")
"""The values of `cluster_queue_manager` that name no batch scheduler."""
ALLOCATION = "allocation"
WHOLE_NODE = "node"
_DAY = 86400.0


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ConfigError("use text: put it in quotes")
    if re.search(r"[\x00-\x1f\x7f]", str(value)):
        raise ConfigError("use one line of text, without control characters")
    return str(value).strip()


def word(value: Any) -> str:
    """A name that is joined to others in a scheduler's option, where a separator would start a new request."""
    if not re.fullmatch(r"[\w.+@-]+", name := text(value)):
        raise ConfigError("use only letters, digits and . + @ - _")
    return name


def resource_name(value: Any) -> str:
    """A word, or a Kubernetes resource such as `amd.com/gpu`."""
    return "/".join(map(word, text(value).split("/", 1)))


def queue_name(value: Any) -> str | None:
    # cgat-core spells "no queue" as NONE.
    return None if value is False or text(value).upper() == "NONE" else text(value)


def flag(value: Any) -> bool:
    spelling = str(value).strip().lower()
    if spelling not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ConfigError("use true or false")
    return spelling in ("true", "yes", "on", "1")


def whole(value: Any, least: int | None = None) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,9}(\.0*)?", str(value).strip()) or (least is not None and float(value) < least):
        example = "10" if least is None else f"{least + 1}; the least is {least}"
        raise ConfigError(f"use a whole number, such as {example}")
    return int(float(value))


def positive(value: Any) -> int:
    return whole(value, 1)


def count(value: Any) -> int:
    return whole(value, 0)


def duration(value: Any) -> float:
    """Seconds. Unlike a job's time limit, an interval may be a bare number: no scheduler reads it as minutes."""
    is_bare = re.fullmatch(r"[0-9.]+", str(value).strip())
    return float(parse_seconds(f"{str(value).strip()}s" if is_bare else value))


def interval(value: Any) -> float:
    if (seconds := duration(value)) <= 0:
        raise ConfigError('use a time above zero, such as "5s"')
    return seconds


def factor(value: Any) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]*)?", str(value).strip()) or float(value) < 1:
        raise ConfigError("use a number of at least 1, such as 1.5")
    return float(value)


def arguments(value: Any) -> tuple[str, ...]:
    """Scheduler arguments, split as a shell would. An item of a list may hold several, such as `-l gpu=1`."""
    items = value if isinstance(value, list | tuple) else [value]
    try:
        return tuple(part for item in items for part in _split(str(item)))
    except ValueError as error:
        raise ConfigError(f'{str(error).lower()}: use a form such as "--qos=long --exclusive"') from None


# Call after call gives the same options, and splitting them is a large part of a call's cost.
@lru_cache(maxsize=256)
def _split(line: str) -> tuple[str, ...]:
    return tuple(map(text, shlex.split(line)))


def items(value: Any) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else text(value).split(",")
    return tuple(text(part) for part in parts if text(part))


def words(value: Any) -> tuple[str, ...]:
    return tuple(word(item) for item in items(value))


def optional_folder(value: Any) -> str | None:
    return None if str(value).lower() in ("false", "none") else text(str(value))


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if (name := str(value).strip().lower()) not in choices:
            raise ConfigError(f"use one of {', '.join(choices)}{did_you_mean(name, choices)}")
        return name

    return parse


def threads_or_node(value: Any) -> int | str:
    try:
        return WHOLE_NODE if str(value).strip().lower() == WHOLE_NODE else positive(value)
    except ConfigError:
        raise ConfigError(f'use "{WHOLE_NODE}" or the number of threads for one allocation, such as 16') from None


def _setting(default: T, parse: Callable[[Any], T]) -> T:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, slots=True)
class Settings:
    """The site's settings as they apply to one call. docs/configuration.md describes each."""

    queue_manager: str | None = _setting(None, lambda value: str(value).strip().lower())
    """Which names exist depends on what is installed, so `config` checks that."""
    drmaa: str = _setting("auto", one_of("auto", "require", "never"))
    fallback: str = _setting("local", one_of("local", "error"))

    queue: str | None = _setting(None, queue_name)
    pe_queue: str | None = _setting(None, queue_name)
    account: str | None = _setting(None, text)
    options: tuple[str, ...] = _setting((), arguments)
    priority: int | None = _setting(None, whole)
    walltime: int | None = _setting(None, parse_walltime)
    memory_default: int | None = _setting(None, parse_memory)
    memory_resource: tuple[str, ...] = _setting((), words)
    memory_per_slot: bool | None = _setting(None, flag)
    memory_ulimit: bool = _setting(False, flag)
    parallel_environment: str | None = _setting(None, text)
    gpu_resource: str | None = _setting(None, resource_name)
    gpu_memory_constraint: str | None = _setting(None, text)
    lsf_unit: str | None = _setting(None, one_of("kb", "mb", "gb", "tb"))
    lsf_limit_per_slot: bool = _setting(False, flag)
    tmpdir: str | None = _setting(None, optional_folder)
    launcher: str | None = _setting(None, text)

    max_submitted: int = _setting(1000, positive)
    max_array_size: int = _setting(1001, positive)
    poll_interval: float = _setting(5.0, interval)
    accounting_retries: int = _setting(10, positive)
    accounting_interval: float = _setting(5.0, duration)
    latency_wait: float = _setting(120.0, duration)
    command_timeout: float = _setting(60.0, interval)
    outage_wait: float = _setting(3600.0, duration)
    preflight: bool = _setting(True, flag)

    retry_delay: float = _setting(10.0, duration)
    retry_factor: float = _setting(2.0, factor)
    retry_max_memory: int | None = _setting(None, parse_memory)
    retry_max_time: int | None = _setting(None, parse_walltime)
    pack_time: int = _setting(4 * 3600, parse_walltime)
    pack_threads: int | str | None = _setting(None, threads_or_node)
    pack_memory: int | None = _setting(None, parse_memory)
    pack_linger: float = _setting(10.0, duration)

    state_dir: str = _setting(".gridflow", text)
    reattach_expiry: float = _setting(7 * _DAY, duration)
    driver_timeout: float = _setting(30.0, interval)
    keep_finished: float = _setting(14 * _DAY, duration)

    max_threads: int | None = _setting(None, positive)
    max_memory: int | None = _setting(None, parse_memory)

    container_binds: tuple[str, ...] = _setting((), items)
    environment_cache: str | None = _setting(None, optional_folder)

    kubernetes_namespace: str | None = _setting(None, word)
    kubernetes_image: str | None = _setting(None, text)
    kubernetes_service_account: str | None = _setting(None, word)
    kubernetes_volumes: tuple[str, ...] = _setting((), items)
    kubernetes_variables: tuple[str, ...] = _setting((), words)

    @property
    def shares_allocations(self) -> bool:
        """Whether packed statements run side by side."""
        return bool(self.pack_threads or self.pack_memory)


PARSERS: Mapping[str, Callable[[Any], Any]] = {
    f"cluster_{setting.name}": setting.metadata["parse"] for setting in fields(Settings)
}


def is_unset(value: Any) -> bool:
    """Config files leave a key blank to mean its default."""
    return value is None or (isinstance(value, str) and not value.strip())


def parse_option(key: str, value: Any, parse: Callable[[Any], T], source: str | None = None) -> T:
    """Parse one value, naming its key and the place it came from in any error."""
    try:
        return parse(value)
    except ConfigError as error:
        place = f" in {source}" if source else ""
        raise ConfigError(f"{key} = {value!r}{place}: {error}") from None
