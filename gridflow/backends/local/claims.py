"""The ending that a local statement's claim stands for. In the first release, GNU time or a shell wrote the claim."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from dataclasses import replace

from gridflow.model import NO_USAGE, TAIL_BYTES, State, Status, Usage, read_log
from gridflow.model.claim import NEIGHBOUR, WARNING, Claim, parse_claim
from gridflow.model.resources import format_walltime
from gridflow.model.verdict import CROWDED_OUT, KILLED_FOR_MEMORY, WARNED
from gridflow.node.worker import limits
from gridflow.store.files import read_text
from gridflow.store.submission import Submission

TERMINATED = 143
# Bash keeps trying for a quarter of a minute, which looks like a slow statement.
_BASH_CANNOT_FORK = re.compile(r"bash: fork: .*\n\Z")


def final(state: State, detail: str = "", usage: Usage = NO_USAGE) -> Status:
    return Status(state, detail, usage, is_proof=True)


def _append(path: str, line: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(line.encode())


def add_to_exit(path: str, facts: str) -> None:
    """Readers merge the `exit` lines of a run, and take it for ended once one of them has a status."""
    with contextlib.suppress(OSError):
        _append(path, f"exit {facts}\n")


def announce_end(path: str, reason: str) -> None:
    """Comes before the signal, which the statement may answer by exiting 0. The first reason stands."""
    with contextlib.suppress(OSError):
        text = read_text(path) or ""
        if "\nexit for=" in text or "\nexit status=" in text:
            return
    add_to_exit(path, f"for={reason}")


def close_if_ended_on_purpose(submission: Submission, position: int) -> Claim | None:
    """For a statement with no process left: the signal that ended it has usually ended its recorder too."""
    path = submission.claim_path(position)
    text = read_text(path) or ""
    if "\nexit status=" not in text and ("\nexit for=" in text or is_asked_to_stop(submission, position)):
        add_to_exit(path, f"status={TERMINATED}")
        text += f"exit status={TERMINATED}\n"
    return parse_claim(text)


def is_asked_to_stop(submission: Submission, position: int) -> bool:
    return os.access(f"{submission.claim_path(position)}.stop", os.F_OK)


def ending(submission: Submission, position: int, claim: Claim | None) -> Status:
    assert claim and claim.exit
    record, usage, ended_for = claim.exit, claim.usage, claim.exit.ended_for
    if not ended_for and not usage.exit_status:
        return Status(State.COMPLETED, "", usage, is_proof=True, value=record.value)
    usage = replace(usage, exit_status=usage.exit_status or None)
    if ended_for == "memory":
        return final(State.OUT_OF_MEMORY, KILLED_FOR_MEMORY, usage)
    if ended_for == NEIGHBOUR:
        return final(State.NODE_FAILURE, CROWDED_OUT, usage)
    if ended_for == WARNING and not is_asked_to_stop(submission, position):
        return final(State.TIMEOUT, WARNED, usage)
    if ended_for != "time" and (ended_for or is_asked_to_stop(submission, position)):
        return final(State.CANCELLED, "it was cancelled", usage)
    if _BASH_CANNOT_FORK.search(end_of_stderr(submission, position)):
        return final(State.FAILED, f"it ran out of processes: {limits.advice(errno.EAGAIN)}", usage)
    if ended_for:
        limit = format_walltime(submission.resources.walltime or 0)
        return final(State.TIMEOUT, f"it reached its time limit of {limit}", usage)
    return final(State.FAILED, f"its worker received SIG{record.signal}" if record.signal else record.cause, usage)


def end_of_stderr(submission: Submission, position: int) -> str:
    """Empty if it cannot be read."""
    with contextlib.suppress(OSError):
        return read_log(f"{submission.log(position)}.err", TAIL_BYTES)
    return ""
