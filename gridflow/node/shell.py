"""The setting that every statement runs in, wherever it runs."""

from __future__ import annotations

import os
import re
import shlex

from gridflow.model import Request, Task
from gridflow.node.worker import processes
from gridflow.store.files import remove_file

ATTEMPT_VARIABLE = processes.ATTEMPT_VARIABLE

# Linux allows 128 KiB in one argument, and a character can take four bytes.
_LONGEST_ARGUMENT = 30_000


def thread_variables(threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def prelude(request: Request) -> str:
    """Goes before the statement on the same line, so that bash's line numbers are the statement's own."""
    strict = "set -eu -o pipefail; " if request.pipefail else "set -eu; "
    memory = request.resources.memory
    return f"{strict}ulimit -v {memory * 1024}; " if memory and request.settings.memory_ulimit else strict


def as_argument(command: str, spill_path: str) -> str:
    """The command, or one that reads it from a file if it is too long to pass to `bash -c`."""
    if len(command) <= _LONGEST_ARGUMENT:
        return command
    write_private(spill_path, command)
    return f"source {shlex.quote(spill_path)}"


def write_private(path: str, text: str | bytes) -> None:
    # A file that was already there would keep its mode and its owner.
    remove_file(path)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(os.fsencode(text))


def on_one_line(text: str) -> str:
    """A quoted word with no line break in it: a scheduler looks for directives without regard to quotes."""
    return shlex.quote(text).replace("\n", "'$'\\n''").replace("\r", "'$'\\r''")


def tmpdir_parts(request: Request) -> list[str]:
    """Of `cluster_tmpdir`: text and the names of variables, in turn."""
    parts = re.split(r"\$(\{[A-Za-z_]\w*\}|[A-Za-z_]\w*)", text) if (text := request.settings.tmpdir) else []
    return [part.strip("{}") if index % 2 else part for index, part in enumerate(parts)]


def make_tmp(request: Request) -> str:
    """Bash that makes a private folder and prints its path. Variables in `cluster_tmpdir` are the node's."""
    if request.settings.tmpdir is None:
        parent = '"$([[ -d ${TMPDIR:-} && -w $TMPDIR ]] && printf %s "$TMPDIR" || printf /tmp)"'
        return f"command -p mktemp -d {parent}/gridflow.XXXXXXXX"
    parent = "".join(f'"${{{p}:?}}"' if index % 2 else shlex.quote(p) for index, p in enumerate(tmpdir_parts(request)))
    if not request.settings.tmpdir.startswith(("/", "$")):
        parent = f'"$PWD"/{parent}'
    return f"command -p mkdir -p {parent} && command -p mktemp -d {parent}/gridflow.XXXXXXXX"


def output_folders(task: Task) -> list[str]:
    return list(dict.fromkeys(filter(None, (os.path.dirname(path.rstrip("/")) for path in task.outputs))))


def standalone(task: Task) -> str:
    """The body of a script that runs the task with no help from gridflow."""
    request = task.request
    threads = " ".join(f"{name}={value}" for name, value in thread_variables(request.resources.threads).items())
    lines = ["set -eu", f"cd {on_one_line(request.directory)}", f"export {threads}"]
    if folders := output_folders(task):
        lines.append(f"mkdir -p -- {' '.join(map(on_one_line, folders))}")
    lines += [f"TMPDIR=$({make_tmp(request)})", "export TMPDIR", """trap 'rm -rf -- "$TMPDIR"' EXIT"""]
    command = prelude(request) + task.command
    could_hold_directive = re.search(r"[\r\n]#", command)
    word = on_one_line(command) if could_hold_directive else shlex.quote(command)
    lines.append(f'"$BASH" --norc -c {word}' if len(command) <= _LONGEST_ARGUMENT else f"(eval {word})")
    return "\n".join(lines) + "\n"
