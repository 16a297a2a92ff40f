"""The arguments and the output that the commands for rule files share."""

from __future__ import annotations

import glob
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gridflow.errors import ConfigError
from gridflow.workflow.read.backend_names import parse_backend
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Level, Problems

if TYPE_CHECKING:
    from gridflow.workflow.plan.model import Plan

F = TypeVar("F", bound=Callable[..., Any])

_OVERRIDE = re.compile(r"([A-Za-z_][\w.-]*)=(.*)", re.S)


def combined(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def parsed_with(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A callback, so that the error of a shared parser names the flag."""

    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except ConfigError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _not_blank(choices: Sequence[str]) -> Sequence[str]:
    """An unset shell variable must not turn a part of the work into all of it."""
    if not all(choice.strip(", ") for choice in choices):
        raise ConfigError("it is empty: give a name, or leave the option out")
    return choices


def _log_more(ctx: click.Context, param: click.Parameter, value: bool) -> None:
    ctx.meta["verbose"] = value
    if value:
        logging.getLogger("gridflow").setLevel(logging.DEBUG)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, expose_value=False, callback=_log_more, help="Log each step and scheduler command."
)
backend_option = click.option(
    "-b",
    "--backend",
    metavar="NAME",
    callback=parsed_with(lambda name: name if name == "auto" else parse_backend(name)),
    help='Use this scheduler, even without a profile; "auto" is the site\'s own.',
)


def planning_options(command: F) -> F:
    return combined(
        click.argument("words", nargs=-1, metavar="[FILE] [KEY=VALUE]..."),
        click.option(
            "-d", "--workdir", type=click.Path(file_okay=False), help="Where to work; by default beside FILE."
        ),
        click.option("--profile", metavar="NAME", help="Apply profiles/NAME.toml from the folder of FILE."),
        click.option(
            "--samples",
            multiple=True,
            metavar="LIST",
            callback=parsed_with(_not_blank),
            help="Names with commas between, first:N, ready, @SHEET (replaces the samples) or +@SHEET (adds to them).",
        ),
        click.option(
            "-t",
            "--target",
            "targets",
            multiple=True,
            metavar="NAME",
            callback=parsed_with(_not_blank),
            help="Only this rule, instance, name prefix or output, with what it needs. Repeatable.",
        ),
        click.option(
            "--module",
            "modules",
            multiple=True,
            metavar="NAME",
            help="Only the rules of this include, with what they need. Repeatable.",
        ),
        click.option(
            "--no-strict", is_flag=True, help="Run commands with `set -e` alone, unless a rule has strict = true."
        ),
        click.option("--skip-ref-build", is_flag=True, help="Build no [[references]]: they are there already."),
        verbose_option,
    )(command)


def freshness_options(command: F) -> F:
    return combined(
        click.option("--rerun", is_flag=True, help="Run even what is up to date."),
        click.option(
            "--force",
            multiple=True,
            metavar="NAME",
            callback=parsed_with(_not_blank),
            help="Run this rule or instance again, and not what comes before it. Repeatable.",
        ),
        click.option("--touch", is_flag=True, help="Accept the outputs that are there as current, and start no job."),
    )(command)


def split_words(words: Sequence[str], is_path: Callable[[str], bool], what: str) -> tuple[str, dict[str, str]]:
    """The one path, by default the current directory, and each KEY=VALUE. `is_path` tells a path with = in it."""
    overrides: dict[str, str] = {}
    paths: list[str] = []
    for word in words:
        if (match := _OVERRIDE.fullmatch(word)) and (paths or not is_path(word)):
            overrides[match[1]] = match[2]
        else:
            paths.append(word)
    if len(paths) > 1:
        raise click.UsageError(f"{paths[1]!r} is neither the one {what} nor KEY=VALUE")
    return paths[0] if paths else ".", overrides


def read_options(words: Sequence[str], **flags: Any) -> Options:
    file, overrides = split_words(words, lambda word: word.endswith(".oxoflow") and os.path.isfile(word), "rule file")
    if flags.get("touch") and (flags.get("rerun") or flags.get("force")):
        raise click.UsageError("--touch starts no job: leave it out, or leave out --force and --rerun")
    flags["samples"] = [_with_absolute_sheet(choice) for choice in flags.get("samples", ())]
    return Options(_default_file(file) if os.path.isdir(file) else file, overrides=overrides, **flags)


def _with_absolute_sheet(choice: str) -> str:
    sign, _, path = choice.partition("@")
    return f"{sign}@{os.path.abspath(os.path.expanduser(path))}" if sign in ("", "+") and path else choice


def _default_file(folder: str) -> str:
    if not (names := sorted(glob.glob("*.oxoflow", root_dir=folder))):
        raise ConfigError(f"there is no *.oxoflow file in {os.path.abspath(folder)}: name the rule file")
    return os.path.normpath(os.path.join(folder, "main.oxoflow" if "main.oxoflow" in names else names[0]))


def checked_plan(options: Options, missing: Level = "warning") -> tuple[Plan, Problems]:
    """The plan, with its warnings shown. Its errors are raised."""
    from gridflow.workflow.plan.planner import make_plan
    from gridflow.workflow.run.survey import source_test

    problems = Problems(missing)
    plan = make_plan(options, problems, source_test)
    show_warnings(problems)
    problems.raise_errors()
    assert plan is not None
    return plan, problems


def grown_plan(plan: Plan) -> Plan:
    """With the samples and files that have been found already, by rules that are up to date."""
    from gridflow.workflow.run.survey import survey

    return survey(plan).plan if plan.questions else plan


def show_warnings(problems: Problems) -> None:
    for warning in problems.new_warnings():
        click.echo(f"warning: {warning}", err=True)


def print_lines(lines: Iterable[str]) -> None:
    """Unlike `click.echo`, this does not flush after each of a million lines."""
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()
