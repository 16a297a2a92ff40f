"""The manifest in which a checkpoint rule lists the samples and pairs that it has found."""

from __future__ import annotations

import contextlib
import os
from typing import Any, NamedTuple

from pydantic import Field

from gridflow.errors import ConfigError
from gridflow.workflow.read.problems import Location, Problems, Unplannable
from gridflow.workflow.read.schema import Name, Names, Pair, Table
from gridflow.workflow.read.tables import check, read_toml


class Reentry(Table):
    group: Name | None = None
    sample: Names = Field(default_factory=list)
    pairs: list[Pair] = Field(default_factory=list)


class Manifest(NamedTuple):
    path: str
    reentry: Reentry


def read_manifest(path: str) -> Manifest:
    """An unknown key is an error here: under a misspelt `sample`, the run would quietly go on with none."""
    location = Location(Problems(), os.path.relpath(path))
    table: Any = None
    with contextlib.suppress(Unplannable):
        if not isinstance(table := read_toml(location).get("reentry"), dict):
            raise location.fatal(None, 'has no [reentry] table: write one, with a line such as sample = ["S1"]')
        table = check(Reentry, table, location, "reentry.")
    if problems := location.problems.all():
        raise ConfigError("; ".join(str(problem).replace(", which is ignored", "") for problem in problems))
    return Manifest(location.file, table)
