"""pixi workspaces, Python's virtual environments and environment modules."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from shlex import join, quote

from gridflow.environments import first_release
from gridflow.environments.base import Environment, Files, absent, absolute, or_fail, require
from gridflow.environments.building import BUILT, Builder, Recipe, build_folder, build_once
from gridflow.environments.shell import activated, shell_file
from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.settings import Settings


@dataclass(frozen=True)
class Pixi(Environment):
    manifest: Recipe

    @property
    def recipe_text(self) -> str:
        return self.manifest.text

    def missing_files(self) -> list[str]:
        return absent(self.manifest.path)

    def build(self, settings: Settings, directory: str) -> None:
        workspace = Path(self.manifest.path).parent
        mark = workspace / ".pixi" / BUILT

        def version() -> str:
            return self.manifest.digest + Recipe.read(str(workspace / "pixi.lock")).digest

        def install(builder: Builder) -> None:
            if not shutil.which("pixi"):
                raise ConfigError(f"{self.manifest.path} needs pixi, which is not on the PATH")
            builder.run("pixi", "install", "--manifest-path", self.manifest.path)
            mark.write_text(version())

        require(self.missing_files())
        # The lock is in the workspace, since pipelines in several folders may share that.
        build_once(self.manifest.path, str(mark), lambda: mark.exists() and mark.read_text() == version(), install)

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        steps = [f"gridflow_manifest={quote(self.manifest.path)}", shell_file("pixi.sh"), shell_file("hook.sh")]
        return activated(f"activate {self.manifest.path}", steps, statement, request)

    def identity(self, statement: str, request: Request, files: Files) -> str:
        return first_release.pixi(self.manifest.path, self.manifest.digest, statement, request)


@dataclass(frozen=True)
class Venv(Environment):
    folder: str

    def missing_files(self) -> list[str]:
        return absent(f"{self.folder}/bin/activate")

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        steps = [f"gridflow_wanted={quote(self.folder)}", shell_file("venv.sh")]
        return activated(f"activate the venv {self.folder}", steps, statement, request)

    def identity(self, statement: str, request: Request, files: Files) -> str:
        return first_release.venv(self.folder, statement, request)


@dataclass(frozen=True)
class VenvFromFile(Environment):
    requirements: Recipe

    @property
    def recipe_text(self) -> str:
        return self.requirements.text

    def missing_files(self) -> list[str]:
        return absent(self.requirements.path)

    def build(self, settings: Settings, directory: str) -> None:
        folder = self.requirements.place(settings, directory)
        path = self.requirements.path

        def create(builder: Builder) -> None:
            builder.run(sys.executable, "-m", "venv", folder)
            builder.run(f"{folder}/bin/python", "-m", "pip", "install", "-r", path, cwd=os.path.dirname(path))

        build_folder(self.requirements, folder, create)

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        folder = self.requirements.place(request.settings, request.directory)
        check = or_fail(f"[ -e {quote(f'{folder}/{BUILT}')} ]", f"{self.requirements.path} has not been built")
        return f"{check}; {Venv(folder).wrap(statement, request, files)}"

    def identity(self, statement: str, request: Request, files: Files) -> str:
        folder = self.requirements.place(request.settings, request.directory)
        return first_release.venv_file(self.requirements.path, folder, statement, request)


@dataclass(frozen=True)
class Modules(Environment):
    names: tuple[str, ...]

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        steps = [f"gridflow_modules=({join(self.names)})", shell_file("modules.sh")]
        return activated(f"load the modules {', '.join(self.names)}", steps, statement, request)

    def identity(self, statement: str, request: Request, files: Files) -> str:
        return first_release.modules(self.names, statement, request)


def pixi_environment(value: str, base: str) -> Pixi:
    path = absolute(value, base)
    if os.path.isdir(path):
        path = next(filter(os.path.exists, (f"{path}/pixi.toml", f"{path}/pyproject.toml")), f"{path}/pixi.toml")
    if not path.endswith(".toml"):
        raise ConfigError('use the path of the manifest, such as "envs/pixi.toml", and not an environment\'s name')
    return Pixi(Recipe.read(path))


def venv_environment(value: str, base: str) -> Environment:
    path = absolute(value, base)
    return VenvFromFile(Recipe.read(path)) if path.endswith(".txt") else Venv(path)
