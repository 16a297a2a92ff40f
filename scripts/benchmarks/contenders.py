"""How gridflow and the floors are asked to do the work."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from scripts.benchmarks.model import Contender
from scripts.benchmarks.workers.work import STATEMENTS
from scripts.rig.testbed import SITES, python_module

CORES = len(os.sched_getaffinity(0))
ARRAY = "hand-written array"
XARGS = "xargs -P"
PACKED = "gridflow, packed"
PATHS = {"local": "local", "slurm": "Slurm", "sge": "Grid Engine", "sge-drmaa": "Grid Engine, DRMAA"}

_RULE_FILE = """\
[workflow]
name = "benchmark"

[[sample_groups]]
name = "all"
samples = {samples}

[[rules]]
name = "line"
output = ["out/{{sample}}"]
shell = "echo {{sample}} > {{output}}"
"""
_SECOND_RULE = """
[[rules]]
name = "copy"
input = ["out/{sample}"]
output = ["copies/{sample}"]
shell = "cp {input} {output}"
"""


def worker(module: str, **options: Any) -> tuple[str, ...]:
    return tuple(python_module(f"benchmarks.workers.{module}", json.dumps(options)))


def gridflow(name: str, site: str, size: int, pack: str | None = None, **fields: Any) -> Contender:
    command = worker("gridflow_run", job_pack=pack) if pack else worker("gridflow_run")
    return Contender(name, "gridflow", site, command, size, **fields)


def packed_map(name: str, calls: int, **fields: Any) -> Contender:
    command = worker("mapping", is_bare=False, calls=calls)
    return Contender(name, "gridflow", "slurm", command, finishes=False, **fields)


def process_pool(name: str, calls: int, **fields: Any) -> Contender:
    return Contender(name, "floor", "local", worker("mapping", is_bare=True, calls=calls), finishes=False, **fields)


def array(site: str, size: int, name: str = ARRAY, **fields: Any) -> Contender:
    return Contender(name, "floor", site, worker("by_hand", scheduler=SITES[site][0]), size, **fields)


def xargs(size: int, at_once: int = CORES, **fields: Any) -> Contender:
    command = ("xargs", "-a", STATEMENTS, "-d", r"\n", "-n", "1", "-P", str(at_once), "bash", "-c")
    return Contender(XARGS, "floor", "local", command, size, **fields)


def xargs_with_records(size: int, **fields: Any) -> Contender:
    """What it costs by itself to keep two logs, the exit status and the peak memory of each statement."""
    timed = ("/usr/bin/time", "-f", "%x %M %U %S")
    command = ("xargs", "-a", STATEMENTS, "-L", "1", "-P", str(CORES), *timed)
    arguments = "-o {n}.exit bash -c 'exec >{n}.out 2>{n}.err; echo {n} > out/{n}'"
    return Contender(f"{XARGS}, with records", "floor", "local", command, size, statement=arguments, **fields)


def plain_python(name: str, job: str, size: int, **fields: Any) -> Contender:
    finishes = job in ("run", "calls")
    return Contender(name, "floor", "local", worker("in_python", job=job), size, finishes=finishes, **fields)


def rules_run(name: str, size: int, **fields: Any) -> Contender:
    command = (sys.executable, "-m", "gridflow", "run", "main.oxoflow")
    return Contender(name, "gridflow", "local", command, size, files={"main.oxoflow": _rule_file(size)}, **fields)


def rules_planned(name: str, size: int) -> Contender:
    """Half of the instances depend on the other half, so that there is a graph to build."""
    command = (sys.executable, "-m", "gridflow", "dry-run", "main.oxoflow", "--json")
    files = {"main.oxoflow": _rule_file(size // 2) + _SECOND_RULE}
    return Contender(name, "gridflow", "local", command, size, files=files, finishes=False)


def rules_cost(name: str, job: str, size: int, **options: Any) -> Contender:
    command = worker("gridflow_rules", job=job, **options)
    return Contender(name, "gridflow", "local", command, size, repeats=1, limit=1800, finishes=False)


def _rule_file(samples: int) -> str:
    return _RULE_FILE.format(samples=json.dumps([str(number) for number in range(samples)]))
