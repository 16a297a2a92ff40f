"""Finds the waiting jobs that no queue can ever run. Grid Engine lists those as it does any other.

`qalter -w v` tries a job on an empty cluster, in which hosts that are down and queues that are disabled still count.
"""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from gridflow.errors import Unanswered
from gridflow.schedulers import _sge_defaults as defaults
from gridflow.schedulers import _sge_replies as replies
from gridflow.schedulers._sge_request import requested
from gridflow.schedulers.base import Ask

EXEMPT = "gridflow_preflight=false"
"""In a job's context, it lets the job wait all the same: some sites add hosts for the jobs that fit none."""

# A trial costs the qmaster as much as scheduling the job. Most jobs start before their first one.
FIRST_AFTER = 5.0
_AGAIN_AFTER, _AFTER_NO_ANSWER = 3600.0, 60.0
_JOBS_PER_POLL = 10
_REASONS_SHOWN = 3
_STATIC_LOAD_VALUES = re.compile(r"arch|num_proc|(mem|swap|virtual)_total|m_(core|socket|thread|topology)")


@dataclass(slots=True)
class _Trial:
    due: float


@functools.lru_cache(maxsize=20_000)
def _next_trial(job: str, submitted: str) -> _Trial:
    """All that is remembered between polls. The time of submission tells the jobs of two clusters apart."""
    return _Trial(time.monotonic() + FIRST_AFTER)


def never_starting(ask: Ask, cell: str, waiting: Mapping[str, str]) -> dict[str, str]:
    """Why some of these jobs, given with their times of submission, can never start."""
    trials = {job: _next_trial(job, submitted) for job, submitted in waiting.items()}
    now = time.monotonic()
    due = [job for job, trial in trials.items() if trial.due <= now][:_JOBS_PER_POLL]
    causes, pause = {}, _AFTER_NO_ANSWER
    if due:
        with contextlib.suppress(Unanswered):
            causes, pause = _try(ask, cell, due), _AGAIN_AFTER
    for job in due:
        if job not in causes:
            trials[job].due = now + pause
    return causes


def _try(ask: Ask, cell: str, jobs: list[str]) -> dict[str, str]:
    reply = ask(["qalter", "-w", "v", ",".join(jobs)])
    if "commlib" in reply.stderr:
        raise Unanswered(reply.words)
    failed: dict[str, list[str]] = {}
    for report in re.findall(r"((?:^Job \d+ .*\n)+)verification: no suitable queues", reply.stdout, re.M):
        for job, reason in re.findall(r"^Job (\d+) (?:\(-l .*?\) )?(.*)", report, re.M):
            failed.setdefault(job, []).append(reason)
    if not failed:
        return {}
    records = replies.read_records(_answer(ask, "qstat", "-j", ",".join(failed)))
    requests = {
        record.get("job_number"): record.get("hard resource_list", "")
        for record in records
        if EXEMPT not in record.get("context", "")
    }
    is_reserved = re.search(r"^ *\d+ ", _answer(ask, "qrstat", "-u", "*"), re.M) is not None
    return {
        job: _cause(reasons, requests[job])
        for job, reasons in failed.items()
        if job in requests and _is_lasting(ask, cell, "\n".join(reasons), requests[job], is_reserved)
    }


def _is_lasting(ask: Ask, cell: str, reasons: str, request: str, is_reserved: bool) -> bool:
    # Administrators drain a host by taking its slots away.
    if re.search(r"offers only \w\w:slots=0", reasons):
        return False
    # Of a parallel job, the trial says only that there are too few slots.
    is_vague = "cannot run in PE" in reasons
    # The trial's cluster is not empty of advance reservations.
    if is_reserved and (is_vague or re.search(r"offers only \wc:", reasons)):
        return False
    # The trial knows no load value, such as mem_free, and so fails every job that asks for one.
    suspects = requested([("-l", request)]) if is_vague else re.findall(r"unknown resource \(([^)]+)\)", reasons)
    names = sorted({name for name in suspects if not _STATIC_LOAD_VALUES.fullmatch(name)})
    if not (names or is_vague):
        return True
    if defaults.hide_queues(cell):
        return False
    listing = _answer(ask, "qstat", "-f", "-F", ",".join(names) or "slots", "-s", "z", "-xml")
    # A cluster without any host is one that starts them on demand.
    return "<Queue-List" in listing and not replies.may_be_load_values(listing, names)


def _cause(reasons: list[str], request: str) -> str:
    # With many queues, most lines say only that the job did not ask for them.
    telling = [reason for reason in reasons if "hard queue list" not in reason] or reasons
    asked = f" with -l {request}" if request else ""
    return f"no queue can ever run it{asked}: it {'; it '.join(list(dict.fromkeys(telling))[-_REASONS_SHOWN:])}"


def _answer(ask: Ask, *argv: str) -> str:
    reply = ask(argv)
    if reply.status:
        raise Unanswered(reply.words)
    return reply.stdout
