"""What a pod's status, and the cluster's warnings, say of a statement. Nothing here does I/O."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime

from gridflow.backends.kubernetes.cluster import Json, quantity
from gridflow.backends.kubernetes.names import CONTAINER, INDEX_LABEL, JOB_LABEL
from gridflow.model import State, Status, Usage
from gridflow.model.verdict import WARNED

_NEVER_STARTS = re.compile(
    r"InvalidImageName|ErrImageNeverPull|violates PodSecurity|must specify|usage per (Container|Pod) is"
)
# These heal when a registry comes back or somebody creates what is missing, so they count only once they have lasted.
_MAY_NEVER_START = re.compile(
    r"ErrImagePull|ImagePullBackOff|ImageInspectError|CreateContainer(Config)?Error|hostPath type check failed"
    r'|(persistentvolumeclaim|secret|configmap|serviceaccount) "[^"]*" not found'
    r"|unable to validate against any security"
)
_QUOTA = re.compile(r"exceeded quota: .*, requested: (\S+), used: \S+, limited: (\S+)")
_CPU_TIME = re.compile(r"(\d+)m ?(\d+(?:[.,]\d+)?)s")


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    job: str
    index: int
    created: str
    node: str | None
    is_deleted: bool
    status: Json

    @property
    def phase(self) -> str:
        return str(self.status.get("phase", "Pending"))

    @property
    def has_ended(self) -> bool:
        # A sidecar that the cluster has injected may keep the pod running after the statement's end.
        return self.phase in ("Succeeded", "Failed") or "terminated" in self.container

    @property
    def container(self) -> Json:
        """The state of the statement's container: `waiting`, `running` or `terminated`."""
        states = (
            entry.get("state") for entry in self.status.get("containerStatuses", ()) if entry["name"] == CONTAINER
        )
        return next(states, None) or {}

    @property
    def has_log(self) -> bool:
        return "running" in self.container or bool(self.container.get("terminated", {}).get("startedAt"))

    @property
    def disruption(self) -> str:
        """Why the cluster took the pod away, if it did. The Job controller then starts another."""
        return self._condition("DisruptionTarget", "True") if self.phase != "Succeeded" else ""

    @property
    def reason_to_wait(self) -> str:
        others = self.status.get("initContainerStatuses", ())
        states = [self.container, *(entry.get("state", {}) for entry in others)]
        reasons = [words(state["waiting"]) for state in states if "waiting" in state]
        return max(reasons, key=may_never_start, default="") or self._condition("PodScheduled", "False")

    def _condition(self, kind: str, value: str) -> str:
        found = (
            entry for entry in self.status.get("conditions", ()) if (entry["type"], entry["status"]) == (kind, value)
        )
        return next((words(entry) or kind for entry in found), "")


def read_pod(pod: Json) -> Pod:
    metadata = pod["metadata"]
    labels = metadata["labels"]
    return Pod(
        metadata["name"],
        labels.get(JOB_LABEL, ""),
        int(labels.get(INDEX_LABEL, -1)),
        metadata["creationTimestamp"],
        pod["spec"].get("nodeName"),
        "deletionTimestamp" in metadata,
        pod.get("status", {}),
    )


def words(entry: Json) -> str:
    return ": ".join(filter(None, (entry.get("reason"), entry.get("message"))))


def ending(pod: Pod) -> Status:
    """How a pod that has ended, and will not be replaced, ended."""
    ended = pod.container.get("terminated", {})
    notes = dict(line.partition(" ")[::2] for line in ended.get("message", "").splitlines())
    state, detail = _cause(pod, ended, notes.get("ending"))
    return Status(state, detail, _usage(pod, ended, notes))


def _cause(pod: Pod, ended: Json, noted: str | None) -> tuple[State, str]:
    reason = pod.status.get("reason")
    if reason == "DeadlineExceeded":
        return State.TIMEOUT, words(pod.status)
    if noted == "timeout":
        return State.TIMEOUT, "the time limit was reached"
    # With cgroup v1 the kernel kills one process, and the statement may go on to exit 0 without it.
    if ended.get("reason") == "OOMKilled":
        return State.OUT_OF_MEMORY, "OOMKilled"
    if noted == "warned":
        return State.TIMEOUT, WARNED
    if ended.get("exitCode") == 0:
        return State.COMPLETED, ""
    if noted == "cancelled" or (pod.is_deleted and (noted == "signal" or not ended or ended["exitCode"] == 137)):
        return State.CANCELLED, "the pod was deleted"
    if reason:
        # A pod that is evicted without counting as disrupted has passed its own limit of disk space.
        return State.FAILED if reason == "Evicted" else State.NODE_FAILURE, words(pod.status)
    if ended.get("reason") in ("Error", "Completed"):
        return State.FAILED, "the pod was told to stop" if noted == "signal" else ""
    if ended.get("reason") in ("ContainerStatusUnknown", "Unknown"):
        return State.NODE_FAILURE, words(ended)
    return State.FAILED, words(ended) or "the pod ended before its container started"


def _usage(pod: Pod, ended: Json, notes: dict[str, str]) -> Usage:
    # The pod's own clock readings are finer than the API's whole seconds.
    start, end = _number(notes.get("start")), _number(notes.get("end"))
    if start is None or end is None:
        start, end = _time(ended.get("startedAt")), _time(ended.get("finishedAt"))
    cpu = [
        int(minutes) * 60 + float(seconds.replace(",", "."))
        for minutes, seconds in _CPU_TIME.findall(notes.get("cpu", ""))
    ]
    kib = _number(notes.get("rss"))
    own = {"cancelled": None, "warned": int(_number(notes.get("status")) or 0) or None}
    return Usage(
        exit_status=own.get(notes.get("ending", ""), ended.get("exitCode")),
        hostname=pod.node,
        start_time=start,
        end_time=end,
        wall_t=end - start if start and end else None,
        cpu_t=sum(cpu) if cpu else None,
        max_rss=int(kib) * 1024 if kib else None,
    )


def running_usage(pod: Pod) -> Usage:
    return Usage(hostname=pod.node, start_time=_time(pod.container.get("running", {}).get("startedAt")))


def _number(text: str | None) -> float | None:
    """BusyBox's date leaves `%N` as it is, so only the start of the text counts."""
    match = re.match(r"[0-9]+(\.[0-9]+)?", text or "")
    return float(match[0]) if match else None


def _time(stamp: str | None) -> float | None:
    # A container that never started is given the epoch.
    return (datetime.fromisoformat(stamp).timestamp() or None) if stamp else None


def never_starts(reason: str) -> bool:
    """Whether the reason for which a pod waits, or was not made, cannot heal."""
    if quota := _QUOTA.search(reason):
        asked, limits = (dict(pair.split("=") for pair in amounts.split(",")) for amounts in quota.groups())
        return any(quantity(asked[name]) > quantity(limits[name]) for name in asked.keys() & limits.keys())
    return _NEVER_STARTS.search(reason) is not None


def may_never_start(reason: str) -> bool:
    return _MAY_NEVER_START.search(reason) is not None
