"""Plays one history in one folder, and judges each of its runs."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from scripts.oracle.judge import Fault
from scripts.oracle.processes import sessions_in
from scripts.rig.queues import SlurmQueue
from scripts.rig.testbed import Testbed, wait_for
from scripts.rule_oracle import cluster, judge, paths, protection, provenance, render
from scripts.rule_oracle.changes import Definition, pick
from scripts.rule_oracle.commands import Gridflow, Hang, Reply
from scripts.rule_oracle.control import Control, Events
from scripts.rule_oracle.exemptions import MAY_RUN_AGAIN, circumstances
from scripts.rule_oracle.history import Change, Chore, HandChange, History, Round, SourceChange
from scripts.rule_oracle.model import Files, Instance, Model
from scripts.rule_oracle.person import Person
from scripts.rule_oracle.project import Project, results
from scripts.rule_oracle.temporary import Temporaries, check_none_missed

_PATIENCE_WITH_A_QUEUE = 120
_ADDITIONS = ("add member", "supply", "supply old")


class Found(Exception):
    """The first fault ends a history, since all that follows would build on it."""


class Player:
    def __init__(
        self,
        gridflow: Gridflow,
        root: Path,
        history: History,
        login: cluster.Login | None = None,
        slurm: Testbed | None = None,
    ) -> None:
        self._gridflow, self._root, self._history = gridflow, root, history
        self._definition = Definition(history.workflow)
        self._control = Control(root / "control")
        self._project = Project(root / "project", self._definition)
        self._person = Person(self._project, history.ever_temporary)
        self._protection, self._lineage = protection.Protection(), provenance.Lineage()
        self._cluster = login and login.make_cluster(root, self._control.folder, gridflow.variables)
        self._queue = slurm and SlurmQueue(slurm, root)
        self._current: dict[str, object] = {}
        """The circumstances of the instances that the last run left current."""
        self._accepted: set[str] = set()
        """The tags whose files `--touch` has accepted at some point."""
        self._has_run = self._may_have_orphans = False
        self._unseen_failures: set[str] = set()
        self._forecast_faults: list[Fault] = []
        """They are told only if the files are right, since a wrong file is the graver fault."""
        self.deeds: Counter[str] = Counter()
        self.final: Files = {}
        """The declared outputs after the last run."""

    def play(self) -> list[Fault]:
        rounds = self._history.all_rounds
        for number, round_ in enumerate(rounds, 1):
            try:
                self._play_round(round_, is_last=number == len(rounds))
            except (Found, Hang) as stop:
                kind, detail = stop.args[0] if isinstance(stop, Found) else ("hang", str(stop))
                if self._queue:
                    self._queue.clear()
                place = "remote: " if self._cluster else "slurm: " if self._queue else ""
                return [Fault(place + kind, f"round {number}: {detail}")]
        return []

    def _play_round(self, round_: Round, is_last: bool) -> None:
        additions = [each for each in round_.changes if isinstance(each, HandChange) and each.output in _ADDITIONS]
        for change in round_.changes:
            if change not in additions:
                self._apply(change)
        for change in additions if round_.is_plain else ():
            self._note(change, self._person.add(change, self._model().wanted() or ()))
        self._control.order(self._orders(round_))
        before = results(self._project.contents())
        reply, events = self._run_past_stops(round_)
        self._control.order(())
        if events.killed_driver:
            self.deeds["drivers killed"] += 1
            self._current = {}
            return
        self._judge(round_, reply, events, before, is_last)
        if round_.is_repeated and reply.status == 0 and not (events.failed or judge.outputs_in(reply, "failed")):
            self._repeat(round_)

    def _apply(self, change: Change) -> None:
        match change:
            case SourceChange():
                self._project.change_source(change)
            case HandChange():
                if changed := self._person.change(change):
                    self._note(change, *changed)
            case Chore(chore="touch"):
                self._touch()
            case Chore(chore="clean leftovers"):
                self._clean_leftovers()
            case Chore(chore="purge cluster") if self._cluster:
                self.deeds["cluster purged"] += 1
                self._cluster.purge()
            case _:
                self._definition.apply(change)
                self._project.update()

    def _note(self, change: HandChange, instance: Instance | None, file: str = "") -> None:
        if instance:
            if change.output == "delete" and instance.is_temporary(file):
                self.deeds["by hand: delete a temporary file"] += 1
                return
            self.deeds[f"by hand: {change.output}"] += 1
            if change.output == "delete all":
                self._current = {}
            elif change.output in ("delete", "supply", "supply old"):
                self._current.pop(instance.tag, None)
            elif change.output.startswith("edit"):
                if instance.rule.checksum:
                    self._current.pop(instance.tag, None)
                # A reader runs again after an edit, even if a run has brought the old bytes back by its turn.
                for reader in self._model().instances:
                    if any(need.tag == instance.tag for need in reader.needs):
                        self._current.pop(reader.tag, None)
            if change.output.startswith(("edit", "add")):
                self._excuse_temporary_needs(instance)
            # Before the first run gridflow has started nothing, and only sources can be older than a supply.
            if change.output == "supply" and not (self._has_run or instance.needs or instance.rule.has_benchmark):
                self._current[instance.tag] = circumstances(self._model(), instance)

    def _excuse_temporary_needs(self, changed: Instance) -> None:
        """They are made again for its readers. That may undo the change, and then the readers do not run."""
        readers = (each for each in self._model().instances if any(need.tag == changed.tag for need in each.needs))
        for need in (need for reader in readers for need in reader.needs if paths.temporary(need.rule)):
            self._current.pop(need.tag, None)

    def _model(
        self, failed: Collection[str] = (), by_hand: Callable[[Instance], Files] = lambda each: each.made
    ) -> Model:
        return Model(self._definition.workflow, self._definition.readable, failed, by_hand, self._control.luck)

    def _orders(self, round_: Round) -> list[tuple[str, str]]:
        mishap = round_.mishap
        tags = [each.tag for each in self._model().instances if mishap and each.rule.key == mishap.rule]
        orders = [(order, pick(tags, mishap.pick)) for order in mishap.kind.split(" and ")] if tags else []
        return orders + [("linger", "all")] * (self._definition.workflow.limit != "none")

    def _forced(self, round_: Round) -> tuple[list[str], set[str]]:
        """The arguments that force work, and the tags that they name."""
        if not (force := round_.force) or round_.first_samples:
            return [], set()
        wanted = self._model().wanted(self._definition.workflow.rule(round_.target)) or ()
        if not (chosen := [each for each in wanted if each.rule.key == force.rule and each.state == "completed"]):
            return [], set()
        if force.pick is None or chosen[0].rule.makes == "glob" or chosen[0].rule.when == "twin":
            return ["--force", chosen[0].rule.full_name], {each.tag for each in chosen}
        one = pick(chosen, force.pick)
        return ["--force", one.outputs[0]], {one.tag}

    def _choice(self, round_: Round) -> list[str]:
        """The arguments that choose the work."""
        workflow = self._definition.workflow
        arguments = render.arguments(workflow)
        if target := workflow.rule(round_.target):
            arguments += ["-t", target.full_name]
        if round_.first_samples:
            arguments += ["--samples", ",".join(workflow.samples[: round_.first_samples])]
        return arguments

    def _call(self, *arguments: str) -> Reply:
        variables = {"GRIDFLOW_SERVER_CONFIG": str(self._cluster.config)} if self._cluster else {}
        if self._queue and (slurm := self._history.slurm):
            settings = {"POLL_INTERVAL": "1s", "ACCOUNTING_INTERVAL": "1s", "PACK_THREADS": slurm.pack_threads}
            settings["PACK_LINGER"] = None if slurm.lingers else "0"
            variables = {f"GRIDFLOW_CLUSTER_{key}": str(value) for key, value in settings.items() if value}
            variables["SLURM_CONF"] = self._queue.testbed.variables["SLURM_CONF"]
        reply = self._gridflow.call(arguments, self._project.folder, self._control.folder, variables)
        if "Traceback (most recent call last)" in reply.complaint:
            raise Found(Fault("crash", f"gridflow {arguments[0]}: {reply.complaint[-400:]}"))
        return reply

    def _run(self, round_: Round, *more: str) -> tuple[Reply, Events]:
        is_remote = self._cluster and not round_.stays_here
        flags = [*(["-k"] if round_.keeps_going else []), *(["--remote", cluster.NAME] if is_remote else [])]
        if queue := not round_.stays_here and self._queue:
            flags += ["--backend", "slurm"]
        before = results(self._project.contents())
        model = self._model()
        guarded = self._protection.guarded(model, before, self._person.verified)
        reply = self._call("run", *self._choice(round_), *flags, *more)
        if queue and not wait_for(lambda: not queue.elements(), _PATIENCE_WITH_A_QUEUE, step=0.3):
            raise Hang(f"these jobs stay in the queue: {queue.elements()}")
        # What a job does after its driver has ended belongs to this run.
        if reply.status and not wait_for(lambda: not sessions_in(self._root), 60, step=0.02):
            raise Hang("a job outlived its driver by a minute")
        events, contents = self._control.new_events(), self._project.contents()
        self.deeds.update(
            {"remote runs" if is_remote else "runs on Slurm" if queue else "runs": 1, "jobs": len(events.started)}
        )
        self._person.saw_start(events.started)
        self._lineage.forget(events.started)
        self._has_run = True
        self._may_have_orphans |= events.killed_driver
        _expect(judge.check_nothing_lost(self._project.written, self._person.written, contents))
        _expect(protection.check_untouched(guarded, contents, model, events.started))
        if model.wanted() is not None:
            _expect(check_none_missed(events.missed, model))
        # What the job of a killed driver wrote is not trusted, and may go.
        if not self._may_have_orphans:
            _expect(judge.check_kept(before, contents, model, events.started))
        # A job that is cancelled does not say when it ends.
        if reply.status == 0:
            _expect(judge.check_limit(model, events.together))
        return reply, self._add_adopted_failures(reply, events)

    def _add_adopted_failures(self, reply: Reply, events: Events) -> Events:
        """The job of a killed driver may have failed unseen. The run that adopts it may report that as its own."""
        self._unseen_failures -= events.started
        reported = {each["rule"] for each in reply.data.get("instances", ()) if each["state"] == "failed"}
        owners = {each.tag for each in self._model().instances if each.rule.full_name in reported}
        adopted = {tag for tag in self._unseen_failures if tag.partition("+")[0] in owners}
        self._unseen_failures -= adopted
        self._unseen_failures |= events.failed_jobs if events.killed_driver else set()
        return events._replace(failed=events.failed | {tag.partition("+")[0] for tag in adopted})

    def _failed_a_required_job(self, events: Events) -> bool:
        return any(each.tag in events.failed and each.rule.is_required for each in self._model().instances)

    def _run_past_stops(self, round_: Round) -> tuple[Reply, Events]:
        """Follow the advice of a run that stops for a leftover or a protected file. The events are of all the tries."""
        started: set[str] = set()
        force, _ = self._forced(round_)
        may_touch = round_.touches and round_.is_plain and not force
        while True:
            forecast = self._call("dry-run", *self._choice(round_), *force)
            had_orphans = self._may_have_orphans
            reply, events = self._run(round_, *force)
            # An instance that lacks an input fails with no job, and so with no event.
            has_failure = events.failed or judge.outputs_in(reply, "failed")
            is_complete = reply.status == 0 and not has_failure and not had_orphans
            self._forecast_faults = list(judge.check_forecast(forecast, events.started, is_complete))
            started |= events.started
            # A run that ends for another reason may mention leftovers too.
            has_other_reason = events.killed_driver or self._failed_a_required_job(events)
            if reply.status and not has_other_reason and protection.STOP in reply.message:
                self._give_way(reply, may_touch)
                may_touch = False
                continue
            if reply.status == 0 and "protected" in str(forecast.data.get("problems")):
                raise Found(Fault("dry-run was wrong", f"it foresaw a stop: {forecast.data['problems']}"))
            if reply.status == 0 or has_other_reason or "the leftover" not in reply.message:
                return reply, events._replace(started=started)
            self.deeds["stops for a leftover"] += 1
            self._current = {}
            model = self._model()
            if model.wanted() is not None and not round_.first_samples:
                _expect(
                    judge.check_leftover_stop(reply, model, [*self._project.contents(), *self._project.empty_folders()])
                )
            if not events.started and not had_orphans and "leftover" not in str(forecast.data.get("problems")):
                raise Found(Fault("dry-run was wrong", f"it did not foresee this stop: {reply.message[-300:]}"))
            if not (self._move_kept_files(reply) or self._clean_leftovers()):
                raise Found(Fault("a leftover cannot be cleaned", reply.message[-400:]))

    def _give_way(self, stop: Reply, may_touch: bool) -> None:
        """What stays current here shows a needless stop as a needless run."""
        self.deeds["stops for a protected file"] += 1
        files = self._protection.in_the_way(stop, self._model(), results(self._project.contents()))
        if stop.status != 1 or not files:
            raise Found(Fault("stopped for no protected file", f"exit status {stop.status}: {stop.message[-400:]}"))
        if not (may_touch and self._touch()):
            self._protection.release(files)
            for file in files:
                self._person.move_away(file)

    def _touch(self) -> bool:
        """Returns whether it was done. The model follows neither stale chunks nor stale findings."""
        is_opaque = any(rule.makes in ("transform", "findings") for rule in self._definition.workflow.rules)
        if is_opaque or self._may_have_orphans or (wanted := self._model().wanted()) is None:
            return False
        before, tags = results(self._project.contents()), {each.tag for each in wanted}
        reply, events = self._run(Round(stays_here=True), "--touch")
        if events.started:
            raise Found(Fault("--touch did something", f"{min(events.started)} ran"))
        after = results(self._project.contents())
        _expect(judge.compare("--touch did something", after, before, after))
        self.deeds["runs with --touch"] += 1
        standing = partial(self._person.current_files, started=())
        model = self._model((), lambda each: self._person.accept(each, before) if each.tag in tags else standing(each))
        self._accepted |= tags
        self._current = {}
        for each in model.instances if reply.status == 0 else ():
            known = self._person.verified.get(each.tag)
            is_there = each.files.keys() <= before.keys() or (known and known.rule == each.rule)
            work = self._person.handiwork.get(each.tag)
            is_ready = all(need.tag in self._current for need in each.needs)
            if each.tag in tags and known and work and work.files == each.files and is_there and is_ready:
                self._current[each.tag] = circumstances(model, each)
        return True

    def _move_kept_files(self, stop: Reply) -> bool:
        """Those that gridflow has set aside, and that a rule has since come to read. Returns whether there were any."""
        files = [file for file in judge.kept_files_in(stop) if (self._project.folder / file).exists()]
        for file in files:
            self._person.move_away(file)
        return bool(files)

    def _clean_leftovers(self) -> bool:
        """Returns whether there were any."""
        command = ("clean", *render.arguments(self._definition.workflow), "--leftovers")
        before, empty = self._project.contents(), self._project.empty_folders()
        guarded = self._protection.guarded(self._model(), results(before), self._person.verified)
        reply = self._call(*command, "--force")
        if reply.status:
            # A rule file that cannot be planned has no list of leftovers, and a release may lack the flag.
            if (
                self._model().wanted() is not None
                and not self._may_have_orphans
                and "No such option" not in reply.message
            ):
                raise Found(Fault("clean failed", reply.message[-400:]))
            return False
        after, model = self._project.contents(), self._model()
        _expect(judge.check_nothing_lost(self._project.written, self._person.written, after))
        _expect(protection.check_untouched(guarded, after, model))
        for file in before.keys() - after.keys():
            if not any(paths.covers(path.rstrip("/"), file) for path in reply.data["paths"]):
                raise Found(Fault("deleted unasked", f"clean removed {file}, and did not list it"))
        # The files of an instance that is taken away, cleaned and put back must be made again.
        live = {each.tag for each in model.instances if each.state == "completed"}
        self._current = {tag: value for tag, value in self._current.items() if tag in live}
        for file in reply.data.get("kept", ()):
            if (self._project.folder / file).exists():
                self._person.move_away(file.rstrip("/"))
        self.deeds["leftovers cleaned"] += len(before.keys() - after.keys())
        return (self._project.contents(), self._project.empty_folders()) != (before, empty)

    def _judge(self, round_: Round, reply: Reply, events: Events, before: Files, is_last: bool) -> None:
        contents = self._project.contents()
        target, found = self._definition.workflow.rule(round_.target), results(contents)
        by_hand = partial(self._person.current_files, started=events.started)
        model = self._model(events.failed, by_hand)
        wanted = None if round_.first_samples else model.wanted(target)
        was_current, self._current = self._current, {}
        if self._failed_a_required_job(events):
            self.deeds["runs with a failed job"] += 1
            if reply.status == 0:
                raise Found(Fault("a failure was hidden", f"{min(events.failed)} failed, and the run exited 0"))
        elif wanted is None:
            self._judge_by_clean_run(round_, reply, events, found)
        else:
            temporaries = Temporaries(model, wanted, target, self._person.handiwork)
            _, forced = self._forced(round_)
            judged = temporaries.restored(found)
            # What was current stays right if a job fails that ran only to be forced, or to bring a file back.
            if any(each.state == "failed" and (each.tag in forced or paths.temporary(each.rule)) for each in wanted):
                blocked = {each.tag for each in wanted if each.state == "blocked"}
                right = {
                    pair
                    for each in self._model((), by_hand).instances
                    if each.tag in blocked
                    for pair in each.files.items()
                }
                judged = dict(judged.items() - right)
            faults = [
                *judge.compare_with_model("wrong file", wanted, judged),
                *temporaries.check_gone(found),
                *judge.check_side_effects(wanted, contents, self._person.handiwork),
            ]
            if reply.status:
                faults = [Fault("failure", f"exit status {reply.status}: {reply.message[-400:]}")]
            if faults or (is_last and not self._cluster):
                faults += temporaries.check_against(self._check_clean_run(round_, events.failed), found)
            _expect(faults)
            self.deeds["runs compared with the model"] += 1
            self.deeds["runs that kept a person's file"] += any(each.files != each.made for each in wanted)
            self._person.saw_result(wanted)
            self._protection.saw_result(wanted)
            self._lineage.saw_result(model.instances, events.started, self._person.handiwork)
            self.deeds["temporary files gone"] += len(judged.keys() - found.keys())
            self._current = {each.tag: circumstances(model, each) for each in wanted if each.state == "completed"}
            remade = {each.tag for each in wanted if temporaries.is_needed_again(each, before, found, events.started)}
            self.deeds["temporary files made again"] += len(remade & events.started & was_current.keys())
            self._check_forced([each for each in wanted if each.tag in forced], events.started)
            self._check_idleness(wanted, was_current, events.started, forced, remade)
            if is_last:
                self.final = judge.without_luck({file: text for each in wanted for file, text in each.files.items()})
                self._check_provenance(wanted, contents)
            # A cut run may leave the orphans of other instances.
            self._may_have_orphans &= len(wanted) < len(model.instances)
        _expect(self._forecast_faults)

    def _check_forced(self, forced: list[Instance], started: set[str]) -> None:
        for each in forced:
            self.deeds["instances forced"] += 1
            if each.state == "completed" and not each.rule.aggregates and each.tag not in started:
                raise Found(Fault("--force did nothing", f"{each.tag} did not run"))

    def _check_provenance(self, wanted: list[Instance], contents: Files) -> None:
        by_hand = self._person.handiwork
        made = [(each, file) for each in wanted for file in each.files if file in contents and each.tag not in by_hand]
        if made:
            instance, file = max(made, key=lambda pair: pair[0].rule.key)
            sources = self._lineage.sources.get(instance.tag, set())
            _expect(provenance.check(self._call("provenance", file), sources, contents))
            self.deeds["chains of provenance"] += 1

    def _check_idleness(
        self,
        wanted: list[Instance],
        was_current: dict[str, object],
        started: set[str],
        forced: set[str],
        remade: set[str],
    ) -> None:
        """`forced` and `remade` have the tags that may run although they are current."""
        # A job that only brings back the same temporary files is no new run. An empty file is never the same.
        repeats = {
            each.tag
            for each in wanted
            if each.tag in remade - forced
            and was_current.get(each.tag) == self._current.get(each.tag)
            and all(each.is_temporary(file) and text for file, text in each.files.items())
            and not any(exemption(each, started) for exemption in MAY_RUN_AGAIN)
        }
        for each in wanted:
            # The model does not know the bytes of a file that had gone when `--touch` accepted it.
            if each.tag in forced | remade or any(
                need.tag in started & self._accepted and paths.temporary(need.rule) for need in each.needs
            ):
                continue
            if each.tag in was_current and was_current[each.tag] == self._current.get(each.tag):
                if each.tag not in started:
                    self.deeds["rebuilds cut off early"] += any(need.tag in started for need in each.needs)
                elif not any(exemption(each, started - repeats) for exemption in MAY_RUN_AGAIN):
                    raise Found(Fault("needless run", f"{each.tag} was current"))

    def _judge_by_clean_run(self, round_: Round, reply: Reply, events: Events, found: Files) -> None:
        clean, expected, _ = self._clean_run(round_, events.failed)
        if clean.status == 0 and reply.status:
            raise Found(Fault("failure", f"exit status {reply.status}: {reply.message[-400:]}"))
        # The fresh folder lacks a person's files, and with them a run may rightly give something else.
        if reply.status or self._person.handiwork:
            return
        if clean.status:
            raise Found(Fault("success where a clean run fails", clean.message[-400:]))
        outputs = judge.outputs_in(clean, "completed", "failed", "blocked")
        # An instance that cannot be kept from the samples that are left out is skipped.
        outputs -= judge.outputs_in(reply, "skipped") if round_.first_samples else set()
        # A reader that is left out keeps a temporary file in the fresh folder, and may have completed in this one.
        instances = self._model().instances
        gone = {file for file in expected.keys() ^ found.keys() if any(each.is_temporary(file) for each in instances)}
        sides = ({file: text for file, text in side.items() if file not in gone} for side in (expected, found))
        _expect(judge.compare("wrong file", outputs, *map(judge.without_luck, sides)))
        self.deeds["runs compared with a clean run"] += 1

    def _check_clean_run(self, round_: Round, failed: Collection[str]) -> Files:
        """This checks the model as much as gridflow. Returns that run's files."""
        workflow, (reply, found, luck) = self._definition.workflow, self._clean_run(round_, failed)
        if reply.status:
            raise Found(Fault("the clean run failed", reply.message[-400:]))
        model, target = Model(workflow, self._definition.readable, failed, luck=luck), workflow.rule(round_.target)
        temporaries = Temporaries(model, wanted := model.wanted(target) or (), target)
        _expect(judge.compare_with_model("the clean run differs from the model", wanted, temporaries.restored(found)))
        _expect(
            Fault("the clean run differs from the model", f"{fault.detail} stayed")
            for fault in temporaries.check_gone(found)
        )
        return found

    def _clean_run(self, round_: Round, failed: Collection[str]) -> tuple[Reply, Files, dict[str, str]]:
        shutil.rmtree(root := self._root / "clean", ignore_errors=True)
        control, project = Control(root / "control"), Project(root / "project", self._definition)
        control.order(("fail", tag) for tag in failed)
        reply = self._gridflow.call(["run", *self._choice(round_)], project.folder, control.folder, {})
        control.new_events()
        return reply, results(project.contents()), control.luck

    def _repeat(self, round_: Round) -> None:
        before = results(self._project.contents())
        reply, events = self._run(round_)
        if reply.status or events.started or reply.data.get("ran"):
            ran = sorted(events.started) or reply.data.get("ran")
            raise Found(Fault("a second run did something", f"exit status {reply.status}, ran {ran}"))
        _expect(judge.compare("a second run did something", ["out"], before, results(self._project.contents())))


def _expect(faults: Iterable[Fault]) -> None:
    for fault in faults:
        raise Found(fault)
