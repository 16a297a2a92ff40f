"""What counts as a fault. It is told from what happened, so a slow machine can miss a fault but not invent one."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scripts.oracle.events import Log, Run
from scripts.oracle.forms import FORMS
from scripts.oracle.history import Edit, Program, Step
from scripts.oracle.project import target


class Fault(NamedTuple):
    kind: str
    detail: str


class Ending(NamedTuple):
    """All that a user sees of a run that exits 0."""

    printed: str
    files: dict[str, str]


@dataclass
class Lived:
    """What became of a life. The plan may have said otherwise: a program can end before its blow."""

    number: int
    end: int = 0
    ended_normally: bool = False
    left_orphans: bool = False
    """It died with no chance to cancel its jobs, nobody else ended them, and the next life can see them."""
    had_rival: bool = False
    unrecorded: frozenset[int] = frozenset()
    """The runs, by their starts, whose worker was killed in this life before it can be known to have recorded them."""
    edits: tuple[Edit, ...] = ()


def compare(got: Ending, expected: Ending) -> Iterator[Fault]:
    for name in sorted(got.files.keys() | expected.files.keys()):
        if (text := got.files.get(name)) != (right := expected.files.get(name)):
            yield Fault("wrong file", f"{name} holds {text!r}, not {right!r}")
    for line, right_line in itertools.zip_longest(got.printed.splitlines(), expected.printed.splitlines()):
        if line != right_line:
            yield Fault("wrong result", f"the program printed {line!r}, not {right_line!r}")
            return


def half_written(complaint: str, program: Program, log: Log) -> set[str]:
    """The outputs that a JobError names with advice, and whose writer's last result never reached the program."""
    _, _, message = complaint.partition("JobError")
    # An ordinary failure quotes its statement, and so names its files too.
    if not re.search(r"\b(remove|delete|rm|again|rerun)\b", message, re.IGNORECASE):
        return set()
    latest = {name: e.kind for e in log.events if e.kind in ("take", "start", "got") for name in e.name.split(",")}
    return {target(name) for name in program.steps if latest.get(name, "got") != "got" and target(name) in message}


def unmatched(program: Program, lives: Sequence[Lived]) -> set[str]:
    """With other arguments a function's call is another call, which leaves the orphan running."""
    edits = (edit for life in lives for edit in life.edits if edit.change != "source")
    return program.functions & {name for edit in edits for name in program.reach(edit)}


def doubled(program: Program, log: Log, lives: Sequence[Lived]) -> Iterator[Fault]:
    rivalries = {life.number for life in lives if life.had_rival and program.kind != "rules"}
    names = program.steps.keys() - unmatched(program, lives)
    for run in log.runs:
        if run.overlaps and run.name in names and run.life not in rivalries:
            yield Fault("two runs at once", f"life {run.life} started {run.name} while an earlier run of it was alive")


def premature(program: Program, log: Log, lives: Sequence[Lived] = ()) -> Iterator[Fault]:
    """Starts that came before the success of a step that they were to follow."""
    rivalries = {life.number for life in lives if life.had_rival}
    for run in log.runs:
        for name in program.steps[run.name].follows if run.name in program.steps else ():
            earlier = [other for other in log.runs if other.name == name]
            has_succeeded = any(
                other.end < run.start and other.status == 0 and not other.is_warned for other in earlier
            )
            own = [other for other in earlier if other.life == run.life and run.life not in rivalries]
            if not has_succeeded or any(run.start < other.end < math.inf for other in own):
                yield Fault("started too early", f"life {run.life} started {run.name} before {name} had completed")


def runs_needed(program: Program, name: str) -> int:
    """In an undisturbed run, without the legs that were warned. Each task counts."""
    step = program.steps[name]
    attempts = {"never": 1, "once": 2, "always": 1 + program.retries}[step.fails]
    return 0 if program.is_doomed(name) else attempts * step.tasks


def miscounted(program: Program, log: Log, life: int, killed: Collection[int]) -> Iterator[Fault]:
    runs = [run for run in log.runs if run.life == life and not run.is_warned and run.pid not in killed]
    for name in program.steps:
        count = sum(run.name == name for run in runs)
        if count != (needed := runs_needed(program, name)):
            kind = "run too often" if count > needed else "run too seldom"
            yield Fault(kind, f"{name} of life {life} ran {count} times, not {needed}")


def borrowed(program: Program, log: Log, lives: Sequence[Lived]) -> Iterator[Fault]:
    """Results that came from another script, or from a run that had ended normally."""
    first, never_run = 1, {"mkdir", *filter(program.is_doomed, program.steps)}
    for life in (life for life in lives if life.ended_normally):
        ran = {run.name for run in log.runs if first <= run.life <= life.number}
        for name in sorted(log.takes(life.number).keys() - ran - never_run):
            yield Fault("result of a finished or foreign run", f"life {life.number} got {name} without running it")
        first = life.number + 1


def adoptions(program: Program, log: Log, lives: Sequence[Lived]) -> tuple[int, list[Fault]]:
    """How many adoptions were owed and made, and the faults of those that were owed and not made."""
    made, faults = 0, []
    unrecorded = {start for life in lives for start in life.unrecorded}
    for run in log.runs:
        # A leg that was warned is rightly followed by another.
        if run.name not in program.steps or not _is_plain(program.steps[run.name]) or run.is_warned:
            continue
        for life in () if run.start in unrecorded else _heirs(run, program, log, lives):
            if any(other.name == run.name and other.life == life.number for other in log.runs):
                faults.append(Fault("run twice", f"life {life.number} did not adopt {run.name} from life {run.life}"))
                break
            was_handed = any(event.name == run.name for event in log.of("got", life.number))
            made += was_handed or (program.kind == "rules" and life.ended_normally)
    return made, faults


def _is_plain(step: Step) -> bool:
    # Nothing tells gridflow that `tee` writes its argument, which then looks like an input that has changed.
    hides_output = step.output == "tee" and not step.has_outfile
    return FORMS[step.form].is_plain and step.fails == "never" and not hides_output


def _heirs(run: Run, program: Program, log: Log, lives: Sequence[Lived]) -> Iterator[Lived]:
    """The lives that owe it to this run not to start its statement again."""
    ancestors = program.ancestors(run.name)
    # Such an edit dates its file in the future, which gridflow need not trust.
    if program.kind == "ruffus" and any(edit.step == run.name for life in lives for edit in life.edits):
        return
    came_before: set[str] = set()
    for dead, heir in itertools.pairwise(life for life in lives if life.number >= run.life):
        if not dead.left_orphans or dead.had_rival or heir.had_rival or not _is_uncollected(run, program, log, dead):
            return
        if any(edit.is_of_variable or run.name in program.reach(edit) for edit in dead.edits):
            return
        # After a failed read gridflow may not know enough to adopt.
        if any(log.of(trouble, life.number) for trouble in ("EIO", "ESTALE") for life in (dead, heir)):
            return
        by = min(run.start, dead.end) if dead.number == run.life else dead.end
        came_before |= {name for name in log.takes(dead.number) if _may_be_handed(name, log, dead.number, by)}
        if (came_before - {run.name}) & _asked_for(log, heir):
            return
        if any(other.name in ancestors and other.life == heir.number for other in log.runs):
            return
        yield heir


def _asked_for(log: Log, life: Lived) -> set[str]:
    return {*log.takes(life.number), *(event.name for event in log.of("submit", life.number))}


def _is_uncollected(run: Run, program: Program, log: Log, life: Lived) -> bool:
    if run.end > life.end:
        return True
    return program.kind != "rules" and not _may_be_handed(run.name, log, life.number, life.end)


def _may_be_handed(name: str, log: Log, life: int, by: int) -> bool:
    """Not if the program had yet to ask, nor if the call that asked was still waiting for one of its statements."""
    take = log.takes(life).get(name)
    if take is None or take.time > by:
        return False
    return not any(run.life == life and run.name in take.name.split(",") and run.end > by for run in log.runs)
