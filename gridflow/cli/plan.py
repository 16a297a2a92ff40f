"""`gridflow validate`, `dry-run` and `graph`: they read, and change nothing."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import click

from gridflow.cli import BadInput
from gridflow.cli.rule_files import (
    backend_option,
    checked_plan,
    freshness_options,
    grown_plan,
    json_option,
    planning_options,
    print_lines,
    read_options,
    show_warnings,
)
from gridflow.errors import ConfigError
from gridflow.workflow.read.problems import Location, Problems


@click.command()
@planning_options
@backend_option
@json_option
def validate(as_json: bool, **flags: Any) -> None:
    """Report every problem of a rule file. Also called `check`.

    The exit status is 2 if there is an error, and 0 if there are only warnings. If an include, sheet or profile
    cannot be read, the names that it might define are not checked.

    The JSON has `valid` and `problems`. A problem has `level`, `file`, `rule`, `key` and `message`.

    \b
    Example:
      gridflow validate analysis.oxoflow --profile slurm
    """
    from gridflow.workflow.plan.planner import make_plan
    from gridflow.workflow.run.survey import source_test

    options, problems = read_options(**flags), Problems()
    plan = make_plan(options, problems, source_test)
    try:
        plan = plan and grown_plan(plan)
    except ConfigError as error:
        plan = None
        if not problems.of_level("error"):
            Location(problems, options.file).error(None, error)
    if as_json:
        found = [dataclasses.asdict(problem) for problem in problems.all()]
        click.echo(json.dumps({"valid": plan is not None, "problems": found}, indent=2))
    else:
        print_lines(f"{problem.level}: {problem}" for problem in problems.all())
        verdict = f"valid, with {len(plan.instances):,} instance(s)" if plan else "not valid"
        errors, warnings = len(problems.of_level("error")), len(problems.of_level("warning"))
        click.echo(f"{options.file} is {verdict}: {errors} error(s), {warnings} warning(s)")
    if plan is None:
        raise SystemExit(BadInput.exit_code)


@click.command("dry-run")
@planning_options
@backend_option
@freshness_options
@json_option
def dry_run(as_json: bool, **flags: Any) -> None:
    """Show each instance, with its command, its resources and why it would run.

    The JSON has `workflow`, `directory`, `problems`, `skipped`, `reentry` and `instances`. An instance has `name`,
    `rule`, `command`, `depends_on`, `inputs`, `outputs`, `resources`, `reason`, `will_run` and `may_run`. `will_run`
    is false only if it certainly will not run, and `may_run` is true if that depends on what earlier jobs make.
    `reentry` lists the rules by which the run can grow, each with `rule` and `finds`.

    \b
    Example:
      gridflow dry-run analysis.oxoflow --samples first:2 min_quality=30
    """
    from gridflow.workflow.run.survey import survey
    from gridflow.workflow.show.dry_run import DryRun
    from gridflow.workflow.show.notices import obstacles

    plan, problems = checked_plan(read_options(**flags))
    freshness = survey(plan)
    for obstacle in obstacles(freshness):
        Location(problems, plan.site.options.file).warn(None, f"the run would stop: {obstacle}")
    show_warnings(problems)
    preview = DryRun(freshness)
    print_lines(preview.as_json(problems.all()) if as_json else preview.as_lines())


@click.command()
@planning_options
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(["dot", "mermaid"], case_sensitive=False),
    default="dot",
    help="The language; by default DOT.",
)
@click.option("--instances", is_flag=True, help="Draw each instance, not each rule.")
@click.option("-o", "--output", type=click.File("w", "utf-8"), default="-", help="Write to this file.")
@json_option
def graph(form: str, instances: bool, output: Any, as_json: bool, **flags: Any) -> None:
    """Write the graph of a rule file, in DOT or Mermaid.

    The JSON has `workflow`, `nodes` and `edges`.

    \b
    Example:
      gridflow graph analysis.oxoflow | dot -Tsvg > analysis.svg
    """
    from gridflow.workflow.show.graph import as_dot, as_mermaid, build_graph

    built = build_graph(grown_plan(checked_plan(read_options(**flags))[0]), instances)
    if as_json:
        nodes = [{"name": name, "instances": count} for name, count in built.nodes.items()]
        click.echo(json.dumps({"workflow": built.name, "nodes": nodes, "edges": built.edges}), output)
    else:
        output.writelines(f"{line}\n" for line in (as_dot if form == "dot" else as_mermaid)(built))
