"""The log that a rule's command writes itself, as the checkpoint names it."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress

from gridflow.remote.detached import DetachedRun
from gridflow.remote.paths import CHECKPOINT, OutsideFolder, plain
from gridflow.remote.shell import RemoteError, Unreachable
from gridflow.web.folder import RunFolder
from gridflow.web.schemas import Instance, RuleLog
from gridflow.workflow.run.checkpoint import Checkpoint, InstanceRecord


def read_rule_log(source: RunFolder | DetachedRun, instance: Instance) -> RuleLog | None:
    # Until the instance's job runs, the file is that of an earlier job.
    if not instance.stdout or instance.state == "pending":
        return None
    record = _record(source.lines_with, instance.name)
    log = record.get("own_log")
    if not (isinstance(log, dict) and isinstance(path := log.get("path"), str)):
        return None
    if log.get("has_secrets") and "attempt" in record:
        return RuleLog(path=path, left_out="its sensitive values are not masked yet")
    try:
        return RuleLog(path=path, text=source.tail(plain(path)))
    except Unreachable:
        raise
    except (OutsideFolder, RemoteError):
        return RuleLog(path=path, left_out="it is outside the run's folder")


def _record(lines_with: Callable[[str, str], list[bytes]], name: str) -> InstanceRecord:
    """Only the instance's own lines are read, since the page asks every few seconds and may be far from the file."""
    checkpoint = Checkpoint()
    for line in lines_with(CHECKPOINT, f'"name":{json.dumps(name)}'):
        # The last line may be half written.
        with suppress(ValueError, RecursionError, AttributeError, TypeError, IndexError):
            checkpoint.update(json.loads(line))
    return checkpoint.records.get(name, {})
