"""`gridflow report`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from gridflow.model.resources import parse_walltime
from gridflow.model.settings import parse_option


@click.command()
@click.argument("directory", default=".", type=click.Path(exists=True, file_okay=False))
@click.option("--since", metavar="TIME", help="Count only the jobs submitted this recently, such as 12h or 7d.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a page with a timeline and plots."
)
def report(directory: str, since: str | None, as_json: bool, html: Path | None) -> None:
    """Show what each rule or job name asked for, what it used, and what to ask for instead.

    DIRECTORY is where a rule file, a Python pipeline or `gridflow exec` ran. The exit status is 1 if no job is
    recorded there.

    \b
    Example:
      gridflow report --since 7d --html report.html
    """
    from gridflow.report import as_data, read_report
    from gridflow.report.page import render_page
    from gridflow.report.table import table_lines

    found = read_report(directory, None if since is None else parse_option("--since", since, parse_walltime))
    if as_json:
        click.echo(json.dumps(as_data(found), indent=2))
    if not found.groups:
        recently = f" in the last {since}" if since else ""
        raise click.ClickException(f"no jobs are recorded in {found.directory}{recently}")
    if not as_json:
        click.echo("\n".join(table_lines(found)))
    if html:
        html.write_text(render_page(found), encoding="utf-8")
        click.echo(f"Wrote {html}", err=True)
