"""What dead drivers have left: which of it new attempts can adopt, and which they make stale. All of this blocks."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from gridflow import inputs
from gridflow.engine.adopt.calls import EarlierCalls
from gridflow.engine.adopt.checkpoints import Checkpoints
from gridflow.engine.adopt.identity import command_in, script_of
from gridflow.engine.attempt import LiveAttempt
from gridflow.model import State
from gridflow.model.verdict import WORKER_KILLED
from gridflow.store import calls, unfinished
from gridflow.store.detached import is_detached
from gridflow.store.driver import Driver, owned
from gridflow.store.files import file_status, fresh_listing
from gridflow.store.folder import StateFolder
from gridflow.store.journal import AttemptRecord, Journals
from gridflow.store.liveness import OtherDrivers, close_dead, start_of
from gridflow.store.reading import missing
from gridflow.store.records import progress


class Plan(NamedTuple):
    """By the orphans' refs."""

    heirs: dict[str, LiveAttempt]
    stale: dict[str, str]


class Orphans:
    """The records of drivers that are only suspected of being dead are here too: judge those before taking one."""

    def __init__(self, driver: Driver, others: OtherDrivers) -> None:
        self._folder, self._others, self._journals = driver.folder, others, Journals(driver.folder)
        self._program_start, self._checkpoints = driver.program_start, Checkpoints(driver.folder)
        self._loaded: dict[str, int | None] = {}
        self._measured = others.checked
        self.records: dict[str, AttemptRecord] = {}
        self.owners: dict[str, str] = {}
        self.has_first_release = False
        self._by_command: dict[str, dict[str, list[str]]] = {}
        self._by_path: unfinished.ByPath[str] = unfinished.ByPath()
        self._calls = EarlierCalls()
        self._handed_over: dict[str, dict[str, float]] = {}
        """By family: when the result of a task, named by its command or by an output, reached the caller."""
        self._spoiled: dict[str, str] = {}
        """Those that are stale, but that this script may cancel only if it matches them."""

    def load(self) -> bool:
        """Whether anything had to be read."""
        # A suspect whose journal has grown since the last check was alive a moment ago, so that news can wait.
        known = self._loaded if self._measured == self._others.checked else {}
        drivers = {name: known[name] if name in known else self._journals.size(name) for name in self._others.suspects}
        drivers |= dict.fromkeys(self._others.dead)
        if drivers == self._loaded:
            self._measured = self._others.checked
            return False
        self.records, self.owners, self._by_command, self._by_path = {}, {}, {}, unfinished.ByPath()
        self._calls = EarlierCalls()
        for driver in drivers:
            self._calls.add(self._journals.read(driver).values())
            records = [r for r in owned(self._folder, driver, self._journals.read(driver).values()) if r.closed is None]
            if driver in self._others.dead and self._loaded.get(driver, 0) is not None:
                self._bury(driver, records)
            for record in records:
                if not is_detached(self._folder, record):
                    self._add(driver, record)
        self._handed_over = {record.family: {} for record in self.records.values()}
        made: dict[str, set[str]] = {family: set() for family in self._handed_over}
        for driver in fresh_listing(self._folder.drivers) if self.records else ():
            if (times := self._handed_over.get(family := driver.partition("-")[0])) is not None:
                for record in self._journals.read(driver).values():
                    made[family] |= {*record.writes, *_noted(record, "appended")} - {*_noted(record, "prepared")}
                    if record.closed is not None and record.state.is_final:
                        times.update(dict.fromkeys([command_in(record.key), *_outputs(record)], record.closed))
        for record in self.records.values():
            # What another statement wrote, such as a shared log, was not prepared by the program.
            if prepared := _noted(record, "prepared"):
                record.inputs["prepared"] = [path for path in prepared if path not in made[record.family]]
        self._loaded, self._measured = drivers, self._others.checked
        return True

    def plan(self, attempts: list[LiveAttempt], first_release_keys: Mapping[str, str]) -> Plan:
        plan, files, fresh = Plan({}, {}), inputs.Files(), []
        for attempt in attempts if self.records else ():
            by_key, script = self._by_command.get(command_in(attempt.key), {}), script_of(attempt.task.request)
            refs = (*by_key.get(attempt.key, ()), *by_key.get(first_release_keys.get(attempt.key, ""), ()))
            ref = next((ref for ref in refs if self._is_free(ref, plan) and self.is_of(ref, script)), None)
            if ref and attempt.task.request.continuations:
                self.records[ref].inputs = self._checkpoints.inputs_of(self.records[ref])
            reason = ref and (
                self._spoiled.get(ref) or _why_not(self.records[ref], attempt, files, self._program_start)
            )
            if ref and not reason:
                plan.heirs[ref] = attempt
                continue
            fresh.append(attempt)
            if ref and reason:
                plan.stale[ref] = reason
        for ref, script, reason in self._made_stale_by(fresh):
            if self._is_free(ref, plan) and self.is_of(ref, script):
                is_surely_ours = script and self.records[ref].submission.script == script
                (plan.stale if is_surely_ours else self._spoiled).setdefault(ref, reason)
        return plan

    def is_of(self, ref: str, script: str) -> bool:
        """The first release did not record whose a job was."""
        return self.records[ref].submission.script in (script, None)

    def _is_free(self, ref: str, plan: Plan) -> bool:
        return ref in self.records and ref not in plan.heirs and ref not in plan.stale

    def _made_stale_by(self, fresh: Iterable[LiveAttempt]) -> Iterator[tuple[str, str, str]]:
        """For attempts that are about to run anew: each orphan, the script that makes it stale, and the reason."""
        repeated: dict[tuple[str, str], float] = {}
        said: dict[str, set[str]] = {}
        for attempt in fresh:
            task, command, script = attempt.task, command_in(attempt.key), script_of(attempt.task.request)
            writes = inputs.written(task)
            for path in writes:
                for ref in self._by_path.find([path], task.request.directory):
                    yield ref, script, f"{path} is about to be written again"
            if task.call:
                yield from ((ref, script, reason) for ref, reason in self._calls.replaced_by(task, script, said))
            # With other variables it may be another sample's statement, but only known outputs can show that.
            for key, refs in self._by_command.get(command, {}).items():
                if key.count(".") == 2 and key.rpartition(".")[0] != attempt.key.rpartition(".")[0]:
                    unsure = (ref for ref in refs if ref in self.records and not (writes and self.records[ref].writes))
                    yield from ((ref, script, "its variables have changed") for ref in unsure)
            for family, times in self._handed_over.items():
                for name in times.keys() & {command, *writes}:
                    repeated[family, script] = min(times[name], repeated.get((family, script), times[name]))
        for (family, script), handed_over in repeated.items():
            for ref, record in self.records.items():
                if record.family == family and record.queued >= handed_over:
                    yield ref, script, "a statement that came before it is being run again"

    def _add(self, driver: str, record: AttemptRecord) -> None:
        ref, directory = record.ref, record.submission.directory
        self.records[ref], self.owners[ref] = record, driver
        self._by_command.setdefault(command_in(record.key), {}).setdefault(record.key, []).append(ref)
        if record.submission.script is None:
            self.has_first_release = True
            read = [os.path.realpath(os.path.join(directory, path)) for path in record.inputs]
        else:
            read = inputs.paths_in(directory, record.inputs)
        for path in {*read, *_outputs(record)}:
            self._by_path.add(path, ref)

    def _bury(self, driver: str, records: list[AttemptRecord]) -> None:
        if not records:
            close_dead(self._folder, driver)
        unmarked: dict[str, list[AttemptRecord]] = {}
        for record in records:
            if record.submission.script is None:
                unmarked.setdefault(unfinished.announcement(self._folder, record.submission), []).append(record)
        for path, its_records in unmarked.items():
            if not file_status(path):
                unfinished.announce(self._folder, its_records)


def _why_not(
    record: AttemptRecord, attempt: LiveAttempt, files: inputs.Files, start: Callable[[], float]
) -> str | None:
    submission, request = record.submission, attempt.task.request
    if not request.reattach:
        return "job_reattach is off"
    if submission.backend != attempt.backend.name:
        return "this run uses another scheduler"
    if list(_noted(record, "after")) != [result._ref for result in attempt.results_before]:
        return "a job that it came after has run again"
    if not record.state.is_final and submission.is_asked_to_stop(record.position):
        return "it has been asked to stop"
    if not (record.state.is_final or attempt.backend.outlives_host) and _has_lost_its_worker(record):
        return WORKER_KILLED
    (state, _, usage), ended = progress(record), unfinished.exit_time(record)
    if state.is_final and time.time() - (usage.end_time or submission.time) > request.settings.reattach_expiry:
        return "its result has expired"
    if state is State.COMPLETED:
        made = [*attempt.task.outputs, *inputs.promised(attempt.task)]
        if attempt.task.call:
            folder, claim = StateFolder(request.directory, request.settings), submission.claim(record.position)
            is_in_record = record.value is not None or (claim and claim.exit and claim.exit.value is not None)
            if not (is_in_record or calls.has_value(folder, record.ref)):
                return "its value is missing"
            made += calls.files_left(folder, record.ref)
        if gone := missing(submission.directory, made):
            return f"its output {gone[0]} is missing"
        for path in _outputs(record) if ended else ():
            if (found := file_status(path)) and stat.S_ISREG(found.st_mode) and found.st_mtime > (ended or 0):
                return f"its output {path} has been changed since it ended"
    if submission.script is not None:
        change = files.why_changed(submission.directory, record.inputs, ended)
        completed = ended if state is State.COMPLETED else None
        return change.reason if change else inputs.why_spoiled(record.inputs, completed, start)
    # The first release recorded sizes and times. A file that is gone may have been consumed, as by gzip.
    stamps = ((path, unfinished.stamp_of(os.path.join(submission.directory, path))) for path in record.inputs)
    changed = next((path for path, stamp in stamps if stamp not in ([], record.inputs[path])), None)
    return changed and f"{changed} has changed since it was submitted"


def _has_lost_its_worker(record: AttemptRecord) -> bool:
    """Such a local statement may run on, but nothing can record its exit. A worker's element is its process id."""
    submission = record.submission
    claim = submission.claim(record.position) if submission.has_workers and sys.platform == "linux" else None
    if not claim or claim.exit or claim.element is None or claim.usage.hostname != os.uname().nodename:
        return False
    # It may have recorded the exit and left since that reading.
    return start_of(claim.element) is None and submission.claim(record.position) == claim


def _noted(record: AttemptRecord, key: str) -> Iterable[str]:
    """The first release's snapshot has paths for keys."""
    return record.inputs.get(key, ()) if record.submission.script is not None else ()


def _outputs(record: AttemptRecord) -> list[str]:
    return [*record.real_outputs(), *record.writes]
