"""server.toml: the server's settings, and the connections that it shares with `gridflow run --remote`."""

from __future__ import annotations

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from gridflow.errors import ConfigError
from gridflow.model.resources import parse_memory
from gridflow.remote.connection import AnyCase, Connection, Line, Spelled, Strict, explain

Mode = Literal["personal", "team", "hpc"]

_PATHS = ("data_dir", "runs_dir", "profiles_dir", "tls_certificate", "tls_key")
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_HostName = Annotated[
    str,
    Spelled(r"[A-Za-z0-9._-]+|\[?([0-9A-Fa-f]*:){2,}[0-9A-Fa-f.]*\]?", "give only the name, without scheme or port"),
]


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default, "gridflow")


class ServerConfig(Strict):
    mode: Annotated[Mode, AnyCase] = "personal"
    host: Line = "127.0.0.1"
    port: int = Field(8765, ge=0, le=65535)
    allowed_hosts: Annotated[tuple[_HostName, ...], _OneOrMore] = ()
    trusted_proxies: Annotated[tuple[Line, ...], _OneOrMore] = ()
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    data_dir: Path = Field(default_factory=lambda: _xdg("XDG_DATA_HOME", ".local/share"))
    runs_dir: Path | None = None
    profiles_dir: Path = Field(default_factory=lambda: _xdg("XDG_CONFIG_HOME", ".config") / "profiles")
    max_upload: Annotated[int, BeforeValidator(parse_memory)] = 20 * 1024
    """MiB for each run."""
    allow_local_runs: bool | None = None
    """When it is set here, no admin can change it from the pages."""
    watch: Annotated[tuple[Path, ...], _OneOrMore] = ()
    """Folders whose work is started elsewhere."""
    clusters: tuple[Connection, ...] = ()

    @field_validator("clusters", mode="before")
    @classmethod
    def _tables_by_id(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if not all(isinstance(table, dict) for table in value.values()):
            raise ValueError("give each connection a table of its own, such as [clusters.hpc]")
        return [{**table, "id": name} for name, table in value.items()]

    @field_validator("clusters")
    @classmethod
    def _distinct(cls, connections: tuple[Connection, ...]) -> tuple[Connection, ...]:
        if len({connection.id for connection in connections}) < len(connections):
            raise ValueError("two connections have the same id")
        return connections

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.tls_key and not self.tls_certificate:
            raise ValueError("tls_key needs tls_certificate")
        return self


def config_file() -> Path:
    return Path(os.environ.get("GRIDFLOW_SERVER_CONFIG") or _xdg("XDG_CONFIG_HOME", ".config") / "server.toml")


def load_server_config(file: str | None = None, **overrides: Any) -> ServerConfig:
    path = Path(file) if file else config_file()
    is_named = bool(file or os.environ.get("GRIDFLOW_SERVER_CONFIG"))
    values = _read(path) if is_named or path.exists() else {}
    for key in _PATHS:
        if isinstance(values.get(key), str) and values[key]:
            values[key] = path.absolute().parent / os.path.expanduser(values[key])
    if isinstance(watched := values.get("watch"), str | list):
        values["watch"] = [
            path.absolute().parent / os.path.expanduser(one) if isinstance(one, str) else one
            for one in ([watched] if isinstance(watched, str) else watched)
        ]
    try:
        return ServerConfig.model_validate(
            values | {key: value for key, value in overrides.items() if value is not None}
        )
    except ValidationError as error:
        errors = [{**item, "loc": _with_cluster_id(item["loc"], values)} for item in error.errors()]
        raise ConfigError(f"{path}: {explain(errors)}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: save the file as UTF-8") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        # Escapes reveal what a copy from a web page brings along.
        shown = [
            ascii(text.split("\n")[int(number) - 1][:200]) for number in re.findall(r"\(at line (\d+)", str(error))
        ]
        raise ConfigError(": ".join([f"{path}: not valid TOML", str(error), *shown])) from None


def _with_cluster_id(place: tuple[int | str, ...], values: dict[str, Any]) -> tuple[int | str, ...]:
    if len(place) > 1 and place[0] == "clusters" and isinstance(values["clusters"], dict):
        return ("clusters", list(values["clusters"])[int(place[1])], *place[2:])
    return place
