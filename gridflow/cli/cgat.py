"""`gridflow cgat`."""

from __future__ import annotations

import os
from importlib.machinery import PathFinder
from importlib.util import find_spec

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("pipeline", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def cgat(pipeline: str, arguments: tuple[str, ...]) -> None:
    """Run a cgat-core pipeline as it is, with all of its jobs sent through gridflow.

    This stands for `python PIPELINE ARGUMENTS`. All that follows the file's name goes to the pipeline, `--help` too.
    The exit status is the pipeline's own.

    \b
    Example:
      gridflow cgat pipeline.py make full -p 20
    """
    from gridflow.cgat.script import become
    from gridflow.config.cgat import not_installed

    if not (find_spec("cgatcore") or PathFinder.find_spec("cgatcore", [os.path.dirname(os.path.realpath(pipeline))])):
        raise not_installed()
    become(pipeline, arguments)
