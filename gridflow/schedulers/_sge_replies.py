"""Reads what Grid Engine's qstat and qacct print, in the dialects of Son of Grid Engine and of Univa."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from xml.etree import ElementTree

from gridflow.errors import Unanswered
from gridflow.model import State, Status, Usage
from gridflow.model.resources import MIB, Resources
from gridflow.schedulers.base import Queue, expand_indices

_RESCHEDULED = (24, 25)
_OVER_A_LIMIT = 37
_DIED_OF_A_SIGNAL = (17, 100)
_AFTER_THE_JOB = range(12, 17)
_KILLED = 137
_YEAR_5000 = 1e11
# The other codes of sge_status(5) blame the job: its shell, its logs, its directory or its own exit status.
_HOST_FAILURES = (*range(1, 12), *range(18, 23), 36, 38)
# Usage is sampled, so the last figure before a kill can be a little under the limit.
_NEAR_THE_LIMIT = 0.95
_UNIVA_DATES = ("%m/%d/%Y %H:%M:%S.%f", "%m/%d/%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"


def read_listing(text: str) -> dict[str, Status]:
    """From `qstat -xml`."""
    statuses = {}
    for entry in _document(text).iter("job_list"):
        job, letters, tasks = (entry.findtext(tag, "").strip() for tag in ("JB_job_number", "state", "tasks"))
        status = _listed_status(letters, entry.get("state") == "pending")
        elements = [f"{job}.{index}" for index in expand_indices(tasks)] if tasks else [job]
        statuses.update(dict.fromkeys(elements, status))
    return statuses


@functools.lru_cache(maxsize=64)
def _listed_status(letters: str, is_pending: bool) -> Status:
    if "E" in letters:
        return Status(State.PENDING, letters, stuck=True)
    if "q" in letters or is_pending:
        return Status(State.PENDING, f"held ({letters})" if "h" in letters else "")
    return Status(State.RUNNING, "" if letters in ("r", "t") else letters)


def read_queues(text: str) -> list[Queue]:
    """From `qstat -f -F -xml`."""
    entries = [(*entry.findtext("name", "").partition("@"), entry) for entry in _document(text).iter("Queue-List")]
    busy_hosts = {host for _, _, host, entry in entries if entry.findtext("slots_used") != "0"}
    return list(dict.fromkeys(_queue(name, entry, host in busy_hosts) for name, _, host, entry in entries))


def _queue(name: str, entry: ElementTree.Element, is_busy: bool) -> Queue:
    values = {item.get("name"): item.text or "" for item in entry.iter("resource")}
    slots, gpus = entry.findtext("slots_total", ""), values.get("gpu", "0")
    # A consumable shows what is free, which is all that there is only on an idle host that counts its own.
    is_whole = "gpu" not in values or (not is_busy and entry.find("resource[@name='gpu'][@type='hc']") is not None)
    memory = math.ceil(_size(values.get("mem_total", "")) / MIB)
    return Queue(
        name,
        walltime=_clock(values.get("h_rt", "")),
        memory=memory or None,
        threads=int(slots) if slots.isdigit() and int(slots) else None,
        # A host that is down reports nothing, which does not mean that it has nothing.
        gpus=int(gpus) if memory and is_whole and gpus.isdigit() else None,
    )


def read_records(text: str) -> Iterator[dict[str, str]]:
    """The blocks of `qacct -j`, `qstat -j` and `qconf`, each by key."""
    for block in re.split(r"^={10,}\s*$", text, flags=re.M):
        if record := dict(re.findall(r"^(error reason|\w+)(?: +\d+:|:)?[ \t]+(.*?)\s*$", block, re.M)):
            yield record


def element_of(record: Mapping[str, str]) -> str:
    task = record.get("taskid", "")
    return f"{record['jobnumber']}.{task}" if task.isdigit() and int(task) else record["jobnumber"]


def read_ending(record: Mapping[str, str], resources: Resources) -> Status:
    """How the job of an accounting record ended."""
    failed = int(_number(record.get("failed", "")) or 0)
    code = _number(record.get("exit_status", ""))
    usage = _usage(record, None if code is None else int(code))
    words = f"failed {' '.join(record.get('failed', '').split())}"
    if failed in _RESCHEDULED:
        return Status(State.PENDING, words)
    if record.get("deleted_by", "NONE") != "NONE":
        return Status(State.CANCELLED, f"deleted by {record['deleted_by']}", usage)
    if failed in (_OVER_A_LIMIT, *_DIED_OF_A_SIGNAL):
        return _killed(usage, resources, by_limit=failed == _OVER_A_LIMIT)
    if failed and failed not in _AFTER_THE_JOB:
        return Status(State.NODE_FAILURE if failed in _HOST_FAILURES else State.FAILED, words, Usage())
    return _exited(usage)


def read_usage(figures: Mapping[str, str] | None, resources: Resources) -> Status:
    """How a job ended, from the usage that DRMAA gives. Unlike accounting, it has no code for the cause."""
    if figures is None:
        return Status(State.CANCELLED, "deleted from the queue")
    if (code := _number(figures.get("exit_status", ""))) is None:
        return Status(State.FAILED, "its host could not start it; qacct -j has the reason")
    # Univa's times are in milliseconds.
    start, end = (_number(figures.get(name, "")) or 0 for name in ("start_time", "end_time"))
    scale = 1000 if start > _YEAR_5000 else 1
    usage = replace(_usage(figures, int(code)), start_time=start / scale or None, end_time=end / scale or None)
    if _number(figures.get("signal", "")):
        return _killed(usage, resources, by_limit=False)
    return _exited(usage)


def _exited(usage: Usage) -> Status:
    return Status(
        State.COMPLETED if usage.exit_status == 0 else State.FAILED, f"exit status {usage.exit_status}", usage
    )


def _killed(usage: Usage, resources: Resources, by_limit: bool) -> Status:
    """Grid Engine records a time limit, a memory limit and a qdel alike, so the figures must tell them apart."""
    peak = max(usage.max_vmem or 0, usage.max_rss or 0)
    if usage.exit_status != _KILLED and not by_limit:
        return Status(State.FAILED, "killed by a signal", usage)
    if resources.walltime and usage.wall_t is not None and usage.wall_t >= resources.walltime:
        return Status(State.TIMEOUT, "killed at the h_rt limit", usage)
    if resources.memory and peak >= resources.memory * MIB * (_NEAR_THE_LIMIT if by_limit else 1):
        return Status(State.OUT_OF_MEMORY, "killed at the memory limit", usage)
    if by_limit:
        return Status(State.TIMEOUT, "killed at a limit (h_rt, h_cpu or h_vmem)", usage)
    return Status(State.CANCELLED, "killed, by qdel or by SIGKILL", usage)


def timestamp(text: str) -> float | None:
    # strptime would read the month's name in the caller's locale.
    if (ctime := re.fullmatch(r"\w{3} (\w{3}) +(\d+) (\d+):(\d+):(\d+) (\d{4})", text)) and ctime[1] in _MONTHS:
        day, hour, minute, second, year = map(int, ctime.groups()[1:])
        moment = datetime(year, _MONTHS.index(ctime[1]) // 3 + 1, day, hour, minute, second)
        return moment.timestamp() if year > 1970 else None
    for form in _UNIVA_DATES:
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, form).timestamp()
    return None


def _usage(record: Mapping[str, str], exit_status: int | None) -> Usage:
    # ru_maxrss counts kilobytes, which Son of Grid Engine scales and labels as if they were bytes.
    kilobytes = _size(record.get("ru_maxrss", ""))
    return Usage(
        exit_status,
        record.get("hostname"),
        timestamp(record.get("start_time", "")),
        timestamp(record.get("end_time", "")),
        _number(record.get("ru_wallclock", "")),
        _number(record.get("cpu", "")),
        round(kilobytes * 1024) or None,
        round(_size(record.get("maxvmem", ""))) or None,
    )


def _document(text: str) -> ElementTree.Element:
    start, end = text.find("<job_info"), text.rfind("</job_info>")
    try:
        return ElementTree.fromstring(text[start : end + len("</job_info>")] if 0 <= start < end else text)
    except ElementTree.ParseError:
        raise Unanswered(f"qstat query failed: its reply is no list of jobs: {text[:200]!r}") from None


def _number(text: str) -> float | None:
    match = re.match(r"\d+(\.\d+)?", text)
    return float(match[0]) if match else None


def _size(text: str) -> float:
    match = re.match(r"(\d+(?:\.\d+)?)([KMGT]?)", text)
    return float(match[1]) * float(1024 ** " KMGT".index(match[2] or " ")) if match else 0.0


def _clock(text: str) -> int | None:
    """From `[D:]HH:MM:SS`."""
    if not (match := re.fullmatch(r"(?:(\d+):)?(\d+):(\d+):(\d+)", text.strip())):
        return None
    return sum(int(count or 0) * unit for count, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
