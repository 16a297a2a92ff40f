"""A folder whose work is started elsewhere. Only its state folder and its logs are read."""

from __future__ import annotations

import hashlib
import operator
import os
import subprocess
from functools import partial
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from gridflow.config.params import settings_in
from gridflow.errors import ConfigError
from gridflow.remote.shell import ANSWER_SECONDS, Shell
from gridflow.report.page import render_page, timeline_section
from gridflow.report.summary import summarise
from gridflow.store.folder import StateFolder
from gridflow.store.listing import RecordReader, describe_drivers
from gridflow.store.records import AttemptSummary
from gridflow.web.graph import rules_of
from gridflow.web.jobs import Jobs
from gridflow.web.latest import Latest
from gridflow.web.logs import end_of, logs_from
from gridflow.web.refusals import Conflict
from gridflow.web.rule_log import NOT_MASKED, lines_with, recorded
from gridflow.web.schemas import Cancelled, Instance, Logs, RuleLog, RuleStatus, Stream, WorkflowStatus
from gridflow.workflow.run.checkpoint import FILE_NAME, read_header
from gridflow.workflow.run.rule_logs import rule_log_of
from gridflow.workflow.show.status import describe, read_progress, rule_links


class RuleRun(NamedTuple):
    """The last run of a rule file."""

    workflow: str
    state: str
    status: WorkflowStatus
    """With the urgent instances first."""
    counts: dict[str, int]
    rules: list[RuleStatus]
    failures: list[Instance]


class WatchedFolder:
    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.abspath(path))
        if not self.path.is_dir():
            raise ConfigError(f"{self.path} cannot be watched, since it is not a folder.")
        self.id = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:12]
        self.jobs = Latest(self._read_jobs)
        self.rule_run = Latest(self._read_rule_run)
        self.timeline = Latest(self._draw_timeline)
        self.report = Latest(self._render_report)
        self._reader: RecordReader | None = None
        self._jobs = Jobs([], {})
        self._ended_run: tuple[object, RuleRun] | None = None
        """With the stamp of the checkpoint that it was read from."""

    def state_folder(self) -> StateFolder:
        """It is looked for each time, since the folder's config or its first job may move it."""
        if not self.path.is_dir():
            raise FileNotFoundError(f"{self.path} is gone, or its disk is not mounted.")
        return StateFolder(self.path, settings_in(str(self.path)))

    def has_rule_run(self) -> bool:
        return os.path.isfile(f"{self.state_folder().path}/{FILE_NAME}")

    def logs(self, jobs: Jobs, record: AttemptSummary) -> Logs:
        files, rule_log = self.log_files(jobs, record)
        return logs_from({stream: end_of(file) for stream, file in files.items()}, rule_log)

    def log_files(self, jobs: Jobs, record: AttemptSummary) -> tuple[dict[Stream, Path | None], RuleLog | None]:
        """A job can put a link in the place of its log, and that must not open other files to the browser."""
        folder, log = self.state_folder(), Path(record.log)
        is_own = ".." not in log.parts and log.is_relative_to(folder.path)
        files: dict[Stream, Path | None] = {
            "stdout": _unless_link(Path(f"{log}.out")) if is_own else None,
            "stderr": _unless_link(Path(f"{log}.err")) if is_own else None,
        }
        own = rule_log_of(record, recorded(partial(lines_with, Path(folder.path, FILE_NAME)), record.label))
        if not own:
            return files, None
        if not jobs.is_latest_of_its_name(record):
            return files, RuleLog(path=own.path, left_out="it is now the log of a later job")
        if not own.is_safe:
            return files, RuleLog(path=own.path, left_out=NOT_MASKED)
        if not (file := _unless_link(self.path / own.path)):
            return files, RuleLog(path=own.path, left_out="it is a link")
        return files | {"rule_log": file}, RuleLog(path=own.path)

    def cancel(self, wanted: str | None) -> Cancelled:
        """One job with its retries, or all of the folder's work. The command reads the folder's own settings."""
        arguments = ["--all"]
        if wanted is not None:
            jobs = self.jobs.now()
            last = jobs.attempts_with(jobs.attempt(wanted))[-1]
            if last.is_over:
                raise Conflict(f"Nothing was cancelled: the job had ended as {last.state.replace('_', ' ')}.")
            arguments = ["--", last.key or last.ref]
        command = [*Shell.here().gridflow, "cancel", "--json", *arguments]
        try:
            done = subprocess.run(
                command, cwd=self.path, stdin=subprocess.DEVNULL, capture_output=True, timeout=ANSWER_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise OSError("`gridflow cancel` did not end in time, so the jobs may still be running.") from None
        if done.returncode:
            raise OSError(f"`gridflow cancel` failed: {done.stderr.decode(errors='replace').strip()[-2000:]}")
        self.jobs.now()
        return Cancelled.model_validate_json(done.stdout)

    def _read_jobs(self) -> Jobs:
        folder = self.state_folder()
        if not self._reader or self._reader.folder.path != folder.path:
            self._reader = RecordReader(folder)
        attempts, known = self._reader.read(), self._jobs
        drivers = describe_drivers(folder, attempts)
        is_same = len(attempts) == len(known.attempts) and all(map(operator.is_, attempts, known.attempts))
        if not (is_same and drivers == known.drivers):
            self._jobs = Jobs(attempts, drivers)
        return self._jobs

    def _read_rule_run(self) -> RuleRun | None:
        if "run" not in read_header((folder := self.state_folder()).path):
            return None
        # Opening the file is what makes NFS fetch its size.
        with open(f"{folder.path}/{FILE_NAME}", "rb") as file:
            stamp = operator.attrgetter("st_ino", "st_size", "st_mtime_ns")(os.fstat(file.fileno()))
        if self._ended_run and self._ended_run[0] == stamp:
            return self._ended_run[1]
        checkpoint, is_alive = read_progress(folder)
        found = describe(checkpoint, is_alive, with_links=False)
        status = WorkflowStatus(instances=[Instance(**one | {"depends_on": []}) for one in found["instances"]])
        rules = rules_of(status, rule_links(checkpoint))
        status.instances.sort(key=Instance.urgency)
        run = RuleRun(found["workflow"], found["state"], status, found["counts"], rules, status.failures())
        self._ended_run = None if is_alive or checkpoint.open_attempts() else (stamp, run)
        return run

    def _draw_timeline(self) -> Markup:
        return Markup(timeline_section(self.jobs.now().attempts))

    def _render_report(self) -> str:
        attempts = [record for record in self.jobs.now().attempts if record.ref]
        header = read_header(self.state_folder().path)
        report = summarise(str(self.path), attempts, header.get("revisions"))
        return render_page(report, header.get("workflow") or self.path.name)


def _unless_link(file: Path) -> Path | None:
    return None if file.is_symlink() else file
