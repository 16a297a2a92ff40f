"""The server's database, and its record of runs."""

from __future__ import annotations

import json
import sqlite3
import time
from typing import Any

from gridflow.remote.database import Database
from gridflow.remote.server_config import ServerConfig
from gridflow.web.schemas import ACTIVE, Run, RunOptions, Runs, User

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
)
_AS_JSON = ("options", "counts", "notes")


def open_database(config: ServerConfig) -> Database:
    return Database(config.data_dir / "server.db", _STEPS)


class RunTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, run_id: str, name: str, owner: User, cluster_id: str | None, options: RunOptions) -> None:
        self._database.change(
            "INSERT INTO runs (run_id, name, owner_id, owner, cluster_id, options, created) VALUES (?,?,?,?,?,?,?)",
            *(run_id, name, owner.id, owner.name, cluster_id, options.model_dump_json(), time.time()),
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

    def update(self, run_id: str, **columns: Any) -> None:
        values = [json.dumps(value) if name in _AS_JSON else value for name, value in columns.items()]
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self._database.change(f"UPDATE runs SET {assignments} WHERE run_id = ?", *values, run_id)

    def begin_attempt(self, run: Run, options: RunOptions) -> None:
        self._database.change(
            "UPDATE runs SET status = 'starting', attempt = attempt + 1, options = ?, started = ?,"
            " cancel_requested = 0, ended = NULL, exit_code = NULL, notes = '[]' WHERE run_id = ?",
            *(options.model_dump_json(), time.time(), run.run_id),
        )

    def uploaded(self, run_id: str) -> tuple[int, int]:
        """Bytes and files."""
        (row,) = self._database.rows("SELECT uploaded_bytes, uploaded_files FROM runs WHERE run_id = ?", run_id)
        return row[0], row[1]

    def delete(self, run_id: str) -> None:
        self._database.change("DELETE FROM runs WHERE run_id = ?", run_id)


def _run(row: sqlite3.Row) -> Run:
    values = dict(row) | {name: json.loads(row[name]) for name in _AS_JSON}
    if row["cancel_requested"] and row["status"] in ("starting", "running"):
        values["status"] = "cancelling"
    return Run.model_validate(values)
