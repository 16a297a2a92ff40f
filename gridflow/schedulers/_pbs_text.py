"""Reads what the commands of Torque and PBS Pro print."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from gridflow.model import Usage
from gridflow.model.resources import MIB
from gridflow.schedulers.base import Queue, Reply

Attributes = Mapping[str, str]
"""The attributes of a job, queue or server, named in lower case: Torque's `exit_status` is PBS Pro's `Exit_status`."""

_ID = re.compile(r"(\d+)(\[\d*\])?(?:\.([\w.-]+))?")
_HEADING = re.compile(r"(?:Job Id|Queue|Server): *(\S+)\s*")
_ATTRIBUTE = re.compile(r" +([\w.]+) = ?(.*)")
_SIZE = re.compile(r"(\d+)([kmgtp]?)([bw]?)", re.IGNORECASE)
_WORD_BYTES = 8


def submitted_id(reply: Reply) -> str | None:
    """The id in a reply, which may hold a banner. Some servers leave their name out of ids."""
    ids = [match for line in reply.stdout.splitlines() if (match := _ID.fullmatch(line.strip()))]
    with_server = [match for match in ids if re.search(r"[A-Za-z]", match[3] or "")]
    candidates = with_server or (ids if reply.status == 0 else [])
    return candidates[-1][0] if candidates else None


def listed_ids(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if _ID.fullmatch(line.strip())]


def parent(element: str) -> str:
    return re.sub(r"\[\d+\]", "[]", element)


def elements(records: Mapping[str, Attributes], jobs: Iterable[str]) -> Iterator[tuple[str, Attributes]]:
    """The records of plain jobs and array elements, with ids spelt as in `jobs`: a server has short and long names."""
    known: dict[str, list[re.Match[str]]] = {}
    for job in filter(None, map(_ID.fullmatch, jobs)):
        known.setdefault(job[1], []).append(job)
    for name, record in records.items():
        if not (listed := _ID.fullmatch(name)) or listed[2] == "[]":
            continue
        # Two servers can give out the same number.
        for job in known.get(listed[1], ()):
            if len({server.partition(".")[0] for server in (job[3], listed[3]) if server}) <= 1:
                name = listed[1] + (listed[2] or "") + (f".{job[3]}" if job[3] else "")
        yield name, record


def read_records(text: str) -> dict[str, Attributes]:
    """The records of `qstat -f`, by name."""
    records: dict[str, Attributes] = {}
    record: dict[str, str] = {}
    for line in text.replace("\n\t", "").split("\n"):
        if heading := _HEADING.fullmatch(line):
            record = {}
            records.setdefault(heading[1], record)
        elif attribute := _ATTRIBUTE.fullmatch(line):
            # A variable's value can hold line breaks, and so pass for an attribute that came before it.
            record.setdefault(attribute[1].lower(), attribute[2].strip())
    return records


def read_queues(queues: Mapping[str, Attributes], server: Attributes) -> list[Queue]:
    """A routing queue appears once for each queue in which its jobs can end up."""
    found = []
    for name in queues:
        for route in _routes(queues, (name,)):
            # What another server's queue allows is not known.
            stops = [queues.get(stop, {}) for stop in route]
            if stops[-1].get("queue_type") == "Execution":
                # The server's limit counts only where the queue has none.
                stops[-1] = {**server, **stops[-1]}
            found.append(
                Queue(
                    name,
                    is_default=name == server.get("default_queue"),
                    walltime=_lowest(stops, "walltime", read_duration),
                    memory=(_lowest(stops, "mem", read_bytes) or 0) // MIB or None,
                    threads=_lowest(stops, "ncpus", read_integer),
                    gpus=_lowest(stops, "ngpus", read_integer),
                )
            )
    return list(dict.fromkeys(found))


def _routes(queues: Mapping[str, Attributes], route: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The ways on from a route's last queue, to one that runs jobs or to another server."""
    destinations = queues.get(route[-1], {}).get("route_destinations", "").split(",")
    onward = [name for name in map(str.strip, destinations) if name and name not in route]
    if not onward:
        yield route
    for name in onward:
        yield from _routes(queues, (*route, name))


def _lowest(stops: Iterable[Attributes], resource: str, read: Callable[[str | None], int | None]) -> int | None:
    limits = (read(stop.get(f"resources_max.{resource}")) for stop in stops)
    return min((limit for limit in limits if limit is not None), default=None)


def read_traces(text: str) -> dict[str, Attributes]:
    """The jobs that `tracejob` shows to have ended, as the records that `qstat -f` would have given."""
    _, *parts = re.split(r"^Job: +(\S+)\s*$", text, flags=re.MULTILINE)
    traces = {job: _read_trace(trace) for job, trace in zip(parts[::2], parts[1::2], strict=True)}
    return {job: record for job, record in traces.items() if record}


def _read_trace(trace: str) -> Attributes:
    # A job that was run again has an ending for each run.
    last_run = " ".join(trace.split()).rpartition("Job Run at request")[2]
    record = {key.lower(): value for key, value in re.findall(r"(Exit_status|resources_used\.\w+)=(\S+)", last_run)}
    if deletion := re.search(r"Job (?:to be )?deleted at request of \S+", last_run):
        record["comment"] = deletion[0]
    return record if "exit_status" in record or (deletion and "dequeuing from" in last_run) else {}


def read_usage(record: Attributes, exit_status: int | None = None) -> Usage:
    return Usage(
        exit_status=exit_status,
        hostname=record.get("exec_host", "").partition("/")[0] or None,
        start_time=read_date(record.get("stime") or record.get("start_time")),
        end_time=read_date(record.get("obittime") or record.get("comp_time")),
        wall_t=read_duration(record.get("resources_used.walltime")),
        cpu_t=read_duration(record.get("resources_used.cput")),
        # A job that ends before it is first sampled shows 0kb.
        max_rss=read_bytes(record.get("resources_used.mem")) or None,
        max_vmem=read_bytes(record.get("resources_used.vmem")) or None,
    )


def read_integer(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"-?\d+", text) else None


def read_bytes(text: str | None) -> int | None:
    if not (match := _SIZE.fullmatch(text or "")):
        return None
    number, prefix, unit = (part.lower() for part in match.groups())
    return (int(number) << 10 * " kmgtp".index(prefix or " ")) * (_WORD_BYTES if unit == "w" else 1)


def read_duration(text: str | None) -> int | None:
    """Seconds, from `[[[DD:]HH:]MM:]SS`."""
    if not text or not re.fullmatch(r"\d+(:\d+){0,3}", text):
        return None
    return sum(int(part) * unit for part, unit in zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False))


def read_date(text: str | None) -> float | None:
    try:
        return time.mktime(time.strptime(text or ""))
    except ValueError:
        return None
