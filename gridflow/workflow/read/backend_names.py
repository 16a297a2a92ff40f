"""The names by which a profile, a flag or a variable chooses a backend."""

from __future__ import annotations

from gridflow.errors import ConfigError
from gridflow.model.settings import QUEUE_MANAGERS

_USUAL = ("slurm", "pbs", "sge", "lsf")


def parse_backend(name: object) -> str:
    if (spelling := str(name).strip().lower()) not in QUEUE_MANAGERS:
        others = ", ".join(other for other in QUEUE_MANAGERS if other not in _USUAL)
        raise ConfigError(f"unknown cluster backend '{name}' — expected slurm, pbs, sge, or lsf (also known: {others})")
    return spelling
