"""The names that one call can see: they supply both its placeholders and its options."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from types import ModuleType
from typing import Any, TypeVar

from gridflow.call.cgat_options import ADVICE, warn_of_idle_options
from gridflow.config.layers import PREFIX, nearest_setting
from gridflow.config.notices import warn_once
from gridflow.config.params import Config
from gridflow.errors import ConfigError, did_you_mean
from gridflow.model.settings import PARSERS, flag, is_unset, parse_option

T = TypeVar("T")

JOB_OPTIONS = frozenset(
    (
        *("job_threads", "job_memory", "job_total_memory", "job_time", "job_gpus", "job_gpu_model"),
        *("job_queue", "job_account", "job_options", "job_name", "job_priority", "job_retries"),
        *("job_environment", "job_condaenv", "job_pack", "job_reattach"),
    )
)
KEYWORD_OPTIONS = frozenset(("job_after", "job_tasks", "job_nodes", "job_warn_before", "job_continuations"))
"""Never read from the caller's locals: a program older than these options may use the names for its own data."""
_PLACING = frozenset(("to_cluster", "without_cluster", "testing"))
SWITCHES = _PLACING | {"ignore_errors", "ignore_pipe_errors", "dryrun", "verbatim"}
OPTIONS = JOB_OPTIONS | SWITCHES
_ACCEPTED = OPTIONS | KEYWORD_OPTIONS | PARSERS.keys() | ADVICE.keys()
# What other tools call each option.
_OTHER_NAMES = {
    name: option
    for option, names in {
        "job_memory": "mem ram mem_per_cpu",
        "job_total_memory": "mem_mb mem_gb",
        "job_time": "walltime runtime timeout time_limit timeout_min",
        "job_queue": "partition",
        "job_account": "project",
        "job_threads": "cpu cpus cores ncpus ncores nthreads n_threads num_threads cpus_per_task",
        "job_gpus": "gpu",
        "job_tasks": "ntasks",
        "job_after": "depends_on dependency",
        "job_retries": "retry max_retries",
        "job_environment": "env container image",
        "job_condaenv": "conda conda_env",
        "job_options": "extra_args",
        "work_dir": "cwd chdir workdir directory working_dir",
        "dryrun": "dry_run",
        "ignore_errors": "check ignore_error",
        "without_cluster": "local",
    }.items()
    for name in names.split()
}
_ADVICE = {"env": "; set variables in os.environ, and name a software environment in 'job_environment'"}
_ALL_JOB_OPTIONS = JOB_OPTIONS | KEYWORD_OPTIONS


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
        for source in (config.params, keywords):
            self.options.update((key, source[key]) for key in KEYWORD_OPTIONS if key in source)
        self._unread_locals = (KEYWORD_OPTIONS & self.own.keys()) - keywords.keys()
        self._used: set[str] = set()
        self._data: dict[str, Any] = {}
        """What has the name of a switch, and is no flag."""
        for key in self.options.keys() & SWITCHES:
            is_local = key in caller_locals and key not in keywords
            if not _is_flag(key, self.options[key], is_local):
                self._data[key] = self.options.pop(key)
                if key in config.params and _is_flag(key, config.params[key], is_local=False):
                    self.options[key] = config.params[key]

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
        if key not in self.options or is_unset(value := self.options[key]):
            return None
        is_of_call = key in self.own and key not in self._unread_locals
        return parse_option(key, value, parse, None if is_of_call else self.config.sources.get(key))

    def call_settings(self) -> dict[str, Any]:
        return {key: self.own[key] for key in self.own.keys() & PARSERS.keys()}

    def warn_of_stray_names(self, caller: str, texts: Sequence[str]) -> None:
        """Of those that look like options, have no effect, and are no statement's placeholders."""
        warn_of_idle_options(caller, texts, self.config.params, self.own, self.keywords, self._used)
        for key in self._data.keys() - self._used:
            kind = type(self._data[key]).__name__
            warn_once(__name__, f"{caller}: {key} is not read as an option, since this {kind} is not True or False")
        for key in self._unread_locals - self._used:
            warn_once(__name__, f"{caller}: the local variable {key} is not read as an option: pass {key}={key}")
        for key in self.keywords.keys() - _ACCEPTED - self._used:
            if key.startswith(("job_", PREFIX)):
                advice = _nearest(key)
            else:
                meant = _meant(key)
                advice = _ADVICE.get(key, f"; did you mean {meant!r}?" if meant else "")
                if not advice or meant in self.own:
                    continue
            warn_once(__name__, f"{caller}: {key} is not an option and no statement uses it{advice}")

    def refuse_stray_keywords(self, caller: str) -> None:
        """Where there is no statement, a keyword can be no placeholder."""
        for key in sorted(self.keywords.keys() - _ACCEPTED - {"work_dir"}):
            meant = "cluster_max_submitted" if key == "max_workers" else _meant(key)
            advice = _nearest(key) if key.startswith(("job_", PREFIX)) else meant and f"; did you mean {meant!r}?"
            raise ConfigError(f"{key} is not an option of {caller}{_ADVICE.get(key, advice or '')}")


def _is_flag(key: str, value: Any, is_local: bool) -> bool:
    """A program may well call its test set `testing`, or its genes `to_cluster`."""
    if isinstance(value, str) and is_local and key in _PLACING and value.strip():
        try:
            flag(value)
        except ConfigError:
            return False
    if isinstance(value, Integral):
        return key not in _PLACING or int(value) in (0, 1)
    # Other text is a misspelt flag, which is refused. The two names are numpy's.
    return value is None or isinstance(value, str) or type(value).__name__ in ("bool", "bool_")


def _meant(name: str) -> str | None:
    """The option that a keyword without a prefix stands for."""
    known = (option for option in (f"job_{name}", PREFIX + name) if option in _ALL_JOB_OPTIONS or option in PARSERS)
    return _OTHER_NAMES.get(name) or next(known, None)


@functools.lru_cache(maxsize=256)
def _nearest(key: str) -> str:
    if key.startswith(PREFIX):
        return nearest_setting(key)
    name = key.removeprefix("job_")
    if name in _OTHER_NAMES:
        return f"; did you mean {_OTHER_NAMES[name]!r}?"
    return did_you_mean(name, (option.removeprefix("job_") for option in _ALL_JOB_OPTIONS)).replace("'", "'job_", 1)
