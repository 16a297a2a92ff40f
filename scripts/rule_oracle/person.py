"""What a person does to outputs, and which of those files a run may leave in place."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from dataclasses import dataclass

from scripts.rule_oracle import paths
from scripts.rule_oracle.changes import pick
from scripts.rule_oracle.history import HandChange
from scripts.rule_oracle.model import Files, Instance
from scripts.rule_oracle.project import LONG_AGO, Project, results


@dataclass
class Handiwork:
    files: Files
    basis: Files | None
    """What the instance's command wrote when gridflow last accepted it; None for a supply that no run has seen."""
    is_old: bool = False
    is_accepted: bool = False
    """By `--touch`. `files` then has all of the instance's files."""
    has_edit: bool = False
    """Of a file that a job made."""


class Person:
    def __init__(self, project: Project, ever_temporary: Collection[int]) -> None:
        """`ever_temporary` has the keys of the rules that have temporary files at some point of the history."""
        self._project, self._ever_temporary = project, ever_temporary
        self.handiwork: dict[str, Handiwork] = {}
        """By tag, until a job with that tag starts."""
        self.written: list[str] = []
        """The texts that no run may lose."""
        self.verified: dict[str, Instance] = {}
        """Those that a run was seen to leave right, and that have not started since."""
        self._started: set[str] = set()
        self._count = 0

    def saw_start(self, tags: Collection[str]) -> None:
        self._started.update(tags)
        for tag in tags:
            self.handiwork.pop(tag, None)
            self.verified.pop(tag, None)

    def saw_result(self, instances: Collection[Instance]) -> None:
        for instance in instances:
            if instance.state == "completed":
                self.verified[instance.tag] = instance
                if work := self.handiwork.get(instance.tag):
                    work.basis = instance.made

    def accept(self, instance: Instance, present: Files) -> Files:
        """Returns its files after `--touch`, which passes over an instance that lacks an output."""
        files = {file: text for file, text in present.items() if instance.owns(file)}
        for path in instance.products:
            if not any(paths.covers(path, file) for file in files):
                gone = {file: text for file, text in instance.made.items() if paths.covers(path, file)}
                if not all(map(instance.is_temporary, gone)):
                    return instance.made
                files |= gone
        self.handiwork[instance.tag] = Handiwork(files, instance.made, is_accepted=True)
        return dict(files)

    def current_files(self, instance: Instance, started: Collection[str]) -> Files:
        work = self.handiwork.get(instance.tag)
        if not work or not self._may_stand(work, instance, started):
            return instance.made
        return dict(work.files) if work.is_accepted else instance.made | work.files

    def _may_stand(self, work: Handiwork, instance: Instance, started: Collection[str]) -> bool:
        """It may not if the command would now write something else than it did."""
        if work.has_edit and instance.rule.checksum:
            return False
        if work.basis is not None:
            return work.basis == instance.made
        is_older = work.is_old or any(
            need.tag in started and need.files.keys() & instance.read for need in instance.needs
        )
        has_inputs = instance.read and all(read.form != "hidden" for read in instance.rule.reads)
        return not (is_older and has_inputs)

    def change(self, change: HandChange) -> tuple[Instance, str] | None:
        """Delete, edit or touch a file that a run has made. Returns it, after the instance that it belongs to."""
        present = results(self._project.contents())
        known = [each for each in self.verified.values() if each.rule.key == change.rule]
        choices = [(each, file) for each in known for file in sorted(present) if each.owns(file)]
        if not choices:
            return None
        instance, file = pick(choices, change.pick)
        path, text = self._project.folder / file, present[file]
        # What was made from a temporary file stands when that goes, and no clean run has a person's bytes in it.
        if change.output.startswith("delete") and self._has_temporary_handiwork(change.rule):
            return None
        if change.output == "touch":
            path.touch()
        elif change.output == "delete":
            path.unlink()
            self._forget({file: text})
        elif change.output == "delete all":
            shutil.rmtree(folder := self._project.folder / instance.rule.folder)
            inside = f"{folder.relative_to(self._project.folder)}/"
            self._forget({file: text for file, text in present.items() if file.startswith(inside)})
            remaining = self._project.contents().values()
            self.written = [text for text in self.written if text in remaining]
        elif not _can_edit(instance):
            return None
        else:
            is_first = instance.tag not in self.handiwork
            self._forget({file: text})
            if change.output == "edit, time kept" and text:
                self._write(instance, file, ("#" if text[0] != "#" else "%") + text[1:], path.stat().st_mtime_ns)
            else:
                self._write(instance, file, text + self._note())
            self.handiwork[instance.tag].has_edit |= is_first
        return instance, file

    def add(self, change: HandChange, wanted: Collection[Instance]) -> Instance | None:
        """Supply an instance's outputs, or add a member to them.

        The next run must see the instance. If that were dropped first, the new file would be just another source.
        """
        present = results(self._project.contents())
        choices = [each for each in wanted if each.rule.key == change.rule and each.state == "completed"]
        if change.output == "add member":
            choices = [each for each in choices if each.tag in self.verified and each.rule.makes in ("glob", "folder")]
        else:
            choices = [each for each in choices if each.tag not in self._started and not any(map(each.owns, present))]
        if not choices or not _can_edit(instance := pick(choices, change.pick)):
            return None
        if change.output == "add member":
            if (file := next(iter(instance.made)).replace("part1", "part7")) not in present:
                self._write(self.verified[instance.tag], file, self._note())
            return instance
        is_old = change.output == "supply old"
        self.handiwork[instance.tag] = Handiwork({}, None, is_old)
        for file in instance.made:
            self._write(instance, file, self._note(), LONG_AGO // 2 if is_old else None)
        return instance

    def move_away(self, file: str) -> None:
        (attic := self._project.folder / "attic").mkdir(exist_ok=True)
        self._count += 1
        (self._project.folder / file).rename(attic / str(self._count))
        for work in self.handiwork.values():
            work.files = {path: text for path, text in work.files.items() if not f"{path}/".startswith(f"{file}/")}

    def _has_temporary_handiwork(self, key: int) -> bool:
        known = (self.verified[tag] for tag in self.handiwork.keys() & self.verified.keys())
        return key in self._ever_temporary and any(each.rule.key == key for each in known)

    def _note(self) -> str:
        self._count += 1
        return f"by hand {self._count}\n"

    def _write(self, instance: Instance, file: str, text: str, time: int | None = None) -> None:
        self._project.write(file, text, time)
        self.handiwork.setdefault(instance.tag, Handiwork({}, instance.made)).files[file] = text
        self.written.append(text)

    def _forget(self, files: Files) -> None:
        self.written = [text for text in self.written if text not in files.values()]
        for work in self.handiwork.values():
            work.files = {file: text for file, text in work.files.items() if file not in files}


def _can_edit(instance: Instance) -> bool:
    # An aggregate's job leaves no event, and the model takes a checkpoint's findings from the workflow.
    return not instance.rule.aggregates and instance.rule.makes != "findings"
