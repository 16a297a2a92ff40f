"""`JobPoolExecutor`: Python functions as jobs, behind the standard library's interface."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from gridflow.call import launch
from gridflow.call.function_job import FunctionJob, release
from gridflow.call.functions import Call, FunctionLauncher, batch_of
from gridflow.engine import interrupts
from gridflow.errors import ConfigError
from gridflow.node.call import LOADING_VARIABLE

T = TypeVar("T")

# To go through these runs none of the caller's code.
_INERT = (list, tuple, range, set, frozenset, dict, str, bytes, itertools.repeat)
_LOOK_FOR_DETACHED = 0.2
MOST_IN_FLIGHT = 20_000
"""The jobs of one map that have yet to be collected."""
_PORTION = 1000
_LOOK_FOR_ROOM = 0.05


class _Portion:
    """Calls of a map that follow each other: first the values that have been collected, and then the other jobs."""

    def __init__(self, jobs: Iterable[FunctionJob]) -> None:
        self.values: deque[Any] = deque()
        self.jobs = deque(jobs)

    def collect_if_done(self) -> bool:
        """The map ends at a failure, so no value after that is needed."""
        if not all(job.done() for job in reversed(self.jobs)):
            return False
        launch.collect(list(self.jobs))
        while self.jobs and not (self.jobs[0].cancelled() or self.jobs[0].exception()):
            self.values.append(self.jobs.popleft().result())
        while len(self.jobs) > 1:
            release([self.jobs.pop()])
        return True


class JobPoolExecutor(Executor):
    """Runs each call as a job. It takes the options of `run`, and raises `ConfigError` for a bad one.

    The job runs this program's `sys.executable`, with its `sys.path`, directory and variables. It does not run the
    script, so that needs no `if __name__ == "__main__":`. A declared environment needs gridflow only to receive a
    statement's `Result`. On Kubernetes, the job runs the image's `python`.

    Failures
        A module that the node lacks raises `ModuleNotFoundError`, with the host. `JobError` is raised for another minor
        version of Python, for `sys.exit` with any status, and for an exception or a value that this program cannot
        load. An exception loses the attributes that cannot be pickled. Under `ignore_errors`, each call of a failed
        chunk gives the exception.

    Packed calls
        A new interpreter follows a call that leaves a thread or a child running, or replaces a standard stream. It also
        follows once calls have left more than 64 MiB and a tenth of `job_memory` in use. After an edit of an imported
        module, the next pack gets a new one. A call in a container, or with a warning, continuations or several tasks,
        always does.

    Large arguments
        Each call gets its arguments as they were at `submit`. An object of 256 KiB or more that several calls share is
        stored once, if the disk has hard links. Within one `map` over lists, tuples, ranges or `itertools.repeat`,
        it is also pickled only once. `submit` has to compare an array with the stored copy, and to pickle a list,
        a dict or another object again. It does not look at `bytes` or `str` again.

    Adoption
        A call is known by its function, globals, closures and arguments, and by the source of the modules of the
        functions and classes among them. An argument that pickles differently each time makes it run again. So does the
        loss of a file that an argument names with a folder or a suffix. Paths in a NumPy array are not seen, and in a
        very large argument only some are.

        An edit of a function's module stops all of its old calls. A change of arguments stops the old call that alone
        named one of the same files.

    Stored files
        Calls and values lie in `.gridflow/gridflow-calls`. A call is removed when its job ends. A value is removed when
        it is collected, at `shutdown`, or at a normal exit. A detached job's value stays as long as its result.
        A packed call of up to 8 KiB has no file. Its value of up to 1 KiB lies in the journal, and lasts as long.
        The journal also describes each call, with the first 37 characters of a long string.
    """

    def __init__(self, **options: Any) -> None:
        if LOADING_VARIABLE in os.environ:
            raise ConfigError(
                "a module makes a JobPoolExecutor while it is imported, so each job that imports it would submit more: "
                'move that code into a function, or under `if __name__ == "__main__":`'
            )
        self._launcher = FunctionLauncher(options)
        # dask keeps this many calls in flight.
        self._max_workers = self._launcher.settings.max_submitted
        self._lock = threading.Lock()
        self._is_shut_down = False
        self._jobs: dict[FunctionJob, None] = {}
        """Those that have not been collected."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> FunctionJob:  # type: ignore[override]
        """Start `fn(*args, **kwargs)`. A `Job` among the arguments is waited for, and replaced by its value.

        That is the very object which its `result()` gives, so later calls may see a change that you make to it.
        """
        return self._start([Call(fn, args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the built-in `map`, as one array job. Each job makes `chunksize` calls.

        With `buffersize`, only that many jobs are submitted ahead of the values that have been taken. If you stop
        early, the calls that have not started are cancelled.

        At most 20,000 jobs are uncollected. A longer map returns only when its last calls have been submitted.
        Meanwhile it collects and holds the first values, which a later run does not adopt.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else time.monotonic() + timeout
        rows = zip(*iterables, strict=False)
        sizes: deque[int] = deque()
        calls = (Call(fn, row, {}) for row in rows) if chunksize == 1 else _chunks(fn, rows, chunksize, sizes)
        are_frozen = all(type(one) in _INERT for one in iterables)
        if buffersize:
            first = self._start(itertools.islice(calls, buffersize), are_frozen)
            return self._values(deque([_Portion(first)]), calls, deadline, sizes)
        return self._values(self._start_all(calls, are_frozen, deadline), None, deadline, sizes)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels those that have not started. Detached jobs are left alone."""
        self._shut_down(wait, cancel_futures, collects=True)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._shut_down(False, False, collects=False)
            self._stop()
        else:
            # If the program is about to crash, its next run adopts what has not been collected.
            self._shut_down(True, False, collects=error is None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a JobPoolExecutor stays in its process: a function that needs one makes its own")

    def _start(self, calls: Iterable[Call], are_frozen: bool = False) -> list[FunctionJob]:
        self._check_open()
        return self._launcher.start(calls, self._add, are_frozen=are_frozen)

    def _start_all(self, calls: Iterator[Call], are_frozen: bool, deadline: float | None) -> deque[_Portion]:
        """A job takes a hundred times the memory of a small value, so a long map collects as it goes."""
        portions: deque[_Portion] = deque()
        uncollected: list[_Portion] = []
        try:
            while jobs := self._start(itertools.islice(calls, _PORTION), are_frozen):
                portions.append(_Portion(jobs))
                uncollected.append(portions[-1])
                while len(uncollected) * _PORTION > MOST_IN_FLIGHT and time.monotonic() < (deadline or math.inf):
                    uncollected = [one for one in uncollected if not one.collect_if_done()]
                    if len(uncollected) * _PORTION > MOST_IN_FLIGHT:
                        time.sleep(_LOOK_FOR_ROOM)
        except BaseException:
            launch.cancel([job for portion in portions for job in portion.jobs])
            raise
        return portions

    def _check_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _add(self, job: FunctionJob) -> None:
        with self._lock:
            self._check_open()
            self._jobs[job], job._on_release = None, self._jobs.pop

    def _values(
        self, portions: deque[_Portion], rest: Iterator[Call] | None, deadline: float | None, sizes: deque[int]
    ) -> Iterator[Any]:
        """`sizes` are those of the chunks, if there are any."""
        try:
            while portions:
                values, jobs = portions[0].values, portions[0].jobs
                while values or jobs:
                    if rest and not self._is_shut_down:
                        jobs += self._start(itertools.islice(rest, 1))
                    if not values:
                        values.append(
                            jobs[0].result(None if deadline is None else max(0.0, deadline - time.monotonic()))
                        )
                        jobs.popleft()
                    value, size = values.popleft(), sizes.popleft() if sizes else 0
                    # A chunk gives no list in a dry run, or if it failed under ignore_errors.
                    yield from value if size and isinstance(value, list) else [value] * (size or 1)
                portions.popleft()
        except KeyboardInterrupt:
            _stop([job for portion in portions for job in portion.jobs])
            raise
        finally:
            _cancel_pending(job for portion in portions for job in portion.jobs)

    def _shut_down(self, wait: bool, cancels: bool, *, collects: bool) -> None:
        with self._lock:
            self._is_shut_down = True
        self._launcher.forget()
        jobs = list(self._jobs)
        if cancels:
            _cancel_pending(jobs)
        if not wait:
            return
        with self._ending_jobs_if_interrupted(jobs):
            # From the back: the last job tends to end last, so this thread is seldom woken.
            for job in reversed(jobs):
                while not (job.done() or job._key):
                    job._wait(_LOOK_FOR_DETACHED)
                if not job._key:
                    job._wait_until_stopped()
        if collects:
            launch.collect(ended := [job for job in jobs if job._outcome])
            release(ended)

    @contextlib.contextmanager
    def _ending_jobs_if_interrupted(self, jobs: Sequence[FunctionJob]) -> Iterator[None]:
        interrupted = interrupts.count
        try:
            yield
        except BaseException as error:
            if isinstance(error, SystemExit) and interrupts.count == interrupted:
                launch.leave_running(jobs)
            else:
                self._stop()
            raise

    def _stop(self) -> None:
        _stop(list(self._jobs))


def _stop(jobs: Sequence[FunctionJob]) -> None:
    launch.stop(own := [job for job in jobs if not (job._key or job.done()) or job.cancelled()], hurried=True)
    release(own)


def _cancel_pending(jobs: Iterable[FunctionJob]) -> None:
    launch.cancel([job for job in jobs if not (job._key or job.done() or job.running())])


def _chunks(
    function: Callable[..., Any], rows: Iterator[tuple[Any, ...]], size: int, sizes: deque[int]
) -> Iterator[Call]:
    while chunk := list(itertools.islice(rows, size)):
        sizes.append(len(chunk))
        yield batch_of([Call(function, row, {}) for row in chunk])
