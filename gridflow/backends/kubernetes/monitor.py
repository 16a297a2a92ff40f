"""Follows the elements of one Job from poll to poll."""

from __future__ import annotations

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gridflow.backends.kubernetes.cluster import Cluster, Rejected
from gridflow.backends.kubernetes.inventory import Inventory, JobState
from gridflow.backends.kubernetes.logs import save_log
from gridflow.backends.kubernetes.pods import Pod, ending, may_never_start, never_starts, running_usage, words
from gridflow.errors import Unanswered
from gridflow.model import State, Status, Usage
from gridflow.model.settings import Settings
from gridflow.store.submission import Submission

logger = logging.getLogger(__name__)

# A statement that exhausts every node it lands on would otherwise be requeued for ever.
_MOST_EVICTIONS = 3


class JobMonitor:
    def __init__(self, name: str, submission: Submission, settings: Settings) -> None:
        self.submission = submission
        self.running: dict[int, Pod] = {}
        """As of the last poll."""
        self._name = name
        self._settings = settings
        self._since = time.monotonic()
        self._final: dict[int, Status] = {}
        self._seen_alive: set[int] = set()
        self._waiting: dict[int, tuple[bool, float]] = {}
        """Whether an element's reason to wait may never pass, and since when that has been so."""
        self._log_failures: Counter[int] = Counter()
        self._sampled: dict[str, tuple[float, Usage]] = {}

    def statuses(self, inventory: Inventory, logs_until: float) -> dict[int, Status]:
        """By index. After `logs_until`, a pod that has ended counts as running, and its log waits a poll."""
        self.running = {}
        found = self._from_pods(inventory.pods.get(self._name, ()), inventory, logs_until)
        if podless := set(range(self.submission.elements)) - found.keys():
            found |= self._from_job(podless, inventory, logs_until)
        self._final = {index: status for index, status in found.items() if status.state.is_final}
        return found

    def save_log(self, pod: Pod, cluster: Cluster) -> None:
        save_log(cluster.log(pod.name), self.submission.token, self.submission.log(pod.index))

    def _from_pods(self, pods: Sequence[Pod], inventory: Inventory, logs_until: float) -> dict[int, Status]:
        by_index = defaultdict(list)
        for pod in pods:
            if pod.index not in self._final:
                by_index[pod.index].append(pod)
        found = {index: self._of_element(tries, inventory, logs_until) for index, tries in by_index.items()}
        return self._final | {index: status for index, status in found.items() if status}

    def _of_element(self, tries: Sequence[Pod], inventory: Inventory, logs_until: float) -> Status | None:
        """`None` if no pod speaks for the element, so that only the Job can tell whether another will come."""
        evicted = [pod for pod in tries if pod.disruption and pod.status.get("reason") == "Evicted"]
        current = [pod for pod in tries if not (pod.has_ended and pod.disruption)]
        pod = max(current, key=lambda pod: (not pod.is_deleted, pod.created), default=None)
        if pod and pod.has_ended and (status := ending(pod)).state is not State.CANCELLED:
            return self._finished(pod, status, inventory, logs_until)
        if len(evicted) >= _MOST_EVICTIONS:
            return Status(State.PENDING, f"evicted {len(evicted)} times: {words(evicted[-1].status)}", stuck=True)
        if pod is None:
            return None
        self._seen_alive.add(pod.index)
        if "running" in pod.container:
            self.running[pod.index] = pod
            self._waiting.pop(pod.index, None)
            self._sample(pod, inventory)
            return Status(State.RUNNING, pod.disruption, running_usage(pod))
        if pod.has_ended or pod.is_deleted:
            return None
        reason = pod.reason_to_wait
        is_unexplained = reason.startswith("ContainerCreating") and pod.index in self._waiting
        return self._pending(pod.index, inventory.warnings.get(pod.name, reason) if is_unexplained else reason)

    def _from_job(self, podless: set[int], inventory: Inventory, logs_until: float) -> dict[int, Status]:
        facts = inventory.jobs.value.get(self._name)
        if facts is None and inventory.jobs.asked < self._since:
            return dict.fromkeys(podless, Status(State.PENDING))
        job = JobState(facts) if facts else None
        found = {}
        if job is None or any(map(job.has_ended, podless)):
            job, pods = inventory.look_again(self._name)
            found = self._from_pods([pod for pod in pods if pod.index in podless], inventory, logs_until)
        verdicts = {index: self._without_pod(index, job, inventory) for index in podless if index not in found}
        return found | {index: status for index, status in verdicts.items() if status}

    def _without_pod(self, index: int, job: JobState | None, inventory: Inventory) -> Status | None:
        was_alive = index in self._seen_alive
        if job is None:
            return Status(State.CANCELLED, "the Job was deleted") if was_alive else None
        if index in job.completed:
            return Status(State.COMPLETED, "the pod was removed before its log was read", Usage(exit_status=0))
        if index in job.cancelled or (index in job.failed and was_alive):
            return Status(State.CANCELLED, "the pod was deleted")
        if index in job.failed:
            return Status(State.FAILED, "the pod failed, and was removed before its status was read")
        if job.failure:
            return Status(State.FAILED, job.failure)
        if job.is_suspended:
            return Status(State.PENDING, "the Job is suspended")
        return self._pending(index, inventory.warnings.get(self._name, "") if index in self._waiting else "")

    def _pending(self, index: int, reason: str) -> Status:
        now, is_doubtful = time.monotonic(), may_never_start(reason)
        if index not in self._waiting or self._waiting[index][0] != is_doubtful:
            self._waiting[index] = is_doubtful, now
        has_lasted = is_doubtful and now - self._waiting[index][1] >= self._settings.latency_wait
        return Status(State.PENDING, reason, stuck=has_lasted or never_starts(reason))

    def _finished(self, pod: Pod, status: Status, inventory: Inventory, logs_until: float) -> Status:
        if pod.has_log:
            if time.monotonic() > logs_until:
                return Status(State.RUNNING)
            try:
                self.save_log(pod, inventory.cluster)
            except (Unanswered, OSError) as error:
                self._log_failures[pod.index] += 1
                may_heal = not isinstance(error, Rejected)
                if may_heal and self._log_failures[pod.index] < self._settings.accounting_retries:
                    return Status(State.RUNNING, f"waiting for the pod's log: {error}")
                logger.warning("The log of pod %s could not be saved: %s", pod.name, error)
        _, sampled = self._sampled.get(pod.name, (0.0, Usage()))
        return replace(status, usage=status.usage.filled_from(sampled))

    def _sample(self, pod: Pod, inventory: Inventory) -> None:
        if sample := inventory.metrics.get(pod.name):
            cores, memory = sample
            now = time.monotonic()
            then, usage = self._sampled.get(pod.name, (now, Usage()))
            cpu_t = (usage.cpu_t or 0.0) + cores * (now - then)
            self._sampled[pod.name] = now, Usage(cpu_t=cpu_t or None, max_rss=max(memory, usage.max_rss or 0))
