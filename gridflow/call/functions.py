"""From calls of Python functions to tasks, and to their jobs."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from gridflow import process
from gridflow.call import launch, sources
from gridflow.call.context import Context
from gridflow.call.description import describe, name_of
from gridflow.call.function_job import CannotPickle, FunctionJob, release
from gridflow.call.pickling import CallPickler, Pickled
from gridflow.call.request import is_on, make_request
from gridflow.call.tasks import directory_of, environment_of
from gridflow.config.params import Config, current_config
from gridflow.config.variables import interned
from gridflow.engine.adopt.calls import file_names
from gridflow.engine.service import Service
from gridflow.engine.submit.gathering import storing_a_call
from gridflow.errors import ConfigError
from gridflow.job import Job
from gridflow.model import Request, Result, State, Task, WarmCall
from gridflow.model.settings import ALLOCATION
from gridflow.node import call as runner
from gridflow.node.shell import ATTEMPT_VARIABLE
from gridflow.store import calls
from gridflow.store.driver import Driver

if TYPE_CHECKING:
    from gridflow.environments import Environment

logger = logging.getLogger(__name__)

_LONGEST_GATHERING = 1.0
"""Seconds that calls wait for a slow iterable to give the rest."""
_PYTHON_OF_ENVIRONMENT = '"$(command -v python || command -v python3 || echo python)"'
_ATTEMPT = f"${{{ATTEMPT_VARIABLE}:?}}"
# Docker passes on no variable of the job's, but every container sees its TMPDIR.
_NOTE_ATTEMPT = f'echo "{_ATTEMPT}" >"$TMPDIR/attempt"\n'
_ATTEMPT_IN_CONTAINER = '$(cat "$TMPDIR/attempt" && rm "$TMPDIR/attempt")'
# The verdict is the shell's, since a function can end its interpreter with any status. A pod may have only sh.
_COMMAND = (
    "gridflow_calls={calls}; gridflow_value=$gridflow_calls/values/{attempt}; gridflow_status=0; "
    '{python} "$gridflow_calls"/{runner} "$gridflow_calls"/{call} "$gridflow_value" || gridflow_status=$?; '
    'if [ $gridflow_status != 0 ] || [ ! -e "$gridflow_value" ]; then [ -e "$gridflow_value.error" ] || '
    'echo "gridflow: Python exited with status $gridflow_status, and the function gave no value" >&2; '
    "exit $((gridflow_status ? gridflow_status : 1)); fi"
)
_NOTE_FILES = (
    "; umask 077; for gridflow_name in {names}; do "
    '[ ! -e "$gridflow_name" ] || printf "%s\\n" "$gridflow_name" >>"$gridflow_value.left"; done'
)

_writers: WeakKeyDictionary[Driver, calls.CallWriter] = WeakKeyDictionary()
_writers_lock = threading.Lock()


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    batch: tuple[Call, ...] = ()
    """For a call that only makes others, such as a chunk of a map."""


@dataclass
class _Setting:
    """What the options come to in one directory, with one set of variables."""

    config: Config
    request: Request
    environment: Environment | None
    is_dry: bool
    is_same_python: bool
    requests: dict[str, Request] = field(default_factory=dict)

    _imports: tuple[list[str], bytes] = ([], b"")
    interpreter_name: str = ""
    """Calls share a warm interpreter only within one pool, and with one `sys.path`."""

    @property
    def is_warm(self) -> bool:
        """A container's engine may pass on no descriptor, and a warning is for one call alone."""
        request = self.request
        is_alone = request.image or request.warn_before or request.continuations or request.resources.tasks > 1
        is_packed = request.pack not in (None, 1) or request.settings.queue_manager == ALLOCATION
        return is_packed and not (is_alone or _is_for_pods(request))

    def imports(self) -> bytes:
        """Where the node is to look for modules."""
        if self._imports[0] != sys.path or not self._imports[1]:
            facts = (sources.import_folders(self.is_same_python), self.is_same_python, process.main_file)
            self._imports, self.interpreter_name = (list(sys.path), pickle.dumps(facts)), os.urandom(6).hex()
        return self._imports[1]

    def request_for(self, kind: str) -> Request:
        """History sizes each function for itself."""
        if kind not in self.requests:
            self.requests[kind] = interned(replace(self.request, kind=kind))
        return self.requests[kind]


class _Ready(NamedTuple):
    task: Task
    job: FunctionJob
    after: tuple[Job, ...]


class FunctionLauncher:
    """Starts calls with one set of options."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        """Raises `ConfigError`."""
        self._options = dict(options)
        self._after = launch.jobs_in(options.get("job_after"))
        self._pickler, self._lock = CallPickler(), threading.RLock()
        self._digests: dict[frozenset[str], tuple[bytes, list[str]]] | None = None
        self._setting = self._read_options(current_config())
        self.settings = self._setting.request.settings
        if not self._setting.is_dry:
            launch.check(self._setting.request)

    def start(
        self, some: Iterable[Call], on_job: Callable[[FunctionJob], object], *, are_frozen: bool = False
    ) -> list[FunctionJob]:
        """Store the calls, then queue them together. `are_frozen` says that none of the caller's code runs between."""
        jobs: list[FunctionJob] = []
        ready: list[_Ready] = []
        try:
            with self._frozen() if are_frozen else contextlib.nullcontext():
                place, idle, since = None, 0.0, time.monotonic()
                for call in some:
                    idle += time.monotonic() - since
                    place = place if place and are_frozen else self._place()
                    with self._lock, storing_a_call():
                        prepared = self._prepare(call, *place)
                    jobs.append(prepared.job if isinstance(prepared, _Ready) else prepared)
                    if isinstance(prepared, _Ready):
                        ready.append(prepared)
                        on_job(prepared.job)
                    if idle > _LONGEST_GATHERING and not are_frozen:
                        _launch(ready)
                        ready, idle = [], 0.0
                    since = time.monotonic()
            _launch(ready)
        except BaseException:
            launch.cancel(jobs)
            release(job for job in jobs if not job._watcher)
            raise
        return jobs

    def forget(self) -> None:
        """Let go of the last call's large arguments."""
        with self._lock:
            self._pickler.forget()

    @contextlib.contextmanager
    def _frozen(self) -> Iterator[None]:
        with self._lock, self._pickler.frozen():
            self._digests = {}
            try:
                yield
            finally:
                self._digests = None

    def _digest_of(self, modules: Iterable[str]) -> tuple[bytes, list[str]]:
        """The calls of one frozen map share a look at the files."""
        if self._digests is None:
            return sources.digest_of_modules(modules)
        if (names := frozenset(modules)) not in self._digests:
            self._digests[names] = sources.digest_of_modules(names)
        return self._digests[names]

    def _place(self) -> tuple[_Setting, Service | None]:
        """As with `run`, a call has the directory and the variables of the moment."""
        setting = self._setting
        if (config := current_config()) is not setting.config:
            setting = self._setting = self._read_options(config)
        return setting, None if setting.is_dry else launch.check(setting.request)

    def _read_options(self, config: Config) -> _Setting:
        context = Context(config, {}, self._options)
        context.refuse_stray_keywords("JobPoolExecutor")
        directory = directory_of(context)
        environment = environment_of(context, directory)
        request = make_request(context, directory, "function", environment.image if environment else None)
        if in_pods := _is_for_pods(request):
            _check_pods(request)
        if environment and not is_on(context, "dryrun"):
            environment.build(request.settings, directory)
        return _Setting(config, request, environment, is_on(context, "dryrun"), not (environment or in_pods))

    def _prepare(self, call: Call, setting: _Setting, service: Service | None) -> _Ready | FunctionJob:
        shown, more = call.batch[0] if call.batch else call, len(call.batch) - 1
        module, name = name_of(shown.function)
        statement = describe(name, shown.arguments, shown.keywords) + f" and {more} more" * (more > 0)
        label = setting.request.name or name
        if service is None:
            logger.info("Dry run: %s", statement)
            return _ended(label, Result(statement, None, "", State.CANCELLED, cause="dry run"), None)
        folder, writer = service.driver.folder, _writer_for(service.driver)
        try:
            pickled = self._pickler.pickle(call.function, call.arguments, call.keywords, writer.known_digest)
        except Exception as error:
            failure = _cannot_pickle(call, error)
            return _ended(label, Result(statement, None, "", State.FAILED, cause=str(failure)), failure)
        kinds = (calls.OF_FUNCTION if isinstance(job, FunctionJob) else calls.OF_STATEMENT for job in pickled.jobs)
        imports = setting.imports()
        job = FunctionJob(None, folder)
        try:
            path, data = writer.write(
                runner.PYTHON, "".join(kinds), imports, pickled.plain_arguments, pickled.parts, setting.is_warm
            )
        except OSError as error:
            raise folder.unwritable(error) from None
        job._own(path, pickled.classes, has_file=data is None)
        try:
            for index, earlier in enumerate(pickled.jobs):
                if isinstance(earlier, FunctionJob):
                    job._classes = earlier._classes | job._classes
                    earlier._pass_value_to(calls.passed_path(path, index))
            request = setting.request_for(setting.request.name or f"{module}.{name}")
            function = f"{module}.{name}", self._digest_of([module])[0][:8].hex()
            of_modules = self._digest_of(pickled.modules)
            command, inputs, identity, warm = _completed(path, data, request, setting, pickled, of_modules, writer)
            task = Task(statement, command, request, label, inputs, (), identity, (), path, function, warm)
        except BaseException:
            release([job])
            raise
        return _Ready(task, job, (*pickled.jobs, *self._after) if pickled.jobs else self._after)


def _completed(
    path: str,
    data: tuple[bytes, ...] | None,
    request: Request,
    setting: _Setting,
    pickled: Pickled,
    modules: tuple[bytes, list[str]],
    writer: calls.CallWriter,
) -> tuple[str, tuple[str, ...], str, WarmCall | None]:
    """The task's command, inputs, identity and warm call."""
    python = _quoted(sys.executable) if setting.is_same_python else _PYTHON_OF_ENVIRONMENT
    in_container = request.image is not None and not _is_for_pods(request)
    runner_path, interpreter = writer.runner, _interpreter(writer.warm_runner, python, setting.interpreter_name)
    before, after = _around_call(runner_path, python, in_container)
    command = f"{before}{path[runner_path.rindex('/') + 1 :]}{after}"
    if names := file_names(pickled.paths) if pickled.paths else []:
        command += _NOTE_FILES.format(names=" ".join(map(quote, names)))
    of_modules, module_files = modules
    of_jobs = repr([job._identity for job in pickled.jobs]).encode(errors="backslashreplace")
    digest = hashlib.sha256(b"\0".join([pickled.digest, of_modules, of_jobs, os.fsencode(python)]))
    identity = f"{runner.PYTHON} {digest.hexdigest()}"
    # A function of the main program carries that program's path, whose source is in the digest.
    program = getattr(sys.modules.get("__main__"), "__file__", None)
    inputs = tuple(dict.fromkeys([*module_files, *(one for one in pickled.paths if one != program)]))
    if setting.environment:
        from gridflow.environments import Files

        present = [one for one in inputs if os.path.isfile(os.path.join(request.directory, one))]
        command = setting.environment.wrap(command, request, Files(present, [runner_path]))
        command = _NOTE_ATTEMPT * in_container + command
        identity = setting.environment.identity(identity, request, Files())
        if setting.is_warm:
            interpreter = sys.intern(setting.environment.wrap(interpreter, request, Files()))
    return command, inputs, identity, WarmCall(interpreter, data, tuple(names)) if setting.is_warm else None


_quoted = lru_cache(maxsize=4)(quote)


@lru_cache(maxsize=16)
def _around_call(runner_path: str, python: str, in_container: bool) -> list[str]:
    """What stands before and after a call's name in its command."""
    root, _, name = runner_path.rpartition("/")
    attempt = _ATTEMPT_IN_CONTAINER if in_container else _ATTEMPT
    return _COMMAND.format(calls=quote(root), attempt=attempt, python=python, runner=name, call="\0").split("\0")


@lru_cache(maxsize=16)
def _interpreter(runner_path: str, python: str, name: str) -> str:
    return f"{python} {quote(runner_path)} {name}"


def batch_of(some: Sequence[Call]) -> Call:
    """One call that makes several, and returns the list of their values."""
    shapes = [(len(call.arguments), tuple(call.keywords)) for call in some]
    # Each stays an argument by itself, so that a large one is shared with other batches.
    things = (thing for call in some for thing in (call.function, *call.arguments, *call.keywords.values()))
    return Call(runner.call_each, (shapes, *things), {}, tuple(some))


def _launch(ready: list[_Ready]) -> None:
    for after, group in groupby(ready, key=lambda one: one.after):
        tasks, jobs, _ = zip(*group, strict=True)
        try:
            launch.launch(tasks, after, partial(_next_job, iter(jobs)))
        except BaseException:
            # They may never have reached the engine, and then nothing must wait for it to end them.
            launch.cancel(jobs)
            for job in jobs:
                job._watcher = None
            raise
        # Another thread may have shut the pool down meanwhile.
        launch.cancel([job for job in jobs if job.cancelled()])


def _next_job(jobs: Iterator[FunctionJob], service: Service) -> Job:
    job = next(jobs)
    job._watcher = service
    return job


def _ended(label: str, result: Result, error: BaseException | None) -> FunctionJob:
    job = FunctionJob()
    job._label, job._job_state, job._outcome = label, result.state, result
    job.set_result(None) if error is None else job.set_exception(error)  # type: ignore[arg-type]
    return job


def _cannot_pickle(call: Call, error: Exception) -> CannotPickle:
    culprits = (words for one in call.batch or [call] for words, thing in _named_parts(one) if not _pickles(thing))
    advice = "pass plain data, and make such objects inside the function"
    failure = CannotPickle(
        f"{next(culprits, 'the call')} cannot be pickled ({type(error).__name__}: {error}): {advice}"
    )
    failure.__cause__ = error
    return failure


def _named_parts(call: Call) -> Iterator[tuple[str, object]]:
    name = name_of(call.function)[1]
    yield f"the function {name}, or a variable that it uses,", call.function
    yield from ((f"argument {number} of {name}", one) for number, one in enumerate(call.arguments, 1))
    yield from ((f"the argument {key!r} of {name}", one) for key, one in call.keywords.items())


def _pickles(thing: object) -> bool:
    try:
        CallPickler().pickle(thing, (), {}, lambda *_: None)
    except Exception:
        return False
    return True


def _is_for_pods(request: Request) -> bool:
    return request.settings.queue_manager == "kubernetes" and not request.local


def _check_pods(request: Request) -> None:
    from gridflow.backends.kubernetes.volumes import volumes_of
    from gridflow.store.folder import StateFolder

    path = StateFolder(request.directory, request.settings).calls
    holders = [volume for volume in volumes_of(request.settings) if volume.holds(path)]
    if not holders or max(holders, key=lambda volume: len(volume.mount)).read_only:
        raise ConfigError(
            f"a function's call and value pass through {os.path.dirname(path)}, which no pod can write to: "
            "mount that folder at the same path, with cluster_kubernetes_volumes"
        )


def _writer_for(driver: Driver) -> calls.CallWriter:
    with _writers_lock:
        if driver not in _writers:
            single, warm = (Path(runner.__file__).with_name(name).read_bytes() for name in ("call.py", "warm.py"))
            shared = single.rpartition(b"\nif __name__")[0]
            _writers[driver] = calls.CallWriter(driver.folder, driver.name, single, shared + warm)
        return _writers[driver]


def _forget_after_fork() -> None:
    global _writers_lock
    _writers_lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_after_fork)
