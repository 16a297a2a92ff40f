"""The known connections: those of the config file, and those saved from the pages or the API."""

from __future__ import annotations

from gridflow.errors import ConfigError, did_you_mean
from gridflow.remote.connection import SAVED, Connection
from gridflow.remote.database import Database
from gridflow.remote.server_config import ServerConfig

_STEPS = ("CREATE TABLE clusters (id TEXT PRIMARY KEY, connection TEXT NOT NULL)",)


class Registry:
    def __init__(self, config: ServerConfig) -> None:
        self.configured = {connection.id: connection for connection in config.clusters}
        self._database = Database(config.data_dir / "clusters.db", _STEPS)

    def all(self) -> dict[str, Connection]:
        rows = self._database.rows("SELECT id, connection FROM clusters")
        saved = {row["id"]: Connection.model_validate_json(row["connection"], context=SAVED) for row in rows}
        return dict(sorted((saved | self.configured).items()))

    def named(self, name: str) -> Connection:
        if name not in (known := self.all()):
            advice = did_you_mean(name, known) or "; add it on the Clusters page, or as [clusters.NAME] in server.toml"
            raise ConfigError(f"There is no connection {name!r}{advice}")
        return known[name]

    def for_new_run(self, name: str) -> Connection:
        if not (connection := self.named(name)).enabled:
            raise ConfigError(f"The connection {name!r} is disabled.")
        return connection

    def add(self, connection: Connection) -> bool:
        """False, and nothing changes, if a saved connection has its id."""
        statement = "INSERT OR IGNORE INTO clusters VALUES (?, ?)"
        return bool(self._database.change(statement, connection.id, connection.model_dump_json()))

    def save(self, connection: Connection) -> None:
        self._database.change("REPLACE INTO clusters VALUES (?, ?)", connection.id, connection.model_dump_json())

    def delete(self, name: str) -> None:
        self._database.change("DELETE FROM clusters WHERE id = ?", name)
