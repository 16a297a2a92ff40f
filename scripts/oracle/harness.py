"""Plays one history with real processes, and gathers what the judge needs."""

from __future__ import annotations

import contextlib
import fcntl
import signal
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import IO

import click

from scripts.oracle import judge
from scripts.oracle.events import Log, Run
from scripts.oracle.history import Edit, History, Life
from scripts.oracle.judge import Ending, Fault, Lived
from scripts.oracle.processes import (
    DRIVER_TIMEOUT,
    Driver,
    Site,
    Watched,
    command_of,
    is_alive,
    is_computing,
    kill_at_once,
    sessions_in,
)
from scripts.oracle.project import Project
from scripts.rig.queues import Element, SlurmQueue
from scripts.rig.testbed import wait_for
from scripts.rig.workers import descendants, worker_above, workers_of

TICK = 0.025
_PATIENCE_WITH_A_QUEUE = 3
_LONGEST_SETTLING = 10
_NEIGHBOUR = 0
"""The number that other scripts have in place of a life's."""


class Broken(Exception):
    """A fault after which the history cannot go on."""


class Harness:
    def __init__(self, site: Site, root: Path, history: History) -> None:
        self.faults: list[Fault] = []
        self.deeds: Counter[str] = Counter()
        self.project = Project(root, history.program)
        self._site, self._root, self._history, self._program = site, root, history, history.program
        self._log = Log(self.project.control / "events")
        self._variables = site.variables(root)
        if history.spans_hosts:
            self._variables["GRIDFLOW_CLUSTER_DRIVER_TIMEOUT"] = f"{DRIVER_TIMEOUT}s"
        self._queue = SlurmQueue(site.testbed, root) if site.testbed else None
        self._gates: dict[tuple[int, str], IO[str]] = {}
        self._drivers: list[Driver] = []
        self._sleepers: list[Driver] = []
        self._lives: list[Lived] = []
        self._named_as_half: set[str] = set()

    def play(self) -> Ending | None:
        """How the last life ended, if the history got so far."""
        try:
            return self._play()
        except Broken as broken:
            self.faults.append(Fault(*broken.args))
            return None
        finally:
            self._clear_up()

    def _play(self) -> Ending:
        neighbour = self._settle_neighbour()
        for life in self._history.lives:
            self._live(life)
            if life.has_visitor:
                self._visit()
            self._edit(life.edits)
        driver = self._live(self._history.last)
        while driver.status:
            driver = self._live(Life())
        # A rule file's summary counts what this run did.
        printed = "" if self._program.kind == "rules" else driver.printed
        ending, stamps = Ending(printed, self.project.contents()), self.project.stamps()
        self._check_nothing_runs_on()
        if neighbour:
            self._check_neighbour(neighbour)
        self._open(self._gates)
        for sleeper in self._sleepers:
            sleeper.signal(signal.SIGCONT)
            self._await_exit(sleeper, "a replaced driver")
        self._check_all_is_gone()
        if changed := sorted({name for name, _ in stamps.items() ^ self.project.stamps().items()}):
            kind = "a replaced driver changed a file" if self._sleepers else "a file changed after the end"
            self.faults.append(Fault(kind, ", ".join(changed)))
        self._judge_runs()
        return ending

    def _judge_runs(self) -> None:
        self._log.refresh()
        self.deeds["adoptions checked"], missed = judge.adoptions(self._program, self._log, self._lives)
        for find in (judge.doubled, judge.borrowed, judge.premature):
            self.faults += find(self._program, self._log, self._lives)
        self.faults += missed
        self._count_deeds()

    def _count_deeds(self) -> None:
        steps = self._program.steps
        for run in (run for run in self._log.runs if run.name in steps):
            before = [one for one in self._log.runs if one.job and one.job == run.job and one.start < run.start]
            asked = [e.time for e in self._log.events if e.kind in ("take", "submit") and e.name == run.name]
            seen = {
                "runs beside another in an allocation": steps[run.name].tasks == 1
                and any(run.start < one.end and one.status is not None for one in before),
                "runs in an allocation that had lingered": before
                and asked
                and max(one.end for one in before) < asked[0],
                "runs of packed functions": self._program.pack and run.name in self._program.functions,
                "runs that followed another job": steps[run.name].follows,
                "runs of functions": run.name in self._program.functions,
                "runs of one of two tasks": steps[run.name].tasks > 1,
                "legs that were warned": run.is_warned,
            }
            self.deeds.update(deed for deed, is_seen in seen.items() if is_seen)
        self.deeds.update(f"read: {e.kind}" for e in self._log.events if e.kind in ("EIO", "ESTALE", "stall"))

    def _live(self, life: Life) -> Driver:
        self._lives.append(lived := Lived(len(self._lives) + 1))
        self._shut(lived.number, life.hold)
        driver = self._start(self.project.arguments, lived.number, life)
        is_due = self._await_moment(driver, life, lived.number)
        if is_due and life.kills_worker and self._kill_workers_under(driver, lived):
            is_due = self._await_moment(driver, life, lived.number)
        if is_due and life.has_rival and any(run.life == lived.number for run in self._waiting()):
            self._meet_rival(life, lived)
        blow = life.blow if is_due else "none"
        if blow == "replace" and not any(run.life == lived.number for run in self._waiting()):
            blow = "KILL"
        if blow in ("none", "pause"):
            if blow == "pause":
                self._pause(driver, life)
            self._await_exit(driver, f"life {lived.number}")
        elif blow == "replace":
            driver.suspend()
            self._sleepers.append(driver)
        else:
            self._strike(driver, signal.Signals[f"SIG{blow}"], life.hits_group or life.blow == "replace")
        lived.end = self._log.note("over", lived.number)
        if blow != "none":
            self.deeds[f"blow: {blow}"] += 1
            self._named_as_half.clear()
        if blow in ("none", "pause"):
            self._judge_status(driver, lived)
        else:
            lived.left_orphans = self._treat_orphans(life) and blow != "INT" and driver.status != 0
        return driver

    def _start(self, arguments: list[str], number: int, life: Life, own: Mapping[str, str] | None = None) -> Driver:
        options = [f"-Xoracle_host=login{number}"] if life.is_elsewhere else []
        if life.read:
            options.append(f"-Xoracle_read={number},{life.read.trouble},{life.read.number}")
        variables = self._variables | self.project.variables | _login(number, life.is_new_terminal) | dict(own or {})
        log = self.project.control / f"driver{len(self._drivers) + 1}-life{number}"
        self._drivers.append(driver := Driver([*options, *arguments], self.project.folder, variables, log))
        return driver

    def _await_moment(self, driver: Driver, life: Life, number: int) -> bool:
        """False if the program ends first."""
        before = len(self._log.events)

        def has_come() -> bool:
            return life.moment is not None and len(self._log.events) - before >= life.moment.events

        def is_stuck() -> bool:
            # Orphans go on only now, when the driver has had its chance to take their half-written files.
            if self._program.kind != "rules" and not any(event.life == number for event in self._log.events):
                return False
            older = [gate for gate in self._gates if _NEIGHBOUR < gate[0] < number and gate[1] not in life.hold]
            older += [gate for gate in self._gates if gate == (_NEIGHBOUR, "common")]
            self._open(older)
            return not older and bool(self._waiting())

        self._watch(driver, f"life {number}", has_come, is_stuck, tick=0.004 if life.moment else TICK)
        if life.moment:
            # A scheduler stretches every step of a job's start.
            time.sleep(life.moment.milliseconds / 1000 * (10 if self._queue else 1))
        return driver.status is None

    def _await_exit(self, driver: Driver, who: str) -> None:
        self._watch(driver, who, lambda: False, self._open_own)

    def _watch(
        self, driver: Watched, who: str, is_over: Callable[[], bool], at_rest: Callable[[], object], tick: float = TICK
    ) -> None:
        """Until the driver ends or a function says so. `at_rest` is asked when nothing has moved for a while."""
        heard = moved = time.monotonic()
        count, patience, settling_time = len(self._log.events), self._site.patience, self._site.settling_time
        while driver.status is None and not is_over():
            time.sleep(tick)
            self._log.refresh()
            now = time.monotonic()
            if len(self._log.events) > count:
                count, heard, moved = len(self._log.events), now, now
            if now - moved < settling_time:
                continue
            moved, is_queued = now, self._is_queued()
            if now - heard > patience * (_PATIENCE_WITH_A_QUEUE if is_queued else 1):
                raise Broken("hang", f"{who} does not end: {last_words(driver)}")
            # Neither defers it for long: held jobs may fill the very slots that a queued one needs.
            is_busy = (is_queued or driver.is_computing) and now - heard < _LONGEST_SETTLING * settling_time
            if not is_busy and at_rest():
                return

    def _is_queued(self) -> bool:
        """Others share the testbed, so a job can be long without a slot."""
        elements = self._elements()
        return elements is None or any(not element.is_running for element in elements)

    def _elements(self) -> list[Element] | None:
        """`None` if the controller is too busy to answer, which holds jobs up as a full queue does."""
        try:
            return self._queue.elements() if self._queue else []
        except click.ClickException:
            return None

    def _strike(self, driver: Driver, number: signal.Signals, hits_group: bool) -> None:
        driver.signal(number, hits_group)
        # Python's pools can deadlock on Ctrl-C by themselves, and their user then kills them.
        if number is signal.SIGINT and (self._program.forks or self._program.kind == "ruffus"):
            wait_for(lambda: driver.status is not None, 10 * self._site.settling_time, TICK)
            driver.signal(signal.SIGKILL)
        self._await_exit(driver, f"a driver that got {number.name}")
        if hits_group:
            self._end_workers(driver)

    def _end_workers(self, driver: Driver) -> None:
        def workers() -> list[int]:
            return [pid for pid, session in sessions_in(self.project.folder).items() if session == driver.pid]

        if not wait_for(lambda: not workers(), 10 * self._site.settling_time, TICK):
            kill_at_once(workers())
            wait_for(lambda: not workers(), self._site.patience, TICK)

    def _pause(self, driver: Driver, life: Life) -> None:
        driver.suspend()
        if life.jobs == "finish":
            self._let_jobs_finish()
        time.sleep(self._site.settling_time)
        driver.signal(signal.SIGCONT)

    def _treat_orphans(self, life: Life) -> bool:
        """Whether they are still there to adopt."""
        # Local jobs cannot be seen from another host, so there nothing keeps them from overlapping with new runs.
        is_out_of_sight = self._history.spans_hosts and not self._queue
        kills = life.jobs in ("die", "are killed") and bool(self._waiting())
        if kills:
            self._kill_jobs(self._waiting(), with_workers=life.jobs == "die")
        if life.jobs == "lose worker" and (runs := self._kill_workers(self._lives[-1])):
            self.deeds["orphans whose worker was killed"] += len(runs)
            if self._queue:
                self._await_end(runs)
                kills = True
        if life.jobs == "finish" or is_out_of_sight:
            self._let_jobs_finish()
        return not kills and not is_out_of_sight

    def _kill_workers(self, lived: Lived) -> list[Run]:
        """Those of the held runs, which it returns. On Slurm, a statement that is not packed has none."""
        held = {run.start: worker for run in self._waiting() if (worker := worker_above(run.pid))}
        workers = set(held.values())
        # Or one might be between a statement's end and its record, which the log would not show.
        for _ in range(2):
            time.sleep(TICK)
            wait_for(lambda: not any(map(is_computing, workers)), self._site.patience, TICK)
        theirs = [run for run in self._running() if worker_above(run.pid) in workers]
        kill_at_once(workers)
        lived.unrecorded |= {run.start for run in theirs}
        return [run for run in theirs if run.start in held]

    def _kill_workers_under(self, driver: Driver, lived: Lived) -> bool:
        if not (runs := self._kill_workers(lived)):
            return False
        self.deeds["runs whose worker was killed under a live driver"] += len(runs)
        # A local orphan has nobody above it but its worker, and may run to its end.
        doomed = [run for run in runs if self._queue or run.life == lived.number]
        if not wait_for(lambda: not any(is_alive(run.pid) for run in doomed), self._site.patience, TICK):
            raise Broken("job left behind", f"a statement outlived its worker: {last_words(driver)}")
        for run in self._log.runs:
            if run.start in lived.unrecorded and not is_alive(run.pid):
                self._log.note("killed", run.life, run)
        return True

    def _kill_jobs(self, runs: list[Run], with_workers: bool = True) -> None:
        self.deeds["jobs killed in mid-write"] += len(runs)
        if self._queue:
            self._queue.testbed.command("scancel", *{run.job for run in runs})
        else:
            sessions = sessions_in(self.project.folder)
            doomed = {sessions.get(run.pid) for run in runs}
            victims = {pid for pid, session in sessions.items() if session in doomed}
            workers = {worker for run in runs if with_workers and (worker := worker_above(run.pid))}
            kill_at_once(victims.union(workers, *map(descendants, workers)))
        self._await_end(runs)

    def _await_end(self, runs: list[Run]) -> None:
        wait_for(lambda: not any(is_alive(run.pid) for run in runs), self._site.patience, TICK)
        if self._queue:
            jobs = ",".join(run.job for run in runs)
            listing = ("squeue", "-h", "-o", "%A", "-j", jobs)
            ask = self._queue.testbed.command
            wait_for(lambda: not {run.job for run in runs} & {*ask(*listing).stdout.split()}, self._site.patience, 0.5)

    def _let_jobs_finish(self) -> None:
        def have_finished() -> bool:
            if self._running():
                return False
            sessions = sessions_in(self.project.folder)
            theirs = [run.pid for run in self._log.runs if run.life == _NEIGHBOUR]
            others = {sessions.get(pid) for pid in (*theirs, *filter(None, map(worker_above, theirs)))}
            return bool(self._queue) or set(sessions.values()) <= others | {driver.pid for driver in self._drivers}

        self._open_own()
        if not wait_for(have_finished, self._site.patience, 2 * TICK):
            raise Broken("hang", "jobs do not end without their driver")

    def _judge_status(self, driver: Driver, lived: Lived) -> None:
        lived.ended_normally = driver.status == 0
        if lived.ended_normally or (lived.had_rival and self._program.kind != "rules"):
            return
        files = judge.half_written(driver.complaint, self._program, self._log) - self._named_as_half
        if not files:
            reads = [e.name for kind in ("EIO", "ESTALE") for e in self._log.of(kind, lived.number)]
            kind = "failure after a failed read" if reads else "failure"
            raise Broken(kind, " ".join([f"life {lived.number} exited {driver.status}:", *reads, last_words(driver)]))
        self.deeds["stops at a half-written file"] += 1
        self._named_as_half |= files
        if any(word in driver.complaint.partition("JobError")[2].lower() for word in ("remove", "delete", "rm ")):
            for name in files:
                (self.project.folder / name).unlink(missing_ok=True)

    def _edit(self, edits: Iterable[Edit]) -> None:
        lived = self._lives[-1]
        # Ruffus and rule files do not ask about the variables of a step that they know to be finished.
        knows_finished = self._program.kind != "script" and any(run.end < lived.end for run in self._log.runs)
        lived.edits = tuple(edit for edit in edits if not (edit.is_of_variable and knows_finished))
        for edit in lived.edits:
            self.project.edit(edit)
            self.deeds[f"edit: {edit.change}"] += 1

    def _meet_rival(self, life: Life, lived: Lived) -> None:
        lived.had_rival = True
        self.deeds["second runs of the same program"] += 1
        waiting = [run for run in self._waiting() if run.life == lived.number]
        for name in life.hold:
            (self.project.control / f"gates/{lived.number}.{name}").unlink(missing_ok=True)
        rival = self._start(self.project.arguments, lived.number, life)
        if self._program.kind == "rules":
            self._watch(rival, "a second run of the rule file", lambda: False, lambda: False)
            if rival.status != 1:
                raise Broken("a second run was let in", f"it exited {rival.status}: {last_words(rival)}")
        else:
            self._await_exit(rival, "a second run of the script")
        self._check_untouched(waiting, "a live driver's job was stopped")

    def _visit(self) -> None:
        self.deeds["visits of another script"] += 1
        waiting = self._waiting()
        visitor = self._start(["visitor.py"], _NEIGHBOUR, Life())
        self._watch(visitor, "another script", lambda: False, lambda: False)
        self._check_printed(visitor)
        if self._lives[-1].left_orphans:
            ours = [run for run in waiting if run.life == self._lives[-1].number]
            self._check_untouched(ours, "another script's job was stopped")

    def _settle_neighbour(self) -> Driver | None:
        if self._history.neighbour == "none":
            return None
        self.deeds[f"neighbours, {self._history.neighbour}"] += 1
        self._shut(_NEIGHBOUR, ("common", "neighbour"))
        driver = self._start(["neighbour.py"], _NEIGHBOUR, Life())
        self._watch(driver, "the neighbour", lambda: sum(run.is_held for run in self._log.runs) == 2, lambda: False)
        for name in ("common", "neighbour"):
            (self.project.control / f"gates/{_NEIGHBOUR}.{name}").unlink()
        if self._history.neighbour == "dead":
            driver.signal(signal.SIGKILL)
            wait_for(lambda: driver.status is not None, self._site.patience, TICK)
        return driver

    def _check_neighbour(self, driver: Driver) -> None:
        self._check_untouched(self._log.runs[:2], "another script's job was stopped")
        self._open(self._gates)
        if self._history.neighbour == "alive":
            self._await_exit(driver, "the neighbour")
            self._check_printed(driver)

    def _check_printed(self, other: Driver) -> None:
        if other.status or other.printed.count(" ends with ") != 2:
            self.faults.append(Fault("another script failed", f"it printed {other.printed!r}: {last_words(other)}"))

    def _check_untouched(self, runs: Iterable[Run], kind: str) -> None:
        gone = [run for run in runs if not is_alive(run.pid)]
        self._log.refresh()
        self.faults += [Fault(kind, f"{run.name} of life {run.life}") for run in gone if run.status is None]

    def _check_nothing_runs_on(self) -> None:
        self._open([gate for gate in self._gates if gate[1] in judge.unmatched(self._program, self._lives)])
        if not wait_for(lambda: not self._running(), self._site.patience / 6, TICK):
            self.faults += [Fault("job left behind", f"{run.name} of life {run.life}") for run in self._running()]

    def _check_all_is_gone(self) -> None:
        if not wait_for(lambda: not self._processes(), self._site.patience, 2 * TICK):
            self.faults.append(Fault("job left behind", ", ".join(map(command_of, self._processes()))))
        if self._queue and not wait_for(lambda: self._elements() == [], self._site.patience, 1):
            self.faults.append(Fault("job left behind", f"in the queue: {self._queue.elements()}"))

    def _processes(self) -> set[int]:
        return {*sessions_in(self.project.folder), *workers_of(self._root)}

    def _running(self) -> list[Run]:
        self._log.refresh()
        return [run for run in self._log.runs if run.life != _NEIGHBOUR and run.status is None and is_alive(run.pid)]

    def _waiting(self) -> list[Run]:
        return [run for run in self._running() if run.is_held and (run.life, run.name) in self._gates]

    def _shut(self, life: int, names: Iterable[str]) -> None:
        """A gate is a lock, so waiting costs nothing, and it opens if the harness dies."""
        for name in set(names):
            self._gates[life, name] = gate = (self.project.control / f"gates/{life}.{name}").open("w")
            fcntl.flock(gate, fcntl.LOCK_EX)

    def _open(self, gates: Collection[tuple[int, str]]) -> None:
        for key in list(gates):
            self._gates.pop(key).close()

    def _open_own(self) -> None:
        self._open([gate for gate in self._gates if gate != (_NEIGHBOUR, "neighbour")])

    def _clear_up(self) -> None:
        for driver in self._drivers:
            driver.signal(signal.SIGKILL)
        self._open(self._gates)
        if self._queue and self.faults:
            with contextlib.suppress(click.ClickException):
                self._queue.clear()
        kill_at_once(self._processes())
        for driver in self._drivers:
            wait_for(lambda driver=driver: driver.status is not None, self._site.patience, TICK)


def _login(number: int, is_new_terminal: bool) -> dict[str, str]:
    """The variables that differ between two logins of one user."""
    variables = {"SSH_TTY": f"/dev/pts/{number}", "TERM": "xterm", "SHLVL": "1"}
    if is_new_terminal:
        variables |= {
            "SSH_CLIENT": f"192.0.2.{number} 5{number} 22",
            "SSH_CONNECTION": f"192.0.2.{number} 5{number} 192.0.2.200 22",
            "SSH_AUTH_SOCK": f"/nonexistent/agent.{number}",
            "TMUX": f"/nonexistent/tmux,{number},0",
            "TMUX_PANE": f"%{number}",
            "STY": f"{number}.pts-{number}.login",
            "XDG_SESSION_ID": str(number),
            "OLDPWD": ("/usr", "/etc")[number % 2],
            "SHLVL": str(number + 1),
            "TERM": ("screen", "xterm-256color")[number % 2],
            "COLUMNS": str(100 + number),
            "LINES": str(40 + number),
            "_": f"/usr/bin/python3.{number}",
        }
    return variables


def last_words(driver: Watched) -> str:
    return " | ".join(driver.complaint.strip().splitlines()[-6:])[-600:]
