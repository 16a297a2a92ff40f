"""A project's folder on disk."""

from __future__ import annotations

import os
from pathlib import Path

from scripts.rule_oracle import paths, render
from scripts.rule_oracle.changes import LINK, Definition
from scripts.rule_oracle.history import SourceChange
from scripts.rule_oracle.model import Files
from scripts.rule_oracle.repository import Repository

LONG_AGO = 10**18
"""In nanoseconds: the year 2001."""


class Project:
    def __init__(self, folder: Path, definition: Definition) -> None:
        self.folder, self._definition = folder, definition
        self.written: Files = {}
        self._repository = Repository(folder.with_name("repository"))
        self.update()

    def update(self) -> None:
        """Write what differs from the definition, and leave the rest untouched."""
        workflow = self._definition.workflow
        files = render.files(workflow) | self._definition.sources
        if workflow.has_repository and (part := render.part(workflow)):
            self._repository.publish(part)
            files["main.oxoflow"] = files["main.oxoflow"].replace(render.REPOSITORY, str(self._repository.folder))
        for path in self.written.keys() - files.keys():
            (self.folder / path).unlink()
        for path, text in files.items() - self.written.items():
            self.write(path, text)
        self.written = files
        link, target = self.folder / LINK, f"../{self._definition.linked}"
        if not link.is_symlink() or os.readlink(link) != target:
            link.unlink(missing_ok=True)
            link.symlink_to(target)

    def change_source(self, change: SourceChange) -> None:
        file = self.folder / change.source
        before = file.stat().st_mtime_ns if file.exists() else None
        self._definition.apply(change)
        self.update()
        if change.how == "older file":
            file.unlink()
            self.write(change.source, self.written[change.source], LONG_AGO)
        elif before and change.how == "time kept":
            os.utime(file, ns=(before, before))
        elif before and change.how == "touch":
            file.touch()

    def write(self, path: str, text: str, time: int | None = None) -> None:
        (file := self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        if text.startswith("#!"):
            file.chmod(0o755)
        if time:
            os.utime(file, ns=(time, time))

    def empty_folders(self) -> list[str]:
        found = (parent for parent, folders, names in os.walk(self.folder / "out") if not folders and not names)
        return [folder.removeprefix(f"{self.folder}/") for folder in found]

    def contents(self) -> Files:
        """Every file but gridflow's own."""
        found = {}
        for parent, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if not name.startswith(".gridflow")]
            for file in (f"{parent}/{name}" for name in names):
                with open(file) as opened:
                    found[file.removeprefix(f"{self.folder}/")] = opened.read()
        return found


def results(contents: Files) -> Files:
    """The files that lie where rules write."""
    return {file: text for file, text in contents.items() if file.startswith("out/") and not paths.is_set_aside(file)}
