"""Registers the joblib backend "gridflow": `joblib.parallel_config(backend="gridflow", job_memory="2G")`.

`parallel_config` takes the options of `JobPoolExecutor`, but `ignore_errors` and `dryrun` have no effect. Each of
joblib's tasks is a job, unless `Parallel` is given a `batch_size`.
"""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from joblib.parallel import ParallelBackendBase, register_parallel_backend

from gridflow.call import launch
from gridflow.call.functions import Call, batch_of
from gridflow.job import Job
from gridflow.pool import JobPoolExecutor

# joblib hands these to every backend. They are for its own pools of processes.
_NOT_OPTIONS = frozenset(("context", "max_nbytes", "mmap_mode", "prefer", "require", "temp_folder", "verbose"))


class GridflowBackend(ParallelBackendBase):  # type: ignore[misc]
    """Each of joblib's batches is one job, and `n_jobs` of them are submitted at a time."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._options = options
        self._most = _pool(options)._max_workers
        # One backend serves every `Parallel` under a `parallel_config`, and a generator's may still be at work.
        self._runs: WeakKeyDictionary[Any, _Run] = WeakKeyDictionary()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        return self._most if n_jobs is None else n_jobs if n_jobs > 0 else max(self._most + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: object = None, **options: Any) -> int:
        options = self._options | {key: value for key, value in options.items() if key not in _NOT_OPTIONS}
        n_jobs = self.effective_n_jobs(n_jobs)
        self._runs[parallel] = _Run(_pool(options), n_jobs)
        return n_jobs

    def submit(self, func: Any, callback: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.add_done_callback(callback)
        self._runs[callback.parallel].add(batch_of([Call(*item) for item in func.items]), future)
        return future

    # Its name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for parallel, run in list(self._runs.items()):
            if parallel._aborting:
                run.abort()


class _Run:
    """The work of one `Parallel`."""

    def __init__(self, pool: JobPoolExecutor, room: int) -> None:
        self._pool, self._room = pool, room
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Call, Future[Any]]] = deque()
        self._jobs: set[Job] = set()
        # joblib answers each result by running the caller's generator, which must not hold up the engine's thread.
        self._answers = ThreadPoolExecutor(1, "gridflow")

    def add(self, call: Call, future: Future[Any]) -> None:
        with self._lock:
            self._waiting.append((call, future))
        self._go_on()

    def abort(self) -> None:
        with self._lock:
            self._waiting.clear()
            jobs, self._jobs = list(self._jobs), set()
        launch.stop(jobs, hurried=True)

    def _go_on(self) -> None:
        ends: list[tuple[Future[Any], Job | BaseException]] = []
        with self._lock:
            while self._waiting and len(self._jobs) < self._room:
                call, future = self._waiting.popleft()
                try:
                    job = self._pool._start([call])[0]
                except BaseException as error:
                    ends.append((future, error))
                else:
                    self._jobs.add(job)
                    ends.append((future, job))
        for future, end in ends:
            if isinstance(end, Job):
                end.add_done_callback(partial(self._on_end, future))
            elif threading.current_thread() is threading.main_thread():
                raise end
            else:
                self._answers.submit(future.set_exception, end)

    def _on_end(self, future: Future[Any], job: Any) -> None:
        self._answers.submit(self._answer, future, job)

    def _answer(self, future: Future[Any], job: Job) -> None:
        with self._lock:
            is_wanted = job in self._jobs
            self._jobs.discard(job)
        try:
            value = job.result()
        except BaseException as error:
            if is_wanted:
                future.set_exception(error)
        else:
            if is_wanted:
                self._go_on()
                future.set_result(value)


def _pool(options: dict[str, Any]) -> JobPoolExecutor:
    """joblib needs a value for each call, whatever the settings say."""
    return JobPoolExecutor(**options | {"ignore_errors": False, "dryrun": False})


register_parallel_backend("gridflow", GridflowBackend)
