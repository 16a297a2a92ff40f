"""The verdict on a chaos run's evidence.

Each statement logs its own starts and ends, with its attempt, and holds a lock while it runs. A statement counts as
lost if it has no result, or a failure although that attempt did not fail and was not struck.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from gridflow.model import State
from scripts.chaos_run.evidence import Blow, Evidence, Run
from scripts.chaos_run.notebook import Answer

FALSE_SUCCESS = "false successes"
LOST = "lost"
TWICE_AT_ONCE = "running twice at once"
NO_REASON = "run again without a recorded reason"
LEFT = "jobs left in the queue"
CRASHES = "crashes of the driver"

# A statement that has only just ended can still be struck before its wrapper has recorded that.
_RECORDING_SECONDS = 3.0
# A blow is timed before the scheduler is asked, and statements go on starting until it lands.
_STRIKING_SECONDS = 10.0


@dataclass
class Tally:
    faults: dict[str, list[str]]
    """A line for each case, under each heading."""
    reasons: Counter[str] = field(default_factory=Counter)
    """Why statements rightly ran again."""

    @property
    def is_clean(self) -> bool:
        return not any(self.faults.values())


def make_tally(evidence: Evidence) -> Tally:
    tally = Tally({heading: [] for heading in (FALSE_SUCCESS, LOST, TWICE_AT_ONCE, NO_REASON)})
    tally.faults |= {LEFT: evidence.left_in_queue, CRASHES: evidence.crashes}
    for number in range(evidence.size):
        answer, runs = evidence.answers.get(number), evidence.runs.get(number, [])
        if answer is None:
            tally.faults[LOST].append(f"statement {number} has no result")
        elif answer.state == State.COMPLETED:
            if not any(run.name == answer.run and run.status == 0 for run in runs):
                tally.faults[FALSE_SUCCESS].append(f"statement {number}: run {answer.run!r} logged no good end")
        elif not _deserved_to_fail(answer, runs, evidence):
            tally.faults[LOST].append(
                f"statement {number} came back {answer.state} from job {answer.job_id} ({answer.cause}), "
                "though it did not fail and nothing struck it"
            )
        tally.faults[TWICE_AT_ONCE] += [f"statement {number} in job {run.job}" for run in runs if run.overlapped]
        _judge_repeats(number, runs, evidence, tally)
    return tally


def _deserved_to_fail(answer: Answer, runs: list[Run], evidence: Evidence) -> bool:
    own = [run for run in runs if run.attempt == answer.attempt]
    if own and _had_cause(own[-1], evidence):
        return True
    blows = [blow for blow in evidence.blows if _struck(blow, *_split(answer.job_id))]
    attempt = next((one for one in evidence.tries.get(answer.number, []) if one.name == answer.attempt), None)
    if attempt is None:
        return False
    # A job of its own can be struck while it waits. A packed statement that had not started must go elsewhere.
    if not attempt.is_packed:
        return bool(blows) and not own
    # It may have been struck before its first line.
    start = attempt.start
    is_unlogged = start is not None and not any(run.start >= start for run in own)
    return is_unlogged and any(-_STRIKING_SECONDS < blow.time - start < _RECORDING_SECONDS for blow in blows)


def _had_cause(run: Run, evidence: Evidence) -> bool:
    return bool(run.status) or any(_met(blow, run) for blow in evidence.blows)


def _judge_repeats(number: int, runs: list[Run], evidence: Evidence, tally: Tally) -> None:
    """Every run but the last needs a reason why it did not stand, and a reason serves only once."""
    requeues = list(evidence.requeues)
    handovers = [handover for handover in evidence.handovers if number in handover.numbers]
    tries = evidence.tries.get(number, [])
    bad = {one.name: one.state for one in tries if one.state.is_final and one.state is not State.COMPLETED}
    for run, successor in pairwise(runs):
        if run.attempt in bad and run.attempt != successor.attempt and _had_cause(run, evidence):
            tally.reasons[f"attempt recorded as {bad.pop(run.attempt)}"] += 1
        elif requeue := next((blow for blow in requeues if _met(blow, run) and blow.time < successor.start), None):
            requeues.remove(requeue)
            tally.reasons["requeued by the harness"] += 1
        elif handover := next((h for h in handovers if run.start < h.time < successor.start), None):
            handovers.remove(handover)
            tally.reasons["handed over just before a kill"] += 1
        else:
            tally.faults[NO_REASON].append(
                f"statement {number} ran as {run.attempt} in job {run.job}, "
                f"then as {successor.attempt} in job {successor.job}"
            )


def _met(blow: Blow, run: Run) -> bool:
    """An allocation's other statements, before and after, are not touched by its end."""
    was_unrecorded = run.end is None or blow.time < run.end + _RECORDING_SECONDS
    return _struck(blow, run.job, run.index) and was_unrecorded and run.start < blow.time + _STRIKING_SECONDS


def _struck(blow: Blow, job: str, index: str) -> bool:
    return blow.job == job and (blow.index == index or not blow.index or not index)


def _split(job_id: str | None) -> tuple[str, str]:
    job, *index = re.split(r"[_.]", job_id or "")
    return job, "".join(index)
