"""Warnings about what the user wrote."""

import functools
import logging


@functools.lru_cache(maxsize=1024)
def warn_once(logger: str, message: str) -> None:
    """A slip inside a loop is one slip."""
    logging.getLogger(logger).warning("%s", message)
