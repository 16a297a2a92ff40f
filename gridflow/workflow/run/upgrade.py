"""Checkpoints of format 1, which have no table of files. A record is brought over when it proves current."""

from __future__ import annotations

import functools
import glob
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import Any

from gridflow.store.folder import StateFolder
from gridflow.store.records import read_owned
from gridflow.workflow.plan.model import Instance, Plan, digest, instances_of
from gridflow.workflow.plan.paths import PathIndex
from gridflow.workflow.read.text import GLOB_PART, Glob, as_glob, matches, path_key
from gridflow.workflow.run.checkpoint import Checkpoint, InstanceRecord
from gridflow.workflow.run.inputs import Inputs
from gridflow.workflow.run.leftovers import RuleFile
from gridflow.workflow.run.stamps import Stamps
from gridflow.workflow.run.walk import walk


def is_first_format(evidence: InstanceRecord) -> bool:
    return "text" not in evidence


class FirstFormat:
    def __init__(self, plan: Plan, checkpoint: Checkpoint, stamps: Stamps, folder: StateFolder) -> None:
        self.plan = plan
        self._checkpoint, self._records, self._stamps, self._folder = checkpoint, checkpoint.records, stamps, folder
        self._directory = plan.directory
        if checkpoint.header.get("format") == 1:
            self._find_owners()

    def members(self, instance: Instance) -> list[str]:
        members: list[str] = self._records[instance.name]["done"].get("members", [])
        return members

    def difference(self, instance: Instance, then: InstanceRecord, inputs: Inputs) -> str | None:
        for path in (*instance.inputs, *instance.step.scripts):
            if inputs.stands_for_nothing(instance.step, path) and then["inputs"].get(path) is not None:
                maker = self.plan.outputs.by_key.get(path_key(path, self._directory))
                if not (maker and maker.step.makes_chunks):
                    return f"input {path} changed"
            elif not self._is_same(instance, path, then, inputs):
                return f"input {path} changed"
        needs = (
            self._records.get(one.name, {}).get("done", {}) for need in instance.needs for one in instances_of(need)
        )
        if "serial" in then and any(done.get("serial", 0) > then["serial"] for done in needs):
            return "something that it needs has run since"
        if "serial" in then and instance.step.names_cohort:
            job = self._records[instance.name].get("job_id")
            if self._statements.get((instance.name, job)) != instance.task().statement:
                return "its command changed"
        return None

    def _is_same(self, instance: Instance, path: str, then: InstanceRecord, inputs: Inputs) -> bool:
        old = then["inputs"].get(path)
        status = None if type(path) is Glob else self._stamps.status(path)
        if type(path) is Glob or (status and stat.S_ISDIR(status.st_mode)):
            return old == self._listing(path) and self._has_same_outputs(instance, path, then, inputs)
        if not status or not isinstance(old, list):
            return bool(old == (status and "special"))
        if old[:3] == [status.st_size, status.st_mtime_ns, status.st_ctime_ns]:
            self._keep_digest(path, old)
            return True
        if len(old) < 4 or old[0] != status.st_size:
            return old[:2] == [status.st_size, status.st_mtime_ns]
        with open(self._stamps.path(path), "rb") as file:
            return bool(hashlib.file_digest(file, "sha256").hexdigest() == old[3])

    def _keep_digest(self, path: str, old: list[Any]) -> None:
        key = path_key(path, self._directory)
        if len(old) > 3 and (stamp := self._stamps.look(key, may_read=False)) and list(stamp[:3]) == old[:3]:
            self._stamps.put(key, stamp._replace(digest=old[3]))

    def _has_same_outputs(self, instance: Instance, path: str, then: InstanceRecord, inputs: Inputs) -> bool:
        """The old listing left out what rules make, and the command read leftovers too."""
        listing = inputs.listing(instance.step, path)
        if listing.ignored or listing.in_the_way:
            return False
        if "serial" not in then:
            return True
        outputs = (found for output in instance.outputs for found in matches(output, self._directory))
        times = [status.st_mtime_ns for status in map(self._stamps.status, outputs) if status]
        files = (key for key, is_folder in listing.files.items() if not is_folder and key in self.plan.outputs.by_key)
        made = [status.st_mtime_ns for status in map(self._stamps.status, files) if status]
        if times and max(made, default=0) > max(times):
            return False
        # A dropped sample's file that has been deleted since leaves no other trace than the time of its folder.
        folder = self._stamps.status(
            os.path.dirname(GLOB_PART.split(path)[0] + "x") or "." if type(path) is Glob else path
        )
        is_touched = not times or not folder or folder.st_mtime_ns > max(times)
        return not (is_touched and any(serial <= then["serial"] for serial in self._dropped.overlapping(path)))

    def _listing(self, path: str) -> str:
        made = self.plan.outputs.by_key
        files = ((name, status) for name, status in self._walk(path) if path_key(name, self._directory) not in made)
        return digest("\0".join(sorted(f"{name} {status.st_size} {status.st_mtime_ns}" for name, status in files)))

    def _walk(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        pending = matches(path, self._directory)
        for name in pending:
            if (status := self._stamps.status(name)) and not stat.S_ISDIR(status.st_mode):
                yield name, status
            elif status and (name == path or not os.path.islink(self._stamps.path(name))):
                pending += [os.path.join(name, one) for one in os.listdir(self._stamps.path(name)) if one[0] != "."]

    def _find_owners(self) -> None:
        """Of two instances with one output, the later has made it."""
        for record in self._records.values():
            record["ran"] = "format 1"
        finished = (record for record in self._records.values() if "done" in record)
        for record in sorted(finished, key=lambda record: record["done"]["serial"]):
            name, script = record["name"], self._script_of(record)
            made = {path_key(path, self._directory) for path in record.get("made", ())}
            members = []
            for output in record.get("outputs", ()):
                for key in self._files_at(output, output in made):
                    if key == output or key not in self.plan.outputs.by_key:
                        (self._stamps.claim if output in made else self._stamps.accept)(key, name, script)
                        members += [key] * (key != output)
            if members:
                record["done"]["members"] = members

    def _files_at(self, output: str, is_made: bool) -> list[str]:
        keys = matches(as_glob(output) if GLOB_PART.search(output) else output, self._directory)
        if is_made and os.path.isdir(path := self._stamps.path(output)) and not os.path.islink(path):
            keys += [key for key, _ in walk(output, self._directory, through_links=False)]
        return keys

    def _script_of(self, record: InstanceRecord) -> str:
        """Only the last run's rule file was noted. An instance of a rule that this one lacks may be another's."""
        header, mine = self._checkpoint.header, self._mine
        if record.get("run") == header.get("run") and "options" in header:
            return self._last
        return mine if record.get("rule") in self._rules else self._other or mine

    @functools.cached_property
    def _mine(self) -> str:
        return RuleFile(self.plan.site.options).name

    @functools.cached_property
    def _last(self) -> str:
        path = os.path.realpath(os.path.join(self._directory, self._checkpoint.header["options"]["file"]))
        return os.path.relpath(path, os.path.realpath(self._directory))

    @functools.cached_property
    def _other(self) -> str | None:
        names = sorted(glob.glob("*.oxoflow", root_dir=self._directory))
        return next((name for name in names if name not in self.plan.own_files), None)

    @functools.cached_property
    def _rules(self) -> set[str]:
        return {instance.step.rule.name for instance in (*self.plan.by_name.values(), *self.plan.skipped)}

    @functools.cached_property
    def _dropped(self) -> PathIndex[int]:
        index: PathIndex[int] = PathIndex(self._directory)
        for name, record in self._records.items():
            for key in record.get("outputs", ()) if "done" in record and name not in self.plan.by_name else ():
                if key not in self.plan.outputs.by_key and not self._stamps.status(key):
                    index.add(key, record["done"]["serial"])
        return index

    @functools.cached_property
    def _statements(self) -> dict[tuple[str, str | None], str]:
        return {(record.label, record.job_id): record.statement for _, record in read_owned(self._folder)}
