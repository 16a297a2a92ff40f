"""Checks that a connection can run workflows."""

from __future__ import annotations

from pydantic import BaseModel

from gridflow.remote.connection import Connection
from gridflow.remote.shell import Shell

_PROGRAMS = {"slurm": {"sbatch"}, "lsf": {"bsub"}, "sge": {"qsub", "qconf"}, "pbs": {"qsub", "pbsnodes"}}
_FAMILY = {"torque": "pbs", "pbspro": "pbs"}


class Check(BaseModel):
    name: str
    ok: bool
    detail: str


class Probe(BaseModel):
    ok: bool
    scheduler: str | None = None
    checks: list[Check]


def probe(connection: Connection) -> Probe:
    try:
        fields, _ = Shell.through(connection).call("probe", connection.remote_dir)
        account, version, tar, folder, programs = (field.decode(errors="replace").strip() for field in fields)
    except (OSError, ValueError) as error:
        return Probe(ok=False, checks=[Check(name="Connection", ok=False, detail=str(error))])
    scheduler, found = _scheduler(connection.scheduler, set(programs.split()))
    checks = [
        Check(name="Connection", ok=True, detail=account),
        _check("gridflow", version, f"{connection.gridflow_path} does not run there: give its full path."),
        _check("tar", tar.splitlines()[0] if "GNU tar" in tar else "", "GNU tar is not on the PATH."),
        _check("Folder", folder, f"{connection.remote_dir} cannot be made or written to."),
        Check(name="Scheduler", ok=scheduler is not None, detail=found),
    ]
    return Probe(ok=all(check.ok for check in checks), scheduler=scheduler, checks=checks)


def _check(name: str, found: str, otherwise: str) -> Check:
    return Check(name=name, ok=bool(found), detail=found or otherwise)


def _scheduler(hint: str, programs: set[str]) -> tuple[str | None, str]:
    if hint == "local":
        return hint, "none: jobs run on the host itself"
    found = [name for name, needed in _PROGRAMS.items() if needed <= programs]
    if not found:
        return None, "No sbatch, qsub or bsub is on the PATH of a login shell."
    if hint == "auto":
        return found[0], found[0] + (f" (also found: {', '.join(found[1:])})" if found[1:] else "")
    if _FAMILY.get(hint, hint) in found:
        return hint, hint
    return None, f"The connection says {hint}, but the host has {', '.join(found)}."
