"""pixi workspaces, Python's virtual environments and environment modules."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from gridflow.environments.base import Environment, absent, absolute, or_fail, require, strict_mode
from gridflow.environments.building import BUILT, Builder, Recipe, build_folder, build_once
from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.settings import Settings

# A job's shell is not a login shell, so nothing has defined `module` in it.
_DEFINE_MODULE = """\
for init in "${MODULESHOME:-/nonexistent}/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh \\
    /usr/share/{modules,Modules,lmod/lmod}/init/bash; do
  if ! type module >/dev/null 2>&1 && [ -r "$init" ]; then . "$init"; fi
done"""


@dataclass(frozen=True)
class Pixi(Environment):
    manifest: Recipe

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

    def wrap(self, statement: str, request: Request, paths: Sequence[str] = (), outputs: Sequence[str] = ()) -> str:
        # `pixi run` would pass the statement through a shell of its own, which quotes by other rules.
        ask = f"activation=$(pixi shell-hook --shell bash --manifest-path {quote(self.manifest.path)})"
        steps = [
            f"# manifest {self.manifest.digest}",
            or_fail(ask, f"could not activate {self.manifest.path}"),
            'eval "$activation"',
        ]
        return _activated(steps, statement, request)


@dataclass(frozen=True)
class Venv(Environment):
    folder: str

    def missing_files(self) -> list[str]:
        return absent(f"{self.folder}/bin/activate")

    def wrap(self, statement: str, request: Request, paths: Sequence[str] = (), outputs: Sequence[str] = ()) -> str:
        # The script of a venv that has been moved succeeds, and leaves the system's Python first on the PATH.
        activate = f'source {quote(f"{self.folder}/bin/activate")} && [ -x "$VIRTUAL_ENV/bin/python" ]'
        return _activated([or_fail(activate, f"could not activate the venv {self.folder}")], statement, request)


@dataclass(frozen=True)
class VenvFromFile(Environment):
    requirements: Recipe

    def missing_files(self) -> list[str]:
        return absent(self.requirements.path)

    def build(self, settings: Settings, directory: str) -> None:
        folder = self.requirements.place(settings, directory)
        path = self.requirements.path

        def create(builder: Builder) -> None:
            builder.run(sys.executable, "-m", "venv", folder)
            builder.run(f"{folder}/bin/python", "-m", "pip", "install", "-r", path, cwd=os.path.dirname(path))

        build_folder(self.requirements, folder, create)

    def wrap(self, statement: str, request: Request, paths: Sequence[str] = (), outputs: Sequence[str] = ()) -> str:
        folder = self.requirements.place(request.settings, request.directory)
        check = or_fail(f"[ -e {quote(f'{folder}/{BUILT}')} ]", f"{self.requirements.path} has not been built")
        return f"{check}\n{Venv(folder).wrap(statement, request)}"


@dataclass(frozen=True)
class Modules(Environment):
    names: tuple[str, ...]

    def wrap(self, statement: str, request: Request, paths: Sequence[str] = (), outputs: Sequence[str] = ()) -> str:
        load = f"module load {' '.join(map(quote, self.names))}"
        failure = f"could not load the modules {', '.join(self.names)}"
        return _activated([_DEFINE_MODULE, or_fail(load, failure)], statement, request)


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


def _activated(steps: Sequence[str], statement: str, request: Request) -> str:
    # Activation scripts are not written for strict mode: they read unset variables, and ignore failures.
    return "\n".join(["set +eu +o pipefail", *steps, strict_mode(request), statement])
