"""A whole run: the lock, the checks before anything is submitted, the runner and the ending."""

from __future__ import annotations

import contextlib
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
from gridflow.store.requests import spare_cancel_request
from gridflow.workflow.plan.isolation import SCRATCH
from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.run.attempts import find_jobs, span_of
from gridflow.workflow.run.checkpoint import BLOCKED, INCOMPLETE, WAITING, InstanceRecord
from gridflow.workflow.run.freshness import Freshness
from gridflow.workflow.run.inputs import Inputs
from gridflow.workflow.run.leftovers import named
from gridflow.workflow.run.lock import hold
from gridflow.workflow.run.protection import describe_protected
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
    with hold(folder, lambda: events.put(Signal.CANCEL)) as lock, spare_cancel_request(lock.driver.home):
        recorder = Recorder(survey(plan, lock.confirm), folder.path)
        recorder.listener, recorder.notify = view.changed, view.say

        def grow() -> None:
            recorder.freshness = grown(recorder.freshness.anew())
            _begin(recorder, folder, view)

        try:
            if plan.site.options.touch:
                ending = _touch(recorder, view)
            else:
                _begin(recorder, folder, view, is_first=True)
                if (ending := Runner(recorder, view, events, grow).run()) == "completed":
                    _leave_as_clean(recorder, view)
            if ending != "cancelled":
                recorder.tidy()
            if any(step.isolation for step in recorder.plan.steps):
                with contextlib.suppress(OSError):
                    os.rmdir(os.path.join(plan.directory, SCRATCH))
        finally:
            view.close()
            recorder.close()
    status = describe(recorder.checkpoint, is_alive=False, with_links=True, with_instances=with_instances)
    unreached = sum(status["counts"].get(state, 0) for state in (WAITING, BLOCKED))
    return {**status, "ran": len(recorder.freshness.progress.ran) + unreached}


def _touch(recorder: Recorder, view: PlainProgress) -> str:
    """The survey has accepted what it could. No job is started, and none is stopped."""
    left, touched = _to_run(recorder.freshness), recorder.freshness.progress.touched
    recorder.begin()
    recorder.end(ending := INCOMPLETE if left else "completed")
    view.say(f"accepted as current: {named(one.name for one in touched) or 'nothing'}")
    if left:
        view.say(f"still to run, since an output is missing or unfinished: {named(one.name for one in left)}")
    return ending


def _begin(recorder: Recorder, folder: StateFolder, view: PlainProgress, is_first: bool = False) -> None:
    """Once for each plan that the run grows through. Later, a file that is in the way fails only its instance."""
    for warning in recorder.plan.problems.new_warnings():
        view.say(f"warning: {warning}")
    _prepare(recorder.plan, _to_run(recorder.freshness))
    while _close_stale_attempts(recorder.plan, folder, recorder):
        recorder.freshness = grown(recorder.freshness.anew())
    freshness, plan = recorder.freshness, recorder.plan
    if is_first and (found := list(obstacles(freshness))):
        raise FileExistsError("\n".join(found))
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
    freshness = recorder.freshness
    for instance in _to_run(freshness):
        if recorder.record(instance)["state"] in (BLOCKED, State.FAILED):
            if keys := freshness.protection.in_the_way(instance):
                view.say(describe_protected(instance.name, keys, "what it needs has failed"))
                recorder.end("failed")
                continue
            for source, target in freshness.outputs.set_all_aside(instance).items():
                view.say(f"{source} is kept as {target}, since {instance.name} could not bring it up to date")
    if freshness.progress.ran:
        _warn_of_changed_inputs(recorder, view)


def _warn_of_changed_inputs(recorder: Recorder, view: PlainProgress) -> None:
    plan = recorder.plan
    inputs = Inputs(plan, recorder.freshness.stamps, recorder.freshness.leftovers, recorder.freshness.temporaries)
    readers: dict[str, Instance] = {}
    for instance in plan.instances:
        if not instance.manifest and (record := recorder.record(instance))["state"] == State.COMPLETED:
            for path, version in zip(instance.inputs, record.get("done", {}).get("inputs", ()), strict=False):
                if path not in instance.marks.ancient and inputs.version(instance.step, path) != version:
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
        places = {(step.environment, step.request.settings.environment_cache): step for step in examples}
        for (environment, _), step in places.items():
            if environment:
                environment.build(step.request.settings, plan.directory)


def _close_stale_attempts(plan: Plan, folder: StateFolder, recorder: Recorder) -> bool:
    """Whether there were any."""
    jobs = find_jobs(folder, recorder.checkpoint.open_attempts(), only_open=True)
    spans = {name: span for name, job in jobs.items() if (span := span_of(job))}
    stale = recorder.stale_attempts({name for name in spans if progress(jobs[name])[0] is State.COMPLETED}, spans)
    _refuse_if_in_flight(folder, {name: record for name, record in stale.items() if not recorder.is_own(record)})
    if own := {name: record for name, record in stale.items() if recorder.is_own(record)}:
        logger.warning("stopping %d job(s) of an earlier run, whose results would be outdated", len(own))
        cause = "it was stopped by a later run, since its result would be outdated"
        launch.cancel_orphans(plan.directory, plan.site.settings, set(own), plan.site.options.script, cause)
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
