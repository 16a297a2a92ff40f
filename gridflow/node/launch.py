"""What `$GRIDFLOW_LAUNCH` is in a job. `launch.sh` is the launcher of a site that has named none."""

from __future__ import annotations

import os
import re
from shlex import quote

from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.resources import Resources
from gridflow.model.settings import OTHER_BACKENDS
from gridflow.schedulers import registry
from gridflow.schedulers.base import Scheduler, tasks_per_node

LAUNCH_VARIABLE = "GRIDFLOW_LAUNCH"
RANK_VARIABLE = "GRIDFLOW_RANK"

_SCRIPT_VARIABLE = "GRIDFLOW_LAUNCH_SCRIPT"
# The job's own folder is the one place that every kind of job has, and its name seldom holds a blank.
_SAVE_SCRIPT = (
    f'printf %s "${_SCRIPT_VARIABLE}" >"$TMPDIR/.launch" || exit; unset {_SCRIPT_VARIABLE}; '
    f'export {LAUNCH_VARIABLE}="sh $TMPDIR/.launch"; '
)
_COUNTS = ("tasks", "threads", "nodes", "tasks_per_node")


def check_launcher(request: Request, backend: str) -> None:
    """For a request that its backend has completed. Raises `ConfigError`."""
    if request.resources.tasks > 1 and request.image and backend != "kubernetes":
        raise ConfigError(
            f"a statement inside a container cannot reach the launcher of its {request.resources.tasks} tasks: give it "
            f"no container, and have each task start one, as in ${LAUNCH_VARIABLE} apptainer exec image.sif program"
        )
    if request.settings.launcher:
        _site_launcher(request, None if backend in OTHER_BACKENDS else registry.load(backend))


def launch_variables(request: Request, scheduler: Scheduler | None) -> dict[str, str]:
    """`scheduler` is `None` for a job on this machine or in a pod."""
    if command := _site_launcher(request, scheduler):
        return {LAUNCH_VARIABLE: command}
    if (resources := request.resources).tasks == 1:
        return {LAUNCH_VARIABLE: f"env {RANK_VARIABLE}=0"}
    from gridflow.environments.shell import shell_file

    facts = {
        "tasks": resources.tasks,
        "threads": resources.threads,
        "own_launcher": " ".join(scheduler.launch_command(resources)) if scheduler else "",
        "is_one_node": "1" * (scheduler is None or resources.nodes == 1),
        "has_own_job": "1" * (scheduler is not None),
    }
    lines = [f"gf_{name}={quote(str(value))}" for name, value in facts.items()]
    lines.append(f"gf_list_hosts() {{ {(scheduler and scheduler.hosts_command(resources)) or ':'}; }}")
    return {_SCRIPT_VARIABLE: "\n".join([*lines, shell_file("launch.sh", __package__), ""])}


def launch_prelude(request: Request, scheduler: Scheduler | None) -> str:
    """Shell that goes before the statement, once it has `launch_variables` and its own `$TMPDIR`."""
    return _SAVE_SCRIPT * (request.resources.tasks > 1 and not _site_launcher(request, scheduler))


def _site_launcher(request: Request, scheduler: Scheduler | None) -> str:
    if not (text := request.settings.launcher) or request.image:
        return ""
    if re.search(r"""['"$`\\]""", text):
        raise ConfigError(
            f"cluster_launcher = {text!r} is only split at blanks, so quotes and variables do not work in it: "
            "write counts as {tasks}, or name a script"
        )
    program, *arguments = text.split()
    name, resources = os.path.basename(program), request.resources
    if scheduler and name in scheduler.launchers:
        own = scheduler.launch_command(resources)
        arguments[:0] = own[1:] if own[:1] == [name] else []
    # The site's settings also hold for a job that stays on the login node, where srun would submit another.
    elif any(name in other.launchers for other in registry.built_ins()):
        return ""
    return re.sub(r"\{(\w*)\}", lambda match: _count(match[1], resources), " ".join([program, *arguments]))


def _count(name: str, resources: Resources) -> str:
    if name not in _COUNTS:
        known = ", ".join(f"{{{one}}}" for one in _COUNTS)
        raise ConfigError(f"cluster_launcher names {{{name}}}, which is no count: use {known}")
    if name in ("tasks", "threads"):
        return str(getattr(resources, name))
    if resources.tasks > 1 and not resources.nodes:
        raise ConfigError(
            f"cluster_launcher names {{{name}}}, and this job leaves that open: give it a number of nodes"
        )
    return str(resources.nodes or 1) if name == "nodes" else str(tasks_per_node(resources))
