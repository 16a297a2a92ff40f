"""`gridflow clean`."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gridflow.cli.rule_files import checked_plan, json_option, planning_options, print_lines, read_options

if TYPE_CHECKING:
    from gridflow.workflow.plan.model import Plan


@click.command()
@planning_options
@click.option("--force", is_flag=True, help="Remove the files. Without it they are only listed.")
@click.option("-n", "--dry-run", is_flag=True, help="Only list the files, even with --force.")
@click.option("--orphans", is_flag=True, help="Only leftovers: chunks marked for cleanup, and *.oxo-failed files.")
@json_option
def clean(force: bool, dry_run: bool, orphans: bool, as_json: bool, **flags: Any) -> None:
    """Remove the outputs of a rule file. Inputs, and whatever is outside the working directory, stay.

    \b
    Example:
      gridflow clean analysis.oxoflow --force
    """
    from gridflow.workflow.run.cleaning import removable

    plan, _ = checked_plan(read_options(**flags))
    paths, kept = removable(plan, orphans)
    if is_removing := force and not dry_run:
        _remove(plan, paths)
    if as_json:
        click.echo(json.dumps({"removed": is_removing, "paths": paths, "kept": kept}))
        return
    print_lines(f"{'removed' if is_removing else 'would remove'} {path}" for path in paths)
    print_lines(f"keeping {path}: {reason}" for path, reason in kept.items())
    click.echo(f"{len(paths):,} path(s) " + ("removed" if is_removing else "to remove; --force removes them"))


def _remove(plan: Plan, paths: Sequence[str]) -> None:
    from gridflow.store.folder import StateFolder
    from gridflow.workflow.run.checkpoint import read_checkpoint
    from gridflow.workflow.run.lock import hold
    from gridflow.workflow.run.outputs import remove

    if not paths:
        return
    folder = StateFolder(plan.directory, plan.site.settings)
    folder.create()
    with hold(folder, lambda: None) as lock:
        if read_checkpoint(folder.path).open_attempts() and set(os.listdir(folder.open)) - {lock.driver.name}:
            raise click.ClickException(
                "jobs of an interrupted run may be writing here: stop them with `gridflow cancel`"
            )
        for path in paths:
            remove(os.path.join(plan.directory, path), lock.confirm)
