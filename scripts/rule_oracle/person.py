"""What a person does to outputs, and which of those files a run may leave in place."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from dataclasses import dataclass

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


class Person:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.handiwork: dict[str, Handiwork] = {}
        """By tag, until a job with that tag starts."""
        self.written: list[str] = []
        """The texts that no run may lose."""
        self._verified: dict[str, Instance] = {}
        self._started: set[str] = set()
        self._count = 0

    def saw_start(self, tags: Collection[str]) -> None:
        self._started.update(tags)
        for tag in tags:
            self.handiwork.pop(tag, None)
            self._verified.pop(tag, None)

    def saw_result(self, instances: Collection[Instance]) -> None:
        for instance in instances:
            if instance.state == "completed":
                self._verified[instance.tag] = instance
                if work := self.handiwork.get(instance.tag):
                    work.basis = instance.made

    def current_files(self, instance: Instance, started: Collection[str]) -> Files:
        """Those that may stand. None may if the command would now write something else than it did."""
        if (work := self.handiwork.get(instance.tag)) is None:
            return {}
        if work.basis is not None:
            return work.files if work.basis == instance.made else {}
        is_older = work.is_old or any(
            need.tag in started and need.files.keys() & instance.read for need in instance.needs
        )
        has_inputs = instance.read and all(read.form != "hidden" for read in instance.rule.reads)
        return {} if is_older and has_inputs else work.files

    def change(self, change: HandChange) -> Instance | None:
        """Delete, edit or touch a file that a run has made. Returns the instance that it belongs to."""
        present = results(self._project.contents())
        known = [each for each in self._verified.values() if each.rule.key == change.rule]
        choices = [(each, file) for each in known for file in sorted(present) if each.owns(file)]
        if not choices:
            return None
        instance, file = pick(choices, change.pick)
        path, text = self._project.folder / file, present[file]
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
            self._forget({file: text})
            if change.output == "edit, time kept" and text:
                self._write(instance, file, ("#" if text[0] != "#" else "%") + text[1:], path.stat().st_mtime_ns)
            else:
                self._write(instance, file, text + self._note())
        return instance

    def add(self, change: HandChange, wanted: Collection[Instance]) -> Instance | None:
        """Supply an instance's outputs, or add a member to them.

        The next run must see the instance. If that were dropped first, the new file would be just another source.
        """
        present = results(self._project.contents())
        choices = [each for each in wanted if each.rule.key == change.rule and each.state == "completed"]
        if change.output == "add member":
            choices = [each for each in choices if each.tag in self._verified and each.rule.makes in ("glob", "folder")]
        else:
            choices = [each for each in choices if each.tag not in self._started and not any(map(each.owns, present))]
        if not choices or not _can_edit(instance := pick(choices, change.pick)):
            return None
        if change.output == "add member":
            if (file := next(iter(instance.made)).replace("part1", "part7")) not in present:
                self._write(self._verified[instance.tag], file, self._note())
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
