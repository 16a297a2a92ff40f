"""What the stand-ins share: a queue of jobs that are really run, and killed at their limits."""

import contextlib
import os
import pwd
import re
import shlex
import signal
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass, field

USER = pwd.getpwuid(os.getuid()).pw_name
NODE = "node1"
NODE_CPUS = 64
QUEUE_TIMES = {"batch": None, "short": 600}
"""The limit of each queue in seconds. The first is the default."""

_SAMPLE_INTERVAL = 0.2


@dataclass(slots=True)
class Site:
    """What `standins.configure` can change."""

    slots: int = 32
    """How many jobs run at once."""
    down: bool = False
    lost_replies: int = 0
    """So many submissions succeed, yet report a failure."""
    banner: str = ""
    history: bool = True
    """Whether qstat or bjobs can show a job that has ended."""
    logs_readable: bool = True
    """Whether tracejob, bhist and bacct find anything."""
    max_array_size: int = 1000
    max_queued: int = 100_000
    minute: float = 60
    """The seconds that LSF's minute lasts."""
    reserve_per_task: bool = False
    kill_delay: float = 1.0
    """The seconds from one signal to the next when a job is stopped."""
    cgroups: bool = True
    """Without them, Torque enforces memory as `ulimit -d`."""
    notice: str = ""
    """What every command says first on standard error."""
    forwards: bool = False
    """Whether jobs run in another cluster: PBS Pro moves them to the server `far`, and LSF forwards them."""


@dataclass
class Call:
    command: str
    arguments: list
    variables: dict
    directory: str
    stdin: bytes


class Exit(Exception):
    """Ends a command with its exit status, standard output and standard error."""


@dataclass
class Job:
    number: int
    index: int | None
    name: str
    script: str
    shell: str
    variables: dict
    directory: str
    queue: str
    stdout: str
    stderr: str | None
    """`None`: joined with standard output."""
    walltime: float | None = None
    memory: int | None = None
    data_limit: int | None = None
    """Bytes, beyond which an allocation fails."""
    held: bool = False
    blocked: str = ""
    """Why it can never start."""
    attributes: dict = field(default_factory=dict)
    submitted: float = field(default_factory=time.time)
    started: float | None = None
    ended: float | None = None
    process: subprocess.Popen | None = None
    peak: int = 0
    stopped_for: str | None = None
    """One of walltime, memory, delete and requeue."""
    signals: list = field(default_factory=list)
    next_signal: float = 0

    @property
    def runtime(self):
        return int((self.ended or time.time()) - self.started)

    @property
    def spool(self):
        return os.path.abspath(f"{self.number}.{self.index}")


class Cluster:
    def __init__(self):
        self.site = Site()
        self.jobs = []
        self.last_number = 100
        self.has_crashed = False
        self._sampled = 0

    def signals_for(self, reason):
        return [signal.SIGTERM, signal.SIGKILL]

    def deliver(self, job):
        """Move the output of a job that has ended from the spool to where it was asked for."""
        raise NotImplementedError

    def spool_script(self, text):
        self.last_number += 1
        with open(f"{self.last_number}.sh", "wb") as script:
            script.write(text)
        return os.path.abspath(script.name)

    def has_room(self, count):
        return sum(not job.ended for job in self.jobs) + count <= self.site.max_queued

    def loses_reply(self):
        self.site.lost_replies -= 1
        return self.site.lost_replies >= 0

    def select(self, identifier):
        """The jobs that an id such as `12`, `12[]` or `12[3]` names."""
        match = re.fullmatch(r"(\d+)(?:\[(\d*)\])?(?:\.[\w.]+)?", identifier)
        jobs = [job for job in self.jobs if match and job.number == int(match[1])]
        return [job for job in jobs if not match[2] or job.index == int(match[2])]

    def stop(self, job, reason):
        if not job.started:
            job.stopped_for, job.ended = reason, time.time()
        elif not job.stopped_for:
            job.stopped_for, job.signals, job.next_signal = reason, self.signals_for(reason), 0

    def advance(self):
        running = [job for job in self.jobs if job.started and not job.ended]
        if running and time.monotonic() - self._sampled >= _SAMPLE_INTERVAL:
            self._sampled = time.monotonic()
            sessions = _sessions()
            for job in running:
                self._watch(job, sessions[job.process.pid])
        waiting = [job for job in self.jobs if not (job.started or job.ended or job.held or job.blocked)]
        for job in waiting[: max(0, self.site.slots - len(running))]:
            self._start(job)

    def shut_down(self):
        sessions = _sessions()
        for job in self.jobs:
            if job.started and not job.ended:
                _signal(sessions[job.process.pid], signal.SIGKILL)

    def _start(self, job):
        with open(f"{job.spool}.out", "wb") as stdout, open(f"{job.spool}.err", "wb") as stderr:
            # The real ones, too, put a shell of their own above the script.
            limit = f"ulimit -d {job.data_limit // 1024}; " if job.data_limit else ""
            job.process = subprocess.Popen(
                ["/bin/sh", "-c", f'{limit}"$0" "$1"; exit $?', job.shell, job.script],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr if job.stderr else stdout,
                env=job.variables,
                cwd=job.directory if os.path.isdir(job.directory) else "/tmp",
                start_new_session=True,
            )
        job.started = time.time()

    def _watch(self, job, processes):
        job.peak = max(job.peak, sum(processes.values()))
        if job.process.poll() is not None and not (processes and job.signals):
            _signal(processes, signal.SIGKILL)
            self._end(job)
            return
        if job.walltime and time.time() - job.started > job.walltime:
            self.stop(job, "walltime")
        if job.memory and job.peak > job.memory:
            self.stop(job, "memory")
        if job.signals and time.monotonic() >= job.next_signal:
            _signal(processes, job.signals.pop(0))
            job.next_signal = time.monotonic() + self.site.kill_delay

    def _end(self, job):
        if job.stopped_for == "requeue":
            job.started = job.stopped_for = None
            job.signals = []
            return
        job.ended = time.time()
        with contextlib.suppress(OSError):
            self.deliver(job)


def _sessions():
    """The resident bytes of each live process, by session."""
    sessions = defaultdict(dict)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
            if fields[0] != b"Z":
                sessions[int(fields[3])][int(pid)] = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return sessions


def _signal(processes, number):
    for pid in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def directives(script, prefix):
    """The arguments in a script's header, which ends at the first command."""
    arguments = []
    for line in os.fsdecode(script).split("\n"):
        if line.startswith(prefix):
            arguments += shlex.split(line.removeprefix(prefix))
        elif line.strip() and not line.startswith("#"):
            break
    return arguments


def copy_out(source, target, mode, ending=""):
    with open(source, "rb") as spooled, open(target, mode) as delivered:
        delivered.write(spooled.read() + os.fsencode(ending))
