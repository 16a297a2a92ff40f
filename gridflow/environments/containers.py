"""Apptainer, Singularity and Docker."""

from __future__ import annotations

import functools
import logging
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from shlex import join, quote

from gridflow.environments.base import Environment, absent, absolute, goes_to_kubernetes, say, with_script
from gridflow.environments.building import Builder, build_once, cache_entry, first_installed, short_digest
from gridflow.errors import ConfigError
from gridflow.model import SECRET_PREFIX, Request
from gridflow.model.settings import Settings

log = logging.getLogger(__name__)

_SHIM = 'if command -v bash >/dev/null 2>&1; then exec bash -c "$1"; else exec sh -c "$1"; fi'
_IN_SHELL = f"sh -c {quote(_SHIM)} sh"
_DOCKER = "docker://"
_REMOTE = re.compile(r"[a-z][a-z-]*://")
# Mounted from the host, one of these would hide the image's own programs.
_SYSTEM_PATH = re.compile(r"/+|/(opt|var|etc)|/(bin|sbin|lib|lib64|usr|proc|sys|dev)(/.*)?")

# The container is a child of Docker's daemon, so no signal to the job's processes is sure to end it.
_REMOVE_CONTAINER = """\
container=gridflow-$$-$RANDOM$RANDOM$RANDOM
trap 'trap "" TERM; docker rm --force "$container" >/dev/null 2>&1 || true' EXIT
trap 'exit 143' TERM"""


@dataclass(frozen=True, slots=True)
class Bind:
    source: str
    target: str
    read_only: bool = False

    @classmethod
    def parse(cls, spelling: str, directory: str) -> Bind:
        """From `source[:target[:ro|rw]]`."""
        match = re.fullmatch(r"([^:]+)(?::(/[^:]*))?(?::(ro|rw))?", spelling)
        if not match:
            raise ConfigError(f'cluster_container_binds has "{spelling}": use "/data", "/data:/mnt" or "/data:/mnt:ro"')
        source = absolute(match[1], directory)
        return cls(source, os.path.normpath(match[2] or source), match[3] == "ro")

    def option(self, flag: str) -> str:
        if not re.search(r'[:,"\\]', self.source + self.target):
            return join([flag, f"{self.source}:{self.target}{':ro' if self.read_only else ''}"])
        # The short form cannot hold its own separators. The long one is a row of CSV.
        fields = ["type=bind", f"source={self.source}", f"destination={self.target}", *["ro"] * self.read_only]
        return join(["--mount", ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)])


@dataclass(frozen=True)
class _Container(Environment):
    reference: str

    @property
    def image(self) -> str:
        return self.reference.removeprefix(_DOCKER)

    def wrap(self, statement: str, request: Request, paths: Sequence[str] = (), outputs: Sequence[str] = ()) -> str:
        if goes_to_kubernetes(request):
            self._check_for_kubernetes()
            return statement
        directory = os.path.abspath(request.directory)
        binds = [Bind(directory, directory), *(Bind.parse(b, directory) for b in request.settings.container_binds)]
        return self._command(_strict_script(statement, request), request, binds, paths, outputs)

    def _check_for_kubernetes(self) -> None:
        if not self.reference.startswith(_DOCKER):
            raise ConfigError(f'Kubernetes cannot run {self.reference}: use an image such as "docker://debian:12"')

    @abstractmethod
    def _command(
        self, script: str, request: Request, binds: list[Bind], paths: Sequence[str], outputs: Sequence[str]
    ) -> str:
        """The first of `binds` is the working directory."""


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

    def _command(
        self, script: str, request: Request, binds: list[Bind], paths: Sequence[str], outputs: Sequence[str]
    ) -> str:
        lines = ['type -P apptainer >/dev/null || apptainer() { singularity "$@"; }']
        if self.version:
            lines.append(f"# image {self.version}")
        image = quote(self.reference)
        if _REMOTE.match(self.reference):
            pulled = quote(self._pulled(request.settings, request.directory))
            lines.append(f"if [ -e {pulled} ]; then image={pulled}; else image={image}; fi")
            image = '"$image"'
        options = [
            *(bind.option("--bind") for bind in _by_target(binds).values()),
            '${TMPDIR:+--bind "$TMPDIR"}',
            f"--pwd {quote(binds[0].target)}",
            *(["--nv"] if request.resources.gpus else []),
        ]
        return "\n".join([*lines, with_script(f"apptainer exec {' '.join(options)} {image} {_IN_SHELL}", script)])


@dataclass(frozen=True)
class Docker(_Container):
    def _command(
        self, script: str, request: Request, binds: list[Bind], paths: Sequence[str], outputs: Sequence[str]
    ) -> str:
        lines = [_REMOVE_CONTAINER, 'set -- --name "$container"']
        # Docker would make a folder, owned by root, in the place of a path that is not there.
        lines += [
            f'[ ! -e {quote(bind.source)} ] || set -- "$@" {bind.option("-v")}'
            for bind in _outside_binds(binds, paths, outputs)
        ]
        lines += [
            '[ -z "${TMPDIR-}" ] || set -- "$@" -e TMPDIR -v "$TMPDIR:$TMPDIR"',
            'for name in $(compgen -e -X \'!*_THREADS\'); do set -- "$@" -e "$name"; done',
        ]
        secrets = dict.fromkeys(re.findall(rf"\b{SECRET_PREFIX}\w+", script, re.ASCII))
        lines += [f'set -- "$@" -e {name}' for name in secrets]
        if request.resources.gpus:
            lines.append('set -- "$@" --gpus "\\"${CUDA_VISIBLE_DEVICES:+device=}${CUDA_VISIBLE_DEVICES:-all}\\""')
        mounts = " ".join(bind.option("-v") for bind in _by_target(binds).values())
        run = f'docker run --rm --user "$(id -u):$(id -g)" {mounts} -w {quote(binds[0].target)} "$@"'
        # Bash runs a trap at once only while it is in `wait`.
        return "\n".join([*lines, with_script(f"{run} {quote(self.image)} {_IN_SHELL}", script) + " &", "wait $!"])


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


def _by_target(binds: Iterable[Bind]) -> dict[str, Bind]:
    """Docker refuses two mounts at one place. The first stands."""
    unique: dict[str, Bind] = {}
    for bind in binds:
        unique.setdefault(bind.target, bind)
    return unique


def _outside_binds(binds: Sequence[Bind], paths: Sequence[str], outputs: Sequence[str]) -> list[Bind]:
    """The folders of outputs, and read-only the other paths, where `binds` does not already show them."""
    directory = binds[0].source
    shown = {bind.target for bind in binds}
    wanted = [(os.path.dirname(absolute(path, directory)), False) for path in outputs]
    wanted += [(absolute(path, directory), True) for path in paths]
    found = []
    for path, read_only in wanted:
        if not _SYSTEM_PATH.fullmatch(path) and not _is_within(path, shown):
            found.append(Bind(path, path, read_only))
            shown.add(path)
    return found


def _is_within(path: str, folders: set[str]) -> bool:
    while path not in folders:
        if (parent := os.path.dirname(path)) == path:
            return False
        path = parent
    return True
