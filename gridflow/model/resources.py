"""What a job asks for, and the only parsers of memory and time."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction

from gridflow.errors import ConfigError

MIB = 1024 * 1024

_MIB_PER_UNIT: dict[str, Fraction | int] = {"K": Fraction(1, 1024), "M": 1, "": 1, "G": 1024, "T": 1024 * 1024}
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_MEMORY = re.compile(rf"({_NUMBER}) ?([KMGT]?)(I?B)?")
_SUFFIXED_TIME = re.compile(" ?".join(rf"(?:({_NUMBER}) ?{unit})?" for unit in _SECONDS_PER_UNIT))
_CLOCK_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])")


@dataclass(frozen=True, slots=True)
class Resources:
    """One job's request. `None` leaves the choice to the scheduler."""

    threads: int = 1
    memory: int | None = None
    """MiB. Like `threads`, it is for each of the job's `tasks`."""
    walltime: int | None = None
    """Seconds."""
    gpus: int = 0
    """On each node."""
    gpu_model: str | None = None
    gpu_memory: int | None = None
    """GB on each GPU."""
    queue: str | None = None
    account: str | None = None
    extra: tuple[str, ...] = ()
    """Further arguments for the scheduler, passed on as they are."""
    tasks: int = 1
    """The processes that `$GRIDFLOW_LAUNCH` starts."""
    nodes: int | None = None


def parse_memory(text: str | int | float, *, fractions: bool = True) -> int | None:
    """Whole MiB, rounded up; `None` for "unlimited". K, M, G and T are powers of 1024; a bare number is MiB."""
    spelling = str(text).strip().upper()
    if spelling == "UNLIMITED":
        return None
    match = _MEMORY.fullmatch(spelling)
    if not match:
        raise ConfigError(f'"{text}" is not an amount of memory: use a number with K, M, G or T, such as "4G"')
    number, unit, byte_suffix = match.groups()
    mib = math.ceil(Fraction(number) * _MIB_PER_UNIT[unit])
    if mib == 0:
        raise ConfigError(f'"{text}" is no memory at all: use an amount such as "4G", or "unlimited" to ask for none')
    is_refused_fraction = "." in number and not fractions
    if byte_suffix and not unit:
        in_mib = format_memory(math.ceil(Fraction(number) / MIB))
        raise ConfigError(f'"{text}" counts bytes: use K, M, G or T, such as "{in_mib}"')
    if byte_suffix:
        working = format_memory(mib) if is_refused_fraction else number + unit
        raise ConfigError(f'"{text}" has more than one letter for its unit: use "{working}" (a power of 1024)')
    if is_refused_fraction:
        raise ConfigError(f'"{text}" has a fraction: use a whole number, such as "{format_memory(mib)}"')
    return mib


def parse_walltime(text: str | timedelta) -> int:
    """Whole seconds, rounded up, from `90s`, `30m`, `24h`, `2d`, `1h30m`, `H:MM:SS` or `D-HH:MM:SS`."""
    # A zero without a unit is not told to add one, since that would be refused too.
    seconds = 0 if re.fullmatch(r"0[0:.]*", str(text).strip()) else math.ceil(parse_seconds(text))
    if seconds <= 0:
        raise ConfigError(f'"{text}" is no time at all: use a limit such as "30m", or leave it out')
    return seconds


def parse_seconds(text: str | timedelta) -> Fraction:
    """The exact value of a time in the spellings of `parse_walltime`."""
    if isinstance(text, timedelta):
        return Fraction(text.total_seconds())
    spelling = str(text).strip().lower()
    match = _CLOCK_TIME.fullmatch(spelling) or _SUFFIXED_TIME.fullmatch(spelling)
    if match and any(match.groups()):
        parts = zip(match.groups(), _SECONDS_PER_UNIT.values(), strict=True)
        return sum((Fraction(count or 0) * unit for count, unit in parts), Fraction())
    if re.fullmatch(_NUMBER, spelling):
        raise ConfigError(f'"{text}" has no unit: use "{spelling}s" for seconds or "{spelling}m" for minutes')
    if pair := re.fullmatch(r"([0-9]+):([0-9]+)", spelling):
        first, second = pair.groups()
        raise ConfigError(f'"{text}" is ambiguous: use "{first}h{second}m" or "{first}m{second}s"')
    raise ConfigError(f'"{text}" is not a time: use a form such as "90s", "30m", "1h30m", "2d" or "12:00:00"')


def format_memory(mib: int) -> str:
    """The shortest spelling that `parse_memory` reads back."""
    return f"{mib // 1024}G" if mib % 1024 == 0 else f"{mib}M"


def format_walltime(seconds: int) -> str:
    """A spelling such as `1h30m`, which `parse_walltime` reads back."""
    parts = []
    for unit, size in _SECONDS_PER_UNIT.items():
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def format_clock(seconds: int) -> str:
    """`HH:MM:SS` with the days counted into the hours, the one form that Grid Engine and PBS both accept."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
