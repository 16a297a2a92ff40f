"""Ties an instance's open attempt, as the checkpoint has it, to the engine's task and to the job in the journals."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gridflow.environments.base import or_fail
from gridflow.model import Task
from gridflow.model.rereading import if_readable
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord
from gridflow.store.records import progress, read_owned
from gridflow.workflow.plan.model import Instance, digest, plain_paths
from gridflow.workflow.read.text import Glob, as_glob, path_key, quote
from gridflow.workflow.run.checkpoint import InstanceRecord
from gridflow.workflow.run.inputs import ignoring
from gridflow.workflow.run.leftovers import FAILED_SUFFIX
from gridflow.workflow.run.stamps import Span

# Bash nests the tests of one condition, and a command that moves many inputs takes the first ones too.
_MOST_CHECKED = 100


def new_task(instance: Instance, attempt: InstanceRecord, own: Sequence[str], ignored: Sequence[str]) -> Task:
    """Also notes in the attempt what is asked for."""
    task = _task(instance, attempt, own, ignored)
    attempt["command"] = digest(_asked(task))
    return replace(task, identity=f"{attempt['token']} {instance.name}")


def task_to_adopt(instance: Instance, record: InstanceRecord, ignored: Sequence[str]) -> Task | None:
    """The task that the record's attempt asked for, or `None` if the instance would now ask for another."""
    attempt = record["attempt"]
    identity = f"{attempt['token']} {instance.name}"
    if "others" in attempt:
        task = _task(instance, attempt, record["made"], ignored)
        return replace(task, identity=identity) if digest(_asked(task)) == attempt["command"] else None
    task = instance.task(_removal(record["made"]))
    # The first release put the token before the command, and knew the job by that whole text.
    if digest(_asked(task)) != attempt["command"]:
        identity = f": {attempt['token']}; {_asked(task)}"
        if digest(identity) != attempt["command"]:
            return None
    return replace(task, command=_setting_aside(attempt["foreign"]) + task.command, identity=identity)


def _task(instance: Instance, attempt: InstanceRecord, own: Sequence[str], ignored: Sequence[str]) -> Task:
    """Each try, a retry too, starts without what an earlier one wrote, and fails if a glob has no file.

    The job does this itself, because only the engine knows whether a task is started or adopted. A rule with
    continuations goes on from its files, so the driver clears those once, before it opens the attempt.
    """
    keeps_files = instance.step.request.continuations > 0
    preamble = "" if keeps_files else _removal(own)
    if instance.step.request.retries and (inputs := _present_inputs(instance)):
        # A try that moved an input away has left its only copy among the outputs.
        tests = " && ".join(f"-e {word}" for word in map(shlex.quote, inputs))
        preamble = f"{or_fail(f'[[ {tests} ]]', 'an input has gone')}; {preamble}"
    for pattern in () if keeps_files else attempt.get("globs", ()):
        preamble += f"printf '%s\\0' {quote(as_glob(pattern))} | xargs -0 rm -rf --; "
    inner = (*plain_paths(instance.products), *filter(None, [instance.log]))
    folders = [os.path.dirname(path) for path in inner if any(path.startswith(f"{one}/") for one in own)]
    folders += [path for path in own if path_key(path, instance.step.request.directory) in attempt["others"]]
    if folders:
        preamble += f"mkdir -p -- {shlex.join(folders)}; "
    task = instance.task(preamble, ignoring(ignored))
    checks = "".join(
        f"; set -- {quote(path)}; " + or_fail('[ -e "$1" ]', f"no file matches the output {path}")
        for path in instance.results
        if type(path) is Glob
    )
    if not checks:
        return task
    command, identity = (f"(eval {shlex.quote(text)}){checks}" for text in (task.command, _asked(task)))
    return replace(task, command=command, identity=identity)


def _present_inputs(instance: Instance) -> list[str]:
    """One that a skipped rule would have made is absent from the start."""
    directory, first = instance.step.request.directory, plain_paths(instance.inputs)[:_MOST_CHECKED]
    return [path for path in first if os.path.lexists(os.path.join(directory, path))]


def _asked(task: Task) -> str:
    """The shell that enters an environment changes from one version to the next, and the identity does not."""
    return task.identity or task.command


def _removal(own: Sequence[str]) -> str:
    tests = " || ".join(f"-e {word} || -L {word}" for word in map(shlex.quote, own))
    return f"if [[ {tests} ]]; then rm -rf -- {shlex.join(own)}; fi; " if own else ""


def _setting_aside(foreign: Mapping[str, list[int]]) -> str:
    """For a file from elsewhere that the first release left in place. BusyBox's `stat` has only whole seconds."""
    return "".join(
        f"if [[ -f {word} && $(stat -Lc '%s %Y' -- {word}) != '{size} {modified // 10**9}' ]]; "
        f"then mv -f -- {word} {word}{FAILED_SUFFIX}; fi; "
        for word, (size, modified) in zip(map(shlex.quote, foreign), foreign.values(), strict=True)
    )


def find_jobs(folder: StateFolder, records: Mapping[str, InstanceRecord], only_open: bool) -> dict[str, AttemptRecord]:
    """By instance, the latest try of its open attempt. An attempt that was never submitted has none."""
    found: dict[str, AttemptRecord] = {}
    for _, entry in read_owned(folder, only_open=only_open) if records else ():
        if entry.label in records and _belongs_to(entry, records[entry.label]):
            before = found.get(entry.label)
            if before is None or _recency(entry) >= _recency(before):
                found[entry.label] = entry
    return found


def span_of(job: AttemptRecord) -> Span | None:
    """`None` unless the job is known to have ended."""
    state, _, usage = progress(job)
    if not state.is_final:
        return None
    # The job's own last word is dated by the same clock as its files.
    if job.submission.has_workers and (claim := job.submission.claim(job.position)) and claim.exit and claim.exit.stamp:
        return Span(usage.start_time or job.queued, max(claim.exit.stamp, usage.end_time or 0))
    words = (job.submission.claim_path(job.position), f"{job.submission.home}/journal.jsonl")
    status = next(filter(None, (if_readable(os.stat, path) for path in words)), None)
    return status and Span(usage.start_time or job.queued, max(status.st_mtime, usage.end_time or 0))


def _belongs_to(entry: AttemptRecord, record: InstanceRecord) -> bool:
    """A name alone proves nothing: earlier runs and other scripts use it too."""
    if os.path.basename(entry.submission.home) == record["attempt"]["token"]:
        return True
    return "job_id" in record and record["job_id"] in (entry.job_id, *(earlier.job_id for earlier in entry.earlier))


def _recency(entry: AttemptRecord) -> tuple[bool, int]:
    return entry.closed is None, len(entry.earlier)
