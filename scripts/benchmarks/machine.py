"""The hardware and software that the figures belong to."""

from __future__ import annotations

import platform
import re
from pathlib import Path

import psutil

from scripts.benchmarks.contenders import CORES
from scripts.rig.testbed import Testbed

DEFAULT_SLOTS = 16


def slurm_slots(testbed: Testbed | None) -> int:
    if testbed is None or testbed.controller("slurm") is None:
        return DEFAULT_SLOTS
    return sum(map(int, testbed.command("sinfo", "-h", "-N", "-p", "main", "-o", "%c").stdout.split()))


def describe(testbed: Testbed | None) -> str:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    parts = [
        f"{CORES} cores ({models[0] if models else platform.machine()})",
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory",
        platform.freedesktop_os_release()["PRETTY_NAME"],
        f"Python {platform.python_version()}",
    ]
    if testbed and testbed.controller("slurm"):
        parts.append(f"Slurm {testbed.command('sinfo', '-V').stdout.split()[-1]} with {slurm_slots(testbed)} slots")
    if testbed and testbed.controller("sge"):
        parts.append(testbed.command("qstat", "-help").stdout.splitlines()[0])
    return ", ".join(parts)
