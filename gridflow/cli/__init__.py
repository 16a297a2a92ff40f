"""The `gridflow` command. Each subcommand is imported only when it is asked for."""

from __future__ import annotations

import importlib
import logging
import sys
from typing import Any

import click

from gridflow import __version__, process
from gridflow.errors import BackendError, ConfigError

_COMMANDS = {
    "run": "run:run",
    "resume": "run:resume",
    "validate": "plan:validate",
    "dry-run": "plan:dry_run",
    "graph": "plan:graph",
    "status": "status:status",
    "provenance": "provenance:provenance",
    "clean": "clean:clean",
    "cluster": "cluster:cluster",
    "exec": "execute:execute",
    "cgat": "cgat:cgat",
    "jobs": "jobs:jobs",
    "wait": "wait:wait",
    "logs": "logs:logs",
    "cancel": "cancel:cancel",
    "report": "report:report",
    "doctor": "doctor:doctor",
    "serve": "serve:serve",
    "users": "serve:users",
}
_ALIASES = {"check": "validate"}

INTERRUPTED = 130


class BadInput(click.ClickException):
    exit_code = 2


class Group(click.Group):
    """Lists each command with the whole of its first sentence, which click would cut at the end of the line."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        with formatter.section("Commands"):
            formatter.write_dl([(name, one.get_short_help_str(sys.maxsize)) for name, one in commands.items() if one])


class _Commands(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (place := _COMMANDS.get(_ALIASES.get(cmd_name, cmd_name))):
            return None
        module, _, name = place.partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise BadInput(str(error)) from None
        except BrokenPipeError:
            raise
        except (OSError, BackendError) as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="gridflow")
def main() -> None:
    """Run shell statements and rule files on a cluster's scheduler, or on this machine.

    The exit status is 0 for success, 1 for a failure, 2 for bad input and 130 after Ctrl-C.

    \b
    Example:
      gridflow run analysis.oxoflow --backend slurm
    """
    logging.basicConfig(format="%(levelname)s: %(message)s")
    process.main_file = ""
