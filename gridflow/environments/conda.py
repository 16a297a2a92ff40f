"""Conda environments, through conda, mamba or micromamba."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from gridflow.environments import first_release
from gridflow.environments.base import Environment, Files, absent, absolute, goes_to_kubernetes, or_fail, say
from gridflow.environments.building import BUILT, Builder, Recipe, build_folder, first_installed
from gridflow.environments.shell import activated, shell_file
from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.settings import Settings

_MANAGERS = ("conda", "mamba", "micromamba")
_YAML = (".yaml", ".yml")
_PACKAGE_LISTS = (".txt", ".lock")
# A shell's start-up file often defines the manager as a function, and leaves only these to say where it is.
_LOCATIONS = ("CONDA_EXE", "MAMBA_EXE")
_LISTING_SECONDS = 120
# A manager that only warns leaves the caller's environment active. For one that is active already, it names no folder.
_IS_THE_ONE = """\
if [[ $gridflow_flag == -p ]]; then [[ $CONDA_PREFIX -ef $gridflow_wanted ]]
else [[ $gridflow_hook == *CONDA_PREFIX=* || ${CONDA_PREFIX##*/} == "$gridflow_wanted" ||
$CONDA_DEFAULT_ENV == "${gridflow_wanted/#root/base}" ]]
fi || gridflow_fail "$gridflow_manager left $CONDA_PREFIX active\""""
# If another environment was active, the manager puts this one in that one's place on the PATH, and not first.
_BIN_FIRST = '[[ $PATH == "$CONDA_PREFIX/bin:"* ]] || export PATH=$CONDA_PREFIX/bin:$PATH'


class UnknownEnvironment(ConfigError, OSError):
    """Pipelines that were written for cgat-core expect an OSError."""


@dataclass(frozen=True)
class Conda(Environment):
    """An environment that is there already."""

    name_or_folder: str
    managers: tuple[str, ...] = _MANAGERS

    def missing_files(self) -> list[str]:
        return absent(self.name_or_folder) if os.path.isabs(self.name_or_folder) else []

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        choice = f"gridflow_wanted={quote(self.name_or_folder)}"
        return _in_conda(self.name_or_folder, self.managers, choice, statement, request)

    def identity(self, statement: str, request: Request, files: Files) -> str:
        return first_release.conda(self.managers, self.name_or_folder, statement, request)


@dataclass(frozen=True)
class CondaFromFile(Environment):
    recipe: Recipe
    name: str
    """What the environment is called when users build it themselves."""
    managers: tuple[str, ...]

    @property
    def recipe_text(self) -> str:
        return self.recipe.text

    def missing_files(self) -> list[str]:
        return absent(self.recipe.path)

    def build(self, settings: Settings, directory: str) -> None:
        folder = self.recipe.place(settings, directory)
        path = self.recipe.path

        def create(builder: Builder) -> None:
            manager = first_installed([*self.managers, *(os.environ.get(name, "") for name in _LOCATIONS)])
            if manager is None:
                raise ConfigError(f"{path} needs conda, mamba or micromamba, and none of them is on the PATH")
            subcommand = ("env", "create") if path.endswith(_YAML) else ("create",)
            builder.run(manager, *subcommand, "--prefix", folder, "--file", path, cwd=os.path.dirname(path))

        build_folder(self.recipe, folder, create)

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        folder = self.recipe.place(request.settings, request.directory)
        choice = (
            f"if [ -e {quote(f'{folder}/{BUILT}')} ]; then gridflow_wanted={quote(folder)}\n"
            f"else {say(f'{self.recipe.path} has not been built: using the environment named {self.name}')}\n"
            f"gridflow_wanted={quote(self.name)}; fi"
        )
        return _in_conda(self.recipe.path, self.managers, choice, statement, request)

    def identity(self, statement: str, request: Request, files: Files) -> str:
        folder = self.recipe.place(request.settings, request.directory)
        return first_release.conda_file(self.managers, self.recipe.path, folder, self.name, statement, request)


@dataclass(frozen=True)
class CondaOnPath(Environment):
    name_or_folder: str

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        if (folder := self._folder(request)) is None:
            return Conda(self.name_or_folder).wrap(statement, request, files)
        if ":" in folder:
            raise ConfigError(f"job_condaenv: the PATH cannot hold a folder with a colon in its name, as {folder} is")
        checks = (
            or_fail(f"[ -d {quote(folder)} ]", f"this node cannot see the conda environment {folder}"),
            or_fail(
                f"[ -d {quote(f'{folder}/bin')} ] || [ -d {quote(f'{folder}/conda-meta')} ]",
                f"{folder} has neither bin nor conda-meta, so it is no conda environment",
            ),
        )
        return f'{"; ".join(checks)}; export PATH={quote(f"{folder}/bin")}:"$PATH"; {statement}'

    def identity(self, statement: str, request: Request, files: Files) -> str:
        if (folder := self._folder(request)) is None:
            return Conda(self.name_or_folder).identity(statement, request, files)
        return first_release.conda_on_path(folder, statement)

    def _folder(self, request: Request) -> str | None:
        if not goes_to_kubernetes(request):
            return _locate(self.name_or_folder, request.directory)
        # Only the pod's image knows where its named environments are.
        return absolute(self.name_or_folder, request.directory) if "/" in self.name_or_folder else None


def conda_environment(value: str, base: str, managers: tuple[str, ...]) -> Environment:
    if value.endswith(_YAML + _PACKAGE_LISTS):
        recipe = Recipe.read(absolute(value, base))
        return CondaFromFile(recipe, _declared_name(recipe) or Path(value).stem, managers)
    return Conda(absolute(value, base) if "/" in value else value, managers)


@functools.lru_cache(maxsize=256)
def _declared_name(recipe: Recipe) -> str | None:
    import yaml

    if not recipe.path.endswith(_YAML):
        return None
    try:
        document = yaml.safe_load(recipe.content)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{recipe.path} is not valid YAML: {' '.join(str(error).split())}") from None
    name = document.get("name") if isinstance(document, dict) else None
    return str(name) if isinstance(name, str | int | float) else None


def _in_conda(title: str, managers: Sequence[str], choice: str, statement: str, request: Request) -> str:
    ask = [f"gridflow_managers=({' '.join(managers)})", choice, shell_file("conda.sh")]
    steps = [*ask, shell_file("hook.sh"), _IS_THE_ONE, _BIN_FIRST]
    return activated(f"activate the conda environment {title}", steps, statement, request)


def _locate(name_or_folder: str, directory: str) -> str:
    folder = absolute(name_or_folder, directory)
    if "/" in name_or_folder:
        if os.path.isdir(folder):
            return folder
        raise UnknownEnvironment(f"job_condaenv = {name_or_folder!r}: there is no folder {folder}")
    if os.path.isdir(f"{folder}/bin"):
        return folder
    programs = (*(os.environ.get(name, "") for name in _LOCATIONS), *_MANAGERS)
    roots = (os.environ.get("MAMBA_ROOT_PREFIX", ""), os.path.expanduser("~/.conda"))
    return _named_folder(name_or_folder, programs, roots, os.environ.get("PATH", ""))


@functools.lru_cache(maxsize=256)
def _named_folder(name: str, programs: tuple[str, ...], roots: tuple[str, ...], search_path: str) -> str:
    """The arguments hold all that the answer depends on, as it may cost a call of conda."""
    managers = [found for program in programs if (found := shutil.which(program, path=search_path))]
    installations = [str(Path(manager).parent.parent) for manager in managers]
    for root in filter(None, (*installations, *roots)):
        if os.path.isdir(folder := f"{root}/envs/{name}"):
            return folder
        if name == "base" and os.path.isdir(f"{root}/conda-meta"):
            return root
    for folder in _listed_folders(managers):
        if os.path.basename(folder) == name:
            return folder
    raise UnknownEnvironment(f"job_condaenv = {name!r}: there is no such conda environment; give its name or folder")


def _listed_folders(managers: Sequence[str]) -> Iterator[str]:
    for manager in dict.fromkeys(managers):
        with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, KeyError):
            reply = subprocess.run([manager, "env", "list", "--json"], capture_output=True, timeout=_LISTING_SECONDS)
            yield from json.loads(reply.stdout)["envs"]
