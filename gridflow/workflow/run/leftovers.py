"""The files that gridflow made, and that no instance makes any more."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable

from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.text import GLOB_PART, parents, path_key
from gridflow.workflow.run.checkpoint import Checkpoint, InstanceRecord
from gridflow.workflow.run.stamps import FOLDER, Stamp, Stamps, is_same_time
from gridflow.workflow.run.walk import walk

KEPT_SUFFIX, FAILED_SUFFIX = ".oxo-kept", ".oxo-failed"

is_set_aside = re.compile(r"\.oxo-(kept[0-9]*|failed)(/|\Z)").search


class RuleFile:
    """The one that is being run, as the checkpoint names it."""

    def __init__(self, options: Options) -> None:
        self.name = os.path.relpath(options.script, os.path.realpath(options.directory))
        # A rule file that is gone has most likely been renamed.
        self.has_made = functools.cache(
            lambda name: name in (self.name, None) or not os.path.exists(os.path.join(options.directory, name))
        )

    def owns(self, stamp: Stamp | None) -> bool:
        return stamp is not None and stamp.owner is not None and self.has_made(stamp.script)


class Leftovers:
    def __init__(self, plan: Plan, checkpoint: Checkpoint, stamps: Stamps) -> None:
        self.rule_file = RuleFile(plan.site.options)
        self.files: dict[str, str] = {}
        """By `path_key`, with the owner. Until `is_left_out` is asked, those of samples that --samples omits too."""
        self.folders: dict[str, str] = {}
        """Likewise, those that were made to hold such files."""
        self.of_twins: list[str] = []
        """No leftovers: another rule file made them, with a rule that this one has too, but for another sample."""
        self._plan, self._stamps, self._records = plan, stamps, checkpoint.records
        self._find()
        self._add_later_files(list(self.folders))
        for name in self._records.keys() - plan.by_name.keys():
            self._add_folders(self._records[name])

    def hides(self, key: str) -> bool:
        """Whether a clean run would not have this file."""
        if key in self.files or (".oxo-" in key and is_set_aside(key)):
            return True
        # A remote run saves its version of an output so, when that was edited here too.
        return key.endswith(".remote") and self.rule_file.owns(self._stamps.known.get(key.removesuffix(".remote")))

    def is_left_out(self, key: str) -> bool:
        owner = self.files.get(key) or self.folders.get(key)
        names, outputs = self._plan.whole_cohort()
        # The instance that now makes the file may have another name than the one that did.
        makers = (owner, *(maker.name for maker in outputs.overlapping(key)))
        return any(name in names and name not in self._plan.by_name for name in makers)

    def may_be_found(self, key: str) -> bool:
        """Whether its instance may come back, once a checkpoint rule or the maker of a split's files has run."""
        owner = self.files.get(key) or self.folders.get(key) or ""
        return owner not in self._plan.by_name and self._records.get(owner, {}).get("rule") in self._plan.growing

    def add_skipped(self, instance: Instance) -> None:
        record = self._records.get(instance.name, {})
        paths = (*instance.products, *record.get("done", {}).get("members", ()), *filter(None, [instance.log]))
        keys = [path_key(path, self._plan.directory) for path in paths]
        for key in keys:
            stamp = self._stamps.known.get(key)
            if stamp and self._is_only_of(instance, key, stamp) and os.path.lexists(self._stamps.path(key)):
                (self.folders if stamp.size == FOLDER and not self._is_link(key) else self.files)[key] = instance.name
        self._add_later_files([key for key in keys if key in self.folders])

    def _find(self) -> None:
        plan, stamps = self._plan, self._stamps
        declared, is_whole = plan.outputs.by_key, plan.is_final and not plan.site.options.samples
        others = [(key, stamp) for key, stamp in stamps.known.items() if stamp.owner and key not in declared]
        for key, stamp in others:
            if self._is_declared(key, stamp):
                continue
            if not self.rule_file.owns(stamp):
                self.of_twins += [key] * (is_whole and self._is_of_twin(key, stamp))
            elif not os.path.lexists(stamps.path(key)):
                # A successor that makes the same bytes there must not outdate the readers.
                if is_whole and all("done" in self._records.get(one.name, ()) for one in plan.outputs.covering(key)):
                    stamps.forget(key)
            elif is_whole and key in self._named_inputs and self._is_persons(key, stamp):
                stamps.disown(key)
            elif stamp.size == FOLDER and not self._is_link(key):
                self.folders[key] = stamp.owner or ""
            else:
                self.files[key] = stamp.owner or ""

    def _add_later_files(self, folders: list[str]) -> None:
        """What a person has put into a dropped sample's folder is that sample's too, unless a rule names the folder."""
        plan, among = self._plan, set(folders)
        for folder in folders:
            owner = self.folders[folder]
            # Only a folder that was all its instance's own has members.
            has_members = "members" in self._records.get(owner, {}).get("done", ())
            if not has_members or not among.isdisjoint(parents(folder)) or folder in self._named_places:
                continue
            for key, is_folder in walk(folder, plan.directory, through_links=False):
                stamp = self._stamps.known.get(key)
                makers = (*plan.outputs.covering(key), *plan.logs.covering(key))
                if not ((stamp and stamp.owner) or key in plan.own_files or any(one.name != owner for one in makers)):
                    (self.folders if is_folder else self.files)[key] = owner

    def _is_only_of(self, instance: Instance, key: str, stamp: Stamp) -> bool:
        """The file may be from an instance that made it before this one took its place."""
        if stamp.owner == instance.name:
            return True
        makers = (*self._plan.outputs.covering(key), *self._plan.logs.covering(key))
        return self.rule_file.owns(stamp) and all(maker.name != stamp.owner for maker in makers)

    def _is_declared(self, key: str, stamp: Stamp) -> bool:
        owner = self._plan.by_name.get(stamp.owner or "")
        if owner and any(maker is owner for maker in self._plan.outputs.covering(key)):
            return True
        return key in self._plan.logs.by_key or key in self._plan.outputs.folders or key in self._plan.own_files

    def _is_of_twin(self, key: str, stamp: Stamp) -> bool:
        rule = self._records.get(stamp.owner or "", {}).get("rule")
        return rule in self._rules and stamp.size != FOLDER and os.path.lexists(self._stamps.path(key))

    def _is_persons(self, key: str, stamp: Stamp) -> bool:
        """A leftover that a rule names, and that a person has written or touched, is meant as a source."""
        now = self._stamps.look(key)
        return not self._stamps.is_as_made(key) or not (now and is_same_time(now.modified, stamp.modified))

    def _add_folders(self, record: InstanceRecord) -> None:
        for key in record.get("outputs", ()) if "ran" in record or "done" in record else ():
            for folder in parents(GLOB_PART.split(key)[0]):
                is_used = folder in self._plan.outputs.folders or folder in self._plan.outputs.by_key
                if not is_used and os.path.isdir(self._stamps.path(folder)):
                    self.folders.setdefault(folder, record["name"])

    def _is_link(self, key: str) -> bool:
        return os.path.islink(self._stamps.path(key))

    @functools.cached_property
    def _rules(self) -> set[str]:
        return {instance.step.rule.name for instance in self._plan.by_name.values()}

    @functools.cached_property
    def _named_inputs(self) -> set[str]:
        return {path_key(path, self._plan.directory) for one in self._plan.by_name.values() for path in one.inputs}

    @functools.cached_property
    def _named_places(self) -> set[str]:
        """The inputs, and the folders that they spell out."""
        return self._named_inputs.union(*map(parents, self._named_inputs))


def named(keys: Iterable[str], most: int = 5) -> str:
    keys = list(keys)
    return ", ".join(keys[:most]) + (f" and {len(keys) - most:,} more" if len(keys) > most else "")
