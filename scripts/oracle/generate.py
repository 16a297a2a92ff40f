"""Seeded histories."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping
from typing import TypeVar

from scripts.oracle.forms import FORMS
from scripts.oracle.history import Edit, History, Life, Moment, Program, Read, Stage, Step, changes_for, tame

T = TypeVar("T")

# These go by turns, so that even a short run has each.
_KINDS = ("script", "ruffus", "script", "rules", "script", "script")
_OWING_EVERY = 5


class _Dice(random.Random):
    def odds(self, share: float) -> bool:
        return self.random() < share

    def pick(self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]


def make_history(seed: int, number: int) -> History:
    dice = _Dice(f"{seed} {number}")
    program = tame(History(program=_program(dice, _KINDS[number % len(_KINDS)]))).program
    if number % _OWING_EVERY == 0:
        return _owing_adoption(dice, program)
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
    stages = tuple(
        stage.but(steps=tuple(step.but(form=dice.choice(plain), fails="never") for step in stage.steps))
        for stage in program.stages
    )
    program = tame(History(program=program.but(stages=stages, resumes=dice.odds(0.6)))).program
    # A script that keeps no notes runs its first stages again, and after that nothing need be adopted.
    stage = program.stages[0] if program.kind == "script" and not program.resumes else dice.choice(program.stages)
    lives = tuple(
        Life(
            hold=tuple(step.name for step in stage.steps),
            blow=dice.pick({"KILL": 3, "TERM": 1, "HUP": 1}),
            hits_group=dice.odds(0.5),
            jobs=dice.pick({"run on": 3, "finish": 2}),
            is_new_terminal=dice.odds(0.7),
        )
        for _ in range(dice.pick({1: 4, 2: 1}))
    )
    return tame(History(program=program, lives=lives, last=Life(is_new_terminal=dice.odds(0.7))))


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
    moment = None
    if dice.odds(0.3):
        moment = Moment(events=dice.randint(1, 3 * len(program.steps)), milliseconds=int(dice.expovariate(1 / 15)))
        hold = hold if dice.odds(0.4) else []
    read = Read(trouble=dice.choice(["EIO", "ESTALE", "stall"]), number=dice.randint(1, 24))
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
        name = program.lineage(dice.choice(hold if hold and dice.odds(0.8) else list(program.steps)))[-1]
        if changes := changes_for(program, program.steps[name]):
            common = {"content": 1, "same size": 1, "time put back": 1, "older file": 1, "variable": 1}
            yield Edit(step=name, change=dice.pick({change: common.get(change, 3) for change in changes}))
