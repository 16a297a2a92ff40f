"""`gridflow run --remote`: stage the rule file's folder, show the run's output and bring the results back."""

from __future__ import annotations

import json
import re
import secrets
import shlex
import sys
import time
from pathlib import Path
from typing import TextIO

from gridflow.errors import ConfigError
from gridflow.remote.connection import Connection
from gridflow.remote.detached import DetachedRun, Progress, pause_after, tells_of_leftovers
from gridflow.remote.paths import STATE
from gridflow.remote.registry import Registry
from gridflow.remote.server_config import load_server_config
from gridflow.remote.shell import RemoteError, Unreachable
from gridflow.remote.sides import note
from gridflow.workflow.run.lock import is_running

_BAD_INPUT = 2
_EXIT_STATUS = {"completed": 0, "cancelled": 130}


def run_and_follow(name: str, rule_file: str, arguments: list[str]) -> int:
    # The remote log mixes output and errors, so the JSON is printed on this side.
    as_json = "--json" in arguments
    run, progress = _run(
        name, rule_file, [word for word in arguments if word != "--json"], sys.stderr if as_json else sys.stdout
    )
    changed = run.mirror.changed_since_sent()
    for warning in note("Changed here since they were sent, so run again to catch up with them", changed):
        _say(warning)
    is_refused = progress.exit_code == _BAD_INPUT
    if _not_here(run) and tells_of_leftovers(progress.log.decode(errors="replace")):
        command = shlex.join(["gridflow", "clean", rule_file, "--leftovers", "--remote", name])
        _say(f"Some files are only on {name}. `{command}`, with this run's profile and values, sees those too.")
    if as_json:
        # After a refusal, the remote status is still that of the run before.
        status = {} if is_refused else progress.status or {}
        print(json.dumps({**status, "state": progress.outcome, "not_fetched": _not_here(run)}))
    if is_refused:
        return _BAD_INPUT
    # A run here would have failed too, had the disk no room for an output.
    return _EXIT_STATUS.get(progress.outcome or "", 1) or int(bool(run.mirror.missing))


def _not_here(run: DetachedRun) -> list[str]:
    return sorted({*run.memory.files.not_fetched, *run.mirror.missing})


def clean_leftovers(name: str, rule_file: str, arguments: list[str], remove: bool) -> tuple[list[str], dict[str, str]]:
    """The leftovers on the cluster, which `remove` deletes there and here; and those that stay, with the reasons."""
    file = Path(rule_file).absolute()
    run = _open(Registry(load_server_config()).for_new_run(name), file, rule_file)
    if run.memory.arguments:
        raise BlockingIOError(f"A run on {name} is going, or has not been fetched: repeat its command first.")
    if not run.memory.ended:
        raise ConfigError(f"{file.parent} has never been run on {name}: leave out --remote.")
    found = run.leftovers([f"./{file.name}", *arguments], remove)
    _say_notes(run)
    if not (isinstance(found, dict) and {"paths", "kept"} <= found.keys()):
        raise RemoteError("The answer of `gridflow clean` is unreadable; are the versions the same?")
    return found["paths"], found["kept"]


def _open(connection: Connection, file: Path, rule_file: str) -> DetachedRun:
    if not file.is_file():
        raise ConfigError(f"There is no rule file {rule_file}.")
    if file.parent.resolve() in (Path.home().resolve(), Path("/")):
        advice = "put the rule file in a folder of its own"
        raise ConfigError(f"All of {file.parent} would be copied to {connection.id}: {advice}.")
    _refuse_if_in_use(file.parent)
    run_id = f"{re.sub(r'[^A-Za-z0-9_-]', '_', file.parent.resolve().name)[:40]}-{secrets.token_hex(4)}"
    return DetachedRun(file.parent, connection, run_id)


def _run(name: str, rule_file: str, arguments: list[str], log: TextIO) -> tuple[DetachedRun, Progress]:
    connection = Registry(load_server_config()).for_new_run(name)
    file = Path(rule_file).absolute()
    run = _open(connection, file, rule_file)
    # Of an option that is given twice the last counts, so the user's own --backend wins.
    command = ["run", f"./{file.name}", "--backend", connection.scheduler, *arguments]
    if run.memory.arguments:
        _say(f"Following the run that was started earlier in {connection.ssh_host}:{run.memory.remote_folder}")
        is_same_command = run.memory.was_started_with(command)
        # If that start never reached the cluster, this command takes its place.
        progress = _follow(run, run.memory.ended + 1, command, log)
        if is_same_command and not run.mirror.has_changes() and progress.outcome != "interrupted":
            return run, progress
    # A connection that does not work at all is an error, not something to wait for.
    run.mark()
    _say_notes(run)
    _say(f"Running in {connection.ssh_host}:{run.memory.remote_folder}")
    run.stage()
    return run, _follow(run, run.memory.ended + 1, command, log)


def _refuse_if_in_use(folder: Path) -> None:
    if is_running(str(folder / STATE)):
        raise BlockingIOError(f"Another run is using {folder}: wait for it, or stop it with `gridflow cancel`.")


def _follow(run: DetachedRun, attempt: int, command: list[str], log: TextIO) -> Progress:
    follower = _Follower(run, attempt, command, log)
    try:
        return follower.to_the_end(cancel=False)
    except KeyboardInterrupt:
        _say("Cancelling the run. A second Ctrl-C leaves it as it is.")
        follower.to_the_end(cancel=True)
        raise


class _Follower:
    def __init__(self, run: DetachedRun, attempt: int, command: list[str], log: TextIO) -> None:
        self._run, self._attempt, self._command, self._log = run, attempt, command, log
        self._shown = 0

    def to_the_end(self, cancel: bool) -> Progress:
        failures = 0
        while True:
            try:
                if (progress := self._step(cancel)).outcome:
                    return progress
                failures = 0
            except Unreachable as error:
                failures += 1
                _say(f"{error} Trying again in {pause_after(failures):.0f} s.")
            time.sleep(pause_after(failures))

    def _step(self, cancel: bool) -> Progress:
        progress = self._run.advance(self._attempt, self._command, cancel)
        if (unseen := progress.log_size - self._shown) > 0:
            print(progress.log[-unseen:].decode(errors="replace"), end="", file=self._log, flush=True)
            self._shown = progress.log_size
        if progress.outcome:
            _refuse_if_in_use(self._run.folder)
            self._run.collect(self._attempt)
            _say(_ending(self._run, progress.outcome))
        _say_notes(self._run)
        return progress


def _ending(run: DetachedRun, outcome: str) -> str:
    if not (count := len(_not_here(run))):
        return f"Run {outcome}; its files are in {run.folder}"
    advice = " The same command tries again." if run.mirror.missing else ""
    return f"Run {outcome} on the cluster, with {count:,} file(s) not fetched; the rest are in {run.folder}.{advice}"


def _say_notes(run: DetachedRun) -> None:
    while run.notes:
        _say(run.notes.pop(0))


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
