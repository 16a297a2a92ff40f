"""Runs of a rule file on another machine, through the system's `ssh` and `tar`."""

from __future__ import annotations


def run_remote(name: str, rule_file: str, arguments: list[str]) -> int:
    """Run a rule file through the connection `name`, bring its results back and return the exit status."""
    from gridflow.remote.terminal import run_and_follow

    return run_and_follow(name, rule_file, arguments)
