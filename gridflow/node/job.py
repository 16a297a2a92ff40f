"""The files that a scheduler's job needs: its script, and the statements and variables that it reads."""

from __future__ import annotations

import functools
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from shlex import join, quote

from gridflow.config.notices import warn_once
from gridflow.model import Request, Task
from gridflow.model.rereading import reread
from gridflow.model.settings import WHOLE_NODE
from gridflow.node import offer
from gridflow.node.shell import as_argument, make_tmp, on_one_line, prelude, write_private
from gridflow.node.variables import variables_file
from gridflow.node.warning import may_stop_early, write_warning
from gridflow.schedulers.base import PASSED_SIGNALS, Scheduler
from gridflow.store.disks import is_on_network
from gridflow.store.files import file_status
from gridflow.store.submission import Submission

_WRAPPER_PARTS = ("variables.sh", "start.sh", "signals.sh", "memory.sh", "wrapper.sh")
_PACK_PARTS = ("variables.sh", "start.sh", "pack.sh")
_STATEMENTS_FILE_SIZE = 16_000
_USUAL_GRACE = 30


def write_job(
    submission: Submission, request: Request, tasks: Sequence[Task], scheduler: Scheduler, own_job: str = ""
) -> str:
    """Returns the path of the script to submit.

    `own_job` is the id to go by if the script is started in the caller's own job, with its element and its threads.
    """
    script = f"{submission.job_folder}/job.sh"
    if file_status(script):
        return script
    lines = [*_about_job(submission, request, scheduler), *_identity(submission, request, scheduler, own_job)]
    if submission.packed:
        lines += _write_pack(submission, request, tasks, scheduler, bool(own_job))
    else:
        lines += _write_array(submission, request, tasks, scheduler)
    plain = Request(request.directory, ())
    _write_variables(submission, variables_file(plain if own_job else request, scheduler))
    body = _script(_PACK_PARTS if submission.packed else _WRAPPER_PARTS)
    write_private(script, "\n".join(["#!/bin/bash", *lines, "", body]))
    os.chmod(script, 0o700)
    return script


@functools.cache
def _script(parts: tuple[str, ...]) -> str:
    """Without its comments, since the controller keeps a copy for each job."""
    text = "".join(Path(__file__).with_name(part).read_text(encoding="utf-8") for part in parts)
    return re.sub(r"(?m)^ *(#.*)?\n", "", text)


def _assignments(**values: object) -> Iterator[str]:
    return (f"gf_{name}={on_one_line(str(value))}" for name, value in values.items())


def _about_job(submission: Submission, request: Request, scheduler: Scheduler) -> Iterator[str]:
    warnings = scheduler.warning_signals(request.resources.extra)
    if warnings and may_stop_early(request):
        # A warned statement never completes, so it does not matter who asked for the warning.
        warnings = tuple(dict.fromkeys((*warnings, "USR1")))
    yield from _assignments(
        work=submission.job_folder,
        token=submission.token,
        inbox=submission.inbox,
        allocation=submission.resources.walltime or 0,
        copies_variables="1" * scheduler.copies_variables,
        caught=" ".join(PASSED_SIGNALS),
        warnings=" ".join(warnings),
    )
    yield f'gf_assigned_file="{scheduler.variables_file_expression}"'
    # The folder was made under the caller's mask, which a thread cannot read without changing it.
    yield f"umask {~reread(os.stat, submission.work).st_mode & 0o777:03o}"


def _identity(submission: Submission, request: Request, scheduler: Scheduler, own_job: str) -> Iterator[str]:
    if own_job:
        # Nothing requeues it, which is as if its time were up.
        yield f"gf_job={quote(own_job)} gf_element=$1 gf_threads=$2 gf_index='' gf_allocation=1"
        return
    yield f'gf_job="{scheduler.job_id_in_job(request.resources)}"; gf_job=${{gf_job:-unknown}}'
    yield f'gf_threads="{"".join(f"${{{name}-}}" for name in scheduler.threads_variables[:1])}"'
    index = f"$((${scheduler.index_variable} - {scheduler.first_index}))"
    yield f"gf_element={index if submission.elements > 1 else 0}; ((gf_element >= 0)) || exit 1"
    # If the site makes an array of a single job, only this tells its elements from a requeued run.
    given = f"${{{scheduler.index_variable}-}}" if scheduler.index_variable else ""
    yield f"gf_index={given}; gf_index=${{gf_index//[^0-9]/}}"


def _write_array(
    submission: Submission, request: Request, tasks: Sequence[Task], scheduler: Scheduler
) -> Iterator[str]:
    """Gives the lines that `wrapper.sh` needs."""
    stops_early = may_stop_early(request)
    each_node = scheduler.each_node_command if request.resources.tasks > 1 and request.resources.nodes != 1 else ""
    yield from _assignments(
        logs=submission.logs,
        directory=request.directory,
        prelude=write_warning(submission, request, scheduler.end_time_expression, each_node) + prelude(request),
        per_file=_write_statements(submission, tasks),
        # On a network that note would cost a dozen calls, and the next poll tells the driver as much.
        notes_start="" if is_on_network(submission.work) else "1",
        stops_early="1" * stops_early,
        wants_warning="1" * scheduler.wants_warning(request.resources.extra),
    )
    yield f'gf_read_grace() {{ gf_grace="{scheduler.grace_expression}"; gf_grace=${{gf_grace:-{_USUAL_GRACE}}}; }}'
    yield f"gf_is_preempted() {{ {(stops_early and scheduler.preemption_test) or 'false'}; }}"
    yield f"gf_make_tmp() {{ TMPDIR=$gf_outer_tmp; {make_tmp(request)}; }}"


def _write_pack(
    submission: Submission, request: Request, tasks: Sequence[Task], scheduler: Scheduler, is_own_job: bool
) -> Iterator[str]:
    """Gives the lines that `pack.sh` needs."""
    settings, asked, each = request.settings, submission.resources, request.resources
    offer.write_statements(submission, request, tasks, scheduler, is_own_job=is_own_job)
    os.makedirs(submission.job_folder, exist_ok=True)
    facts = {
        "token": submission.token,
        "elements": submission.elements,
        "work": os.path.dirname(submission.work),
        "inbox": submission.inbox,
        "offers": submission.offers,
        "first_offer": offer.whole_offer(submission),
        "is_on_network": is_on_network(submission.work),
        "is_own_job": is_own_job,
        "most": request.pack if isinstance(request.pack, int) else sys.maxsize,
        "linger": settings.pack_linger,
        "seconds": asked.walltime or 0,
        "limit": each.walltime or 0,
        "is_shared": settings.shares_allocations,
        "threads": 0 if settings.pack_threads == WHOLE_NODE else asked.threads,
        "memory": asked.memory or 0,
        "gpus": asked.gpus,
        "largest": (asked.threads, max(asked.memory or 0, each.memory or 0), asked.gpus),
        "grace_command": f'echo "{scheduler.grace_expression}"',
    }
    if is_own_job:
        facts |= {"linger": math.inf, "is_shared": True, "threads": 0, "gpus": None, "largest": (0, 0, 0)}
    offer.write_marshalled(f"{submission.job_folder}/allocation", facts)
    yield from _assignments(worker=offer.copy_of_worker(submission.home), start_worker=offer.START_WORKER)
    yield f"gf_pythons=({' '.join(map(on_one_line, (sys.executable, *offer.OTHER_PYTHONS)))})"
    yield f'gf_memory="{scheduler.memory_expression}"'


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
