"""Drives a backend without the engine, and puts commands of the test's own on PATH."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil

from gridflow.backends import selection
from gridflow.config import load_settings
from gridflow.model import Request, Task
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers.base import Inquiry, JobSpec, Reply
from gridflow.store.folder import StateFolder
from gridflow.store.submission import Submission
from tests.testbed import until

TOKEN = "abcdef123456"
REAL_SITES = ["slurm", "slurm-drmaa", "sge", "sge-drmaa"]


class Script:
    """An `Ask` that gives these replies in turn, the last one for ever. Text stands for a successful reply."""

    def __init__(self, *replies):
        self.replies = [Reply(0, reply) if isinstance(reply, str) else reply for reply in replies]
        self.commands = []

    def __call__(self, argv, stdin=None):
        self.commands.append(list(argv))
        return self.replies[min(len(self.commands), len(self.replies)) - 1]


def spec(count=1, settings=None, folder="/data", **resources):
    script, log = f"{folder}/{TOKEN}/job.sh", f"{folder}/log"
    return JobSpec("align", TOKEN, Resources(**resources), settings or Settings(), folder, script, log, count)


def request(resources=None, directory=None, **settings):
    loaded = load_settings({f"cluster_{key}": value for key, value in settings.items()})
    return Request(str(directory or os.getcwd()), tuple(os.environ.items()), resources or Resources(), loaded)


class Submitted:
    """One submission on the backend that selection picks."""

    def __init__(self, statements, resources=None, name="probe", directory=None, **settings):
        asked = request(resources, directory, **settings)
        folder = StateFolder(asked.directory, asked.settings)
        folder.create()
        self.backend = selection.choose(asked)
        self.request = self.backend.prepare(asked)
        token, size = os.urandom(6).hex(), len(statements)
        shape = (f"{folder.path}/by-hand", token, self.backend.name, name, asked.resources, size, size)
        self.submission = Submission(*shape, has_workers=self.backend.has_workers)
        for part in ("inbox", "work", "logs"):
            os.makedirs(f"{self.submission.home}/{part}", exist_ok=True)
        self.submission.create()
        tasks = [Task(statement, statement, self.request) for statement in statements]
        receipt = self.backend.submit(self.submission, self.request, tasks, lambda statuses: None)
        self.job, self.executor = receipt.job, receipt.executor
        self.elements = [self.backend.element_id(self.submission, self.job, position) for position in range(size)]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.backend.cancel([self.job])

    def listed(self, position=0):
        return self.backend.poll({self.job: self.submission}).statuses.get(self.elements[position])

    def accounted(self, position=0):
        inquiry = Inquiry(self.job, None, self.submission.resources, (self.elements[position],))
        status = self.backend.account([inquiry]).get(self.elements[position])
        return status if status and status.state.is_final else None

    def ending(self, position=0):
        def final():
            status = self.listed(position) or self.accounted(position)
            return status if status and status.state.is_final else None

        return self.backend.explain(self.submission, position, until(final))

    def stdout(self, position=0):
        return Path(f"{self.submission.log(position)}.out").read_text()


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def described(site, job):
    """What the real scheduler says that a job was given."""
    number = job.partition(";")[0]
    if site.scheduler == "slurm":
        return dict(re.findall(r"([\w/:]+?)=(\S*)", output("scontrol", "show", "job", number)))
    return dict(re.findall(r"^([\w ]+): +(.*?) *$", output("qstat", "-j", number), re.M))


class Commands:
    """A folder at the front of PATH."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self._monkeypatch = monkeypatch
        self._path = os.environ["PATH"]
        monkeypatch.setenv("PATH", f"{folder}:{self._path}")

    def add(self, name, body):
        """In the body, `real` runs the command of the same name that this one hides."""
        real = shutil.which(name, path=self._path)
        head = f'#!/bin/bash\nPATH={self._path}\necho "$*" >>{self.folder}/{name}.calls\nreal() {{ {real} "$@"; }}'
        (self.folder / name).write_text(f"{head}\n{body}\n")
        (self.folder / name).chmod(0o755)

    def calls(self, name):
        log = self.folder / f"{name}.calls"
        return log.read_text().splitlines() if log.exists() else []

    def hide_the_rest(self):
        self._monkeypatch.setenv("PATH", str(self.folder))


def drmaa_children(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if not has_ended(child) and "drmaa/child.py" in " ".join(child.cmdline())]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
