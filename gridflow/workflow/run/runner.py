"""Hands each instance to the engine as soon as all that it needs is done, and takes in the results."""

from __future__ import annotations

import itertools
import os
import shutil
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from enum import Enum
from typing import cast

from gridflow.call import launch
from gridflow.engine import interrupts
from gridflow.errors import BackendError, ConfigError
from gridflow.job import Job, describe_failure
from gridflow.messages import Messages
from gridflow.model import Request, Result, State, Task
from gridflow.model.lifecycle import CANCELLED_FROM_OUTSIDE
from gridflow.workflow.plan.model import Barrier, Instance, Node, Plan, plain_paths
from gridflow.workflow.read.manifests import read_manifest
from gridflow.workflow.read.secrets import masked
from gridflow.workflow.run.checkpoint import BLOCKED, INCOMPLETE, WAITING
from gridflow.workflow.run.freshness import describe_obstacle
from gridflow.workflow.run.gate import Gate
from gridflow.workflow.run.protection import describe_protected
from gridflow.workflow.run.recorder import Recorder
from gridflow.workflow.run.remaking import Remaking
from gridflow.workflow.run.room import why_no_room
from gridflow.workflow.run.rule_logs import copy_log, has_earlier_log, mask_log, write_benchmark
from gridflow.workflow.run.sweeper import Sweeper
from gridflow.workflow.show.failures import Failures
from gridflow.workflow.show.progress import PlainProgress

_TICK = 0.25
# Looking at every job in flight must stay a small part of the time, however many there are.
_TICK_PER_JOB = 5e-5


class Signal(Enum):
    CANCEL = "cancel"


Event = Job | Signal


class Runner:
    def __init__(
        self, recorder: Recorder, view: PlainProgress, events: Messages[Event], grow: Callable[[], None]
    ) -> None:
        """`grow` gives the recorder the plan that follows from the questions which can be answered by now."""
        self._recorder, self._view, self._events, self._grow_plan = recorder, view, events, grow
        self._directory = recorder.plan.directory
        self._progress = recorder.freshness.progress
        self._unmet: dict[Node, int] = {}
        self._followers: dict[Node, list[Node]] = defaultdict(list)
        self._ready: deque[Node] = deque()
        self._in_flight: dict[Job, Instance] = {}
        self._parked: list[Instance] = []
        """Those that are to run again once no job reads their outputs."""
        self._hooks: dict[Job, tuple[Instance, str]] = {}
        self._recorded: list[Job] = []
        self._failed: list[str] = []
        self._answered: Node | None = None
        self._dead_end: str | None = None
        self._failures = Failures(view.say)
        self._ending = "completed"
        self._stop_cause = ""
        """Why the run stops early, as the jobs that it stops are to say. The first reason counts."""
        self._next_tick = 0.0
        self._schedule()

    @property
    def _plan(self) -> Plan:
        return self._recorder.plan

    @property
    def _is_stopping(self) -> bool:
        return bool(self._stop_cause)

    def _stop_for(self, cause: str) -> None:
        self._stop_cause = self._stop_cause or cause

    def run(self) -> str:
        """How the run ended: completed, failed or cancelled."""
        try:
            self._work()
            self._stop()
            self._wait_for_hooks()
        except KeyboardInterrupt:
            self._stop_for(interrupts.CANCEL.cause)
            self._end("interrupted by Ctrl-C")
            raise
        except (ConfigError, BackendError) as error:
            self._ending = "failed"
            self._stop_for(f"it was stopped because the run could not go on: {self._masked(error)}")
            self._end(str(error))
            raise
        self._end()
        return self._ending

    def _work(self) -> None:
        # A request to cancel may have come while environments were built.
        if self._events:
            self._take_events()
        while not self._is_stopping:
            self._launch_ready()
            if self._in_flight:
                self._take_events()
            elif not self._is_stopping and self._remaking.reopen_doubted():
                self._grow_plan()
                self._schedule()
            else:
                return

    def _end(self, cause: str | None = None) -> None:
        if cause:
            self._ending = "failed" if self._ending == "failed" else "cancelled"
            self._stop()
            launch.stop(list(self._hooks), cause=self._stop_cause)
            for node in self._unmet:
                if isinstance(node, Instance) and self._recorder.record(node)["state"] == State.PENDING:
                    self._recorder.change(node, INCOMPLETE, cause=cause)
        elif self._failed and self._plan.held:
            for node in self._unmet:
                self._block(node, self._dead_end or f"{self._failed[0]} did not complete")
        if not cause and self._ending != "cancelled":
            self._sweeper.sweep(has_succeeded=self._ending == "completed")
        self._failures.summarise()
        self._recorder.end(self._ending)
        self._tick()

    def _schedule(self) -> None:
        """Line up what the plan has left to do, beside the jobs that are in flight."""
        plan, to_run = self._plan, self._recorder.freshness.forecast.to_run
        self._unmet, self._followers = {}, defaultdict(list)
        for node in to_run:
            needs = [need for need in node.needs if need in to_run]
            # One that is held waits for the next plan.
            self._unmet[node] = len(needs) + (node in plan.held)
            for need in needs:
                self._followers[need].append(node)
        started = {plan.by_name.get(name) for name in self._progress.started}
        self._ready = deque(node for node, unmet in self._unmet.items() if not unmet and node not in started)
        self._in_flight.update({job: plan.by_name.get(one.name, one) for job, one in self._in_flight.items()})
        freshness, self._parked = self._recorder.freshness, []
        self._gate = Gate(plan, freshness.temporaries.readers, self._in_flight.values())
        self._sweeper, self._remaking = Sweeper(self._recorder), Remaking(freshness)
        for instance in filter(None, map(plan.by_name.get, self._failed)):
            self._block_followers(instance)

    def _launch_ready(self) -> None:
        started: list[Instance] = []
        tasks: list[Task] = []
        self._ready += self._parked
        self._parked = []
        self._gate.begin_round()
        while not self._is_stopping:
            if self._answered:
                self._launch(started, tasks)
                started, tasks = [], []
                self._grow(self._answered)
            elif not (instance := self._next_ready()):
                if not self._answered:
                    break
            elif self._remaking.is_read_now(instance, itertools.chain(self._in_flight.values(), started)):
                self._parked.append(instance)
            elif not self._settles_without_job(instance) and (task := self._start(instance)):
                self._gate.enter(instance)
                started.append(instance)
                tasks.append(task)
        self._sweeper.sweep()
        self._launch(started, tasks)

    def _next_ready(self) -> Instance | None:
        while self._ready and not self._answered:
            if isinstance(node := self._ready.popleft(), Barrier):
                self._release(node)
            # The job of an open attempt is out there already.
            elif "attempt" in self._recorder.record(node) or not self._gate.holds(node):
                return node
        return None if self._answered else self._gate.admit()

    def _start(self, instance: Instance) -> Task | None:
        try:
            for path in filter(None, (instance.log, *plain_paths(instance.marks.extras))):
                self._recorder.confirm()
                os.makedirs(os.path.dirname(os.path.join(self._directory, path)), exist_ok=True)
            return self._recorder.start(instance)
        except (PermissionError, FileExistsError, NotADirectoryError, shutil.Error) as error:
            self._fail_without_job(instance, f"its outputs and its log could not be made ready: {error}")
            return None

    def _launch(self, instances: list[Instance], tasks: list[Task]) -> None:
        if not tasks:
            return
        # A job on a cluster outlives a crash of this machine, and so must the record by which it is adopted.
        self._recorder.flush(durably=not self._plan.site.is_local)
        jobs = launch.launch(tasks)
        self._in_flight.update(zip(jobs, instances, strict=True))
        for job in jobs:
            job.add_done_callback(self._on_done)

    def _grow(self, answered: Node) -> None:
        self._answered = None
        plan = self._plan
        try:
            self._grow_plan()
        except ConfigError as error:
            question = plan.questions.pop(answered)
            name = question.name if isinstance(question, Instance) else question.step.rule.name
            self._dead_end = f"the run cannot go on with what {name} has found"
            self._view.say(f"{self._dead_end}: {self._masked(error)}")
            self._failed.append(name)
            self._ending = "failed"
            if not plan.site.options.keep_going:
                self._stop_for(f"it was stopped because {self._dead_end}")
        else:
            self._schedule()

    def _settles_without_job(self, instance: Instance) -> bool:
        """The forecast could not know what the jobs before the instance would make."""
        recorder, freshness = self._recorder, self._recorder.freshness
        if makers := self._remaking.awaited_by(instance):
            self._wait_for(makers, instance)
            return True
        if reason := freshness.skip(instance):
            recorder.skip(instance, reason)
            self._release(instance)
            return True
        if not (reason := freshness.reason_to_run(instance)):
            recorder.keep(instance)
            self._release(instance)
            return True
        protected, makers = freshness.protection.in_the_way(instance), self._remaking.gone_needs(instance)
        if makers and not protected and not any(self._remaking.has_asked(instance, maker) for maker in makers):
            self._make_again(makers, instance)
            return True
        self._progress.started.add(instance.name)
        self._progress.ran.add(instance.name)
        if protected or (keys := freshness.inputs.in_the_way(instance)):
            # A clean run would have its outputs, even if its rule is not required.
            self._ending = "failed"
            cause = describe_protected("it", protected, reason) if protected else describe_obstacle("it", keys)
            self._fail_without_job(instance, cause)
        elif makers:
            self._fail_without_job(instance, f"a temporary file of {makers[0].name} went again before it was read")
        elif path := freshness.missing_input(instance, looks_again=True):
            self._fail_without_job(instance, f"its input {path} is missing{self._why_missing(path)}")
        elif not instance.step.command:
            recorder.complete_without_job(instance)
            self._release(instance)
        else:
            return False
        return True

    def _make_again(self, makers: list[Instance], reader: Instance) -> None:
        self._wait_for(makers, reader)
        for maker in makers:
            if self._remaking.ask(reader, maker):
                self._unmet[maker] = 0
                self._sweeper.open(maker)
                self._recorder.change(maker, WAITING)
                self._ready.append(maker)

    def _wait_for(self, makers: list[Instance], instance: Instance) -> None:
        self._unmet[instance] = len(makers)
        for maker in makers:
            self._followers[maker].append(instance)
            if maker.name in self._failed:
                self._block_followers(maker)

    def _why_missing(self, path: str) -> str:
        makers = self._plan.outputs.overlapping(path)
        return ", since a rule was skipped" if any(one.name in self._progress.skipped for one in makers) else ""

    def _fail_without_job(self, instance: Instance, cause: str) -> None:
        self._recorder.fail_without_job(instance, cause)
        self._failures.without_job(instance, cause)
        self._fail(instance)

    def _checked(self, instance: Instance, result: Result) -> Result:
        """The engine has looked for plain outputs, and knows nothing of globs and manifests."""
        outputs = self._recorder.freshness.outputs
        if not instance.step.request.local:
            outputs.look_again(instance)
        # Now, since discarding what the job has written makes room again.
        if result.state in (State.FAILED, State.LOST) and (why := why_no_room(self._recorder.folder)):
            return replace(result, cause="; ".join(filter(None, (result.cause, why))))
        if result.state is not State.COMPLETED:
            return result
        try:
            if path := outputs.missing(instance):
                raise ConfigError(f"its output {path} is missing")
            if instance.manifest:
                read_manifest(os.path.join(self._directory, instance.manifest))
            if instance.marks.benchmark:
                write_benchmark(instance, result, self._recorder.confirm)
        except ConfigError as error:
            return replace(result, state=State.FAILED, cause=self._masked(error))
        return result

    def _masked(self, error: Exception) -> str:
        """An error in a manifest quotes what a job has written."""
        return masked(str(error), {secret.value for step in self._plan.steps for secret in step.secrets.values()})

    def _on_done(self, future: Future[Result]) -> None:
        """Runs in the engine's thread, before it fills the place that the job has left."""
        job = cast(Job, future)
        instance = self._in_flight.get(job)
        is_failure = job.state not in (State.COMPLETED, State.CANCELLED)
        self._events.put(job)
        if instance and is_failure and self._is_fatal(instance) and not self._is_stopping:
            self._stop_for(_stopped_by(instance))
            launch.cancel(list(self._in_flight), self._stop_cause)

    def _is_fatal(self, instance: Instance) -> bool:
        return instance.step.rule.required and not self._plan.site.options.keep_going

    def _take_events(self) -> None:
        events = list(self._events.take(self._next_tick - time.monotonic()))
        self._recorder.confirm()
        self._recorder.freshness.outputs.forget_listings()
        self._recorder.freshness.inputs.job_has_ended()
        for event in events:
            if event is Signal.CANCEL:
                self._stop_for(CANCELLED_FROM_OUTSIDE)
                self._ending = "cancelled"
            elif isinstance(event, Job) and event in self._in_flight:
                self._settle(event)
            elif isinstance(event, Job) and event in self._hooks:
                self._settle_hook(event)
        self._recorder.flush()
        if time.monotonic() >= self._next_tick:
            self._tick()

    def _tick(self) -> None:
        for job, instance in self._in_flight.items():
            if job.id and not (state := job.state).is_final:
                record = self._recorder.record(instance)
                if (record["state"], record.get("job_id")) != (state, job.id):
                    self._recorder.change(instance, state, job_id=job.id, log=self._recorder.relative(job._log))
        # Until it is collected, the engine keeps a result for the next run to adopt.
        self._recorder.flush(durably=True)
        recorded, self._recorded = self._recorded, []
        launch.collect(recorded)
        self._view.show()
        self._next_tick = time.monotonic() + _TICK + _TICK_PER_JOB * len(self._in_flight)

    def _settle(self, job: Job) -> None:
        self._recorder.confirm()
        instance, result = self._in_flight[job], launch.outcome(job, collect=False)
        # On `gridflow cancel`, the engine may have ended the job before this run came to stop it.
        was_stopped = job.cancelled() or (self._ending == "cancelled" and result.state is State.CANCELLED)
        own_log, record = instance.own_log(), self._recorder.record(instance)
        if has_earlier_log(instance, record):
            own_log = None
            self._recorder.change(instance, record["state"], own_log=None)
        mask_log(instance)
        if "attempt" in self._recorder.record(instance):
            if not was_stopped:
                copy_log(instance, result, self._recorder.confirm)
            self._recorder.freshness.outputs.claim_log(instance)
            result = self._checked(instance, result)
            self._recorder.finish(instance, result, was_stopped)
        del self._in_flight[job]
        self._gate.leave(instance)
        self._recorded.append(job)
        if was_stopped:
            return
        if result.state is State.COMPLETED:
            self._release(instance, awaits_hook=self._run_hook(instance, "on_success"))
        else:
            self._failures.of_job(instance, result, own_log)
            self._run_hook(instance, "on_failure")
            self._fail(instance, was_cancelled=result.state is State.CANCELLED)

    def _release(self, node: Node, awaits_hook: bool = False) -> None:
        if isinstance(node, Instance):
            self._progress.settled.add(node.name)
            self._remaking.finish(node, self._unmet)
            if not awaits_hook:
                self._sweeper.close(node)
        if node in self._plan.questions:
            self._answered = node
        for follower in self._followers.pop(node, ()):
            self._unmet[follower] -= 1
            if not self._unmet[follower]:
                self._ready.append(follower)

    def _fail(self, instance: Instance, was_cancelled: bool = False) -> None:
        if instance.step.rule.required and self._ending == "completed":
            self._ending = "failed"
        if self._is_fatal(instance):
            self._stop_for(_stopped_by(instance, was_cancelled))
        self._failed.append(instance.name)
        self._block_followers(instance)

    def _block_followers(self, instance: Instance) -> None:
        pending: list[Node] = [instance]
        while pending:
            for follower in self._followers.pop(pending.pop(), ()):
                pending.append(follower)
                self._block(follower, f"{instance.name} did not complete")

    def _block(self, node: Node, cause: str) -> None:
        if isinstance(node, Instance) and node in self._unmet and self._recorder.record(node)["state"] == WAITING:
            self._recorder.change(node, BLOCKED, cause=cause)

    def _stop(self) -> None:
        if jobs := list(self._in_flight):
            self._view.show()
            launch.stop(jobs, cause=self._stop_cause)
            self._recorder.freshness.outputs.forget_listings()
            for job in jobs:
                self._settle(job)

    def _run_hook(self, instance: Instance, key: str) -> bool:
        if has_hook := bool(instance.step.hooks.get(key)):
            rule = instance.step.request
            kind = f"{rule.kind}:{key}"
            request = Request(rule.directory, rule.variables, settings=rule.settings, kind=kind, script=rule.script)
            request = replace(request, local=True, reattach=False, pipefail=rule.pipefail)
            (job,) = launch.launch([instance.hook_task(key, request)])
            self._hooks[job] = instance, key
            job.add_done_callback(self._on_done)
        return has_hook

    def _settle_hook(self, job: Job) -> None:
        (instance, key), result = self._hooks.pop(job), launch.outcome(job)
        label = f"{instance.name}:{key}"
        if instance.name in self._progress.settled:
            self._sweeper.close(instance)
        if result.state is not State.COMPLETED and self._ending != "cancelled":
            self._view.say(f"{label} failed, which does not change its rule's result: {describe_failure(result)}")

    def _wait_for_hooks(self) -> None:
        while self._hooks and self._ending != "cancelled":
            self._take_events()
        launch.stop(list(self._hooks), cause=CANCELLED_FROM_OUTSIDE)


def _stopped_by(instance: Instance, was_cancelled: bool = False) -> str:
    return f"it was stopped because {instance.name} {'was cancelled' if was_cancelled else 'failed'}"
