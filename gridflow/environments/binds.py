"""The mounts that are known before a container's job starts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from shlex import join

from gridflow.environments.base import absolute
from gridflow.errors import ConfigError
from gridflow.model import Request


@dataclass(frozen=True, slots=True)
class Bind:
    source: str
    target: str
    read_only: bool = False

    @classmethod
    def parse(cls, spelling: str, directory: str) -> Bind:
        """From `source[:target[:ro|rw]]`."""
        match = re.fullmatch(r"([^:]+)(?::(/[^:]*))?(?::(ro|rw))?", spelling)
        if not match:
            raise ConfigError(f'cluster_container_binds has "{spelling}": use "/data", "/data:/mnt" or "/data:/mnt:ro"')
        source = absolute(match[1], directory)
        return cls(source, os.path.normpath(match[2] or source), match[3] == "ro")

    def option(self, flag: str) -> str:
        if not re.search(r'[:,"\\]', self.source + self.target):
            return join([flag, f"{self.source}:{self.target}{':ro' if self.read_only else ''}"])
        # The short form cannot hold its own separators. The long one is a row of CSV.
        fields = ["type=bind", f"source={self.source}", f"destination={self.target}", *["ro"] * self.read_only]
        return join(["--mount", ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)])


def binds_of(request: Request) -> list[Bind]:
    """The working directory, and then the site's."""
    directory = os.path.abspath(request.directory)
    return [Bind(directory, directory), *(Bind.parse(bind, directory) for bind in request.settings.container_binds)]


def by_target(binds: Iterable[Bind]) -> list[Bind]:
    """Docker refuses two mounts at one place. The first stands."""
    unique: dict[str, Bind] = {}
    for bind in binds:
        unique.setdefault(bind.target, bind)
    return list(unique.values())
