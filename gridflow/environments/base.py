"""What every environment provides, and the pieces of shell that they share."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.settings import Settings


@dataclass(frozen=True, slots=True)
class Files:
    """What a container has to see. Paths are absolute, or from the working directory."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    globs: Sequence[str] = ()
    """Further inputs, as words for the shell to expand."""


class Environment(ABC):
    """A frozen, hashable value. Its `repr` is in a rule's record, so a new name or field would run every rule again."""

    @property
    def image(self) -> str | None:
        """The container image, for a backend that starts containers itself."""
        return None

    @property
    def recipe_text(self) -> str | None:
        """The file that it is built from, as it was when it was read."""
        return None

    def missing_files(self) -> list[str]:
        return []

    def build(self, settings: Settings, directory: str) -> None:
        """Make the environment unless it is there, while other drivers wait. Raises `ConfigError`."""
        # A pod's image has files of its own.
        if settings.queue_manager != "kubernetes":
            require(self.missing_files())

    @abstractmethod
    def wrap(self, statement: str, request: Request, files: Files) -> str:
        """Bash that runs the statement inside, or fails before it.

        Whatever may differ by the time that the job starts, such as which tools are installed and what has been built,
        is left for the job to find out.
        """

    @abstractmethod
    def identity(self, statement: str, request: Request, files: Files) -> str:
        """What a later driver knows the task by, whichever version of gridflow that is."""


def absolute(path: str, base: str) -> str:
    return os.path.normpath(os.path.join(base, os.path.expanduser(path)))


def absent(path: str) -> list[str]:
    return [] if os.path.exists(path) else [path]


def require(missing_files: Sequence[str]) -> None:
    if missing_files:
        raise ConfigError(f"the environment's file {missing_files[0]} does not exist: make it, or correct the path")


def goes_to_kubernetes(request: Request) -> bool:
    return request.settings.queue_manager == "kubernetes" and not request.local


def say(message: str) -> str:
    return f"printf '%s\\n' {quote(f'gridflow: {message}')} >&2"


def or_fail(command: str, message: str) -> str:
    return f"{command} || {{ {say(message)}; exit 1; }}"
