"""The `scripts/chaos histories` command."""

from __future__ import annotations

import json
import resource
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from scripts.oracle.generate import KINDS, TURNS, make_history
from scripts.oracle.history import History, tame
from scripts.oracle.processes import Site
from scripts.oracle.trial import Trial, make_small, try_history
from scripts.rig.testbed import CHECKOUT, Testbed

_PROGRESS_EVERY = 50
# Held jobs take slots, of which the testbed's Slurm has 16.
_SIDE_BY_SIDE = {"local": 8, "slurm": 5}


def _read_history(context: click.Context, parameter: click.Parameter, text: str | None) -> History | None:
    try:
        history = None if text is None else tame(History.model_validate_json(text))
    except ValidationError as error:
        raise click.BadParameter(f"give a history as a failing run prints it: {error}") from None
    if history and not history.program.steps:
        raise click.BadParameter("its program has no steps")
    return history


@click.command()
@click.option("--count", type=click.IntRange(min=1), default=200, show_default=True)
@click.option("--backend", type=click.Choice(list(_SIDE_BY_SIDE)), default="local", show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--only", type=click.Choice(KINDS), multiple=True, help="Histories of this kind. May be repeated.")
@click.option("--jobs", type=click.IntRange(min=1), help="Histories side by side.  [default: 8, on Slurm 5]")
@click.option(
    "--source",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=CHECKOUT,
    help="The checkout to test.  [default: this one]",
)
@click.option("--replay", metavar="HISTORY", callback=_read_history, help="Play this history, and no other.")
@click.option(
    "--shrink", "to_shrink", type=click.IntRange(min=0), default=3, show_default=True, help="Failures to make small."
)
@click.option(
    "--patience", type=click.FloatRange(min=1), default=90, show_default=True, help="Silent seconds that make a hang."
)
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
def histories(
    count: int,
    backend: str,
    seed: int,
    only: tuple[str, ...],
    jobs: int | None,
    source: Path,
    replay: History | None,
    to_shrink: int,
    patience: float,
    as_json: bool,
) -> None:
    """Interrupt generated programs, change their inputs, run them again, and compare with undisturbed runs.

    Exits 0 only if no history shows a fault. Slurm is that of the testbed that TESTBED_DIR names.

    \b
    Example:
      scripts/chaos histories --count 2000 --seed 1
    """
    testbed = Testbed.running("slurm") if backend == "slurm" else None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    site = Site(source, Path(tempfile.mkdtemp(prefix="gridflow-histories-")).resolve(), testbed, patience)
    site.prepare()
    click.echo(f"working in {site.scratch}", err=True)
    began, trials = time.monotonic(), []
    planned = [replay] if replay else [make_history(seed, number, only or TURNS) for number in range(count)]
    with ThreadPoolExecutor(jobs or _SIDE_BY_SIDE[backend]) as pool:
        for number, trial in enumerate(pool.map(partial(try_history, site), planned), 1):
            trials.append(trial)
            if trial.faults:
                click.echo(f"history {number}: {trial.faults[0].kind}, in {trial.folder}", err=True)
            if number % _PROGRESS_EVERY == 0:
                click.echo(f"{number} of {len(planned)} histories", err=True)
        seconds, cpu = time.monotonic() - began, cpu_seconds()
        failed = [trial for trial in trials if trial.faults]
        chosen = varied(failed)[:to_shrink]
        small = list(pool.map(partial(make_small, site), chosen))
    outcome = {
        "backend": backend,
        "seed": seed,
        "histories": len(trials),
        "failed": len(failed),
        "seconds": round(seconds),
        "cpu seconds": round(cpu),
        "programs": Counter(trial.history.program.kind for trial in trials),
        "dealt and seen": {"adoptions checked": 0} | sum((trial.deeds for trial in trials), Counter()),
        "histories by fault": Counter(kind for trial in failed for kind in {fault.kind for fault in trial.faults}),
        "failures": [
            describe_failure(trial) for trial in (*small, *(trial for trial in failed if trial not in chosen))
        ],
    }
    again = f"scripts/chaos histories --backend {backend} --source {shlex.quote(str(source))} --replay"
    click.echo(json.dumps(outcome, indent=2) if as_json else _describe(outcome, again, max(to_shrink, 10)))
    if not failed:
        shutil.rmtree(site.scratch)
    sys.exit(1 if failed else 0)


def varied(failed: list[Trial]) -> list[Trial]:
    """One of each kind of fault comes before the second of any."""
    seen: Counter[str] = Counter()

    def turn(trial: Trial) -> int:
        seen[trial.faults[0].kind] += 1
        return seen[trial.faults[0].kind]

    return sorted(failed, key=turn)


def cpu_seconds() -> float:
    """Of the harness, the drivers and what they waited for. Orphans and the scheduler's jobs are not in it."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def describe_failure(trial: Trial) -> dict[str, Any]:
    faults = [f"{kind}: {detail}" for kind, detail in trial.faults]
    return {"faults": faults, "folder": str(trial.folder), "history": str(trial.history)}


def _describe(outcome: dict[str, Any], again: str, most_failures: int) -> str:
    title = "{failed} of {histories} histories failed on {backend}, seed {seed}, {seconds} s, {cpu seconds} s of CPU"
    lines = [title.format_map(outcome)]
    for heading in ("programs", "dealt and seen", "histories by fault"):
        if outcome[heading]:
            lines += ["", heading, *(f"{count:6}  {name}" for name, count in sorted(outcome[heading].items()))]
    for failure in outcome["failures"][:most_failures]:
        lines += ["", *failure["faults"], f"  logs: {failure['folder']}/control"]
        lines.append(f"  {again} {shlex.quote(failure['history'])}")
    return "\n".join(lines)
