"""What is wrong with a rule file, gathered so that all of it can be reported at once."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from gridflow.errors import ConfigError, did_you_mean
from gridflow.workflow.read.secrets import masked

Level = Literal["error", "warning"]

# One mistake in a rule repeats for each of its instances.
_MOST_FOR_ONE_KEY = 5

# The parts of a workflow, and the keys of a rule, that can define each kind of name.
OF_RULES = ("include", "rules")
OF_CONFIG = ("include", "profile", "config")
OF_SAMPLES = ("include", "sheet", "sample_groups", "pairs")
OF_WILDCARDS = (*OF_SAMPLES, "values", "scatter", "transform")


class Undefined(ConfigError):
    """A name that nothing defines. That is no mistake of its own if a part that may define it could not be read."""

    def __init__(self, message: str, *parts: str) -> None:
        super().__init__(message)
        self.parts = parts


def no_such_rule(name: str, known: Collection[str]) -> Undefined:
    return Undefined(f'there is no rule "{name}"{did_you_mean(name, known)}', *OF_RULES)


@dataclass(frozen=True, slots=True)
class Problem:
    level: Level
    file: str
    rule: str | None
    key: str | None
    message: str

    def __str__(self) -> str:
        parts = (self.file, self.rule and f'rule "{self.rule}"', self.key, self.message)
        return ": ".join(part for part in parts if part)


class Problems:
    def __init__(self, missing: Level = "warning") -> None:
        self.missing = missing
        """How serious an absent file is: it may yet be made, unless the run is about to start."""
        self.hidden: list[str] = []
        """Sensitive values, which no message may show."""
        self.unread: set[str] = set()
        """The parts of the workflow that an error has made it go on without."""
        self._found: dict[Problem, None] = {}
        self._shown: set[Problem] = set()
        self._counts: Counter[tuple[Level, str, str | None, str | None]] = Counter()

    def add(self, problem: Problem) -> None:
        if problem not in self._found:
            subject = (problem.level, problem.file, problem.rule, problem.key)
            self._counts[subject] += 1
            if self._counts[subject] <= _MOST_FOR_ONE_KEY or problem.key is None:
                self._found[problem] = None

    def all(self) -> list[Problem]:
        unlisted = [
            Problem(*subject, f"and {count - _MOST_FOR_ONE_KEY} more like these")
            for subject, count in self._counts.items()
            if count > _MOST_FOR_ONE_KEY and subject[3] is not None
        ]
        return [replace(one, message=masked(one.message, self.hidden)) for one in (*self._found, *unlisted)]

    def of_level(self, level: Level) -> list[Problem]:
        return [problem for problem in self.all() if problem.level == level]

    def new_warnings(self) -> list[Problem]:
        """Those that this has not returned before. A plan that grows can bring more."""
        warnings = [problem for problem in self.of_level("warning") if problem not in self._shown]
        self._shown.update(warnings)
        return warnings

    @contextlib.contextmanager
    def going_on_without(self, part: str) -> Iterator[None]:
        """So that a part which cannot be read hides no mistake elsewhere."""
        try:
            yield
        except Unplannable:
            self.unread.add(part)

    def raise_errors(self) -> None:
        if errors := self.of_level("error"):
            heading = [f"{len(errors)} problems"] if len(errors) > 1 else []
            raise ConfigError("\n  ".join([*heading, *map(str, errors)]))


class Unplannable(Exception):
    """Planning cannot go on. The reason is among the problems."""


@dataclass(frozen=True, slots=True)
class Location:
    """A file, or a rule in it, that problems are reported against."""

    problems: Problems = field(repr=False)
    file: str
    rule: str | None = None
    unread: frozenset[str] = frozenset()
    """The rule's keys that an error has made it go on without."""

    def lacks(self, *parts: str) -> bool:
        return not (self.unread.isdisjoint(parts) and self.problems.unread.isdisjoint(parts))

    def error(self, key: str | None, message: object) -> None:
        self._add("error", key, message)

    def warn(self, key: str | None, message: object) -> None:
        self._add("warning", key, message)

    def missing(self, key: str | None, message: object) -> None:
        self._add(self.problems.missing, key, message)

    def fatal(self, key: str | None, message: object) -> Unplannable:
        self.error(key, message)
        return Unplannable()

    def muted(self) -> Location:
        return replace(self, problems=Problems())

    def _add(self, level: Level, key: str | None, message: object) -> None:
        if not (isinstance(message, Undefined) and self.lacks(*message.parts)):
            self.problems.add(Problem(level, self.file, self.rule, key, str(message)))
