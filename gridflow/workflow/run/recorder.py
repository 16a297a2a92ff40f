"""Records each change of an instance's state, with what it means for the checkpoint and the outputs."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Callable, Collection

from gridflow.model import Result, State, Task
from gridflow.workflow.plan.model import Barrier, Instance, Plan
from gridflow.workflow.read.text import path_key
from gridflow.workflow.run.attempts import new_task, task_to_adopt
from gridflow.workflow.run.checkpoint import INCOMPLETE, SKIPPED, WAITING, Checkpoint, CheckpointWriter, InstanceRecord
from gridflow.workflow.run.freshness import FreshnessCheck, difference, signature
from gridflow.workflow.run.outputs import Outputs
from gridflow.workflow.run.rule_logs import log_fields
from gridflow.workflow.run.stamps import Stamper

_OF_ONE_JOB = dict.fromkeys(("job_id", "exit_status", "cause", "log", "wall_t", "cpu_t", "max_rss"))

Listener = Callable[[InstanceRecord, str], None]
"""Is given a record that has changed, and the state that it had."""


class Recorder:
    def __init__(self, plan: Plan, checkpoint: Checkpoint, confirm: Callable[[], None]) -> None:
        """`confirm` comes before each change of a file, and raises once another run has taken over."""
        self.confirm = confirm
        self.checkpoint = checkpoint
        self.stamper = Stamper(plan)
        self.outputs = Outputs(plan, confirm)
        self.freshness = FreshnessCheck(plan, checkpoint, self.stamper).freshness()
        self.listener: Listener = lambda record, before: None
        self.writer: CheckpointWriter
        self._plan = plan
        self._directory = plan.directory
        self._records = checkpoint.records
        self._run = os.urandom(6).hex()
        self._script = os.path.relpath(plan.site.options.script, os.path.realpath(plan.directory))
        last = max((record["done"]["serial"] for record in self._records.values() if "done" in record), default=0)
        self._serials = itertools.count(last + 1)

    def stale_attempts(self, completed: Collection[str]) -> dict[str, InstanceRecord]:
        """Those, left by a run that died, that would clash with this run. The jobs of `completed` have succeeded."""
        if not (left := self.checkpoint.open_attempts()):
            return {}
        planned = {instance.name: instance for instance in (*self._plan.instances, *self._plan.skipped)}
        doing = [node for node in self.freshness.to_run if isinstance(node, Instance)]
        written = {self._key(path) for instance in doing for path in instance.outputs}
        read = {self._key(path) for instance in doing for path in instance.inputs}

        def clashes(name: str, record: InstanceRecord) -> bool:
            if name in planned:
                return not self._is_adoptable(planned[name], record)
            if name not in completed and not read.isdisjoint(record["outputs"]):
                return True
            return not written.isdisjoint([*record["outputs"], *map(self._key, record["attempt"]["inputs"])])

        return {name: record for name, record in left.items() if clashes(name, record)}

    def is_own(self, record: InstanceRecord) -> bool:
        """Whether this rule file began the attempt. The first release did not note which one did."""
        return bool(record["attempt"].get("script", self._script) == self._script)

    def abandon(self, name: str) -> None:
        """Close an attempt whose job has been stopped."""
        record = self._records[name]
        self.outputs.discard(record.get("made", ()), record["attempt"]["foreign"])
        self.checkpoint.update({"name": name, "state": INCOMPLETE, "attempt": None, "made": None})

    def begin(self, folder: str) -> None:
        plan, options = self._plan, self._plan.site.options
        barriers = {node: index for index, node in enumerate(n for n in plan.nodes if isinstance(n, Barrier))}
        for instance in (*plan.instances, *plan.skipped):
            needs = () if instance in plan.skipped else instance.needs
            # Moved to the end, so that the file lists the instances in the plan's order.
            self._records[instance.name] = self._records.pop(instance.name, {})
            self.checkpoint.update(
                {
                    "name": instance.name,
                    "rule": instance.step.rule.name,
                    "run": self._run,
                    "needs": [barriers[need] if isinstance(need, Barrier) else need.name for need in needs],
                    "outputs": [self._key(path) for path in instance.outputs],
                    **self._first_state(instance),
                }
            )
        kept = dataclasses.replace(options, file=os.path.relpath(options.file, self._directory), rerun=False)
        self.checkpoint.header = {
            "workflow": plan.name,
            "run": self._run,
            "directory": os.path.relpath(self._directory, folder),
            "options": dataclasses.asdict(kept.without_secrets()),
            "barriers": [[instance.name for instance in barrier.needs] for barrier in barriers],
        }
        self.writer = CheckpointWriter(folder, self.checkpoint, self.confirm)

    def record(self, instance: Instance) -> InstanceRecord:
        return self._records[instance.name]

    def start(self, instance: Instance) -> Task:
        """The task for a new attempt, or the very task of an attempt that is to be adopted."""
        record = self.record(instance)
        if "attempt" in record and (task := task_to_adopt(instance, record)):
            self.change(instance, State.PENDING)
            return task
        own, foreign = self.outputs.sort_by_maker(instance, record)
        attempt = {**self._evidence(instance), "token": self._run, "script": self._script, "foreign": foreign}
        task = new_task(instance, attempt, own)
        self.change(instance, State.PENDING, done=None, attempt=attempt, made=own, **log_fields(instance, record))
        return task

    def finish(self, instance: Instance, result: Result, was_stopped: bool) -> None:
        record = self.record(instance)
        attempt = record["attempt"]
        figures = {key: getattr(result, key) for key in _OF_ONE_JOB if key != "log"}
        figures.update(attempt=None, log=self.relative(result.stdout_path and result.stdout_path.removesuffix(".out")))
        if result.state is State.COMPLETED:
            done = {key: attempt[key] for key in ("definition", "config", "files", "inputs")}
            self.change(instance, result.state, done={**done, "serial": next(self._serials)}, **figures)
        elif was_stopped and result.job_id is None:
            # An earlier run's job that was not adopted in time is still out there.
            self.change(instance, WAITING, attempt=None if attempt["token"] == self._run else attempt)
        else:
            self.outputs.discard(record["made"], attempt["foreign"])
            self.change(instance, INCOMPLETE if was_stopped else result.state, made=None, **figures)

    def complete_without_job(self, instance: Instance) -> None:
        self.change(instance, State.COMPLETED, done={**self._evidence(instance), "serial": next(self._serials)})

    def change(self, instance: Instance, state: str, **fields: object) -> None:
        before = self.record(instance)["state"]
        self.writer.add(name=instance.name, state=str(state), **fields)
        self.listener(self.record(instance), before)

    def relative(self, path: str | None) -> str | None:
        return path and path.removeprefix(f"{self._directory}/")

    def _key(self, path: str) -> str:
        return path_key(path, self._directory)

    def _evidence(self, instance: Instance) -> InstanceRecord:
        return {**signature(instance), "inputs": self.stamper.stamps(instance)}

    def _first_state(self, instance: Instance) -> InstanceRecord:
        freshness = self.freshness
        if instance in freshness.skipped:
            return {**_OF_ONE_JOB, "state": SKIPPED, "cause": freshness.skipped[instance]}
        if instance in freshness.found_done:
            done = {**self._evidence(instance), "serial": freshness.found_done[instance]}
            return {"state": State.COMPLETED.value, "done": done}
        if instance not in freshness.to_run:
            return {"state": State.COMPLETED.value, "cause": None}
        if "attempt" in self.record(instance):
            return {"state": WAITING}
        return {**_OF_ONE_JOB, "state": WAITING, **({"done": None} if self._plan.site.options.rerun else {})}

    def _is_adoptable(self, instance: Instance, record: InstanceRecord) -> bool:
        to_run, attempt = self.freshness.to_run, record["attempt"]
        return (
            instance in to_run
            and self.is_own(record)
            and not self._plan.site.options.rerun
            and not any(need in to_run for need in instance.needs)
            and difference(instance, attempt, self.stamper) is None
            and task_to_adopt(instance, record) is not None
        )
