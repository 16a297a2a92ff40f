"""For a driver that is itself in a job: one worker on each of that job's nodes, and nothing submitted."""

from __future__ import annotations

import json
import math
import os
import subprocess
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from gridflow.backends.base import AllocationSize, Backend, Listing, Receipt, Report
from gridflow.backends.batch import commands
from gridflow.backends.local.machine import machine_threads
from gridflow.errors import ConfigError, ImpossibleRequest, Refused, Unanswered
from gridflow.model import Request, State, Status, Task
from gridflow.model.settings import ALLOCATION, Settings
from gridflow.node import write_job
from gridflow.node.offer import write_statements
from gridflow.node.variables import is_job_of, of_outer_job
from gridflow.schedulers import registry
from gridflow.schedulers.base import Node, Scheduler, as_one_task, on_one_node
from gridflow.store.files import file_status, read_text, replace_file
from gridflow.store.liveness import describe_process, process_is_alive
from gridflow.store.submission import Submission

# Beside those that describe the job. A statement gets all others with its offer, as they were at its call.
_FOR_LAUNCHER = ("PATH", "LD_LIBRARY_PATH", "HOME", "USER", "LOGNAME", "TMPDIR")
_RUNNING = Status(State.RUNNING)


class AllocationBackend(Backend):
    """An id is `JOB;SCHEDULER;TOKEN`, with the number of a node after it for an element."""

    name = ALLOCATION
    executor = "AllocationExecutor"
    opens_logs = False
    gather_time = 0.005

    def __init__(self, variables: Mapping[str, str], backend_of: Callable[[str], Backend]) -> None:
        """`backend_of` gives a scheduler's own backend, by its name."""
        self._variables, self._backend_of = variables, backend_of
        self._nodes: list[Node] = []
        self._launchers: list[subprocess.Popen[bytes]] = []

    @property
    def _scheduler(self) -> Scheduler:
        for find in (registry.built_ins, registry.plugins):
            if found := [one for one in find() if is_job_of(one, self._variables)]:
                # Torque and PBS Pro give their jobs the same id, but name the CPUs differently.
                return max(found, key=lambda one: any(name in self._variables for name in one.threads_variables))
        raise ConfigError(
            f'cluster_queue_manager is "{ALLOCATION}", but this program is not in a scheduler\'s job: '
            'submit it as one, or set cluster_queue_manager to "local"'
        )

    def prepare(self, request: Request) -> Request:
        scheduler = self._scheduler
        if not self._nodes:
            self._nodes = self._find_nodes(scheduler, request.settings)
            self.fixed_allocations, self.job_variables = len(self._nodes), scheduler.job_variable_prefixes
        resources = on_one_node(request.resources, f'with cluster_queue_manager "{ALLOCATION}"')
        if (threads := as_one_task(resources).threads) > (most := max(node.threads for node in self._nodes)):
            raise ImpossibleRequest(
                f"a statement asks for {threads} threads, and this job has at most {most} on one node: ask for fewer"
            )
        return replace(request, resources=resources, pack="auto")

    def allocation_for(self, request: Request) -> AllocationSize:
        unknown = replace(request.resources, threads=max(node.threads for node in self._nodes), memory=None, tasks=1)
        return AllocationSize(unknown, replace(unknown, gpus=1 << 20))

    def group_key(self, request: Request) -> Hashable:
        return self

    def linger(self, settings: Settings) -> float:
        return math.inf

    def submit(self, submission: Submission, request: Request, tasks: Sequence[Task], report: Report) -> Receipt:
        scheduler, variables = self._scheduler, self._variables
        job = f"{self._outer_job(scheduler)};{scheduler.name};{submission.token}"
        script = write_job(submission, request, tasks, scheduler, own_job=job)
        kept = {*_FOR_LAUNCHER, *of_outer_job(scheduler, variables)}
        kept.update(filter(scheduler.address_variables.fullmatch, variables) if scheduler.address_variables else ())
        environment = {name: variables[name] for name in kept & variables.keys()}
        self._launchers = [one for one in self._launchers if one.poll() is None]
        for element, node in enumerate(self._nodes):
            argv = [*node.launcher, "/bin/bash", script, str(element), str(node.threads)]
            with open(f"{submission.scheduler_log_prefix}{element}", "ab") as log:
                try:
                    launcher = commands.start(
                        argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, cwd="/"
                    )
                except OSError as error:
                    raise Refused(f"no worker can be started on {node.name}: {error}") from None
            self._launchers.append(launcher)
            replace_file(f"{submission.job_folder}/launcher.{element}", describe_process(launcher.pid, 0))
        return Receipt(job, self.executor)

    def offer(self, submission: Submission, request: Request, tasks: Sequence[Task]) -> None:
        write_statements(submission, request, tasks, self._scheduler, is_own_job=True)

    def element_id(self, submission: Submission, job: str, position: int) -> str:
        return f"{job};{position}"

    def poll(self, jobs: Mapping[str, Submission]) -> Listing:
        for launcher in self._launchers:
            launcher.poll()
        try:
            elements = ((job, one, element) for job, one in jobs.items() for element in range(one.elements))
            return Listing({f"{job};{n}": _RUNNING for job, one, n in elements if self._is_alive(job, one, n)})
        except OSError as error:
            raise Unanswered(f"cannot look at this job's workers: {error}") from error

    def cancel(self, ids: Sequence[str]) -> None:
        """A worker sees for itself that a statement is asked to stop, and stays for others."""

    def find(self, submission: Submission) -> str | None:
        return None

    def _is_alive(self, job: str, submission: Submission, element: int) -> bool:
        identity = json.loads(read_text(f"{submission.job_folder}/launcher.{element}") or "{}")
        if (verdict := process_is_alive(identity)) is not None:
            return verdict
        # Another host's driver has started it. Its shell removes this file at its end, unless it is killed.
        if not file_status(submission.variables_path(element)):
            return False
        outer, name, _ = job.split(";")
        listing = self._backend_of(name).poll({outer: replace(submission, elements=1)})
        whole_job = registry.load(name).whole_job
        return any(outer in (one, whole_job(one)) and not s.state.is_final for one, s in listing.statuses.items())

    def _find_nodes(self, scheduler: Scheduler, settings: Settings) -> list[Node]:
        try:
            nodes = scheduler.nodes_of_job(commands.asker(scheduler, settings, self._variables), self._variables)
        except (Unanswered, OSError, KeyError, ValueError) as error:
            raise ConfigError(f"the nodes of this {scheduler.title} job cannot be found: {error!r}") from None
        given = "".join(self._variables.get(name, "") for name in scheduler.threads_variables[:1])
        return nodes or [Node(os.uname().nodename, int(given) if given.isdigit() else machine_threads())]

    def _outer_job(self, scheduler: Scheduler) -> str:
        argv = ["bash", "--norc", "-p", "-c", f'echo "{scheduler.job_id_expression}"']
        reply = subprocess.run(argv, env=self._variables, capture_output=True, text=True)
        return reply.stdout.strip().partition(";")[0] or "unknown"
