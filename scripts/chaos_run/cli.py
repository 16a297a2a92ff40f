"""The `scripts/chaos` command."""

from __future__ import annotations

import json
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click

from scripts.chaos_run.harness import Harness
from scripts.chaos_run.plan import make_plan
from scripts.chaos_run.tally import make_tally
from scripts.oracle.cli import histories
from scripts.rig.testbed import SITES, Testbed
from scripts.rule_oracle.cli import rules

_CASES_SHOWN = 10


@click.group(invoke_without_command=True, commands=[histories, rules], subcommand_metavar="[histories | rules ...]")
@click.option(
    "--site", type=click.Choice([site for site in SITES if site != "local"]), default="slurm", show_default=True
)
@click.option("--statements", type=click.IntRange(min=1), default=2000, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True, help="Fixes the statements and the order of faults.")
@click.option("--keep", is_flag=True, help="Keep the run's folder even if the tally is clean.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
def main(site: str, statements: int, seed: int, keep: bool, as_json: bool) -> None:
    """Push statements through a scheduler of the testbed that TESTBED_DIR names, while killing the driver,
    restarting the controller, cancelling and requeueing jobs, killing workers and making commands fail.

    Exits 0 only if every count of the tally is 0.

    \b
    Example:
      TESTBED_DIR=/tmp/gridflow-testbed scripts/chaos --site sge-drmaa --statements 200
    """
    if click.get_current_context().invoked_subcommand:
        return
    testbed = Testbed.running(SITES[site][0])
    # As with Ctrl-C, the controller is then brought back and the jobs are cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="gridflow-chaos-")).resolve()
    click.echo(f"working in {folder}", err=True)
    began = time.monotonic()
    harness = Harness(testbed, site, folder, seed, statements)
    evidence = harness.run(lambda count: click.echo(f"{count} of {statements} results", err=True))
    tally = make_tally(evidence)
    calls = [call for lane in make_plan(seed, statements) for call in lane]
    outcome = {
        "site": site,
        "seed": seed,
        "statements": statements,
        "packed": sum(len(call.statements) for call in calls if call.way.pack),
        "side by side": sum(len(call.statements) for call in calls if call.way.pack_threads),
        "in chains": sum(len(call.statements) for call in calls if call.way.style == "chain"),
        "functions": sum(len(call.statements) for call in calls if call.way.style == "functions"),
        "seconds": round(time.monotonic() - began),
        "faults dealt": harness.deeds,
        "results": Counter(answer.state for answer in evidence.answers.values()),
        "run again": tally.reasons,
        "tally": tally.faults,
    }
    click.echo(json.dumps(outcome, indent=2) if as_json else _describe(outcome))
    if tally.is_clean and not keep:
        shutil.rmtree(folder)
    else:
        click.echo(f"the logs are in {folder}: see driver.log, runs/ and .gridflow/", err=True)
    sys.exit(0 if tally.is_clean else 1)


def _describe(outcome: dict[str, Any]) -> str:
    lines = ["{statements} statements ({packed} packed) on {site}, seed {seed}, {seconds} s".format_map(outcome)]
    lines.append(
        "of those packed: {side by side} side by side, {in chains} in chains, {functions} functions".format_map(outcome)
    )
    for heading in ("faults dealt", "results", "run again"):
        lines += ["", heading, *(f"{count:6}  {name}" for name, count in sorted(outcome[heading].items()))]
    lines += ["", "tally"]
    for heading, cases in outcome["tally"].items():
        lines += [f"{len(cases):6}  {heading}", *(f"{'':10}{case}" for case in cases[:_CASES_SHOWN])]
    return "\n".join(lines)
