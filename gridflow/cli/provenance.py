"""`gridflow provenance`."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

import click

from gridflow.cli.rule_files import json_option, print_lines
from gridflow.errors import ConfigError


@click.command()
@click.argument("path")
@click.option("-d", "--workdir", type=click.Path(exists=True, file_okay=False), help="Where the rule file ran.")
@json_option
def provenance(path: str, workdir: str | None, as_json: bool) -> None:
    """Show how a file was made, back to its sources.

    Each job has its command, config, environment, times and the digests of its files, as it ran.
    Without --workdir, the run is looked for in the folders above PATH, and then in the current one.

    The JSON has `version` (1), `directory`, `file` and `steps`, the latest first. A step has `instance`, `rule`,
    `serial`, `command`, `config`, `params`, `environment`, `workflow`, `gridflow`, `job_id`, `executor`, `hostname`,
    `start_time`, `end_time`, `inputs`, `outputs`, `depends_on` and `is_complete`. A rule from a repository has
    `origin` too. Times are seconds since 1970.

    A file has `path`, `state` (present, gone or changed), `size`, `modified`, and `sha256` or `md5`. It has `touched`
    if --touch accepted it. Inputs and `file` also have the `made_by` and `serial` of their step, and an `origin`:
    made, edited, supplied or source. One whose origin is absent, or unknown since its glob changed while the job ran,
    has only its path.

    \b
    Example:
      gridflow provenance results/table.tsv
    """
    from gridflow.workflow.show.provenance import Lineage, as_lines
    from gridflow.workflow.show.status import find_state

    if not path:
        raise click.BadParameter("it is empty: name a file", param_hint="PATH")
    folders = []
    for place in [Path(workdir)] if workdir else dict.fromkeys([*Path(path).absolute().parents, Path.cwd()]):
        with contextlib.suppress(ConfigError, PermissionError):
            folders.append(find_state(str(place)))
    errors = []
    for folder in folders or [find_state(workdir or ".")]:
        try:
            lineage = Lineage(folder).of(path)
        except ConfigError as error:
            errors.append(error)
        else:
            print_lines([json.dumps(lineage, indent=2)] if as_json else as_lines(lineage))
            return
    raise errors[0]
