"""`gridflow clean`."""

from __future__ import annotations

import json
from typing import Any

import click

from gridflow.cli.rule_files import checked_plan, json_option, planning_options, print_lines, read_options


@click.command()
@planning_options
@click.option("--force", is_flag=True, help="Remove the files. Without it they are only listed.")
@click.option("-n", "--dry-run", is_flag=True, help="Only list the files, even with --force.")
@click.option("--orphans", is_flag=True, help="Only chunks that are marked for cleanup, and *.oxo-failed files.")
@click.option("--leftovers", is_flag=True, help="Only what was made for samples and rules that are gone or off.")
@click.option("--remote", metavar="NAME", help="With --leftovers: look on this cluster, and remove there and here.")
@json_option
def clean(
    force: bool, dry_run: bool, orphans: bool, leftovers: bool, remote: str | None, as_json: bool, **flags: Any
) -> None:
    """Remove the outputs of a rule file. Inputs, your own files, and all outside the working directory stay.

    In a folder where gridflow has never run, it cannot tell whose an output is, and removes it.
    The exit status is 1 if a run or its jobs may be writing there.

    \b
    Examples:
      gridflow clean analysis.oxoflow --force
      gridflow clean --leftovers
    """
    from gridflow.workflow.run.cleaning import Cleaning, find_removable, remove_all

    if orphans and leftovers:
        raise click.UsageError("--orphans and --leftovers choose different files: give one of them")
    if remote and not leftovers:
        raise click.UsageError("--remote goes only with --leftovers: other files go there once they are removed here")
    options, is_removing = read_options(**flags), force and not dry_run
    if remote:
        from gridflow.cli.run import forwarded
        from gridflow.remote.terminal import clean_leftovers

        arguments = forwarded(click.get_current_context(), options, "force", "dry_run", "leftovers", "as_json")
        paths, kept = clean_leftovers(remote, options.file, arguments, is_removing)
    else:
        plan, _ = checked_plan(options)
        kind = Cleaning.ORPHANS if orphans else Cleaning.LEFTOVERS if leftovers else Cleaning.OUTPUTS
        paths, kept = find_removable(plan, kind)
        if is_removing and paths:
            paths, kept = remove_all(plan, kind)
    if as_json:
        click.echo(json.dumps({"removed": is_removing, "paths": paths, "kept": kept}))
        return
    print_lines(f"{'removed' if is_removing else 'would remove'} {path}" for path in paths)
    print_lines(f"keeping {path}: {reason}" for path, reason in kept.items())
    click.echo(f"{len(paths):,} path(s) " + ("removed" if is_removing else "to remove; --force removes them"))
