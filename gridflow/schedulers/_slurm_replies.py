"""Reads what squeue, sacct and sinfo print."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from gridflow.errors import Unanswered
from gridflow.model import State, Status, Usage
from gridflow.schedulers.base import Inquiry, Queue, expand_indices

# The reason comes last, since it is free text. Only --Format has the exit code.
QUEUE_FORMAT = "JobArrayID:|,State:|,exit_code:|,Requeue:|,Partition:|,Reason:"
ACCOUNT_FORMAT = "JobID,State,ExitCode,Submit,Start,End,ElapsedRaw,TotalCPU,MaxRSS,MaxVMSize,NodeList"
NODE_FORMAT = "%P|%l|%m|%c|%G|%D"
REVOKED = "REVOKED"
"""In a federation, the state of the copies of a job that another cluster has started."""

_ENDINGS = {
    "COMPLETED": State.COMPLETED,
    "FAILED": State.FAILED,
    "CANCELLED": State.CANCELLED,
    "TIMEOUT": State.TIMEOUT,
    "DEADLINE": State.TIMEOUT,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
    "NODE_FAIL": State.NODE_FAILURE,
    "BOOT_FAIL": State.NODE_FAILURE,
    "PREEMPTED": State.NODE_FAILURE,
}
_WAITING = re.compile(r"PENDING|CONFIGURING|REQUEUE\w*|RESV_DEL_HOLD|SPECIAL_EXIT|POWER_UP_NODE")
# PartitionNodeLimit, PartitionConfig and InvalidAccount are left out: nodes that are down, or an accounting
# database that is, give them too.
_NEVER_STARTS = re.compile(
    r"PartitionTimeLimit|BadConstraints|MaxMemPerLimit|DependencyNeverSatisfied|(QOS|Account)NotAllowed"
    r"|(QOS|Assoc)Max\w*Per(Job|Node)(Limit)?|QOSMin\w+|JobHoldMaxRequeue|launch.failed.requeued.held"
    r"|Job's (QOS|account) not permitted to use this partition.*|ReservationDeleted|Reservation \S+ was deleted"
)
_JOB = re.compile(r"(\d+)(?:_(?:(\d+)|\[(.*)\]))?(\.\w+)?")
_BYTES_PER_UNIT = {unit: 1024**power for power, unit in enumerate(("", "K", "M", "G", "T", "P"))}


def read_queue(text: str) -> dict[str, Status]:
    statuses: dict[str, Status] = {}
    # Thousands of rows come with each poll, and nearly all of them differ only in the id.
    read_row = functools.cache(_queue_status)
    for line in text.splitlines():
        job, bar, rest = line.partition("|")
        if bar and _JOB.fullmatch(job := job.strip()):
            if (status := read_row(rest)) is None:
                raise _cut_short("squeue", line)
            for element in _elements(job):
                copy = statuses.get(element)
                statuses[element] = max(status, copy, key=_progress) if copy else status
    return statuses


def _progress(status: Status) -> tuple[bool, ...]:
    """Each cluster of a federation lists a copy of a job, and the one that has got furthest is the job."""
    return status.detail != REVOKED, not status.stuck, status.state is not State.PENDING


def _queue_status(row: str) -> Status | None:
    if len(fields := row.split("|", 4)) < 5:
        return None
    word, code, _, partitions, reason = map(str.strip, fields)
    # A preempted job that Slurm requeues goes from COMPLETING to PENDING.
    if word in _ENDINGS:
        return _ending(word, code, Usage())
    if not _WAITING.fullmatch(word):
        return Status(State.RUNNING, "" if word == "RUNNING" else word)
    # A job that may use several partitions shows the reason of only one.
    is_for_all = "," not in partitions or reason.startswith(("Dependency", "Reservation", "JobHold", "launch"))
    stuck = word in ("PENDING", "RESV_DEL_HOLD") and is_for_all and bool(_NEVER_STARTS.fullmatch(reason))
    why = "" if reason == "None" else reason
    return Status(State.PENDING, why if word == "PENDING" else word, stuck=stuck)


def read_accounting(text: str, inquiries: Mapping[str, Inquiry]) -> dict[str, Status]:
    """The records of the jobs in `inquiries`, which is keyed by job number."""
    never_started: dict[str, Status] = {}
    statuses: dict[str, Status] = {}
    for job, state, code, submitted, start, end, elapsed, cpu, rss, vmem, node in _rows(text, 11, "sacct"):
        element, _, step = job.partition(".")
        inquiry = inquiries.get(element.partition("_")[0])
        if inquiry is None or inquiry.predates(_timestamp(submitted)) or state == REVOKED:
            continue
        if step:
            if status := statuses.get(element):
                peak = max(read_bytes(rss) or 0, status.usage.max_rss or 0) or None
                space = max(read_bytes(vmem) or 0, status.usage.max_vmem or 0) or None
                statuses[element] = replace(status, usage=replace(status.usage, max_rss=peak, max_vmem=space))
                # A task on another node is killed in its step, and the job's shell only sees its launcher fail.
                if state == "OUT_OF_MEMORY" and status.state is State.FAILED and inquiry.resources.tasks > 1:
                    statuses[element] = replace(statuses[element], state=State.OUT_OF_MEMORY, detail=state)
            continue
        usage = Usage(end_time=_timestamp(end))
        if node and not node.startswith("None"):
            usage = Usage(None, node, _timestamp(start), _timestamp(end), read_seconds(elapsed), read_seconds(cpu))
        word = state.partition(" ")[0]
        live = Status(State.PENDING if _WAITING.fullmatch(word) else State.RUNNING, state)
        # A range can still cover elements that started, and those have records of their own.
        table = never_started if "[" in element else statuses
        table.update(dict.fromkeys(_elements(element), _ending(state, code, usage) if word in _ENDINGS else live))
    return never_started | statuses


def read_partitions(text: str) -> list[Queue]:
    queues = []
    for fields in (line.strip().split("|") for line in text.splitlines()):
        if len(fields) != 6 or fields[0] == "PARTITION":
            continue
        name, limit, memory, cores, resources, nodes = fields
        gpus = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(?:no_consume:)?(\d+)(?=[(,]|$)", resources)
        seconds = read_seconds(limit)
        queues.append(
            Queue(
                name.removesuffix("*"),
                is_default=name.endswith("*"),
                walltime=None if seconds is None else math.ceil(seconds),
                # A node whose memory was never configured shows 1.
                memory=int(memory) if memory.isdigit() and int(memory) > 1 else None,
                threads=int(cores) if cores.isdigit() and int(cores) else None,
                gpus=sum(int(count) for _, count in gpus),
                gpu_models=tuple(model for model, _ in gpus if model),
                nodes=int(nodes) if nodes.isdigit() else None,
            )
        )
    return queues


def _rows(text: str, width: int, command: str) -> Iterator[list[str]]:
    """The lines that are about jobs. Others are a site's banner, but a job's line that is cut short is no answer."""
    for line in text.splitlines():
        fields = [field.strip() for field in line.split("|", width - 1)]
        if len(fields) > 1 and _JOB.fullmatch(fields[0]):
            if len(fields) < width:
                raise _cut_short(command, line)
            yield fields


def _cut_short(command: str, line: str) -> Unanswered:
    return Unanswered(f"cannot read this line from {command}: {line[:200]}")


def _elements(job: str) -> list[str]:
    number, bracket, ranges = job.partition("_[")
    return [f"{number}_{index}" for index in expand_indices(ranges.removesuffix("]"))] if bracket else [job]


def _ending(state: str, code: str, usage: Usage) -> Status:
    ending = _ENDINGS[state.partition(" ")[0]]
    exit_status, signal = 0, 0
    if pair := re.fullmatch(r"(\d+):(\d+)", code):
        exit_status, signal = map(int, pair.groups())
    elif code.isdigit():
        # Older versions of squeue print the status as wait() gave it.
        exit_status, signal = int(code) >> 8 & 0xFF, int(code) & 0x7F
    # The "signals" above 64, and 53, are Slurm's own error numbers.
    is_signal = 0 < signal <= 64 and signal != 53
    if ending is State.FAILED and signal:
        state += f" (signal {signal})" if is_signal else " (the node could not start the job or open its log)"
    known = 128 + signal if is_signal else exit_status or (0 if ending is State.COMPLETED else None)
    return Status(ending, state, replace(usage, exit_status=known))


def _timestamp(text: str) -> float | None:
    return datetime.fromisoformat(text).timestamp() if re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}", text) else None


def read_seconds(text: str) -> float | None:
    """From `[[D-]HH:]MM:SS[.mmm]`, or a count of seconds."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(?:(\d+):)?(\d+):)?(\d+(?:\.\d+)?)", text)):
        return None
    return sum(float(count or 0) * unit for count, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


def read_bytes(text: str) -> int | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return round(float(match[1]) * _BYTES_PER_UNIT[match[2]]) if match else None
