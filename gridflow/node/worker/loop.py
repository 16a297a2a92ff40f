"""The worker's one loop. It starts what fits, watches what runs, and records what has ended."""

from __future__ import annotations

import os
import select
import signal
import time

from . import limits, processes
from .files import Folders, Logs, scratch_parent
from .interpreter import Interpreter
from .memory import MEMORY, MemoryWatch
from .offers import Offer, Statements
from .room import gpu_variables
from .run import Run
from .signals import Signals
from .source import Source
from .spawning import Spawner

# Small statements may pass one that does not fit yet, but only so many, or it would wait for ever.
_MOST_OVERTAKINGS = 32
# A scheduler may signal the statement first, and Slurm sends CONT to every process before it sends TERM.
_WAIT_FOR_SIGNAL = 1.0
_OF_SIGNALS = (129, 130, 137, 138, 140, 143, 152)
_LOOK_WHILE_ENDING = 0.02
# A process of another user, as under sudo, cannot be killed.
_WAIT_AFTER_KILL = 30.0
_TRY_AGAIN_AFTER = 0.1
_WAIT_FOR_EXIT_HANDLERS = 30.0
# To name a quiet statement's logs, and to tell the driver of its start, costs a dozen calls to the server.
_SHOW_AFTER_ON_NETWORK = 5.0
# A turn takes at most a second, unless the job was suspended. A frozen cgroup gives no other sign of that.
_LONGEST_TURN = 3.0


class Worker:
    def __init__(self, source: Source, signals: Signals, memory_group: processes.MemoryGroup) -> None:
        self._source, self._room, self._signals = source, source.room, signals
        self._strays = processes.Strays()
        self._memory = MemoryWatch(self._room, memory_group, self._strays)
        self._logs, self._folders = Logs(source.worker, self._strays.are_children), Folders()
        # A scheduler signals the job's process group, so there a statement stays in that.
        self._spawner = Spawner(has_own_session=source.is_local)
        self._runs: list[Run] = []
        self._idle: list[Interpreter] = []
        self._interpreters: dict[int, Interpreter] = {}
        """By process id, until it is reaped."""
        self._open: set[Statements] = set()
        self._now = self._busy_until = self._resumed_until = 0.0
        self._overtakings = 0
        self._short_since: float | None = None
        self._umask = -1
        self._poll = select.poll()
        for descriptor in (signals.descriptor, *source.descriptors):
            self._poll.register(descriptor, select.POLLIN)

    def work(self) -> None:
        last = time.monotonic()
        while True:
            self._start_what_fits()
            self._tidy_up()
            if not self._runs and (self._signals.final or self._source.is_over(self._now - self._busy_until)):
                break
            ready = dict(self._poll.poll(max(0.0, self._next_turn() - self._now) * 1000))
            passed, last = -last + (now := time.monotonic()), now
            self._now += 1 if passed > _LONGEST_TURN else passed
            for descriptor in ready.keys() & self._source.descriptors:
                self._hear_source(descriptor)
            self._hear_interpreters(ready)
            if self._signals.descriptor in ready:
                self._signals.drain()
                self._reap()
            self._heed_signals()
            self._watch()
        self._leave()

    def _next_turn(self) -> float:
        moments = [self._now + self._source.pause(self._now, self._room.is_full), *(r.next_look for r in self._runs)]
        if self._signals.has_unsettled or self._short_since is not None:
            moments.append(self._now + _TRY_AGAIN_AFTER)
        return min(moments)

    # Starting.

    def _start_what_fits(self) -> None:
        while not (self._signals.final or self._room.is_full) and (offer := self._next_offer()):
            statements = offer.statements
            if not self._source.has_processes(statements, len(self._runs)) and self._may_wait():
                return
            if (position := self._source.take(offer, self._now)) is not None:
                self._start(Run(statements, position, self._room.reserve(statements), self._now), offer)

    def _next_offer(self) -> Offer | None:
        if any(not run.is_spawned for run in self._runs):
            return None
        for place, offer in enumerate(self._source.offers(self._now)):
            if self._room.has_room(offer.statements):
                self._overtakings = self._overtakings + 1 if place else 0
                return offer
            if self._overtakings >= _MOST_OVERTAKINGS:
                break
        return None

    def _start(self, run: Run, offer: Offer) -> None:
        statements = run.statements
        self._open.add(statements)
        if self._umask != statements.about["umask"]:
            os.umask(umask := statements.about["umask"])
            self._umask = umask
        run.spares = self._logs.take_spares(statements)
        names = ",".join(log.path.rpartition("/")[2] if log else "" for log in run.spares)
        try:
            run.command, run.outputs, run.call = statements.statement(run.position)
            words = f"start={time.time():.6f}" + f" spares={names}" * (names != ",")
            has_begun = statements.begin(run.position, words, offer.is_again)
        except OSError as error:
            has_begun = False
            self._source.note_trouble(offer, run.position, error)
        if not has_begun:
            self._room.release(statements, run.gpus)
            self._logs.put_back(statements, run.spares)
            statements.has_news = True
            return
        # Of several that are running, each has had company already.
        for other in self._runs[:1]:
            other.is_alone = run.is_alone = False
        self._runs.append(run)
        statements.running += 1
        self._source.note_start()
        self._spawn(run)

    def _spawn(self, run: Run) -> None:
        statements = run.statements
        try:
            run.logs = self._logs.open(statements, run.position, run.spares)
            if not statements.scratch:
                about = statements.about
                statements.scratch = scratch_parent(about["tmp"], about["directory"], statements.variables)
            run.tmp = run.tmp or self._folders.make(statements.scratch, run.ref)
            if self._room.gpus:
                run.variables = gpu_variables(statements.variables, self._room.gpus, run.gpus)
            run.kills_before, run.strays_before = self._memory.kills, self._strays.seen
            self._spawn_shell_or_call(run)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            if number in limits.SHORTAGES and self._may_wait():
                run.next_look = self._now + _TRY_AGAIN_AFTER
                return
            run.fail_to_start(
                f"it could not be started: {error}" + f": {limits.advice(number)}" * (number in limits.SHORTAGES)
            )
            run.next_look = self._now
        else:
            if self._source.has_processes(statements, 0):
                self._short_since = None
        run.is_spawned, run.began = True, self._now

    def _spawn_shell_or_call(self, run: Run) -> None:
        about = run.statements.about
        key = run.call and (run.command, about["setting"], run.gpus)
        if warm := next((one for one in self._idle if one.key == key), None):
            self._idle.remove(warm)
            run.interpreter = warm
            run.send_call(is_first=False)
            return
        if self._idle:
            # Its memory is no statement's.
            self._idle.pop(0).dismiss()
        run.interpreter = Interpreter(key) if run.call else None
        try:
            run.spawn(self._spawner, self._source.bash)
        except BaseException:
            if run.interpreter:
                run.interpreter.close()
            run.interpreter = None
            raise
        self._strays.spawned.add(run.pid)
        if run.interpreter:
            self._interpreters[run.pid] = run.interpreter
            self._poll.register(run.interpreter.replies, select.POLLIN)
            run.send_call(is_first=True)

    def _may_wait(self) -> bool:
        """For processes or descriptors. One wait serves for all in line, or a long list would take for ever to fail."""
        self._source.note_shortage()
        if self._short_since is None or any(run.is_spawned for run in self._runs):
            self._short_since = self._now
            return True
        return self._now - self._short_since < self._source.patience

    # Hearing.

    def _hear_source(self, descriptor: int) -> None:
        if not self._source.hear(descriptor):
            self._poll.unregister(descriptor)
        if not self._runs and self._now - (self._short_since or self._now) > self._source.patience:
            self._short_since = None
        for run in self._runs:
            if run.position in run.statements.stopped:
                run.next_look = self._now

    def _hear_interpreters(self, ready: dict[int, int]) -> None:
        for run in self._runs:
            if run.interpreter and run.interpreter.replies in ready:
                self._receive(run)

    def _receive(self, run: Run) -> None:
        assert run.interpreter
        try:
            reply = run.interpreter.receive()
        except EOFError:
            # It is about to be reaped, and until then the end of its pipe would wake the loop.
            self._poll.register(run.interpreter.replies, 0)
            self._poll.unregister(run.interpreter.replies)
            return
        if reply and reply["is_stale"]:
            # It has not made the call, and exits.
            run.pid, run.interpreter, run.is_spawned, run.next_look = 0, None, False, self._now
        elif reply:
            run.note_reply(reply)
            run.next_look = run.next_look if run.pid else self._now

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            self._strays.spawned.discard(pid)
            run = next((one for one in self._runs if one.pid == pid), None)
            if run and run.interpreter and run.status is None:
                self._receive(run)
            if run and run.pid:
                run.note_exit(status, usage)
                run.next_look = self._now
                if run.status in _OF_SIGNALS and not (self._source.is_local or run.ended_for):
                    run.held_until = self._now + _WAIT_FOR_SIGNAL
                if os.WIFSIGNALED(status) and self._source.is_local:
                    self._stop(run, "")
            if interpreter := self._interpreters.pop(pid, None):
                self._poll.register(interpreter.replies, 0)
                self._poll.unregister(interpreter.replies)
                interpreter.close()
                self._idle = [one for one in self._idle if one is not interpreter]

    def _heed_signals(self) -> None:
        signals = self._signals
        if signals.take_resumed():
            self._resumed_until = self._now + _WAIT_FOR_SIGNAL
        if signals.take_final():
            self._source.leave()
            for run in self._runs:
                # The scheduler's KILL may come before the exit can be recorded.
                run.statements.note(f"{run.position} signal name={signals.final} end={time.time():.6f}")
                self._show(run)
        for number, is_warning, has_reached_all in signals.take_settled(self._now):
            for run in self._runs:
                if has_reached_all:
                    run.has_had_term |= not is_warning
                elif is_warning:
                    processes.send(processes.topmost_handlers(run.pid, number) if run.pid else [], number)
                else:
                    run.signal_all(self._strays, number)

    # Watching.

    def _watch(self) -> None:
        if not (due := [run for run in self._runs if run.next_look <= self._now]):
            return
        for run in due:
            if not run.is_spawned:
                self._look_at_unspawned(run)
            elif run.pid:
                self._look_at_running(run)
        for run in self._memory.to_stop(self._runs):
            self._stop(run, MEMORY)
        for run in due:
            if run.status is not None and not run.pid:
                if self._has_ended(run):
                    self._conclude(run)
                else:
                    run.next_look = self._now + _LOOK_WHILE_ENDING

    def _look_at_unspawned(self, run: Run) -> None:
        if self._signals.final or run.statements.is_asked_to_stop(run.position):
            run.is_spawned, run.status, run.ended_for = True, 128 + signal.SIGTERM, "stop" * (not self._signals.final)
        else:
            self._spawn(run)

    def _look_at_running(self, run: Run) -> None:
        age, limit = self._now - run.began, run.statements.about["limit"]
        run.next_look = self._now + min(max(age / 4, 0.05), 1.0, limit - age if limit > age else 1.0)
        if age >= _SHOW_AFTER_ON_NETWORK * run.statements.about["is_on_network"]:
            self._show(run)
        try:
            run.sample(self._strays)
        except OSError:
            # No descriptor could be had.
            return
        if self._memory.note_sample(run):
            # If the scheduler kills the whole job for it, only this says whose fault that was.
            run.statements.note(f"{run.position} over rss={run.rss}")
        if run.kill_at is not None:
            self._kill_if_due(run)
        elif limit and age >= limit:
            self._stop(run, "time")
        elif run.statements.is_asked_to_stop(run.position):
            self._stop(run, "stop")

    def _show(self, run: Run) -> None:
        if not run.is_seen:
            run.is_seen = run.statements.has_news = True
            try:
                self._logs.publish(run.statements, run.position, run.logs)
            except OSError:
                # It is tried again when the statement ends.
                return

    def _stop(self, run: Run, reason: str) -> None:
        """What a scheduler does with a job, the worker does with one statement."""
        if reason and not run.ended_for:
            run.ended_for = reason
            # Before the signal, which the statement may answer by exiting 0.
            run.statements.note(f"{run.position} exit for={reason}")
        if run.kill_at is None:
            is_urgent = reason == MEMORY
            run.kill_at = self._now + (0 if is_urgent else self._source.grace())
            if is_urgent or not (run.has_had_term or self._signals.has_unsettled):
                run.signal_all(self._strays, signal.SIGKILL if is_urgent else signal.SIGTERM)
        run.next_look = min(run.next_look, self._now + _TRY_AGAIN_AFTER)

    def _kill_if_due(self, run: Run) -> None:
        if run.kill_at is not None and self._now >= run.kill_at:
            run.signal_all(self._strays, signal.SIGKILL)
        elif not (run.has_had_term or self._signals.has_unsettled):
            run.signal_all(self._strays, signal.SIGTERM)
        run.next_look = min(run.next_look, self._now + _TRY_AGAIN_AFTER)

    def _has_ended(self, run: Run) -> bool:
        """Its shell has. But that dies of a signal at once, while a program that it started may still be saving."""
        statements, final = run.statements, self._signals.final
        if self._signals.has_unsettled or (not final and self._now < max(run.held_until, self._resumed_until)):
            return False
        if run.kill_at is None and statements.about["warns"] and (warned := run.warned_processes()) is not None:
            if any(map(processes.is_alive, warned)) and self._now - run.began < statements.about["limit"]:
                return False
            self._stop(run, "warning")
        if run.kill_at is None and self._source.is_local and statements.is_asked_to_stop(run.position):
            # Another driver signals the processes itself.
            self._stop(run, "stop")
        if run.kill_at is None and (run.held_until and not final):
            self._stop(run, "")
        if run.kill_at is None and not final:
            return True
        if not run.find_processes(self._strays):
            return True
        if run.kill_at is not None:
            self._kill_if_due(run)
        return run.kill_at is not None and self._now > run.kill_at + _WAIT_AFTER_KILL

    def _conclude(self, run: Run) -> None:
        statements = run.statements
        self._memory.note_sample(run)
        verdict = self._memory.verdict(run)
        run.ended_for = run.ended_for or verdict
        is_in_use = self._strays.are_children and not self._strays.look() <= run.strays_before
        try:
            self._logs.close(statements, run.position, run.logs, is_in_use)
        except OSError as error:
            run.status = run.status or 1
            run.facts = run.cause(f"its output could not be written: {error}")
        if run.tmp:
            self._folders.take_back(run.tmp, is_in_use or not self._strays.are_children)
        if run.interpreter and run.interpreter.pid in self._interpreters:
            if is_in_use or run.ended_for:
                run.interpreter.dismiss()
            else:
                self._idle.append(run.interpreter)
        statements.note(run.exit_record(self._signals.final))
        seconds, before = self._now - run.began, statements.seconds_each
        statements.seconds_each = seconds if before is None else max(seconds / 2, 0.8 * before + 0.2 * seconds)
        statements.running -= 1
        statements.has_news = True
        self._room.release(statements, run.gpus)
        self._runs.remove(run)
        self._source.note_end(seconds, self._now)
        self._busy_until = self._now

    # Recording.

    def _tidy_up(self) -> None:
        # Before the result is out, so that a caller never finds its folder.
        self._folders.remove_empty()
        self._source.give_back_if_slow(self._now)
        for statements in list(self._open):
            is_done = not (statements.running or self._source.has_more(statements))
            if is_done:
                self._logs.discard_spares(statements)
            try:
                if statements.unwritten:
                    statements.write()
            except OSError:
                is_done = is_done and (self._source.is_local or statements.is_gone())
            if is_done:
                statements.close()
                self._open.discard(statements)
            if statements.has_news:
                self._source.tell(statements, self._now, at_once=is_done or bool(self._signals.final))
        self._source.flush(self._now, bool(self._open))
        if not self._runs:
            os.chdir("/")

    def _leave(self) -> None:
        self._source.leave()
        self._tidy_up()
        for interpreter in self._interpreters.values():
            interpreter.dismiss()
        deadline = time.monotonic() + _WAIT_FOR_EXIT_HANDLERS
        while self._interpreters and time.monotonic() < deadline:
            time.sleep(0.005)
            self._reap()
