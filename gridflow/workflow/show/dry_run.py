"""What a run would do, for people and as JSON."""

from __future__ import annotations

import dataclasses
import functools
import json
import shlex
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import Any

from gridflow.errors import ConfigError
from gridflow.model.resources import format_memory, format_walltime
from gridflow.workflow.plan.model import Instance, Node, OpenSplit, Step
from gridflow.workflow.read.problems import Problem
from gridflow.workflow.run.freshness import Freshness
from gridflow.workflow.show.notices import notices

_UP_TO_DATE = "it is up to date"
# A call of the encoder costs as much as the encoding of an instance.
_ON_ONE_LINE = 50
_NAMED_IN_FULL = 10


class DryRun:
    def __init__(self, freshness: Freshness) -> None:
        self._plan, self._verdict = freshness.plan, freshness.forecast
        self._instances = [instance for instance in self._plan.instances if instance not in self._verdict.skipped]
        self._notices = list(notices(freshness))

    def as_lines(self) -> Iterator[str]:
        to_run, unsure, skipped = self._verdict.to_run, self._verdict.unsure, self._verdict.skipped
        for instance in self._instances:
            if instance not in to_run:
                yield f"{instance.name}: up to date"
                continue
            yield f"{instance.name}: {'may' if instance in unsure else 'would'} run, because {to_run[instance]}"
            yield f"  resources: {_spelled(instance.step)}"
            after = [_named(need) for need in instance.needs]
            for title, items in (("after", list(filter(None, after))), ("output", instance.outputs)):
                if items:
                    yield f"  {title}: {', '.join(items)}"
            yield f"  command:\n{indent(self._command(instance).strip(), '    ')}"
        yield from (f"{instance.name}: skipped, because {reason}" for instance, reason in skipped.items())
        yield from (f"{one['rule']}: the run grows by the {one['finds']} that it finds" for one in self._reentries())
        yield from self._notices
        running = sum(instance in to_run for instance in self._instances)
        maybe = sum(instance in unsure for instance in self._instances)
        counts = f"{running:,} to run" + (f" (of which {maybe:,} may prove up to date)" if maybe else "")
        yield f"{counts}, {len(self._instances) - running:,} up to date, {len(skipped):,} skipped"

    def as_json(self, warnings: Sequence[Problem]) -> Iterator[str]:
        """One object, a few instances to a line, so that a large plan is never in memory twice."""
        skipped = self._verdict.skipped.items()
        head = {
            "workflow": self._plan.name,
            "directory": self._plan.directory,
            "problems": [dataclasses.asdict(problem) for problem in warnings],
            "reentry": self._reentries(),
            "skipped": [{"name": one.name, "rule": one.step.rule.name, "reason": reason} for one, reason in skipped],
        }
        yield f'{json.dumps(head)[:-1]}, "instances": ['
        encode = json.JSONEncoder(check_circular=False).encode
        for start in range(0, len(self._instances), _ON_ONE_LINE):
            entries = [self._entry(instance) for instance in self._instances[start : start + _ON_ONE_LINE]]
            yield ("," if start else "") + encode(entries)[1:-1]
        yield "]}"

    def _reentries(self) -> list[dict[str, str]]:
        checkpoints = (one for one in self._instances if one.manifest and one.name not in self._plan.findings.manifests)
        splits = (one.step.rule.name for one in self._plan.questions.values() if isinstance(one, OpenSplit))
        found = [{"rule": instance.step.rule.name, "finds": "samples and pairs"} for instance in checkpoints]
        return found + [{"rule": name, "finds": "files"} for name in splits]

    def _command(self, instance: Instance) -> str:
        try:
            return instance.command()
        except ConfigError:
            # Only one that is held can lack a value, such as the first of the files that are yet to be found.
            return "# known only at run time"

    def _entry(self, instance: Instance) -> dict[str, Any]:
        reason, may_run = self._verdict.to_run.get(instance, _UP_TO_DATE), instance in self._verdict.unsure
        return {
            "name": instance.name,
            "rule": instance.step.rule.name,
            "command": self._command(instance),
            "depends_on": instance.depends_on(),
            "inputs": instance.inputs,
            "outputs": instance.outputs,
            "resources": _resources(instance.step),
            "will_run": instance in self._verdict.to_run,
            "may_run": may_run,
            "reason": f"it may run: {reason}" if may_run else reason,
        }


@functools.lru_cache(maxsize=256)
def _resources(step: Step) -> dict[str, Any]:
    request, asked = step.request, step.request.resources
    found = {
        "tasks": asked.tasks if asked.tasks > 1 else None,
        "nodes": asked.nodes,
        "threads": asked.threads,
        "memory": "auto" if request.auto_memory else asked.memory and format_memory(asked.memory),
        "time_limit": "auto" if request.auto_time else asked.walltime and format_walltime(asked.walltime),
        "gpu": asked.gpus,
        "gpu_model": asked.gpu_model,
        "disk": step.rule.resources.disk,
        "warn_before": request.warn_before and format_walltime(request.warn_before),
        "continuations": request.continuations,
        "groups": step.rule.resources.groups,
    }
    if not request.local:
        found |= {"partition": asked.queue, "account": asked.account, "pack": request.pack}
        found["extra_args"] = shlex.join(step.rule.resources.extra_args)
    return {key: value for key, value in found.items() if value}


def _named(need: Node) -> str:
    if isinstance(need, Instance):
        return need.name
    names = ", ".join(instance.name for instance in need.needs[:_NAMED_IN_FULL])
    return names + (f" and {len(need.needs) - _NAMED_IN_FULL:,} more" if len(need.needs) > _NAMED_IN_FULL else "")


def _spelled(step: Step) -> str:
    return ", ".join(f"{key} {value}" for key, value in _resources(step).items())
