"""Checks that a connection can run workflows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pydantic import BaseModel

from gridflow.remote.connection import Connection
from gridflow.remote.shell import Shell
from gridflow.schedulers import Scheduler, registry

_VERSION = re.compile(r"gridflow, version \S+")
_TIMED_OUT = "124"
_MOST_QUOTED = 600


class Check(BaseModel):
    name: str
    ok: bool
    detail: str


class Probe(BaseModel):
    ok: bool
    scheduler: str | None = None
    checks: list[Check]


def probe(connection: Connection) -> Probe:
    # These count even if ssh gets in, as it does for as long as a shared connection lives.
    file_faults = " ".join(connection.file_faults())
    known = (*registry.built_ins(), *registry.plugins())
    wanted = sorted({program for one in known for program in _programs(one)})
    try:
        fields, _ = Shell.through(connection).call("probe", connection.remote_dir, *wanted)
        texts = (field.decode(errors="replace").strip() for field in fields)
        account, obstacle, version, status, errors, tar, folder, programs = texts
    except (OSError, ValueError) as error:
        return Probe(ok=False, checks=[Check(name="Connection", ok=False, detail=file_faults or str(error))])
    scheduler, found = _scheduler(connection.scheduler, known, set(programs.split()))
    fault = obstacle or _fault_of_command(connection.gridflow_path, version, status, errors)
    checks = [
        Check(name="Connection", ok=not file_faults, detail=file_faults or account),
        Check(name="gridflow", ok=not fault, detail=fault or version),
        _check("tar", tar.splitlines()[0] if "GNU tar" in tar else "", "GNU tar is not on the PATH."),
        _check("Folder", folder, f"{connection.remote_dir} cannot be made or written to."),
        Check(name="Scheduler", ok=scheduler is not None, detail=found),
    ]
    return Probe(ok=all(check.ok for check in checks), scheduler=scheduler, checks=checks)


def _check(name: str, found: str, otherwise: str) -> Check:
    return Check(name=name, ok=bool(found), detail=found or otherwise)


def _fault_of_command(path: str, output: str, status: str, errors: str) -> str:
    """What the answer to `--version` shows to be wrong, or nothing."""
    if status != "0":
        ending = "did not end in time" if status == _TIMED_OUT else f"ended with exit status {status}"
        # The cause comes last in a traceback.
        said = (errors or output)[-_MOST_QUOTED:]
        return f"`{path} --version` {ending}{f': {said}' if said else ', and printed nothing.'}"
    if _VERSION.fullmatch(output):
        return ""
    if _VERSION.search(output):
        # gridflow's answers are read from the same output.
        extra = _VERSION.sub("", output).strip()[:_MOST_QUOTED]
        return f"{path} adds text to gridflow's output. Send this to stderr instead, with >&2: {extra}"
    said = (output or errors).partition("\n")[0][:_MOST_QUOTED] or "nothing"
    return f'{path} is not gridflow, nor a script that ends in `exec gridflow "$@"`. With --version it printed: {said}'


def _programs(scheduler: Scheduler) -> set[str]:
    return {scheduler.submit_command, *scheduler.telltale_commands}


def _scheduler(hint: str, known: Sequence[Scheduler], programs: set[str]) -> tuple[str | None, str]:
    if hint == "local":
        return hint, "none: jobs run on the host itself"
    present = [one for one in known if _programs(one) <= programs]
    if not present:
        commands = " or ".join(dict.fromkeys(one.submit_command for one in known))
        return None, f"No {commands} is on the PATH of a login shell."
    found = list(dict.fromkeys(_surest_name(one, present) for one in present))
    if hint == "auto":
        return found[0], found[0] + (f" (also found: {', '.join(found[1:])})" if found[1:] else "")
    if any(hint in (one.name, *one.aliases) for one in present):
        return hint, hint
    return None, f"The connection says {hint}, but the host has {', '.join(found)}."


def _surest_name(scheduler: Scheduler, present: Sequence[Scheduler]) -> str:
    """Schedulers that have the same commands cannot be told apart from here, and go by the alias that they share."""
    shared = (alias for alias in scheduler.aliases if sum(alias in one.aliases for one in present) > 1)
    return next(shared, scheduler.name)
