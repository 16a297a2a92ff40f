"""Submits, watches and removes Kubernetes Jobs. It tries once; the engine retries."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gridflow.backends.base import Backend, Listing, Receipt, Report
from gridflow.backends.kubernetes import manifest
from gridflow.backends.kubernetes.cluster import Cluster, Json, Rejected, current_location
from gridflow.backends.kubernetes.inventory import Inventory
from gridflow.backends.kubernetes.monitor import JobMonitor
from gridflow.backends.kubernetes.names import (
    CANCELLED_ANNOTATION,
    INDEX_LABEL,
    JOB_LABEL,
    Address,
    Location,
    folder_label,
    job_name,
)
from gridflow.backends.kubernetes.pods import never_starts
from gridflow.config.notices import warn_once
from gridflow.errors import BackendError, Busy, ConfigError, Refused, TooLarge, Unanswered
from gridflow.model import Request, Task
from gridflow.model.settings import Settings
from gridflow.schedulers.base import on_one_node
from gridflow.store.cache import SharedAnswers
from gridflow.store.files import replace_file
from gridflow.store.folder import StateFolder
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

_LOG_SECONDS_PER_POLL = 20
_LOG_SECONDS_PER_CANCEL = 2


class KubernetesBackend(Backend):
    name = "kubernetes"
    executor = "KubernetesExecutor"
    opens_logs = shares_disk = False
    note_interval = 0.2

    def __init__(self, settings: Settings, cache: str | None = None) -> None:
        """`cache` is where processes share answers; by default, in the current directory's state folder."""
        self._settings = settings
        self._answers = SharedAnswers(cache or StateFolder(".", settings).cache, patience=2 * settings.command_timeout)
        self._monitors: dict[str, JobMonitor] = {}

    def prepare(self, request: Request) -> Request:
        current_location(request.settings)
        manifest.check(request)
        request = replace(request, resources=on_one_node(request.resources, "on Kubernetes, where it is one pod"))
        if request.resources.extra:
            warn_once(
                __name__, f"Kubernetes takes no scheduler options: {' '.join(request.resources.extra)} is ignored"
            )
        return request if request.pack is None else replace(request, pack=None)

    def submit(self, submission: Submission, request: Request, tasks: Sequence[Task], report: Report) -> Receipt:
        secret, job = manifest.secret(submission, request, tasks), manifest.job(submission, request)
        if any(task.outputs for task in tasks) and not manifest.shares_directory(request):
            lost = "files that a job writes there end with its pod"
            warn_once(__name__, f"{request.directory} is on none of cluster_kubernetes_volumes: {lost}")
        try:
            address = Address(job_name(submission), current_location(request.settings))
            # Whoever must find this Job may have another namespace or context by then.
            replace_file(_intent(submission), str(address))
        except (ConfigError, OSError) as error:
            raise Refused(f"Kubernetes job submission failed: {error}") from None
        cluster = self._cluster(address.location)
        try:
            _create(cluster, "CoreV1Api", "create_namespaced_secret", secret)
            created = _create(cluster, "BatchV1Api", "create_namespaced_job", job)
        except Rejected as error:
            with contextlib.suppress(Unanswered):
                self._delete_secret(address)
            raise _submission_error(error) from None
        self._adopt_secret(address, created or cluster.call("BatchV1Api", "read_namespaced_job", name=address.job))
        return Receipt(str(address), self.executor)

    def element_id(self, submission: Submission, job: str, position: int) -> str:
        return job if submission.elements == 1 else str(replace(Address.parse(job), index=position))

    def poll(self, jobs: Mapping[str, Submission]) -> Listing:
        inventories: dict[tuple[Location, str], Inventory] = {}
        logs_until = time.monotonic() + _LOG_SECONDS_PER_POLL
        statuses = {}
        for job, submission in jobs.items():
            address = Address.parse(job)
            if (scope := (address.location, folder_label(submission))) not in inventories:
                inventories[scope] = Inventory(*scope, self._settings, self._answers)
            monitor = self._monitors.setdefault(job, JobMonitor(address.job, submission, self._settings))
            for index, status in monitor.statuses(inventories[scope], logs_until).items():
                statuses[self.element_id(submission, job, index)] = replace(status, is_proof=status.state.is_final)
        return Listing(statuses)

    def cancel(self, ids: Sequence[str]) -> None:
        addresses = [Address.parse(text) for text in ids]
        self._rescue_logs(addresses)
        elements = defaultdict(list)
        for address in addresses:
            if address.index is None:
                self._delete(address)
            else:
                elements[replace(address, index=None)].append(address.index)
        for job, indices in elements.items():
            self._cancel_elements(job, indices)

    def find(self, submission: Submission) -> str | None:
        try:
            address = Address.parse(Path(_intent(submission)).read_text())
        except FileNotFoundError:
            return None
        if job := self._cluster(address.location).call_if_present(
            "BatchV1Api", "read_namespaced_job", name=address.job
        ):
            self._adopt_secret(address, job)
            return str(address)
        # Should the Job yet arrive, it has nothing to run.
        self._delete_secret(address)
        return None

    def withdraw(self, submission: Submission, position: int) -> bool:
        """A pod takes no claim: it may not see the state folder."""
        return False

    def release(self, submission: Submission, job: str) -> None:
        self._delete(Address.parse(job))
        self._monitors.pop(job, None)

    def _cluster(self, location: Location) -> Cluster:
        return Cluster(location, self._settings.command_timeout)

    def _adopt_secret(self, address: Address, job: Json) -> None:
        """Make the Secret go with its Job, also when the Job expires or somebody else deletes it."""
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": address.job, "uid": job["metadata"]["uid"]}
        try:
            change = {"metadata": {"ownerReferences": [owner]}}
            self._cluster(address.location).call("CoreV1Api", "patch_namespaced_secret", name=address.job, body=change)
        except Unanswered as error:
            logger.info("The Secret %s is not tied to its Job: %s", address.job, error)

    def _delete(self, job: Address) -> None:
        # By default the API leaves a Job's pods running.
        self._cluster(job.location).call_if_present(
            "BatchV1Api", "delete_namespaced_job", name=job.job, propagation_policy="Background"
        )
        self._delete_secret(job)

    def _delete_secret(self, job: Address) -> None:
        self._cluster(job.location).call_if_present("CoreV1Api", "delete_namespaced_secret", name=job.job)

    def _cancel_elements(self, job: Address, indices: Sequence[int]) -> None:
        """A deleted pod fails its index for good. One that is only made afterwards finds no statement to run."""
        cluster = self._cluster(job.location)
        withdrawn = {"data": dict.fromkeys(map(str, indices))}
        cluster.call_if_present("CoreV1Api", "patch_namespaced_secret", name=job.job, body=withdrawn)
        marks = {"metadata": {"annotations": {f"{CANCELLED_ANNOTATION}{index}": "" for index in indices}}}
        cluster.call_if_present("BatchV1Api", "patch_namespaced_job", name=job.job, body=marks)
        cluster.call(
            "CoreV1Api",
            "delete_collection_namespaced_pod",
            label_selector=f"{JOB_LABEL}={job.job},{INDEX_LABEL} in ({','.join(map(str, indices))})",
            field_selector="status.phase!=Succeeded,status.phase!=Failed",
        )

    def _rescue_logs(self, addresses: Sequence[Address]) -> None:
        """A pod takes its log with it. What can be had quickly is saved; stopping the jobs matters more."""
        until = time.monotonic() + _LOG_SECONDS_PER_CANCEL
        for address in addresses:
            if monitor := self._monitors.get(str(replace(address, index=None))):
                for index, pod in list(monitor.running.items()):
                    if address.index in (None, index) and time.monotonic() < until:
                        with contextlib.suppress(Unanswered, OSError):
                            monitor.save_log(pod, Cluster(address.location, _LOG_SECONDS_PER_CANCEL))


def _intent(submission: Submission) -> str:
    return f"{submission.work}/kubernetes"


def _create(cluster: Cluster, api: str, method: str, body: Json) -> Json | None:
    """`None` if the object is there already: it comes from an earlier try at this submission, whose reply was lost."""
    try:
        return cluster.call(api, method, body=body)
    except Rejected as error:
        if error.reason != "AlreadyExists":
            raise
    return None


def _submission_error(error: Rejected) -> BackendError:
    message = f"Kubernetes job submission failed: {error}"
    if error.status == 413:
        return TooLarge(message)
    is_full = "exceeded quota" in message and not never_starts(message)
    return Busy(message) if is_full or error.reason == "Conflict" else Refused(message)
