"""One poll's questions. Each is put only if it is needed, and the processes of a state folder share the answers."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from functools import cached_property
from typing import Any

from gridflow.backends.kubernetes.cluster import Cluster, Json, Rejected, quantity
from gridflow.backends.kubernetes.names import CANCELLED_ANNOTATION, CONTAINER, FOLDER_LABEL, JOB_LABEL, Location
from gridflow.backends.kubernetes.pods import Pod, read_pod, words
from gridflow.errors import Unanswered
from gridflow.model.settings import Settings
from gridflow.schedulers.base import expand_indices
from gridflow.store.cache import Answer, SharedAnswers

# Under a whole interval, so that a process that polls alone never gets its own last answer back.
_FRESH_INTERVALS = 0.9
_SLOW_INTERVALS = 3
_ABSENT_API_SECONDS = 600


class JobState:
    """What the Job controller has recorded. It outlasts the pods."""

    def __init__(self, facts: Json) -> None:
        self.completed = set(expand_indices(facts["completed"])) if facts["completed"] else set()
        self.failed = set(expand_indices(facts["failed"])) if facts["failed"] else set()
        self.cancelled = set(facts["cancelled"])
        self.failure: str = facts["failure"]
        self.is_suspended: bool = facts["suspended"]

    def has_ended(self, index: int) -> bool:
        return bool(self.failure) or index in self.completed or index in self.failed or index in self.cancelled


class Inventory:
    def __init__(self, location: Location, folder: str, settings: Settings, answers: SharedAnswers) -> None:
        self.cluster = Cluster(location, settings.command_timeout)
        self._selector = f"{FOLDER_LABEL}={folder}"
        self._topic = ["kubernetes", *self.cluster.identity, folder]
        self._interval = settings.poll_interval
        self._answers = answers

    @cached_property
    def pods(self) -> Mapping[str, Sequence[Pod]]:
        """By the name of their Job."""
        answer = self._ask("pods", _FRESH_INTERVALS, lambda: [astuple(pod) for pod in self._pods(self._selector)])
        pods = defaultdict(list)
        for pod in (Pod(*fields) for fields in answer.value):
            pods[pod.job].append(pod)
        return pods

    @cached_property
    def jobs(self) -> Answer:
        """The facts for a `JobState`, by the name of each Job."""

        def ask() -> Json:
            jobs = self.cluster.items("BatchV1Api", "list_namespaced_job", label_selector=self._selector)
            return {job["metadata"]["name"]: _facts(job) for job in jobs}

        return self._ask("jobs", _FRESH_INTERVALS, ask)

    def look_again(self, name: str) -> tuple[JobState | None, Sequence[Pod]]:
        """One Job and then its pods, as they are now. In this order, a pod that is missing is not merely late."""
        job = self.cluster.call_if_present("BatchV1Api", "read_namespaced_job", name=name)
        return JobState(_facts(job)) if job else None, self._pods(f"{JOB_LABEL}={name}")

    @cached_property
    def warnings(self) -> Mapping[str, str]:
        """By Job or pod, the latest word on why a pod cannot be made or given its volumes. Only events hold it."""

        def ask() -> dict[str, str]:
            events = self.cluster.items("CoreV1Api", "list_namespaced_event", field_selector="type=Warning")
            events.sort(key=lambda event: event.get("lastTimestamp") or "")
            return {event["involvedObject"].get("name", ""): words(event) for event in events}

        return self._optional("warnings", ask)

    @cached_property
    def metrics(self) -> Mapping[str, tuple[float, int]]:
        """By pod, the cores and bytes that its statement was last seen to use."""

        def ask() -> dict[str, tuple[float, int]]:
            source = {"group": "metrics.k8s.io", "version": "v1beta1", "plural": "pods"}
            pods = self.cluster.items(
                "CustomObjectsApi", "list_namespaced_custom_object", label_selector=self._selector, **source
            )
            return {
                pod["metadata"]["name"]: (float(quantity(used["cpu"])), int(quantity(used["memory"])))
                for pod in pods
                for used in (entry["usage"] for entry in pod["containers"] if entry["name"] == CONTAINER)
            }

        return self._optional("metrics", ask)

    def _pods(self, selector: str) -> list[Pod]:
        return [
            read_pod(pod) for pod in self.cluster.items("CoreV1Api", "list_namespaced_pod", label_selector=selector)
        ]

    def _optional(self, question: str, ask: Callable[[], Json]) -> Json:
        """For an API that the cluster may lack or forbid, and that jobs can do without."""

        def is_offered() -> bool:
            try:
                ask()
            except Unanswered as error:
                return not isinstance(error, Rejected)
            return True

        if self._ask(f"offers {question}", _ABSENT_API_SECONDS / self._interval, is_offered).value:
            with contextlib.suppress(Unanswered):
                return dict(self._ask(question, _SLOW_INTERVALS, ask).value)
        return {}

    def _ask(self, question: str, intervals: float, ask: Callable[[], Any]) -> Answer:
        def answer_or_failure() -> Any:
            try:
                return ask()
            except Unanswered as error:
                return str(error)

        answer = self._answers.get([*self._topic, question], intervals * self._interval, answer_or_failure)
        if isinstance(answer.value, str):
            raise Unanswered(answer.value)
        return answer


def _facts(job: Json) -> Json:
    status, annotations = job.get("status", {}), job["metadata"].get("annotations", {})
    failures = (
        entry for entry in status.get("conditions", ()) if (entry["type"], entry["status"]) == ("Failed", "True")
    )
    cancelled = (key.removeprefix(CANCELLED_ANNOTATION) for key in annotations if key.startswith(CANCELLED_ANNOTATION))
    return {
        "completed": status.get("completedIndexes", ""),
        "failed": status.get("failedIndexes", ""),
        "cancelled": [int(index) for index in cancelled],
        "failure": next(map(words, failures), ""),
        "suspended": job["spec"].get("suspend", False),
    }
