"""Software environments: each turns a statement into the command that runs it inside.

The tools often exit 0 after a failure, so the job checks for itself. It fails if:

    conda     The name is unknown, the folder has no conda-meta, or another environment stays active.
    pixi      An activation script that the manifest names is missing.
    either    An activation script ends with a status other than 0, or calls `exit` or `exec PROGRAM`.
    venv      The folder was moved or copied, its Python or pyvenv.cfg is missing, or bin/activate fails.
    modules   `module load` fails, or a module is not loaded afterwards. A later one may have replaced it.

A folder whose path has a colon is refused, since PATH cannot hold it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from gridflow.environments.base import Environment, Files
from gridflow.environments.conda import CondaOnPath, conda_environment
from gridflow.environments.containers import apptainer_environment, docker_environment
from gridflow.environments.native import Modules, pixi_environment, venv_environment
from gridflow.errors import ConfigError, did_you_mean
from gridflow.model.settings import is_unset, parse_option, text

__all__ = ["KINDS", "Environment", "Files", "conda_on_path", "parse_environment"]


def _name(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError("use one name or path, as text")
    if (name := text(os.fspath(value))).startswith("-"):
        raise ConfigError("use a name or path, not an option")
    return name


def _modules(value: Any) -> Modules:
    entries = value if isinstance(value, list | tuple) else [value]
    return Modules(tuple(_name(name) for entry in entries for name in re.findall(r"[^\s,]+", _name(entry))))


_READERS: Mapping[str, Callable[[Any, str], Environment]] = {
    "conda": lambda value, base: conda_environment(_name(value), base, ("conda", "mamba", "micromamba")),
    "mamba": lambda value, base: conda_environment(_name(value), base, ("mamba", "micromamba", "conda")),
    "micromamba": lambda value, base: conda_environment(_name(value), base, ("micromamba", "mamba", "conda")),
    "pixi": lambda value, base: pixi_environment(_name(value), base),
    "docker": lambda value, base: docker_environment(_name(value)),
    "singularity": lambda value, base: apptainer_environment(_name(value), base),
    "apptainer": lambda value, base: apptainer_environment(_name(value), base),
    "venv": lambda value, base: venv_environment(_name(value), base),
    "modules": lambda value, base: _modules(value),
}
KINDS = tuple(_READERS)


def parse_environment(spec: Mapping[str, Any], base: str) -> Environment | None:
    """The environment that a mapping such as `{"conda": "envs/qc.yaml"}` declares, with paths taken from `base`.

    An environment's file is read here, so the value stands for the file's content at this moment.
    """
    if not isinstance(spec, Mapping):
        raise ConfigError('an environment is a mapping with one key, such as {"conda": "envs/qc.yaml"}')
    for kind in spec:
        if kind not in _READERS:
            hint = did_you_mean(str(kind).lower(), KINDS)
            raise ConfigError(f"{kind!r} is not a kind of environment: use one of {', '.join(KINDS)}{hint}")
    declared = [kind for kind, value in spec.items() if not is_unset(value) and value not in ([], ())]
    if len(declared) > 1:
        raise ConfigError(f"{' and '.join(declared)} are declared together, but only one environment applies: keep one")
    if not declared:
        return None
    (kind,) = declared
    return parse_option(kind, spec[kind], lambda value: _READERS[kind](value, os.path.abspath(base)))


def conda_on_path(name_or_folder: str) -> Environment:
    """cgat-core's `job_condaenv`, which puts the environment's programs first on the PATH and activates nothing."""
    return CondaOnPath(parse_option("job_condaenv", name_or_folder, _name))
