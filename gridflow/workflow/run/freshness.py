"""The one rule of freshness: an instance is current if its command, the files that it read and those it made stand."""

from __future__ import annotations

import functools
import os
import shutil
from collections.abc import Callable

from gridflow.workflow.plan.model import Barrier, Instance, Node, Plan, Step, digest, instances_of
from gridflow.workflow.plan.paths import PathIndex, index_of
from gridflow.workflow.plan.readers import Reading
from gridflow.workflow.read.text import Glob, path_key
from gridflow.workflow.run.checkpoint import Checkpoint, InstanceRecord, recorded_outputs, run_number
from gridflow.workflow.run.forecast import Forecast, Progress, Skip
from gridflow.workflow.run.inputs import Inputs
from gridflow.workflow.run.leftovers import Leftovers, is_set_aside, named
from gridflow.workflow.run.outputs import Outputs
from gridflow.workflow.run.protection import Protection, describe_protected
from gridflow.workflow.run.stamps import FOLDER, Stamps
from gridflow.workflow.run.temporary import Temporaries
from gridflow.workflow.run.touch import Toucher
from gridflow.workflow.run.upgrade import FirstFormat, is_first_format

_NO_RECORD: InstanceRecord = {}
_LACKS_SAMPLES = Skip("it needs samples that --samples leaves out", False)
# The status with which a shell says that it has no such program.
_NOT_FOUND = 127


class Freshness:
    """Answers before a run and during it, so that a dry run and the run cannot disagree."""

    def __init__(
        self,
        plan: Plan,
        checkpoint: Checkpoint,
        stamps: Stamps,
        progress: Progress,
        first_format: FirstFormat,
        confirm: Callable[[], None],
    ) -> None:
        self.plan, self.checkpoint, self.stamps, self.progress = plan, checkpoint, stamps, progress
        self.leftovers = Leftovers(plan, checkpoint, stamps)
        self.temporaries = Temporaries(plan, checkpoint.records, stamps, progress.skipped)
        self.inputs = Inputs(plan, stamps, self.leftovers, self.temporaries)
        self.outputs = Outputs(plan, stamps, self.leftovers, self.inputs, confirm)
        self.protection = Protection(plan, checkpoint.records, stamps, self.outputs)
        self.wanted_again: set[Instance] = set()
        """Those whose temporary files are needed, whether they have gone or not."""
        self._maybe_wanted: set[Instance] = set()
        self.confirm = confirm
        """Comes before each change of a file, and raises once another run has taken over."""
        self.first_format = first_format
        first_format.plan = plan
        self._records, self._directory = checkpoint.records, plan.directory
        self._toucher: Toucher | None = None
        if plan.site.options.touch:
            script = self.leftovers.rule_file.name
            self._toucher = Toucher(checkpoint.records, stamps, self.outputs, self.temporaries, script)
        self._after: dict[Step, str] = {}
        self._skipped: set[Instance] = set()
        self._without_samples: set[Node] = set()
        """Those that are skipped since --samples leaves out what they read."""
        self._may_lack_samples: set[Node] = set()
        self.forecast = self._forecast()
        self.forget_looks()

    def anew(self, plan: Plan | None = None) -> Freshness:
        """The judgement after the plan has grown, or the disk has changed."""
        return Freshness(
            plan or self.plan, self.checkpoint, self.stamps, self.progress, self.first_format, self.confirm
        )

    def evidence(self, instance: Instance) -> InstanceRecord:
        """What has to stay the same for a result to stand."""
        step = instance.step
        evidence = {"definition": step.definition, "text": step.text, "files": instance.fingerprint()}
        optional = {
            "config": step.config,
            "inputs": self.inputs.versions(instance, may_read=False),
            "after": step.after and self._after_digest(step),
        }
        return evidence | {key: value for key, value in optional.items() if value}

    def difference(self, instance: Instance, then: InstanceRecord, pending: set[Node] | None = None) -> str | None:
        """How the instance has changed since an attempt at it began, apart from what the `pending` may yet change."""
        step = instance.step
        if then["definition"] != step.definition:
            return "its rule changed"
        for key, value in step.config.items():
            if then.get("config", _NO_RECORD).get(key) != value:
                return f"config.{key} changed"
        if instance not in self.plan.held and then["files"] != instance.fingerprint():
            return "its list of files or its wildcards changed"
        if is_first_format(then):
            return None if pending else self.first_format.difference(instance, then, self.inputs)
        if instance in self.plan.held:
            return None
        if then["text"] != step.text:
            return "its command changed"
        paths = (*instance.inputs, *instance.watched)
        if len(versions := then.get("inputs", ())) != len(paths):
            return "its list of files or its wildcards changed"
        for path, version in zip(paths, versions, strict=True):
            if path in instance.marks.ancient or (pending and self._may_change(instance, path, pending)):
                continue
            if self.inputs.version(step, path) != version:
                return f"input {path} changed"
        if step.after and not pending and then.get("after") != self._after_digest(step):
            return "something that it depends on has run or changed since"
        return None

    def reason_to_run(self, instance: Instance, pending: set[Node] | None = None) -> str | None:
        """`pending` holds what is to run before it. Without any, `None` means that it is current."""
        if flag := self.forcing(instance):
            return f"{flag} asks for it"
        reason = self._why_outdated(instance, pending)
        if reason and self._toucher and not pending and self._toucher.can_accept(instance):
            if self.missing_input(instance):
                return reason
            serial = self._records.get(instance.name, _NO_RECORD).get("done", _NO_RECORD).get("serial", 0)
            self._note_done(instance, serial, self._toucher.accept(instance))
            self.progress.touched.append(instance)
            return None
        return reason

    def forcing(self, instance: Instance) -> str | None:
        """The flag that has it run whatever its record says, unless this run has seen to that."""
        flag = "--rerun" if self.plan.site.options.rerun else "--force" if instance in self.plan.forced else None
        return None if instance.name in self.progress.ran else flag

    def repeated_run(self, instance: Instance) -> int | None:
        """The `run_number` of its last job, if it runs only to bring back that one's temporary files."""
        done = self._records.get(instance.name, _NO_RECORD).get("done")
        is_repeat = done and instance in self.wanted_again and not self.difference(instance, done)
        return run_number(done) if done and is_repeat else None

    def missing_input(self, instance: Instance, looks_again: bool = False) -> str | None:
        """One that it cannot start without. A rule that its condition skips holds nothing up."""
        return self.inputs.missing(instance, looks_again, self._is_switched_off)

    def forget_looks(self) -> None:
        """Before an instance runs, or after one has run, that others may have been judged by."""
        self.inputs.forget_listings()
        self._after.clear()

    def skip(self, instance: Instance) -> str | None:
        """To be asked once everything that the instance needs is done."""
        step = instance.step
        if step.condition and not step.condition.holds(functools.partial(self.inputs.exists, step), instance.wildcards):
            return self._note_skip(instance, Skip(f"its condition is false: {step.condition.text}", True, True))
        if step.rule.optional and (path := self.inputs.missing(instance, looks_again=bool(self.progress.started))):
            return self._note_skip(instance, Skip(f"it is optional, and {path} does not exist", True))
        if (
            step.program
            and self._records.get(instance.name, _NO_RECORD).get("exit_status") == _NOT_FOUND
            and not shutil.which(step.program)
        ):
            return self._note_skip(instance, Skip(f"no rule names it, and {step.program} is not installed", True))
        if step.rule.optional and instance.counts and not instance.inputs:
            return self._note_skip(instance, Skip("it is optional, and every input is empty", True))
        if self.plan.site.options.samples and self._lacks_samples(instance):
            return self._note_skip(instance, _LACKS_SAMPLES)
        return None

    def _why_outdated(self, instance: Instance, pending: set[Node] | None) -> str | None:
        record = self._records.get(instance.name, _NO_RECORD)
        if "done" not in record:
            is_found = "ran" not in record and instance.results and not self.outputs.missing(instance)
            return None if is_found and (pending or self._accept(instance)) else _why_not_done(record)
        done = record["done"]
        if reason := self._spoiled_output(instance, done) or self.difference(instance, done, pending):
            return reason
        if is_first_format(done) and not pending:
            self._note_done(instance, done["serial"], self.first_format.members(instance))
        return None

    def _is_switched_off(self, path: str) -> bool:
        skips = [self.progress.skipped.get(maker.name) for maker in self.plan.outputs.overlapping(path)]
        is_off = bool(skips) or any(self.plan.unmade.overlapping(path))
        return is_off and all(skip and skip.is_by_condition for skip in skips)

    def _forecast(self) -> Forecast:
        if not self._toucher:
            self.wanted_again.update(one for one in self.plan.named if self._lacks_output(one))
        forecast = self._look_ahead()
        while not self._toucher and self._want(forecast):
            forecast = self._look_ahead()
        self._find_obstacles(forecast)
        self._find_protected(forecast)
        return forecast

    def _lacks_output(self, target: Instance) -> bool:
        is_temporary = target in self.temporaries.readers.paths and not target.step.makes_chunks
        return is_temporary and bool(self.outputs.missing(target))

    def _look_ahead(self) -> Forecast:
        forecast = Forecast(skipped=dict(self.plan.skipped))
        to_run, unsure, progress = forecast.to_run, forecast.unsure, self.progress
        pending: set[Node] = set()
        forcing: set[Node] = set()
        for node in self.plan.nodes:
            first = next(filter(pending.__contains__, node.needs), None) if pending else None
            if isinstance(node, Barrier):
                if isinstance(first, Instance):
                    to_run[node] = first.name
                    unsure.update([node] * all(need in unsure or need not in pending for need in node.needs))
                    self._may_lack_samples.update([node] * (not self._may_lack_samples.isdisjoint(node.needs)))
            elif node.name in progress.settled:
                if skip := progress.skipped.get(node.name):
                    forecast.skipped[node] = self._note_skip(node, skip)
            elif node.name in progress.started:
                to_run[node] = "it has been started"
            elif node in self.plan.held and self._needs_one_without_samples(node):
                forecast.skipped[node] = self._note_skip(node, _LACKS_SAMPLES)
            elif first or node in self.plan.held:
                self._foresee(node, first, pending, forecast, not forcing.isdisjoint(node.step.after))
            elif reason := self.skip(node):
                forecast.skipped[node] = reason
            elif reason := self.reason_to_run(node):
                to_run[node] = reason
            elif node in self._maybe_wanted:
                to_run[node] = f"output {self.temporaries.first_gone(node)} is missing"
                unsure.add(node)
            if node in to_run:
                pending.add(node)
                is_new_run = (
                    not forcing.isdisjoint(node.needs) if isinstance(node, Barrier) else node not in self.wanted_again
                )
                forcing.update([node] * (is_new_run and node not in unsure))
        return forecast

    def _foresee(
        self, instance: Instance, first: Node | None, pending: set[Node], forecast: Forecast, is_forced: bool
    ) -> None:
        """`is_forced` says that something in its `depends_on` is sure to run."""
        step, is_held = instance.step, instance in self.plan.held
        name = first.name if isinstance(first, Instance) else forecast.to_run[first] if first else ""
        waiting = "it is known only at run time" if is_held else f"{name} runs before it"
        reason = self.reason_to_run(instance, pending | {instance} if is_held and not pending else pending)
        forecast.to_run[instance] = reason or waiting
        if self.plan.site.options.samples and (
            is_held or self._lacks_samples(instance) or not self._may_lack_samples.isdisjoint(instance.needs)
        ):
            self._may_lack_samples.add(instance)
        may_be_skipped = step.condition or step.rule.optional or instance in self._may_lack_samples
        if is_held or may_be_skipped or not (reason or is_forced):
            forecast.unsure.add(instance)

    def _want(self, forecast: Forecast) -> bool:
        """Temporary files that have gone are made again only for what has to run. Whether more are found to be."""
        count, readers = len(self.wanted_again) + len(self._maybe_wanted), self.temporaries.readers
        pending = [(one, one not in forecast.unsure) for one in readers.of_reader if one in forecast.to_run]
        seen: dict[bool, set[Reading]] = {True: set(), False: set()}
        for reader, is_sure in pending:
            for maker in self.temporaries.gone_needs(reader, seen[is_sure]):
                wanted = self.wanted_again if is_sure else self._maybe_wanted
                if maker not in wanted and maker.name not in self.progress.settled:
                    wanted.add(maker)
                    pending.append((maker, is_sure and not (maker.step.condition or maker.step.rule.optional)))
            seen[is_sure].update(readers.of_reader.get(reader, ()))
        return len(self.wanted_again) + len(self._maybe_wanted) > count

    def _find_protected(self, forecast: Forecast) -> None:
        for node, reason in forecast.to_run.items():
            if isinstance(node, Barrier) or node in forecast.unsure or node.name in self.progress.started:
                continue
            if keys := self.protection.in_the_way(node):
                forecast.protected.append(describe_protected(node.name, keys, reason))

    def _find_obstacles(self, forecast: Forecast) -> None:
        """Those that are known already. A file that a job of this run will replace is none."""
        if not self.checkpoint.header:
            return
        will_match = functools.cache(
            lambda glob: any(one in forecast.to_run for one in self.plan.outputs.overlapping(glob))
        )
        for node in forecast.to_run:
            if isinstance(node, Barrier):
                continue
            # While the plan can grow, a file is known to be in the way only of what starts at once.
            if not self.plan.is_final and (
                node in self.plan.held
                or node.name in self.progress.started
                or any(map(forecast.to_run.__contains__, node.needs))
            ):
                continue
            if node in forecast.unsure and (node.step.rule.optional or node.step.condition):
                continue
            if not (node.step.after and any(map(forecast.to_run.__contains__, node.step.after))) and (
                keys := [key for key in self.inputs.in_the_way(node, will_match) if self._stays(key, forecast)]
            ):
                forecast.in_the_way[node] = keys

    def _stays(self, key: str, forecast: Forecast) -> bool:
        is_replaced = any(map(forecast.to_run.__contains__, self.plan.outputs.covering(key)))
        return not is_replaced and not self.leftovers.is_left_out(key)

    def _needs_one_without_samples(self, instance: Instance) -> bool:
        without = self._without_samples
        return bool(without) and any(not without.isdisjoint(instances_of(need)) for need in instance.needs)

    def _lacks_samples(self, instance: Instance) -> bool:
        if self._needs_one_without_samples(instance):
            return True
        keys = self.inputs.in_the_way(instance) if self.leftovers.files else []
        return any(map(self.leftovers.is_left_out, keys))

    def _note_skip(self, instance: Instance, skip: Skip) -> str:
        self.progress.skipped[instance.name] = skip
        self._skipped.add(instance)
        if skip.leaves_leftovers:
            self.leftovers.add_skipped(instance)
        else:
            self._without_samples.add(instance)
        return skip.reason

    def _may_change(self, instance: Instance, path: str, pending: set[Node]) -> bool:
        key = path_key(path, self._directory)
        if not pending.isdisjoint(instance.step.after):
            return True
        if type(path) is Glob or key in self.plan.outputs.folders or os.path.isdir(self.stamps.path(key)):
            return True
        return not pending.isdisjoint(self.plan.outputs.covering(key))

    def _spoiled_output(self, instance: Instance, done: InstanceRecord) -> str | None:
        """An output that a person has changed is not spoiled: it stands, and is noted."""
        keys = [path_key(path, self._directory) for path in instance.results if type(path) is not Glob]
        members = done.get("members", ())
        if len(keys) < len(instance.results) and not members and (path := self.outputs.missing(instance)):
            return f"output {path} is missing"
        for key in (*keys, *members):
            if not (stamp := self.stamps.look(key)):
                may_be_gone = self.temporaries.stands_in(instance, key) and instance not in self.wanted_again
                if may_be_gone or (key not in keys and os.path.islink(self.stamps.path(key))):
                    continue
                return f"output {key} is missing"
            if stamp.owner != instance.name and stamp.owner and stamp.size != FOLDER:
                return f"output {key} has been made by {stamp.owner} since"
            if isinstance(stamp.made, int) and stamp.made != stamp.version:
                if instance.step.rule.checksum:
                    return f"output {key} no longer has its checksum"
                self.progress.edited[key] = instance.name
        return None

    def _accept(self, instance: Instance) -> bool:
        """Outputs that gridflow has never had a hand in are judged as make would."""
        named_needs = (one for need in instance.step.after for one in instances_of(need))
        if instance.step.after and any(one.name in self.progress.started for one in named_needs):
            return False
        times = []
        for path in instance.results:
            if any(self._unfinished.overlapping(path)):
                return False
            contents = self.outputs.contents(instance, path)
            is_link = os.path.islink(self.stamps.path(path_key(path, self._directory)))
            # A folder can be there for another reason, and then says nothing of this instance's work.
            if not contents.files() or (contents.is_common_folder and not is_link):
                return False
            keys = [] if is_link and contents.is_common_folder else contents.files()
            for key in keys or [path_key(path, self._directory)]:
                stamp, status = self.stamps.known.get(key), self.stamps.status(key)
                # Even after an edit, what another instance made may come from another command.
                if stamp and stamp.owner:
                    return False
                times += [status.st_mtime_ns] if status else []
        if self.missing_input(instance) or self.inputs.newest(instance) > min(times, default=0):
            return False
        self._note_done(instance, 0, self.outputs.accept(instance))
        self.progress.supplied.append(instance.name)
        return True

    @functools.cached_property
    def _unfinished(self) -> PathIndex[bool]:
        """The outputs of the jobs that began and did not complete, under whatever name."""
        records = (record for record in self._records.values() if "ran" in record and "done" not in record)
        return index_of((path for record in records for path in recorded_outputs(record)), self._directory)

    def _note_done(self, instance: Instance, serial: int, members: list[str]) -> None:
        done = {**self.evidence(instance), "serial": serial, **({"members": members} if members else {})}
        self.checkpoint.update({"name": instance.name, "done": done})
        self.progress.has_news = True
        self.progress.accepted.append(instance)

    def _after_digest(self, step: Step) -> str:
        """What `depends_on` names may write files that it does not declare, so each of its runs counts."""
        if step not in self._after:
            lines = []
            for need in (one for node in step.after for one in instances_of(node)):
                done = _NO_RECORD if need in self._skipped else self._records.get(need.name, {}).get("done", {})
                keys = (*(path_key(path, self._directory) for path in need.products), *done.get("members", ()))
                stamps = filter(None, map(self.stamps.known.get, keys)) if done else ()
                lines.append(f"{need.name} {run_number(done)} {[stamp.version for stamp in stamps]}")
            self._after[step] = digest("\0".join(sorted(lines)))
        return self._after[step]


def describe_obstacle(reader: str, keys: list[str]) -> str:
    advice = "move it away" if all(map(is_set_aside, keys)) else "see `gridflow clean --leftovers`, or move it away"
    return f"{reader} would read the leftover {named(keys)}, which no instance makes any more: {advice}"


def _why_not_done(record: InstanceRecord) -> str:
    if "attempt" in record:
        return "the last run left its job behind, which is adopted if nothing has changed"
    if (state := record.get("state", "waiting")) in ("waiting", "blocked", "skipped"):
        return "it has not run yet"
    return f"it did not complete last time ({state})"
