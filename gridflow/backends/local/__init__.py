"""Runs statements on this machine."""

from gridflow.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
