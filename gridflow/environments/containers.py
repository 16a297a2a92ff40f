"""Apptainer, Singularity and Docker."""

from __future__ import annotations

import functools
import logging
import os
import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from shlex import join, quote

from gridflow.environments import first_release
from gridflow.environments.base import Environment, Files, absent, absolute, goes_to_kubernetes, say
from gridflow.environments.binds import binds_of, by_target
from gridflow.environments.building import Builder, build_once, cache_entry, first_installed, short_digest
from gridflow.environments.shell import LENIENT, shell_file
from gridflow.errors import ConfigError
from gridflow.model import SECRET_PREFIX, Request
from gridflow.model.settings import Settings

log = logging.getLogger(__name__)

# Linux refuses a single argument of 128 KiB. The margin is for tools that quote the argument again.
_LONGEST_ARGUMENT = 32_000
_DOCKER = "docker://"
_REMOTE = re.compile(r"[a-z][a-z-]*://")


@dataclass(frozen=True)
class _Container(Environment):
    reference: str

    @property
    def image(self) -> str:
        return self.reference.removeprefix(_DOCKER)

    def wrap(self, statement: str, request: Request, files: Files) -> str:
        if goes_to_kubernetes(request):
            self._check_for_kubernetes()
            return statement
        script = _strict_script(statement, request)
        return "\n".join([LENIENT, _assign_script(script), *self._lines(script, request, files)])

    def identity(self, statement: str, request: Request, files: Files) -> str:
        return statement if goes_to_kubernetes(request) else self._identity(statement, request, files)

    def _check_for_kubernetes(self) -> None:
        if not self.reference.startswith(_DOCKER):
            raise ConfigError(f'Kubernetes cannot run {self.reference}: use an image such as "docker://debian:12"')

    @abstractmethod
    def _lines(self, script: str, request: Request, files: Files) -> Iterator[str]:
        """Bash that runs `$gridflow_script`, which stands for the script, in the container."""

    @abstractmethod
    def _identity(self, statement: str, request: Request, files: Files) -> str: ...


@dataclass(frozen=True)
class Apptainer(_Container):
    version: str = ""
    """Of an image file. Images are too large to read for a digest."""

    def missing_files(self) -> list[str]:
        return [] if _REMOTE.match(self.reference) else absent(self.reference)

    def build(self, settings: Settings, directory: str) -> None:
        super().build(settings, directory)
        if not _REMOTE.match(self.reference) or settings.queue_manager == "kubernetes":
            return
        if os.path.exists(pulled := self._pulled(settings, directory)):
            return
        if not (program := first_installed(("apptainer", "singularity"))):
            _warn_of_no_pull(self.reference)
            return

        def pull(builder: Builder) -> None:
            builder.run(program, "pull", "--force", f"{pulled}.part", self.reference)
            os.rename(f"{pulled}.part", pulled)

        build_once(self.reference, pulled, lambda: os.path.exists(pulled), pull)

    def _pulled(self, settings: Settings, directory: str) -> str:
        name = self.reference.rpartition("/")[2]
        return f"{cache_entry(settings, directory, name, short_digest(os.fsencode(self.reference)))}.sif"

    def _lines(self, script: str, request: Request, files: Files) -> Iterator[str]:
        # The site may show an input's folder already, where a statement can move the input and write beside it.
        # A mount of the file alone, or a read-only one, would take that away.
        yield from _mounts("--bind", request, files, mode="", whole_folders=True)
        yield f"gridflow_image={quote(self.reference)}"
        if _REMOTE.match(self.reference):
            pulled = quote(self._pulled(request.settings, request.directory))
            yield f"[ -e {pulled} ] && gridflow_image={pulled}"
        yield shell_file("apptainer.sh")
        yield (
            f'exec "$gridflow_program" exec "${{gridflow_options[@]}}" --pwd "$gridflow_folder" '
            f'{"--nv " if request.resources.gpus else ""}"$gridflow_image" '
            f'sh -c {_init("apptainer_init.sh")} sh "$gridflow_script" "${{gridflow_own[@]}}"'
        )

    def _identity(self, statement: str, request: Request, files: Files) -> str:
        pulled = self._pulled(request.settings, request.directory) if _REMOTE.match(self.reference) else None
        return first_release.apptainer(self.reference, self.version, pulled, statement, request, binds_of(request))


@dataclass(frozen=True)
class Docker(_Container):
    def _lines(self, script: str, request: Request, files: Files) -> Iterator[str]:
        yield from _mounts("-v", request, files, mode="ro", whole_folders=False)
        yield shell_file("docker.sh")
        for name in dict.fromkeys(re.findall(rf"\b{SECRET_PREFIX}\w+", script, re.ASCII)):
            yield f"gridflow_options+=(-e {name})"
        if request.warn_before:
            # The container's processes are the daemon's children, so only this shows whose they are.
            yield "export GRIDFLOW_CONTAINER_OF=$GRIDFLOW_ATTEMPT; gridflow_options+=(-e GRIDFLOW_CONTAINER_OF)"
        if request.resources.gpus:
            resource = re.sub(r"\W", "_", request.settings.gpu_resource or "gpu", flags=re.ASCII)
            yield f"gridflow_add_gpus SGE_HGR_{resource}"
        # An image's entry point would take the shell's command line for its own arguments.
        yield (
            'gridflow_run --user "$UID:$(id -g)" --entrypoint "" "${gridflow_options[@]}" -w "$gridflow_folder" '
            f'{quote(self.image)} sh -c {_init("docker_init.sh")} sh "$gridflow_script"'
        )

    def _identity(self, statement: str, request: Request, files: Files) -> str:
        return first_release.docker(self.image, statement, request, binds_of(request), files.inputs, files.outputs)


def apptainer_environment(value: str, base: str) -> Apptainer:
    if _REMOTE.match(value):
        return Apptainer(value)
    if not os.path.isfile(path := absolute(value, base)):
        return Apptainer(path)
    return Apptainer(path, f"{os.path.getsize(path)} {int(os.path.getmtime(path))}")


def docker_environment(value: str) -> Docker:
    if not re.fullmatch(r"[A-Za-z0-9][\w./:@-]*", image := value.removeprefix(_DOCKER)) or "://" in image:
        raise ConfigError('use the name of an image, such as "debian:12"')
    return Docker(_DOCKER + image)


@functools.cache
def _warn_of_no_pull(reference: str) -> None:
    log.warning("Neither apptainer nor singularity is on this host, so each job will pull %s by itself", reference)


def _strict_script(statement: str, request: Request) -> str:
    if not request.pipefail:
        return f"set -eu; {statement}"
    lacking = (
        say("the shell of this image has no pipefail: only the end of a pipe can fail") if "|" in statement else ":"
    )
    return f"set -eu; if (set -o pipefail) 2>/dev/null; then set -o pipefail; else {lacking}; fi; {statement}"


@functools.cache
def _init(own_part: str) -> str:
    """The container's first process, as one word."""
    return quote("\n".join(map(shell_file, ("descendants.sh", own_part, "container_init.sh"))))


def _assign_script(script: str) -> str:
    if len(os.fsencode(word := quote(script))) <= _LONGEST_ARGUMENT:
        return f"gridflow_script={word}"
    save = f'gridflow_script=$(mktemp) && printf %s {word} >"$gridflow_script" || exit'
    return f'{save}\ngridflow_script=". $(printf %q "$gridflow_script")"'


def _mounts(flag: str, request: Request, files: Files, mode: str, whole_folders: bool) -> Iterator[str]:
    """Bash that starts `$gridflow_options` with the mounts. Inputs get the `mode`."""
    binds = by_target(binds_of(request))
    directory = binds[0].target
    shown = "".join(f"\n{bind.target}" for bind in binds) + "\n"
    yield f"gridflow_flag={flag} gridflow_folder={quote(directory)} gridflow_shown={quote(shown)} gridflow_options=()"
    yield shell_file("mounts.sh")
    # These come before the inputs, so that a folder which has both stays writable.
    for folder in dict.fromkeys([directory, *(os.path.dirname(absolute(path, directory)) for path in files.outputs)]):
        yield f"gridflow_reach {quote(folder)}"
    inputs = dict.fromkeys(_from(directory, path) for path in files.inputs)
    yield " ".join(["gridflow_reach_inputs", join([mode, "1" if whole_folders else "", *inputs]), *files.globs])
    # In Apptainer a mount hides the earlier ones below it, and the site's must stand.
    yield f"gridflow_options+=({' '.join(bind.option(flag) for bind in binds)})"
    yield '[[ -z $TMPDIR ]] || gridflow_mount "$TMPDIR"'


def _from(directory: str, path: str) -> str:
    return absolute(path, directory).removeprefix(f"{directory}/")
