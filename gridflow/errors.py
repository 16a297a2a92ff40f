"""The errors that callers see, and those that backends raise to the engine."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class ConfigError(ValueError):
    """A bad option or file. Nothing has been submitted."""


class JobError(OSError, RuntimeError):
    """One or more statements failed. `results` has a `Result` for every statement of the call, in order."""

    def __init__(self, message: str, results: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


class ImpossibleRequest(ConfigError, JobError):
    """No node or queue could ever start the request.

    It is a JobError too, so that code which handles the scheduler's refusals handles this earlier one.
    """

    def __init__(self, message: str) -> None:
        JobError.__init__(self, message)


class Replaced(JobError):
    """This driver was silent for so long that another took it for dead, and may have taken over its work."""


class BackendError(Exception):
    """A scheduler did not do what it was asked. The text holds its own words."""


class Refused(BackendError):
    """The submission was refused, and would be again."""


class Busy(BackendError):
    """The submission was refused until some of the user's jobs have left the queue."""


class TooLarge(BackendError):
    """The array has more elements than the site allows."""


class Unanswered(BackendError):
    """There was no usable answer: the request may or may not have taken effect."""


class Garbled(Unanswered):
    """The submission seemed to succeed, but the reply names no job."""


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A clause that names the nearest known word, or an empty string."""
    import difflib

    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
