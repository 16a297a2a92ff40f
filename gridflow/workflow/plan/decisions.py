"""When a rule's `when` is asked: once, for each instance, or only at an instance's turn."""

from __future__ import annotations

import contextlib
import glob
from collections.abc import Callable, Collection

from gridflow.errors import ConfigError, did_you_mean
from gridflow.workflow.plan.conditions import Condition, Exists
from gridflow.workflow.plan.paths import may_overlap
from gridflow.workflow.read.templates import Parser, Pieces, Wildcards
from gridflow.workflow.read.text import path_key
from gridflow.workflow.read.workflow import RuleSource, Workflow


class _TooEarly(Exception):
    pass


class Decision:
    def __init__(self, workflow: Workflow, source: RuleSource, directory: str, is_source: Exists) -> None:
        self.applies = True
        """False if the condition holds for none of the rule's instances."""
        self.deferred: Condition | None = None
        """The condition, if it asks about files that the rules before it may make."""
        self.names: Collection[str] = ()
        """The wildcards that it uses."""
        self._workflow, self._source, self._directory, self._is_source = workflow, source, directory, is_source
        self._parser = Parser(workflow.config, source.rule.params)
        if (text := source.rule.when or "").strip():
            try:
                self._condition = Condition(text, self._setting, self._parser.parse_value)
                self._decide(self._condition)
            except ConfigError as error:
                source.location.error("when", error)

    def applies_to(self, wildcards: Wildcards) -> bool:
        """One that is left for its turn applies for now."""
        try:
            return self._condition.holds(self._exists, wildcards)
        except _TooEarly:
            return True
        except ConfigError as error:
            self._source.location.error("when", error)
            return False
        finally:
            while self._condition.doubts:
                self._source.location.warn("when", self._condition.doubts.pop())

    def _decide(self, condition: Condition) -> None:
        patterns = [self._pattern(pieces, glob.escape) for pieces in condition.templates]
        is_deferred = bool(patterns and (self._source.rule.depends_on or self._is_made(patterns)))
        if not condition.names:
            self.applies = condition.holds(self._is_source, {}) or is_deferred
        self.deferred, self.names = condition if is_deferred else None, condition.names
        if condition.names:
            # Config values alone may settle it, as in `config.trim && {paired}`.
            with contextlib.suppress(_TooEarly, ConfigError):
                self.applies = condition.holds(self._exists, {})

    def _exists(self, path: str) -> bool:
        if self.deferred:
            raise _TooEarly
        return self._is_source(path)

    def _setting(self, key: str) -> str:
        config = self._workflow.config
        if key in config.injected:
            return ",".join(config.names(key))
        if config.get(key) is None:
            if hint := did_you_mean(key, config.values, 0.8):
                self._source.location.warn("when", f"config.{key} is not set, so it counts as false{hint}")
            return ""
        return self._parser.constant(f"{{config.{key}}}")

    def _is_made(self, paths: list[str]) -> bool:
        """Whether another rule's output, with whatever values for its wildcards, can be or hold one of the paths."""
        for rule in (source.rule for source in self._workflow.rules if source is not self._source):
            outputs = rule.output.values() if isinstance(rule.output, dict) else rule.output
            for text in (*outputs, *rule.temp_output, *rule.protected_output):
                with contextlib.suppress(ConfigError):
                    for pieces in Parser(self._workflow.config, rule.params).parse_paths(text):
                        pattern = self._pattern(pieces, str)
                        if any(may_overlap(pattern, path) and pattern.count("/") <= path.count("/") for path in paths):
                            return True
        return False

    def _pattern(self, pieces: Pieces, escape: Callable[[str], str]) -> str:
        parts = (escape(piece) if isinstance(piece, str) else "*" for piece in pieces)
        return path_key("".join(parts) or ".", self._directory)
