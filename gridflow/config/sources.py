"""Where parameters come from, in order of rank."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gridflow.config import cgat
from gridflow.config.layers import Layer, Stamp, file_layer, make_layer, stamp_files, variable_layers
from gridflow.errors import ConfigError
from gridflow.model import Variables

SITE_PLACES = ("/etc/cgat/pipeline.yml", "/etc/gridflow/")
PROJECT_FILES = ("pipeline.yml", "pipeline.ini", "gridflow.yml", "gridflow.yaml", "gridflow.ini")
BUILT_IN = "the defaults"


@dataclass(frozen=True, slots=True)
class Choice:
    """The arguments of `get_parameters`, and the directory of the call."""

    start: str | None = None
    files: tuple[str, ...] = ()
    defaults: Mapping[Any, Any] = field(default_factory=dict, hash=False)
    site: bool = True
    user: bool = True


@dataclass(frozen=True, slots=True)
class Sources:
    """Everything that the parameters depend on: while it stays equal, nothing is read again."""

    choice: Choice
    directory: str
    variables: Variables
    files: list[tuple[str, Stamp]]
    named_file: list[tuple[str, Stamp]]
    cgat_fingerprint: object

    def layers(self) -> list[Layer]:
        """Low to high."""
        start = self.choice.start or self.directory
        cgat_defaults, cgat_values = cgat.layers(cgat.loaded_params())
        return [
            Layer(BUILT_IN, _built_in(dict(self.variables), self.directory, start)),
            cgat_defaults,
            make_layer("the defaults given to get_parameters", self.choice.defaults, start),
            *(file_layer(path, stamp, start) for path, stamp in self.files),
            cgat_values,
            *(file_layer(path, stamp, start) for path, stamp in self.named_file),
            *variable_layers(self.variables),
        ]


def find_sources(choice: Choice, variables: Variables, directory: str | None = None) -> Sources:
    directory = directory or current_directory()
    places, named = _places(choice, directory, variables)
    named_file = stamp_files([named]) if named else []
    if named and not named_file:
        raise ConfigError(f"$GRIDFLOW_CONFIG names {named}, which does not exist: correct it or unset it")
    return Sources(
        choice, directory, variables, stamp_files(places), named_file, cgat.fingerprint(cgat.loaded_params())
    )


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise ConfigError("the current directory has been removed: change to one that exists") from None


@functools.lru_cache(maxsize=16)
def _places(choice: Choice, directory: str, variables: Variables) -> tuple[list[str], str | None]:
    environment = dict(variables)
    places = list(SITE_PLACES) if choice.site else []
    if choice.user:
        config_home = environment.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        places += [os.path.expanduser("~/.cgat.yml"), os.path.join(config_home, "gridflow/")]
    # A pipeline that has loaded its parameters keeps them when it changes directory.
    for folder in dict.fromkeys((choice.start or directory, directory)):
        places += [os.path.join(folder, name) for name in PROJECT_FILES]
    named = environment.get("GRIDFLOW_CONFIG")
    return [*places, *choice.files], os.path.join(directory, os.path.expanduser(named)) if named else None


def _built_in(environment: Mapping[str, str], directory: str, start: str) -> dict[str, str]:
    return {
        "start_dir": start,
        "work_dir": directory,
        "tmpdir": environment.get("TMPDIR") or "/tmp",
        "shared_tmpdir": environment.get("SHARED_TMPDIR") or directory,
    }


def merge(layers: Iterable[Layer]) -> tuple[dict[Any, Any], dict[Any, str]]:
    """The values that win, and the source of each. Sections merge one level deep."""
    values: dict[Any, Any] = {}
    sources: dict[Any, str] = {}
    for layer in layers:
        for key, value in layer.values.items():
            if isinstance(value, Mapping):
                lower = values.get(key)
                value = {**lower, **value} if isinstance(lower, Mapping) else dict(value)
            values[key], sources[key] = value, layer.source
    return values, sources
