"""The files at an instance's outputs: whose they are, and clearing them away before it runs and after it fails."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gridflow.errors import Replaced
from gridflow.model.rereading import if_readable, reread
from gridflow.store.disks import refresh
from gridflow.workflow.plan.isolation import scratch_folder
from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.plan.paths import PathIndex, index_of
from gridflow.workflow.read.text import GLOB_PART, Folders, Glob, as_glob, matches, parents, path_key
from gridflow.workflow.run.checkpoint import InstanceRecord
from gridflow.workflow.run.inputs import Inputs
from gridflow.workflow.run.leftovers import FAILED_SUFFIX, KEPT_SUFFIX, Leftovers
from gridflow.workflow.run.stamps import Span, Stamps
from gridflow.workflow.run.walk import walk

logger = logging.getLogger(__name__)

_DEVICES = ("/dev/null", "/dev/std", "/dev/fd/", "/dev/tty", "/proc/")


@dataclass(slots=True)
class Contents:
    """What is on the disk at one declared output."""

    entries: dict[str, bool] = field(default_factory=dict)
    """By `path_key`, whether each is a folder. A folder comes before what it holds."""
    spared: set[str] = field(default_factory=set)
    """Those that are inputs, logs or another's outputs."""
    is_shared: bool = False
    """Whether such files are there or may come, so that not all of it can be removed."""
    is_common_folder: bool = False
    """Whether it is a folder with inputs or another's outputs in it. An unknown file there may be anybody's."""
    has_other_writers: bool = False
    """Then even a file that came with the job may be another job's."""

    def files(self) -> list[str]:
        return [key for key, is_folder in self.entries.items() if not is_folder and key not in self.spared]


@dataclass(slots=True)
class Clearing:
    """How an instance's outputs were made ready for a job."""

    paths: list[str] = field(default_factory=list)
    globs: list[str] = field(default_factory=list)
    """With `paths`, what each try of the job removes first."""
    others: list[str] = field(default_factory=list)
    """The files and folders that stay at its outputs, and are not its own."""
    set_aside: dict[str, str] = field(default_factory=dict)


class Outputs:
    def __init__(
        self, plan: Plan, stamps: Stamps, leftovers: Leftovers, inputs: Inputs, confirm: Callable[[], None]
    ) -> None:
        self._plan, self._stamps, self._leftovers, self._inputs = plan, stamps, leftovers, inputs
        self._confirm = confirm
        self._directory = plan.directory
        self._script = leftovers.rule_file.name
        self._folders: Folders = {}

    def forget_listings(self) -> None:
        self._folders.clear()

    def missing(self, instance: Instance) -> str | None:
        for path in instance.results:
            if self.is_absent(instance, path):
                return path
        return None

    def is_absent(self, instance: Instance, path: str) -> bool:
        if type(path) is not Glob:
            return not self._stamps.status(path)
        return not (contents := self.contents(instance, path)).entries.keys() - contents.spared

    def contents(self, instance: Instance, path: str, others: Collection[str] | None = None) -> Contents:
        """After a job, `others` are the files that were left in place for it."""
        plan, key, contents = self._plan, path_key(path, self._directory), Contents()
        if key in self._never_cleared or key.startswith(_DEVICES):
            return Contents(is_shared=True, is_common_folder=True)
        roots = matches(path, self._directory, self._folders) if type(path) is Glob else [key]
        for root in roots:
            self._add_entries(contents, path_key(root, self._directory))
        if is_link := type(path) is not Glob and self._leads_elsewhere(key, others):
            contents.spared.add(key)
            contents.entries.update(walk(key, self._directory, through_links=False))
        elif type(path) is not Glob and not (contents.entries.get(key) or key in self._holding_folders):
            return contents
        read = self._inputs.read_by(instance)
        inputs = {one for one, is_folder in contents.entries.items() if not is_folder and any(one in of for of in read)}
        contents.spared.update(inputs, (one for one in contents.entries if self._is_anothers(one, instance)))
        inner = itertools.chain(plan.outputs.overlapping(path), plan.logs.overlapping(path))
        holders = set(plan.outputs.covering(key))
        has_others = any(one is not instance and (type(path) is Glob or one not in holders) for one in inner)
        anothers = contents.spared - {path_key(instance.log or ".", self._directory)}
        contents.is_shared = has_others or bool(anothers)
        if type(path) is not Glob:
            contents.has_other_writers = has_others
            contents.is_common_folder = has_others or is_link or bool(inputs or anothers & plan.own_files)
        return contents

    def clear(self, instance: Instance) -> Clearing:
        """Set aside what gridflow cannot show that it made. The job removes the rest, unless the place is shared."""
        clearing = Clearing()
        for path in instance.products:
            contents = self.contents(instance, path)
            own, found = [], []
            for key in contents.files():
                if contents.is_common_folder and not self._is_owner(instance, key):
                    clearing.others.append(key)
                elif not contents.has_other_writers and self._stamps.is_as_made(key) and self._is_ours(key, path):
                    own.append(key)
                else:
                    found.append(key)
            clearing.others += [key for key in contents.spared if not contents.entries[key]]
            if not contents.is_shared and self._is_prepared(key := path_key(path, self._directory), contents):
                self._stamps.accept(key, instance.name, self._script)
                clearing.others.append(key)
            clearing.set_aside |= self._set_aside(contents, found)
            if contents.is_shared:
                self._remove(own, contents)
            elif type(path) is Glob:
                clearing.globs.append(path.pattern)
            else:
                clearing.paths.append(path.rstrip("/"))
        return clearing

    def set_all_aside(self, instance: Instance) -> dict[str, str]:
        moved: dict[str, str] = {}
        for path in instance.products:
            contents = self.contents(instance, path)
            moved |= self._set_aside(contents, [key for key in contents.files() if self._is_owner(instance, key)])
        return moved

    def set_aside_written(
        self, record: InstanceRecord, instance: Instance | None, after: Span | None = None
    ) -> dict[str, str]:
        """Save from `discard` what is at the outputs of an open attempt, or only what has come after its job."""
        moved: dict[str, str] = {}
        for contents, keys in self.written(record, instance, after):
            moved |= self._set_aside(contents, keys)
        return moved

    def written(
        self, record: InstanceRecord, instance: Instance | None, after: Span | None
    ) -> Iterator[tuple[Contents, list[str]]]:
        attempt = record["attempt"]
        others = set(attempt.get("others", attempt.get("foreign", ())))
        self.forget_listings()
        whole = [*record.get("made", ()), *map(as_glob, attempt.get("globs", ()))]
        places = [self._whole(path) for path in whole]
        if instance:
            shared = (self.contents(instance, one, others) for one in instance.products if one.rstrip("/") not in whole)
            places += [contents for contents in shared if not contents.has_other_writers]
        for contents in places:
            keys = [key for key in contents.files() if key not in others]
            if keys := [key for key in keys if not after or after.precedes(self._stamps.path(key))]:
                yield contents, keys

    def claim(
        self, instance: Instance, others: Collection[str], is_open: Callable[[str], bool], are_only_copies: bool
    ) -> list[str]:
        """Note what a job has made. Returns the files that its globs and folders must keep having."""
        members = []
        for path in instance.products:
            contents = self.contents(instance, path, others)
            made = [key for key in contents.entries if key not in others and self._is_new(key, contents, is_open)]
            for key in made:
                self._stamps.claim(key, instance.name, self._script)
                if are_only_copies:
                    self._stamps.accept(key, instance.name, self._script)
                self._leftovers.files.pop(key, None)
                self._leftovers.folders.pop(key, None)
            self._stamps.read_soon(made, instance.step.rule.checksum)
            if not contents.is_common_folder:
                members += [key for key in made if self._is_member(instance, key, path)]
        return list(dict.fromkeys(members))

    def claim_log(self, instance: Instance) -> None:
        key = instance.log and path_key(instance.log, self._directory)
        if key and key not in self._plan.outputs.by_key and not key.startswith(_DEVICES):
            self._stamps.claim(key, instance.name, self._script)

    def accept(self, instance: Instance, keeps_made: bool = False) -> list[str]:
        """The same for outputs that a person has supplied."""
        members = []
        for path in instance.products:
            contents = self.contents(instance, path)
            for key in contents.entries.keys() - contents.spared if not contents.is_common_folder else ():
                self._stamps.accept(key, instance.name, self._script, keeps_made)
                self._leftovers.files.pop(key, None)
                members += [key] * self._is_member(instance, key, path)
        return sorted(set(members))

    def look_again(self, instance: Instance) -> None:
        """NFS goes on showing the files that a node has replaced, until they and their folder are opened."""
        for path in instance.products:
            refresh(os.path.dirname(self._stamps.path(GLOB_PART.split(path_key(path, self._directory))[0] or "x")))
            self.forget_listings()
            for key in self.contents(instance, path).entries:
                refresh(self._stamps.path(key))

    def remove_whole(self, paths: Iterable[str], attempt: InstanceRecord) -> None:
        """Remove the outputs that only this attempt writes to. A folder that a person has prepared is left empty."""
        self.forget_listings()
        for path in (*paths, *map(as_glob, attempt.get("globs", ()))):
            for found in matches(path, self._directory) if type(path) is Glob else [path]:
                remove(self._stamps.path(found), self._confirm)
                if path_key(found, self._directory) in attempt.get("others", ()):
                    os.makedirs(self._stamps.path(found))

    def discard(self, record: InstanceRecord, instance: Instance | None) -> None:
        """Take away what an unfinished attempt wrote."""
        attempt = record["attempt"]
        try:
            self.remove_whole(record.get("made", ()), attempt)
            self._set_aside_changed(attempt.get("foreign", {}))
            if instance and "others" in attempt:
                for path in instance.products:
                    self._discard_shared(instance, path, set(attempt["others"]))
        except Replaced:
            raise
        except OSError as error:
            logger.warning("an unfinished output stays, though it will not be trusted: %s", error)

    def keep_scratch(self, name: str) -> str | None:
        """Move an instance's own folder out of the reach of its next job and of `clean`."""
        if not os.path.isdir(self._stamps.path(folder := scratch_folder(name))):
            return None
        names = (
            f"{os.path.basename(folder)}{KEPT_SUFFIX}{number if number > 1 else ''}" for number in itertools.count(1)
        )
        target = next(filter(self._is_free, names))
        self._confirm()
        os.rename(self._stamps.path(folder), self._stamps.path(target))
        return target

    def remove_temporary(self, keys: Collection[str]) -> None:
        """A folder goes only if it is left empty."""
        folders = {key for key in keys if os.path.isdir(path := self._stamps.path(key)) and not os.path.islink(path)}
        for key in (key for key in keys if key not in folders):
            try:
                remove(self._stamps.path(key), self._confirm)
            except PermissionError as error:
                logger.warning("a temporary file stays: %s", error)
        folders.update(folder for key in keys if key.startswith(".oxo-flow/") for folder in parents(key))
        self._remove_if_empty(folders)
        self.forget_listings()

    def _is_member(self, instance: Instance, key: str, path: str) -> bool:
        """Whether only the record can tell that the file has to be there."""
        return key != path_key(path, self._directory) or path in instance.marks.extras

    def _whole(self, path: str) -> Contents:
        contents = Contents()
        for root in matches(path, self._directory) if type(path) is Glob else [path]:
            self._add_entries(contents, path_key(root, self._directory))
        return contents

    def _add_entries(self, contents: Contents, root: str) -> None:
        # What seems absent is the job's to remove, so `lexists`, which hides a failed read, will not do.
        if found := if_readable(os.lstat, self._stamps.path(root)):
            contents.entries[root] = stat.S_ISDIR(found.st_mode)
            if contents.entries[root]:
                contents.entries.update(walk(root, self._directory, through_links=False))

    def _leads_elsewhere(self, key: str, others: Collection[str] | None) -> bool:
        """Whether a person has put a link there, so that the output is written to another disk."""
        if not os.path.islink(path := self._stamps.path(key)):
            return False
        return key in others if others is not None else not (os.path.isfile(path) or self._stamps.is_as_made(key))

    def _is_anothers(self, key: str, instance: Instance) -> bool:
        plan, stamp = self._plan, self._stamps.known.get(key)
        if key in plan.own_files or (key in plan.logs.by_key and key not in plan.outputs.by_key):
            return True
        if key in plan.outputs.by_key:
            return plan.outputs.by_key[key] is not instance
        if stamp and stamp.owner and not self._leftovers.rule_file.owns(stamp):
            return stamp.owner != instance.name
        makers = list(plan.outputs.covering(key))
        owner = plan.by_name.get(stamp.owner or "") if stamp else None
        return (owner if owner in makers else next(iter(makers), instance)) is not instance

    def _is_new(self, key: str, contents: Contents, is_open: Callable[[str], bool]) -> bool:
        """A file that also matches another's glob is this job's if it has come with it, and the other has no job."""
        if key not in contents.spared:
            return True
        plan = self._plan
        if key in self._stamps.known or key in plan.outputs.by_key or key in plan.logs.by_key or contents.entries[key]:
            return False
        return not contents.is_common_folder and not is_open(next(plan.outputs.covering(key)).name)

    def _is_prepared(self, key: str, contents: Contents) -> bool:
        """Whether a person has made the folder for the job to fill, as `fastqc -o` needs. A supplied result is not."""
        stamp = self._stamps.known.get(key)
        if not contents.entries.get(key) or (stamp and stamp.made is not None):
            return False
        if not (stamp and stamp.owner):
            return len(contents.entries) == 1 and key not in self._leftovers.folders
        stamps = filter(None, map(self._stamps.known.get, contents.files()))
        return not any(one.owner and one.made is None for one in stamps)

    def _is_owner(self, instance: Instance, key: str) -> bool:
        return (stamp := self._stamps.known.get(key)) is not None and stamp.owner == instance.name

    def _is_ours(self, key: str, path: str) -> bool:
        """A leftover is not deleted unasked, unless this very output takes its place."""
        return key not in self._leftovers.files or key == path_key(path, self._directory)

    def _discard_shared(self, instance: Instance, path: str, others: set[str]) -> None:
        contents = self.contents(instance, path, others)
        if contents.is_shared:
            written = [key for key in contents.files() if key not in others]
            if contents.has_other_writers:
                # A job that is still running may have written these, so they stay until the next attempt.
                for key in written:
                    self._stamps.claim(key, instance.name, self._script)
            else:
                self._remove(written, contents)

    def _set_aside(self, contents: Contents, keys: Sequence[str]) -> dict[str, str]:
        """A folder that has only such files goes as a whole."""
        going = set(keys)
        staying = (key for key, is_folder in contents.entries.items() if not is_folder and key not in going)
        kept_folders = (
            {folder for key in (*staying, *contents.spared) for folder in (key, *parents(key))} if keys else ()
        )
        moved: dict[str, str] = {}
        for key in keys:
            folders = [one for one in parents(key) if contents.entries.get(one) and one not in kept_folders]
            if (source := folders[-1] if folders and not contents.is_shared else key) not in moved:
                target = moved[source] = self._place_aside(source)
                self._confirm()
                os.makedirs(os.path.dirname(self._stamps.path(target)), exist_ok=True)
                shutil.move(self._stamps.path(source), self._stamps.path(target))
                self.forget_listings()
        return moved

    def _place_aside(self, key: str) -> str:
        """Beside the file; or beside its folder, if a glob or a folder of the rule file would reach it there."""
        places = [(place, key.removeprefix(place)) for place in (key, *parents(key))]
        top = os.path.dirname(places[-1][0] if key[0] != "/" else key)
        for place, rest in places:
            if not any(self._reached.covering(f"{place}{KEPT_SUFFIX}{rest}")):
                break
        else:
            place, rest = os.path.join(top, ""), f"/{os.path.relpath(key, top or '.')}"
        names = (f"{place}{KEPT_SUFFIX}{number if number > 1 else ''}{rest}" for number in itertools.count(1))
        return next(name for name in names if self._is_free(name))

    def _is_free(self, key: str) -> bool:
        holders = (self._stamps.path(folder) for folder in parents(key))
        is_blocked = any(os.path.lexists(folder) and not os.path.isdir(folder) for folder in holders)
        return not is_blocked and not if_readable(os.lstat, self._stamps.path(key))

    def _set_aside_changed(self, foreign: Mapping[str, list[int]]) -> None:
        """The first release left a file from elsewhere in its place, and noted its size and time."""
        for path, before in foreign.items():
            if os.path.isfile(full_path := self._stamps.path(path)):
                status = reread(os.stat, full_path)
                if [status.st_size, status.st_mtime_ns] != before:
                    self._confirm()
                    os.replace(full_path, full_path + FAILED_SUFFIX)

    def _remove(self, keys: Iterable[str], contents: Contents) -> None:
        for key in keys:
            remove(self._stamps.path(key), self._confirm)
        folders = (key for key, is_folder in contents.entries.items() if is_folder and key not in contents.spared)
        self._remove_if_empty(key for key in folders if key not in self._holding_folders and key in self._stamps.known)
        self.forget_listings()

    def _remove_if_empty(self, folders: Iterable[str]) -> None:
        for folder in sorted(folders, reverse=True):
            self._confirm()
            with contextlib.suppress(OSError):
                os.rmdir(self._stamps.path(folder))

    @functools.cached_property
    def _never_cleared(self) -> set[str]:
        return {".", "..", "/", self._directory, *parents(self._directory)}

    @functools.cached_property
    def _holding_folders(self) -> set[str]:
        return self._plan.outputs.folders | self._plan.logs.folders

    @functools.cached_property
    def _reached(self) -> PathIndex[bool]:
        whole, _ = self._plan.whole_cohort()
        instances = (*self._plan.by_name.values(), *self._plan.skipped, *whole.values())
        paths = (path for one in instances for path in (*one.inputs, *one.products))
        return index_of(paths, self._directory)


def remove(path: str, confirm: Callable[[], None]) -> None:
    confirm()
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
