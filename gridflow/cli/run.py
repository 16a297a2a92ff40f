"""`gridflow run` and `gridflow resume`."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from gridflow.cli.rule_files import (
    backend_option,
    checked_plan,
    combined,
    freshness_options,
    parsed_with,
    planning_options,
    read_options,
    split_words,
    verbose_option,
)
from gridflow.errors import BackendError, ConfigError
from gridflow.model.resources import parse_memory, parse_walltime
from gridflow.workflow.read.options import Options

# Flags that are settings by another name.
_SETTINGS = ("max_threads", "max_memory", "max_submitted", "environment_cache")


def _memory_limit(text: str) -> int | None:
    return None if text == "0" else parse_memory(text)


def _time_limit(text: str) -> int | None:
    return None if text == "0" else parse_walltime(f"{text}s" if text.isdecimal() else text)


_running_options = combined(
    click.option(
        "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Jobs at once; locally, by default, the cores."
    ),
    click.option("-k", "--keep-going", is_flag=True, help="After a failure, go on with what does not need it."),
    click.option("--max-submitted", type=click.IntRange(1), metavar="N", help="Jobs in the scheduler's queue at once."),
    click.option("--max-threads", type=click.IntRange(0), metavar="N", help="Threads for all local jobs; 0 detects."),
    click.option(
        "--max-memory",
        metavar="SIZE",
        callback=parsed_with(_memory_limit),
        help="Memory for all local jobs; 0 detects.",
    ),
    click.option(
        "-r",
        "--retry",
        "--retries",
        "retries",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Further tries, for rules that set none.",
    ),
    click.option(
        "--timeout",
        metavar="TIME",
        callback=parsed_with(_time_limit),
        help="The time limit of rules that set none; a bare number is seconds.",
    ),
    click.option("--skip-env-setup", is_flag=True, help="Build no software environments: they are there already."),
    click.option(
        "--cache-dir",
        "environment_cache",
        type=click.Path(file_okay=False),
        help="Where built environments are kept.",
    ),
    click.option("--json", "as_json", is_flag=True, help="At the end, print what `status --json` would."),
)


@click.command()
@planning_options
@backend_option
@_running_options
@freshness_options
@click.option("--resume-failed", is_flag=True, expose_value=False, help="Accepted for oxo-flow: every run does this.")
@click.option("--remote", metavar="NAME", help="Run on this registered cluster, over SSH.")
@click.option("--detach", is_flag=True, help="Go on in the background, and print a key for `gridflow wait`.")
@click.pass_context
def run(ctx: click.Context, /, as_json: bool, remote: str | None, detach: bool, **flags: Any) -> None:
    """Run what a rule file lacks: on this machine, or on the cluster of a profile.

    Ctrl-C cancels the jobs. If the command is killed instead, they run on, and the next run adopts them.

    The exit status is 1 if a required instance failed, the run was cancelled, or a leftover or protected file is in
    the way. It is also 1 if another run has the folder, or another rule file has a job in flight on the same files.

    The JSON is that of `status`, plus `ran`, the number of instances that were due. A run that cannot go on prints
    `state` and `error`.

    \b
    Examples:
      gridflow run analysis.oxoflow -j 8
      gridflow run analysis.oxoflow --profile slurm -k min_quality=30
    """
    settings = _take_settings(flags)
    options = read_options(settings=settings, **flags)
    if detach and remote:
        raise click.UsageError("a remote run goes on without this command anyway: leave out --detach")
    if detach:
        from gridflow.cli.detached_run import start

        words = [os.path.abspath(options.file), *_as_arguments(ctx, options, ctx.params, "detach")]
        ctx.exit(start(checked_plan(options, missing="error")[0], words, as_json))
    if remote:
        from gridflow.remote import run_remote

        ctx.exit(run_remote(remote, options.file, forwarded(ctx, options)))
    _run(ctx, options, as_json)


@click.command()
@click.argument("words", nargs=-1, metavar="[CHECKPOINT] [KEY=VALUE]...")
@_running_options
@verbose_option
@click.pass_context
def resume(ctx: click.Context, /, words: Sequence[str], as_json: bool, **flags: Any) -> None:
    """Go on with a folder's last run, with the options that it had.

    CHECKPOINT is a working directory or the checkpoint in it; by default the current directory.
    A sensitive value is not kept, so pass it again as KEY=VALUE.

    \b
    Example:
      gridflow resume .gridflow/checkpoint.jsonl
    """
    from gridflow.workflow.run.checkpoint import read_header
    from gridflow.workflow.show.status import find_state

    checkpoint, overrides = split_words(words, os.path.exists, "checkpoint")
    folder = find_state(checkpoint)
    directory = folder.directory
    last = Options(**read_header(folder.path)["options"])
    settings = {**last.settings, **_take_settings(flags)}
    file = os.path.relpath(os.path.join(directory, last.file))
    given = {name: value for name, value in flags.items() if value}
    given["overrides"] = {**last.overrides, **overrides}
    _run(ctx, dataclasses.replace(last, file=file, workdir=directory, settings=settings, **given), as_json)


def _take_settings(flags: dict[str, Any]) -> dict[str, Any]:
    flags["environment_cache"] = flags["environment_cache"] and os.path.abspath(flags["environment_cache"])
    return {f"cluster_{name}": value for name in _SETTINGS if (value := flags.pop(name))}


def _run(ctx: click.Context, options: Options, as_json: bool) -> None:
    from gridflow.workflow.run.session import run_plan
    from gridflow.workflow.show.progress import open_view

    try:
        plan, _ = checked_plan(options, missing="error")
        # The carrier of a detached run brings its own view.
        status = run_plan(plan, ctx.obj or open_view(ctx.meta["verbose"]), with_instances=as_json)
    except (ConfigError, BackendError, OSError, KeyboardInterrupt) as error:
        if as_json:
            state = "cancelled" if isinstance(error, KeyboardInterrupt) else "failed"
            click.echo(json.dumps({"state": state, "error": str(error) or "interrupted by Ctrl-C"}))
        raise
    if as_json or not options.touch:
        click.echo(json.dumps(status) if as_json else _last_words(status))
    ctx.exit(0 if status["state"] == "completed" or options.touch else 1)


def _last_words(status: Mapping[str, Any]) -> str:
    from gridflow.workflow.show.progress import summary

    if not status["ran"]:
        return f"{status['workflow']} is up to date: nothing to do ({summary(status['counts'])})"
    advice = "" if status["state"] == "completed" else "; `gridflow resume` goes on from here"
    return f"{status['workflow']} {status['state']}: {summary(status['counts'])}{advice}"


def forwarded(ctx: click.Context, options: Options, *left_out: str) -> list[str]:
    """The arguments of this command, less the file, --remote and the parameters that are named."""
    if options.workdir:
        raise click.UsageError("--remote works in a copy of the rule file's folder: leave out --workdir")
    values = {**ctx.params, "samples": [choice.replace(f"@{options.home}/", "@") for choice in options.samples]}
    return _as_arguments(ctx, options, values, "remote", *left_out)


def _as_arguments(ctx: click.Context, options: Options, values: Mapping[str, Any], *left_out: str) -> list[str]:
    arguments = ["--verbose"] * ctx.meta["verbose"]
    for param in ctx.command.params:
        value = values.get(param.name or "")
        if isinstance(param, click.Option) and param.name not in left_out and value:
            flag = next(option for option in param.opts if option.startswith("--"))
            arguments += (
                [flag] if param.is_flag else [f"{flag}={item}" for item in (value if param.multiple else [value])]
            )
    return [*arguments, *(f"{key}={value}" for key, value in options.overrides.items())]
