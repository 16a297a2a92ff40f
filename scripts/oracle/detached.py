"""Plays a history whose program detaches a chain. Whatever befalls its carriers, each step runs as if nothing had."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from pathlib import Path

from scripts.oracle import judge
from scripts.oracle.harness import TICK, Broken, Harness, last_words
from scripts.oracle.history import History, Life, Spell
from scripts.oracle.judge import Ending, Fault
from scripts.oracle.processes import Carriers, Driver, Site, Watched, command_of, is_alive, is_computing, kill_at_once
from scripts.rig.testbed import wait_for
from scripts.rig.workers import worker_above

IN_FOREGROUND = ["chain.py", "run"]
_DETACHER = 1
"""The life that submits the chain. Every run of its steps must have that life's variables."""


class DetachedHarness(Harness):
    def __init__(self, site: Site, root: Path, history: History) -> None:
        super().__init__(site, root, history)
        self._carriers = Carriers(self.project.folder)
        self._collectors: dict[Driver, str] = {}
        self._reruns: dict[int, Driver] = {}
        self._killed: set[int] = set()
        self._is_carried = True

    def _play(self) -> Ending:
        spells = self._history.detached
        self._shut(_DETACHER, (name for spell in spells for name in spell.hold))
        program = self._start(["chain.py", "detach" if spells[0].blow == "none" else "stay"], _DETACHER, Life())
        self._watch(program, "the program", self._has_detached, lambda: False, tick=0.004)
        if not self._has_detached():
            raise Broken("failure", f"the program exited {program.status}: {last_words(program)}")
        for number, spell in enumerate(spells):
            held = {name for later in spells[number:] for name in later.hold}
            self._open([gate for gate in self._gates if gate[1] not in held])
            for way in spell.collectors:
                self._collect(way)
            self._strike_carrier(spell) if number else self._end_program(program, spell)
            if spell.has_rerun:
                self._run_again()
            if spell.jobs == "finish":
                self._let_held_jobs_finish()
        return self._finish()

    def _finish(self) -> Ending:
        self._open(self._gates)
        if self._is_carried:
            self._watch(self._carriers, "the detached chain", self._has_run, lambda: False)
        last = self._collect("attach")
        for collector, way in self._collectors.items():
            self._await_exit(collector, f"a collector that uses {way}")
        self._judge_collectors(last)
        ending, stamps = Ending(last.printed, self.project.contents()), self.project.stamps()
        if not wait_for(lambda: not self._carriers.pids, self._site.patience, 2 * TICK):
            self.faults.append(Fault("carrier left behind", ", ".join(map(command_of, self._carriers.pids))))
        self._check_all_is_gone()
        if changed := sorted({name for name, _ in stamps.items() ^ self.project.stamps().items()}):
            self.faults.append(Fault("a file changed after the end", ", ".join(changed)))
        self._judge_runs()
        return ending

    def _judge_collectors(self, last: Driver) -> None:
        fails = any(step.fails == "always" for step in self._program.steps.values())
        others = dict.fromkeys(self._reruns.values(), "the script's second run")
        for one, way in (self._collectors | others).items():
            # The traceback of a failed function is quoted, with an indent.
            has_crashed = "\nTraceback" in f"\n{one.complaint}"
            if has_crashed or bool(one.status) != (fails and way == "wait"):
                self.faults.append(Fault("wrong exit status", f"{way} exited {one.status}: {last_words(one)}"))
            elif way != "wait" and one.printed != last.printed:
                self.faults.append(Fault("wrong result", f"{way} printed {one.printed!r}, and then {last.printed!r}"))

    def _judge_runs(self) -> None:
        self._log.refresh()
        self.deeds["detached chains"] += 1
        for life in (_DETACHER, *self._reruns):
            self.faults += judge.miscounted(self._program, self._log, life, self._killed)
        self.faults += judge.premature(self._program, self._log)
        if not self._reruns:
            self.faults += judge.doubled(self._program, self._log, ())
        for run in self._log.runs:
            if run.life not in (_DETACHER, *self._reruns):
                self.faults.append(Fault("run with a collector's variables", f"{run.name}, of life {run.life}"))
        self._count_deeds()

    def _end_program(self, program: Driver, spell: Spell) -> None:
        if spell.blow != "none":
            self._await_spell(program, "the program", spell)
            self._kill_collectors(spell)
            program.signal(signal.Signals[f"SIG{spell.blow}"])
            self.deeds[f"blow after detach: {spell.blow}"] += 1
        # The gates stay shut: a program that waits for its detached jobs hangs.
        self._watch(program, "a program that has detached its jobs", lambda: False, lambda: False)
        if program.status and spell.blow == "none":
            raise Broken("failure", f"the program exited {program.status}: {last_words(program)}")

    def _strike_carrier(self, spell: Spell) -> None:
        def has_started() -> bool:
            return bool(self._carriers.pids) or self._has_run()

        self._watch(self._carriers, "the wait for a carrier", has_started, lambda: False)
        self._await_spell(self._carriers, "the detached chain", spell)
        if spell.blow == "none":
            return
        self._kill_collectors(spell)
        victims = self._carriers.pids
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.Signals[f"SIG{spell.blow}"])
        if not wait_for(lambda: not any(map(is_alive, victims)), self._site.patience, TICK):
            raise Broken("hang", f"a carrier that got SIG{spell.blow} does not end")
        self.deeds["carriers killed"] += len(victims)
        self._is_carried = bool(self._collectors)
        if victims and not self._collectors:
            if spell.jobs == "die" and not self._queue:
                self._kill_held_jobs()
            self._check_listing(victims)

    def _await_spell(self, watched: Watched, who: str, spell: Spell) -> None:
        moment, before = spell.moment, len(self._log.events)

        def has_come() -> bool:
            return self._has_run() or (moment is not None and len(self._log.events) - before >= moment.events)

        self._watch(watched, who, has_come, self._waiting, tick=0.004 if moment else TICK)
        if moment:
            time.sleep(moment.milliseconds / 1000 * (10 if self._queue and moment.events else 1))

    def _check_listing(self, killed: list[int]) -> None:
        lister = self._log_in(["-m", "gridflow", "jobs", "--json"])
        self._watch(lister, "gridflow jobs", lambda: False, lambda: False)
        if lister.status:
            raise Broken("failure", f"gridflow jobs exited {lister.status}: {last_words(lister)}")
        jobs = json.loads(lister.printed)["jobs"]
        for key in sorted(set(self._keys()) - {job.get("key") for job in jobs}):
            self.faults.append(Fault("wrong listing", f"gridflow jobs does not know {key}"))
        for job in jobs:
            if job.get("driver") == "alive" and job.get("driver_pid") in killed:
                self.faults.append(Fault("wrong listing", f"the killed carrier of {job['key']} is said to be alive"))

    def _collect(self, way: str) -> Driver:
        arguments = ["chain.py", "attach"] if way == "attach" else ["-m", "gridflow", "wait", *self._keys()]
        self._collectors[collector := self._log_in(arguments, FLAVOUR="collector")] = way
        self._is_carried = True
        self.deeds[f"collectors: {way}"] += 1
        return collector

    def _kill_collectors(self, spell: Spell) -> None:
        """As a site's sweep of the login node would."""
        for collector in list(self._collectors) if spell.kills_collectors else ():
            collector.signal(signal.SIGKILL)
            wait_for(lambda one=collector: one.status is not None, self._site.patience, 0.004)
            del self._collectors[collector]

    def _kill_held_jobs(self) -> None:
        # A collector that has just been killed may have started one more carrier.
        if self._carriers.pids or not (waiting := self._waiting()):
            return
        # The worker dies too. A step that it had not recorded would rightly run again, and could not be counted.
        workers = set(filter(None, (worker_above(run.pid) for run in waiting)))
        wait_for(lambda: not any(map(is_computing, workers)), self._site.patience, TICK)
        self._kill_jobs(waiting)
        self._log.refresh()
        self._killed |= {run.pid for run in self._log.runs if run.status is None and not is_alive(run.pid)}

    def _run_again(self) -> None:
        self.deeds["second runs beside a detached chain"] += 1
        waiting, rerun = self._waiting(), self._log_in(IN_FOREGROUND)
        self._reruns[len(self._drivers)] = rerun
        self._watch(rerun, "a second run of the script", lambda: False, lambda: False)
        self._check_untouched(waiting, "a detached job was stopped")

    def _let_held_jobs_finish(self) -> None:
        waiting = self._waiting()
        self._open({(run.life, run.name) for run in waiting})
        if not wait_for(lambda: not any(is_alive(run.pid) for run in waiting), self._site.patience, TICK):
            raise Broken("hang", "jobs do not end without their carrier")
        time.sleep(self._site.settling_time * bool(waiting))

    def _log_in(self, arguments: list[str], **variables: str) -> Driver:
        return self._start(arguments, len(self._drivers) + 1, Life(is_new_terminal=True), variables)

    def _keys(self) -> list[str]:
        return list(json.loads((self.project.control / "keys.json").read_text()).values())

    def _has_detached(self) -> bool:
        self._log.refresh()
        return bool(self._log.of("detached", _DETACHER))

    def _has_run(self) -> bool:
        """Whether each step has ended as often as it has to. A carrier need not be there after that."""
        ended = [run for run in self._log.runs if run.life not in self._reruns and run.status is not None]
        names = [run.name for run in ended if not run.is_warned]
        return all(names.count(name) >= judge.runs_needed(self._program, name) for name in self._program.steps)

    def _clear_up(self) -> None:
        # A collector would start the next carrier, and a carrier the next job.
        for driver in self._drivers:
            driver.signal(signal.SIGKILL)
        kill_at_once(self._carriers.pids)
        super()._clear_up()
        kill_at_once(self._carriers.pids)
