"""Puts this package's shell files together into a command."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from importlib.resources import files
from shlex import quote

from gridflow.model import Request

LENIENT = "set +eu +o pipefail"
"""Activation scripts are not written for strict mode: they read unset variables, and ignore failures."""


@functools.cache
def shell_file(name: str, package: str = __package__) -> str:
    """Without comments and indentation, since each statement carries a copy."""
    lines = (line.strip() for line in files(package).joinpath(name).read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def activated(title: str, steps: Sequence[str], statement: str, request: Request) -> str:
    """The statement, after steps that may call `gridflow_fail`. Its message starts with "could not" and the title."""
    strict = "set -eu -o pipefail" if request.pipefail else "set -eu +o pipefail"
    return f"{LENIENT}; eval {_activation(title, tuple(steps))} >&2; [ $? = 0 ] || exit 1; {strict}; {statement}"


@functools.lru_cache(maxsize=64)
def _activation(title: str, steps: tuple[str, ...]) -> str:
    """One word on one line, so that bash's line numbers are the statement's own. It leaves none of its names behind."""
    text = "\n".join(
        [f"gridflow_title={quote(title)}", shell_file("activation.sh"), *steps, shell_file("activated.sh")]
    )
    variables = dict.fromkeys(re.findall(r"\bgridflow_[a-z_]+(?==)|(?<=\$)gridflow_[a-z_]+", text))
    functions = re.findall(r"^(gridflow_[a-z_]+)\(\)", text, re.MULTILINE)
    text += f"\nunset -v {' '.join(variables)}\nunset -f exit {' '.join(functions)}"
    return "$'{}'".format(text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n"))
