"""The names that one call can see: they supply both its placeholders and its options."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, TypeVar

from gridflow.config.layers import PREFIX, UNUSED_KEYS, nearest_setting
from gridflow.config.notices import warn_once
from gridflow.config.params import Config
from gridflow.errors import did_you_mean
from gridflow.model.settings import PARSERS, is_unset, parse_option

T = TypeVar("T")

JOB_OPTIONS = frozenset(
    (
        *("job_threads", "job_memory", "job_total_memory", "job_time", "job_gpus", "job_gpu_model"),
        *("job_queue", "job_account", "job_options", "job_name", "job_priority", "job_retries"),
        *("job_environment", "job_condaenv", "job_pack", "job_reattach"),
    )
)
SWITCHES = frozenset(
    ("to_cluster", "without_cluster", "testing", "ignore_errors", "ignore_pipe_errors", "dryrun", "verbatim")
)
OPTIONS = JOB_OPTIONS | SWITCHES
_ACCEPTED = OPTIONS | PARSERS.keys() | UNUSED_KEYS | {"job_array", "job_script_dir"}
_OTHER_NAMES = {
    "mem": "memory",
    "walltime": "time",
    "partition": "queue",
    "cpus": "threads",
    "cores": "threads",
    "env": "environment",
}


class Context(Mapping[str, Any]):
    """Low to high: parameters, the caller's locals, keywords, a namedtuple called `params`, `<outfile>_<key>`."""

    def __init__(self, config: Config, caller_locals: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        self.config = config
        self.keywords = keywords
        self.own = {**caller_locals}
        """What the call itself supplies."""
        self.own.pop("self", None)
        self.own.update(keywords)
        if isinstance(params := self.own.get("params"), tuple) and hasattr(params, "_asdict"):
            self.own.update(params._asdict())
        self._values = {**config.params, **self.own}
        outfile = self._values.get("outfile")
        self._prefix = f"{outfile}_" if isinstance(outfile, str | os.PathLike) else None
        # At the top of a script, its functions and imports are locals too: `def dryrun()` asks for no dry run.
        found = ((key, self._values[key]) for key in OPTIONS if key in self._values)
        self.options = {key: value for key, value in found if not callable(value) and not isinstance(value, ModuleType)}
        if self._prefix:
            specific = ((key, self._prefix + key) for key in OPTIONS)
            self.options.update((key, self._values[name]) for key, name in specific if name in self._values)
        self._used: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self._used.add(key)
        if self._prefix and self._prefix + key in self._values:
            return self._values[self._prefix + key]
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def supply(self, key: str, value: Any) -> None:
        """Give a placeholder a value, unless it has one."""
        self._values.setdefault(key, value)

    def option(self, key: str, parse: Callable[[Any], T | None]) -> T | None:
        """`None` if the option is absent or blank."""
        if is_unset(value := self.options.get(key)):
            return None
        return parse_option(key, value, parse, None if key in self.own else self.config.sources.get(key))

    def call_settings(self) -> dict[str, Any]:
        return {key: self.own[key] for key in self.own.keys() & PARSERS.keys()}

    def warn_of_unknown_keywords(self, caller: str) -> None:
        for key in self.keywords.keys() - _ACCEPTED - self._used:
            if key.startswith(("job_", PREFIX)):
                warn_once(__name__, f"{caller}: {key} is not an option and no statement uses it{_nearest(key)}")


@functools.lru_cache(maxsize=256)
def _nearest(key: str) -> str:
    if key.startswith(PREFIX):
        return nearest_setting(key)
    name = key.removeprefix("job_")
    clause = did_you_mean(_OTHER_NAMES.get(name, name), (option.removeprefix("job_") for option in JOB_OPTIONS))
    return clause.replace("'", "'job_", 1)
