"""What a run would do, for people and as JSON."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import Any

from gridflow.model.resources import format_memory, format_walltime
from gridflow.store.folder import StateFolder
from gridflow.workflow.plan.model import Instance, Node, Plan, Step
from gridflow.workflow.read.problems import Problem
from gridflow.workflow.run.checkpoint import read_checkpoint
from gridflow.workflow.run.freshness import FreshnessCheck
from gridflow.workflow.run.stamps import Stamper

_UP_TO_DATE = "it is up to date"
# A call of the encoder costs as much as the encoding of an instance.
_ON_ONE_LINE = 50
_NAMED_IN_FULL = 10


class DryRun:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        folder = StateFolder(plan.directory, plan.site.settings)
        folder.check_format()
        checkpoint = read_checkpoint(folder.path)
        self._verdict = FreshnessCheck(plan, checkpoint, Stamper(plan)).freshness()
        self._instances = [instance for instance in plan.instances if instance not in self._verdict.skipped]

    def as_lines(self) -> Iterator[str]:
        to_run, skipped = self._verdict.to_run, self._verdict.skipped
        for instance in self._instances:
            if instance not in to_run:
                yield f"{instance.name}: up to date"
                continue
            yield f"{instance.name}: would run, because {to_run[instance]}"
            yield f"  resources: {_spelled(instance.step)}"
            for title, items in (("after", [_named(need) for need in instance.needs]), ("output", instance.outputs)):
                if items:
                    yield f"  {title}: {', '.join(items)}"
            yield f"  command:\n{indent(instance.command().strip(), '    ')}"
        yield from (f"{instance.name}: skipped, because {reason}" for instance, reason in skipped.items())
        running = sum(instance in to_run for instance in self._instances)
        yield f"{running:,} to run, {len(self._instances) - running:,} up to date, {len(skipped):,} skipped"

    def as_json(self, warnings: Sequence[Problem]) -> Iterator[str]:
        """One object, a few instances to a line, so that a large plan is never in memory twice."""
        skipped = self._verdict.skipped.items()
        head = {
            "workflow": self._plan.name,
            "directory": self._plan.directory,
            "problems": [dataclasses.asdict(problem) for problem in warnings],
            "skipped": [{"name": one.name, "rule": one.step.rule.name, "reason": reason} for one, reason in skipped],
        }
        yield f'{json.dumps(head)[:-1]}, "instances": ['
        encode = json.JSONEncoder(check_circular=False).encode
        for start in range(0, len(self._instances), _ON_ONE_LINE):
            entries = [self._entry(instance) for instance in self._instances[start : start + _ON_ONE_LINE]]
            yield ("," if start else "") + encode(entries)[1:-1]
        yield "]}"

    def _entry(self, instance: Instance) -> dict[str, Any]:
        return {
            "name": instance.name,
            "rule": instance.step.rule.name,
            "command": instance.command(),
            "depends_on": instance.depends_on(),
            "inputs": instance.inputs,
            "outputs": instance.outputs,
            "resources": _resources(instance.step),
            "will_run": instance in self._verdict.to_run,
            "reason": self._verdict.to_run.get(instance, _UP_TO_DATE),
        }


@functools.lru_cache(maxsize=256)
def _resources(step: Step) -> dict[str, Any]:
    request, asked = step.request, step.request.resources
    found = {
        "threads": asked.threads,
        "memory": "auto" if request.auto_memory else asked.memory and format_memory(asked.memory),
        "time_limit": "auto" if request.auto_time else asked.walltime and format_walltime(asked.walltime),
        "gpu": asked.gpus,
        "gpu_model": asked.gpu_model,
        "disk": step.rule.resources.disk,
    }
    if not request.local:
        found |= {"partition": asked.queue, "account": asked.account, "pack": request.pack}
    return {key: value for key, value in found.items() if value}


def _named(need: Node) -> str:
    if isinstance(need, Instance):
        return need.name
    names = ", ".join(instance.name for instance in need.needs[:_NAMED_IN_FULL])
    return names + (f" and {len(need.needs) - _NAMED_IN_FULL:,} more" if len(need.needs) > _NAMED_IN_FULL else "")


def _spelled(step: Step) -> str:
    return ", ".join(f"{key} {value}" for key, value in _resources(step).items())
