"""The commands that the first release ran. They never run now, but a job is still known by this text.

So a driver adopts the jobs of any earlier version, however activation has changed since. Do not edit a character.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from shlex import quote

from gridflow.environments.base import absolute, or_fail, say
from gridflow.environments.binds import Bind, by_target
from gridflow.environments.building import BUILT
from gridflow.model import SECRET_PREFIX, Request

_RUN = {"conda": "run --no-capture-output", "mamba": "run", "micromamba": "run"}
_LOCATIONS = {"CONDA_EXE": "conda", "MAMBA_EXE": "micromamba"}
_IN_SHELL = """sh -c 'if command -v bash >/dev/null 2>&1; then exec bash -c "$1"; else exec sh -c "$1"; fi' sh"""
_SYSTEM_PATH = re.compile(r"/+|/(opt|var|etc)|/(bin|sbin|lib|lib64|usr|proc|sys|dev)(/.*)?")
_REMOVE_CONTAINER = """\
container=gridflow-$$-$RANDOM$RANDOM$RANDOM
trap 'trap "" TERM; docker rm --force "$container" >/dev/null 2>&1 || true' EXIT
trap 'exit 143' TERM"""
_DEFINE_MODULE = """\
for init in "${MODULESHOME:-/nonexistent}/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh \\
    /usr/share/{modules,Modules,lmod/lmod}/init/bash; do
  if ! type module >/dev/null 2>&1 && [ -r "$init" ]; then . "$init"; fi
done"""


def conda(managers: Sequence[str], name_or_folder: str, statement: str, request: Request) -> str:
    flag = "-p" if os.path.isabs(name_or_folder) else "-n"
    return _conda_run(managers, f'set -- "$@" {flag} {quote(name_or_folder)}', statement, request)


def conda_file(managers: Sequence[str], path: str, folder: str, name: str, statement: str, request: Request) -> str:
    choice = (
        f'if [ -e {quote(f"{folder}/{BUILT}")} ]; then set -- "$@" -p {quote(folder)}\n'
        f"else {say(f'{path} has not been built: using the environment named {name}')}\n"
        f'  set -- "$@" -n {quote(name)}; fi'
    )
    return _conda_run(managers, choice, statement, request)


def conda_on_path(folder: str, statement: str) -> str:
    check = or_fail(f"[ -d {quote(folder)} ]", f"this node cannot see the conda environment {folder}")
    return f'{check}\nexport PATH={quote(f"{folder}/bin")}:"$PATH"\n{statement}'


def pixi(path: str, digest: str, statement: str, request: Request) -> str:
    ask = f"activation=$(pixi shell-hook --shell bash --manifest-path {quote(path)})"
    steps = [f"# manifest {digest}", or_fail(ask, f"could not activate {path}"), 'eval "$activation"']
    return _activated(steps, statement, request)


def venv(folder: str, statement: str, request: Request) -> str:
    activate = f'source {quote(f"{folder}/bin/activate")} && [ -x "$VIRTUAL_ENV/bin/python" ]'
    return _activated([or_fail(activate, f"could not activate the venv {folder}")], statement, request)


def venv_file(path: str, folder: str, statement: str, request: Request) -> str:
    check = or_fail(f"[ -e {quote(f'{folder}/{BUILT}')} ]", f"{path} has not been built")
    return f"{check}\n{venv(folder, statement, request)}"


def modules(names: Sequence[str], statement: str, request: Request) -> str:
    load = or_fail(f"module load {' '.join(map(quote, names))}", f"could not load the modules {', '.join(names)}")
    return _activated([_DEFINE_MODULE, load], statement, request)


def apptainer(
    reference: str, version: str, pulled: str | None, statement: str, request: Request, binds: Sequence[Bind]
) -> str:
    lines = ['type -P apptainer >/dev/null || apptainer() { singularity "$@"; }']
    if version:
        lines.append(f"# image {version}")
    image = quote(reference)
    if pulled:
        lines.append(f"if [ -e {quote(pulled)} ]; then image={quote(pulled)}; else image={image}; fi")
        image = '"$image"'
    options = [
        *(bind.option("--bind") for bind in by_target(binds)),
        '${TMPDIR:+--bind "$TMPDIR"}',
        f"--pwd {quote(binds[0].target)}",
        *(["--nv"] if request.resources.gpus else []),
    ]
    command = f"apptainer exec {' '.join(options)} {image} {_IN_SHELL}"
    return "\n".join([*lines, _with_script(command, _strict_script(statement, request))])


def docker(
    image: str, statement: str, request: Request, binds: Sequence[Bind], paths: Sequence[str], outputs: Sequence[str]
) -> str:
    script = _strict_script(statement, request)
    lines = [_REMOVE_CONTAINER, 'set -- --name "$container"']
    lines += [
        f'[ ! -e {quote(bind.source)} ] || set -- "$@" {bind.option("-v")}'
        for bind in _outside_binds(binds, paths, outputs)
    ]
    lines += [
        '[ -z "${TMPDIR-}" ] || set -- "$@" -e TMPDIR -v "$TMPDIR:$TMPDIR"',
        'for name in $(compgen -e -X \'!*_THREADS\'); do set -- "$@" -e "$name"; done',
    ]
    lines += [f'set -- "$@" -e {name}' for name in dict.fromkeys(re.findall(rf"\b{SECRET_PREFIX}\w+", script, re.A))]
    if request.resources.gpus:
        lines.append('set -- "$@" --gpus "\\"${CUDA_VISIBLE_DEVICES:+device=}${CUDA_VISIBLE_DEVICES:-all}\\""')
    mounts = " ".join(bind.option("-v") for bind in by_target(binds))
    run = f'docker run --rm --user "$(id -u):$(id -g)" {mounts} -w {quote(binds[0].target)} "$@"'
    return "\n".join([*lines, _with_script(f"{run} {quote(image)} {_IN_SHELL}", script) + " &", "wait $!"])


def _conda_run(managers: Sequence[str], choice: str, statement: str, request: Request) -> str:
    tests = [f"type -P {name} >/dev/null; then set -- {name} {_RUN[name]}" for name in managers]
    tests += [f'[ -x "${{{place}-}}" ]; then set -- "${place}" {_RUN[name]}' for place, name in _LOCATIONS.items()]
    give_up = f"else {say('none of conda, mamba and micromamba is on the PATH')}; exit 127; fi"
    script = f'{_strict_mode(request)}; export PATH="$CONDA_PREFIX/bin:$PATH"; {statement}'
    return "\n".join(["if " + "\nelif ".join(tests), give_up, choice, _with_script('command "$@" bash -c', script)])


def _activated(steps: Sequence[str], statement: str, request: Request) -> str:
    return "\n".join(["set +eu +o pipefail", *steps, _strict_mode(request), statement])


def _strict_mode(request: Request) -> str:
    return "set -eu -o pipefail" if request.pipefail else "set -eu +o pipefail"


def _strict_script(statement: str, request: Request) -> str:
    if not request.pipefail:
        return f"set -eu; {statement}"
    lacking = (
        say("the shell of this image has no pipefail: only the end of a pipe can fail") if "|" in statement else ":"
    )
    return f"set -eu; if (set -o pipefail) 2>/dev/null; then set -o pipefail; else {lacking}; fi; {statement}"


def _with_script(command: str, script: str) -> str:
    if len(os.fsencode(argument := quote(script))) <= 32_000:
        return f"{command} {argument}"
    return f'script=$(mktemp)\nprintf %s {argument} >"$script"\n{command} ". $(printf %q "$script")"'


def _outside_binds(binds: Sequence[Bind], paths: Sequence[str], outputs: Sequence[str]) -> list[Bind]:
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
