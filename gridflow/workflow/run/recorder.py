"""Records each change of an instance's state, with what it means for the checkpoint and the outputs."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from gridflow.model import Result, State, Task
from gridflow.workflow.plan.model import Barrier, Instance, Plan, digest
from gridflow.workflow.plan.paths import index_of
from gridflow.workflow.read.text import path_key
from gridflow.workflow.run.attempts import new_task, task_to_adopt
from gridflow.workflow.run.checkpoint import (
    FORMAT,
    INCOMPLETE,
    SKIPPED,
    WAITING,
    CheckpointWriter,
    InstanceRecord,
    recorded_outputs,
)
from gridflow.workflow.run.freshness import Freshness
from gridflow.workflow.run.leftovers import named
from gridflow.workflow.run.own_inputs import OwnInputs
from gridflow.workflow.run.provenance import ProvenanceWriter
from gridflow.workflow.run.revisions import Revisions
from gridflow.workflow.run.rule_logs import log_fields
from gridflow.workflow.run.stamps import Span
from gridflow.workflow.run.upgrade import is_first_format

_OF_ONE_JOB = dict.fromkeys(("job_id", "exit_status", "cause", "log", "wall_t", "cpu_t", "max_rss"))
_EVIDENCE = ("definition", "text", "files", "config", "inputs", "after")
# Below this, a second writing of the file costs more than the next reading would gain.
_SPARE_LINES_KEPT = 1000

Listener = Callable[[InstanceRecord, str], None]
"""Is given a record that has changed, and the state that it had."""


class Recorder:
    def __init__(self, freshness: Freshness, folder: str) -> None:
        self.freshness = freshness
        """That of the plan as it has grown so far."""
        self.confirm = freshness.confirm
        self.checkpoint = freshness.checkpoint
        self.listener: Listener = lambda record, before: None
        self.notify: Callable[[str], None] = lambda notice: None
        self._writer: CheckpointWriter | None = None
        self._revisions: Revisions
        self.folder = folder
        self._directory = freshness.plan.directory
        self._records = self.checkpoint.records
        self._stamps = freshness.stamps
        self._own_inputs = OwnInputs(self._stamps, self._directory)
        self._provenance = ProvenanceWriter(folder, self.confirm)
        self._run = os.urandom(6).hex()
        self._script = freshness.leftovers.rule_file.name

    @property
    def plan(self) -> Plan:
        return self.freshness.plan

    def stale_attempts(self, completed: Collection[str], spans: Mapping[str, Span]) -> dict[str, InstanceRecord]:
        """Those, left by a run that died, that would clash with this run. The jobs of `completed` have succeeded."""
        started = self.freshness.progress.started
        if not (left := {name: one for name, one in self.checkpoint.open_attempts().items() if name not in started}):
            return {}
        planned = {instance.name: instance for instance in (*self.plan.instances, *self.plan.skipped)}
        doing = [node for node in self.freshness.forecast.to_run if isinstance(node, Instance)]
        written = index_of((path for instance in doing for path in instance.products), self._directory)
        read = index_of((path for instance in self.plan.instances for path in instance.inputs), self._directory)

        def clashes(name: str, record: InstanceRecord) -> bool:
            if name in planned:
                is_touched = name in spans and any(self.freshness.outputs.written(record, planned[name], spans[name]))
                return is_touched or not self._is_adoptable(planned[name], record)
            outputs = recorded_outputs(record)
            is_unfit = name not in completed or self.is_own(record)
            if is_unfit and any(any(read.overlapping(path)) for path in outputs):
                return True
            inputs = record["attempt"].get("reads") or record["attempt"].get("inputs", ())
            return any(any(written.overlapping(path)) for path in (*outputs, *inputs) if isinstance(path, str))

        return {name: record for name, record in left.items() if clashes(name, record)}

    def is_own(self, record: InstanceRecord) -> bool:
        """Whether this rule file began the attempt. The first release did not note which one did."""
        return bool(record["attempt"].get("script", self._script) == self._script)

    def abandon(self, name: str, span: Span | None) -> None:
        """Close an attempt whose job has been stopped, or had ended by itself if it has a `span`."""
        record, instance, outputs = self._records[name], self.plan.by_name.get(name), self.freshness.outputs
        if span:
            for source, target in outputs.set_aside_written(record, instance, after=span).items():
                self.notify(f"{source} is kept as {target}, since it was written after the job of {name} had ended")
        if "protected" in record:
            for source, target in outputs.set_aside_written(record, instance).items():
                self.notify(f"{source} is kept as {target}, since {name} has protected outputs")
        self._discard(record, instance, self._own_inputs.may_have_used_up(record["attempt"].get("reads", ())))
        self.checkpoint.update({"name": name, "state": INCOMPLETE, "attempt": None, "made": None, "done": None})
        self.freshness.progress.has_news = True

    def begin(self) -> None:
        """Write the plan into the checkpoint, unless the last run has left that just as it would be written."""
        plan, options, last = self.plan, self.plan.site.options, self.checkpoint.header
        barriers = {node: index for index, node in enumerate(n for n in plan.nodes if isinstance(n, Barrier))}
        kept = dataclasses.replace(options, file=os.path.relpath(options.file, self._directory))
        self._revisions = Revisions(self.freshness)
        header = {
            "workflow": plan.name,
            "directory": os.path.relpath(self._directory, self.folder),
            "options": _as_json(dataclasses.asdict(kept.for_resuming())),
            "barriers": [[instance.name for instance in barrier.needs] for barrier in barriers],
            **self._revisions.for_header(),
        }
        is_idle = not (self.freshness.forecast.to_run or self.freshness.progress.has_news or self._stamps.news)
        if is_idle and last == {**header, "format": FORMAT, "run": last.get("run"), "state": "completed"}:
            shown = (record for record in self._records.values() if record.get("run") == last["run"])
            pairs = itertools.zip_longest(shown, self._first_states(barriers))
            if all(old and new and all(old.get(key) == value for key, value in new.items()) for old, new in pairs):
                return
        for record in self._records.values() if self._writer else ():
            record.pop("run", None)
        if plan.is_final and not (options.targets or options.samples or options.modules):
            for name in self._records.keys() - plan.by_name.keys():
                self._records[name]["dropped"] = True
        for change in self._first_states(barriers):
            # Moved to the end, so that the file lists the instances in the plan's order.
            self._records[change["name"]] = self._records.pop(change["name"], {})
            self._records[change["name"]].pop("dropped", None)
            self.checkpoint.update({**change, "run": self._run})
        self.checkpoint.header = {**header, "run": self._run}
        for instance in self.freshness.progress.touched:
            self._provenance.add_touched(instance, self.freshness)
        self._rewrite()

    def end(self, ending: str) -> None:
        if self._writer:
            self._add(state=ending)

    def flush(self, durably: bool = False) -> None:
        if self._writer:
            self._stamps.take_digests()
            self._add_stamps(self._writer)
            self._provenance.flush()
            self._writer.sync() if durably else self._writer.flush()

    def close(self) -> None:
        self._stamps.close()
        if self._writer:
            try:
                self._add_stamps(self._writer)
                self._provenance.close()
            finally:
                self._writer.close()

    def tidy(self) -> None:
        """Leave the next run with no file to read for a digest, and with a short checkpoint."""
        for instance in self.freshness.progress.accepted:
            self.freshness.inputs.read_soon(instance)
        summed = (one for one in self.plan.instances if one.step.rule.checksum and "done" in self.record(one))
        for instance in (*self.freshness.progress.accepted, *summed):
            members = self.record(instance).get("done", {}).get("members", ())
            self._stamps.read_soon([*map(self._key, instance.products), *members], instance.step.rule.checksum)
        self._stamps.take_digests(wait=True)
        if self._writer and self.checkpoint.spare_lines + len(self._stamps.news) > _SPARE_LINES_KEPT:
            self._rewrite()

    def record(self, instance: Instance) -> InstanceRecord:
        return self._records[instance.name]

    def start(self, instance: Instance) -> Task:
        """The task for a new attempt, or the very task of an attempt that is to be adopted."""
        task, request = self._open_attempt(instance), self._revisions.request_of(instance.step)
        is_sized = (request.auto_memory or request.auto_time) and instance.inputs
        size = self.freshness.inputs.size(instance) if is_sized else None
        return dataclasses.replace(task, request=request, input_bytes=size)

    def _open_attempt(self, instance: Instance) -> Task:
        record, freshness = self.record(instance), self.freshness
        ignored, evidence = freshness.inputs.ignored(instance), freshness.evidence(instance)
        self._own_inputs.note_start(instance, freshness.inputs.read_by(instance))
        if "attempt" in record and (task := task_to_adopt(instance, record, ignored)):
            attempt = record["attempt"]
            if is_first_format(attempt):
                attempt = {key: value for key, value in attempt.items() if key not in _EVIDENCE} | evidence
            self.change(instance, State.PENDING, attempt=attempt)
            return task
        repeats, clearing = freshness.repeated_run(instance), freshness.outputs.clear(instance)
        for source, target in clearing.set_aside.items():
            self.notify(f"{source} is kept as {target}, since gridflow cannot show that {instance.name} made it so")
        attempt = {**evidence, "token": self._run, "script": self._script, "others": clearing.others}
        optional = {"globs": clearing.globs, "reads": instance.inputs, "repeats": repeats}
        attempt |= {key: value for key, value in optional.items() if value is not None and value not in ([], ())}
        if instance.step.request.continuations:
            # Before the record, which tells a later run that the files at the outputs are this attempt's.
            freshness.outputs.remove_whole(clearing.paths, attempt)
            attempt["input_times"] = self._input_times(instance)
        task = new_task(instance, attempt, clearing.paths, ignored)
        fields = {key: None for key in (*_OF_ONE_JOB, "removed") if key in record} | log_fields(instance, record)
        self.change(instance, State.PENDING, done=None, attempt=attempt, made=clearing.paths, ran=self._run, **fields)
        return task

    def finish(self, instance: Instance, result: Result, was_stopped: bool) -> None:
        record, outputs = self.record(instance), self.freshness.outputs
        attempt = record["attempt"]
        figures = {key: getattr(result, key) for key in _OF_ONE_JOB if key != "log"}
        figures.update(attempt=None, made=None, log=self.relative(result._log))
        used_up = self._own_inputs.used_up(instance, result.state is State.COMPLETED)
        for key in self._own_inputs.rewritten(instance, attempt.get("inputs", ()), result.start_time):
            # Were it taken for a person's edit, the next run would apply the command to it a second time.
            self._stamps.accept(key, instance.name, self._script)
            self.notify(f"warning: {key} was changed while {instance.name} read it, so the next run makes it again")
        if result.state is State.COMPLETED:
            members = outputs.claim(instance, set(attempt.get("others", ())), self._has_attempt, bool(used_up))
            self.freshness.inputs.read_soon(instance)
            done = {key: attempt[key] for key in (*_EVIDENCE, "repeats") if key in attempt} | {
                "serial": next(self._serials)
            }
            done |= {"members": members} if members else {}
            for path in set(instance.marks.protected).intersection(instance.marks.extras):
                if outputs.is_absent(instance, path):
                    self.notify(f"warning: {instance.name} did not make its protected {path}: check the path")
            self._provenance.add_job(instance, done, result, self.freshness)
            self.change(instance, result.state, done=done, **figures)
        elif was_stopped and result.job_id is None and attempt["token"] != self._run:
            # An earlier run's job that was not adopted in time is still out there.
            self.change(instance, WAITING)
        elif was_stopped and result.job_id is None:
            self.change(instance, WAITING, attempt=None, made=None)
        else:
            if instance.step.request.continuations and not used_up:
                for source, target in outputs.set_aside_written(record, instance).items():
                    self.notify(f"{source} is kept as {target}, since it may hold the checkpoint of {instance.name}")
            self._discard(record, instance, used_up)
            self.change(instance, INCOMPLETE if was_stopped else result.state, **figures)

    def remove_temporary(self, going: Mapping[Instance, list[str]]) -> None:
        keys = {key for its_keys in going.values() for key in its_keys}
        self._stamps.await_digests(keys)
        for instance in (instance for instance, its_keys in going.items() if its_keys):
            if not self._writer:
                self._rewrite()
            self._add(name=instance.name, removed=sorted({*self.record(instance).get("removed", ()), *going[instance]}))
        # A crash must not leave the files gone and their readers unrecorded.
        self.flush(durably=not self.plan.site.is_local)
        self.freshness.outputs.remove_temporary(keys)

    def complete_without_job(self, instance: Instance) -> None:
        self.change(
            instance, State.COMPLETED, done={**self.freshness.evidence(instance), "serial": next(self._serials)}
        )

    def keep(self, instance: Instance) -> None:
        """For one that has turned out to be current at its turn."""
        self.change(instance, State.COMPLETED, done=self.record(instance)["done"])

    def fail_without_job(self, instance: Instance, cause: str) -> None:
        self.change(instance, State.FAILED, **{**_OF_ONE_JOB, "cause": cause})

    def skip(self, instance: Instance, cause: str) -> None:
        self.change(instance, SKIPPED, cause=cause)

    def change(self, instance: Instance, state: str, **fields: object) -> None:
        before = self.record(instance)["state"]
        self._add(name=instance.name, state=str(state), **fields)
        self.listener(self.record(instance), before)

    def relative(self, path: str | None) -> str | None:
        return path and path.removeprefix(f"{self._directory}/")

    def _discard(self, record: InstanceRecord, instance: Instance | None, used_up: list[str]) -> None:
        outputs = self.freshness.outputs
        for source, target in outputs.set_aside_written(record, instance).items() if used_up else ():
            self.notify(f"{source} is kept as {target}, since it may hold all that is left of {named(used_up)}")
        if used_up and (kept := outputs.keep_scratch(record["name"])):
            self.notify(f"a scratch folder is kept as {kept}, since it may hold all that is left of {named(used_up)}")
        outputs.discard(record, instance)

    def _add(self, **change: object) -> None:
        assert self._writer
        # A record speaks of versions, which must be on the disk before it.
        self._add_stamps(self._writer)
        self._writer.add(**change)

    def _add_stamps(self, writer: CheckpointWriter) -> None:
        if self._stamps.retired:
            self._provenance.add_retired(self._stamps.retired)
            self._stamps.retired.clear()
        if self._stamps.news:
            writer.add_files(self._stamps.news)
            self._stamps.news.clear()

    def _rewrite(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None
        self._writer = CheckpointWriter(self.folder, self.checkpoint, self.confirm)
        self._stamps.news.clear()

    def _first_states(self, barriers: dict[Barrier, int]) -> Iterator[InstanceRecord]:
        plan = self.plan
        for instance in (*plan.instances, *plan.skipped):
            needs = () if instance in plan.skipped else instance.needs
            yield {
                "name": instance.name,
                "rule": instance.step.rule.name,
                "needs": [barriers[need] if isinstance(need, Barrier) else need.name for need in needs],
                "outputs": [self._key(path) for path in instance.products],
                "temporary": instance.step.makes_chunks or None,
                **self._protected(instance),
                **self._first_state(instance),
            }

    def _protected(self, instance: Instance) -> InstanceRecord:
        """One that is switched off keeps what it had."""
        if instance.marks.protected:
            return {"protected": [self._key(path) for path in instance.marks.protected]}
        return (
            {"protected": None}
            if "protected" in self._records.get(instance.name, ()) and instance.name in self.plan.by_name
            else {}
        )

    def _first_state(self, instance: Instance) -> InstanceRecord:
        forecast = self.freshness.forecast
        if instance in forecast.skipped:
            return {"state": SKIPPED, "cause": forecast.skipped[instance]}
        if instance.name in self.freshness.progress.started:
            return {}
        if instance not in forecast.to_run:
            return {"state": "completed", "cause": None}
        is_forgotten = self.freshness.forcing(instance) and "done" in self._records.get(instance.name, ())
        return {"state": WAITING, "cause": None, **({"done": None, "ran": self._run} if is_forgotten else {})}

    def _is_adoptable(self, instance: Instance, record: InstanceRecord) -> bool:
        freshness = self.freshness
        to_run = freshness.forecast.to_run
        return (
            instance in to_run
            and self.is_own(record)
            and not freshness.forcing(instance)
            and instance not in self.plan.held
            and not any(need in to_run for need in instance.needs)
            and freshness.difference(instance, record["attempt"]) is None
            and task_to_adopt(instance, record, freshness.inputs.ignored(instance)) is not None
            and ("input_times" not in (then := record["attempt"]) or then["input_times"] == self._input_times(instance))
        )

    def _input_times(self, instance: Instance) -> str:
        """An input that was edited and then put back has its old version, but a checkpoint may hold the edit."""
        keys = sorted({key for group in self.freshness.inputs.read_by(instance) for key in group})
        found = filter(None, map(self._stamps.status, keys))
        return digest(" ".join(str(status.st_mtime_ns) for status in found if stat.S_ISREG(status.st_mode)))

    def _has_attempt(self, name: str) -> bool:
        return "attempt" in self._records.get(name, ())

    def _key(self, path: str) -> str:
        return path_key(path, self._directory)

    @functools.cached_property
    def _serials(self) -> Iterator[int]:
        """Taken from the clock too, so that one is not given again after the record that had it has gone."""
        last = max((record["done"]["serial"] for record in self._records.values() if "done" in record), default=0)
        return itertools.count(max(last, time.time_ns() // 1000) + 1)


def _as_json(value: object) -> object:
    return json.loads(json.dumps(value))
