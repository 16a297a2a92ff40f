"""`gridflow serve` and `gridflow users`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from gridflow.errors import ConfigError

if TYPE_CHECKING:
    from gridflow.web.accounts import Accounts

_config_option = click.option(
    "--config", metavar="FILE", help="The server's config file.  [default: ~/.config/gridflow/server.toml]"
)
_stdin_option = click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")


def _need_web_extra() -> None:
    if missing := [name for name in ("fastapi", "uvicorn", "jinja2", "argon2") if find_spec(name) is None]:
        raise click.ClickException(
            f"This command needs gridflow's `web` extra ({', '.join(missing)} not found)."
            ' In gridflow\'s source folder, run: pip install ".[web]"'
        )


@click.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="0 takes any free port.  [default: 8765]")
@click.option(
    "--mode",
    type=click.Choice(["personal", "team", "hpc"], case_sensitive=False),
    help="personal: only you, by a token in the address. team: accounts. hpc: accounts, and runs on the server"
    " itself go to its scheduler.  [default: personal]",
)
@click.option(
    "--watch",
    metavar="DIR",
    multiple=True,
    type=click.Path(exists=True, file_okay=False),
    help="Also show the jobs that scripts and terminals start from this folder. Repeat it for more folders.",
)
@_config_option
def serve(host: str | None, port: int | None, mode: str | None, watch: tuple[str, ...], config: str | None) -> None:
    """Start and watch runs from a browser, here or on a cluster over SSH.

    Stopping the server stops no run; it takes them up again when it restarts.

    \b
    Example:
      gridflow serve --watch .
    """
    _need_web_extra()
    from gridflow.remote.server_config import load_server_config
    from gridflow.web import serving

    settings = load_server_config(config, host=host, port=port, mode=mode, watch=watch or None)
    serving.serve(settings, lambda address: click.echo(f"gridflow is serving in {settings.mode} mode at {address}"))


@click.group()
def users() -> None:
    """Manage the accounts of a server in team or hpc mode.

    \b
    Example:
      gridflow users add admin --admin
    """


@contextmanager
def _accounts(config: str | None) -> Iterator[Accounts]:
    _need_web_extra()
    from pydantic import ValidationError

    from gridflow.remote.connection import explain
    from gridflow.remote.server_config import load_server_config
    from gridflow.web.accounts import Accounts
    from gridflow.web.database import open_database
    from gridflow.web.refusals import Refusal

    try:
        yield Accounts(open_database(load_server_config(config)))
    except Refusal as error:
        raise ConfigError(str(error)) from None
    except ValidationError as error:
        raise ConfigError(explain(error.errors())) from None


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True))


@users.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="The user may change connections and accounts, and sees every run.")
@_stdin_option
@_config_option
def add(name: str, admin: bool, password_stdin: bool, config: str | None) -> None:
    """Add an account. Example: gridflow users add admin --admin"""
    with _accounts(config) as accounts:
        from gridflow.web.schemas import NewUser

        accounts.add(NewUser(name=name, password=_password(password_stdin), admin=admin))
    click.echo(f"Added {'the admin' if admin else 'the user'} {name}.")


@users.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_config_option
def list_users(as_json: bool, config: str | None) -> None:
    """List the accounts. Example: gridflow users list"""
    import json

    with _accounts(config) as accounts:
        found = accounts.users()
    if as_json:
        click.echo(json.dumps([user.model_dump() for user in found]))
        return
    for user in found:
        click.echo(f"{user.name} (admin)" if user.admin else user.name)


@users.command()
@click.argument("name")
@_stdin_option
@_config_option
def password(name: str, password_stdin: bool, config: str | None) -> None:
    """Set a new password. Example: gridflow users password admin"""
    with _accounts(config) as accounts:
        accounts.set_password(accounts.named(name), _password(password_stdin))
    click.echo(f"Changed the password of {name}.")


@users.command()
@click.argument("name")
@_config_option
def token(name: str, config: str | None) -> None:
    """Print a new API token for a user. Example: gridflow users token admin"""
    with _accounts(config) as accounts:
        click.echo(accounts.issue(accounts.named(name), "gridflow users token").token)


@users.command()
@click.argument("name")
@_config_option
def remove(name: str, config: str | None) -> None:
    """Remove an account; its runs stay. Example: gridflow users remove student"""
    with _accounts(config) as accounts:
        accounts.remove(accounts.named(name))
    click.echo(f"Removed {name}.")
