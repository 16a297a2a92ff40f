"""Reads what LSF's commands print."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from gridflow.model import State, Status, Usage
from gridflow.model.resources import parse_seconds
from gridflow.schedulers.base import Queue

# The pending reason is free text, so it goes last.
COLUMNS = "jobid jobindex stat exit_code max_mem exit_reason exec_host run_time cpu_used pend_reason"

_REASONS = {
    **dict.fromkeys(("MEMLIMIT", "SWAP"), State.OUT_OF_MEMORY),
    **dict.fromkeys(("RUNLIMIT", "CPULIMIT", "DEADLINE", "WINDOW"), State.TIMEOUT),
    **dict.fromkeys(("OWNER", "ADMIN", "FORCE_OWNER", "FORCE_ADMIN", "BUCKET_KILL", "ORPHAN_SYSTEM"), State.CANCELLED),
    **dict.fromkeys(("PREEMPT", "ZOMBIE", "LOAD", "REMOVE_HUNG_JOB", "RC_RECLAIM"), State.NODE_FAILURE),
    **dict.fromkeys(("REQUEUE_OWNER", "REQUEUE_ADMIN"), State.NODE_FAILURE),
}
_REASON = re.compile(r"\bTERM_([A-Z_]+)[^;\n]*")
_WAITING = ("PEND", "PROV", "WAIT", "PSUSP")
# A reason that concerns hosts proves nothing, since bjobs may show only the commonest of them.
_NEVER_STARTS = re.compile(r"Dependency condition invalid or never satisfied|no longer satisfies .*(PROC|TASK)LIMIT")
_EVENT = re.compile(r"^\w{3} (\w{3} +\d+ \d\d:\d\d:\d\d)( \d{4})?: (.*)", re.MULTILINE)
_ENDING = re.compile(r"Done successfully|Exited|Completed <")
_RESTART = re.compile(r"Pending|(\[\d+\] )?[Dd]ispatched|Starting|Running")


@dataclass(frozen=True, slots=True)
class History:
    element: str
    submitted: float | None
    status: Status


def read_rows(text: str) -> dict[str, Status]:
    """The rows of `bjobs -o COLUMNS`, by element id."""
    statuses = {}
    names = COLUMNS.split()
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split("|", len(names) - 1)]
        # With LSB_BJOBS_DISPLAY_ENH, the id has the index too.
        job = cells[0].partition("[")[0]
        if len(cells) == len(names) and job.isdigit():
            row = {name: "" if cell == "-" else cell for name, cell in zip(names, cells, strict=True)}
            index = row["jobindex"]
            statuses[job + ("" if index in ("", "0") else f"[{index}]")] = _row_status(row)
    return statuses


def _row_status(row: dict[str, str]) -> Status:
    word = row["stat"]
    if word in _WAITING:
        reason = row["pend_reason"].rstrip(";") or ("held" if word == "PSUSP" else "")
        return Status(State.PENDING, reason, stuck=_NEVER_STARTS.search(reason) is not None)
    host = _first_host(row["exec_host"])
    if word == "ZOMBI":
        return Status(State.NODE_FAILURE, "killed while its host could not be reached", Usage(hostname=host))
    if word not in ("DONE", "EXIT"):
        return Status(State.RUNNING, "" if word == "RUN" else word, Usage(hostname=host))
    code = int(row["exit_code"]) if row["exit_code"].isdigit() else None
    usage = Usage(
        exit_status=0 if word == "DONE" else code or None,
        hostname=host,
        wall_t=_read_duration(row["run_time"]),
        cpu_t=_read_duration(row["cpu_used"]),
        max_rss=_read_bytes(row["max_mem"]),
    )
    return Status(State.COMPLETED, usage=usage) if word == "DONE" else failure(row["exit_reason"], usage)


def failure(text: str, usage: Usage) -> Status:
    """An ending other than DONE, classed by the termination reason in a text."""
    if reason := _REASON.search(text):
        return Status(_REASONS.get(reason[1], State.FAILED), reason[0].rstrip(". "), usage)
    return Status(State.FAILED, text, usage)


def read_histories(text: str) -> Iterator[History]:
    """The jobs that `bhist -l` or `bacct -l` shows to have ended."""
    # Lines are wrapped in mid-word, and go on under the end of the date: a blank beyond that belongs to the text.
    indent = 26 if re.search(r"^\w{3} \w{3} +\d+ [\d:]{8} \d{4}: ", text, re.MULTILINE) else 21
    _, *parts = re.split(r"^Job <(\d+(?:\[\d+\])?)>", text.replace("\n" + " " * indent, ""), flags=re.MULTILINE)
    for element, story in zip(parts[::2], parts[1::2], strict=True):
        events = [(_read_date(day, year), what) for day, year, what in _EVENT.findall(story)]
        restarts = [place for place, (_, what) in enumerate(events) if _RESTART.match(what)]
        # A requeued job has an ending for each run.
        endings = [event for event in events[max(restarts, default=0) :] if _ENDING.match(event[1])]
        if endings:
            yield History(element, events[0][0], _history_status(story, endings))


def _history_status(story: str, endings: list[tuple[float | None, str]]) -> Status:
    said = " ".join(what for _, what in endings)
    is_done = "Done successfully" in said or "Completed <done>" in said
    code, signal = _last(r"exit code (\d+)", said), _last(r"by signal (\d+)", said)
    # bacct gives its figures in a table.
    table = re.search(r"CPU_T .* MEM +SWAP\n *([\d.]+) .* (\S+) +\S+ *$", story, re.MULTILINE)
    usage = Usage(
        exit_status=0 if is_done else int(code) if code else 128 + int(signal) if signal else None,
        hostname=_first_host(_last(r"[Dd]ispatched [^<\n]*<([^>]+)>", story)),
        end_time=endings[0][0],
        cpu_t=_read_duration(table[1] if table else _last(r"CPU time used is ([\d.]+)", said)),
        max_rss=_read_bytes(table[2] if table else _last(r"MAX MEM: ([^;]+)", story)),
    )
    return Status(State.COMPLETED, usage=usage) if is_done else failure(said, usage)


def read_queues(text: str) -> list[Queue]:
    """The queues of `bqueues -l`. MEMLIMIT is left out: it may count for a process, a slot or the job."""
    _, *parts = re.split(r"^QUEUE: (\S+)", text, flags=re.MULTILINE)
    queues = []
    for name, description in zip(parts[::2], parts[1::2], strict=True):
        maxima = re.sub(r"DEFAULT LIMITS:.*?(MAXIMUM LIMITS:|SCHEDULING PARAMETERS)", "", description, flags=re.DOTALL)
        # CPULIMIT can stand to the left of RUNLIMIT.
        minutes = _last(r"([\d.]+) min", _last(r"RUNLIMIT *\n(.*)", maxima))
        tasks = _last(r"\d+", _last(r"^ *(?:TASK|PROC)LIMIT *\n(.*)", maxima))
        queues.append(
            Queue(
                name,
                is_default=re.search(r"This is (one of )?the default queue", " ".join(description.split())) is not None,
                walltime=round(float(minutes) * 60) if minutes else None,
                threads=int(tasks) if tasks else None,
            )
        )
    return queues


def _last(pattern: str, text: str) -> str:
    return str(["", *re.findall(pattern, text, re.MULTILINE)][-1])


def _first_host(hosts: str) -> str | None:
    """From `a:a:b`, `2*a:b` or `a@cluster`."""
    return hosts.partition(":")[0].rpartition("*")[2].partition("@")[0] or None


def _read_bytes(text: str) -> int | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGTP])(?:bytes|B)?", text.strip())
    return (match and round(float(match[1]) * 1024 ** " KMGTP".index(match[2]))) or None


def _read_duration(text: str) -> float | None:
    if re.fullmatch(r"\d+:[0-5]\d:[0-5]\d", text):
        return float(parse_seconds(text))
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?: second\(s\))?", text)
    return float(match[1]) if match else None


def _read_date(day: str, year: str) -> float | None:
    """Most sites print no year: the date is then the latest that is not in the future."""
    now = time.time()
    this_year = time.localtime(now).tm_year
    for guess in [year] if year else [this_year + 1, this_year, this_year - 1]:
        try:
            moment = time.mktime(time.strptime(f"{day} {guess}", "%b %d %H:%M:%S %Y"))
        except ValueError:
            continue
        if moment < now + 86400:
            return moment
    return None
