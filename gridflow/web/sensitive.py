"""Which of a run's config values are sensitive. The server holds those in memory, and stores and shows a mask."""

from __future__ import annotations

import posixpath
from pathlib import Path
from typing import Any

import tomli

from gridflow.remote.paths import readable
from gridflow.web.folder import RULE_FILE
from gridflow.web.schemas import MAX_RULE_FILE, RunOptions
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import Location, Problems, Unplannable
from gridflow.workflow.read.values import Config


class Declarations:
    """What a run's own files say of its config keys. An include outside its folder is not the server's to read."""

    def __init__(self, folder: Path, profile: str | None, profiles_dir: Path) -> None:
        self._location = Location(Problems(), RULE_FILE)
        self._config = Config(self._location, str(folder))
        self._is_whole = True
        try:
            self._add_rule_files(folder)
            if profile:
                own = [readable(folder, f"profiles/{profile}.{kind}") for kind in ("toml", "oxoflow")]
                self._add(_table(next(filter(Path.exists, own), profiles_dir / f"{profile}.toml")).get("config", {}))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, Unplannable):
            # `gridflow validate` explains a fault.
            self._is_whole = False

    @property
    def sensitive(self) -> set[str]:
        return self._config.sensitive

    def value_in_file(self, key: str) -> str | None:
        """`None` also for one that may be sensitive."""
        value = self._config.values.get(key) if self._is_whole and key not in self.sensitive else None
        return ",".join(value) if isinstance(value, list) else value

    def to_withhold(self, options: RunOptions, is_draft: bool) -> set[str]:
        """The keys that are sensitive, or may be. The files that declare a draft's keys may be still to come."""
        keys = set(options.config)
        if not self._is_whole:
            return keys
        return (keys & self.sensitive) | (keys - self._config.values.keys() if is_draft else set())

    def _add_rule_files(self, folder: Path) -> None:
        paths = [RULE_FILE]
        for path in paths:
            document = _table(readable(folder, path))
            self._add(document.get("config", {}))
            for include in document.get("include", ()):
                if include.get("repo"):
                    raise Unplannable
                self._add(include.get("params", {}))
                paths.append(posixpath.normpath(posixpath.join(posixpath.dirname(path), include["path"])))
            if len(paths) > limits.INCLUDES + 1:
                raise Unplannable

    def _add(self, table: dict[str, Any]) -> None:
        self._config.fill(table, self._location)


def _table(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_RULE_FILE:
        raise Unplannable
    return tomli.loads(file.read_text("utf-8-sig"))
