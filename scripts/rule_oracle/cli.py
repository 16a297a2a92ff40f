"""The `scripts/chaos rules` command."""

from __future__ import annotations

import json
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from scripts.oracle.cli import cpu_seconds, describe_failure, varied
from scripts.rig.testbed import CHECKOUT, Testbed
from scripts.rule_oracle.generate import make_history, on_slurm
from scripts.rule_oracle.history import History
from scripts.rule_oracle.trial import Bench, Trial

_PROGRESS_EVERY = 100


def _read_history(context: click.Context, parameter: click.Parameter, text: str | None) -> History | None:
    try:
        history = None if text is None else History.model_validate_json(text)
    except ValidationError as error:
        raise click.BadParameter(f"give a history as a failing run prints it: {error}") from None
    if history and not history.workflow.rules:
        raise click.BadParameter("its workflow has no rules")
    return history


@click.command()
@click.option("--count", type=click.IntRange(min=1), default=200, show_default=True)
@click.option("--remote", type=click.IntRange(min=0), default=0, help="How many of them are also played remotely.")
@click.option("--slurm", type=click.IntRange(min=0), default=0, help="How many of them are also played on Slurm.")
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--jobs", type=click.IntRange(min=1), default=4, show_default=True, help="Histories side by side.")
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
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
def rules(
    count: int,
    remote: int,
    slurm: int,
    seed: int,
    jobs: int,
    source: Path,
    replay: History | None,
    to_shrink: int,
    as_json: bool,
) -> None:
    """Change generated rule files and their data between runs, and compare each run with a clean one.

    Exits 0 only if no history shows a fault. The sshd and Slurm are those of the testbed that TESTBED_DIR names.

    \b
    Example:
      scripts/chaos rules --count 2000 --remote 200 --seed 1
    """
    for option, part in (("--remote", remote), ("--slurm", slurm)):
        if part > count:
            raise click.BadParameter(f"it is part of --count, so give at most {count}", param_hint=option)
    planned = [replay] if replay else _plan(seed, count, remote, slurm)
    testbed = Testbed.running() if any(history.is_remote for history in planned) else None
    queue = Testbed.running("slurm") if any(history.slurm for history in planned) else None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scratch = Path(tempfile.mkdtemp(prefix="gridflow-rules-")).resolve()
    click.echo(f"working in {scratch}", err=True)
    began, trials = time.monotonic(), []
    with Bench(source, scratch, testbed, queue) as bench, ThreadPoolExecutor(jobs) as pool:
        for number, trial in enumerate(pool.map(bench.try_history, planned), 1):
            trials.append(trial)
            if trial.faults:
                click.echo(f"history {number}: {trial.faults[0].kind}, in {trial.folder}", err=True)
            if number % _PROGRESS_EVERY == 0:
                click.echo(f"{number} of {len(planned)} histories", err=True)
        seconds = time.monotonic() - began
        failed = [trial for trial in trials if trial.faults]
        chosen = varied(failed)[:to_shrink]
        small = list(pool.map(bench.make_small, chosen))
    outcome = _outcome(trials, [*small, *(trial for trial in failed if trial not in chosen)])
    outcome = {"seed": seed, "seconds": round(seconds), "cpu seconds": round(cpu_seconds())} | outcome
    again = f"scripts/chaos rules --source {shlex.quote(str(source))} --replay"
    click.echo(json.dumps(outcome, indent=2) if as_json else _describe(outcome, again, max(to_shrink, 10)))
    if not failed:
        shutil.rmtree(scratch)
    sys.exit(1 if failed else 0)


def _plan(seed: int, count: int, remote: int, slurm: int) -> list[History]:
    """Histories that are remote or on Slurm mostly wait, so they are spread among the others."""
    far, queued = ({index * count // part for index in range(part)} for part in (remote, slurm))
    plain = (make_history(seed, number).but(is_remote=number in far) for number in range(count))
    return [on_slurm(history, seed, number) if number in queued else history for number, history in enumerate(plain)]


def _outcome(trials: list[Trial], failures: list[Trial]) -> dict[str, Any]:
    return {
        "histories": len(trials),
        "remote": sum(trial.history.is_remote for trial in trials),
        "slurm": sum(bool(trial.history.slurm) for trial in trials),
        "failed": len(failures),
        "dealt and seen": sum((trial.deeds for trial in trials), Counter()),
        "histories by fault": Counter(trial.faults[0].kind for trial in failures),
        "failures": [describe_failure(trial) for trial in failures],
    }


def _describe(outcome: dict[str, Any], again: str, most_failures: int) -> str:
    title = (
        "{failed} of {histories} histories failed ({remote} remote, {slurm} on Slurm), "
        "seed {seed}, {seconds} s, {cpu seconds} s of CPU"
    )
    lines = [title.format_map(outcome)]
    for heading in ("dealt and seen", "histories by fault"):
        if outcome[heading]:
            lines += ["", heading, *(f"{count:6}  {name}" for name, count in sorted(outcome[heading].items()))]
    for failure in outcome["failures"][:most_failures]:
        lines += [
            "",
            *failure["faults"],
            f"  kept: {failure['folder']}",
            f"  {again} {shlex.quote(failure['history'])}",
        ]
    return "\n".join(lines)
