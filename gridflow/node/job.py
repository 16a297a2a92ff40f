"""The files that a scheduler's job needs: the wrapper, and the statements and variables that it reads."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from shlex import join, quote

from gridflow.config.notices import warn_once
from gridflow.model import Request, Task
from gridflow.model.rereading import reread
from gridflow.node.shell import as_argument, make_tmp, on_one_line, prelude, thread_variables, write_private
from gridflow.schedulers.base import Scheduler
from gridflow.store.files import file_status
from gridflow.store.submission import Submission

# Bash's own, those that would upset the wrapper, and those that describe the submitting host.
_NOT_INHERITED = re.compile(
    r"_|BASH(OPTS|PID|_VERSINFO|_ARGV0)?|SHELLOPTS|E?UID|PPID|GROUPS|RANDOM|SECONDS|LINENO|EPOCH\w+|IFS|TMOUT|"
    r"GLOBIGNORE|POSIXLY_CORRECT|(OLD)?PWD|SHLVL|HOST(NAME)?|GRIDFLOW_ATTEMPT|gf_\w*"
)
_ASSIGNED_BY_NODE = re.compile(r"TMPDIR|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
_FUNCTION = re.compile(r"BASH_FUNC_([\w:.+-]+)(%%|\(\))")
_STATEMENTS_FILE_SIZE = 16_000


def write_job(submission: Submission, request: Request, tasks: Sequence[Task], scheduler: Scheduler) -> str:
    """Returns the path of the script to submit."""
    script = f"{submission.work}/job.sh"
    if file_status(script):
        return script
    per_file = _write_statements(submission, tasks)
    write_private(
        f"{submission.work}/batch.sh", "\n".join(_about_batch(submission, request, scheduler, per_file)) + "\n"
    )
    _write_variables(submission, "\n".join(_environment(request, scheduler)) + "\n")
    missing = "gridflow: the job was withdrawn, or this node does not see the state folder"
    head = f'gf_work={on_one_line(submission.work)}\nsource "$gf_work/batch.sh" || {{ echo "{missing}" >&2; exit 1; }}'
    write_private(script, f"#!/bin/bash\n{head}\n\n{_wrapper()}")
    os.chmod(script, 0o700)
    return script


@functools.cache
def _wrapper() -> str:
    with open(os.path.join(os.path.dirname(__file__), "wrapper.sh"), encoding="utf-8") as file:
        return file.read()


def _about_batch(submission: Submission, request: Request, scheduler: Scheduler, per_file: int) -> Iterator[str]:
    values = {
        "token": submission.token,
        "inbox": submission.inbox,
        "logs": submission.logs,
        "directory": request.directory,
        "prelude": prelude(request),
        "size": submission.size,
        "per_file": per_file,
        "elements": submission.elements,
        "packed": "1" if submission.packed else "",
        "most": request.pack if isinstance(request.pack, int) else submission.size,
        "limit": request.resources.walltime or 0,
        "allocation": submission.resources.walltime or 0,
    }
    yield from (f"gf_{name}={quote(str(value))}" for name, value in values.items())
    yield f'gf_job="{scheduler.job_id_expression}"; gf_job=${{gf_job:-unknown}}'
    index = f"$((${scheduler.index_variable} - {scheduler.first_index}))"
    yield f"gf_element={index if submission.elements > 1 else 0}; ((gf_element >= 0)) || exit 1"
    yield f"gf_make_tmp() {{ TMPDIR=$gf_outer_tmp; {make_tmp(request)}; }}"
    # The folder was made under the caller's mask, which a thread cannot read without changing it.
    yield f"umask {~reread(os.stat, submission.work).st_mode & 0o777:03o}"


def _write_statements(submission: Submission, tasks: Sequence[Task]) -> int:
    """In files of a bounded size, so that an element reads no more in a large array. Returns how many each holds."""
    entries = []
    for position, task in enumerate(tasks):
        command = as_argument(task.command, f"{submission.work}/statement.{position}")
        outputs = f"gf_outputs[{position}]={quote(join(task.outputs))}\n" if task.outputs else ""
        entries.append(f"{outputs}gf_commands[{position}]={quote(command)}\n")
    per_file = max(1, _STATEMENTS_FILE_SIZE // max(map(len, entries)))
    for number, first in enumerate(range(0, len(entries), per_file)):
        write_private(f"{submission.work}/statements.{number}", "".join(entries[first : first + per_file]))
    return per_file


def _write_variables(submission: Submission, text: str) -> None:
    """Each element has a hard link, which it removes as it ends, so the last to end takes the text off the disk."""
    first, *others = map(submission.variables_path, range(submission.elements))
    write_private(first, text)
    if reread(os.stat, first).st_mode & 0o077:
        warn_once(
            __name__,
            f"the disk of {submission.home} ignores file modes, so others may read the variables of running jobs: "
            "name a folder on another disk in cluster_state_dir",
        )
    for path in others:
        try:
            os.link(first, path)
        except OSError:
            # A file can have only so many links, and on some disks just one.
            write_private(first := path, text)


def _environment(request: Request, scheduler: Scheduler) -> Iterator[str]:
    for name, value in (dict(request.variables) | thread_variables(request.resources.threads)).items():
        if _NOT_INHERITED.fullmatch(name) or scheduler.job_variables.fullmatch(name):
            continue
        if _ASSIGNED_BY_NODE.fullmatch(name):
            yield f"[[ ${{{name}+set}} ]] || export {name}={quote(value)}"
        elif re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            yield f"export {name}={quote(value)}"
        elif (function := _FUNCTION.fullmatch(name)) and value.startswith("() {"):
            yield f"eval {quote(f'function {function[1]} {value}')} && export -f {function[1]}"
    yield "gf_outer_tmp=${TMPDIR:-}"
