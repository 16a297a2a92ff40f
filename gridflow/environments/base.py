"""What every environment provides, and the pieces of shell that they share."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from shlex import quote

from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.settings import Settings

# Linux refuses a single argument of 128 KiB. The margin is for tools that quote the argument again.
_LONGEST_ARGUMENT = 32_000


class Environment(ABC):
    """A frozen, hashable value."""

    @property
    def image(self) -> str | None:
        """The container image, for a backend that starts containers itself."""
        return None

    def missing_files(self) -> list[str]:
        return []

    def build(self, settings: Settings, directory: str) -> None:
        """Make the environment unless it is there, while other drivers wait. Raises `ConfigError`."""
        # A pod's image has files of its own.
        if settings.queue_manager != "kubernetes":
            require(self.missing_files())

    @abstractmethod
    def wrap(self, statement: str, request: Request, paths: Sequence[str] = (), outputs: Sequence[str] = ()) -> str:
        """Bash that runs the statement inside, which reads `paths` and writes `outputs`.

        The text identifies the task to a later driver. So whatever may differ by then, such as which tools are
        installed and what has been built, is left for the job to find out.
        """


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


def strict_mode(request: Request) -> str:
    return "set -eu -o pipefail" if request.pipefail else "set -eu +o pipefail"


def with_script(command: str, script: str) -> str:
    """A command whose last argument is a shell script of any length."""
    if len(os.fsencode(argument := quote(script))) <= _LONGEST_ARGUMENT:
        return f"{command} {argument}"
    save = f'script=$(mktemp)\nprintf %s {argument} >"$script"'
    return f'{save}\n{command} ". $(printf %q "$script")"'
