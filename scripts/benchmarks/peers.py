"""The other tools: their virtual environment, and how each is asked to do the work."""

from __future__ import annotations

import json
import subprocess
import sys
from typing import Any

import click

from scripts.benchmarks.contenders import CORES
from scripts.benchmarks.model import Contender
from scripts.rig.testbed import CHECKOUT, python_module

PEERS = (
    "cgatcore==0.6.22",
    "dask==2026.11.0",
    "dask-jobqueue==0.9.0",
    "distributed==2026.11.0",
    "hyperqueue==0.27.0",
    "psij-python==0.9.11",
    "snakemake==9.27.2",
    "snakemake-executor-plugin-slurm==2.8.0",
    "submitit==1.5.4",
)
# cgat-core imports these, but declares no dependencies.
_UNDECLARED = ("apsw", "drmaa", "gevent", "pandas", "paramiko", "ruffus", "setuptools<81", "sqlalchemy")
# venv refuses a link, and worktrees may share the folder through one.
_FOLDER = (CHECKOUT / ".venv-peers").resolve()
_PYTHON = str(_FOLDER / "bin" / "python")
# HyperQueue's server listens on every address, and its wheel has no setting for that.
_OWN_NETWORK = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")

_SNAKEFILE = """\
rule all:
    input: expand("out/{{n}}", n=range({size}))

rule line:
    output: "out/{{n}}"
    shell: "echo {{wildcards.n}} > {{output}}"
"""


def install() -> None:
    wanted, stamp = "\n".join(PEERS + _UNDECLARED), _FOLDER / "installed.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    click.echo(f"installing the peers into {_FOLDER}", err=True)
    for command in ([sys.executable, "-m", "venv", str(_FOLDER)], [_PYTHON, "-m", "pip", "install", *wanted.split()]):
        reply = subprocess.run(command, capture_output=True, text=True)
        if reply.returncode:
            raise click.ClickException(f"the peers could not be installed; --no-peers does without:\n{reply.stderr}")
    stamp.write_text(wanted)


def cgatcore(name: str, site: str, size: int, limit: float, *, fastest: bool = False) -> Contender:
    """On Slurm's command line and locally, it runs a list one statement at a time."""
    # The two settings reach only its DRMAA executor; its command-line executors always sleep for 10 s.
    options = {"monitor_interval_queued": 0.1, "monitor_interval_running": 0.1} if fastest else {}
    # Without this, Debian's DRMAA library does not load.
    variables = {"GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=4096"}
    command = _worker("cgatcore", site=site, **options)
    return Contender(_named(name, fastest), "peer", site, command, size, 1, limit, variables=variables)


def submitit(name: str, size: int, limit: float, *, fastest: bool = False) -> Contender:
    options = {"poll_frequency": 0.1} if fastest else {}
    return Contender(_named(name, fastest), "peer", "slurm", _worker("submitit", **options), size, 1, limit)


def submitit_functions(size: int, limit: float, repeats: int, *, fastest: bool = False) -> Contender:
    command = _worker("submitit_functions", is_tuned=fastest)
    return Contender(_named("submitit", fastest), "peer", "slurm", command, size, repeats, limit)


def psij(name: str, site: str, size: int, limit: float, *, fastest: bool = False) -> Contender:
    options = {"queue_polling_interval": 1, "initial_queue_polling_delay": 0} if fastest else {}
    return Contender(_named(name, fastest), "peer", site, _worker("psij", site=site, **options), size, 1, limit)


def hyperqueue(size: int, limit: float, *, fastest: bool = False) -> Contender:
    """Its server and worker are local, so it waits in no queue. Tuned, it keeps no logs and checks no exit status."""
    command = _worker("hyperqueue", is_tuned=fastest, slots=2 * CORES if fastest else CORES)
    return Contender(_named("HyperQueue", fastest), "peer", "local", (*_OWN_NETWORK, *command), size, 3, limit)


def dask_jobqueue(calls: int, limit: float, slots: int, *, fastest: bool = False) -> Contender:
    command = _worker("dask", calls=calls, workers=1 if fastest else slots, is_tuned=fastest)
    return Contender(_named("dask-jobqueue", fastest), "peer", "slurm", command, limit=limit, finishes=False)


def snakemake(site: str, size: int, limit: float, cores: int, *, fastest: bool = False) -> Contender:
    """One rule with a wildcard. On Slurm, each job starts Snakemake again."""
    # Its array jobs ask for 1 MB unless they are told otherwise. This is the testbed's own default.
    on_slurm = "--executor slurm --jobs 1000 --slurm-no-account --default-resources mem_mb=500"
    arguments = f"--cores {cores}" if site == "local" else on_slurm
    if fastest:
        arguments += " --scheduler greedy --max-jobs-per-timespan 10000/1s --seconds-between-status-checks 1"
    if fastest and site == "slurm":
        arguments += " --slurm-init-seconds-before-status-checks 1 --slurm-array-jobs all"
    command = (_PYTHON, "-m", "snakemake", *arguments.split())
    files = {"Snakefile": _SNAKEFILE.format(size=size)}
    return Contender(_named("Snakemake", fastest), "peer", site, command, size, 1, limit, files=files)


def _named(name: str, fastest: bool) -> str:
    return f"{name}, tuned" if fastest else name


def _worker(peer: str, **options: Any) -> tuple[str, ...]:
    return tuple(python_module(f"benchmarks.workers.peer_{peer}", json.dumps(options), python=_PYTHON))
