"""What a worker is told: of a submission's statements, of its own allocation, and by the offers of its group."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import marshal
import os
import re
import subprocess
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from typing import Any

from gridflow import process
from gridflow.model import Request, Task
from gridflow.model.rereading import reread
from gridflow.node import worker
from gridflow.node.launch import launch_prelude, launch_variables
from gridflow.node.shell import as_argument, prelude, thread_variables, tmpdir_parts, write_private
from gridflow.node.variables import for_other_nodes
from gridflow.node.warning import write_warning
from gridflow.node.worker.allocation import LINGER
from gridflow.node.worker.offers import offer_name
from gridflow.schedulers.base import Scheduler, as_one_task
from gridflow.store.calls import write_bytes
from gridflow.store.disks import is_on_network
from gridflow.store.files import file_status
from gridflow.store.submission import Submission

# The last version that every Python from 3.4 on can read.
MARSHAL_VERSION = 4
WRONG_PYTHON = 97
START_WORKER = (
    f"import sys; sys.version_info >= (3, 9) or sys.exit({WRONG_PYTHON}); sys.path.append(sys.argv[1]); "
    "from worker.main import main; main(*sys.argv[2:])"
)
"""For `python -I -S -c`, before the folder or archive that has the package."""
OTHER_PYTHONS = ("python3", "/usr/bin/python3", "python")
"""After the driver's own, which a node may not see."""

_STATEMENTS_FILE_SIZE = 256_000
_UNCHECKED_BYTECODE = b"\1" + bytes(11)


def describe(submission: Submission, request: Request, variables: dict[str, str], first: str = "") -> dict[str, Any]:
    """`first` is bash that goes before each statement."""
    resources = as_one_task(request.resources)
    own = variables | {"PWD": request.directory}
    return {
        "token": submission.token,
        "work": submission.work,
        "logs": submission.logs,
        "directory": request.directory,
        "prelude": os.fsencode(first + prelude(request)),
        "variables": {os.fsencode(name): os.fsencode(value) for name, value in own.items()},
        "threads": resources.threads,
        "memory": resources.memory or 0,
        "gpus": resources.gpus,
        "limit": resources.walltime or 0,
        "warns": bool(request.warn_before),
        "tmp": tmpdir_parts(request),
        # The folder was made under the caller's mask, which a thread cannot read without changing it.
        "umask": (mask := ~reread(os.stat, submission.work).st_mode & 0o777),
        "is_on_network": is_on_network(submission.work),
        # Calls share an interpreter only if all this is the same.
        "setting": hash((tuple(own.items()), first, prelude(request), resources.memory, mask)),
    }


def entries(submission: Submission, tasks: Sequence[Task], first: str = "") -> list[tuple[bytes, Any, Any]]:
    """One for each statement, as the worker's `Statement`."""
    encode = functools.cache(os.fsencode)

    def entry(position: int, task: Task) -> tuple[bytes, Any, Any]:
        command = task.warm_call.interpreter if task.warm_call else first + task.command
        command = as_argument(command, f"{submission.work}/statement.{position}")
        if task.warm_call:
            return encode(command), (), (task.call, task.warm_call.data, task.warm_call.file_names)
        return os.fsencode(command), task.outputs, None

    return [entry(position, task) for position, task in enumerate(tasks)]


def write_statements(
    submission: Submission, request: Request, tasks: Sequence[Task], scheduler: Scheduler, *, is_own_job: bool = False
) -> None:
    """The workers of a pack have the caller's variables already. Those in the caller's own job have not."""
    if file_status(f"{submission.work}/about"):
        return
    resources, first = as_one_task(request.resources), write_warning(submission, request)
    every = entries(submission, tasks, launch_prelude(request, None) * is_own_job)
    # A worker reads only the files that hold its blocks.
    largest = max(len(command) + sum(map(len, (call and call[1]) or ())) for command, _, call in every)
    per_file = max(1, _STATEMENTS_FILE_SIZE // (largest + 100))
    for number, start in enumerate(range(0, len(every), per_file)):
        write_marshalled(f"{submission.work}/statements.{number}", every[start : start + per_file])
    own = thread_variables(request.resources.threads) | launch_variables(request, None if is_own_job else scheduler)
    in_options = [] if is_own_job else re.findall(r"(\w+)=", " ".join(resources.extra))
    variables = for_other_nodes(request, scheduler) if is_own_job else {}
    variables |= {name: value for name, value in own.items() if name not in in_options} | {"OLDPWD": request.directory}
    about = describe(submission, request, variables, first)
    shares = dict.fromkeys(scheduler.threads_variables, resources.threads)
    shares |= dict.fromkeys(scheduler.gpus_variables, resources.gpus)
    shares |= dict.fromkeys(scheduler.memory_variables if resources.memory else (), resources.memory or 0)
    about |= {"per_file": per_file, "shares": {name.encode(): b"%d" % amount for name, amount in shares.items()}}
    os.mkdir(f"{submission.work}/blocks")
    write_marshalled(f"{submission.work}/about", about)


def write_marshalled(path: str, content: object) -> None:
    write_private(path, marshal.dumps(content, MARSHAL_VERSION))  # type: ignore[arg-type]


def whole_offer(submission: Submission) -> str:
    return offer_name(submission.turn, submission.token, 0, submission.size)


def make_offer(submission: Submission) -> None:
    """From now on any worker of the group may start its statements."""
    try:
        open(f"{submission.offers}/{whole_offer(submission)}", "w").close()
    except OSError:
        # Its own allocations need no offer.
        if not submission.elements:
            raise


def allow_lingering(submission: Submission) -> None:
    """Until this process has gone, in whatever way. Without a shell to see to that, the allocations do not linger."""
    argv = ["/bin/sh", "-c", 'read -r _; command -p rm -f -- "$1"/offers/*/"$2"', "gridflow", submission.home, LINGER]
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": "/", "start_new_session": True}
    with contextlib.suppress(OSError):
        process.start_waiting_shell(
            f"{submission.home}/offers", lambda pipe: subprocess.Popen(argv, stdin=pipe, **quiet)
        )
        open(f"{submission.offers}/{LINGER}", "w").close()


def end_lingering(offers: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(f"{offers}/{LINGER}")


def copy_of_worker(home: str) -> str:
    """A node may not see gridflow itself, and gridflow may be upgraded while the job waits."""
    if not file_status(path := f"{home}/worker.zip"):
        write_bytes(path, _archive())
    return path


@functools.cache
def _archive() -> bytes:
    """With bytecode, which another version of Python passes over for the source."""
    import pkgutil
    import zipfile

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in ("__init__", *(module.name for module in pkgutil.iter_modules(worker.__path__))):
            loader = SourceFileLoader(name, f"{worker.__path__[0]}/{name}.py")
            code = marshal.dumps(loader.get_code(name))
            archive.writestr(f"worker/{name}.py", loader.get_data(loader.path))
            archive.writestr(f"worker/{name}.pyc", importlib.util.MAGIC_NUMBER + _UNCHECKED_BYTECODE + code)
    return content.getvalue()
