"""Imports gridflow once, and forks a `gridflow` command for each request. Importing costs more than a small run.

A request is one line of JSON on standard input. The replies are the command's process id, and then its exit status.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

import pydantic

import gridflow
from gridflow import cli, process

_PACKAGES = ("cli", "workflow", "engine", "backends.local", "environments", "schedulers", "store", "remote")


def load() -> None:
    for name in _PACKAGES:
        package = importlib.import_module(f"gridflow.{name}")
        for module in pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}."):
            with contextlib.suppress(ImportError):
                importlib.import_module(module.name)
    models = pydantic.BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild(raise_errors=False)
    # A remote run would otherwise idle for seconds after its few milliseconds of work.
    sys.modules["gridflow.remote.detached"].POLL_SECONDS = 0.7
    assert threading.active_count() == 1, "a fork would lose a thread"
    gc.freeze()


def become_command(request: dict[str, Any]) -> NoReturn:
    os.setsid()
    os.chdir(request["folder"])
    os.environ.update(request["variables"])
    Path(os.environ["CONTROL"], "driver").write_text(f"{os.getpid()}\n")
    for number, path in enumerate((os.devnull, request["stdout"], request["stderr"])):
        os.dup2(opened := os.open(path, os.O_RDWR | os.O_CREAT), number)
        os.close(opened)
    # Or gridflow would take this process for a worker of the server, and all commands for one program.
    process.FIRST_PID, process.FAMILY = os.getpid(), os.urandom(4).hex()
    sys.argv = ["gridflow", *request["arguments"]]
    status = 1
    try:
        cli.main(prog_name="gridflow")
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
    # What Python does at its exit, without the slow freeing of every module.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def serve() -> None:
    load()
    print(gridflow.__file__, flush=True)
    while line := sys.stdin.readline():
        if not (pid := os.fork()):
            become_command(json.loads(line))
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()
