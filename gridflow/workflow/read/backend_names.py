"""The names by which a profile, a flag or a variable chooses a backend."""

from __future__ import annotations

import re

from gridflow.errors import ConfigError
from gridflow.schedulers import registry

# oxo-flow's words, which its users search for.
_EXPECTED = "expected slurm, pbs, sge, or lsf"


def parse_backend(name: object) -> str:
    if not registry.is_known(spelling := str(name).strip().lower()):
        others = ", ".join(other for other in registry.names() if other not in re.split(r",? ", _EXPECTED))
        raise ConfigError(f"unknown cluster backend '{name}' — {_EXPECTED} (also known: {others})")
    return spelling
