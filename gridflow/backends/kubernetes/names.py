"""How Jobs and their elements are named, at the cluster and in the journal."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass

from gridflow.store.batch import Batch

CONTAINER = "statement"
JOB_LABEL = "batch.kubernetes.io/job-name"
INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
FOLDER_LABEL = "gridflow/folder"
CANCELLED_ANNOTATION = "gridflow/cancelled-"

# With the token and an index, the name must still fit a pod's host name of 63 characters.
_NAME_CHARACTERS = 36


@dataclass(frozen=True, slots=True)
class Place:
    namespace: str
    context: str
    """The kubeconfig context; empty for the cluster that this process runs in."""


@dataclass(frozen=True, slots=True)
class Address:
    """A Job or one of its elements. The id names the place, since the user may switch context while the Job runs."""

    job: str
    place: Place
    index: int | None = None

    @classmethod
    def parse(cls, text: str) -> Address:
        name, namespace, context = text.split(";", 2)
        job, _, index = name.partition(".")
        return cls(job, Place(namespace, context), int(index) if index else None)

    def __str__(self) -> str:
        name = self.job if self.index is None else f"{self.job}.{self.index}"
        return f"{name};{self.place.namespace};{self.place.context}"


def job_name(batch: Batch) -> str:
    """The name holds the token, so the API server itself refuses a second submission of one batch."""
    plain = re.sub(r"[^a-z0-9]+", "-", batch.name.lower())[:_NAME_CHARACTERS].strip("-")
    return f"{plain or 'gridflow'}-{batch.token.lower()}"


def folder_label(batch: Batch) -> str:
    """Equal for all the drivers of one state folder, so that one question covers all their Jobs."""
    return hashlib.sha256(os.fsencode(os.path.dirname(batch.home))).hexdigest()[:16]
