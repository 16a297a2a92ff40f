"""How Jobs and their elements are named, at the cluster and in the journal."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass

from gridflow.store.submission import Submission

CONTAINER = "statement"
JOB_LABEL = "batch.kubernetes.io/job-name"
INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
FOLDER_LABEL = "gridflow/folder"
CANCELLED_ANNOTATION = "gridflow/cancelled-"

# With the token and an index, the name must still fit a pod's host name of 63 characters.
_NAME_CHARACTERS = 36


@dataclass(frozen=True, slots=True)
class Location:
    namespace: str
    context: str
    """The kubeconfig context; empty for the cluster that this process runs in."""


@dataclass(frozen=True, slots=True)
class Address:
    """A Job or one of its elements. The id names the location, since the user may switch context while the Job runs."""

    job: str
    location: Location
    index: int | None = None

    @classmethod
    def parse(cls, text: str) -> Address:
        name, namespace, context = text.split(";", 2)
        job, _, index = name.partition(".")
        return cls(job, Location(namespace, context), int(index) if index else None)

    def __str__(self) -> str:
        name = self.job if self.index is None else f"{self.job}.{self.index}"
        return f"{name};{self.location.namespace};{self.location.context}"


def job_name(submission: Submission) -> str:
    """The name holds the token, so the API server itself refuses one that is sent twice."""
    plain = re.sub(r"[^a-z0-9]+", "-", submission.name.lower())[:_NAME_CHARACTERS].strip("-")
    return f"{plain or 'gridflow'}-{submission.token.lower()}"


def folder_label(submission: Submission) -> str:
    """Equal for all the drivers of one state folder, so that one question covers all their Jobs."""
    return hashlib.sha256(os.fsencode(os.path.dirname(submission.home))).hexdigest()[:16]
