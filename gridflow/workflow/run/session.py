"""A whole run: the lock, the checks before anything is submitted, the runner and the ending."""

from __future__ import annotations

import logging
import os
import queue
from collections.abc import Iterable, Mapping
from typing import Any

from gridflow.backends.selection import choose
from gridflow.call import launch
from gridflow.errors import ConfigError
from gridflow.model import State
from gridflow.store.folder import StateFolder
from gridflow.store.records import progress
from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.run.attempts import find_jobs
from gridflow.workflow.run.checkpoint import InstanceRecord, read_checkpoint
from gridflow.workflow.run.lock import hold
from gridflow.workflow.run.recorder import Recorder
from gridflow.workflow.run.runner import Event, Runner, Signal
from gridflow.workflow.show.progress import PlainProgress
from gridflow.workflow.show.status import describe

logger = logging.getLogger(__name__)


def run_plan(plan: Plan, view: PlainProgress, with_links: bool) -> dict[str, Any]:
    """Run what is outdated, and return the status that the run ends with."""
    os.makedirs(plan.directory, exist_ok=True)
    folder = StateFolder(plan.directory, plan.site.settings)
    folder.create()
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    with hold(folder, lambda: events.put(Signal.CANCEL)) as lock:
        recorder = Recorder(plan, read_checkpoint(folder.path), lock.confirm)
        to_run = [node for node in recorder.freshness.to_run if isinstance(node, Instance)]
        _prepare(plan, to_run)
        _close_stale_attempts(plan, folder, recorder)
        recorder.begin(folder.path)
        instances = plan.instances
        view.say(f"{plan.name}: {len(to_run):,} of {len(instances):,} instances to run")
        view.begin(map(recorder.record, instances))
        recorder.listener = view.changed
        try:
            ending = Runner(plan, recorder, view, events).run()
            if ending == "completed":
                recorder.outputs.remove_chunks(_spent_chunks(instances, recorder))
        finally:
            view.close()
            recorder.writer.close()
    return {**describe(recorder.checkpoint, is_alive=False, with_links=with_links), "ran": len(to_run)}


def _prepare(plan: Plan, instances: Iterable[Instance]) -> None:
    """Refuse now what would otherwise be refused only when its turn came, days later."""
    examples = {instance.step: instance for instance in instances if instance.step.command}
    for step, instance in examples.items():
        try:
            choose(step.request).prepare(instance.task().request)
        except ConfigError as error:
            raise ConfigError(f'{step.location.file}: rule "{step.rule.name}": {error}') from None
    if not plan.site.options.skip_env_setup:
        for environment in dict.fromkeys(step.environment for step in examples if step.environment):
            environment.build(plan.site.settings, plan.directory)


def _close_stale_attempts(plan: Plan, folder: StateFolder, recorder: Recorder) -> None:
    jobs = find_jobs(folder, recorder.checkpoint.open_attempts(), only_open=True)
    stale = recorder.stale_attempts({name for name, job in jobs.items() if progress(job)[0] is State.COMPLETED})
    _refuse_if_in_flight(folder, {name: record for name, record in stale.items() if not recorder.is_own(record)})
    if own := {name: record for name, record in stale.items() if recorder.is_own(record)}:
        logger.warning("stopping %d job(s) of an earlier run, whose results would be outdated", len(own))
        launch.cancel_orphans(plan.directory, plan.site.settings, set(own), plan.site.options.script)
        _refuse_if_in_flight(folder, own)
    for name in stale:
        recorder.abandon(name)


def _refuse_if_in_flight(folder: StateFolder, records: Mapping[str, InstanceRecord]) -> None:
    for name, job in find_jobs(folder, records, only_open=True).items():
        if not progress(job)[0].is_final:
            script = records[name]["attempt"].get("script")
            script = os.path.realpath(os.path.join(folder.directory, script)) if script else "this rule file"
            raise BlockingIOError(
                f"an interrupted run of {script} left a job for {name}, which may be using this run's files: "
                "finish that run, or stop its jobs with `gridflow cancel`"
            )


def _spent_chunks(instances: list[Instance], recorder: Recorder) -> Iterable[str]:
    combined = (one for one in instances if one.step.rule.transform and "done" in recorder.record(one))
    chunks = (need for one in combined for need in one.needs if isinstance(need, Instance) and need.step.is_temporary)
    return [path for chunk in chunks for path in recorder.record(chunk).get("made", ())]
