"""A history: a program, and what befalls each life of its driver. Every default is the simplest choice."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from scripts.oracle.forms import FORMS

Name = Annotated[str, Field(pattern=r"^s\d+$")]
Style = Literal["chain", "list", "burst", "threads", "pool", "waiting_pool", "calls", "map"]
Change = Literal[
    "content", "same size", "time put back", "older file", "add file", "remove file", "retarget", "repoint", "variable",
    "config", "argument", "source",
]  # fmt: skip
OF_FUNCTIONS = ("calls", "map")


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def __str__(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Step(Part):
    name: Name
    after: Name | None = None
    """The step whose output it reads. Without one it has an input of its own."""
    form: Literal[*FORMS] = "plain"
    output: Literal["redirect", "tee", "stdout"] = "redirect"
    has_infile: bool = False
    has_outfile: bool = False
    fails: Literal["never", "once", "always"] = "never"
    follows: tuple[Name, ...] = ()
    """Earlier steps of its stage. Their jobs are a statement's `job_after`, or among a function's arguments."""
    passing: Literal["position", "keyword", "partial", "large"] = "position"
    """How a function gets its argument, which the program reads from the step's input."""
    threads: Literal[1, 2, 3] = 1
    tasks: Literal[1, 2] = 1
    legs: Literal[1, 2, 3] = 1
    """Each leg but the last works until it is warned, and stops with half of the output written."""
    status_when_warned: Literal[0, 75] = 0


class Stage(Part):
    style: Style = "chain"
    steps: tuple[Step, ...] = ()
    is_backwards: bool = False
    """The program asks for the last result first."""


class Program(Part):
    kind: Literal["script", "ruffus", "rules"] = "script"
    stages: tuple[Stage, ...] = ()
    pack: int | Literal["auto"] | None = None
    pack_threads: int | None = None
    """With it, packed statements run side by side."""
    lingers: bool = True
    retries: int = 0
    has_prelude: bool = False
    """The script begins with statements that its neighbour has too."""
    resumes: bool = False
    """The script notes each result, and skips the steps that it has a note of."""
    ruffus_workers: Literal["none", "multithread", "multiprocess"] = "none"
    ruffus_trusts_times: bool = False
    """As under cgat-core, ruffus keeps no record of finished tasks."""
    functions_in: Literal["module", "main"] = "module"

    @property
    def steps(self) -> dict[str, Step]:
        return {step.name: step for stage in self.stages for step in stage.steps}

    @property
    def forks(self) -> bool:
        return self.ruffus_workers == "multiprocess" or any(stage.style.endswith("pool") for stage in self.stages)

    @property
    def functions(self) -> set[str]:
        return {step.name for stage in self.stages if stage.style in OF_FUNCTIONS for step in stage.steps}

    @property
    def continuations(self) -> int:
        return max((step.legs - 1 for step in self.steps.values()), default=0)

    def ancestors(self, name: str) -> set[str]:
        """The steps that it reads or follows, and theirs."""
        step = self.steps[name]
        parents = {*step.follows, *filter(None, [step.after])}
        return parents.union(*map(self.ancestors, parents))

    def is_doomed(self, name: str) -> bool:
        """It follows a step that never completes, and so must never start."""
        return any(self.steps[one].fails == "always" or self.is_doomed(one) for one in self.steps[name].follows)

    def reach(self, edit: Edit) -> set[str]:
        """The steps whose results the edit may alter."""
        edited = {"variable": set(self.steps), "source": self.functions}.get(edit.change, {edit.step})
        return {name for name in self.steps if edited & {name, *self.ancestors(name)}}

    def lineage(self, name: str) -> list[str]:
        """The step, and those that its input comes from."""
        after = self.steps[name].after
        return [name, *(self.lineage(after) if after else ())]


class Edit(Part):
    step: Name
    change: Change = "content"

    @property
    def is_of_variable(self) -> bool:
        return self.change in ("repoint", "variable")


class Read(Part):
    trouble: Literal["EIO", "ESTALE", "stall"] = "EIO"
    number: int = 1


class Moment(Part):
    events: int = 1
    milliseconds: int = 0


class Life(Part):
    """One start of the driver, and what happens before the next."""

    hold: tuple[Name, ...] = ()
    """These steps write half of their output, and wait."""
    moment: Moment | None = None
    """When the blow falls. Without one, it falls once nothing moves because of `hold`."""
    blow: Literal["none", "KILL", "TERM", "HUP", "INT", "pause", "replace"] = "none"
    """`pause` stops the driver and wakes it. `replace` stops it, and wakes it after the last life."""
    hits_group: bool = False
    kills_worker: bool = False
    """Before the blow, the workers of the held steps get SIGKILL."""
    jobs: Literal["run on", "finish", "die", "are killed", "lose worker"] = "run on"
    """Local jobs `die` with their worker, as in a power cut. If they `are killed`, it lives to record that."""
    has_rival: bool = False
    """The same program is started again before the blow."""
    is_elsewhere: bool = False
    read: Read | None = None
    is_new_terminal: bool = False
    has_visitor: bool = False
    """Another script runs in the folder after the blow."""
    edits: tuple[Edit, ...] = ()


class Spell(Part):
    """A stretch of a detached chain's way. The first ends with the program, and each later one with the carrier."""

    collectors: tuple[Literal["attach", "wait"], ...] = ()
    """These start now, and stay until the chain has ended."""
    hold: tuple[Name, ...] = ()
    moment: Moment | None = None
    blow: Literal["none", "KILL", "TERM", "HUP", "INT"] = "none"
    """Without one, the program exits as soon as it has detached, and the carrier lives on."""
    kills_collectors: bool = False
    jobs: Literal["run on", "finish", "die"] = "run on"
    """Only local jobs die, with a carrier that nobody replaces at once."""
    has_rerun: bool = False
    """After the blow the script runs the same steps again, in the foreground."""


class History(Part):
    program: Program
    lives: tuple[Life, ...] = ()
    last: Life = Life()
    """The life that is compared with the reference."""
    neighbour: Literal["none", "dead", "alive"] = "none"
    """The driver of another script, whose job runs throughout."""
    detached: tuple[Spell, ...] = ()
    """If there are any, the program detaches its first stage, and these take the place of lives."""

    @property
    def spans_hosts(self) -> bool:
        return any(life.is_elsewhere for life in (*self.lives, self.last))


def changes_for(program: Program, step: Step) -> list[Change]:
    """The edits that alter this step's output, and that the program would notice in a step that it has finished."""
    form = FORMS[step.form]
    changes: list[Change] = ["variable"]
    if step.name in program.functions:
        return [*changes, "argument", "source"]
    if program.kind == "rules":
        changes.append("config")
    if "<var>" in form.text and program.kind == "script" and not step.after:
        changes.append("repoint")
    if not step.after and step.form != "value":
        changes += ["content", "same size"]
        changes += ["add file"] * form.reads_folder + ["retarget"] * ("<link>" in form.text)
        if program.kind != "ruffus":
            changes += ["older file"] + ["remove file"] * form.reads_folder
        if program.kind == "script":
            changes.append("time put back")
    return changes[program.ruffus_trusts_times :]


def tame(history: History) -> History:
    """The nearest history that makes sense, and for which gridflow promises the right result."""
    if history.detached and history.program.steps:
        return _tame_detached(history)
    # A statement that is killed under a live driver has used an attempt, and may yet fail once by itself.
    kills = sum(life.kills_worker for life in (*history.lives, history.last))
    program = _tame_program(history.program.but(retries=max(history.program.retries, kills and kills + 1)))
    last = history.last.but(edits=(), has_visitor=False, blow="pause" if history.last.blow == "pause" else "none")
    last = last.but(has_rival=last.has_rival and program.kind == "rules")
    lives = tuple(_tame_life(life, program) for life in history.lives)
    history = history.but(program=program, lives=lives, last=_tame_life(last, program))
    # With so short a `driver_timeout`, a busy machine would make a live driver on another host look dead.
    return history.but(neighbour="dead") if history.neighbour == "alive" and history.spans_hosts else history


def _tame_program(program: Program) -> Program:
    if not program.pack:
        program = program.but(pack_threads=None, lingers=True)
    if program.kind != "script":
        program = program.but(has_prelude=False, resumes=False)
    if program.kind != "ruffus":
        program = program.but(ruffus_workers="none", ruffus_trusts_times=False)
    stages: list[Stage] = []
    for stage in program.stages:
        style = stage.style if program.kind == "script" else "chain"
        tamed = Stage(style=style, is_backwards=stage.is_backwards and style in ("burst", "calls"))
        for step in stage.steps:
            step = _tame_place(_tame_kind(step, style, program), program.but(stages=(*stages, tamed)))
            tamed = tamed.but(steps=(*tamed.steps, _tame_step(step, style, program)))
        stages += [tamed] if tamed.steps else []
    program = program.but(stages=tuple(stages))
    return program if program.functions else program.but(functions_in="module")


def _tame_kind(step: Step, style: Style, program: Program) -> Step:
    if step.legs == 1:
        step = step.but(status_when_warned=0)
    # A list and a pool have one request for all their steps.
    if style in ("list", *OF_FUNCTIONS) or step.tasks > 1:
        step = step.but(threads=1)
    if style in OF_FUNCTIONS:
        step = step.but(after=None, form="plain", output="stdout", has_infile=False, tasks=1)
        if style == "map":
            # The first exception ends a map.
            fails, passing = step.fails.replace("always", "never"), "large" if step.passing == "large" else "position"
            step = step.but(fails=fails, passing=passing)
        return step
    step = step.but(passing="position")
    # Launchers, dd and xargs handle the warning too, so it would depend on the machine's speed which leg is the last.
    if program.continuations and step.form in ("operand", "find"):
        step = step.but(form="plain")
    if program.continuations or style == "list":
        step = step.but(tasks=1)
    # Launchers differ in the status and the output that they leave when a task fails.
    return step.but(form="plain", fails=step.fails.replace("always", "never")) if step.tasks > 1 else step


def _tame_place(step: Step, so_far: Program) -> Step:
    """It reads only what has been made by its turn. `so_far` ends with the steps before it in its own stage."""
    stage = so_far.stages[-1]
    beside = [one.name for one in stage.steps]
    follows = tuple(name for name in beside if name in step.follows and stage.style in ("burst", "calls"))
    awaited = set(follows).union(*map(so_far.ancestors, follows)) & set(beside)
    made = awaited | {name for name in so_far.steps if name not in beside and not so_far.is_doomed(name)}
    has_file = step.after in made and so_far.steps[step.after].output != "stdout"
    if not has_file or step.form in ("spaces", "escaped spaces", "value", "sample"):
        step = step.but(after=None)
    # Only `job_after` tells gridflow of a file that the statement does not name.
    if step.form == "unnamed":
        step = step.but(has_infile=False) if step.after in awaited else step.but(form="plain")
    return step.but(follows=follows)


def _tame_step(step: Step, style: Style, program: Program) -> Step:
    is_script = program.kind == "script"
    # Threads share their variables, and a list has one set for all its statements.
    if step.form == "sample" and (style in ("threads", "list") or not is_script):
        step = step.but(form="plain")
    if step.form == "placeholder":
        step = step.but(form="plain") if style == "list" else step.but(has_infile=True)
    # Only a failure that the program was handed may be read on, and a worker that just waits is handed nothing.
    can_fail = is_script and style != "waiting_pool"
    if (step.fails == "once" and not program.retries) or (step.fails == "always" and not can_fail):
        step = step.but(fails="never")
    if not is_script:
        # Under ruffus a hidden input is declared, or gridflow could not know that it is a half-written output.
        has_infile = program.kind == "rules" or step.has_infile or not FORMS[step.form].is_plain
        step = step.but(output=step.output.replace("stdout", "redirect"), has_outfile=True, has_infile=has_infile)
    if style == "list":
        step = step.but(has_infile=False, has_outfile=False)
    return step.but(has_outfile=False) if step.output == "stdout" else step


def _tame_life(life: Life, program: Program) -> Life:
    steps = program.steps
    edits = tuple(e for e in life.edits if e.step in steps and e.change in changes_for(program, steps[e.step]))
    life = life.but(hold=tuple(name for name in life.hold if name in steps), edits=edits)
    if life.blow == "replace":
        # A forked worker that has no job is not replaced, and goes on when it is woken.
        life = life.but(blow="KILL") if program.forks else life.but(is_elsewhere=True, moment=None)
    if life.blow == "none":
        life = life.but(moment=None, jobs="run on")
    if life.blow == "pause" and life.jobs != "run on":
        life = life.but(jobs="finish")
    # Workers that outlived their parent would be a second live run; a terminal signals the whole group.
    is_signal = life.blow in ("KILL", "TERM", "HUP", "INT")
    # Ruffus always forks a manager, which would wait for ever.
    has_workers = program.forks or program.kind == "ruffus"
    life = life.but(hits_group=is_signal and (life.hits_group or has_workers or life.blow == "INT"))
    # Two live runs can spoil each other's files, and a program that skips what is done would keep the damage.
    can_meet_rival = program.kind != "ruffus" and not program.resumes and not life.moment and life.blow != "replace"
    return life.but(has_rival=life.has_rival and can_meet_rival and bool(life.hold) and not life.read)


def _tame_detached(history: History) -> History:
    stage = next(stage for stage in history.program.stages if stage.steps)
    # Each of two runs would spoil the files, the checkpoints and the one failure of the other.
    if any(spell.has_rerun for spell in history.detached):
        steps = (step.but(output="stdout", legs=1, fails=step.fails.replace("once", "never")) for step in stage.steps)
        stage = stage.but(steps=tuple(steps))
    # A task that is stopped because the other has failed may not have logged its start, so runs could not be counted.
    steps = (step.but(fails="never") if step.tasks > 1 else step for step in stage.steps)
    stage = Stage(style="calls" if stage.style in OF_FUNCTIONS else "burst", steps=tuple(steps))
    kept = {name: getattr(history.program, name) for name in ("pack", "pack_threads", "lingers", "retries")}
    program = _tame_program(Program(stages=(stage,), **kept))
    spells: list[Spell] = []
    is_carried, is_watched = True, False
    for spell in history.detached:
        spell = spell.but(hold=tuple(name for name in spell.hold if name in program.steps))
        if spells and spell.blow in ("HUP", "INT"):
            spell = spell.but(blow="KILL")
        if spell.blow == "none":
            spell = spell.but(moment=None, kills_collectors=False)
        if not is_carried and not spell.collectors:
            spell = spell.but(collectors=("attach",))
        is_watched = (is_watched or bool(spell.collectors)) and not spell.kills_collectors
        is_carried = is_watched or not spells or spell.blow == "none"
        spells.append(spell)
    return History(program=program, detached=tuple(spells))
