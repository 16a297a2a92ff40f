"""The server's database, and its record of runs."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Collection
from typing import Any

from gridflow.remote.database import Database
from gridflow.remote.server_config import ServerConfig
from gridflow.web.refusals import Invalid
from gridflow.web.schemas import ACTIVE, Run, RunOptions, Runs, User
from gridflow.workflow.read.secrets import MASK

# AUTOINCREMENT keeps a new account from taking the id, and with it the runs, of one that was removed.
_STEPS = (
    """
    CREATE TABLE users (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE COLLATE NOCASE,
        password TEXT NOT NULL, admin INTEGER NOT NULL);
    CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT, user_id INTEGER NOT NULL, digest TEXT NOT NULL UNIQUE,
        name TEXT, created REAL NOT NULL, expires REAL);
    CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
        status TEXT NOT NULL DEFAULT 'draft', owner_id INTEGER NOT NULL, owner TEXT NOT NULL, cluster_id TEXT,
        options TEXT NOT NULL, attempt INTEGER NOT NULL DEFAULT 0, cancel_requested INTEGER NOT NULL DEFAULT 0,
        created REAL NOT NULL, started REAL, ended REAL, exit_code INTEGER,
        counts TEXT NOT NULL DEFAULT '{}', notes TEXT NOT NULL DEFAULT '[]',
        uploaded_bytes INTEGER NOT NULL DEFAULT 0, uploaded_files INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX runs_by_owner ON runs (owner_id, number)
    """,
    """
    ALTER TABLE runs ADD COLUMN warnings TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE runs ADD COLUMN is_changed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN is_freed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN is_named INTEGER NOT NULL DEFAULT 0;
    UPDATE runs SET is_named = name != 'Untitled'
    """,
    "CREATE TABLE uploads (run_id TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (run_id, path))",
)
_AS_JSON = ("options", "counts", "notes", "warnings")
_UNNAMED = "Untitled"


def open_database(config: ServerConfig) -> Database:
    return Database(config.data_dir / "server.db", _STEPS)


class RunTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._withheld: dict[str, dict[str, str]] = {}
        """By run, the config values for which the database has a mask."""

    def add(self, run_id: str, name: str | None, owner: User, cluster_id: str | None, options: RunOptions) -> None:
        """All config values are withheld, since the run has no rule file yet."""
        options = self._masked(run_id, options, options.config)
        self._database.change(
            "INSERT INTO runs (run_id, name, is_named, owner_id, owner, cluster_id, options, created)"
            " VALUES (?,?,?,?,?,?,?,?)",
            *(run_id, name or _UNNAMED, bool(name), owner.id, owner.name, cluster_id),
            *(options.model_dump_json(), time.time()),
        )

    def find(self, run_id: str) -> Run | None:
        return next(map(_run, self._database.rows("SELECT * FROM runs WHERE run_id = ?", run_id)), None)

    def page(self, user: User, cursor: int | None, limit: int) -> Runs:
        visible = "FROM runs WHERE (? OR owner_id = ?)"
        rows = self._database.rows(
            f"SELECT * {visible} AND number < ? ORDER BY number DESC LIMIT ?",
            *(user.admin, user.id, cursor or 1 << 62, limit + 1),
        )
        ((total,),) = self._database.rows(f"SELECT count(*) {visible}", user.admin, user.id)
        next_cursor = rows[limit - 1]["number"] if len(rows) > limit else None
        return Runs(items=[_run(row) for row in rows[:limit]], next_cursor=next_cursor, total=total)

    def active(self) -> list[Run]:
        query = f"SELECT * FROM runs WHERE status IN ({','.join('?' * len(ACTIVE))})"
        return [_run(row) for row in self._database.rows(query, *ACTIVE)]

    def with_config(self) -> list[Run]:
        runs = map(_run, self._database.rows("SELECT * FROM runs"))
        return [run for run in runs if run.options.config]

    def set_options(self, run_id: str, options: RunOptions, withheld: Collection[str]) -> None:
        self.update(run_id, options=self._masked(run_id, options, withheld).model_dump())

    def forgotten(self, run: Run) -> list[str]:
        """The config keys whose values went with an earlier process of the server."""
        held = self._withheld.get(run.run_id, {})
        return [key for key, value in run.options.config.items() if value == MASK and key not in held]

    def unmasked(self, run: Run, options: RunOptions | None = None) -> RunOptions:
        """These options, or else the run's, with the value that each mask stands for."""
        options, held = options or run.options, self._withheld.get(run.run_id, {})
        if lost := [key for key in self.forgotten(run) if options.config.get(key) == MASK]:
            raise Invalid(
                f"The server stores no value that may be sensitive, and has restarted: give {', '.join(lost)} again,"
                " in `config`, when you start or resume the run."
            )
        config = {key: held.get(key, value) if value == MASK else value for key, value in options.config.items()}
        return options.model_copy(update={"config": config})

    def update(self, run_id: str, **columns: Any) -> None:
        values = [json.dumps(value) if name in _AS_JSON else value for name, value in columns.items()]
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self._database.change(f"UPDATE runs SET {assignments} WHERE run_id = ?", *values, run_id)

    def begin_attempt(self, run: Run, options: RunOptions, withheld: Collection[str]) -> None:
        options = self._masked(run.run_id, options, withheld)
        self._database.change(
            "UPDATE runs SET status = 'starting', attempt = attempt + 1, options = ?, started = ?,"
            " is_changed = ?, cancel_requested = 0, ended = NULL, exit_code = NULL, notes = '[]' WHERE run_id = ?",
            *(options.model_dump_json(), time.time(), run.is_changed and options.dry_run, run.run_id),
        )

    def uploaded(self, run_id: str) -> tuple[int, int]:
        """Bytes and files."""
        (row,) = self._database.rows("SELECT uploaded_bytes, uploaded_files FROM runs WHERE run_id = ?", run_id)
        return row[0], row[1]

    def uploads(self, run_id: str) -> list[str]:
        rows = self._database.rows("SELECT path FROM uploads WHERE run_id = ? ORDER BY path", run_id)
        return [row["path"] for row in rows]

    def add_upload(self, run_id: str, path: str) -> None:
        self._database.change("REPLACE INTO uploads VALUES (?, ?)", run_id, path)

    def remove_upload(self, run_id: str, path: str, size: int) -> None:
        if self._database.change("DELETE FROM uploads WHERE run_id = ? AND path = ?", run_id, path):
            total, files = self.uploaded(run_id)
            self.update(run_id, uploaded_bytes=max(0, total - size), uploaded_files=max(0, files - 1))

    def delete(self, run_id: str) -> None:
        self._database.change("DELETE FROM uploads WHERE run_id = ?", run_id)
        self._database.change("DELETE FROM runs WHERE run_id = ?", run_id)
        self._withheld.pop(run_id, None)

    def _masked(self, run_id: str, options: RunOptions, withheld: Collection[str]) -> RunOptions:
        # A value that is itself the mask is held too, or it would pass for a forgotten one.
        held = {key: value for key, value in options.config.items() if key in withheld or value == MASK}
        self._withheld[run_id] = held
        return options.model_copy(update={"config": options.config | dict.fromkeys(held, MASK)})


def _run(row: sqlite3.Row) -> Run:
    values = dict(row) | {name: json.loads(row[name]) for name in _AS_JSON}
    if row["cancel_requested"] and row["status"] in ("starting", "running"):
        values["status"] = "cancelling"
    return Run.model_validate(values)
