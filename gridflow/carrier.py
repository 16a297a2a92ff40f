"""The background process that drives detached work: `python -m gridflow.carrier STATE DIRECTORY KEY [DRIVER]`.

It takes over KEY, and whatever else of the same login has lost its driver. It ends when all of that has.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gridflow import process
from gridflow.call import attach, launch
from gridflow.engine import carriers
from gridflow.engine.attempt import LiveAttempt
from gridflow.errors import ConfigError, Replaced
from gridflow.job import Job
from gridflow.model import Request
from gridflow.model.settings import Settings
from gridflow.store.detached import Detached, unended_keys
from gridflow.store.disks import is_on_network
from gridflow.store.files import file_status, read_text, replace_file
from gridflow.store.folder import StateFolder
from gridflow.store.liveness import is_alive
from gridflow.store.tasks import settings_from_json

logger = logging.getLogger("gridflow.carrier")

_PAUSE, _PAUSE_ON_NETWORK = 0.25, 2.0
_PATIENCE_WITH_ANOTHER = 10.0
# A local statement that another process has started is seen to end only by a poll.
_LOCAL_POLL_INTERVAL = 1.0


class Carrier:
    def __init__(self, folder: StateFolder, login: str) -> None:
        self._folder, self._login = folder, login
        self._known: dict[str, Detached] = {}
        self._passed: set[str] = set()
        self._jobs: dict[str, Job] = {}
        self._pause = _PAUSE_ON_NETWORK if is_on_network(folder.path) else _PAUSE
        self._home: str | None = None
        self.trouble: BaseException | None = None

    def carry(self, program: str | None) -> None:
        """`program` is the driver whose end has started this process."""
        while program and is_alive(self._folder, program) and unended_keys(self._folder):
            time.sleep(self._pause)
        if self._is_left_to_another():
            return
        while True:
            began = time.monotonic()
            with contextlib.suppress(OSError):
                if self._home and not file_status(self._home):
                    sys.exit(f"{self._folder.path} has been moved or removed")
                for detached, owners in self._uncarried():
                    self._take(detached, owners)
            for key, job in list(self._jobs.items()):
                if job.done():
                    self.trouble = (None if job._outcome else job.exception()) or self.trouble
                    del self._jobs[key]
            if not self._jobs:
                return
            time.sleep(max(self._pause, 10 * (time.monotonic() - began)))

    def _is_left_to_another(self) -> bool:
        """So that twenty commands in a row leave one process, and not twenty."""
        other, deadline = read_text(self._sign) or "", time.monotonic() + _PATIENCE_WITH_ANOTHER
        while other and is_alive(self._folder, other) and time.monotonic() < deadline:
            if not self._uncarried():
                return True
            time.sleep(self._pause)
        return False

    @property
    def _sign(self) -> str:
        return f"{self._folder.detached}/carrier.{self._login}"

    def _uncarried(self) -> list[tuple[Detached, list[str]]]:
        """Those of this login whose driver is known to be dead, each with its owners, the oldest first."""
        found = []
        for key in unended_keys(self._folder) - self._passed:
            detached = self._known.setdefault(key, Detached(self._folder, key))
            try:
                if not detached.is_published:
                    continue
                if detached.is_run or detached.about["login"] != self._login:
                    self._passed.add(key)
                elif detached.is_carried(owners := detached.owners()) is False:
                    found.append((detached, owners))
            except ConfigError as error:
                self._pass_over(detached, error)
        return sorted(found, key=lambda pair: pair[0].about["time"])

    def _take(self, detached: Detached, former: list[str]) -> None:
        try:
            if (work := detached.work()) is not None:
                self._take_jobs(detached, former, work)
        except (ConfigError, FileNotFoundError) as error:
            self._pass_over(detached, error)

    def _pass_over(self, detached: Detached, error: Exception) -> None:
        logger.error("%s: %s", detached.key, error)
        self._passed.add(detached.key)
        self.trouble = error

    def _take_jobs(self, detached: Detached, former: list[str], work: Mapping[str, Any]) -> None:
        tasks, ended = attach.tasks_to_carry(detached, work), detached.ended()
        after = [
            self._jobs.get(one.job_key(index)) or attach.follow(one, [index])[0]
            for one, index in detached.those_before()
        ]
        service, attempts = launch.service_of(self._folder), {}
        requests: dict[int, Request] = {}
        for index, (task, backend) in tasks.items():
            if id(task.request) not in requests:
                requests[id(task.request)] = _watched_closely(task.request)
                # It was checked when it was detached. This shows the backend its queues, which limit a retry.
                with contextlib.suppress(ConfigError):
                    backend.prepare(task.request)
            if index not in ended:
                job, request = Job(service), requests[id(task.request)]
                job._label, task = task.label, replace(task, request=request)
                attempts[index] = LiveAttempt(task, job, backend, time.time(), request.resources, after=after)
        # Only while it is held can a driver on another host tell whether this one lives.
        service.driver.hold()
        self._home = service.driver.home
        try:
            if detached.take(former, service.driver.name):
                self._passed.add(detached.key)
                try:
                    service.take_over(detached, attempts, former) if attempts else detached.finish()
                except (ConfigError, OSError) as error:
                    # An owner that lived on without driving its jobs would keep every other driver from them.
                    sys.exit(str(error))
                self._jobs.update((detached.job_key(index), attempt.job) for index, attempt in attempts.items())
                if read_text(self._sign) != service.driver.name:
                    replace_file(self._sign, service.driver.name)
        finally:
            service.driver.let_go()


def _watched_closely(request: Request) -> Request:
    interval = min(request.settings.poll_interval, _LOCAL_POLL_INTERVAL)
    return replace(request, settings=replace(request.settings, poll_interval=interval)) if request.local else request


def _main(state: str, directory: str, key: str, program: str | None = None) -> int:
    process.main_file = ""
    wanted = Detached(StateFolder(directory, Settings(), path=state), key)
    about: dict[str, Any] = wanted.about if wanted.is_published else {"settings": {}, "login": carriers.login()}
    folder = StateFolder(directory, settings_from_json(about["settings"]), path=state)
    if about.get("is_run"):
        from gridflow.cli.detached_run import carry

        carry(Detached(folder, key))
        return 0
    logging.basicConfig(format=f"%(asctime)s {os.uname().nodename} %(process)d %(levelname)s: %(message)s")
    carrier = Carrier(folder, about["login"])
    carrier.carry(program)
    if carrier.trouble:
        raise carrier.trouble
    return 0


if __name__ == "__main__":
    try:
        sys.exit(_main(*sys.argv[1:]))
    except Replaced:
        sys.exit(0)
    except (ConfigError, OSError) as error:
        sys.exit(str(error))
