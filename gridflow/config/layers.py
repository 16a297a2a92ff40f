"""One source of parameters, and the checks on its `cluster_*` keys."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gridflow.config.formats import INI_SUFFIXES, read_file
from gridflow.config.notices import warn_once
from gridflow.errors import ConfigError, did_you_mean
from gridflow.model.settings import OTHER_BACKENDS, PARSERS, is_unset, parse_option
from gridflow.schedulers import registry

PREFIX = "cluster_"
VARIABLE_PREFIX = "GRIDFLOW_CLUSTER_"

UNUSED_KEYS = frozenset(
    ("cluster_num_jobs", "cluster_monitor_interval_queued_default", "cluster_monitor_interval_running_default")
)
"""cgat-core's settings that have no meaning here."""

_OTHER_NAMES = {
    "partition": "queue",
    "backend": "queue_manager",
    "scheduler": "queue_manager",
    "memory": "memory_default",
    "mem": "memory_default",
    "time": "walltime",
    "extra_args": "options",
    "pe": "parallel_environment",
    "project": "account",
}
_SETTLING_SECONDS = 2

Stamp = tuple[object, ...]


@dataclass(frozen=True, slots=True)
class Layer:
    source: str
    """The file or variable, as messages name it."""
    values: Mapping[Any, Any]
    """Flat: a section is there both as a mapping and as `section_key`, except for `cluster`, which is only flat."""


def make_layer(source: str, content: Mapping[Any, Any], base: str) -> Layer:
    """Flatten one level, drop blank settings, and make dotted folders absolute from `base`."""
    values: dict[Any, Any] = {}
    for key, value in content.items():
        if str(key).lower() == "cluster":
            if not isinstance(value, Mapping) and not is_unset(value):
                raise ConfigError(f'{key} = {value!r} in {source}: use a section, with keys such as "queue_manager"')
            values.update((_setting_key(name), item) for name, item in (value or {}).items())
            continue
        values[key] = value
        if isinstance(value, Mapping):
            values.update((f"{key}_{name}", item) for name, item in value.items())
    for key, value in list(values.items()):
        if key in PARSERS and is_unset(value):
            del values[key]
        # The state folder is found from each job's own directory.
        elif str(key).endswith("dir") and key != "cluster_state_dir" and isinstance(value, str) and value[:1] == ".":
            values[key] = os.path.normpath(os.path.join(base, value))
    return Layer(source, values)


def _setting_key(name: object) -> str:
    key = PREFIX + str(name).lower().replace("-", "_").removeprefix(PREFIX)
    return key if key in PARSERS else f"{PREFIX}{name}"


def parse_settings(values: Mapping[Any, Any], source: str | None) -> dict[str, Any]:
    """The settings among flat `values`, by their names in `Settings`."""
    parsed = {
        key.removeprefix(PREFIX): parse_option(key, value, PARSERS[key], source)
        for key, value in values.items()
        if key in PARSERS and not is_unset(value)
    }
    if parsed.get("queue_manager") not in (None, *OTHER_BACKENDS):
        parse_option("cluster_queue_manager", values["cluster_queue_manager"], registry.parse_name, source)
    return parsed


def nearest_setting(key: str) -> str:
    """A clause that names the setting which `key` was probably meant to be, or an empty string."""
    name = key.lower().removeprefix(PREFIX)
    # Compared without the prefix, which would make any two keys look alike.
    clause = did_you_mean(_OTHER_NAMES.get(name, name), (known.removeprefix(PREFIX) for known in PARSERS), 0.7)
    return clause.replace("'", f"'{PREFIX}", 1)


def _warn_of_unknown(keys: Iterable[Any], source: str, holds_other_data: bool = False) -> None:
    for key in map(str, keys):
        if key in PARSERS or key in UNUSED_KEYS:
            continue
        if key.lower().startswith(PREFIX) and ((nearest := nearest_setting(key)) or not holds_other_data):
            warn_once(__name__, f"{key} in {source} is not a setting{nearest}")
        elif PREFIX + key in PARSERS and key != "tmpdir" and not holds_other_data:
            warn_once(__name__, f"{key} in {source} sets nothing outside the cluster section")


@functools.lru_cache(maxsize=64)
def file_layer(path: str, stamp: Stamp, base: str) -> Layer:
    """A file's values, checked. It is read again only when its stamp changes."""
    layer = make_layer(path, read_file(path), base)
    parse_settings(layer.values, path)
    _warn_of_unknown(layer.values, path, holds_other_data=os.path.basename(path).startswith("pipeline"))
    return layer


def variable_layers(variables: Iterable[tuple[str, str]]) -> list[Layer]:
    layers = []
    for name, value in variables:
        # The commands for rule files read GRIDFLOW_CLUSTER_BACKEND themselves.
        if name.startswith(VARIABLE_PREFIX) and name != "GRIDFLOW_CLUSTER_BACKEND" and not is_unset(value):
            layers.append(Layer(f"${name}", {PREFIX + name.removeprefix(VARIABLE_PREFIX).lower(): value}))
            _warn_of_unknown(layers[-1].values, layers[-1].source)
    return layers


def stamp_files(places: Iterable[str]) -> list[tuple[str, Stamp]]:
    """The files that exist, each with a value that changes when it does. A place that ends in `/` is a folder."""
    found = []
    for place in places:
        # Most places are empty, and this is the cheapest way to learn it.
        if not os.access(place, os.F_OK):
            continue
        try:
            found += stamp_files(_files_in(place)) if place.endswith("/") else [(place, _stamp(place))]
        except FileNotFoundError:
            continue
        except OSError as error:
            raise ConfigError(f"cannot read {place}: {error.strerror}") from None
    return found


def _files_in(folder: str) -> list[str]:
    names = sorted(os.listdir(folder))
    return [folder + name for name in names if name.endswith((".yml", ".yaml", *INI_SUFFIXES)) and name[0] != "."]


def _stamp(path: str) -> Stamp:
    status = os.stat(path)
    stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
    if abs(time.time() - status.st_ctime) > _SETTLING_SECONDS:
        return stamp
    # A file's clock ticks coarsely, so a new file can change again without a trace in its times.
    with open(path, "rb", buffering=0) as file:
        return (*stamp, file.read(min(status.st_size, 65536)))
