"""`gridflow doctor`."""

from __future__ import annotations

import dataclasses
import itertools
import json
import logging
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from gridflow.model.resources import parse_walltime
from gridflow.model.settings import parse_option

if TYPE_CHECKING:
    from gridflow.doctor import Finding

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}
_WIDTH = 110


@click.command()
@click.option("--submit", is_flag=True, help="Also send one tiny job by each available path.")
@click.option("--wait", default="2m", show_default=True, metavar="TIME", help="How long each of those jobs may take.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.pass_context
def doctor(ctx: click.Context, submit: bool, wait: str, as_json: bool) -> None:
    """Show what gridflow finds here and why: the scheduler, DRMAA, accounting and the settings.

    Run it first at a new site, and paste its output into a bug report. The exit status is 1 if it finds a problem.
    A check that fails does not stop the others, and a scheduler's command gets at most 20 seconds.

    --submit tries this machine, the scheduler's commands or Kubernetes, and DRMAA. Each job must complete, see the
    working directory, report its peak memory, and turn up in accounting within 15 seconds.

    Variables given to jobs, values named like secrets and passwords in URLs are shown as <hidden>. Paths, hosts,
    queues and accounts stay, so read the output before you publish it.

    The JSON has `ok` and `findings`. A finding has `section`, `topic`, `text` and a `level`: ok, note or problem.

    \b
    Example:
      gridflow doctor --submit
    """
    from gridflow.doctor import examine

    seconds = parse_option("--wait", wait, parse_walltime)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_without_secrets)
    examined = examine(seconds if submit else None)
    findings = list(examined if as_json else _shown(examined))
    problems = sum(finding.level == "problem" for _, finding in findings)
    if as_json:
        listed = [{"section": section, **dataclasses.asdict(finding)} for section, finding in findings]
        click.echo(json.dumps({"ok": not problems, "findings": listed}, indent=2))
    elif problems:
        click.echo(f"Problems found: {problems}.")
    else:
        click.echo("No problems found." if submit else "No problems found. To try real jobs, add --submit.")
    ctx.exit(1 if problems else 0)


def _shown(findings: Iterable[tuple[str, Finding]]) -> Iterator[tuple[str, Finding]]:
    """Prints each finding as it comes, so that the output shows which check hangs."""
    for section, entries in itertools.groupby(findings, key=lambda entry: entry[0]):
        click.secho(section, bold=True)
        for _, finding in entries:
            lines = [
                part
                for line in f"{finding.topic}: {finding.text}".splitlines()
                for part in textwrap.wrap(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
            ]
            click.echo(f"  {click.style(f'{finding.level:8}', fg=_COLOURS[finding.level])}" + f"\n{'':12}".join(lines))
            yield section, finding
        click.echo()


def _without_secrets(record: logging.LogRecord) -> bool:
    from gridflow.doctor.secrets import redact

    record.msg, record.args = redact(record.getMessage()), None
    return True
