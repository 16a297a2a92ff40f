"""The spellings of sbatch's options, and the narrower dialect of slurm-drmaa."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gridflow.model.resources import parse_memory
from gridflow.schedulers.base import Option

_SHORT_FLAGS = {
    "-A": "--account",
    "-C": "--constraint",
    "-c": "--cpus-per-task",
    "-d": "--dependency",
    "-L": "--licenses",
    "-M": "--clusters",
    "-N": "--nodes",
    "-n": "--ntasks",
    "-p": "--partition",
    "-q": "--qos",
    "-t": "--time",
    "-w": "--nodelist",
    "-x": "--exclude",
}
# Those whose meaning gridflow must know.
_LONG_FLAGS = {
    *_SHORT_FLAGS.values(),
    *("--array", "--wrap", "--wait", "--test-only", "--quiet", "--signal", "--export", "--export-file", "--time-min"),
    *("--mem", "--mem-per-cpu", "--mem-per-gpu", "--cpus-per-gpu", "--gres", "--reservation", "--cluster"),
    *("--gpus", "--gpus-per-node", "--gpus-per-socket", "--gpus-per-task"),
    *("--input", "--output", "--error", "--chdir"),
}
# What slurm-drmaa reads just as sbatch does. It has no quoting and cuts a value at "=". It takes "10:30" for ten
# hours, so the time of an extra option is not here.
_NATIVE = re.compile(
    r"--(account|constraint|dependency|exclude|licenses|nodelist|partition|qos|reservation)=[^\s=]+"
    r"|--(cpus-per-task|mem|mem-per-cpu|mincpus|nodes|ntasks|ntasks-per-node|tmp)=[1-9]\d{0,8}"
    r"|--(contiguous|exclusive|no-kill|no-requeue|requeue)"
)


def translate(options: Sequence[Option]) -> list[Option] | None:
    """`None` if the library would refuse one of the options, or take it to mean something else."""
    spelt = [_in_mib(long_form(option)) for option in options]
    if not all(map(_NATIVE.fullmatch, spelt)):
        return None
    # Given an option twice, the library does not always keep the later value.
    latest = {option.partition("=")[0]: option for option in spelt}
    return [(option,) for option in latest.values()]


def spell_out(arguments: Sequence[str]) -> list[str]:
    """sbatch takes `--arr=1-3` for `--array=1-3`, and `-Oa1-3` for `-O -a1-3`."""
    spelt = []
    for argument in arguments:
        while bundle := re.fullmatch(r"(-[HOQWsv])([A-Za-z].*)", argument):
            spelt.append(bundle[1])
            argument = f"-{bundle[2]}"
        flag, equals, value = argument.partition("=")
        whole = [name for name in _LONG_FLAGS if name.startswith(flag)] if flag.startswith("--") else []
        spelt.append(f"{whole[0]}{equals}{value}" if len(whole) == 1 else argument)
    return spelt


def long_form(option: Option) -> str:
    """`-p short`, `-pshort` and `--partition short` as `--partition=short`."""
    flag, *values = option
    # The manual has both spellings.
    flag = re.sub(r"^--cluster(?==|$)", "--clusters", flag)
    if flag[:2] in _SHORT_FLAGS:
        flag, values = _SHORT_FLAGS[flag[:2]], [flag[2:], *values] if flag[2:] else values
    return f"{flag}={' '.join(values)}" if values else flag


def _in_mib(option: str) -> str:
    match = re.fullmatch(r"(--mem|--mem-per-cpu)=([1-9]\d{0,8}[MGT])", option)
    return f"{match[1]}={parse_memory(match[2])}" if match else option
