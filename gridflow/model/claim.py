"""The file by which a job takes a statement, and in which it records each run of it."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass

from gridflow.model import NO_USAGE, Usage

WITHDRAWN = "withdrawn\n"
WARNING, PREEMPTION = "warning", "preemption"

_GNU_TIME_SIGNAL = re.compile(r"Command terminated by signal (\d+)")


@dataclass(frozen=True, slots=True)
class Exit:
    status: int
    is_conclusive: bool = True
    """False if a signal was involved: then only the scheduler knows what happened, and it may run the job again."""
    signal: str = ""
    """The signal that the wrapper itself received."""
    ended_for: str = ""
    """`time` or `stop`, if the wrapper ended the statement; `memory` if the kernel killed a process of it; else
    `warning` or `preemption`, if it may have stopped early for that."""
    outputs_seen: str = ""
    """A 1 or a 0 for each declared output: whether the node saw it."""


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


def parse_claim(text: str) -> Claim | None:
    """`None` for a statement that was withdrawn. A line counts only once it is whole."""
    if text == WITHDRAWN:
        return None
    lines = text.split("\n")[:-1]
    if not lines or not (owner := re.fullmatch(r"(\S+) (\d+)", lines[0])):
        return Claim()
    facts: dict[str, str] = {}
    warned: list[int] = []
    for line in lines[1:]:
        kind, *pairs = line.split(" ")
        if kind == "run":
            facts, warned = {}, []
        if kind in ("run", "signal", "exit"):
            facts.update(pair.partition("=")[::2] for pair in pairs)
        elif kind == "warned" and "status" not in facts:
            facts["warned"] = pairs[0].removeprefix("for=") if pairs else WARNING
            warned += [int(pid) for pair in pairs[1:] for pid in re.findall(r"\d+", pair)]
        elif killed := _GNU_TIME_SIGNAL.match(line):
            facts["killed"] = killed[1]
    ending = _exit(facts)
    dying = (
        _exit({"status": "0", "signal": facts["name"], "warned": facts.get("warned", "")}) if "name" in facts else None
    )
    return Claim(owner[1], int(owner[2]), _usage(facts, ending), ending, dying, tuple(warned))


def _exit(facts: dict[str, str]) -> Exit | None:
    if not facts.get("status", "").isdigit():
        return None
    received = facts.get("signal", "")
    status = 128 + int(facts["killed"]) if "killed" in facts else int(facts["status"])
    if status == 0 and f"SIG{received}" in signal.Signals.__members__:
        status = 128 + signal.Signals[f"SIG{received}"]
    is_conclusive = facts.get("conclusive", "1") == "1" and not received
    ended_for = facts.get("for") or facts.get("warned", "")
    return Exit(status, is_conclusive, received, ended_for, facts.get("outputs", ""))


def _usage(facts: dict[str, str], ending: Exit | None) -> Usage:
    start, end, wall, user, system, rss, vmem = (
        _number(facts.get(name)) for name in ("start", "end", "wall", "user", "system", "rss", "vmem")
    )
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
