"""Hands each instance to the engine as soon as all that it needs is done, and takes in the results."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import shutil
import time
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import replace
from enum import Enum
from typing import cast

from gridflow.call import launch
from gridflow.errors import BackendError, ConfigError
from gridflow.job import Job, describe_failure
from gridflow.model import TAIL_BYTES, Request, Result, State, Task, read_log
from gridflow.workflow.plan.model import Barrier, Instance, Node, Plan
from gridflow.workflow.read.text import matches
from gridflow.workflow.run.checkpoint import BLOCKED, INCOMPLETE, SKIPPED, WAITING
from gridflow.workflow.run.freshness import reason_to_skip
from gridflow.workflow.run.recorder import Recorder
from gridflow.workflow.run.rule_logs import mask_log
from gridflow.workflow.show.progress import PlainProgress

logger = logging.getLogger(__name__)

_TICK = 0.25
# Looking at every job in flight must stay a small part of the time, however many there are.
_TICK_PER_JOB = 5e-5
_FAILURES_IN_FULL = 20


class Signal(Enum):
    CANCEL = "cancel"


Event = Job | Signal


class Runner:
    def __init__(self, plan: Plan, recorder: Recorder, view: PlainProgress, events: queue.SimpleQueue[Event]) -> None:
        self._plan, self._recorder, self._view, self._events = plan, recorder, view, events
        self._directory = plan.directory
        self._unmet: dict[Node, int] = {}
        self._followers: dict[Node, list[Node]] = defaultdict(list)
        for node in recorder.freshness.to_run:
            needs = [need for need in node.needs if need in recorder.freshness.to_run]
            self._unmet[node] = len(needs)
            for need in needs:
                self._followers[need].append(node)
        self._ready = deque(node for node, unmet in self._unmet.items() if not unmet)
        self._in_flight: dict[Job, Instance] = {}
        self._hooks: dict[Job, str] = {}
        self._recorded: list[Job] = []
        self._failures = 0
        self._ending = "completed"
        self._is_stopping = False
        self._next_tick = 0.0

    def run(self) -> str:
        """How the run ended: completed, failed or cancelled."""
        try:
            self._work()
            self._stop()
            self._wait_for_hooks()
        except KeyboardInterrupt:
            self._end("interrupted by Ctrl-C")
            raise
        except (ConfigError, BackendError) as error:
            self._ending = "failed"
            self._end(str(error))
            raise
        self._end()
        return self._ending

    def _work(self) -> None:
        # A request to cancel may have come while environments were built.
        if not self._events.empty():
            self._take_events()
        while not self._is_stopping:
            self._launch_ready()
            if not self._in_flight:
                return
            self._take_events()

    def _end(self, cause: str | None = None) -> None:
        if cause:
            self._ending = "failed" if self._ending == "failed" else "cancelled"
            self._stop()
            launch.stop(list(self._hooks))
            for node in self._unmet:
                if isinstance(node, Instance) and self._recorder.record(node)["state"] == State.PENDING:
                    self._recorder.change(node, INCOMPLETE, cause=cause)
        self._recorder.writer.add(state=self._ending)
        self._tick()

    def _launch_ready(self) -> None:
        started: list[Instance] = []
        tasks: list[Task] = []
        self._recorder.stamper.forget_listings()
        while self._ready and not self._is_stopping:
            node = self._ready.popleft()
            if isinstance(node, Barrier):
                self._release(node)
            elif not self._settles_without_job(node):
                if node.log:
                    self._recorder.confirm()
                    os.makedirs(os.path.dirname(os.path.join(self._directory, node.log)), exist_ok=True)
                started.append(node)
                tasks.append(self._recorder.start(node))
        if not tasks:
            return
        # A job on a cluster outlives a crash of this machine, and so must the record by which it is adopted.
        self._recorder.writer.flush()
        if not self._plan.site.is_local:
            self._recorder.writer.sync()
        jobs = launch.launch(tasks)
        self._in_flight.update(zip(jobs, started, strict=True))
        for job in jobs:
            job.add_done_callback(self._on_done)

    def _settles_without_job(self, instance: Instance) -> bool:
        if reason := reason_to_skip(instance, self._directory):
            self._recorder.change(instance, SKIPPED, cause=reason)
            self._release(instance)
        elif path := self._skipped_input(instance):
            self._recorder.change(
                instance, State.FAILED, cause=f"its input {path} is missing, since a rule was skipped"
            )
            self._view.say(f"{instance.name} failed: {self._recorder.record(instance)['cause']}")
            self._fail(instance)
        elif not instance.step.command:
            self._recorder.complete_without_job(instance)
            self._release(instance)
        else:
            return False
        return True

    def _skipped_input(self, instance: Instance) -> str | None:
        direct = (need for need in instance.needs if isinstance(need, Instance))
        skipped = {path for need in direct if self._recorder.record(need)["state"] == SKIPPED for path in need.outputs}
        return next((path for path in instance.inputs if path in skipped and not matches(path, self._directory)), None)

    def _on_done(self, future: Future[Result]) -> None:
        """Runs in the engine's thread, before it fills the place that the job has left."""
        job = cast(Job, future)
        instance = self._in_flight.get(job)
        is_failure = job.state not in (State.COMPLETED, State.CANCELLED)
        self._events.put(job)
        if instance and is_failure and self._is_fatal(instance) and not self._is_stopping:
            self._is_stopping = True
            for other in list(self._in_flight):
                other.cancel()

    def _is_fatal(self, instance: Instance) -> bool:
        return instance.step.rule.required and not self._plan.site.options.keep_going

    def _take_events(self) -> None:
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            events.append(self._events.get(timeout=max(0.0, self._next_tick - time.monotonic())))
        events += [self._events.get() for _ in range(self._events.qsize())]
        self._recorder.confirm()
        for event in events:
            if event is Signal.CANCEL:
                self._is_stopping, self._ending = True, "cancelled"
            elif isinstance(event, Job) and event in self._in_flight:
                self._settle(event)
            elif isinstance(event, Job) and event in self._hooks:
                self._settle_hook(event)
        self._recorder.writer.flush()
        if time.monotonic() >= self._next_tick:
            self._tick()

    def _tick(self) -> None:
        for job, instance in self._in_flight.items():
            if job.id and not (state := job.state).is_final:
                record = self._recorder.record(instance)
                if (record["state"], record.get("job_id")) != (state, job.id):
                    self._recorder.change(instance, state, job_id=job.id, log=self._recorder.relative(job._log))
        # Until it is collected, the engine keeps a result for the next run to adopt.
        self._recorder.writer.sync()
        recorded, self._recorded = self._recorded, []
        launch.collect(recorded)
        self._view.show()
        self._next_tick = time.monotonic() + _TICK + _TICK_PER_JOB * len(self._in_flight)

    def _settle(self, job: Job) -> None:
        self._recorder.confirm()
        instance, result = self._in_flight[job], launch.outcome(job, collect=False)
        # On `gridflow cancel`, the engine may have ended the job before this run came to stop it.
        was_stopped = job.cancelled() or (self._ending == "cancelled" and result.state is State.CANCELLED)
        mask_log(instance)
        if "attempt" in self._recorder.record(instance):
            self._recorder.finish(instance, result, was_stopped)
        del self._in_flight[job]
        self._recorded.append(job)
        if was_stopped:
            return
        self._copy_log(instance, result)
        if result.state is State.COMPLETED:
            self._run_hook(instance, "on_success")
            self._release(instance)
        else:
            self._report_failure(instance, result)
            self._run_hook(instance, "on_failure")
            self._fail(instance)

    def _release(self, node: Node) -> None:
        for follower in self._followers.pop(node, ()):
            self._unmet[follower] -= 1
            if not self._unmet[follower]:
                self._ready.append(follower)

    def _fail(self, instance: Instance) -> None:
        if instance.step.rule.required and self._ending == "completed":
            self._ending = "failed"
        self._is_stopping |= self._is_fatal(instance)
        pending: list[Node] = [instance]
        while pending:
            for follower in self._followers.pop(pending.pop(), ()):
                pending.append(follower)
                if isinstance(follower, Instance) and self._recorder.record(follower)["state"] == WAITING:
                    self._recorder.change(follower, BLOCKED, cause=f"{instance.name} did not complete")

    def _stop(self) -> None:
        self._is_stopping = True
        if jobs := list(self._in_flight):
            self._view.show()
            launch.stop(jobs)
            for job in jobs:
                self._settle(job)

    def _report_failure(self, instance: Instance, result: Result) -> None:
        self._failures += 1
        if self._failures <= _FAILURES_IN_FULL:
            note = "" if instance.step.rule.required else " (its rule is not required)"
            self._view.say(f"{instance.name} failed{note}: {describe_failure(result)}")
            if instance.log and instance.own_log():
                tail = read_log(os.path.join(self._directory, instance.log), TAIL_BYTES).splitlines()[-20:]
                self._view.say("\n    ".join([f"  end of {instance.log}:", *tail]))

    def _copy_log(self, instance: Instance, result: Result) -> None:
        """A log that the command does not write itself gets the job's output."""
        if instance.log and not instance.own_log():
            self._recorder.confirm()
            try:
                with open(os.path.join(self._directory, instance.log), "wb") as log:
                    for path in filter(None, (result.stdout_path, result.stderr_path)):
                        with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
                            shutil.copyfileobj(stream, log)
            except OSError as error:
                logger.warning("the log of %s could not be written: %s", instance.name, error)

    def _run_hook(self, instance: Instance, key: str) -> None:
        if instance.step.hooks.get(key):
            rule = instance.step.request
            kind = f"{rule.kind}:{key}"
            request = Request(rule.directory, rule.variables, settings=rule.settings, kind=kind, script=rule.script)
            request = replace(request, local=True, reattach=False)
            label = f"{instance.name}:{key}"
            (job,) = launch.launch([instance.hook_task(key, request)])
            self._hooks[job] = label
            job.add_done_callback(self._on_done)

    def _settle_hook(self, job: Job) -> None:
        label, result = self._hooks.pop(job), launch.outcome(job)
        if result.state is not State.COMPLETED and self._ending != "cancelled":
            self._view.say(f"{label} failed, which does not change its rule's result: {describe_failure(result)}")

    def _wait_for_hooks(self) -> None:
        while self._hooks and self._ending != "cancelled":
            self._take_events()
        launch.stop(list(self._hooks))
