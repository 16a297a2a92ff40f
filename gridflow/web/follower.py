"""Follows each active run in a thread of its own. All that it knows is on disk, so a restart loses nothing."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from gridflow.errors import ConfigError
from gridflow.remote.detached import LOG_BYTES, DetachedRun, log_of_attempt, pause_after
from gridflow.remote.registry import Registry
from gridflow.remote.server_config import ServerConfig
from gridflow.web.database import RunTable
from gridflow.web.folder import RULE_FILE, RunFolder
from gridflow.web.schemas import Run, RunOptions

log = logging.getLogger(__name__)

_EAGER_SECONDS = 30.0
"""For this long a run on the server itself is looked at every second: many are over by then."""


def plan_arguments(options: RunOptions) -> list[str]:
    """What decides the plan, for every command that reads the rule file."""
    profile = ["--profile", options.profile] if options.profile else []
    return [RULE_FILE, *profile, *(f"{key}={value}" for key, value in options.config.items())]


class RunFollower:
    def __init__(self, config: ServerConfig, table: RunTable, registry: Registry) -> None:
        self.runs_dir = (config.runs_dir or config.data_dir / "runs").resolve()
        self._config, self._table, self._registry = config, table, registry
        self._lock = threading.Lock()
        self._alarms: dict[str, threading.Event] = {}
        self._is_stopping = False

    def folder(self, run: Run) -> Path:
        return self.runs_dir / run.run_id

    def detached(self, run: Run) -> DetachedRun:
        connection = self._registry.named(run.cluster_id) if run.cluster_id else None
        return DetachedRun(self.folder(run), connection, run.run_id)

    def start(self) -> None:
        for run in self._table.active():
            self.attend(run.run_id)

    def stop(self) -> None:
        """The runs go on; only the watching ends."""
        with self._lock:
            self._is_stopping = True
            for alarm in self._alarms.values():
                alarm.set()

    def attend(self, run_id: str) -> None:
        """Look at the run now, and then for as long as it is active."""
        with self._lock:
            if run_id in self._alarms:
                self._alarms[run_id].set()
                return
            alarm = self._alarms[run_id] = threading.Event()
        threading.Thread(target=self._follow, args=(run_id, alarm), name=f"run-{run_id}", daemon=True).start()

    def _follow(self, run_id: str, alarm: threading.Event) -> None:
        detached, failures = None, 0
        while True:
            alarm.clear()
            try:
                if not (run := self._active_or_leave(run_id)):
                    return
                detached = detached or self.detached(run)
                if self._step(run, detached):
                    detached = None
                    continue
                failures = 0
                is_young = not run.cluster_id and time.time() - (run.started or 0) < _EAGER_SECONDS
                alarm.wait(1 if is_young else pause_after(0))
            except Exception as error:
                # The connection is read again, since an admin may be mending it.
                detached, failures = None, failures + 1
                self._note_trouble(run_id, error)
                alarm.wait(pause_after(failures))

    def _active_or_leave(self, run_id: str) -> Run | None:
        with self._lock:
            run = None if self._is_stopping else self._table.find(run_id)
            if run and run.is_active:
                return run
            del self._alarms[run_id]
            return None

    def _step(self, run: Run, detached: DetachedRun) -> bool:
        """Returns whether the run has ended."""
        lost = self._table.forgotten(run)
        if lost and detached.memory.started < run.attempt and not run.cancel_requested:
            detached.notes.append(f"The server restarted as the run began: resume it, and give {', '.join(lost)}.")
            self._table.update(run.run_id, cancel_requested=True)
            run = run.model_copy(update={"cancel_requested": True})
        # A run that has begun, or is being cancelled, is not started, and so needs no arguments.
        progress = detached.advance(run.attempt, [] if lost else self._arguments(run), run.cancel_requested)
        folder = RunFolder(detached.folder)
        folder.save_progress(progress)
        status = "fetching" if progress.outcome and run.cluster_id else "running"
        self._table.update(run.run_id, status=status, counts=folder.status().counts(), notes=detached.notes)
        if progress.outcome:
            if run.cluster_id and progress.log_size > LOG_BYTES:
                # A full disk here must not keep the run from ending.
                with suppress(OSError):
                    folder.save_whole_log(detached.whole(log_of_attempt(run.attempt)))
            detached.collect(run.attempt)
            self._table.update(
                run.run_id,
                status=progress.outcome,
                exit_code=progress.exit_code,
                ended=time.time(),
                notes=detached.notes,
            )
        return progress.outcome is not None

    def _arguments(self, run: Run) -> list[str]:
        options = self._table.unmasked(run)
        if options.dry_run:
            return ["dry-run", *plan_arguments(options)]
        arguments = ["run", *plan_arguments(options)]
        if run.cluster_id:
            arguments += ["--backend", self._registry.named(run.cluster_id).scheduler]
        elif self._config.mode == "hpc":
            arguments += ["--backend", "auto"]
        if options.max_jobs:
            arguments += ["-j", str(options.max_jobs)]
        return [*arguments, "-k"] if options.keep_going else arguments

    def _note_trouble(self, run_id: str, error: Exception) -> None:
        is_expected = isinstance(error, OSError | ConfigError)
        log.warning("Run %s: %s", run_id, error, exc_info=not is_expected)
        try:
            self._table.update(run_id, notes=[f"{str(error).rstrip('.')}. The server keeps trying."])
        except Exception:
            log.exception("Run %s: the database cannot be written", run_id)
