"""A submission as Kubernetes objects: an indexed Job, and a Secret that holds its statements."""

from __future__ import annotations

import base64
import math
import os
import re
import shlex
from collections.abc import Sequence
from importlib.resources import files

from gridflow.backends.kubernetes.cluster import Json
from gridflow.backends.kubernetes.names import CONTAINER, FOLDER_LABEL, folder_label, job_name
from gridflow.backends.kubernetes.volumes import OWN_FOLDER, volumes_of
from gridflow.environments.shell import shell_file
from gridflow.errors import ConfigError, Refused, TooLarge
from gridflow.model import SECRET_PREFIX, Request, Task
from gridflow.model.resources import MIB, Resources
from gridflow.node import thread_variables
from gridflow.node.launch import launch_prelude, launch_variables
from gridflow.node.warning import pod_files
from gridflow.schedulers.base import as_one_task
from gridflow.store.submission import Submission

SECRET_BYTES = MIB
START_ALLOWANCE = 3600
"""The pod's own deadline also counts pulling the image, so it only backs up the timer in pod.sh."""

_FILES, _SCRATCH, _REPORT = (f"{OWN_FOLDER}/{name}" for name in ("job", "scratch", "report"))
_DEFAULT_GPU = "nvidia.com/gpu"
_LARGEST_SECONDS = 2**31 - 1


def check(request: Request) -> None:
    if not (request.image or request.settings.kubernetes_image):
        raise ConfigError('a Kubernetes job needs an image: set cluster_kubernetes_image, such as "debian:12"')
    if re.search(r"\s|\.sif$|://", image := _image(request)):
        raise ConfigError(f'Kubernetes cannot pull the image "{image}": name one in a registry, such as "debian:12"')
    for name in request.settings.kubernetes_variables:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ConfigError(f'cluster_kubernetes_variables lists "{name}": use names of variables, such as "LANG"')
    volumes_of(request.settings)


def shares_directory(request: Request) -> bool:
    return any(volume.holds(request.directory) for volume in volumes_of(request.settings))


def secret(submission: Submission, request: Request, tasks: Sequence[Task]) -> Json:
    """Here the user's text is never expanded as `$(NAME)`, is not copied into every pod, and may be any bytes."""
    data = {str(position): os.fsencode(task.command) for position, task in enumerate(tasks)}
    data["variables"] = os.fsencode(_variables(request, submission.resources))
    data["pod.sh"] = files(__package__).joinpath("pod.sh").read_bytes()
    data["descendants.sh"] = shell_file("descendants.sh").encode()
    data |= pod_files(request)
    if (size := sum(map(len, data.values()))) > SECRET_BYTES:
        message = f"Kubernetes holds {SECRET_BYTES} bytes of statements and variables for a Job, and these have {size}"
        raise TooLarge(message) if len(tasks) > 1 else Refused(f"{message}: put the script on a volume")
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": job_name(submission), "labels": _labels(submission)},
        "data": {name: base64.b64encode(content).decode() for name, content in data.items()},
    }


def job(submission: Submission, request: Request) -> Json:
    wishes = {"gridflow/queue": submission.resources.queue, "gridflow/account": submission.resources.account}
    metadata = {"labels": _labels(submission), "annotations": {key: value for key, value in wishes.items() if value}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job_name(submission), **metadata},
        "spec": {
            "completionMode": "Indexed",
            "completions": submission.elements,
            "parallelism": submission.elements,
            "backoffLimitPerIndex": 0,
            # A pod that the cluster preempts or drains is requeued, and only once the first has ended.
            "podFailurePolicy": {
                "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
            },
            "podReplacementPolicy": "Failed",
            # For the Jobs of a driver that never comes back.
            "ttlSecondsAfterFinished": _seconds(
                max(request.settings.reattach_expiry, request.settings.keep_finished, 3600)
            ),
            "template": {"metadata": metadata, "spec": _pod(submission, request)},
        },
    }


def _labels(submission: Submission) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "gridflow", FOLDER_LABEL: folder_label(submission)}


def _image(request: Request) -> str:
    return (request.image or request.settings.kubernetes_image or "").removeprefix("docker://")


def _seconds(seconds: float) -> int:
    return min(math.ceil(seconds), _LARGEST_SECONDS)


def _variables(request: Request, resources: Resources) -> str:
    wanted = request.settings.kubernetes_variables
    listed = {name: value for name, value in request.variables if name in wanted or name.startswith(SECRET_PREFIX)}
    listed.pop("TMPDIR", None)
    own = thread_variables(resources.threads) | launch_variables(request, None)
    lines = [f"export {name}={shlex.quote(value)}" for name, value in (listed | own).items()]
    lines += filter(None, [launch_prelude(request, None)])
    if request.settings.memory_ulimit and resources.memory:
        lines.append(f"ulimit -v {resources.memory * 1024}")
    return "\n".join(lines) + "\n"


def _pod(submission: Submission, request: Request) -> Json:
    settings, resources = request.settings, submission.resources
    container = _container(submission, request)
    pod: Json = {
        "restartPolicy": "Never",
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [
            {"name": "job", "secret": {"secretName": job_name(submission)}},
            {"name": "scratch", "emptyDir": {}},
        ],
    }
    for number, volume in enumerate(volumes_of(settings)):
        name = f"volume-{number}"
        pod["volumes"].append({"name": name, **volume.source})
        container["volumeMounts"].append({"name": name, "mountPath": volume.mount, "readOnly": volume.read_only})
    if shares_directory(request):
        container["workingDir"] = request.directory
        # Files on the shared disk must belong to the caller, not to the image's user.
        pod["securityContext"] = {
            "runAsUser": os.getuid(),
            "runAsGroup": os.getgid(),
            "supplementalGroups": os.getgroups(),
        }
    if settings.kubernetes_service_account:
        pod["serviceAccountName"] = settings.kubernetes_service_account
    if resources.walltime:
        pod["activeDeadlineSeconds"] = _seconds(resources.walltime + START_ALLOWANCE)
    return pod | (_gpu_placement(resources, settings.gpu_resource or _DEFAULT_GPU) if resources.gpus else {})


def _container(submission: Submission, request: Request) -> Json:
    resources = as_one_task(submission.resources)
    amounts = {"cpu": str(resources.threads)}
    if resources.memory:
        amounts["memory"] = f"{resources.memory}Mi"
    if resources.gpus:
        amounts[request.settings.gpu_resource or _DEFAULT_GPU] = str(resources.gpus)
    limit, pipefail = str(resources.walltime or 0), "-o" if request.pipefail else "+o"
    return {
        "name": CONTAINER,
        "image": _image(request),
        "command": ["/bin/sh", f"{_FILES}/pod.sh", _SCRATCH, _REPORT, submission.token, limit, pipefail],
        "resources": {"requests": amounts, "limits": amounts},
        "terminationMessagePath": _REPORT,
        "volumeMounts": [
            {"name": "job", "mountPath": _FILES, "readOnly": True},
            {"name": "scratch", "mountPath": _SCRATCH},
        ],
    }


def _gpu_placement(resources: Resources, gpu: str) -> Json:
    """GPU nodes are tainted with the resource's name; NVIDIA's feature discovery labels them with model and MiB."""
    placement: Json = {"tolerations": [{"key": gpu, "operator": "Exists", "effect": "NoSchedule"}]}
    if resources.gpu_model:
        placement["nodeSelector"] = {f"{gpu}.product": resources.gpu_model}
    if resources.gpu_memory:
        # A card that is sold as 24 GB shows less than 24 GiB, but more than 24 * 10^9 bytes.
        enough = {"key": f"{gpu}.memory", "operator": "Gt", "values": [str(resources.gpu_memory * 10**9 // MIB)]}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [enough]}]}
        placement["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    return placement
