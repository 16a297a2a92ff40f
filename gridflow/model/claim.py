"""The file by which a job takes a statement, and in which it records each run of it."""

from __future__ import annotations

import binascii
import re
import signal
from dataclasses import dataclass

from gridflow.model import NO_USAGE, Usage

WITHDRAWN = "withdrawn\n"
WARNING, PREEMPTION, NEIGHBOUR, WORKER = "warning", "preemption", "neighbour", "worker"

_OWNER = re.compile(r"(\S+) (\d+)")
_GNU_TIME_SIGNAL = re.compile(r"Command terminated by signal (\d+)")


@dataclass(frozen=True, slots=True)
class Exit:
    status: int
    is_conclusive: bool = True
    """False if a signal was involved: then only the scheduler knows what happened, and it may run the job again."""
    signal: str = ""
    """The signal that the wrapper itself received."""
    ended_for: str = ""
    """`time` or `stop`, if a worker ended the statement; `memory` if it ran out of that, or `neighbour` if another did
    beside it; `worker` if that was killed; else `warning` or `preemption`, if it may have stopped early."""
    outputs_seen: str = ""
    """A 1 or a 0 for each declared output: whether the node saw it."""
    cause: str = ""
    """Why the worker itself has failed the statement."""
    stamp: float | None = None
    """From a worker: when it ended, by the clock that stamps its files."""
    value: bytes | None = None
    """What a function returned, if that is small."""


@dataclass(frozen=True, slots=True)
class Claim:
    """Who took a statement, and its latest run. The fields are `None` while the claim is still being written."""

    job: str | None = None
    element: int | None = None
    usage: Usage = NO_USAGE
    exit: Exit | None = None
    dying: Exit | None = None
    """Stands for the exit of a job that has had a signal, should it be killed before it records one."""
    warned: tuple[int, ...] = ()
    """The processes that gridflow has warned of the time limit."""
    allocation: tuple[str, int] | None = None
    """From a worker: the token of the submission that asked for its allocation, and the elements of that job."""
    is_over_memory: bool = False
    """It has been seen to use more than its request."""
    spare_logs: tuple[str, ...] = ()
    """The names that its stdout and stderr had at its start, where those were not their own."""


def parse_claim(text: str) -> Claim | None:
    """`None` for a statement that was withdrawn. A line counts only once it is whole."""
    if text == WITHDRAWN:
        return None
    lines = text.split("\n")[:-1]
    if not lines or not (owner := _OWNER.fullmatch(lines[0])):
        return Claim()
    facts: dict[str, str] = {}
    warned: list[int] = []
    allocation, is_over = None, False
    for line in lines[1:]:
        kind, *pairs = line.split(" ")
        if kind == "run":
            facts, warned, is_over = {}, [], False
        if kind in ("run", "signal", "exit", "over"):
            is_over |= kind == "over"
            for pair in pairs:
                name, _, facts[name] = pair.partition("=")
        elif kind == "allocation":
            allocation = pairs[0].removeprefix("token="), int(pairs[1].removeprefix("elements="))
        elif kind == "warned" and "status" not in facts:
            facts["warned"] = pairs[0].removeprefix("for=") if pairs else WARNING
            warned += [int(pid) for pair in pairs[1:] for pid in re.findall(r"\d+", pair)]
        elif killed := _GNU_TIME_SIGNAL.match(line):
            facts["killed"] = killed[1]
    ending = _exit(facts)
    dying = (
        _exit({"status": "0", "signal": facts["name"], "warned": facts.get("warned", "")}) if "name" in facts else None
    )
    usage, spares = _usage(facts, ending), tuple(facts["spares"].split(",")) if "spares" in facts else ()
    return Claim(owner[1], int(owner[2]), usage, ending, dying, tuple(warned), allocation, is_over, spares)


def _exit(facts: dict[str, str]) -> Exit | None:
    if not facts.get("status", "").isdigit():
        return None
    received = facts.get("signal", "")
    status = 128 + int(facts["killed"]) if "killed" in facts else int(facts["status"])
    if status == 0 and received and f"SIG{received}" in signal.Signals.__members__:
        status = 128 + signal.Signals[f"SIG{received}"]
    is_conclusive = facts.get("conclusive", "1") == "1" and not received
    ended_for = facts.get("for") or facts.get("warned", "")
    cause = binascii.a2b_base64(facts["why"]).decode(errors="replace") if "why" in facts else ""
    value = binascii.a2b_base64(facts["value"]) if "value" in facts else None
    seen, stamp = facts.get("outputs", ""), _number(facts.get("stamp"))
    return Exit(status, is_conclusive, received, ended_for, seen, cause, stamp, value)


def _usage(facts: dict[str, str], ending: Exit | None) -> Usage:
    names = ("start", "end", "wall", "user", "system", "rss", "vmem")
    start, end, wall, user, system, rss, vmem = map(_number, map(facts.get, names))
    if start is not None and end is not None:
        wall = max(0.0, round(end - start, 6))
    elif start is not None and wall is not None:
        end = start + wall
    return Usage(
        exit_status=ending.status if ending else None,
        hostname=facts.get("host"),
        start_time=start,
        end_time=end,
        wall_t=wall,
        cpu_t=None if user is None or system is None else user + system,
        max_rss=int(rss) * 1024 if rss else None,
        max_vmem=int(vmem) * 1024 if vmem else None,
    )


def _number(text: str | None) -> float | None:
    try:
        # Bash writes the decimal sign of the user's locale.
        return float(text.replace(",", ".")) if text else None
    except ValueError:
        return None
