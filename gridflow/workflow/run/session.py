"""A whole run: the lock, the checks before anything is submitted, the runner and the ending."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

from gridflow.backends.selection import choose
from gridflow.call import launch
from gridflow.errors import ConfigError
from gridflow.messages import Messages
from gridflow.model import State
from gridflow.store.folder import StateFolder
from gridflow.store.records import progress
from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.run.attempts import find_jobs, span_of
from gridflow.workflow.run.checkpoint import BLOCKED, WAITING, InstanceRecord
from gridflow.workflow.run.freshness import Freshness
from gridflow.workflow.run.inputs import Inputs
from gridflow.workflow.run.lock import hold
from gridflow.workflow.run.recorder import Recorder
from gridflow.workflow.run.runner import Event, Runner, Signal
from gridflow.workflow.run.survey import grown, survey
from gridflow.workflow.show.notices import notices, obstacles
from gridflow.workflow.show.progress import PlainProgress
from gridflow.workflow.show.status import describe

logger = logging.getLogger(__name__)

_MOST_WARNINGS = 20


def run_plan(plan: Plan, view: PlainProgress, with_instances: bool) -> dict[str, Any]:
    """Run what is outdated, and return the status that the run ends with."""
    os.makedirs(plan.directory, exist_ok=True)
    folder = StateFolder(plan.directory, plan.site.settings)
    folder.create()
    events: Messages[Event] = Messages()
    with hold(folder, lambda: events.put(Signal.CANCEL)) as lock:
        recorder = Recorder(survey(plan, lock.confirm), folder.path)
        recorder.listener, recorder.notify = view.changed, view.say

        def grow() -> None:
            recorder.freshness = grown(recorder.freshness.anew())
            _begin(recorder, folder, view)

        try:
            _begin(recorder, folder, view, stops_for_leftovers=True)
            ending = Runner(recorder, view, events, grow).run()
            if ending == "completed":
                _leave_as_clean(recorder, view)
            if ending != "cancelled":
                recorder.tidy()
        finally:
            view.close()
            recorder.close()
    status = describe(recorder.checkpoint, is_alive=False, with_links=True, with_instances=with_instances)
    unreached = sum(status["counts"].get(state, 0) for state in (WAITING, BLOCKED))
    return {**status, "ran": len(recorder.freshness.progress.started) + unreached}


def _begin(recorder: Recorder, folder: StateFolder, view: PlainProgress, stops_for_leftovers: bool = False) -> None:
    """Once for each plan that the run grows through. Later, a leftover fails only the instance that it would reach."""
    for warning in recorder.plan.problems.new_warnings():
        view.say(f"warning: {warning}")
    _prepare(recorder.plan, _to_run(recorder.freshness))
    while _close_stale_attempts(recorder.plan, folder, recorder):
        recorder.freshness = grown(recorder.freshness.anew())
    freshness, plan = recorder.freshness, recorder.plan
    if stops_for_leftovers and freshness.forecast.in_the_way:
        raise FileExistsError("\n".join(obstacles(freshness)))
    recorder.begin()
    view.say(f"{plan.name}: {len(_to_run(freshness)):,} of {len(plan.instances):,} instances to run")
    if plan.is_final or not plan.questions:
        for notice in notices(freshness):
            view.say(notice)
    view.begin(map(recorder.record, plan.instances))


def _to_run(freshness: Freshness) -> list[Instance]:
    return [node for node in freshness.forecast.to_run if isinstance(node, Instance)]


def _leave_as_clean(recorder: Recorder, view: PlainProgress) -> None:
    """A run that exits 0 leaves no output that a clean run would not."""
    freshness, plan = recorder.freshness, recorder.plan
    for instance in _to_run(freshness):
        if recorder.record(instance)["state"] in (BLOCKED, State.FAILED):
            for source, target in freshness.outputs.set_all_aside(instance).items():
                view.say(f"{source} is kept as {target}, since {instance.name} could not bring it up to date")
    combined = (one for one in plan.instances if one.step.rule.transform and "done" in recorder.record(one))
    chunks = (need for one in combined for need in one.needs if isinstance(need, Instance) and need.step.is_temporary)
    freshness.outputs.remove_chunks(chunks)
    if freshness.progress.started:
        _warn_of_changed_inputs(recorder, view)


def _warn_of_changed_inputs(recorder: Recorder, view: PlainProgress) -> None:
    plan = recorder.plan
    inputs = Inputs(plan, recorder.freshness.stamps, recorder.freshness.leftovers)
    readers: dict[str, Instance] = {}
    for instance in plan.instances:
        if not instance.manifest and (record := recorder.record(instance))["state"] == State.COMPLETED:
            for path, version in zip(instance.inputs, record.get("done", {}).get("inputs", ()), strict=False):
                if inputs.version(instance.step, path) != version:
                    readers.setdefault(path, instance)
    for path, instance in itertools.islice(readers.items(), _MOST_WARNINGS):
        view.say(
            f"warning: {path} has changed since {instance.name} started: "
            "run again to bring that up to date, unless its own command changes it"
        )


def _prepare(plan: Plan, instances: Iterable[Instance]) -> None:
    """Refuse now what would otherwise be refused only when its turn came, days later."""
    examples = {instance.step: instance for instance in instances if instance.step.command}
    for step, instance in examples.items():
        try:
            launch.prepare(choose(step.request), instance.task().request)
        except ConfigError as error:
            raise ConfigError(f'{step.location.file}: rule "{step.rule.name}": {error}') from None
    if not plan.site.options.skip_env_setup:
        for environment in dict.fromkeys(step.environment for step in examples if step.environment):
            environment.build(plan.site.settings, plan.directory)


def _close_stale_attempts(plan: Plan, folder: StateFolder, recorder: Recorder) -> bool:
    """Whether there were any."""
    jobs = find_jobs(folder, recorder.checkpoint.open_attempts(), only_open=True)
    spans = {name: span for name, job in jobs.items() if (span := span_of(job))}
    stale = recorder.stale_attempts({name for name in spans if progress(jobs[name])[0] is State.COMPLETED}, spans)
    _refuse_if_in_flight(folder, {name: record for name, record in stale.items() if not recorder.is_own(record)})
    if own := {name: record for name, record in stale.items() if recorder.is_own(record)}:
        logger.warning("stopping %d job(s) of an earlier run, whose results would be outdated", len(own))
        launch.cancel_orphans(plan.directory, plan.site.settings, set(own), plan.site.options.script)
        _refuse_if_in_flight(folder, own)
    for name in stale:
        recorder.abandon(name, spans.get(name))
    return bool(stale)


def _refuse_if_in_flight(folder: StateFolder, records: Mapping[str, InstanceRecord]) -> None:
    for name, job in find_jobs(folder, records, only_open=True).items():
        if not progress(job)[0].is_final:
            script = records[name]["attempt"].get("script")
            script = os.path.realpath(os.path.join(folder.directory, script)) if script else "this rule file"
            raise BlockingIOError(
                f"an interrupted run of {script} left a job for {name}, which may be using this run's files: "
                "finish that run, or stop its jobs with `gridflow cancel`"
            )
