"""A git repository beside a project, with a tagged commit for each version of the included file."""

from __future__ import annotations

import subprocess
from pathlib import Path

from scripts.rig.testbed import SYSTEM_PATH
from scripts.rule_oracle import render


class Repository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._texts: set[str] = set()

    def publish(self, text: str) -> None:
        if text in self._texts:
            return
        if not self._texts:
            self.folder.mkdir(parents=True)
            self._git("init", "--quiet", "--bare", "--template=")
        self._texts.add(text)
        commit = f"commit refs/tags/{render.version(text)}\ncommitter oracle <> 0 +0000\ndata 0\n"
        self._git("fast-import", "--quiet", text=f"{commit}M 644 inline {render.PART}\ndata {len(text)}\n{text}\n")

    def _git(self, *arguments: str, text: str = "") -> None:
        subprocess.run(
            ["git", *arguments], cwd=self.folder, env={"PATH": SYSTEM_PATH}, input=text, text=True, check=True
        )
