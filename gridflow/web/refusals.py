"""Why a request is refused. The text is shown to the user."""

from __future__ import annotations

from typing import Any


class Refusal(Exception):
    status = 400

    def __init__(self, message: str, **extra: Any) -> None:
        super().__init__(message)
        self.extra = extra


class NotSignedIn(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class OverLimit(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class TooManyAttempts(Refusal):
    status = 429
