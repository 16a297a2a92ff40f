"""The files that a scheduler's job needs: the wrapper, and the statements and variables that it reads."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from shlex import join, quote

from gridflow.config.notices import warn_once
from gridflow.model import Request, Task
from gridflow.model.rereading import reread
from gridflow.node.shell import as_argument, make_tmp, on_one_line, prelude, write_private
from gridflow.node.variables import variables_file
from gridflow.node.warning import may_stop_early, write_warning
from gridflow.schedulers.base import PASSED_SIGNALS, Scheduler
from gridflow.store.disks import is_on_network
from gridflow.store.files import file_status
from gridflow.store.submission import Submission

_WRAPPER_PARTS = ("variables.sh", "signals.sh", "memory.sh", "wrapper.sh")
_STATEMENTS_FILE_SIZE = 16_000
_USUAL_GRACE = 30


def write_job(submission: Submission, request: Request, tasks: Sequence[Task], scheduler: Scheduler) -> str:
    """Returns the path of the script to submit."""
    script = f"{submission.work}/job.sh"
    if file_status(script):
        return script
    per_file = _write_statements(submission, tasks)
    _write_variables(submission, variables_file(request, scheduler))
    each_node = scheduler.each_node_command if request.resources.tasks > 1 and request.resources.nodes != 1 else ""
    first = write_warning(submission, request, scheduler.end_time_expression, each_node) + prelude(request)
    head = "\n".join(_about_batch(submission, request, scheduler, per_file, first))
    write_private(script, f"#!/bin/bash\n{head}\n\n{_wrapper()}")
    os.chmod(script, 0o700)
    return script


@functools.cache
def _wrapper() -> str:
    """Without its comments, since the controller keeps a copy for each job."""
    text = "".join(Path(__file__).with_name(part).read_text(encoding="utf-8") for part in _WRAPPER_PARTS)
    return re.sub(r"(?m)^ *(#.*)?\n", "", text)


def _about_batch(
    submission: Submission, request: Request, scheduler: Scheduler, per_file: int, first: str
) -> Iterator[str]:
    """`first` is bash that goes before each statement."""
    warnings, stops_early = scheduler.warning_signals(request.resources.extra), may_stop_early(request)
    if warnings and stops_early:
        # A warned statement never completes, so it does not matter who asked for the warning.
        warnings = tuple(dict.fromkeys((*warnings, "USR1")))
    values = {
        "work": submission.work,
        "token": submission.token,
        "inbox": submission.inbox,
        "logs": submission.logs,
        "directory": request.directory,
        "prelude": first,
        "size": submission.size,
        "per_file": per_file,
        "elements": submission.elements,
        "packed": "1" if submission.packed else "",
        "most": request.pack if isinstance(request.pack, int) else submission.size,
        "limit": request.resources.walltime or 0,
        "allocation": submission.resources.walltime or 0,
        # On a network that note would cost a dozen calls, and the next poll tells the driver as much.
        "notes_start": "" if is_on_network(submission.work) else "1",
        "copies_variables": "1" * scheduler.copies_variables,
        "caught": " ".join(PASSED_SIGNALS),
        "warnings": " ".join(warnings),
        "stops_early": "1" * stops_early,
        "wants_warning": "1" * scheduler.wants_warning(request.resources.extra),
    }
    yield from (f"gf_{name}={on_one_line(str(value))}" for name, value in values.items())
    yield f'gf_job="{scheduler.job_id_in_job(request.resources)}"; gf_job=${{gf_job:-unknown}}'
    yield f'gf_assigned_file="{scheduler.variables_file_expression}"'
    yield f'gf_read_grace() {{ gf_grace="{scheduler.grace_expression}"; gf_grace=${{gf_grace:-{_USUAL_GRACE}}}; }}'
    yield f"gf_is_preempted() {{ {(stops_early and scheduler.preemption_test) or 'false'}; }}"
    index = f"$((${scheduler.index_variable} - {scheduler.first_index}))"
    yield f"gf_element={index if submission.elements > 1 else 0}; ((gf_element >= 0)) || exit 1"
    # If the site makes an array of a single job, only this tells its elements from a requeued run.
    given = f"${{{scheduler.index_variable}-}}" if scheduler.index_variable else ""
    yield f"gf_index={given}; gf_index=${{gf_index//[^0-9]/}}"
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
