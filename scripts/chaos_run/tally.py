"""The verdict on a chaos run's evidence."""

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
    job, index = _split(answer.job_id)
    in_that_job = [run for run in runs if run.job == job]
    if in_that_job and in_that_job[-1].status:
        return True
    return any(_struck(blow, job, index) for blow in evidence.cancels + evidence.requeues)


def _judge_repeats(number: int, runs: list[Run], evidence: Evidence, tally: Tally) -> None:
    """Every run but the last needs a reason why it did not stand, and a reason serves only once."""
    requeues = list(evidence.requeues)
    handovers = [handover for handover in evidence.handovers if number in handover.numbers]
    bad_tries = [t for t in evidence.tries.get(number, []) if t.state.is_final and t.state is not State.COMPLETED]
    for run, successor in pairwise(runs):
        if bad := next((t for t in bad_tries if _split(t.job_id)[0] == run.job != successor.job), None):
            bad_tries.remove(bad)
            tally.reasons[f"attempt recorded as {bad.state}"] += 1
        elif requeue := next((blow for blow in requeues if _interrupted(blow, run, successor)), None):
            requeues.remove(requeue)
            tally.reasons["requeued by the harness"] += 1
        elif handover := next((h for h in handovers if run.start < h.time < successor.start), None):
            handovers.remove(handover)
            tally.reasons["handed over just before a kill"] += 1
        else:
            tally.faults[NO_REASON].append(f"statement {number} ran in job {run.job}, then in job {successor.job}")


def _interrupted(blow: Blow, run: Run, successor: Run) -> bool:
    was_unrecorded = run.end is None or blow.time < run.end + _RECORDING_SECONDS
    return _struck(blow, run.job, run.index) and was_unrecorded and blow.time < successor.start


def _struck(blow: Blow, job: str, index: str) -> bool:
    return blow.job == job and (blow.index == index or not blow.index or not index)


def _split(job_id: str | None) -> tuple[str, str]:
    job, *index = re.split(r"[_.]", job_id or "")
    return job, "".join(index)
