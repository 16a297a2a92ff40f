"""What users do with runs."""

from __future__ import annotations

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tomli
from fastapi import Response
from pydantic import ValidationError

from gridflow.errors import ConfigError
from gridflow.remote.database import Database
from gridflow.remote.detached import remove_folder
from gridflow.remote.ledger import NotFetched
from gridflow.remote.paths import plain, readable, replacing
from gridflow.remote.registry import Registry
from gridflow.remote.server_config import ServerConfig
from gridflow.remote.shell import RemoteError
from gridflow.web.database import RunTable
from gridflow.web.folder import RULE_FILE, RunFolder
from gridflow.web.follower import RunFollower, plan_arguments
from gridflow.web.refusals import Conflict, Forbidden, Invalid, NotFound, OverLimit
from gridflow.web.results import Results
from gridflow.web.run_logs import RunLogs
from gridflow.web.schemas import (
    MAX_FILES,
    MAX_RULE_FILE,
    Leftovers,
    NewRun,
    Problem,
    Run,
    RunOptions,
    User,
    Validation,
)
from gridflow.web.scripts import make_runnable
from gridflow.web.sensitive import Declarations
from gridflow.web.turns import Turns

MAX_ACTIVE_PER_USER = 100


class RunService:
    def __init__(self, config: ServerConfig, database: Database, registry: Registry) -> None:
        self.table = RunTable(database)
        self.follower = RunFollower(config, self.table, registry)
        self._config, self._database, self._registry = config, database, registry
        self._turns = Turns()
        self._withhold_stored_values()

    def allows_local_runs(self) -> bool:
        if self._config.allow_local_runs is not None:
            return self._config.allow_local_runs
        allowed = self._database.rows("SELECT 1 FROM settings WHERE key = 'allow_local_runs' AND value = 'True'")
        return self._config.mode == "personal" or bool(allowed)

    def allow_local_runs(self, is_allowed: bool) -> None:
        if self._config.allow_local_runs is not None or self._config.mode == "personal":
            raise Conflict("Here allow_local_runs is decided by the server's config file.")
        self._database.change("REPLACE INTO settings VALUES ('allow_local_runs', ?)", str(is_allowed))

    def profiles(self) -> list[str]:
        return sorted(file.stem for file in self._config.profiles_dir.glob("*.toml"))

    def get(self, run_id: str, user: User | None = None) -> Run:
        run = self.table.find(run_id)
        if run is None or (user and not user.admin and run.owner_id != user.id):
            raise NotFound("There is no such run.")
        return run

    def folder(self, run: Run) -> RunFolder:
        return RunFolder(self.follower.folder(run), run.cluster_id)

    def create(self, new: NewRun, owner: User) -> Run:
        self._check_may_run_on(new.cluster_id)
        run_id = f"{time.strftime('%Y%m%d')}-{secrets.token_hex(4)}"
        options = RunOptions(**new.model_dump(include=set(RunOptions.model_fields)))
        (self.follower.runs_dir / run_id).mkdir(parents=True)
        self.table.add(run_id, new.name, owner, new.cluster_id, options)
        run = self.get(run_id)
        try:
            for path, text in (new.files | {RULE_FILE: new.toml_content}).items():
                with self.uploading(run, path, 0) as write:
                    write(text.encode())
            if not new.draft:
                return self.start(run, options)
            self.table.set_options(run_id, options, self.declared(run, options).to_withhold(options, is_draft=True))
            return self.get(run_id)
        except Exception:
            # A draft whose files cannot be deleted stays in the list. The first error is the one to tell.
            with suppress(OSError, ConfigError):
                self.discard(run)
            raise

    @contextmanager
    def uploading(self, run: Run, path: str, announced: int) -> Iterator[Callable[[bytes], None]]:
        with self._idle(run) as run:
            target = self.folder(run).upload_path(path)
            size, files = self.table.uploaded(run.run_id)
            size, files = (max(0, size - target.stat().st_size), files) if target.is_file() else (size, files + 1)
            self._check_upload(size + announced, files)
            with replacing(target) as file:

                def write(chunk: bytes) -> None:
                    self._turns.check(run.run_id)
                    self._check_upload(size + file.tell() + len(chunk), files)
                    file.write(chunk)

                yield write
            make_runnable(target)
            size += target.stat().st_size
            self.table.update(run.run_id, uploaded_bytes=size, uploaded_files=files, is_changed=run.attempt > 0)
            self.table.add_upload(run.run_id, plain(path))
            if plain(path) == RULE_FILE and not run.is_named and (name := _workflow_name(target)):
                self.table.update(run.run_id, name=name[:200])

    def uploads(self, run: Run) -> list[str]:
        folder = self.follower.folder(run)
        return [path for path in self.table.uploads(run.run_id) if os.path.isfile(folder / path)]

    def remove_file(self, run: Run, path: str) -> None:
        with self._idle(run) as run:
            _refuse_if_interrupted(run)
            if plain(path) == RULE_FILE:
                raise Invalid("The rule file can be replaced, but not removed.")
            self.table.remove_upload(run.run_id, plain(path), self.folder(run).remove(path))
            self.table.update(run.run_id, is_changed=run.attempt > 0)

    def set_options(self, run: Run, options: RunOptions) -> Run:
        with self._idle(run) as run:
            # The pages tell from it whether the last attempt has made anything.
            if "dry_run" not in options.model_fields_set:
                options = options.model_copy(update={"dry_run": run.options.dry_run})
            elif run.attempt and options.dry_run != run.options.dry_run:
                raise Invalid("The run has been started: give dry_run when you resume it.")
            options = self.table.unmasked(run, options)
            was = None if self.table.forgotten(run) else self.table.unmasked(run)
            self.table.set_options(
                run.run_id, options, self.declared(run, options).to_withhold(options, not run.attempt)
            )
            if not was or (was.config, was.profile) != (options.config, options.profile):
                self.table.update(run.run_id, is_changed=run.attempt > 0, warnings=[])
        return self.get(run.run_id)

    def validate(self, run: Run, options: RunOptions | None) -> Validation:
        with self._idle(run) as run:
            validation = self._validate(run, self.table.unmasked(run, options))
            if options is None:
                self.table.update(run.run_id, warnings=_of_config_values(validation, run.options))
            return validation

    def start(self, run: Run, options: RunOptions | None) -> Run:
        with self._idle(run) as run:
            if sum(other.owner_id == run.owner_id for other in self.table.active()) >= MAX_ACTIVE_PER_USER:
                raise Conflict(f"A user may have {MAX_ACTIVE_PER_USER} runs active at once; wait for one to end.")
            options = self.table.unmasked(run, options)
            if not (validation := self._validate(run, options)).valid:
                first = next((item.message for item in validation.problems if item.level == "error"), "")
                raise Invalid(f"The rule file has errors: {first}", problems=validation.model_dump()["problems"])
            self._turns.check(run.run_id)
            self.folder(run).begin_attempt()
            self.table.update(run.run_id, warnings=_of_config_values(validation, options))
            self.table.begin_attempt(run, options, self.declared(run, options).to_withhold(options, is_draft=False))
        self.follower.attend(run.run_id)
        return self.get(run.run_id)

    def cancel(self, run: Run) -> Run:
        with self._exclusive(run) as run:
            # An interrupted run has no driver, but its jobs may still be in the queue.
            if run.status == "interrupted":
                self.table.update(run.run_id, status="running", cancel_requested=True)
            elif run.is_active and run.status != "fetching":
                self.table.update(run.run_id, cancel_requested=True)
            else:
                raise Conflict(f"The run is not going: its status is {run.status}.")
        self.follower.attend(run.run_id)
        return self.get(run.run_id)

    def clean(self, run: Run) -> None:
        with self._idle(run) as run:
            _refuse_if_interrupted(run)
            self.follower.detached(run).free_remote_copy()
            self.table.update(run.run_id, is_freed=bool(run.cluster_id))

    def only_copies(self, run: Run) -> dict[str, NotFetched]:
        with self._idle(run) as run:
            return self.follower.detached(run).only_copies()

    def leftovers(self, run: Run, remove: bool) -> Leftovers:
        with self._idle(run) as run:
            _refuse_if_interrupted(run)
            self._check_may_run_on(run.cluster_id)
            if not run.attempt:
                return Leftovers(paths=[])
            self.table.update(run.run_id, is_freed=False)
            try:
                return Leftovers.model_validate(
                    self.follower.detached(run).leftovers(plan_arguments(self.table.unmasked(run)), remove)
                )
            except ValidationError:
                raise RemoteError("The answer of `gridflow clean` is unreadable; are the versions the same?") from None

    def discard(self, run: Run) -> None:
        with self._exclusive(run, interrupts=run.status == "draft") as run:
            if run.status != "draft":
                raise Conflict("The run has been started.")
            detached = self.follower.detached(run)
            try:
                detached.remove_remote_copy()
            except OSError:
                if detached.may_have_sent_files():
                    raise
            self._forget(run)

    def delete(self, run: Run, force: bool) -> None:
        """`force` forgets a run whose cluster cannot be asked, and leaves whatever is there."""
        if force and run.cluster_id:
            with self._exclusive(run):
                self._forget(run)
            return
        with self._idle(run) as run:
            _refuse_if_interrupted(run)
            if run.cluster_id:
                self.follower.detached(run).remove_remote_copy()
            else:
                self.follower.detached(run).end_processes()
            self._forget(run)

    def logs(self, run: Run) -> RunLogs:
        return RunLogs(run, self.follower)

    def results(self, run: Run) -> Results:
        return Results(run, self.follower)

    def download(self, run: Run, path: str) -> Response:
        if not (results := self.results(run)).is_outside_output(path):
            return results.download(path)
        # A rule can name any file as its output, so this takes the right to run one there.
        self._check_may_run_on(run.cluster_id)
        return results.download_outside(path)

    def declared(self, run: Run, options: RunOptions) -> Declarations:
        return Declarations(self.follower.folder(run), options.profile, self._config.profiles_dir)

    def _withhold_stored_values(self) -> None:
        """The first release stored every value, and an edit can make one sensitive that has been stored."""
        for run in self.table.with_config():
            if not self.table.forgotten(run) and (keys := self.declared(run, run.options).sensitive):
                self.table.set_options(run.run_id, run.options, keys)

    def _forget(self, run: Run) -> None:
        # Files first: while any are left, the run stays in the list and can be deleted again.
        remove_folder(self.follower.folder(run))
        self.table.delete(run.run_id)

    def _validate(self, run: Run, options: RunOptions) -> Validation:
        """A rule file can name any file to include, so it is read in full only where its user may run it."""
        self._check_may_run_on(run.cluster_id)
        if self.folder(run).find(RULE_FILE).stat().st_size > MAX_RULE_FILE:
            message = f"A rule file may have {MAX_RULE_FILE >> 20} MiB; move samples to a sheet."
            return Validation(valid=False, problems=[Problem(file=RULE_FILE, message=message)])
        self._provide_profile(run, options.profile)
        detached = self.follower.detached(run)
        self.table.update(run.run_id, is_freed=False)
        detached.stage()
        try:
            return Validation.model_validate(detached.ask("validate", *plan_arguments(options), "--json"))
        except ValidationError:
            raise RemoteError("The answer of `gridflow validate` is unreadable; are the versions the same?") from None

    def _provide_profile(self, run: Run, name: str | None) -> None:
        folder = self.folder(run)
        is_given = any(readable(folder.path, f"profiles/{name}.{kind}").exists() for kind in ("toml", "oxoflow"))
        if name in self.profiles() and not is_given:
            shutil.copyfile(self._config.profiles_dir / f"{name}.toml", folder.upload_path(f"profiles/{name}.toml"))

    def _check_may_run_on(self, cluster_id: str | None) -> None:
        if cluster_id:
            self._registry.for_new_run(cluster_id)
        elif not self.allows_local_runs():
            raise Forbidden("Running on the server itself is off. Choose a cluster, or ask an admin to allow it.")

    def _check_upload(self, size: int, files: int) -> None:
        if size > self._config.max_upload << 20:
            raise OverLimit(
                f"A run's uploads may total {self._config.max_upload} MiB (max_upload)."
                " Put larger inputs on the cluster, and name them by absolute path."
            )
        if files > MAX_FILES:
            raise OverLimit(f"A run may have {MAX_FILES} uploaded files; upload an archive and unpack it in a rule.")

    @contextmanager
    def _exclusive(self, run: Run, interrupts: bool = False) -> Iterator[Run]:
        """The run as it is now, which no other request may change meanwhile."""
        with self._turns.take(run.run_id, interrupts):
            yield self.get(run.run_id)

    @contextmanager
    def _idle(self, run: Run) -> Iterator[Run]:
        with self._exclusive(run) as run:
            if run.is_active:
                raise Conflict(f"The run is {run.status}; wait for it to end, or cancel it.")
            yield run


def _of_config_values(validation: Validation, options: RunOptions) -> list[str]:
    keys = {f"config.{key}": key for key in options.config}
    return [f"{keys[one.key]} {one.message}" for one in validation.problems if one.key in keys and one.level != "error"]


def _workflow_name(rule_file: Path) -> str | None:
    if rule_file.stat().st_size > MAX_RULE_FILE:
        return None
    try:
        name = tomli.loads(rule_file.read_text("utf-8-sig"))["workflow"]["name"]
    except (ValueError, RecursionError, LookupError, TypeError):
        # `gridflow validate` is about to explain the fault.
        return None
    return name if isinstance(name, str) else None


def _refuse_if_interrupted(run: Run) -> None:
    if run.status == "interrupted":
        raise Conflict("The run's jobs may still be in the queue; cancel it first.")
