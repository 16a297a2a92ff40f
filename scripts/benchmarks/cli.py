"""The `scripts/benchmark` command."""

from __future__ import annotations

import os
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from scripts.benchmarks import chart, figures, machine, page, peers, results
from scripts.benchmarks.measures import make_measures
from scripts.benchmarks.model import Contender, Measure, Outcome, Row
from scripts.benchmarks.tables import markdown, measure_table, target_table
from scripts.benchmarks.trial import run_trial
from scripts.rig.testbed import CHECKOUT, SITES, Testbed

_MEASURES = make_measures(False, machine.DEFAULT_SLOTS)
_LISTING = "\b\nMeasures:\n" + "\n".join(f"  {name:16}{measure.title}" for name, measure in _MEASURES.items())


@click.command(epilog=_LISTING)
@click.argument("names", metavar="[MEASURE]...", nargs=-1, type=click.Choice(list(_MEASURES)))
@click.option("--repeats", type=click.IntRange(min=1), help="Run every contender this often.")
@click.option("--peer-limit", type=click.IntRange(min=1), metavar="SECONDS", help="Stop every peer after this long.")
@click.option("--no-peers", is_flag=True, help="Measure only gridflow and the floors.")
@click.option("--quick", is_flag=True, help="Try each measure once at a fiftieth of its size. Judges no target.")
@click.option(
    "--results",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=CHECKOUT / "build" / "benchmark.json",
    help="The JSON file, written after every trial.  [default: build/benchmark.json]",
)
@click.option("--amend", is_flag=True, help="Keep the file's other measures.")
@click.option("--no-run", is_flag=True, help="Measure nothing: show or publish what the file holds.")
@click.option("--publish", is_flag=True, help="Update docs/figures.csv, docs/performance.md and the chart.")
def main(
    names: tuple[str, ...],
    repeats: int | None,
    peer_limit: int | None,
    no_peers: bool,
    quick: bool,
    path: Path,
    amend: bool,
    no_run: bool,
    publish: bool,
) -> None:
    """Measure gridflow beside its floors and peers, on the testbed that TESTBED_DIR names.

    Exits 1 if gridflow or a floor fails to do the work. A missed target is only reported.

    \b
    Example:
      TESTBED_DIR=/tmp/gridflow-testbed scripts/benchmark slurm pack-slurm --no-peers --repeats 5
    """
    if quick and publish:
        raise click.UsageError("the figures of a --quick run cannot be published")
    outcomes = results.load(path) if amend or no_run else {}
    if not no_run:
        chosen = list(dict.fromkeys(names or _MEASURES))
        testbed = _testbed_for([_MEASURES[name] for name in chosen])
        sized = make_measures(quick, machine.slurm_slots(testbed))
        measures = [_adjust(sized[name], repeats or (1 if quick else None), peer_limit, no_peers) for name in chosen]
        _measure_all(measures, testbed, quick, outcomes, path)
    else:
        for outcome in outcomes.values():
            _show(outcome)
    click.echo(markdown(target_table(outcomes.values())))
    if publish:
        publish_to(CHECKOUT / "docs", outcomes)
    sys.exit(any(row.problem and row.role != "peer" for each in outcomes.values() for row in each.rows.values()))


def publish_to(docs: Path, outcomes: dict[str, Outcome]) -> None:
    """The figures of a measure that has not been run again stay."""
    published = figures.load(docs / "figures.csv")
    kept = published.keys() - outcomes.keys()
    # The chart shows its measures together, so they come from one file of results.
    is_drawn = not outcomes.keys().isdisjoint(chart.HEADLINES)
    needed = (name for name in _MEASURES if name not in kept or (is_drawn and name in chart.HEADLINES))
    if lacking := [name for name in needed if name not in outcomes or not outcomes[name].is_whole]:
        advice = f"scripts/benchmark --amend --publish {' '.join(lacking)}"
        raise click.ClickException(f"the page needs a finished, full-size run of more measures: run `{advice}`")
    measures = {name: published[name] if name in kept else figures.lines_of(outcomes[name]) for name in _MEASURES}
    page.rewrite(docs / "performance.md", measures)
    figures.save(docs / "figures.csv", measures)
    if is_drawn:
        (docs / "images").mkdir(exist_ok=True)
        (docs / "images" / "benchmark.svg").write_text(chart.draw(outcomes))


def _testbed_for(measures: list[Measure]) -> Testbed | None:
    schedulers = {SITES[contender.site][0] for measure in measures for contender in measure.contenders} - {"local"}
    return Testbed.running(*sorted(schedulers)) if schedulers else None


def _adjust(measure: Measure, repeats: int | None, peer_limit: int | None, no_peers: bool) -> Measure:
    def adjust(contender: Contender) -> Contender:
        limit = peer_limit if peer_limit and contender.role == "peer" else contender.limit
        return replace(contender, repeats=repeats or contender.repeats, limit=limit)

    kept = (contender for contender in measure.contenders if not (no_peers and contender.role == "peer"))
    return replace(measure, contenders=tuple(map(adjust, kept)))


def _measure_all(
    measures: list[Measure], testbed: Testbed | None, is_quick: bool, outcomes: dict[str, Outcome], path: Path
) -> None:
    if not os.path.exists("/usr/bin/time"):
        raise click.ClickException("the benchmark needs GNU time: install Debian's package `time`")
    if any(contender.role == "peer" for measure in measures for contender in measure.contenders):
        peers.install()
    # As with Ctrl-C, the running trial's jobs are then cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command, hardware = shlex.join(["scripts/benchmark", *sys.argv[1:]]), machine.describe(testbed)
    scratch = Path(tempfile.mkdtemp(prefix="gridflow-benchmark-")).resolve()
    for measure in measures:
        outcome = Outcome(measure.title, list(measure.figures), list(measure.targets), command, hardware, is_quick)
        outcomes[measure.name] = outcome
        for _ in _trials(measure, outcome, testbed, scratch):
            results.save(path, outcomes)
        _show(outcome)
    if not any(scratch.iterdir()):
        scratch.rmdir()


def _trials(measure: Measure, outcome: Outcome, testbed: Testbed | None, scratch: Path) -> Iterator[None]:
    """Contenders take turns, so that a slow spell of the machine falls on all of them."""
    began = time.monotonic()
    for turn in range(max(contender.repeats for contender in measure.contenders)):
        for place, contender in enumerate(measure.contenders):
            row = outcome.rows.setdefault(contender.name, Row(contender.role))
            if turn < contender.repeats and not row.problem:
                folder = scratch / f"{measure.name}-{place}-{turn}"
                row.trials.append(run_trial(contender, testbed, folder))
                if row.problem:
                    click.echo(f"{measure.name}: {contender.name}: {row.problem}; see {folder}/stderr", err=True)
                yield
    outcome.seconds = time.monotonic() - began
    yield


def _show(outcome: Outcome) -> None:
    took = "unfinished" if outcome.seconds is None else f"measured in {outcome.seconds:.0f} s"
    click.echo(f"{outcome.title} ({took})\n{markdown(measure_table(outcome))}\n")
