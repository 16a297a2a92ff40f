"""Keeps a driver running until it has every result, and strikes it, its jobs and the controller meanwhile.

It restarts only the testbed's daemons, and strikes only the jobs of its own folder. The seed fixes the order of the
faults. Where each lands, and how many a run meets, depends on timing.
"""

from __future__ import annotations

import contextlib
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil

from scripts.chaos_run import clients
from scripts.chaos_run.evidence import Blow, Evidence, Handover, read_runs, read_tries
from scripts.chaos_run.function import job_in
from scripts.chaos_run.notebook import Notebook
from scripts.rig.queues import queue_of
from scripts.rig.testbed import SITES, Testbed, make_environment, python_module, wait_for
from scripts.rig.workers import workers_of

# The defaults suit jobs of hours; these let a run see many recoveries in a few minutes.
_SETTINGS = {"POLL_INTERVAL": "1s", "RETRY_DELAY": "1s", "ACCOUNTING_INTERVAL": "2s", "LATENCY_WAIT": "10s"}
_MEAN_PAUSE = 2.0
_STALL_SECONDS = 240
_MOST_CRASHES = 5
_SECONDS_TO_LEAVE = 30
# After a restart, Grid Engine's node looks once a minute for the end of the jobs that it took over, and its
# controller can list a finished DRMAA job for ten.
_SECONDS_TO_LEAVE_BY_SITE = {"sge": 150, "sge-drmaa": 660}


class Harness:
    def __init__(self, testbed: Testbed, site: str, folder: Path, seed: int, size: int) -> None:
        self.deeds: Counter[str] = Counter()
        self._testbed, self._folder, self._seed = testbed, folder, seed
        self._scheduler = SITES[site][0]
        self._queue = queue_of(self._scheduler, testbed, folder)
        self._chance = random.Random(seed)
        self._evidence = Evidence(size)
        self._notebook = Notebook(folder)
        self._variables = make_environment(testbed, site, folder)
        self._variables |= {f"GRIDFLOW_CLUSTER_{key}": value for key, value in _SETTINGS.items()}
        self._released = folder / "released"
        self._seconds_to_leave = _SECONDS_TO_LEAVE_BY_SITE.get(site, _SECONDS_TO_LEAVE)
        self._life = 0
        self._driver: subprocess.Popen[bytes]
        (folder / "runs").mkdir()
        shutil.copy(Path(__file__).with_name("statement.sh"), folder)
        clients.install(self._scheduler, folder, self._chance)

    def run(self, show_progress: Callable[[int], None]) -> Evidence:
        evidence = self._evidence
        self._start_driver()
        try:
            self._strike_until_done(show_progress)
            wait_for(self._has_emptied, self._seconds_to_leave)
            evidence.left_in_queue = [self._queue.name(element) for element in self._queue.elements()]
        finally:
            self._driver.kill()
            self._driver.wait()
            self._queue.clear()
        self.deeds += clients.count_faults(self._folder)
        evidence.answers = self._notebook.answers()
        evidence.runs, evidence.tries = read_runs(self._folder), read_tries(self._folder)
        return evidence

    def _has_emptied(self) -> bool:
        # Slurm also requeues a job that has just ended, and holds it for two minutes before it can see that it is done.
        self._queue.hasten()
        return not self._queue.elements()

    def _strike_until_done(self, show_progress: Callable[[int], None]) -> None:
        answered, last_progress = 0, time.monotonic()
        for _ in self._strikes():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._driver.wait(self._chance.expovariate(1 / _MEAN_PAUSE))
            if self._driver.returncode == 0:
                return
            if self._driver.returncode is not None:
                self._evidence.crashes.append(f"life {self._life} ended with status {self._driver.returncode}")
                self._replace_driver()
            self._queue.hasten()
            if (count := len(self._notebook.answers())) > answered:
                answered, last_progress = count, time.monotonic()
                show_progress(count)
            if time.monotonic() - last_progress > _STALL_SECONDS or len(self._evidence.crashes) >= _MOST_CRASHES:
                return

    def _strikes(self) -> Iterator[None]:
        """Deal one fault at each step, in shuffled rounds. One that finds no target is dealt again in its round."""
        faults: list[Callable[[], bool]] = [
            *(partial(self._kill_driver, sign) for sign in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)),
            self._restart_controller,
            *[self._cancel, self._requeue] * 3,
            *[self._kill_worker] * 2,
        ]
        while True:
            deck = self._chance.sample(faults, len(faults))
            for fault in deck:
                yield
                if not fault() and len(deck) < 2 * len(faults):
                    deck.append(fault)
            self._released.touch()

    def _start_driver(self) -> None:
        self._life += 1
        command = python_module("chaos_run.driver", str(self._seed), str(self._evidence.size), str(self._life))
        with open(self._folder / "driver.log", "a") as log:
            self._driver = subprocess.Popen(
                # Under nohup, the driver would inherit deafness to SIGHUP.
                ["env", "--default-signal", *command],
                cwd=self._folder,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _replace_driver(self) -> None:
        tries = read_tries(self._folder)
        for numbers in self._notebook.open_calls(self._life):
            if all(number in tries and tries[number][-1].state.is_final for number in numbers):
                self._evidence.handovers.append(Handover(time.time(), tuple(numbers)))
        self._start_driver()

    def _kill_driver(self, sign: signal.Signals) -> bool:
        if self._driver.poll() is not None:
            return False
        # A dropped connection hangs up on the whole group; `kill` leaves the driver's commands running.
        (os.killpg if sign is signal.SIGHUP else os.kill)(self._driver.pid, sign)
        self._driver.wait()
        self._did(f"driver killed by {sign.name}")
        self._replace_driver()
        return True

    def _restart_controller(self) -> bool:
        self._testbed.stop_controller(self._scheduler)
        try:
            self._did("controller restarted")
            time.sleep(self._chance.uniform(0, 3))
            if self._chance.random() < 0.3:
                self._kill_driver(signal.SIGKILL)
                time.sleep(self._chance.uniform(0, 3))
        finally:
            self._testbed.start_controller(self._scheduler)
        return True

    def _cancel(self) -> bool:
        if not (elements := self._queue.elements()):
            return False
        element = self._chance.choice(elements)
        # In the first round this could take all the held statements, and a short run would end before its faults.
        is_whole = self._chance.random() < 0.15 and self._released.exists()
        name = element.job if is_whole else self._queue.name(element)
        blow = Blow(time.time(), element.job, "" if is_whole else element.index)
        if not self._queue.cancel(name):
            return False
        self._evidence.cancels.append(blow)
        self._did("job cancelled", name)
        return True

    def _requeue(self) -> bool:
        if not (running := [element for element in self._queue.elements() if element.is_running]):
            return False
        element = self._chance.choice(running)
        blow = Blow(time.time(), element.job, element.index)
        if not self._queue.requeue(element):
            return False
        self._evidence.requeues.append(blow)
        self._did("job requeued", self._queue.name(element))
        return True

    def _kill_worker(self) -> bool:
        if not (workers := workers_of(self._folder)):
            return False
        try:
            worker = psutil.Process(self._chance.choice(workers))
            blow = Blow(time.time(), *job_in(worker.environ()))
            worker.kill()
        except psutil.Error:
            return False
        self._evidence.kills.append(blow)
        self._did("worker killed", f"{blow.job} {blow.index}")
        return True

    def _did(self, deed: str, detail: str = "") -> None:
        self.deeds[deed] += 1
        with open(self._folder / "driver.log", "a") as log:
            print(f"{time.time():.3f} HARNESS {deed} {detail}", file=log)
