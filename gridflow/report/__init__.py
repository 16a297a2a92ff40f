"""What jobs asked for beside what they used, from a folder's journals."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from gridflow.config import load_settings
from gridflow.report.summary import Report, summarise
from gridflow.store.folder import StateFolder
from gridflow.store.records import AttemptSummary, read_records
from gridflow.workflow.run.checkpoint import read_header

__all__ = ["build_report", "render_html"]

FORMAT_VERSION = 1


def build_report(directory: str | os.PathLike[str], since: float | None = None) -> dict[str, Any]:
    """The figures, as plain data. `since` keeps the jobs that were submitted in that many seconds before now."""
    return as_data(read_report(directory, since))


def render_html(directory: str | os.PathLike[str], since: float | None = None, title: str | None = None) -> str:
    """One page that needs no other file, no script and no network.

    Its heading is `title`, else the name of the workflow that last ran there, else the folder's name.
    """
    from gridflow.report.page import render_page

    return render_page(read_report(directory, since), title)


def read_report(directory: str | os.PathLike[str], since: float | None = None) -> Report:
    directory = os.path.abspath(directory)
    folder = StateFolder(directory, load_settings())
    # In this order, a run that begins in between has no attempt that its header does not explain.
    records = list(_records(folder, since))
    return summarise(directory, records, read_header(folder.path).get("revisions"))


def as_data(report: Report) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "directory": report.directory,
        "total": asdict(report.total),
        "groups": [group.as_data() for group in report.groups],
    }


def _records(folder: StateFolder, since: float | None) -> Iterator[AttemptSummary]:
    records = read_records(folder)
    if since is None:
        return records
    earliest = time.time() - since
    return (record for record in records if (record.submitted or 0) >= earliest)
