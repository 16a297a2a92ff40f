"""Tells a rule's present command from its earlier ones, whose figures say nothing of what it needs now."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections import defaultdict
from dataclasses import replace

from gridflow.model import Request
from gridflow.workflow.plan.model import Step, digest
from gridflow.workflow.run.checkpoint import InstanceRecord
from gridflow.workflow.run.freshness import Freshness


class Revisions:
    """Earlier releases stored figures with no revision. The command that they last ran keeps that empty one."""

    def __init__(self, freshness: Freshness) -> None:
        header, instances = freshness.checkpoint.header, freshness.plan.by_name.values()
        digests = {step: _command_digest(step) for step in dict.fromkeys(one.step for one in instances)}
        self._unrevised: set[str] = set(header.get("unrevised", ()))
        for instance in instances if header and "revisions" not in header else ():
            record = freshness.checkpoint.records.get(instance.name, {})
            then = record.get("attempt") or record.get("done")
            if then and digests[instance.step] not in self._unrevised and not freshness.difference(instance, then):
                self._unrevised.add(digests[instance.step])
        self._requests = {
            step: replace(step.request, revision="" if command in self._unrevised else command)
            for step, command in digests.items()
        }
        self._before: dict[str, list[str]] = header.get("revisions", {})

    def request_of(self, step: Step) -> Request:
        return self._requests[step]

    def for_header(self) -> InstanceRecord:
        """A transform has two commands. A rule that this plan lacks keeps what it had."""
        by_rule: defaultdict[str, list[str]] = defaultdict(list)
        for request in self._requests.values():
            by_rule[request.kind].append(request.revision)
        return {"revisions": self._before | by_rule, "unrevised": sorted(self._unrevised)}


def _command_digest(step: Step) -> str:
    """Of what all its instances share: the text with its params and config values, the environment and the script.

    Wildcards, files, the list of samples and sensitive values are left out, so a pilot still sizes the whole cohort.
    """
    sensitive = {secret.key for secret in step.secrets.values()}
    config = sorted(item for item in step.config.items() if item[0] not in sensitive)
    scripts = [_content_digest(os.path.join(step.request.directory, path)) for path in step.scripts]
    return digest(repr((step.definition, config if step.names_cohort else step.text, scripts)))


def _content_digest(path: str) -> str | None:
    # The job reports a script that cannot be read.
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
