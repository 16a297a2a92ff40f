"""Reads what Grid Engine's qstat and qacct print, in the dialects of Son of Grid Engine and of Univa."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from xml.etree import ElementTree

from gridflow.errors import Unanswered
from gridflow.model import State, Status, Usage
from gridflow.model.resources import MIB, Resources
from gridflow.schedulers import _sge_request as request
from gridflow.schedulers.base import Queue, expand_indices, group_arguments

_RESCHEDULED = (24, 25)
_OVER_A_LIMIT = 37
_DIED_OF_A_SIGNAL = (17, 100)
_AFTER_THE_JOB = range(12, 17)
# Univa and Altair have a code for each limit.
_LIMIT_CODES = {44: "h_rt", 45: "h_cpu", 46: "h_vmem", 47: "h_rss"}
# A job with -notify gets SIGUSR2 before SIGKILL. A soft limit sends SIGUSR1 (s_rt) or SIGXCPU (s_cpu, s_vmem).
_KILLED, _SIGUSR1, _SIGXCPU = (137, 140), 138, 152
_YEAR_5000 = 1e11
# The other codes of sge_status(5) blame the job: its shell, its logs, its directory or its own exit status.
_HOST_FAILURES = (*range(1, 12), *range(18, 23), 36, 38)
# Usage is sampled, so the last figure before a kill can be a little under the limit.
_NEAR_THE_LIMIT = 0.95
_UNIVA_DATES = ("%m/%d/%Y %H:%M:%S.%f", "%m/%d/%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"


def read_listing(text: str) -> dict[str, Status]:
    """From `qstat -xml`."""
    return dict(_read_jobs(text)[0])


def read_waiting(text: str) -> dict[str, str]:
    """When each job was submitted, for those of which nothing runs, is held or is in error."""
    return dict(_read_jobs(text)[1])


# While jobs run for days, one listing is like the last, and to parse it is most of what a waiting driver does.
@functools.lru_cache(maxsize=1)
def _read_jobs(text: str) -> tuple[dict[str, Status], dict[str, str]]:
    statuses, waiting, others = {}, {}, set()
    for entry in _document(text).iter("job_list"):
        job, letters, tasks = (entry.findtext(tag, "").strip() for tag in ("JB_job_number", "state", "tasks"))
        status = _listed_status(letters, entry.get("state") == "pending")
        elements = [f"{job}.{index}" for index in expand_indices(tasks)] if tasks else [job]
        statuses.update(dict.fromkeys(elements, status))
        if letters == "qw":
            waiting[job] = entry.findtext("JB_submission_time", "")
        else:
            others.add(job)
    return statuses, {job: submitted for job, submitted in waiting.items() if job not in others}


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
    kinds = Counter(_queue(name, entry, host in busy_hosts) for name, _, host, entry in entries)
    return [replace(kind, nodes=count) for kind, count in kinds.items()]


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


def may_be_load_values(text: str, names: Collection[str]) -> bool:
    """From `qstat -f -F -xml`: whether a host reports one of these resources, or one that is down might."""
    instances = list(_document(text).iter("Queue-List"))
    kinds = {(item.get("name"), item.get("type", "")) for entry in instances for item in entry.iter("resource")}
    if any(name in names and kind.endswith(("l", "L")) for name, kind in kinds):
        return True
    is_any_down = any("u" in entry.findtext("state", "") for entry in instances)
    return is_any_down and not {name for name, _ in kinds}.issuperset(names)


def read_complex(text: str, name: str) -> tuple[str, str]:
    """From `qconf -sc`: a resource's type, and how it is consumed. Both are empty if there is no such resource."""
    rows = (line.split() for line in text.splitlines())
    return next(((row[2].upper(), row[5].upper()) for row in rows if len(row) > 5 and name in row[:2]), ("", ""))


def read_records(text: str) -> Iterator[dict[str, str]]:
    """The blocks of `qacct -j`, `qstat -j` and `qconf`, each by key."""
    for block in re.split(r"^={10,}\s*$", text, flags=re.M):
        if record := dict(
            re.findall(r"^(error reason|hard resource_list|\w+)(?: +\d+:|:)?[ \t]+(.*?)\s*$", block, re.M)
        ):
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
    deleter = record.get("deleted_by", "NONE")
    # Open Cluster Scheduler names the daemon that enforced a limit.
    is_daemon = deleter.startswith(("execd@", "qmaster@"))
    if deleter != "NONE" and not is_daemon:
        return Status(State.CANCELLED, f"deleted by {deleter}", usage)
    named = re.search(r"enforced (\w+) limit", words)
    if limit := named[1] if named else _LIMIT_CODES.get(failed):
        state = State.TIMEOUT if limit.endswith(("_rt", "_cpu")) else State.OUT_OF_MEMORY
        return Status(state, f"killed at the {limit} limit", usage)
    limits = _limits(record, resources)
    if is_daemon or failed in (_OVER_A_LIMIT, *_DIED_OF_A_SIGNAL):
        return _killed(usage, limits, by_limit=is_daemon or failed == _OVER_A_LIMIT)
    if failed and failed not in _AFTER_THE_JOB:
        return Status(State.NODE_FAILURE if failed in _HOST_FAILURES else State.FAILED, words, Usage())
    return _exited(usage, limits)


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
    limits = _limits(figures, resources)
    if _number(figures.get("signal", "")):
        return _killed(usage, limits, by_limit=False)
    return _exited(usage, limits)


def _limits(record: Mapping[str, str], resources: Resources) -> dict[str, float]:
    """The job's limits in seconds and bytes, as far as they are known. A queue's own are not."""
    # The category has the whole request, with what the site's defaults added.
    asked = request.requested(group_arguments((*resources.extra, "-hard", *record.get("category", "").split())))
    slots = _number(record.get("slots", "")) or request.slots(resources)
    limits = {"h_rt": float(resources.walltime or 0), "memory": float((resources.memory or 0) * resources.tasks * MIB)}
    limits |= {name: _seconds(asked[name]) for name in ("h_rt", "s_rt") if name in asked}
    limits |= {name: _size(asked[name].upper()) * slots for name in ("h_vmem", "s_vmem") if name in asked}
    limits["memory"] = limits.pop("h_vmem", limits["memory"])
    return {name: limit for name, limit in limits.items() if limit}


def _exited(usage: Usage, limits: Mapping[str, float]) -> Status:
    # A shell that has caught the signal of a soft limit exits as if it had died of it.
    is_late = (usage.wall_t or 0) + 1 >= limits.get("s_rt", math.inf)
    if usage.exit_status == _SIGXCPU or (usage.exit_status == _SIGUSR1 and is_late):
        return _killed(usage, limits, by_limit=False)
    return Status(
        State.COMPLETED if usage.exit_status == 0 else State.FAILED, f"exit status {usage.exit_status}", usage
    )


def _killed(usage: Usage, limits: Mapping[str, float], by_limit: bool) -> Status:
    """Grid Engine records a time limit, a memory limit and a qdel alike, so the figures must tell them apart."""
    peak = max(usage.max_vmem or 0, usage.max_rss or 0)

    def reached(limit: str, figure: float | None, share: float = 1) -> bool:
        return (figure or 0) >= limits.get(limit, math.inf) * share

    if usage.exit_status == _SIGXCPU and reached("s_vmem", peak, _NEAR_THE_LIMIT):
        return Status(State.OUT_OF_MEMORY, "ended by SIGXCPU at the s_vmem limit", usage)
    if usage.exit_status == _SIGXCPU:
        return Status(State.TIMEOUT, "ended by SIGXCPU at a soft limit (s_cpu or s_vmem)", usage)
    if usage.exit_status == _SIGUSR1 and ("s_rt" not in limits or reached("s_rt", (usage.wall_t or 0) + 1)):
        return Status(State.TIMEOUT, "ended by SIGUSR1, which the s_rt limit sends", usage)
    if usage.exit_status not in _KILLED and not by_limit:
        return Status(State.FAILED, "killed by a signal", usage)
    for limit in ("h_rt", "s_rt"):
        if reached(limit, usage.wall_t):
            return Status(State.TIMEOUT, f"killed at the {limit} limit", usage)
    if reached("memory", peak, _NEAR_THE_LIMIT if by_limit else 1) or reached("s_vmem", peak):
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


def _seconds(text: str) -> float:
    """From a request such as `90`, `1:30:00` or `2::`."""
    return float(sum((_number(part) or 0) * 60**place for place, part in enumerate(reversed(text.split(":")))))


def _clock(text: str) -> int | None:
    """From `[D:]HH:MM:SS`."""
    if not (match := re.fullmatch(r"(?:(\d+):)?(\d+):(\d+):(\d+)", text.strip())):
        return None
    return sum(int(count or 0) * unit for count, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
