"""How a cluster's login node is reached."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticCustomError, core_schema

from gridflow.errors import did_you_mean
from gridflow.schedulers import registry

SAVED = "saved"
"""The validation context of a connection that was accepted once."""


def scheduler_choices() -> list[str]:
    return ["auto", *(name for name in registry.names() if name not in ("allocation", "kubernetes"))]


@dataclass(frozen=True)
class Spelled:
    """Marks text that must match a pattern. Its error gives advice instead of the pattern."""

    pattern: str
    advice: str
    max_length: int = 255

    def check(self, value: str) -> str:
        if not re.fullmatch(self.pattern, value):
            raise PydanticCustomError("spelling", self.advice)
        return value

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            self.check, core_schema.str_schema(max_length=self.max_length, strip_whitespace=True)
        )

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), "pattern": f"^{self.pattern}$"}


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_FIRST = "starting with a letter or digit"
Name = Annotated[str, Spelled(r"[A-Za-z0-9][A-Za-z0-9._-]*", f"use letters, digits and . _ -, {_FIRST}", 64)]
UserName = Annotated[str, Spelled(r"[A-Za-z0-9_][A-Za-z0-9._@-]*", f"use letters, digits and . _ @ -, {_FIRST}", 64)]
Line = Annotated[str, Spelled(r"[^\x00-\x1f\x7f]+", "use one line of text", 1024)]
_Host = Annotated[
    str, Spelled(r"[A-Za-z0-9_:][A-Za-z0-9._:-]*", "give only a host name or address, without user or scheme")
]
# ssh expands % and $ in these paths, and reads quotes and backslashes.
_SshPath = Annotated[
    str, Spelled(r'~?/[^\x00-\x1f\x7f"%$\\]*', 'use a path that starts with / or ~/, without " % $ or \\', 1024)
]


class Strict(BaseModel):
    """A record that people type: an unknown key is an error, and a blank value means the default."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_and_given(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                message = f"unknown key {key!r}{did_you_mean(str(key), cls.model_fields)}"
                raise PydanticCustomError("unknown_key", "{message}", {"message": message})
        return {key: value for key, value in values.items() if value is not None and value != ""}


def explain(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one line. It leaves out the values, one of which may be a password."""
    places = ((".".join(str(part) for part in error["loc"] if part != "body"), error["msg"]) for error in errors)
    text = "; ".join(f"{place}: {message}" if place else message for place, message in places)
    return text.replace("Value error, ", "")


class Connection(Strict):
    id: Name
    name: Line | None = Field(None, description="What the pages call it.")
    ssh_host: _Host
    ssh_port: int | None = Field(None, ge=1, le=65535)
    ssh_user: UserName | None = None
    ssh_key: _SshPath | None = Field(None, description="A private key on the server.")
    known_hosts: _SshPath | None = Field(None, description="A file on the server that holds the host's key.")
    scheduler: Annotated[str, AnyCase] = Field(
        "auto",
        description="`local` runs the jobs on the host itself.",
        json_schema_extra=lambda schema: schema.update(enum=[*scheduler_choices()]),
    )
    remote_dir: Line = Field("~/gridflow", description="A folder that the compute nodes see too.")
    gridflow_path: Line = Field("gridflow", description="The gridflow command on the host.")
    enabled: bool = True

    @field_validator("scheduler")
    @classmethod
    def _is_a_choice(cls, name: str, info: ValidationInfo) -> str:
        # A saved connection must still open after its plug-in has been removed from this machine.
        if info.context != SAVED and name not in (choices := scheduler_choices()):
            raise ValueError(f"use one of {', '.join(choices)}{did_you_mean(name, choices)}")
        return name

    @property
    def title(self) -> str:
        return self.name or self.id

    def file_faults(self) -> list[str]:
        """What is wrong with the files that it names here. ssh passes over such a file, and then blames the login."""
        files = {"key file": self.ssh_key, "known hosts file": self.known_hosts}
        return [f"The {kind} {path} {fault}." for kind, path in files.items() if path and (fault := _fault_of(path))]

    def ssh_command(self) -> list[str]:
        """The command line up to the remote command. What the connection leaves unset comes from ssh's own config."""
        options = {
            "BatchMode": "yes",
            "StrictHostKeyChecking": "yes",
            "NoHostAuthenticationForLocalhost": "no",
            "ConnectTimeout": 20,
            "ServerAliveInterval": 15,
            "ClearAllForwardings": "yes",
            "RemoteCommand": "none",
            "LogLevel": "ERROR",
            "Port": self.ssh_port,
            "User": self.ssh_user,
            "IdentityFile": _quoted(self.ssh_key),
            "IdentitiesOnly": self.ssh_key and "yes",
            "UserKnownHostsFile": _quoted(self.known_hosts),
        }
        given = [word for key, value in options.items() if value for word in ("-o", f"{key}={value}")]
        return ["ssh", "-T", "-a", "-x", *given, "--", self.ssh_host]


def _fault_of(path: str) -> str | None:
    path, here = os.path.expanduser(path), os.uname().nodename
    try:
        if stat.S_ISDIR(os.stat(path).st_mode):
            return "is a folder: name the file in it"
        # Without the second flag, a named pipe would wait for a writer.
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except (FileNotFoundError, NotADirectoryError):
        return f"is missing: there is no such file on {here}, where ssh is started"
    except OSError as error:
        return f"cannot be read on {here}: {error.strerror}"
    return None


def _quoted(path: str | None) -> str | None:
    return path and f'"{os.path.expanduser(path)}"'
