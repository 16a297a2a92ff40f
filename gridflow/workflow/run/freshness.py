"""Which instances a run has to do, and why."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from gridflow.workflow.plan.model import Barrier, Instance, Node, Plan
from gridflow.workflow.read.text import Folders, matches, path_key
from gridflow.workflow.run.checkpoint import Checkpoint, InstanceRecord
from gridflow.workflow.run.stamps import Stamper


@dataclass(slots=True)
class Freshness:
    to_run: dict[Node, str] = field(default_factory=dict)
    """In the plan's order, each with the reason."""
    skipped: dict[Instance, str] = field(default_factory=dict)
    found_done: dict[Instance, int] = field(default_factory=dict)
    """Those without a record whose outputs are newer than their inputs, each with the last serial before it."""


def signature(instance: Instance) -> InstanceRecord:
    """What has to stay the same, apart from the inputs' content, for a result to stand."""
    return {"definition": instance.step.definition, "config": instance.step.config, "files": instance.fingerprint()}


def difference(instance: Instance, then: InstanceRecord, stamper: Stamper) -> str | None:
    """How the instance has changed since an attempt at it began."""
    step = instance.step
    if then["definition"] != step.definition:
        return "its rule changed"
    if key := next((key for key, value in step.config.items() if then["config"].get(key) != value), None):
        return f"config.{key} changed"
    if then["files"] != instance.fingerprint():
        return "its list of files or its wildcards changed"
    path = stamper.changed(instance, then["inputs"])
    return f"input {path} changed" if path else None


def reason_to_skip(instance: Instance, directory: str) -> str | None:
    """To be asked once everything that the instance needs is done."""
    step = instance.step
    if step.condition and not step.condition.holds():
        return f"its condition is false: {step.condition.text}"
    if step.rule.optional and (path := next((path for path in instance.inputs if not matches(path, directory)), None)):
        return f"it is optional, and {path} does not exist"
    return None


class FreshnessCheck:
    def __init__(self, plan: Plan, checkpoint: Checkpoint, stamper: Stamper) -> None:
        self._plan = plan
        self._directory = plan.directory
        self._records = checkpoint.records
        self._stamper = stamper
        self._recorded_outputs = {path for record in self._records.values() for path in record.get("outputs", ())}
        self._wanted_again: set[Instance] = set()
        self._folders: Folders = {}

    def freshness(self) -> Freshness:
        while True:
            freshness = self._pass()
            # Chunks that were cleaned up are made again only when something that reads them has to run.
            users = (node for node in freshness.to_run if isinstance(node, Instance))
            needs = (need for user in users for need in user.needs if isinstance(need, Instance))
            gone = {need for need in needs if need.step.is_temporary and need not in freshness.to_run}
            if not (gone := {need for need in gone - self._wanted_again if self._missing_output(need)}):
                return freshness
            self._wanted_again |= gone

    def _pass(self) -> Freshness:
        freshness = Freshness(skipped=dict(self._plan.skipped))
        to_run = freshness.to_run
        serials: dict[Node, int] = {}
        for node in self._plan.nodes:
            waits_for = next(filter(to_run.__contains__, node.needs), None)
            serial = 0 if waits_for else max([serials.get(need, 0) for need in node.needs], default=0)
            if isinstance(node, Barrier):
                serials[node] = serial
                if isinstance(waits_for, Instance):
                    to_run[node] = waits_for.name
            elif waits_for:
                name = waits_for.name if isinstance(waits_for, Instance) else to_run[waits_for]
                is_new = "done" not in self._records.get(node.name, ())
                to_run[node] = self._why_not_done(node) if is_new else f"{name} runs before it"
            elif reason := reason_to_skip(node, self._directory):
                freshness.skipped[node] = reason
            elif reason := self._reason(node, serial, freshness):
                to_run[node] = reason
            else:
                serials[node] = self._records.get(node.name, {}).get("done", {}).get("serial", serial)
        return freshness

    def _reason(self, instance: Instance, upstream_serial: int, freshness: Freshness) -> str | None:
        if self._plan.site.options.rerun:
            return "--rerun asks for it"
        record = self._records.get(instance.name)
        if record is None and self._looks_done(instance):
            freshness.found_done[instance] = upstream_serial
            return None
        if record is None or "done" not in record:
            return self._why_not_done(instance)
        may_be_gone = instance.step.is_temporary and instance not in self._wanted_again
        if not may_be_gone and (path := self._missing_output(instance)):
            return f"output {path} is missing"
        if reason := difference(instance, record["done"], self._stamper):
            return reason
        return "something that it needs has run since" if upstream_serial > record["done"]["serial"] else None

    def _why_not_done(self, instance: Instance) -> str:
        record = self._records.get(instance.name, {})
        if "attempt" in record:
            return "the last run left its job behind, which is adopted if nothing has changed"
        if (state := record.get("state", "waiting")) in ("waiting", "blocked", "skipped"):
            return "it has not run yet"
        return f"it did not complete last time ({state})"

    def _missing_output(self, instance: Instance) -> str | None:
        for path in instance.outputs:
            if not matches(path, self._directory, self._folders):
                return path
        return None

    def _looks_done(self, instance: Instance) -> bool:
        """Outputs that gridflow has never had a hand in are judged as make would."""
        if not instance.outputs or self._missing_output(instance):
            return False
        if any(path_key(path, self._directory) in self._recorded_outputs for path in instance.outputs):
            return False
        names = (name for path in instance.outputs for name in matches(path, self._directory, self._folders))
        oldest = min(os.stat(os.path.join(self._directory, name)).st_mtime_ns for name in names)
        return all(self._stamper.newest(path) <= oldest for path in (*instance.inputs, *instance.step.scripts))
