"""The [config] table: its layers, its declarations and the command line's overrides."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from typing import Any

from gridflow.errors import ConfigError, did_you_mean
from gridflow.model import settings
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import Location
from gridflow.workflow.read.schema import Declaration, as_value
from gridflow.workflow.read.tables import check

_DECLARING_KEYS = {"default", "required", "help", "choices"}


class Config:
    def __init__(self, location: Location, directory: str) -> None:
        self.values: dict[str, str | list[str]] = {}
        self.injected: dict[str, list[str]] = {}
        """The lists of samples and pairs, which a command sees joined with commas."""
        self._location = location
        self._directory = directory
        self._declared: dict[str, tuple[Declaration, Location]] = {}
        self._unused: set[str] = set()

    def fill(self, table: Mapping[str, Any], location: Location, prefix: str = "") -> None:
        """Add the keys that no stronger layer has set."""
        for name, value in table.items():
            key = prefix + name
            if key.count(".") > limits.NESTING:
                raise location.fatal("config", f"its tables nest deeper than the limit of {limits.NESTING}")
            if isinstance(value, dict) and not _DECLARING_KEYS.intersection(value):
                self.fill(value, location, f"{key}.")
            elif isinstance(value, dict):
                self._declare(key, value, location)
            else:
                try:
                    self.values.setdefault(key, as_value(value))
                except ConfigError as error:
                    location.error(f"config.{key}", error)

    def settle(self, overrides: Mapping[str, str]) -> None:
        """Apply the command line's values, and hold every value to its declaration."""
        self._unused = set(overrides) - set(self.values) - set(self._declared)
        for key, text in overrides.items():
            is_list = isinstance(self.values.get(key), list)
            self.values[key] = _split(text.strip("[]").replace('"', "")) if is_list else text
        for key, (declaration, location) in self._declared.items():
            try:
                self._hold_to(key, declaration)
            except ConfigError as error:
                location.error(f"config.{key}", f"{error} ({declaration.help})" if declaration.help else error)

    def get(self, key: str) -> str | list[str] | None:
        self._unused.discard(key)
        return self.values.get(key)

    def require(self, key: str) -> str | list[str]:
        if (value := self.get(key)) is None:
            hint = did_you_mean(key, [*self.values, *self.injected])
            raise ConfigError(f"config.{key} is not set: add it to [config], or pass {key}=VALUE{hint}")
        return value

    def items(self, reference: str) -> list[str]:
        """The list that `config.x` names. Text is split at its commas."""
        key = reference.removeprefix("config.")
        if key in self.injected:
            return self.injected[key]
        value = self.require(key)
        return value if isinstance(value, list) else _split(value)

    def warn_of_unused_overrides(self) -> None:
        for key in sorted(self._unused):
            hint = did_you_mean(key, set(self.values) - self._unused)
            self._location.warn(f"config.{key}", f"is set on the command line, but nothing uses it{hint}")

    def _declare(self, key: str, table: dict[str, Any], location: Location) -> None:
        if table.get("sensitive"):
            location.warn(f"config.{key}.sensitive", "gridflow does not hide values: pass a secret in a file instead")
        if declaration := check(Declaration, table, location, f"config.{key}."):
            self._declared.setdefault(key, (declaration, location))
            if declaration.default is not None:
                self.values.setdefault(key, declaration.default)

    def _hold_to(self, key: str, declaration: Declaration) -> None:
        if key not in self.values:
            if declaration.required:
                self.values[key] = key
                raise ConfigError(f"is required: pass {key}=VALUE")
            return
        value = self.values[key]
        for text in value if isinstance(value, list) else [value]:
            try:
                self._check_value(text, declaration)
            except ConfigError as error:
                raise ConfigError(f'"{text}" will not do: {error}') from None
        if declaration.type == "bool" and isinstance(value, str):
            self.values[key] = str(settings.flag(value)).lower()

    def _check_value(self, text: str, declaration: Declaration) -> None:
        if declaration.choices and text not in declaration.choices:
            raise ConfigError(f"use one of {', '.join(declaration.choices)}")
        if declaration.type == "bool":
            settings.flag(text)
        if declaration.type == "int" and not text.removeprefix("-").isdecimal():
            raise ConfigError("use a whole number")
        number = as_number(text)
        if declaration.type == "float" and number is None:
            raise ConfigError("use a number")
        if declaration.range:
            low, _, high = declaration.range.partition("..")
            least, most = as_number(low), as_number(high)
            if number is None or least is None or most is None or not least <= number <= most:
                raise ConfigError(f'use a number in the range "{declaration.range}", which is written as "1..10"')
        if declaration.must_exist and not os.path.exists(os.path.join(self._directory, text)):
            raise ConfigError("give the path of a file that exists")


def as_number(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return None


def _split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
