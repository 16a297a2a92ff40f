"""Ties an instance's open attempt, as the checkpoint has it, to the engine's task and to the job in the journals."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gridflow.model import Task
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord
from gridflow.store.records import read_owned
from gridflow.workflow.plan.model import Instance, digest
from gridflow.workflow.run.checkpoint import InstanceRecord
from gridflow.workflow.run.outputs import removal_command, setting_aside_command


def new_task(instance: Instance, attempt: InstanceRecord, own: Sequence[str]) -> Task:
    """Also notes in the attempt what is asked for."""
    task = instance.task(removal_command(own))
    attempt["command"] = digest(task.command)
    return _identified(task, attempt, f"{attempt['token']} {instance.name}")


def task_to_adopt(instance: Instance, record: InstanceRecord) -> Task | None:
    """The task that the record's attempt asked for, or `None` if the instance would now ask for another."""
    task, attempt = instance.task(removal_command(record["made"])), record["attempt"]
    if digest(task.command) == attempt["command"]:
        return _identified(task, attempt, f"{attempt['token']} {instance.name}")
    # The first release put the token before the command, and knew the job by that whole text.
    pasted = f": {attempt['token']}; {task.command}"
    return _identified(task, attempt, pasted) if digest(pasted) == attempt["command"] else None


def _identified(task: Task, attempt: InstanceRecord, identity: str) -> Task:
    return replace(task, command=setting_aside_command(attempt["foreign"]) + task.command, identity=identity)


def find_jobs(folder: StateFolder, records: Mapping[str, InstanceRecord], only_open: bool) -> dict[str, AttemptRecord]:
    """By instance, the latest try of its open attempt. An attempt that was never submitted has none."""
    found: dict[str, AttemptRecord] = {}
    for _, entry in read_owned(folder, only_open=only_open) if records else ():
        if entry.label in records and _belongs_to(entry, records[entry.label]):
            before = found.get(entry.label)
            if before is None or _recency(entry) >= _recency(before):
                found[entry.label] = entry
    return found


def _belongs_to(entry: AttemptRecord, record: InstanceRecord) -> bool:
    """A name alone proves nothing: earlier runs and other scripts use it too."""
    if os.path.basename(entry.submission.home) == record["attempt"]["token"]:
        return True
    return "job_id" in record and record["job_id"] in (entry.job_id, *(earlier.job_id for earlier in entry.earlier))


def _recency(entry: AttemptRecord) -> tuple[bool, int]:
    return entry.closed is None, len(entry.earlier)
