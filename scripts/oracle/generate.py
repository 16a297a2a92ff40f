"""Seeded histories."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from scripts.oracle.forms import FORMS
from scripts.oracle.history import Edit, History, Life, Moment, Program, Read, Spell, Stage, Step, changes_for, tame

T = TypeVar("T")

# These go by turns, so that even a short run has each.
TURNS = (
    "script", "ruffus", "job_after", "rules", "detached", "functions", "script", "continuations", "tasks", "packs",
    "script", "packs", "script",
)  # fmt: skip
KINDS = tuple(dict.fromkeys(TURNS))
_OWING_EVERY = 5


class _Dice(random.Random):
    def odds(self, share: float) -> bool:
        return self.random() < share

    def pick(self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]


def make_history(seed: int, number: int, turns: Sequence[str] = TURNS) -> History:
    dice, (lap, turn) = _Dice(f"{seed} {number}"), divmod(number, len(turns))
    owes_adoption = (lap + turn) % _OWING_EVERY == 0
    if turns[turn] != "packs":
        return _history(dice, turns[turn], owes_adoption)
    around = dice.pick({"script": 6, "functions": 4, "job_after": 2, "rules": 2, "ruffus": 1, "detached": 1})
    return _with_packs(dice, _history(dice, around, owes_adoption))


def _with_packs(dice: _Dice, history: History) -> History:
    """Statements of several sizes share allocations, and workers are killed."""
    are_chains = dice.odds(0.3)
    stages = tuple(
        stage.but(
            steps=tuple(step.but(threads=dice.pick({1: 4, 2: 2, 3: 1})) for step in stage.steps),
            style="chain" if are_chains and stage.style in ("list", "threads") else stage.style,
        )
        for stage in history.program.stages
    )
    program = history.program.but(
        stages=stages,
        pack=dice.pick({"auto": 4, 2: 1, 5: 1}),
        pack_threads=dice.pick({None: 2, 3: 2, 4: 1}),
        lingers=dice.odds(0.7),
    )
    lives = tuple(
        life.but(kills_worker=dice.odds(0.25), jobs=dice.pick({life.jobs: 6} | {"lose worker": 2, "are killed": 1}))
        for life in history.lives
    )
    last = history.last
    if dice.odds(0.2):
        last = last.but(kills_worker=True, hold=last.hold or (dice.choice(list(program.steps)),))
    return tame(history.but(program=program, lives=lives, last=last))


def _history(dice: _Dice, kind: str, owes_adoption: bool) -> History:
    if kind == "detached":
        return _detached(dice)
    program = tame(History(program=_program_of(dice, kind))).program
    if owes_adoption:
        return _owing_adoption(dice, program)
    if kind in ("job_after", "functions") and dice.odds(0.35):
        return _edited_under_an_orphan(dice, program)
    lives = tuple(_life(dice, program) for _ in range(dice.pick({1: 14, 2: 5, 3: 1})))
    last = _life(dice, program).but(blow="pause" if dice.odds(0.1) else "none")
    if last.blow == "none" and not last.has_rival:
        last = last.but(hold=())
    neighbour = dice.pick({"none": 22, "dead": 2, "alive": 1})
    if neighbour != "none" or any(life.has_visitor for life in lives):
        program = program.but(has_prelude=dice.odds(0.7))
    return tame(History(program=program, lives=lives, last=last, neighbour=neighbour))


def _owing_adoption(dice: _Dice, program: Program) -> History:
    """Most histories give gridflow some excuse to run a statement again. These give few."""
    plain = [name for name, form in FORMS.items() if form.is_plain]

    def make_plain(step: Step) -> Step:
        return step.but(form=step.form if step.form == "unnamed" else dice.choice(plain), fails="never")

    stages = tuple(stage.but(steps=tuple(map(make_plain, stage.steps)), is_backwards=True) for stage in program.stages)
    program = tame(History(program=program.but(stages=stages, resumes=dice.odds(0.6)))).program
    # A script that keeps no notes runs its first stages again, and after that nothing need be adopted.
    stage = program.stages[0] if program.kind == "script" and not program.resumes else dice.choice(program.stages)
    followed = {name for step in stage.steps for name in step.follows}
    lives = tuple(
        Life(
            hold=tuple(step.name for step in stage.steps if step.name not in followed or dice.odds(0.3)),
            blow=dice.pick({"KILL": 3, "TERM": 1, "HUP": 1}),
            hits_group=dice.odds(0.5),
            jobs=dice.pick({"run on": 3, "finish": 2}),
            is_new_terminal=dice.odds(0.7),
        )
        for _ in range(dice.pick({1: 4, 2: 1}))
    )
    return tame(History(program=program, lives=lives, last=Life(is_new_terminal=dice.odds(0.7))))


def _edited_under_an_orphan(dice: _Dice, program: Program) -> History:
    """One edit is then all that stands against adopting it."""
    [stage] = (one for one in program.stages if any(s.follows or s.name in program.functions for s in one.steps))
    held = dice.choice([step for step in stage.steps if step.form == "unnamed"] or stage.steps).name
    names = sorted({held, *program.ancestors(held)}) if held in program.functions else program.lineage(held)[-1:]
    edits = [Edit(step=name, change=change) for name in names for change in changes_for(program, program.steps[name])]
    edit = dice.choice([edit for edit in edits if not edit.is_of_variable] or edits)
    life = Life(hold=(held,), blow="KILL", jobs=dice.pick({"run on": 3, "finish": 2}), edits=(edit,))
    return tame(History(program=program, lives=(life,)))


def _detached(dice: _Dice) -> History:
    stage = _graph(dice, (f"s{number}" for number in itertools.count()), [], dice.pick({"burst": 4, "calls": 1}))
    program = Program(stages=(stage,), pack=dice.pick({None: 6, 2: 1}), retries=dice.pick({0: 1, 1: 1}))
    if extra := dice.pick({None: 6, "continuations": 1, "tasks": 1}):
        program = _with_some(dice, program, extra)
    # The holds go down the chain, so that each spell finds it further on.
    count = dice.pick({1: 1, 2: 4, 3: 4, 4: 2, 5: 1})
    names = sorted(dice.choices(list(program.steps), k=count))
    spells = (_spell(dice, name, is_first=not number) for number, name in enumerate(names))
    return tame(History(program=program, detached=tuple(spells)))


def _spell(dice: _Dice, name: str, is_first: bool) -> Spell:
    # With no event to wait for, the blow falls on a carrier that is starting up or taking over.
    events = dice.pick({0: 3, 1: 2, 2: 2, 3: 1, 4: 1})
    moment = Moment(events=events, milliseconds=int(dice.expovariate(1 / (15 if events or is_first else 300))))
    blows = {"none": 5, "KILL": 3, "INT": 2, "TERM": 1, "HUP": 1} if is_first else {"none": 2, "KILL": 7, "TERM": 1}
    collectors = dice.pick({0: 12 if is_first else 4, 1: 2, 2: 1})
    is_sudden = dice.odds(0.5)
    blow, kills_collectors = dice.pick(blows), dice.odds(0.5)
    # Jobs without a driver are the ones that another run might take for its own.
    leaves_orphans = not is_first and blow != "none" and kills_collectors
    return Spell(
        collectors=tuple(dice.choices(["attach", "wait"], k=collectors)),
        hold=(name,) if not is_sudden or dice.odds(0.5) else (),
        moment=moment if is_sudden else None,
        blow=blow,
        kills_collectors=kills_collectors,
        jobs=dice.pick({"run on": 3, "finish": 2, "die": 1}),
        has_rerun=dice.odds(0.2 if leaves_orphans else 0.02),
    )


def _program_of(dice: _Dice, kind: str) -> Program:
    if kind in ("continuations", "tasks"):
        around = dice.pick({"script": 3, "job_after": 2, "ruffus": 1, "rules": 2, "functions": kind == "continuations"})
        return _with_some(dice, _program_of(dice, around), kind)
    if kind not in ("job_after", "functions"):
        return _program(dice, kind)
    program, names = _program(dice, "script"), (f"s{number}" for number in itertools.count(3))
    before = program.stages[: dice.odds(0.25)]
    style = "burst" if kind == "job_after" else dice.pick({"calls": 3, "map": 2})
    graph = _graph(dice, names, [step.name for stage in before for step in stage.steps], style)
    after = (Stage(steps=(_step(dice, names, [step.name for step in graph.steps]),)),) if dice.odds(0.25) else ()
    return program.but(
        stages=(*before, graph, *after),
        retries=dice.pick({0: 1, 1: 1}),
        pack=dice.pick({None: 4, 2: 1, 5: 1}),
        functions_in=dice.pick({"module": 2, "main": 1}),
    )


def _graph(dice: _Dice, names: Iterator[str], earlier: list[str], style: str) -> Stage:
    """A chain, a diamond, a fork or a join. A shape gives, for each step, the positions of those that it follows."""
    shape = dice.pick(
        {((), (0,)): 3, ((), (0,), (1,)): 3, ((), (0,), (0,), (1, 2)): 3, ((), (0,), (0,)): 1, ((), (), (0, 1)): 1}
    )
    steps: list[Step] = []
    for positions in shape:
        follows = [steps[position].name for position in positions]
        step = _step(dice, names, follows or earlier)
        steps.append(
            step.but(
                follows=tuple(follows),
                form="unnamed" if follows and dice.odds(0.4) else step.form,
                fails=dice.pick({"never": 12, "once": 3, "always": 1}),
                passing=dice.pick({"position": 3, "keyword": 2, "partial": 1, "large": 1}),
            )
        )
    return Stage(style=style, steps=tuple(steps), is_backwards=dice.odds(0.6))


def _with_some(dice: _Dice, program: Program, kind: str) -> Program:
    """One step, and now and then another, has several tasks or legs."""
    chosen = dice.choices(list(program.steps), k=dice.pick({1: 3, 2: 1}))
    legs = {"legs": dice.pick({2: 3, 3: 1}), "status_when_warned": dice.pick({0: 3, 75: 1})}
    changes = {"tasks": 2} if kind == "tasks" else legs
    if dice.odds(0.3):
        program, changes = program.but(retries=1), changes | {"fails": "once"}
    stages = (
        stage.but(
            steps=tuple(step.but(**changes) if step.name in chosen else step for step in stage.steps),
            style="burst" if stage.style == "list" and kind == "tasks" else stage.style,
        )
        for stage in program.stages
    )
    return program.but(stages=tuple(stages))


def _program(dice: _Dice, kind: str) -> Program:
    names = (f"s{number}" for number in itertools.count())
    stages: list[Stage] = []
    for _ in range(dice.pick({1: 3, 2: 5, 3: 1})):
        style = dice.pick({"chain": 3, "list": 4, "burst": 4, "threads": 3, "pool": 2, "waiting_pool": 1})
        earlier = [step.name for stage in stages for step in stage.steps]
        size = dice.randint(1, 2 if stages else 3)
        stages.append(Stage(style=style, steps=tuple(_step(dice, names, earlier) for _ in range(size))))
    return Program(
        kind=kind,
        stages=tuple(stages),
        pack=dice.pick({None: 6, 2: 1, 5: 1}),
        retries=dice.pick({0: 3, 1: 1}),
        resumes=dice.odds(0.4),
        ruffus_workers=dice.pick({"none": 2, "multithread": 1, "multiprocess": 2}),
        ruffus_trusts_times=dice.odds(0.6),
    )


def _step(dice: _Dice, names: Iterator[str], earlier: list[str]) -> Step:
    return Step(
        name=next(names),
        after=dice.choice(earlier) if earlier and dice.odds(0.8) else None,
        form=dice.pick(dict.fromkeys(FORMS, 1) | {"plain": 3, "sample": 3}),
        output=dice.pick({"redirect": 5, "tee": 3, "stdout": 2}),
        has_infile=dice.odds(0.3),
        has_outfile=dice.odds(0.5),
        fails=dice.pick({"never": 20, "once": 5, "always": 1}),
    )


def _life(dice: _Dice, program: Program) -> Life:
    stage = dice.choice([program.stages[0], *program.stages])
    hold = [step.name for step in stage.steps if dice.odds(0.7)] or [dice.choice(stage.steps).name]
    # Tasks and legs matter most when they are in flight.
    if special := [step.name for step in program.steps.values() if step.tasks * step.legs > 1 and dice.odds(0.6)]:
        hold = special
    moment = None
    if dice.odds(0.3):
        moment = Moment(events=dice.randint(1, 3 * len(program.steps)), milliseconds=int(dice.expovariate(1 / 15)))
        hold = hold if dice.odds(0.4) else []
    kinds_of_path = 36 if program.functions else 24
    read = Read(trouble=dice.choice(["EIO", "ESTALE", "stall"]), number=dice.randint(1, kinds_of_path))
    return Life(
        hold=tuple(hold),
        moment=moment,
        blow=dice.pick({"KILL": 8, "TERM": 3, "HUP": 2, "INT": 3, "replace": 2, "pause": 1, "none": 1}),
        hits_group=dice.odds(0.5),
        jobs=dice.pick({"run on": 5, "finish": 3, "die": 2}),
        has_rival=dice.odds(0.07),
        is_elsewhere=dice.odds(0.03),
        read=read if dice.odds(0.15) else None,
        is_new_terminal=dice.odds(0.5),
        has_visitor=dice.odds(0.07),
        edits=tuple(_edits(dice, program, hold)),
    )


def _edits(dice: _Dice, program: Program, hold: list[str]) -> Iterator[Edit]:
    for _ in range(dice.pick({0: 4, 1: 5, 2: 1})):
        # An edit tests most where it reaches a job that is in flight.
        name = dice.choice(hold if hold and dice.odds(0.8) else list(program.steps))
        if name in program.functions:
            name = dice.choice([name, *sorted(program.ancestors(name))])
        name = program.lineage(name)[-1]
        if changes := changes_for(program, program.steps[name]):
            common = {"content": 1, "same size": 1, "time put back": 1, "older file": 1, "variable": 1}
            yield Edit(step=name, change=dice.pick({change: common.get(change, 3) for change in changes}))
