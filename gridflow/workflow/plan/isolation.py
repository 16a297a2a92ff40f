"""`scratch` and `shadow`: a command runs in a folder of its own, and only its outputs come back."""

from __future__ import annotations

import glob
import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gridflow.workflow.read.text import GLOB_PART, Glob, as_glob, file_name, parents, quote
from gridflow.workflow.read.workflow import RuleSource

SCRATCH = ".gridflow-scratch"

# POSIX sh, since an image may have no bash. A link that leads back to its own place stood for a file that is there.
_MOVE = (
    'gridflow_move() { if [ "$1" -ef "$gridflow_home/$1" ]; then :; '
    'elif [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$gridflow_home/$1" ]; then '
    'for gridflow_one in "$1"/* "$1"/.[!.]* "$1"/..?*; do gridflow_move "$gridflow_one"; done; '
    'elif [ -e "$1" ] || [ -L "$1" ]; then '
    'mkdir -p -- "$(dirname "$gridflow_home/$1")"; mv -f -- "$1" "$gridflow_home/$1"; fi; }; '
)
_LINK = (
    'gridflow_link() { for gridflow_one; do if [ -e "$gridflow_one" ] && [ ! -e "$gridflow_room/$gridflow_one" ]; then '
    'mkdir -p -- "$(dirname "$gridflow_room/$gridflow_one")"; '
    'ln -s -- "$gridflow_home/$gridflow_one" "$gridflow_room/$gridflow_one"; fi; done; }; '
)
# Other jobs remove files meanwhile, and the folders on the way to an output are there already.
_MIRROR = (
    'gridflow_mirror() { find "$gridflow_home/$1/" -mindepth 1 -maxdepth 1 ! -name ".gridflow*" ! -name .git '
    """-exec sh -c 'to=$1; shift; %s "$@" "$to"' sh "$gridflow_room/$1/" {} + 2>/dev/null || :; }; """
)


@dataclass(frozen=True, slots=True)
class Isolation:
    mode: str
    """`scratch`, or the value of `shadow`."""
    directory: str

    def spelled(self, files: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
        """The paths as the command has to name them in its folder."""
        return {
            key: tuple([self.input(path) if key == "input" else self._outside(path) for path in paths])
            for key, paths in files.items()
        }

    def input(self, path: str) -> str:
        return self._absolute(path) if self.mode == "scratch" else self._outside(path)

    def wrap(self, command: str, name: str, inputs: Sequence[str], outputs: Sequence[str], log: str | None) -> str:
        """`inputs` get a link each. After a failure the folder stays, for a person to look into."""
        read = sorted(_normal(path) for path in inputs if _is_inside(path))
        made = [_normal(path) for path in outputs if _is_inside(path) and os.path.normpath(path) != "."]
        logs = [os.path.normpath(log)] if log and _is_inside(log) and log not in outputs else []
        folders = sorted({folder for path in (*made, *logs) for folder in parents(_fixed_part(path))})
        steps = [
            f"gridflow_home={shlex.quote(self.directory)}",
            f'gridflow_room="$gridflow_home/"{shlex.quote(scratch_folder(name))}',
            'rm -rf -- "$gridflow_room"',
            f"mkdir -p -- {' '.join(map(_in_room, ('', *folders)))}",
            *self._filling(read, made, folders),
            *(f'ln -sf -- "$gridflow_home/"{quote(path)} {_in_room(path)}' for path in logs),
            # A folder that is there before the job has been prepared for it.
            *(f"[ ! -d {quote(path)} ] || mkdir -p {_in_room(path)}" for path in made if type(path) is not Glob),
            'cd "$gridflow_room"',
            f"(eval {shlex.quote(command)})",
            f'{_MOVE}for gridflow_path in {" ".join(map(quote, made))}; do gridflow_move "$gridflow_path"; done',
            *(f"[ -L {word} ] || gridflow_move {word}" for word in map(quote, logs)),
            'cd "$gridflow_home"; rm -rf -- "$gridflow_room" || :',
        ]
        return "; ".join(steps)

    def _filling(self, read: Sequence[str], made: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
        """`folders` lead to the outputs. They are real, so that nothing is written through a link."""
        if self.mode in ("shallow", "full"):
            mirrored = (".", *folders) if self.mode == "shallow" else (".",)
            yield _MIRROR % ("ln -s" if self.mode == "shallow" else "cp -Rs") + "; ".join(
                f"gridflow_mirror {shlex.quote(folder)}" for folder in mirrored
            )
            yield f"rm -rf -- {' '.join(_in_room(_up_to_wildcard(path)) for path in made)}"
        holding = [one for one in (".", *folders) if "." in read or not set(read).isdisjoint((one, *parents(one)))]
        yield f"{_LINK}gridflow_link " + " ".join((*map(quote, read), *(f"{shlex.quote(one)}/*" for one in holding)))

    def _outside(self, path: str) -> str:
        return path if _is_inside(path) else self._absolute(path)

    def _absolute(self, path: str) -> str:
        if type(path) is not Glob:
            return os.path.join(self.directory, path)
        whole = Glob(os.path.join(self.directory, path))
        whole.pattern = os.path.join(glob.escape(self.directory), path.pattern)
        return whole


def scratch_folder(name: str) -> str:
    """From the working directory. Two names can have one safe spelling."""
    if (safe := file_name(name)[:200]) != name:
        safe += f"-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"
    return f"{SCRATCH}/{safe}"


def isolation_of(source: RuleSource, directory: str) -> Isolation | None:
    rule = source.rule
    if not (rule.scratch or rule.shadow):
        return None
    if rule.resources.continuations:
        message = "need the files of the attempt before, which scratch and shadow do not keep: remove one"
        source.location.error("resources.continuations", message)
    return Isolation("scratch" if rule.scratch else rule.shadow, directory)


def _is_inside(path: str) -> bool:
    return not os.path.isabs(path) and ".." not in path.split("/")


def _normal(path: str) -> str:
    return as_glob(os.path.normpath(path.pattern)) if type(path) is Glob else os.path.normpath(path)


def _fixed_part(path: str) -> str:
    return GLOB_PART.split(path)[0] if type(path) is Glob else path


def _up_to_wildcard(path: str) -> str:
    """Beyond the first name with a wildcard, a glob could lead through a link."""
    if type(path) is not Glob:
        return path
    return as_glob("/".join(path.split("/")[: _fixed_part(path).count("/") + 1]))


def _in_room(path: str) -> str:
    return f'"$gridflow_room/"{quote(path)}'
