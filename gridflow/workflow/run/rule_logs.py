"""A rule's `log` and `benchmark`: writing them, finding the log of a job, and masking it."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gridflow.errors import ConfigError
from gridflow.model import Result, State
from gridflow.model.resources import MIB
from gridflow.store.disks import refresh
from gridflow.store.folder import StateFolder
from gridflow.store.records import AttemptSummary
from gridflow.store.unfinished import stamp_of
from gridflow.workflow.plan.model import Instance
from gridflow.workflow.read.secrets import MASK, masked_parts
from gridflow.workflow.run.checkpoint import InstanceRecord, read_checkpoint

logger = logging.getLogger(__name__)

_FIRST_STATUS_OF_A_SIGNAL = 128


class RuleLog(NamedTuple):
    path: str
    is_safe: bool
    """False while it may hold a sensitive value."""


def log_fields(instance: Instance, record: InstanceRecord) -> InstanceRecord:
    """What the checkpoint notes as an attempt begins."""
    path = instance.own_log()
    if not path and "own_log" not in record:
        return {}
    earlier = {"earlier": stamp} if path and (stamp := _stamp(instance, path)) else {}
    return {"own_log": path and {"path": path, "has_secrets": bool(instance.step.secrets), **earlier}}


def has_earlier_log(instance: Instance, record: InstanceRecord) -> bool:
    """Whether the job has left the rule's log as it found it, so that the text there says nothing of this job."""
    log = record.get("own_log") or {}
    return "earlier" in log and log["earlier"] == _stamp(instance, log["path"])


def _stamp(instance: Instance, log: str) -> list[int]:
    refresh(path := os.path.join(instance.step.request.directory, log))
    with contextlib.suppress(OSError):
        return stamp_of(path)
    return []


def find_rule_logs(folder: StateFolder, jobs: Sequence[AttemptSummary]) -> dict[str, RuleLog]:
    """By instance. Each job must be the latest of its name, since the next one writes to the same log."""
    try:
        records = read_checkpoint(folder.path).records if jobs else {}
    except ConfigError as error:
        logger.warning("the rules' own logs are left out: %s", error)
        return {}
    return {job.label: log for job in jobs if (log := rule_log_of(job, records.get(job.label, {})))}


def rule_log_of(job: AttemptSummary, record: InstanceRecord) -> RuleLog | None:
    if not (log := record.get("own_log")) or job.kind != record["rule"] or job.state is State.PENDING:
        return None
    has_masked = job.state.is_final and job.usage.exit_status in range(_FIRST_STATUS_OF_A_SIGNAL)
    is_settled = "attempt" not in record and record.get("job_id") == job.job_id
    return RuleLog(log["path"], not log["has_secrets"] or has_masked or is_settled)


def copy_log(instance: Instance, result: Result, confirm: Callable[[], None]) -> None:
    """A log that the command does not write itself gets the job's output."""
    if instance.log and not instance.own_log():
        confirm()
        try:
            with open(os.path.join(instance.step.request.directory, instance.log), "wb") as log:
                for path in filter(None, (result.stdout_path, result.stderr_path)):
                    with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
                        shutil.copyfileobj(stream, log)
        except OSError as error:
            logger.warning("the log of %s could not be written: %s", instance.name, error)


def write_benchmark(instance: Instance, result: Result, confirm: Callable[[], None]) -> None:
    figures = {
        "wall_time_secs": result.wall_t,
        "max_memory_mb": result.max_rss and result.max_rss / MIB,
        "cpu_seconds": result.cpu_t,
    }
    cells = ["" if figure is None else f"{figure:.3f}" for figure in figures.values()]
    rows = ([*figures, "retries"], [*cells, str(max(len(result.attempts) - 1, 0))])
    confirm()
    try:
        with open(os.path.join(instance.step.request.directory, instance.marks.benchmark or ""), "w") as file:
            file.writelines("\t".join(row) + "\n" for row in rows)
    except OSError as error:
        logger.warning("the benchmark of %s could not be written: %s", instance.name, error)


def mask_log(instance: Instance) -> None:
    """For a job that was killed before it could do this itself."""
    if instance.step.secrets and instance.log and instance.log not in instance.outputs:
        path = os.path.join(instance.step.request.directory, instance.log)
        parts = masked_parts(secret.value for secret in instance.step.secrets.values())
        try:
            if parts and os.path.isfile(path):
                _mask(path, re.compile(b"|".join(re.escape(os.fsencode(part)) for part in parts)))
        except OSError as error:
            logger.warning("%s may hold a sensitive value, and could not be masked: %s", instance.log, error)


def _mask(path: str, pattern: re.Pattern[bytes]) -> None:
    with open(path, "rb") as reader:
        if any(map(pattern.search, reader)):
            reader.seek(0)
            # The mask is shorter than any value, so the writer never overtakes the reader.
            with open(path, "r+b") as writer:
                writer.writelines(pattern.sub(MASK.encode(), line) for line in reader)
                writer.truncate()
