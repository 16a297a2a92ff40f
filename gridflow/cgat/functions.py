"""cgat-core's `submit` and `cluster_runnable`.

Their statement shows neither what the function reads nor what it writes, and adoption has to know both.

The outputs are the arguments called `outfile` and `outfiles`, and those of the ruffus job that makes the call. The
inputs are the function's own file, and every other file or folder that an argument names. A folder that holds an output
is left out.

A call with no output adopts only a job that is still running. If it adopts none, it stops all that the earlier run left
of that function. A call with more than 2,000 different strings in its arguments adopts nothing. A job that a later run
stops leaves its `ctmp*` file of arguments behind.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from shlex import quote
from types import FrameType
from typing import Any

from gridflow.call import make_tasks
from gridflow.call.statement import leaves
from gridflow.cgat.statements import run_and_log
from gridflow.engine import interrupts
from gridflow.inputs.disk import MOST_FILES
from gridflow.model import Task
from gridflow.store.files import remove_file

_RUNNER = "python -m cgatcore.pipeline.run_function"


def submit(
    module: str,
    function: str,
    args: Sequence[str] | None = None,
    infiles: Any = None,
    outfiles: Any = None,
    to_cluster: Any = True,
    logfile: str | None = None,
    job_options: Any = None,
    job_threads: Any = None,
    job_memory: Any = None,
    *,
    _frame: FrameType,
    **options: Any,
) -> None:
    # cgat-core's own defaults for these would hide the site's.
    given = {"job_options": job_options, "job_threads": job_threads, "job_memory": job_memory}
    options.update({key: value for key, value in given.items() if value}, to_cluster=to_cluster)
    if args and _frame.f_code.co_qualname == "cluster_runnable.<locals>.submit_function":
        _run_pickled(module, args, logfile, options, _frame)
        return
    # As in cgat-core, the shell expands these words.
    words = [_RUNNER, f"--module={module}", f"--function={function}", *([f"--log={logfile}"] if logfile else [])]
    words += [f"--input={path}" for path in leaves(infiles)]
    words += [f"--output-section={path}" for path in leaves(outfiles)]
    words += [f"--args={','.join(args)}"] if args else []
    name = f"{os.path.basename(module).removesuffix('.py')}.{function}"
    tasks = _tasks(" ".join(words), name, options, [_source_of(module), infiles, args], outfiles, _frame)
    run_and_log(tasks, name, options)


def _run_pickled(
    module: str, args: Sequence[str], logfile: str | None, options: Mapping[str, Any], frame: FrameType
) -> None:
    pickled, function = args[-1], frame.f_locals["func"]
    name, values = f"{os.path.basename(args[0])}.{args[1]}", _by_name(function, frame.f_locals)
    words = [f"--module={module}", "--function=run_pickled", f"--args={','.join(args)}"]
    words += [f"--log={logfile}"] if logfile else []
    # The function's runner removes the file. Saying so keeps its absence from counting as a changed input.
    statement = f"{_RUNNER} {' '.join(map(quote, words))}; rm -f {quote(pickled)}"
    is_left_to_the_job, interrupted = False, interrupts.count
    try:
        with open(pickled, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        reads = [sys.modules[function.__module__].__file__, values]
        tasks = _tasks(statement, name, options, reads, [values.get("outfile"), values.get("outfiles")], frame)
        # The file's name is new with each call, so a later run knows the job by what the file holds.
        random_name = os.path.basename(pickled)
        tasks = [replace(one, identity=(one.identity or one.command).replace(random_name, digest)) for one in tasks]
        run_and_log(tasks, name, options)
    except SystemExit:
        # Unless Ctrl-C is the cause, the job stays for a later run to adopt.
        is_left_to_the_job = interrupts.count == interrupted
        raise
    finally:
        if not is_left_to_the_job:
            remove_file(pickled)


def _tasks(
    statement: str, name: str, options: Mapping[str, Any], reads: Any, writes: Any, frame: FrameType
) -> list[Task]:
    outputs = list(dict.fromkeys(_paths([writes, _outputs_of_ruffus_job(frame)])))
    written = [f"{os.path.abspath(path)}/" for path in outputs]
    texts = dict.fromkeys(_paths(reads))
    if len(texts) > MOST_FILES:
        # Asking the disk about each word of a large table would take longer than it could save.
        texts, options = {}, {**options, "job_reattach": False}
    inputs = [
        path
        for path in texts
        if os.path.exists(path) and not any(one.startswith(os.path.join(os.path.abspath(path), "")) for one in written)
    ]
    # Any two calls of a function whose outputs are unknown may write one file. With this output in common, a call that
    # adopts nothing first stops those that an earlier run has left.
    variables = {"infiles": inputs, "outfile": outputs[:1], "outfiles": outputs or [f"whatever {name} writes"]}
    return make_tasks([statement], variables, {**options, "verbatim": True}, name)


def _by_name(function: Any, call: Mapping[str, Any]) -> dict[str, Any]:
    values = {str(place): value for place, value in enumerate(call["args"])}
    # Arguments that do not fit fail in the job, with Python's own message.
    with contextlib.suppress(TypeError, ValueError):
        bound = inspect.signature(function).bind(*call["args"], **call["kwargs"])
        bound.apply_defaults()
        values = dict(bound.arguments)
    return values | dict(call["kwargs"])


def _outputs_of_ruffus_job(frame: FrameType) -> Any:
    for one, _ in traceback.walk_stack(frame):
        if one.f_code.co_name == "job_wrapper_io_files" and one.f_globals.get("__name__") == "ruffus.task":
            return one.f_locals["params"][1]
    return None


def _source_of(module: str) -> str | None:
    """Found as the runner will find it, without importing it."""
    folder, name = os.path.split(module.removesuffix(".py"))
    *packages, last = name.split(".")
    spec = PathFinder.find_spec(last, [os.path.join(place, *packages) for place in (folder, *sys.path)])
    return spec.origin if spec else None


def _paths(value: Any) -> Iterator[str]:
    """The texts in it, at any depth."""
    waiting, seen = [value], set()
    while waiting:
        one = waiting.pop()
        if isinstance(one, str | os.PathLike):
            if isinstance(path := os.fspath(one), str) and path:
                yield path
        elif isinstance(one, dict | list | tuple | set | frozenset) and id(one) not in seen:
            seen.add(id(one))
            items: Iterable[Any] = one.values() if isinstance(one, dict) else one
            waiting += reversed(list(items))
