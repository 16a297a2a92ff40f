"""The state of a folder's last run: from its checkpoint, and for attempts that are open from the jobs' records."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

from gridflow.config import load_settings
from gridflow.errors import ConfigError
from gridflow.model import State
from gridflow.store.folder import DEFAULT_NAME, StateFolder
from gridflow.store.records import progress
from gridflow.workflow.run.attempts import find_jobs
from gridflow.workflow.run.checkpoint import (
    BLOCKED,
    FILE_NAME,
    INCOMPLETE,
    SKIPPED,
    WAITING,
    Checkpoint,
    InstanceRecord,
    read_checkpoint,
    read_header,
)
from gridflow.workflow.run.lock import is_running


def find_state(path: str) -> StateFolder:
    """The state folder, from a working directory, the folder itself or a checkpoint in it."""
    path, settings = os.path.abspath(path), load_settings()
    if os.path.basename(path) in (FILE_NAME, "checkpoint.json"):
        path = os.path.dirname(path)
    if os.path.basename(path) == ".oxo-flow" or path.endswith(".oxoflow"):
        path = os.path.dirname(path)
    folder = StateFolder(path, settings, path=path if os.path.basename(path) == DEFAULT_NAME else None)
    folder.check_format()
    for candidate in (folder.path, path):
        if "directory" in (header := read_header(candidate)):
            return StateFolder(os.path.join(candidate, header["directory"]), settings, path=candidate)
    raise ConfigError(f"there is no checkpoint in {path}: `gridflow run` writes one where it works")


def read_status(directory: str | os.PathLike[str], with_links: bool = True) -> dict[str, Any]:
    return describe(*read_progress(find_state(os.fspath(directory))), with_links)


def read_progress(folder: StateFolder) -> tuple[Checkpoint, bool]:
    """The checkpoint with what the jobs have done since, and whether its run is alive."""
    # In this order, a run that ends in between has written its ending.
    is_alive = is_running(folder.path)
    checkpoint = read_checkpoint(folder.path)
    is_alive = is_alive or is_running(folder.path)
    _add_progress(folder, checkpoint, is_alive)
    return checkpoint, is_alive


def _add_progress(folder: StateFolder, checkpoint: Checkpoint, is_alive: bool) -> None:
    """A job goes on when no driver is left to write the checkpoint."""
    attempts = checkpoint.open_attempts()
    jobs = find_jobs(folder, attempts, only_open=True)
    if not is_alive:
        closed = {name: record for name, record in attempts.items() if "job_id" in record and name not in jobs}
        jobs |= find_jobs(folder, closed, only_open=False)
    for name, job in jobs.items():
        state, cause, usage = progress(job)
        # A live run may yet try again, so the instance has ended only when that run says so.
        if not (is_alive and state.is_final):
            attempts[name].update(
                {key: getattr(usage, key) for key in ("exit_status", "wall_t", "cpu_t", "max_rss")},
                state=INCOMPLETE if state is State.CANCELLED else state.value,
                cause=cause,
                job_id=job.job_id or attempts[name].get("job_id"),
                log=job.submission.log(job.position).removeprefix(f"{folder.directory}/"),
            )


def describe(checkpoint: Checkpoint, is_alive: bool, with_links: bool, with_instances: bool = True) -> dict[str, Any]:
    """Links are optional, since two rules of N instances can have N * N of them."""
    header = checkpoint.header
    records = [record for record in checkpoint.records.values() if record.get("run") == header["run"]]
    shown = records if with_instances else []
    instances = [_instance(record, _links(record, header["barriers"]) if with_links else None) for record in shown]
    return {
        "workflow": header["workflow"],
        "run": header["run"],
        "state": header.get("state") or ("running" if is_alive else "interrupted"),
        "counts": dict(Counter(record["state"] for record in records)),
        "instances": instances,
    }


def rule_links(checkpoint: Checkpoint) -> dict[str, set[str]]:
    """For each rule of the last run, those that it waits for."""
    header = checkpoint.header
    records = {name: record for name, record in checkpoint.records.items() if record.get("run") == header["run"]}
    needs: dict[str, set[str | int]] = {}
    for record in records.values():
        needs.setdefault(record["rule"], set()).update(record.get("needs", ()))
    names = {rule: _links({"needs": its_needs}, header["barriers"]) for rule, its_needs in needs.items()}
    return {rule: {records[name]["rule"] for name in names[rule] if name in records} for rule in names}


def _links(record: InstanceRecord, barriers: list[list[str]]) -> list[str]:
    groups = [barriers[need] if isinstance(need, int) else [need] for need in record.get("needs", [])]
    return groups[0] if len(groups) == 1 else list(dict.fromkeys(name for group in groups for name in group))


def _instance(record: InstanceRecord, depends_on: list[str] | None) -> dict[str, Any]:
    # The figures of an earlier job are kept for the case that its result proves current.
    job = {} if record["state"] in (WAITING, BLOCKED, SKIPPED) and "attempt" not in record else record
    log = job.get("log")
    return {
        "name": record["name"],
        "rule": record["rule"],
        "state": record["state"],
        "job_id": job.get("job_id"),
        "exit_status": job.get("exit_status"),
        "cause": record.get("cause", ""),
        "depends_on": depends_on,
        "outputs": record.get("outputs", []),
        "stdout": log and f"{log}.out",
        "stderr": log and f"{log}.err",
        "wall_t": job.get("wall_t"),
        "cpu_t": job.get("cpu_t"),
        "max_rss": job.get("max_rss"),
    }
