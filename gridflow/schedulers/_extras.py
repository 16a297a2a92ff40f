"""How a user's extra options take the place of gridflow's own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gridflow.schedulers.base import Option, group_arguments


def read_options(arguments: Sequence[str], joined: str) -> list[Option]:
    """The options, with a blank put into those such as `-qlong`, whose flag the pattern `joined` matches."""
    return [
        (*match.groups(), *rest) if (match := re.fullmatch(f"({joined})(.+)", first, re.DOTALL)) else (first, *rest)
        for first, *rest in group_arguments(arguments)
    ]


def values(options: Iterable[Option], flag: str) -> list[str]:
    return [option[1] for option in options if option[0] == flag and len(option) > 1]


def not_given(own: Iterable[Option], extra: Iterable[Option]) -> list[Option]:
    """Those of gridflow's options that the user does not give too.

    To send both would not do: of two directives the first may count, and a DRMAA library may refuse the pair.
    """
    flags = {option[0] for option in extra}
    return [option for option in own if option[0] not in flags]
