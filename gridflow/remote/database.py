"""A versioned SQLite file that only its owner can read."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from gridflow.errors import ConfigError


class Database:
    """`steps` are the scripts that lead from each version to the next, so their number is the format's version."""

    def __init__(self, path: Path, steps: Sequence[str]) -> None:
        self.path = path
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        try:
            self._upgrade(steps)
        except sqlite3.DatabaseError as error:
            raise ConfigError(f"{path} cannot be used as gridflow's database: {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connect() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._connect() as connection:
            return connection.execute(query, values).fetchall()

    def change(self, statement: str, *values: object) -> int:
        """Run one statement, and return the number of rows that it changed."""
        with self._connect() as connection:
            return connection.execute(statement, values).rowcount

    def _connect(self) -> closing[sqlite3.Connection]:
        connection = sqlite3.connect(self.path, timeout=30, isolation_level=None)
        connection.row_factory = sqlite3.Row
        # Otherwise a value that has been replaced by a mask stays in the file's free space.
        connection.execute("PRAGMA secure_delete = ON")
        return closing(connection)

    def _upgrade(self, steps: Sequence[str]) -> None:
        with self.transaction() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > len(steps):
                raise ConfigError(f"{self.path} was written by a newer gridflow (format {version}); upgrade to use it.")
            for step in steps[version:]:
                for statement in step.split(";"):
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(steps)}")
