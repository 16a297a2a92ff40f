"""Building an environment once, however many drivers on however many hosts want it at the same moment."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gridflow.environments.base import absent, absolute, require
from gridflow.errors import ConfigError
from gridflow.model.settings import Settings

if TYPE_CHECKING:
    from flufl.lock import Lock

log = logging.getLogger(__name__)

BUILT = ".gridflow-built"
"""The file that is written into an environment's folder last of all."""

_LOCK_LIFETIME = 60
_REFRESH_INTERVAL = 5
_OUTPUT_LINES = 25
_INCLUDED_FILE = re.compile(rb"^[ \t]*(?:- +)?(?:-[rc] *|--(?:requirement|constraint)[ =]+)([^\s\0]+)", re.MULTILINE)


def short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True, slots=True)
class Recipe:
    """A file that describes an environment, as it was when it was read."""

    path: str
    content: bytes
    digest: str

    @classmethod
    def read(cls, path: str) -> Recipe:
        content = _content(path)
        folder = os.path.dirname(path)
        for_pip = [_content(absolute(os.fsdecode(name), folder)) for name in _INCLUDED_FILE.findall(content)]
        return cls(path, content, short_digest(b"\0".join([content, *for_pip])))

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def place(self, settings: Settings, directory: str) -> str:
        """Each version has a folder of its own, so that a rebuild changes nothing under running jobs."""
        return cache_entry(settings, directory, Path(self.path).stem, self.digest)


def _content(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def cache_entry(settings: Settings, directory: str, name: str, digest: str) -> str:
    cache = absolute(settings.environment_cache or os.path.join(settings.state_dir, "environments"), directory)
    return os.path.join(cache, f"{re.sub(r'[^A-Za-z0-9_.]+', '-', name)[:40]}-{digest}")


@dataclass(frozen=True, slots=True)
class Builder:
    """Runs the commands of one build, and keeps its lock alive meanwhile."""

    source: str
    lock: Lock

    def run(self, *argv: str, cwd: str | None = None) -> None:
        # The spelling of "--yes" that every version of conda and mamba accepts for every subcommand.
        variables = {**os.environ, "CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"}
        with subprocess.Popen(
            argv, cwd=cwd, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            try:
                output = self._wait_for(process)
            finally:
                process.terminate()
        if process.returncode:
            tail = "\n".join(output.decode(errors="replace").strip().splitlines()[-_OUTPUT_LINES:])
            ending = f"`{shlex.join(argv)}` ended with exit status {process.returncode}"
            raise ConfigError(f"could not build the environment {self.source}: {ending}\n{tail}")

    def _wait_for(self, process: subprocess.Popen[bytes]) -> bytes:
        while True:
            self.lock.refresh()
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=_REFRESH_INTERVAL)[0]


def build_once(source: str, place: str, is_built: Callable[[], bool], build: Callable[[Builder], None]) -> None:
    if is_built():
        return
    try:
        with _locked(source, place) as lock:
            if not is_built():
                # A warning, since the default log level would leave the user before a silent wait of minutes.
                log.warning("Building the environment %s; this is done once", source)
                build(Builder(source, lock))
    except OSError as error:
        raise ConfigError(f"could not build the environment {source}: {error}") from None


def build_folder(recipe: Recipe, folder: str, fill: Callable[[Builder], None]) -> None:
    """Environments hold their own path, so they are built in place and marked, not renamed, when they are whole."""
    mark = Path(folder, BUILT)

    def build(builder: Builder) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        fill(builder)
        mark.touch()

    require(absent(recipe.path))
    build_once(recipe.path, folder, mark.exists, build)


@contextlib.contextmanager
def _locked(source: str, place: str) -> Iterator[Lock]:
    from flufl.lock import Lock, NotLockedError, TimeOutError

    cache = os.path.dirname(place)
    # The folder above is the state folder as a rule, which is private.
    os.makedirs(os.path.dirname(cache), mode=0o700, exist_ok=True)
    os.makedirs(cache, exist_ok=True)
    lock = Lock(f"{place}.lock", lifetime=_LOCK_LIFETIME)
    try:
        lock.lock(timeout=_REFRESH_INTERVAL)
    except TimeOutError:
        log.warning("Waiting for another process to build the environment %s", source)
        lock.lock()
    try:
        yield lock
    except NotLockedError:
        raise ConfigError(f"another process took over the build of the environment {source}: run again") from None
    finally:
        lock.unlock(unconditionally=True)


def first_installed(programs: Sequence[str]) -> str | None:
    return next(filter(None, map(shutil.which, programs)), None)
