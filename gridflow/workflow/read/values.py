"""The [config] table: its layers, its declarations and the command line's overrides."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from gridflow.errors import ConfigError, did_you_mean
from gridflow.model import SECRET_PREFIX, settings
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import OF_CONFIG, OF_RULES, OF_SAMPLES, Location, Undefined
from gridflow.workflow.read.schema import Declaration, as_value
from gridflow.workflow.read.secrets import MASK, Secret
from gridflow.workflow.read.tables import check

_DECLARING_KEYS = {"default", "required", "help", "choices"}
# A table of values can have such keys too, as [config.aligner] can have type = "bwa".
_AMBIGUOUS_KEYS = {"sensitive", "type", "range", "must_exist"}
_REFERENCE = re.compile(r"\{config\.([\w.-]+)\}")
_MEANT_TO_EXPAND = re.compile(r"\A\$([A-Z_]+|\{\w+\}|\(.+\))\Z|\{(sample|group|pair_id|params\.\w+)\}")


class Config:
    def __init__(self, location: Location, directory: str) -> None:
        self.values: dict[str, str | list[str]] = {}
        self.injected: dict[str, list[str]] = {}
        """The lists of samples and pairs, which a command sees joined with commas."""
        self.lists_read = 0
        """How often one of those has been asked for, which tells whether a rule depends on them."""
        self.sensitive: set[str] = set()
        self.secrets: dict[str, list[Secret]] = {}
        """The items of each sensitive value that is set."""
        self.referred: dict[str, dict[str, str | list[str]]] = {}
        """The config values that each sensitive value holds."""
        self._expanded = 0
        self._location = location
        self._directory = directory
        self._declared: dict[str, tuple[Declaration, Location]] = {}
        self._unused: set[str] = set()
        self._maybe_values: dict[str, tuple[Declaration, Location]] = {}
        """Declarations that may as well be tables of values."""
        self._stray_flags: dict[str, Location] = {}
        """Each `sensitive` that stands in a table of values, until a rule reads it as a value."""

    def fill(self, table: Mapping[str, Any], location: Location, prefix: str = "") -> None:
        """Add the keys that no stronger layer has set."""
        for name, value in table.items():
            key = prefix + name
            if key.count(".") > limits.NESTING:
                raise location.fatal("config", f"its tables nest deeper than the limit of {limits.NESTING}")
            if isinstance(value, dict) and not _DECLARING_KEYS.intersection(value):
                self.fill(value, location, f"{key}.")
                self._declare_if_meant(key, value, location)
            elif isinstance(value, dict):
                self._declare(key, value, location)
            else:
                try:
                    self.values.setdefault(key, as_value(value))
                except ConfigError as error:
                    location.error(f"config.{key}", error)
                    location.problems.unread.add(f"config.{key}")

    def settle(self, overrides: Mapping[str, str], withheld: Collection[str] = ()) -> None:
        """Apply the command line's values, and hold every value to its declaration."""
        if absent := [key for key in withheld if key not in overrides]:
            words = " ".join(f"{key}=VALUE" for key in absent)
            raise self._location.fatal(
                f"config.{absent[0]}", f"is sensitive, so the last run's value was not kept: pass {words} again"
            )
        self._unused = set(overrides) - set(self.values) - set(self._declared)
        for key, text in overrides.items():
            is_list = isinstance(self.values.get(key), list)
            self.values[key] = _split(text.strip("[]").replace('"', "")) if is_list else text
        given = self.sensitive.intersection(self.values)
        for key, (declaration, location) in (self._maybe_values | self._declared).items():
            try:
                self._hold_to(key, declaration)
            except ConfigError as error:
                report = location.error if key in self._declared or key in overrides else location.warn
                report(f"config.{key}", f"{error} ({declaration.help})" if declaration.help else error)
        self._name_secrets(sorted(given))

    def get(self, key: str) -> str | list[str] | None:
        self._unused.discard(key)
        self._stray_flags.pop(key, None)
        return self.values.get(key)

    def names(self, key: str) -> list[str]:
        self.lists_read += 1
        return self.injected[key]

    def require(self, key: str) -> str | list[str]:
        if (value := self.get(key)) is None:
            hint = did_you_mean(key, [*self.values, *self.injected])
            message = f"config.{key} is not set: add it to [config], or pass {key}=VALUE{hint}"
            of_lists = OF_SAMPLES if key.startswith(("samples_", "pairs_")) else ()
            raise Undefined(message, f"config.{key}", *OF_CONFIG, *of_lists)
        return value

    def items(self, reference: str) -> list[str]:
        """The list that `config.x` names. Text is split at its commas."""
        key = reference.removeprefix("config.")
        if key in self.injected:
            return self.names(key)
        value = self.require(key)
        self.warn_if_sensitive(key, "the names of instances")
        return value if isinstance(value, list) else _split(value)

    def declared_samples(self) -> list[str]:
        value = self.get("samples_list") or []
        return value if isinstance(value, list) else _split(value)

    def warn_of_unused_overrides(self) -> None:
        for key in sorted(self._unused):
            hint = did_you_mean(key, set(self.values) - self._unused)
            message = f"is given for this run, but the rule file has no such key, so nothing uses it{hint}"
            self._location.warn(f"config.{key}", Undefined(message, f"config.{key}", *OF_CONFIG, *OF_RULES))
        for key, location in self._stray_flags.items():
            advice = 'declare each value, as in token = { default = "...", sensitive = true }'
            location.warn(f"config.{key}", f"hides nothing in a table of values: {advice}")

    def warn_if_sensitive(self, key: str, place: str) -> None:
        if key in self.secrets:
            message = f"is sensitive, but cannot be hidden in {place}: use it only in commands, envvars and conditions"
            self._location.warn(f"config.{key}", message)

    def warn_of_replaced(self, find_lists: Callable[[], Mapping[str, list[str]]]) -> None:
        """Of values that have the name of a list of samples or pairs."""
        keys = [key for key in self.values if key.startswith(("samples_", "pairs_")) and key != "samples_list"]
        lists = find_lists() if keys else {}
        for key in filter(lists.__contains__, keys):
            value = self.values[key]
            if set(value if isinstance(value, list) else _split(value)) != set(lists[key]):
                advice = "rename it, or choose samples with [[sample_groups]] or --samples"
                self._location.warn(f"config.{key}", f"is ignored, since gridflow makes this list itself: {advice}")

    def _declare(self, key: str, table: dict[str, Any], location: Location) -> None:
        if table.get("sensitive"):
            self.sensitive.add(key)
        if declaration := check(Declaration, table, location, f"config.{key}."):
            self._declared.setdefault(key, (declaration, location))
            if declaration.default is not None:
                self.values.setdefault(key, declaration.default)
            elif "default" in table:
                location.problems.unread.add(f"config.{key}")

    def _declare_if_meant(self, key: str, table: dict[str, Any], location: Location) -> None:
        is_declaration = table.keys() <= {*_AMBIGUOUS_KEYS, "description"} and not _AMBIGUOUS_KEYS.isdisjoint(table)
        if is_declaration:
            if table.get("sensitive"):
                self.sensitive.add(key)
            if declaration := check(Declaration, table, location.muted()):
                self._maybe_values.setdefault(key, (declaration, location))
        elif table.get("sensitive") is True:
            self._stray_flags[f"{key}.sensitive"] = location

    def _name_secrets(self, keys: list[str]) -> None:
        taken: set[str] = set()
        for key in keys:
            value = self.values[key]
            for item in value if isinstance(value, list) else [value]:
                stem = SECRET_PREFIX + re.sub(r"[^A-Z0-9]", "_", key.upper())
                numbered = (f"{stem}_{number}" for number in itertools.count(len(taken) + 1))
                variable = next(name for name in itertools.chain([stem], numbered) if name not in taken)
                taken.add(variable)
                secret = Secret(key, variable, self._with_references(item, [key]))
                self.secrets.setdefault(key, []).append(secret)
                self._location.problems.hidden.append(secret.value)
                if _MEANT_TO_EXPAND.search(secret.value):
                    message = f"is sensitive, so a command gets it as typed, with nothing expanded: pass {key}=VALUE"
                    self._location.warn(f"config.{key}", message)

    def _with_references(self, text: str, chain: list[str]) -> str:
        """Any other braces are part of the secret."""

        def value_of(match: re.Match[str]) -> str:
            if match[1] in chain or len(chain) >= limits.NESTING or (value := self.get(match[1])) is None:
                return match[0]
            self.referred.setdefault(chain[0], {})[match[1]] = value
            self._expanded += len(value) + 1
            if self._expanded > limits.TEXT_CHARACTERS:
                raise self._location.fatal(f"config.{chain[0]}", "grows too long with its config values put in")
            return self._with_references(" ".join(value) if isinstance(value, list) else value, [*chain, match[1]])

        return _REFERENCE.sub(value_of, text)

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
                raise ConfigError(f'"{MASK if key in self.sensitive else text}" will not do: {error}') from None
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
